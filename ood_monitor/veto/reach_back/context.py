"""The single argument of reach-back's kernels: trained values, command limits and workspace."""

import math

from ood_monitor.model.veto.reach_back_parameters import MAX_COMMAND_COUNT, ReachBackParameters
from ood_monitor.model.veto.records import (
    FLOAT,
    INTEGER,
    IntegerArray,
    declare_field,
    get_dtype,
    make_record,
)
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray
from ood_monitor.veto.reach_back.workspace import ReachBackWorkspace

# The layout's capacity for a discrete axis. Substitutes use only this many of its values.
MAX_DISCRETE_VALUE_COUNT = 64


class CommandLimits:
    """The static type of the record that holds the running profile's limits on each command."""

    low: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    high: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The largest change in one sample.
    max_step: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The allowed values of a discrete axis; a continuous axis has none.
    value_count: IntegerArray = declare_field(INTEGER, MAX_COMMAND_COUNT)
    values: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, MAX_DISCRETE_VALUE_COUNT)


class ReachBackContext:
    """The static type of the record that nests the other three. Kernels write only `workspace`.

    Each argument of a kernel adds to the cost of calling it from Python, so there is only one.
    """

    parameters: ReachBackParameters = declare_field(get_dtype(ReachBackParameters))
    command_limits: CommandLimits = declare_field(get_dtype(CommandLimits))
    workspace: ReachBackWorkspace = declare_field(get_dtype(ReachBackWorkspace))


def make_context(parameters: ReachBackParameters | None = None) -> ReachBackContext:
    """Return a context with a copy of `parameters` (or zeros), and all command limits at zero."""
    context = make_record(ReachBackContext)
    if parameters is not None:
        context.parameters = parameters
    context.workspace.command_hold_samples = 1
    return context


def set_command_limits(context: ReachBackContext, profile: Profile) -> None:
    """Fill `context.command_limits` from `profile`, or else from the recorded range."""
    parameters, limits = context.parameters, context.command_limits
    for axis, channel in enumerate(profile.command.values()):
        low = parameters.recorded_low[axis] if channel.min is None else channel.min
        high = parameters.recorded_high[axis] if channel.max is None else channel.max
        values = (channel.values or ())[:MAX_DISCRETE_VALUE_COUNT]
        limits.low[axis], limits.high[axis] = min(low, high), max(low, high)
        limits.max_step[axis] = (channel.max_rate or math.inf) / profile.rate
        limits.value_count[axis] = len(values)
        limits.values[axis, : len(values)] = values
