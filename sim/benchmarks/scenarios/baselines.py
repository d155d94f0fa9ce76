"""Two baseline detectors of a mean shift in a stream of standardized vectors.

OCD is from Chen, Wang and Samworth (2022), and the mixture statistic from Chan (2017).
"""

import math

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# The Euclidean norm of the smallest mean shift that OCD is tuned for.
MIN_SHIFT_NORM = 1.0
# The longest window of recent steps that Chan's statistic tests.
MAX_WINDOW_STEPS = 200
# The weight of the alternative hypothesis in Chan's mixture.
CHAN_WEIGHT = 2 * (math.sqrt(2) - 1)


def compute_ocd_statistics(values: FloatArray) -> FloatArray:
    """Return OCD's statistics, shape (steps, 3), for `values` of shape (steps, channels).

    The columns are the diagonal statistic, then the dense and the sparse off-diagonal ones.
    """
    channel_count = values.shape[1]
    scale_indices = np.arange(math.floor(math.log2(channel_count)) + 2)
    shift_sizes = MIN_SHIFT_NORM / np.sqrt(2.0**scale_indices * math.log2(2 * channel_count))
    return _accumulate_ocd_statistics(values, np.column_stack([shift_sizes, -shift_sizes]).ravel())


@jit_kernel()
def _accumulate_ocd_statistics(values: FloatArray, shifts: FloatArray) -> FloatArray:
    """Return OCD's statistics, shape (steps, 3), maximized over the candidate mean `shifts`."""
    step_count, channel_count = values.shape
    statistics = np.zeros((step_count, 3))
    for anchor in range(channel_count):
        for index, shift in enumerate(shifts):
            # Every channel's sum over the tail that maximizes the anchor's likelihood ratio.
            sums, length = np.zeros(channel_count), 0
            for step in range(step_count):
                length += 1
                for channel in range(channel_count):
                    sums[channel] += values[step, channel]
                log_likelihood_ratio = shift * (sums[anchor] - shift * length / 2)
                if log_likelihood_ratio <= 0:
                    sums[:], length = 0.0, 0
                    continue
                statistics[step, 0] = max(statistics[step, 0], log_likelihood_ratio)
                if index >= len(shifts) - 2:  # the smallest size serves only the diagonal
                    continue
                dense = sparse = 0.0
                for channel in range(channel_count):
                    square = 0.0 if channel == anchor else sums[channel] ** 2 / length
                    dense += square
                    sparse += square if square >= 2 * math.log(channel_count) else 0.0
                statistics[step, 1] = max(statistics[step, 1], dense)
                statistics[step, 2] = max(statistics[step, 2], sparse)
    return statistics


@jit_kernel()
def compute_chan_statistics(values: FloatArray) -> FloatArray:
    """Return Chan's statistics, shape (steps, 2), for `values` of shape (steps, channels).

    The columns test for an increase and for a decrease in some of the channels' means.
    """
    step_count, channel_count = values.shape
    prior = 1 / math.sqrt(channel_count)
    null_term = math.log(1 - prior + prior * CHAN_WEIGHT)
    statistics = np.full((step_count, 2), -np.inf)
    for step in range(step_count):
        sums = np.zeros(channel_count)
        for length in range(1, min(step + 1, MAX_WINDOW_STEPS) + 1):
            increase = decrease = 0.0
            for channel in range(channel_count):
                sums[channel] += values[step + 1 - length, channel]
                power = sums[channel] ** 2 / (4 * length)
                # This is log(1 - prior + prior * CHAN_WEIGHT * exp(power)), without overflow.
                shift_term = power + math.log((1 - prior) * math.exp(-power) + prior * CHAN_WEIGHT)
                increase += shift_term if sums[channel] > 0 else null_term
                decrease += null_term if sums[channel] > 0 else shift_term
            statistics[step, 0] = max(statistics[step, 0], increase - channel_count * null_term)
            statistics[step, 1] = max(statistics[step, 1], decrease - channel_count * null_term)
    return statistics
