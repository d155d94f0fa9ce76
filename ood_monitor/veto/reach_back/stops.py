"""Predicts where a stop would end, and checks that the robot stops as its model predicts."""

import math
from collections.abc import Sequence

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.clearance import PATH_ERROR_FRACTION
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.recovery import compute_recovery_command, simulate_recovery

# Added to a waived reserve, so that a rounding error can't make the stop itself fail.
ROUNDING_TOLERANCE = 1e-9
# A stop is monitored for this multiple of the model's settling time.
MONITORED_SETTLING_TIMES = 2
# A robot that is known to drift is steered back once it has lost this fraction of its clearance.
MAX_DRIFT_FRACTION = 0.25


@jit_kernel()
def _compute_excess_stop_distance(context: ReachBackContext, limit: int) -> float:
    """Return the stop's length minus its initial prediction, in clearance units of `limit`.

    The prediction is first enlarged by PATH_ERROR_FRACTION.
    """
    parameters, workspace = context.parameters, context.workspace
    zone, is_bound = limit - parameters.bound_count, limit < parameters.bound_count
    squared_distance, squared_expected = 0.0, 0.0
    for index in range(1 if is_bound else parameters.zone_channel_count[zone]):
        channel = (
            parameters.bound_channel[limit] if is_bound else parameters.zone_channel[zone, index]
        )
        start = workspace.stop_start[channel]
        squared_distance += (workspace.predicted[channel] - start) ** 2
        squared_expected += (workspace.predicted_stop_end[channel] - start) ** 2
    scale = abs(parameters.bound_scale[limit]) if is_bound else parameters.zone_scale[zone]
    max_distance = (1 + PATH_ERROR_FRACTION) * math.sqrt(squared_expected)
    return float((math.sqrt(squared_distance) - max_distance) * scale)


@jit_kernel(forceinline=True)
def _update_waived_reserve(
    context: ReachBackContext, limit: int, is_controlled: bool, has_position_axes: bool
) -> float:
    """Waive the part of a limit's reserve that a stop would use; return the clearance lost.

    The loss is against `baseline_clearance`. Updates that, `waived_reserve`, `final_waived_reserve`
    and `is_drifting` in the workspace. `is_controlled` means that the latest command was a stop or
    the veto's own selection.
    """
    parameters, workspace = context.parameters, context.workspace
    reserve = parameters.reserve + parameters.extra_reserve[limit]
    clearance, baseline = workspace.min_clearance[limit], workspace.baseline_clearance[limit]
    # Inside a reserve, the veto lets the robot get no deeper than it was.
    keeps_baseline = is_controlled and clearance < reserve and baseline > -math.inf
    baseline = min(baseline, reserve) if keeps_baseline else clearance
    workspace.baseline_clearance[limit] = baseline
    lost_clearance, max_drift = baseline - clearance, MAX_DRIFT_FRACTION * max(baseline, 0.0)
    is_drifting = parameters.drifts_at_rest and lost_clearance > max_drift
    required_clearance = baseline - max_drift if is_drifting else clearance
    workspace.waived_reserve[limit] = max(reserve - required_clearance + ROUNDING_TOLERANCE, 0.0)
    # A joint may sag past its position command. If the next command could follow it there, the two
    # would creep through the reserve, so a rollout must also end no deeper than the stop's does.
    if has_position_axes:
        required_clearance = workspace.final_clearance[limit]
    final_depth = reserve - required_clearance + ROUNDING_TOLERANCE
    workspace.final_waived_reserve[limit] = max(final_depth, 0.0)
    workspace.is_drifting |= is_drifting
    return float(lost_clearance)


@jit_kernel()
def update_stop_overrun(
    contexts: Sequence[ReachBackContext], applied: FloatArray, is_restart: bool, is_late: bool
) -> float:
    """Simulate a stop from now; return its largest overrun, as a multiple of a limit's reserve.

    An overrun is the distance by which a stop exceeds its earlier prediction. `applied` is the
    sample's command, and `is_restart` ends the monitoring of a stop in progress.

    Called after each sample if `only_slows`. Updates the workspace of `contexts[0]`: the nearest
    and the overrun limit, `is_drifting`, and `waived_reserve`, which lets a robot inside a reserve
    go no deeper than a stop. `is_late` marks a sample that the veto has already predicted, whose
    command was an earlier selection than the latest.
    """
    context = contexts[0]
    parameters, workspace = context.parameters, context.workspace
    is_resting = was_selected = not is_restart
    has_position_axes = False
    for axis in range(parameters.command_count):
        rest_command = workspace.previous_applied[axis] if parameters.holds_position[axis] else 0.0
        is_axis_resting = applied[axis] == rest_command or not parameters.is_effective[axis]
        is_resting = is_resting and is_axis_resting
        was_selected = was_selected and applied[axis] == workspace.selected[axis]
        workspace.previous_applied[axis] = applied[axis]
        has_position_axes = has_position_axes or parameters.holds_position[axis] > 0
    monitored_samples = MONITORED_SETTLING_TIMES * parameters.settling_steps
    if is_restart:
        # The speed is unknown at a restart, so no stop is monitored.
        workspace.rest_sample_count = monitored_samples + 1
    else:
        workspace.rest_sample_count = workspace.rest_sample_count + 1 if is_resting else 0
    is_stopping = 0 < workspace.rest_sample_count <= monitored_samples
    compute_recovery_command(context, workspace.candidate)
    simulate_recovery(context, workspace.candidate, -math.inf, -math.inf)
    if not is_stopping or parameters.drifts_at_rest:
        for channel in range(parameters.channel_count):
            workspace.stop_start[channel] = workspace.estimate[channel]
            workspace.predicted_stop_end[channel] = workspace.predicted[channel]
    is_controlled = was_selected or is_resting or (is_late and not is_restart)
    max_overrun, workspace.nearest_stop_clearance, workspace.is_drifting = 0.0, math.inf, False
    for limit in range(parameters.bound_count + parameters.zone_count):
        reserve = parameters.reserve + parameters.extra_reserve[limit]
        lost_clearance = _update_waived_reserve(context, limit, is_controlled, has_position_axes)
        overrun = max(lost_clearance, _compute_excess_stop_distance(context, limit)) / reserve
        if overrun > max_overrun:
            max_overrun, workspace.overrun_limit = overrun, limit
        stop_clearance = workspace.min_clearance[limit] / reserve
        if stop_clearance < workspace.nearest_stop_clearance:
            workspace.nearest_stop_clearance, workspace.nearest_limit = stop_clearance, limit
    return max_overrun
