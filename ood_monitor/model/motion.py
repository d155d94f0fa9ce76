"""Measures how sharply each position command was accelerated in the recordings."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ood_monitor.model.envelope import PEAK_QUANTILE, CommandChannelModel
from ood_monitor.profile import Profile
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import FloatArray, Samples

# Acceleration is a second difference over this interval, which averages out sensor noise.
ACCELERATION_INTERVAL_SECONDS = 0.1


def measure_accelerations(
    profile: Profile, models: Sequence[CommandChannelModel], samples: Samples
) -> list[CommandChannelModel]:
    """Return `models` with each position's `max_acceleration` and `max_step_change` measured."""
    lag = math.ceil(ACCELERATION_INTERVAL_SECONDS * profile.rate - 1e-6)
    periods = [channel.period for channel in profile.state.values()]
    measured_models = list(models)
    for index, model in enumerate(models):
        if model.kind == "position":
            command, feedback = samples.applied[:, index], model.feedback_index
            position = command if feedback is None else samples.state[:, feedback]
            period = 0.0 if feedback is None else periods[feedback]
            peak = _compute_peak_second_difference(position, period, lag, samples)
            measured_models[index] = replace(
                model,
                max_acceleration=peak * (profile.rate / lag) ** 2,
                max_step_change=_compute_peak_second_difference(command, period, 1, samples),
            )
    return measured_models


def _compute_peak_second_difference(
    values: FloatArray, period: float, lag: int, samples: Samples
) -> float:
    """Return the PEAK_QUANTILE of the absolute second differences of `values` at `lag` rows.

    Those across a restart in `samples` are skipped; with none left, the result is 0. A nonzero
    `period` is that of an angle, whose differences wrap.
    """
    steps = wrap_differences(values[lag:] - values[:-lag], period)
    segment_ids = np.cumsum(samples.restart)
    # The applied command is unknown in the first row of each segment.
    is_usable = (segment_ids[2 * lag :] == segment_ids[: -2 * lag]) & ~samples.restart[: -2 * lag]
    changes = np.abs(steps[lag:] - steps[:-lag])[is_usable]
    return float(np.quantile(changes, PEAK_QUANTILE)) if len(changes) else 0.0
