"""Detects whether the robot moves under a command of zero."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.model.veto.reach_back_parameters import HEADING
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.servos.model import ServoModel
from ood_monitor.training.veto.servos.motion import RecordedMotion
from ood_monitor.training.veto.servos.servo import simulate_servos
from ood_monitor.veto.reach_back.clearance import PATH_ERROR_FRACTION

# In a shorter pause, the robot may still be braking in its second half.
MIN_PAUSE_SECONDS = 0.75
# A drift exceeds this fraction of the top speed, and this many standard errors of sensor noise.
MIN_DRIFT_FRACTION = 0.005
MIN_DRIFT_DEVIATIONS = 3.5
# It must show in this fraction of the pauses: in two, or in one as unlikely to be noise as two are.
# A base's pose is corrected from time to time, so for a base one pause is never enough.
MIN_PAUSE_FRACTION = 0.1
MIN_BASE_PAUSE_FRACTION = 0.5

# Gives the speed that a series shows, and its standard error for sensor noise of 1.
SpeedEstimator = Callable[[FloatArray], tuple[float, float]]


def detect_drift(
    model: ServoModel, motion: RecordedMotion, channel_models: Sequence[CommandChannelModel]
) -> bool:
    """Return whether the robot moves in the second half of the pauses in its commands.

    A base whose wheels can't move sideways never drifts.
    """
    fits, is_planar = list(model.channel_fits.items()), model.kinematics.is_planar
    if is_planar:
        del fits[HEADING]
        if np.linalg.matrix_rank([fit.weights for _, fit in fits[:2]]) < 2:
            return False
    pauses = _find_pause_endings(model, motion)
    if not pauses:
        return False
    min_fraction = MIN_BASE_PAUSE_FRACTION if is_planar else MIN_PAUSE_FRACTION
    outputs = simulate_servos(motion, model.servos)
    for column, fit in fits:
        if fit.follows_output or not fit.weights.any():
            continue
        axis = int(np.abs(fit.weights * motion.command_span).argmax())
        output, position = outputs[:, axis], motion.state[:, column] / fit.weights[axis]
        comparisons = [(_estimate_slope, position, np.cumsum(output))]
        if (speed_column := channel_models[axis].feedback_index) is not None:
            comparisons.append((_estimate_mean, motion.state[:, speed_column], output))
        for estimator, measured, predicted in comparisons:
            ratios = _compute_drift_ratios(
                estimator, measured, predicted, pauses, top_speed=np.abs(output).max()
            )
            drift_count = np.sum(ratios > 1) + (0 if is_planar else np.sum(ratios > math.sqrt(2)))
            if drift_count >= max(2, min_fraction * len(pauses)):
                return True
    return False


def _find_pause_endings(model: ServoModel, motion: RecordedMotion) -> list[slice]:
    """Return the rows of the second half of each long interval of zero commands."""
    is_idle = ~motion.commands[:, model.is_effective].any(axis=1) & (motion.row_in_chunk > 0)
    edges = np.flatnonzero(np.diff(is_idle, prepend=False, append=False)).reshape(-1, 2)
    min_length = max(MIN_PAUSE_SECONDS * motion.rate, 8)
    return [slice((start + end) // 2, end) for start, end in edges if end - start >= min_length]


def _compute_drift_ratios(
    estimate_speed: SpeedEstimator,
    measured: FloatArray,
    predicted: FloatArray,
    pauses: Sequence[slice],
    top_speed: float,
) -> FloatArray:
    """Return each pause's unexplained speed, as a multiple of the lowest that counts as drift."""
    speeds, unit_errors = np.transpose([estimate_speed(measured[pause]) for pause in pauses])
    coasting = np.array([estimate_speed(predicted[pause])[0] for pause in pauses])
    # A sensor's bias is the same in every pause, and a real robot may stop sooner than predicted.
    unexplained = np.minimum(
        *(abs(values - np.median(values)) for values in (speeds, speeds - coasting))
    )
    # A second difference leaves only the noise, at 6 times its variance.
    noise = np.std(np.concatenate([np.diff(measured[pause], 2) for pause in pauses])) / math.sqrt(6)
    min_drift = np.maximum(
        MIN_DRIFT_FRACTION * top_speed, MIN_DRIFT_DEVIATIONS * noise * unit_errors
    )
    return np.asarray(unexplained / (min_drift + PATH_ERROR_FRACTION * np.abs(coasting)))


def _estimate_mean(values: FloatArray) -> tuple[float, float]:
    """Return the mean, and its standard error for sensor noise of 1."""
    return float(values.mean()), 1 / math.sqrt(len(values))


def _estimate_slope(values: FloatArray) -> tuple[float, float]:
    """Return the least-squares slope per sample, and its standard error for sensor noise of 1."""
    slope = np.polyfit(np.arange(len(values)), values, 1)[0]
    return float(slope), math.sqrt(12 / len(values) ** 3)
