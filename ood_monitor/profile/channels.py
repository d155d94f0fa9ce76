"""The profile's channels and the topics that carry them."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from pydantic import Field, PositiveFloat, field_validator, model_validator

from ood_monitor.profile.section import Section

ChannelKind = Literal["value", "angle", "degrees", "quaternion", "cumulative"]
# One full turn, for each kind of channel that wraps around.
ANGLE_PERIODS = {"angle": 2 * math.pi, "degrees": 360.0}
# Under `topics`, this stands for all of a table's columns that have no entry of their own.
WILDCARD_TOPIC = "*"
TWIST_TYPES = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
# Rates within this relative difference count as equal: clocks differ, and a nominal 20 Hz is
# often 20.5.
RATE_TOLERANCE = 0.15
# These bound the CPU time and memory that a profile can demand of the nodes.
MAX_RATE_HZ = 2000
MAX_STATE_CHANNELS = 256
MAX_COMMAND_CHANNELS = 64


class BoundedChannel(Section):
    """A channel with optional lower and upper limits, in its own unit."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _validate_min_not_above_max(self) -> "BoundedChannel":
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self


class StateChannel(BoundedChannel):
    """How to read one state channel, and the range that the robot must stay within.

    `angle` and `degrees` wrap around. Four consecutive `quaternion` channels are one rotation, in
    the order x, y, z, w. Only the changes of a `cumulative` channel mean anything.
    """

    kind: ChannelKind = "value"

    @property
    def period(self) -> float:
        """One full turn in the channel's unit, or 0 if the channel doesn't wrap."""
        return ANGLE_PERIODS.get(self.kind, 0.0)


class CommandChannel(BoundedChannel):
    """Hard limits on one command channel.

    `max_rate` is in its unit per second, and a position's `max_acceleration` per second squared.
    """

    max_rate: PositiveFloat | None = None
    max_acceleration: PositiveFloat | None = None
    values: tuple[float, ...] | None = Field(default=None, min_length=1, max_length=64)

    def intersect_limits(self, other: "CommandChannel") -> "CommandChannel":
        """Return a channel with the tighter of each limit of this one and `other`.

        It has this channel's `values` if there are any, and otherwise those of `other`.
        """
        limits, selectors = {}, {"min": max, "max": min, "max_rate": min, "max_acceleration": min}
        for key, select_tighter in selectors.items():
            pair = getattr(self, key), getattr(other, key)
            limits[key] = select_tighter((item for item in pair if item is not None), default=None)
        return CommandChannel(**limits, values=self.values or other.values)


class TopicSettings(Section):
    """A source of channels, its recorded rate in Hz, and its timeout in seconds.

    `definition` is the text of a custom type's .msg files, for bags that don't embed it.
    `stamps` says whether header stamps advance in real time, and so can reveal stale data.
    """

    type: str | None = None
    definition: str | None = None
    rate: PositiveFloat | None = None
    timeout: PositiveFloat
    stamps: bool = True

    @field_validator("type")
    @classmethod
    def _expand_type(cls, name: str | None) -> str | None:
        """Return the message type `name` as `package/msg/Type`, or None if it is None."""
        return name and expand_type_name(name)


def find_point_channels(name: str, names: Iterable[str]) -> list[str]:
    """Return the x, y and (if present) z channels in `names` of the point that `name` is part of.

    Returns `[name]` if `names` has no such x and y.

    >>> find_point_channels("/tip/Y", ["/tip/X", "/tip/Y", "/odom/x"])
    ['/tip/X', '/tip/Y']
    """
    by_lowercase = {candidate.lower(): candidate for candidate in names}
    axis_indices = [match.start() for match in re.finditer("[xyz]", name.lower())]
    for index in reversed(axis_indices):
        prefix, suffix = name[:index], name[index + 1 :]
        x, y, z = (by_lowercase.get(f"{prefix}{axis}{suffix}".lower()) for axis in "xyz")
        if x and y:
            return [x, y, z] if z else [x, y]
    return [name]


def expand_type_name(name: str) -> str:
    """Return a message type in full: `geometry_msgs/Twist` becomes `geometry_msgs/msg/Twist`."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


def find_source_topic(channel: str, topics: Iterable[str]) -> str | None:
    """Return the longest of `topics` that is a path prefix of `channel`.

    Without one, returns the wildcard `*` if it is in `topics`, and otherwise None.
    """
    topics = list(topics)
    prefixes = [topic for topic in topics if f"{channel}/".startswith(f"{topic}/")]
    return max(prefixes, key=len, default=WILDCARD_TOPIC if WILDCARD_TOPIC in topics else None)
