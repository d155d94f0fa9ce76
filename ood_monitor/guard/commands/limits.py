"""The profile's hard limits on each command channel's value and rate of change."""

import math
from collections.abc import Sequence

from ood_monitor.guard.commands.channel_models import find_joint_indices, is_zero_a_stop
from ood_monitor.guard.commands.values import Values, clamp_values, replace_value
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import BoundedChannel
from ood_monitor.signals.sources import get_topic_settings, is_stopped_by_silence

# Bounds the time that one step of a slow sender may cover, so that a pause allows no large step.
MAX_STEP_SECONDS = 0.25
# A step at exactly `max_rate` may exceed it by this much through rounding.
RATE_ROUNDING_ERROR = 1e-9


class HardLimits:
    """Each command channel's `min`, `max`, `max_rate` and `values`, by channel index.

    `period` is the nominal time between two commands, and `max_step_seconds` the longest time that
    one step may cover, both in seconds.
    """

    def __init__(self, profile: Profile, channel_models: Sequence[CommandChannelModel]) -> None:
        channels = list(profile.command.values())
        self.names = list(profile.command)
        self.low = [-math.inf if channel.min is None else channel.min for channel in channels]
        self.high = [math.inf if channel.max is None else channel.max for channel in channels]
        self.max_rates = [channel.max_rate or math.inf for channel in channels]
        self.discrete_values = {
            index: channel.values for index, channel in enumerate(channels) if channel.values
        }
        self.is_zero_a_stop = is_zero_a_stop(profile)
        topic_rates = (get_topic_settings(profile, name).rate for name in self.names)
        rate = min((rate or profile.rate for rate in topic_rates), default=profile.rate)
        self.max_step_seconds = max(2 / profile.rate, min(2 / rate, MAX_STEP_SECONDS))
        self.period = min(1 / rate, self.max_step_seconds)
        self._joint_indices = find_joint_indices(profile, channel_models)
        self._rate_limited = [
            (index, max_rate, model.kind == "velocity" or is_stopped_by_silence(profile))
            for index, (max_rate, model) in enumerate(
                zip(self.max_rates, channel_models, strict=True)
            )
            if max_rate < math.inf
        ]

    def tighten_range(self, index: int, bounds: BoundedChannel) -> None:
        """Narrow the range of channel `index` to `bounds`."""
        if bounds.min is not None:
            self.low[index] = max(self.low[index], bounds.min)
        if bounds.max is not None:
            self.high[index] = min(self.high[index], bounds.max)

    def get_range(self, previous: Values | None) -> tuple[Values, Values]:
        """Return the lowest and highest allowed values.

        A joint that is outside its range at `previous` may stay there or return: moving it to the
        limit would be a move that nobody requested.
        """
        low, high = self.low, self.high
        if previous is not None:
            for index in self._joint_indices:
                if previous[index] < low[index]:
                    low = replace_value(low, index, previous[index])
                elif previous[index] > high[index]:
                    high = replace_value(high, index, previous[index])
        return low, high

    def get_reachable_range(self, previous: Values | None, seconds: float) -> tuple[Values, Values]:
        """Return the part of the range that `max_rate` allows `seconds` after `previous`.

        The range has priority over the rate, and a velocity may always drop to zero.
        """
        low, high = self.get_range(previous)
        if not self._rate_limited or previous is None:
            return low, high
        seconds = min(seconds, self.max_step_seconds)
        reachable_low, reachable_high = low[:], high[:]
        for index, max_rate, is_velocity in self._rate_limited:
            value, step = previous[index], max_rate * seconds
            below, above = value - step, value + step
            if is_velocity:
                below, above = min(below, 0.0), max(above, 0.0)
            reachable_low[index] = min(max(below, low[index]), high[index])
            reachable_high[index] = max(min(above, high[index]), low[index])
        return reachable_low, reachable_high

    def exceeds_max_rate(
        self, previous: Values, values: Values, seconds: float, indices: Sequence[int]
    ) -> bool:
        """Return whether a channel in `indices` exceeds `max_rate` from `previous` to `values`."""
        return any(
            abs(values[index] - previous[index]) > rate * seconds + RATE_ROUNDING_ERROR
            for index, rate, _ in self._rate_limited
            if index in indices
        )

    def compute_step_seconds(self, previous: Values, values: Values) -> float:
        """Return the seconds that the step from `previous` to `values` takes at `max_rate`."""
        return max(
            (abs(values[index] - previous[index]) / rate for index, rate, _ in self._rate_limited),
            default=math.inf,
        )

    def clamp_command(self, values: Values, low: Values, high: Values) -> Values:
        """Return the nearest command within `low` and `high`; `values` itself if it is allowed."""
        values = clamp_values(values, low, high)
        for index, choices in self.discrete_values.items():
            if values[index] not in choices:
                # A choice within the range has priority over a nearer one outside it.
                ranks = [
                    (
                        max(low[index] - choice, choice - high[index], 0),
                        abs(choice - values[index]),
                        choice,
                    )
                    for choice in choices
                ]
                values = replace_value(values, index, min(ranks)[-1])
        return values

    def is_stop(self, values: Values) -> bool:
        """Return whether `values` is an allowed all-zero stop, which is exempt from `max_rate`."""
        return (
            self.is_zero_a_stop
            and not any(values)
            and self.clamp_command(values, self.low, self.high) is values
        )
