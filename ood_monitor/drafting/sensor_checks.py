"""Finds the sensor problems that are visible in recordings before any training."""

from collections.abc import Iterator, Mapping, Sequence

from ood_monitor.drafting.channel_statistics import ChannelStatistics
from ood_monitor.drafting.inventory import ChannelInventory
from ood_monitor.drafting.vocabulary import (
    CONSTANT_REASON,
    UNRECOGNIZED_TOPIC_RANK,
    contains_words,
    infer_quantity,
)
from ood_monitor.errors import InputError

# Reversed jumps in a larger fraction of the readings are too frequent to be glitches.
MAX_GLITCH_FRACTION = 0.01
# A glitch lies outside the median-filtered range by more than this multiple of that range.
MIN_GLITCH_RANGE_RATIO = 5


def check_single_publisher(
    state: Sequence[str], statistics: Mapping[str, ChannelStatistics], inventory: ChannelInventory
) -> None:
    """Raise InputError if a position in `state` alternates between two publishers' values.

    A model would learn those jumps as healthy, and then miss real faults.
    """
    for name in state:
        stats, message_type = statistics[name], inventory.get_message_type(name)
        has_si_units = contains_words(message_type, "joint state|odometry|tfmessage")
        is_position = infer_quantity(name) == "position" and not contains_words(name, "orientation")
        # Few of the jumps in ordinary noise return to the previous value.
        max_count = max(10, MAX_GLITCH_FRACTION * stats.count, stats.jump_count / 4)
        if has_si_units and is_position and stats.reversed_jump_count > max_count:
            raise InputError(
                f"two sources on {inventory.topic_by_channel[name]} disagree about the same joints "
                f"or pose: {name} jumps and immediately returns {stats.reversed_jump_count} times. "
                "Stop the second publisher and record again, or exclude the positions with --state"
            )


def find_sensor_warnings(
    state: Sequence[str],
    statistics: Mapping[str, ChannelStatistics],
    inventory: ChannelInventory,
    exclusions: Mapping[str, str],
) -> Iterator[str]:
    """Yield a warning for each constant motion sensor, and each `state` channel with glitches.

    `exclusions` maps each excluded channel to the reason.
    """
    for topic, names in inventory.channels_by_topic.items():
        measured = [name for name in names if name in statistics]
        if (
            inventory.rank_topic(topic) < UNRECOGNIZED_TOPIC_RANK
            and any(exclusions.get(name) == CONSTANT_REASON for name in measured)
            and all(statistics[name].is_constant for name in measured)
        ):
            yield f"{topic}: {CONSTANT_REASON}, so it is left out; is the sensor dead?"
    for name in state:
        stats = statistics[name]
        low, high = stats.filtered_range
        extreme = max(stats.low, stats.high, key=lambda value: max(low - value, value - high))
        if max(low - extreme, extreme - high) > MIN_GLITCH_RANGE_RATIO * (high - low) > 0:
            yield (
                f"{name} glitches to {extreme:.4g} for a reading or two, and is otherwise "
                f"within {low:.4g} to {high:.4g}; check its driver, and for a second publisher"
            )
