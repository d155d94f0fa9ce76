"""Measures how far a model's multi-step predictions are from what the real robot then did."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ood_monitor.model.veto.reach_back_parameters import HEADING, ReachBackParameters
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples
from ood_monitor.training.veto.chunks import WARM_UP_ROW_COUNT, detect_jumps
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction
from ood_monitor.veto.reach_back.observer import read_channel, update_estimate, wrap_difference
from ood_monitor.veto.reach_back.veto import SAFETY_FACTOR

# Outside stops, this quantile stands for the largest error, so that one glitch doesn't set it.
ERROR_QUANTILE = 0.995
# Bounds the time spent on one chunk.
MAX_CHUNK_PREDICTION_STEPS = 20_000
# A stop from less than this fraction of a command's range shows little, and isn't counted.
MIN_MOVING_FRACTION = 0.1


class PredictionErrors(NamedTuple):
    """For each state column, the largest error `overall` and that `at_stops`; 0 if not modeled.

    The part of a base's error that its allowance for slip covers is left out. `mean_slip` is the
    mean size of that part.
    """

    overall: FloatArray
    at_stops: FloatArray
    stop_count: int
    mean_slip: float


@jit_kernel()
def _compute_max_errors(
    context: ReachBackContext,
    state: FloatArray,
    applied: FloatArray,
    step_count: int,
    is_start: NDArray[np.int64],
    max_turns: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the largest error, (rows, channels), in `step_count` steps from each flagged row.

    The predictions use the recorded commands, and end once a base has turned by that row's
    `max_turns`. Rows that aren't flagged get 0. Also returns the slip left out of each row's error.
    """
    parameters, workspace = context.parameters, context.workspace
    predicted, slips = workspace.predicted, np.zeros(len(is_start))
    errors = np.zeros((len(is_start), parameters.channel_count))
    for start in range(len(is_start)):
        update_estimate(context, state[start], applied[start], start == 0)
        start_prediction(context, applied[start])
        for row in range(start + 1, start + 1 + step_count * is_start[start]):
            for axis in range(parameters.command_count):
                predicted[parameters.state_count + axis] = applied[row, axis]
            advance_prediction(context, 0)
            slips[start] += workspace.step_slip / SAFETY_FACTOR
            for channel in range(parameters.channel_count):
                error = read_channel(context, state[row], channel) - predicted[channel]
                error = abs(wrap_difference(error, parameters.period[channel]))
                error = np.inf if np.isnan(error) else error
                error -= slips[start] if channel < HEADING else 0.0
                errors[start, channel] = max(errors[start, channel], error)
            if workspace.path_length[HEADING] > max_turns[start]:
                break
    return errors, slips


def measure_prediction_errors(
    context: ReachBackContext,
    chunks: Sequence[Samples],
    step_count: int,
    max_turn: float = math.inf,
) -> PredictionErrors:
    """Return the model's errors in predicting `step_count` samples ahead within `chunks`.

    Outside stops, a prediction ends once a base has turned by `max_turn`, as far as a stop can.
    """
    parameters = context.parameters
    step_count = min(step_count, min(map(len, chunks)) - WARM_UP_ROW_COUNT - 2)
    sampled_errors, stop_errors, sampled_slips = [], [], []
    for chunk, is_jump in zip(chunks, _detect_chunk_jumps(parameters, chunks), strict=True):
        applied = chunk.applied.copy()
        # An odometry reset says nothing about how the robot stops.
        is_usable = np.convolve(is_jump, np.ones(step_count), "valid") == 0
        is_usable &= np.convolve(is_jump, np.ones(WARM_UP_ROW_COUNT))[: len(is_usable)] == 0
        is_usable[:WARM_UP_ROW_COUNT] = False
        is_stop = is_usable & _detect_stop_starts(parameters, applied, step_count)
        stride = len(chunk) * step_count // MAX_CHUNK_PREDICTION_STEPS + 1
        is_sampled = is_usable & (np.arange(len(is_usable)) % stride == 0)
        is_start = (is_sampled | is_stop).astype(np.int64)
        state, max_turns = chunk.state.copy(), np.where(is_stop, math.inf, max_turn)
        errors, slips = _compute_max_errors(
            context, state, applied, step_count, is_start, max_turns
        )
        sampled_slips.append(slips[is_sampled])
        sampled_errors.append(errors[is_sampled])
        stop_errors.append(errors[is_stop])
    columns = parameters.state_source[: parameters.channel_count]
    overall, at_stops = np.zeros((2, chunks[0].state_count))
    at_stops[columns] = np.concatenate(stop_errors).max(axis=0, initial=0)
    overall[columns] = np.quantile(
        np.concatenate(sampled_errors), ERROR_QUANTILE, axis=0, method="lower"
    )
    stop_count, mean_slip = sum(map(len, stop_errors)), float(np.concatenate(sampled_slips).mean())
    return PredictionErrors(np.maximum(overall, at_stops), at_stops, stop_count, mean_slip)


def _detect_chunk_jumps(
    parameters: ReachBackParameters, chunks: Sequence[Samples]
) -> list[BoolArray]:
    """Return, for each chunk, whether a modeled channel jumps between each row and the next."""
    columns = parameters.state_source[: parameters.channel_count]
    differences = np.concatenate([np.diff(chunk.state[:, columns], axis=0) for chunk in chunks])
    steps = wrap_differences(differences, parameters.period[: parameters.channel_count])
    if parameters.has_quaternion_heading:
        # A quaternion may change its sign without moving.
        steps[:, HEADING] = 0
    return np.split(detect_jumps(steps), np.cumsum([len(chunk) - 1 for chunk in chunks])[:-1])


def _detect_stop_starts(
    parameters: ReachBackParameters, applied: FloatArray, step_count: int
) -> BoolArray:
    """Return, for all but the last `step_count` rows, whether a commanded stop starts there.

    A stop is over `step_count / 2` rows of zero speeds or constant positions, after motion.
    """
    axis_count = parameters.command_count
    is_effective = parameters.is_effective[:axis_count] > 0
    is_position = parameters.holds_position[:axis_count] > 0
    span = (parameters.recorded_high - parameters.recorded_low)[:axis_count]
    # A position is at rest when it is constant; its speed is its travel in the time of a stop.
    travel = step_count * np.diff(applied, axis=0, prepend=applied[:1])
    speeds = np.abs(np.where(is_position, travel, applied))
    is_active = np.asarray(speeds[1:, is_effective].any(axis=1))
    is_resting = ~sliding_window_view(is_active, step_count)[:, : step_count // 2 + 1].any(axis=1)
    is_moving = (speeds > MIN_MOVING_FRACTION * span)[:, is_effective].any(axis=1)
    was_moving = np.convolve(is_moving, np.ones(step_count))[: len(is_resting)] > 0
    return np.asarray(is_resting & ~np.append(True, is_resting[:-1]) & was_moving)
