"""Temporal features of a window: changes, peaks, autocorrelations and trends.

Each `_write_*` kernel fills one window's `features` from index `column`; it returns the next index.
"""

import math

import numpy as np

from ood_monitor.detection.features.distribution import DECILES
from ood_monitor.detection.features.settings import FeatureSettings, build_parameter_grid
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# Parameters of the calculators, from tsfresh's default settings.
LAG_COUNT = 10
MAX_AGGREGATED_LAG = 40
SEGMENT_COUNT = 10
CHUNK_LENGTHS = (5, 10, 50)
CROSSING_LEVELS = (0, -1, 1)
PEAK_SUPPORTS = (1, 3)
TREND_ATTRIBUTES = ("rvalue", "intercept", "slope", "stderr")


def build_settings(window_length: int) -> FeatureSettings:
    """Return this module's features as tsfresh settings, in the order of their columns."""
    chunk_lengths = [length for length in CHUNK_LENGTHS if length < window_length]
    chunk_parameters = build_parameter_grid(
        chunk_len=chunk_lengths, f_agg=["max", "min", "mean", "var"], attr=TREND_ATTRIBUTES
    )
    return {
        "absolute_sum_of_changes": None,
        "mean_abs_change": None,
        "mean_change": None,
        "mean_second_derivative_central": None,
        "cid_ce": build_parameter_grid(normalize=[False, True]),
        "time_reversal_asymmetry_statistic": build_parameter_grid(lag=[1, 2, 3]),
        "c3": build_parameter_grid(lag=[1, 2, 3]),
        "first_location_of_maximum": None,
        "last_location_of_maximum": None,
        "first_location_of_minimum": None,
        "last_location_of_minimum": None,
        "longest_strike_above_mean": None,
        "longest_strike_below_mean": None,
        "number_crossing_m": build_parameter_grid(m=CROSSING_LEVELS),
        "number_peaks": build_parameter_grid(n=PEAK_SUPPORTS),
        "index_mass_quantile": build_parameter_grid(q=DECILES),
        "energy_ratio_by_chunks": build_parameter_grid(
            num_segments=[SEGMENT_COUNT], segment_focus=range(SEGMENT_COUNT)
        ),
        "autocorrelation": build_parameter_grid(lag=range(min(LAG_COUNT, window_length))),
        "agg_autocorrelation": build_parameter_grid(
            f_agg=["mean", "median", "var"], maxlag=[MAX_AGGREGATED_LAG]
        ),
        "partial_autocorrelation": build_parameter_grid(
            lag=range(1, min(LAG_COUNT, window_length // 2))
        ),
        "linear_trend": build_parameter_grid(attr=TREND_ATTRIBUTES),
    } | ({"agg_linear_trend": chunk_parameters} if chunk_parameters else {})


@jit_kernel()
def write_features(
    windows: FloatArray,
    means: FloatArray,
    variances: FloatArray,
    absolute_sums: FloatArray,
    table: FloatArray,
    first_column: int,
) -> None:
    """Fill `table` from `first_column` with the features of `build_settings`, a row per window.

    `windows` has shape (windows, samples). `means`, `variances` and `absolute_sums` have an entry
    per window.
    """
    length = windows.shape[1]
    correlations = np.empty(min(length, MAX_AGGREGATED_LAG + 1))
    scratch = np.empty((4, length))
    for row in range(len(windows)):
        window, features, mean, variance = windows[row], table[row], means[row], variances[row]
        column = _write_changes(window, variance, features, first_column)
        column = _write_extreme_locations(window, mean, features, column)
        column = _write_crossings_and_peaks(window, features, column)
        column = _write_mass_and_energy(window, absolute_sums[row], features, column)
        for lag in range(len(correlations)):
            total = 0.0
            for i in range(length - lag):
                total += (window[i] - mean) * (window[i + lag] - mean)
            correlations[lag] = total / ((length - lag) * variance)
        column = _write_autocorrelations(correlations, variance, scratch[0], features, column)
        column = _write_partial_autocorrelations(
            correlations, min(LAG_COUNT, length // 2), scratch, features, column
        )
        column = _write_linear_trend(window, length, features, column)
        for chunk_length in CHUNK_LENGTHS:
            if chunk_length < length:
                chunk_count = _summarize_chunks(window, chunk_length, scratch)
                for statistic in range(4):
                    column = _write_linear_trend(scratch[statistic], chunk_count, features, column)


@jit_kernel()
def _write_changes(window: FloatArray, variance: float, features: FloatArray, column: int) -> int:
    """Write 12 features of `window` to `features` from `column`; return the next free column.

    Six summarize the differences of consecutive values. The rest are tsfresh's
    `time_reversal_asymmetry_statistic` and `c3`, each at lags 1 to 3.
    """
    length = len(window)
    absolute_sum = square_sum = 0.0
    for i in range(length - 1):
        absolute_sum += abs(window[i + 1] - window[i])
        square_sum += (window[i + 1] - window[i]) ** 2
    features[column] = absolute_sum
    features[column + 1] = absolute_sum / (length - 1)
    features[column + 2] = (window[-1] - window[0]) / (length - 1)
    features[column + 3] = (window[-1] - window[-2] - window[1] + window[0]) / (2 * (length - 2))
    features[column + 4] = math.sqrt(square_sum)
    features[column + 5] = math.sqrt(square_sum / variance) if variance else 0.0
    for lag in range(1, 4):
        asymmetry = product = 0.0
        for i in range(length - 2 * lag):
            first, middle, last = window[i], window[i + lag], window[i + 2 * lag]
            asymmetry += last * last * middle - middle * first * first
            product += last * middle * first
        features[column + 5 + lag] = asymmetry / max(length - 2 * lag, 1)
        features[column + 8 + lag] = product / max(length - 2 * lag, 1)
    return column + 12


@jit_kernel()
def _write_extreme_locations(
    window: FloatArray, mean: float, features: FloatArray, column: int
) -> int:
    """Write 6 features of `window` to `features` from `column`; return the next free column.

    They are the first and last relative positions of the maximum and of the minimum, and the
    lengths of the longest runs above and below `mean`.
    """
    length = len(window)
    first_maximum = last_maximum = first_minimum = last_minimum = 0
    run_above = run_below = longest_above = longest_below = 0
    for i in range(length):
        first_maximum = i if window[i] > window[first_maximum] else first_maximum
        last_maximum = i if window[i] >= window[last_maximum] else last_maximum
        first_minimum = i if window[i] < window[first_minimum] else first_minimum
        last_minimum = i if window[i] <= window[last_minimum] else last_minimum
        run_above = (run_above + 1) * (window[i] > mean)
        run_below = (run_below + 1) * (window[i] < mean)
        longest_above, longest_below = max(longest_above, run_above), max(longest_below, run_below)
    features[column] = first_maximum / length
    features[column + 1] = (last_maximum + 1) / length
    features[column + 2] = first_minimum / length
    features[column + 3] = (last_minimum + 1) / length
    features[column + 4] = longest_above
    features[column + 5] = longest_below
    return column + 6


@jit_kernel()
def _write_crossings_and_peaks(window: FloatArray, features: FloatArray, column: int) -> int:
    """Write crossing and peak counts to `features` from `column`; return the next free column.

    There is a count of crossings for each of CROSSING_LEVELS, and for each n in PEAK_SUPPORTS a
    count of the values that exceed their n neighbors on both sides.
    """
    for level in CROSSING_LEVELS:
        count = 0
        for i in range(len(window) - 1):
            count += (window[i] > level) != (window[i + 1] > level)
        features[column] = count
        column += 1
    for support in PEAK_SUPPORTS:
        count = 0
        for i in range(support, len(window) - support):
            highest_neighbor = -math.inf
            for distance in range(1, support + 1):
                highest_neighbor = max(highest_neighbor, window[i - distance], window[i + distance])
            count += window[i] > highest_neighbor
        features[column] = count
        column += 1
    return column


@jit_kernel()
def _write_mass_and_energy(
    window: FloatArray, absolute_sum: float, features: FloatArray, column: int
) -> int:
    """Write two groups of features to `features` from `column`; return the next free column.

    First, the relative index at which the cumulative absolute sum reaches each of DECILES of
    `absolute_sum`. Then each of SEGMENT_COUNT segments' fraction of the sum of squares.
    """
    length = len(window)
    index, cumulative_sum = 0, 0.0
    for quantile in DECILES:
        while index < length and cumulative_sum / absolute_sum < quantile:
            cumulative_sum += abs(window[index])
            index += 1
        features[column] = index / length if absolute_sum else math.nan
        column += 1
    start, total_energy = 0, 0.0
    for segment in range(SEGMENT_COUNT):
        end = start + length // SEGMENT_COUNT + (segment < length % SEGMENT_COUNT)
        energy = 0.0
        for i in range(start, end):
            energy += window[i] * window[i]
        features[column + segment] = energy
        start, total_energy = end, total_energy + energy
    for segment in range(SEGMENT_COUNT):
        features[column + segment] /= total_energy
    return column + SEGMENT_COUNT


@jit_kernel()
def _write_autocorrelations(
    correlations: FloatArray,
    variance: float,
    sorted_values: FloatArray,
    features: FloatArray,
    column: int,
) -> int:
    """Write autocorrelation features to `features` from `column`; return the next free column.

    They are the first LAG_COUNT `correlations`, then the mean, median and variance of all but lag
    0. A near-zero `variance` gives NaN and 0 respectively, as in tsfresh. `sorted_values` is
    scratch space.
    """
    for lag in range(min(LAG_COUNT, len(correlations))):
        features[column] = correlations[lag] if variance > 1e-8 else math.nan
        column += 1
    count = len(correlations) - 1
    mean = sum_of_squares = 0.0
    for sorted_count in range(count):
        value = correlations[sorted_count + 1]
        mean += value / count
        for i in range(sorted_count):
            sorted_values[i], value = min(sorted_values[i], value), max(sorted_values[i], value)
        sorted_values[sorted_count] = value
    for i in range(count):
        sum_of_squares += (sorted_values[i] - mean) ** 2
    is_constant = variance < 1e-10
    features[column] = 0.0 if is_constant else mean
    features[column + 1] = (
        0.0 if is_constant else (sorted_values[(count - 1) // 2] + sorted_values[count // 2]) / 2
    )
    features[column + 2] = 0.0 if is_constant else sum_of_squares / count
    return column + 3


@jit_kernel()
def _write_partial_autocorrelations(
    correlations: FloatArray, lag_count: int, scratch: FloatArray, features: FloatArray, column: int
) -> int:
    """Write partial autocorrelations to `features` from `column`; return the next free column.

    The lags are 1 to `lag_count` - 1. The Levinson-Durbin recursion on `correlations` alternates
    its coefficients between two rows of `scratch`.
    """
    unexplained = correlations[0]
    for order in range(1, lag_count):
        current_row, previous_row = order % 2, 1 - order % 2
        explained = 0.0
        for lag in range(1, order):
            explained += scratch[previous_row, lag] * correlations[order - lag]
        partial = (correlations[order] - explained) / unexplained
        for lag in range(1, order):
            scratch[current_row, lag] = (
                scratch[previous_row, lag] - partial * scratch[previous_row, order - lag]
            )
        scratch[current_row, order] = features[column] = partial
        unexplained *= 1 - partial * partial
        column += 1
    return column


@jit_kernel()
def _summarize_chunks(window: FloatArray, chunk_length: int, summaries: FloatArray) -> int:
    """Write each chunk's max, min, mean and variance to `summaries[:4, chunk]`.

    `window` is cut into chunks of `chunk_length` values, the last possibly shorter. Returns the
    number of chunks.
    """
    chunk_count = (len(window) + chunk_length - 1) // chunk_length
    for chunk in range(chunk_count):
        start, end = chunk * chunk_length, min((chunk + 1) * chunk_length, len(window))
        maximum, minimum, total, sum_of_squares = window[start], window[start], 0.0, 0.0
        for i in range(start, end):
            maximum, minimum, total = (
                max(maximum, window[i]),
                min(minimum, window[i]),
                total + window[i],
            )
        mean = total / (end - start)
        for i in range(start, end):
            sum_of_squares += (window[i] - mean) ** 2
        summaries[0, chunk], summaries[1, chunk] = maximum, minimum
        summaries[2, chunk], summaries[3, chunk] = mean, sum_of_squares / (end - start)
    return chunk_count


@jit_kernel()
def _write_linear_trend(values: FloatArray, length: int, features: FloatArray, column: int) -> int:
    """Fit a line to `values[:length]`, and write its TREND_ATTRIBUTES to `features` from `column`.

    Returns the next free column.
    """
    mean_time, time_sum_of_squares = (length - 1) / 2, length * (length * length - 1) / 12
    mean = sum_of_squares = sum_of_products = 0.0
    for i in range(length):
        mean += values[i]
    mean /= length
    for i in range(length):
        sum_of_squares += (values[i] - mean) ** 2
        sum_of_products += (values[i] - mean) * (i - mean_time)
    slope = sum_of_products / time_sum_of_squares
    features[column] = sum_of_products / math.sqrt(time_sum_of_squares * sum_of_squares)
    features[column + 1] = mean - slope * mean_time
    features[column + 2] = slope
    residual_sum_of_squares = max(sum_of_squares - slope * sum_of_products, 0.0)
    features[column + 3] = (
        math.sqrt(residual_sum_of_squares / (time_sum_of_squares * (length - 2)))
        if length > 2
        else 0.0
    )
    return column + 4
