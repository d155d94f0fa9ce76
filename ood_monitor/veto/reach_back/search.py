"""Checks a request, and searches for the nearest command after which the robot can recover."""

import math
from collections.abc import Sequence

from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.clearance import update_clearance
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import start_prediction
from ood_monitor.veto.reach_back.recovery import (
    compute_recovery_command,
    constrain_command,
    simulate_recovery,
)

# Each bisection costs a rollout, and halves the distance to the nearest command that passes.
BISECTION_COUNT = 5
# The step of the search for a command that leaves a reserve, as a fraction of a command's range.
ESCAPE_STEP_FRACTION = 0.2
# A longer interval between requests is a pause, and is not expected to repeat.
MAX_COMMAND_HOLD_SAMPLES = 25
# A base keeps to its path down to this fraction of the request. Below it, turning matters more.
MIN_PATH_FRACTION = 0.125
# A command against a drift gives up this fraction of the best one's advantage over a stop. A full
# step would overshoot a slow drift, and jolt the robot enough to raise an alarm.
DRIFT_SCORE_TOLERANCE = 0.1


@jit_kernel()
def _is_candidate_safe(context: ReachBackContext) -> bool:
    """Simulate recovery after `workspace.candidate`; return whether it scores `min_score`.

    The score is the lowest clearance minus `workspace.shortfall`.
    """
    workspace = context.workspace
    clearance = simulate_recovery(context, workspace.candidate, workspace.min_score, -math.inf)
    return bool(clearance - workspace.shortfall >= workspace.min_score)


@jit_kernel(forceinline=True)
def _constrain_substitute(context: ReachBackContext, axis: int, target: float) -> float:
    """Return the value nearest `target` that a substitute may have on that axis."""
    low, high = context.workspace.substitute_low[axis], context.workspace.substitute_high[axis]
    return constrain_command(context, axis, target, low, high)


@jit_kernel()
def _try_fraction(context: ReachBackContext, fraction: float) -> bool:
    """Return whether the command at `fraction` from `bisection_origin` to the request is safe.

    If so, it is copied to `workspace.selected`.
    """
    workspace, axis_count = context.workspace, context.parameters.command_count
    candidate, origin, is_new = workspace.candidate, workspace.bisection_origin, False
    for axis in range(axis_count):
        target = origin[axis] + fraction * (workspace.request[axis] - origin[axis])
        candidate[axis] = _constrain_substitute(context, axis, target)
        is_new = is_new or candidate[axis] != workspace.selected[axis]
    if is_new and not _is_candidate_safe(context):
        return False
    for axis in range(axis_count):
        workspace.selected[axis] = candidate[axis]
    return True


@jit_kernel()
def _restore_safe_axes(context: ReachBackContext) -> None:
    """Give each axis of `workspace.selected` its requested value, where that stays safe.

    The result is also stored as `bisection_origin`.
    """
    parameters, workspace = context.parameters, context.workspace
    request, selected, candidate = workspace.request, workspace.selected, workspace.candidate
    changed_axis_count = 0
    for axis in range(parameters.command_count):
        candidate[axis] = selected[axis]
        changed_axis_count += selected[axis] != request[axis]
    for axis in range(parameters.command_count):
        has_budget = workspace.search_step_count < parameters.max_search_steps
        # Restoring the last changed axis would give the request, which is known to fail.
        if changed_axis_count > 1 and selected[axis] != request[axis] and has_budget:
            candidate[axis] = request[axis]
            if _is_candidate_safe(context):
                selected[axis] = request[axis]
                changed_axis_count -= 1
            candidate[axis] = selected[axis]
        workspace.bisection_origin[axis] = selected[axis]


@jit_kernel()
def _bisect_toward_request(context: ReachBackContext) -> None:
    """Move the safe command `workspace.selected` as near to the request as stays safe."""
    parameters, workspace = context.parameters, context.workspace
    for axis in range(parameters.command_count):
        # A car keeps its path by slowing with its steering unchanged.
        is_steering = parameters.steering_gain != 0 and axis == parameters.steering_axes[1]
        origin = workspace.request[axis] if is_steering else workspace.selected[axis]
        workspace.bisection_origin[axis] = origin
    low, high = MIN_PATH_FRACTION, 1.0
    if not (parameters.keeps_path and _try_fraction(context, low)):
        low = 0.0
        _restore_safe_axes(context)
    for _ in range(BISECTION_COUNT):
        if workspace.search_step_count < parameters.max_search_steps:
            fraction = (low + high) / 2
            low, high = (fraction, high) if _try_fraction(context, fraction) else (low, fraction)


