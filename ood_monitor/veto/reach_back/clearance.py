"""Computes the clearance between the predicted state and each limit."""

import math

from ood_monitor.utils.jit import jit_kernel
from ood_monitor.utils.polygons import compute_signed_distance
from ood_monitor.veto.reach_back.context import ReachBackContext

# A prediction may be wrong by this fraction of its path length. So a robot inside the reserve must
# clearly move out of it, and can't creep along it on the model's small errors.
PATH_ERROR_FRACTION = 0.1


@jit_kernel(forceinline=True)
def _compute_zone_distance(context: ReachBackContext, zone: int, steps_back: float) -> float:
    """Return the signed distance from `zone`, `steps_back` samples before the prediction.

    It is negative on the forbidden side.
    """
    parameters, channels = context.parameters, context.parameters.zone_channel[zone]
    predicted, change = context.workspace.predicted, context.workspace.change
    if parameters.corner_count[zone]:
        x_channel, y_channel = channels[0], channels[1]
        return float(parameters.zone_sign[zone]) * compute_signed_distance(
            parameters.corners[zone],
            parameters.corner_count[zone],
            predicted[x_channel] - steps_back * change[x_channel],
            predicted[y_channel] - steps_back * change[y_channel],
        )
    squared_distance, max_excess = 0.0, -math.inf
    for index in range(parameters.zone_channel_count[zone]):
        value = predicted[channels[index]] - steps_back * change[channels[index]]
        excess = max(
            parameters.zone_low[zone, index] - value, value - parameters.zone_high[zone, index]
        )
        squared_distance += max(excess, 0.0) ** 2
        max_excess = max(max_excess, excess)
    return math.sqrt(squared_distance) + min(max_excess, 0.0)


@jit_kernel()
def _compute_zone_clearance(context: ReachBackContext, zone: int) -> float:
    """Return the clearance from a zone during the latest predicted step."""
    parameters, workspace = context.parameters, context.workspace
    distance, squared_step, path_length = _compute_zone_distance(context, zone, 0.0), 0.0, 0.0
    for index in range(parameters.zone_channel_count[zone]):
        channel = parameters.zone_channel[zone, index]
        squared_step += workspace.change[channel] ** 2
        path_length = max(path_length, workspace.path_length[channel])
    # The whole step counts, or a fast robot could pass through a thin zone between two samples.
    step_length = math.sqrt(squared_step)
    if 0 < distance < step_length:
        previous_distance = _compute_zone_distance(context, zone, 1.0)
        distance = min(distance, (distance + previous_distance - step_length) / 2)
    distance = distance - PATH_ERROR_FRACTION * path_length - parameters.zone_radius[zone]
    return float(distance * parameters.zone_scale[zone])


@jit_kernel(forceinline=True)
def compute_limit_clearance(context: ReachBackContext, limit: int) -> float:
    """Return the predicted state's clearance from one limit: 1 at home, and 0 at the limit."""
    parameters, workspace = context.parameters, context.workspace
    if limit >= parameters.bound_count:
        return _compute_zone_clearance(context, limit - parameters.bound_count)
    channel, scale = parameters.bound_channel[limit], parameters.bound_scale[limit]
    path_error = PATH_ERROR_FRACTION * workspace.path_length[channel] * abs(scale)
    offset = workspace.predicted[channel] - parameters.bound_value[limit]
    return float(offset * scale - path_error)


@jit_kernel(forceinline=True)
def update_clearance(context: ReachBackContext) -> float:
    """Return the predicted state's lowest clearance, and update `workspace.min_clearance`.

    For the result, each limit's is shifted so that its own reserve begins at `parameters.reserve`.
    """
    parameters, workspace, lowest = context.parameters, context.workspace, math.inf
    for limit in range(parameters.bound_count + parameters.zone_count):
        clearance = compute_limit_clearance(context, limit)
        workspace.min_clearance[limit] = min(workspace.min_clearance[limit], clearance)
        shifted = clearance - parameters.extra_reserve[limit] + workspace.waived_reserve[limit]
        lowest = min(lowest, shifted)
    return lowest


@jit_kernel()
def update_final_clearance(context: ReachBackContext) -> float:
    """Return the lowest clearance at a rollout's end; update `workspace.final_clearance`.

    For the result, each limit's is shifted by its `final_waived_reserve` less its `extra_reserve`.
    """
    parameters, workspace, lowest = context.parameters, context.workspace, math.inf
    for limit in range(parameters.bound_count + parameters.zone_count):
        clearance = compute_limit_clearance(context, limit)
        workspace.final_clearance[limit] = min(workspace.final_clearance[limit], clearance)
        shift = workspace.final_waived_reserve[limit] - parameters.extra_reserve[limit]
        lowest = min(lowest, clearance + shift)
    return lowest
