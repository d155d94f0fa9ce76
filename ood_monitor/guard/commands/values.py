"""A command's values, and the errors that keep a command from being sent.

Values are lists, which for a robot's few channels are several times faster than arrays.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

# One number for each command channel, in the profile's order.
Values = list[float]


class MotionState(NamedTuple):
    """A command, and its rate of change per second. The rate is 0 except for position joints."""

    position: Values
    velocity: Values


class InvalidCommandError(ValueError):
    """A command is malformed. The message names the fault."""


class BlockedError(Exception):
    """A valid command can't be sent now. The message names the reason."""


def check_finite(values: Sequence[float], names: Sequence[str]) -> None:
    """Raise InvalidCommandError, naming the channel, if any of `values` is NaN or infinite."""
    if not math.isfinite(sum(values)):
        for name, value in zip(names, values, strict=True):
            if not math.isfinite(value):
                raise InvalidCommandError(f"{name} is {value}")


def clamp_values(values: Values, low: Values, high: Values) -> Values:
    """Return `values` clamped to `low` and `high`; the same list if it is already within them."""
    for index, value in enumerate(values):
        if not low[index] <= value <= high[index]:
            return list(map(min, map(max, values, low), high))
    return values


def clamp_between(value: float, first_bound: float, second_bound: float) -> float:
    """Return `value` clamped to the interval between two bounds, given in either order."""
    return min(max(value, min(first_bound, second_bound)), max(first_bound, second_bound))


def replace_value(values: Values, index: int, value: float) -> Values:
    """Return a copy of `values` with `value` at `index`."""
    return [*values[:index], value, *values[index + 1 :]]
