"""Measures the wheel slip of a base, so that it costs clearance only while the base turns."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import HEADING
from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto.prediction_errors import measure_prediction_errors
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction
from ood_monitor.veto.reach_back.observer import update_estimate

# The allowances to try, as multiples of the distance traveled at the highest turn rate.
CANDIDATE_SLIP_RATIOS = np.append(0.0, np.geomspace(0.2, 6.4, 11))
# Those for a turn in place, as multiples of the error without any, over the turn of a stop.
CANDIDATE_PIVOT_RATIOS = np.array([0.0, 0.5, 1.0, 1.5, 2.0])
# Such an allowance forbids turning in place inside a reserve, so it must gain this factor.
PIVOT_COST_FACTOR = 1.3


def compute_max_stop_turn(context: ReachBackContext, state_count: int, step_count: int) -> float:
    """Return the furthest that a base turns under any command and a stop of `step_count` samples.

    The result is in the heading's unit. `state_count` is the number of columns in a sample's state.
    Overwrites the context's workspace.
    """
    parameters, workspace = context.parameters, context.workspace
    axis_count, max_turn = parameters.command_count, 0.0
    low, high = parameters.recorded_low[:axis_count], parameters.recorded_high[:axis_count]
    for corner in product(*zip(low, high, strict=True)):
        command = np.array(corner)
        update_estimate(context, np.zeros(state_count), command, True)
        start_prediction(context, command)
        for _ in range(step_count + 1):
            advance_prediction(context, 1)
            workspace.predicted[parameters.state_count :][:axis_count] = 0.0
        max_turn = max(max_turn, float(workspace.path_length[HEADING]))
    return max_turn


def fit_slip(
    context: ReachBackContext, chunks: Sequence[Samples], step_count: int, max_turn: float
) -> None:
    """Set the context's `slip_gain` and `pivot_slip` by a grid search on `chunks`.

    They minimize the mean allowance for slip plus the position error that the reserve must cover.
    """
    parameters = context.parameters

    def measure_cost(slip: tuple[float, float]) -> float:
        """Set (`slip_gain`, `pivot_slip`) to `slip`; return position error plus mean slip."""
        parameters.slip_gain, parameters.pivot_slip = slip
        errors = measure_prediction_errors(context, chunks, step_count, max_turn)
        return float(errors.overall[parameters.state_source[:HEADING]].max() + errors.mean_slip)

    # A stop turns as far as about half of its samples would at the highest rate.
    gains = CANDIDATE_SLIP_RATIOS * step_count / (2 * max_turn)
    pivot_slips = CANDIDATE_PIVOT_RATIOS * measure_cost((0.0, 0.0)) / max_turn
    parameters.slip_gain, parameters.pivot_slip = min(
        product(gains, pivot_slips),
        key=lambda slip: measure_cost(slip) * (PIVOT_COST_FACTOR if slip[1] else 1.0),
    )