@jit_kernel()
def _search_escape_command(
    context: ReachBackContext, abort_clearance: float, best_score: float
) -> float:
    """Improve `workspace.selected` on its `best_score` by up to a step per axis; return its score.

    It stops once the score, clearance minus shortfall, reaches the reserve. Braking alone would let
    a robot that falls or drifts continue through the reserve.
    """
    parameters, limits, workspace = context.parameters, context.command_limits, context.workspace
    selected, candidate = workspace.selected, workspace.candidate
    for axis in range(parameters.command_count):
        candidate[axis] = selected[axis]
    for axis in range(parameters.command_count):
        value_count = limits.value_count[axis]
        fraction = max(ESCAPE_STEP_FRACTION, 1 / (value_count - 1) if value_count > 1 else 0)
        step = fraction * (limits.high[axis] - limits.low[axis]) * parameters.is_effective[axis]
        for target in (selected[axis] + step, selected[axis] - step):
            candidate[axis] = _constrain_substitute(context, axis, target)
            if best_score < parameters.reserve and candidate[axis] != selected[axis]:
                clearance = simulate_recovery(context, candidate, abort_clearance, best_score)
                score = clearance - workspace.shortfall
                if score > best_score:
                    best_score, selected[axis] = score, candidate[axis]
                    break
        candidate[axis] = selected[axis]
    return best_score


@jit_kernel()
def _update_command_hold(context: ReachBackContext) -> None:
    """Set `command_hold_samples` to the median of the last three intervals between requests.

    While the robot drifts, it is at least `drift_hold_samples`.
    """
    workspace, intervals = context.workspace, context.workspace.request_intervals
    if workspace.samples_since_request > 0:
        newest, middle, oldest = workspace.samples_since_request, intervals[0], intervals[1]
        intervals[0], intervals[1], intervals[2] = newest, middle, oldest
        workspace.samples_since_request = 0
    newest, middle, oldest = intervals[0], intervals[1], intervals[2]
    median = max(min(newest, middle), min(max(newest, middle), oldest))
    drift_hold = workspace.drift_hold_samples * workspace.is_drifting
    workspace.command_hold_samples = max(min(median, MAX_COMMAND_HOLD_SAMPLES), drift_hold, 1)


@jit_kernel(forceinline=True)
def _record_tightest_limit(context: ReachBackContext) -> None:
    """Set `workspace.tightest_limit` to the limit whose reserve the last rollout entered most."""
    parameters, workspace, lowest = context.parameters, context.workspace, math.inf
    for limit in range(parameters.bound_count + parameters.zone_count):
        shifted = workspace.min_clearance[limit] - parameters.extra_reserve[limit]
        shifted += workspace.waived_reserve[limit]
        if shifted < lowest:
            lowest, workspace.tightest_limit = shifted, limit


@jit_kernel()
def select_command(contexts: Sequence[ReachBackContext]) -> tuple[float, bool, bool]:
    """Check `workspace.request` of `contexts[0]`, and write the command to send to `selected`.

    Returns the request's margin, whether it was replaced, and whether the selected command is safe.
    Also updates `command_hold_samples` and, if the request fails, `tightest_limit`.
    """
    context = contexts[0]
    parameters, workspace = context.parameters, context.workspace
    request, selected = workspace.request, workspace.selected
    _update_command_hold(context)
    workspace.search_step_count, workspace.min_score = 0, parameters.reserve
    start_prediction(context, request)
    for axis in range(parameters.command_count):
        selected[axis] = request[axis]
    for channel in range(parameters.channel_count):
        workspace.change[channel] = 0.0
    abort_clearance = min(update_clearance(context), 0.0) - 1.0
    request_clearance = simulate_recovery(context, request, abort_clearance, -math.inf)
    margin = (request_clearance - parameters.reserve) / (1.0 - parameters.reserve)
    if request_clearance >= parameters.reserve:
        return margin, False, True
    request_score = request_clearance - workspace.shortfall
    _record_tightest_limit(context)

    compute_recovery_command(context, selected)
    is_stop_request, differs_from_request = True, False
    for axis in range(parameters.command_count):
        target = selected[axis] if parameters.is_effective[axis] else request[axis]
        selected[axis] = _constrain_substitute(context, axis, target)
        is_zero_speed = request[axis] == 0 and not parameters.holds_position[axis]
        is_stop_request = is_stop_request and is_zero_speed
        differs_from_request = differs_from_request or selected[axis] != request[axis]
    is_safe = True
    if parameters.only_slows and not workspace.is_drifting:
        # A request to stop always passes, with a margin of 0.
        is_replaced = differs_from_request and not is_stop_request
        margin *= is_replaced
    else:
        initial_score = simulate_recovery(context, selected, abort_clearance, -math.inf)
        initial_score -= workspace.shortfall
        score = _search_escape_command(context, abort_clearance, initial_score)
        is_safe = score >= parameters.reserve
        is_replaced = is_safe or request_score < score
        if parameters.only_slows and not is_safe:
            workspace.min_score = score - DRIFT_SCORE_TOLERANCE * (score - initial_score)
    if not is_replaced:
        for axis in range(parameters.command_count):
            selected[axis] = request[axis]
    elif is_safe or parameters.only_slows:
        _bisect_toward_request(context)
    return margin, is_replaced, is_safe
