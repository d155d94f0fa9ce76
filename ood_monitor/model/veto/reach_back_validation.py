"""Checks each count and index of reach-back, since its kernels index arrays without bounds checks.

Error messages name the arrays by their stored keys.
"""

import numpy as np
from numpy.typing import ArrayLike

from ood_monitor.model.veto.reach_back_parameters import (
    DELAY,
    FRICTION,
    HEADING,
    MAX_BOUND_COUNT,
    MAX_CHANNEL_COUNT,
    MAX_COMMAND_COUNT,
    MAX_NODE_COUNT,
    MAX_STATE_COUNT,
    MAX_TERM_COUNT,
    MAX_VARIABLE_COUNT,
    MAX_ZONE_COUNT,
    ReachBackParameters,
)
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import list_regions
from ood_monitor.profile.veto import MAX_POLYGON_CORNERS


def check_parameters(parameters: ReachBackParameters) -> None:
    """Raise ValueError if a count or an index would make a kernel leave one of its own arrays."""
    _check_counts(parameters)
    _check_limits(parameters)
    if parameters.uses_servos:
        _check_servo_model(parameters)
    else:
        _check_general_model(parameters)


def check_profile_indices(parameters: ReachBackParameters, profile: Profile) -> None:
    """Raise ValueError if the parameters index a channel or a region that the profile lacks."""
    command_count, last_column = len(profile.command), len(profile.state) - 1
    _check_range("commands", parameters.command_count, command_count, command_count)
    _check_range("source", parameters.state_source[: parameters.channel_count], 0, last_column)
    if parameters.has_quaternion_heading:
        _check_range("source", parameters.state_source[HEADING], 0, last_column - 3)
    _check_range("region", parameters.region_number, 0, len(list_regions(profile)))


def _check_counts(parameters: ReachBackParameters) -> None:
    """Raise ValueError if an array length, a steering axis or the horizon is out of range."""
    _check_range("channels", parameters.channel_count, 1, MAX_CHANNEL_COUNT)
    _check_range("states", parameters.state_count, parameters.channel_count, MAX_STATE_COUNT)
    _check_range("commands", parameters.command_count, 1, MAX_COMMAND_COUNT)
    min_variable_count = parameters.state_count + parameters.command_count
    _check_range("variables", parameters.variable_count, min_variable_count, MAX_VARIABLE_COUNT)
    _check_range("first_term", parameters.first_term, 0, MAX_TERM_COUNT)
    _check_range("steering", parameters.steering_axes, 0, parameters.command_count - 1)
    # A rollout of no steps would pass every command.
    _check_range("horizon", parameters.horizon_steps, 1, np.inf)


def _check_limits(parameters: ReachBackParameters) -> None:
    """Raise ValueError if a count or a channel index of the bounds or zones is out of range."""
    last_channel = parameters.channel_count - 1
    _check_range("faces", parameters.bound_count, 0, MAX_BOUND_COUNT)
    _check_range("face_channel", parameters.bound_channel, 0, last_channel)
    _check_range("zones", parameters.zone_count, 0, MAX_ZONE_COUNT)
    _check_range("zone_size", parameters.zone_channel_count, 0, MAX_CHANNEL_COUNT)
    _check_range("zone_channel", parameters.zone_channel, 0, last_channel)
    _check_range("corner_count", parameters.corner_count, 0, MAX_POLYGON_CORNERS)


def _check_general_model(parameters: ReachBackParameters) -> None:
    """Raise ValueError if a node count, operand or hidden state's source is out of range."""
    _check_range("nodes", parameters.node_count, 1, MAX_NODE_COUNT)
    _check_range("factors", parameters.factor_count, 1, parameters.node_count)
    factors = slice(parameters.factor_count)
    products = slice(parameters.factor_count, parameters.node_count)
    last_node = parameters.node_count - 1
    _check_range("left", parameters.left_operand[factors], 0, parameters.variable_count - 1)
    _check_range("right", parameters.right_operand[factors], 0, FRICTION)
    _check_range("left", parameters.left_operand[products], 0, last_node)
    _check_range("right", parameters.right_operand[products], 0, last_node)
    _check_range("term_node", parameters.term_node, 0, last_node)
    hidden_sources = parameters.state_source[parameters.channel_count : parameters.state_count]
    _check_range("source", hidden_sources, 0, parameters.channel_count - 1)


def _check_servo_model(parameters: ReachBackParameters) -> None:
    """Raise ValueError if a count, delay or channel index of the servo model is out of range."""
    channel_count, command_count = parameters.channel_count, parameters.command_count
    state_count = channel_count + 2 * command_count
    _check_range("states", parameters.state_count, state_count, state_count)
    _check_range("term_node", parameters.term_node, 0, state_count - 1)
    # A fractional delay interpolates between its own tap and the next older one.
    tap_count = (parameters.variable_count - state_count) // command_count
    delays = np.floor(parameters.servo_settings[:, :command_count, DELAY])
    _check_range("the delay in servo", delays, 0, tap_count - 2)
    if parameters.is_planar:
        _check_range("channels", channel_count, HEADING + 1, MAX_CHANNEL_COUNT)
    _check_range("posture_channel", parameters.feedback_channel, 0, channel_count - 1)
    _check_range("joints", parameters.joint_count, 0, MAX_COMMAND_COUNT)
    _check_range("joint_channel", parameters.joint_channel, 0, channel_count - 1)
    _check_range("tips", parameters.tip_channel_count, 0, min(3, channel_count))


def _check_range(key: str, values: ArrayLike, minimum: float, maximum: float) -> None:
    """Raise ValueError unless all `values` lie from `minimum` to `maximum`, inclusive."""
    array = np.ravel(values)
    invalid = array[~((minimum <= array) & (array <= maximum))]
    if len(invalid):
        raise ValueError(f"{key} has the value {invalid[0]}, expected {minimum} to {maximum}")
