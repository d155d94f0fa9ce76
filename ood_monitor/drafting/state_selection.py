"""Selects the state channels when the user names none."""

import re
from collections.abc import Mapping
from itertools import groupby

from ood_monitor.drafting.channel_kinds import find_quaternion_channels
from ood_monitor.drafting.channel_statistics import MAX_DISCRETE_VALUE_COUNT, ChannelStatistics
from ood_monitor.drafting.command_selection import is_command_topic, is_setpoint_field
from ood_monitor.drafting.inventory import ChannelInventory
from ood_monitor.drafting.vocabulary import (
    CONSTANT_REASON,
    COUNTER_REASON,
    NON_FINITE_REASON,
    contains_words,
    get_irrelevance_reason,
    get_metadata_reason,
)
from ood_monitor.profile.channels import MAX_STATE_CHANNELS, WILDCARD_TOPIC, find_point_channels

# A longer array is a scan or a map, and not a list of joints.
MAX_ARRAY_LENGTH = 128
# Each further channel costs CPU time and a fraction of the false-alarm budget.
TARGET_CHANNEL_COUNT = 40
# Bounds the time taken to read the channels that the state is selected from.
MAX_CANDIDATE_COUNT = 2000
# A few rounding steps of a 32-bit float, relative to its value; also once widened to 64 bits.
ROUNDING_TOLERANCE = 1e-6
_SURPLUS_REASON = f"beyond the {TARGET_CHANNEL_COUNT} most informative channels"
_COUNTER_WORDS = "num|count|counter|index|idx|id|cycle|episode|frame"
_MOTOR_WORDS = "motors?|joints?|actuators?|servos?"
# Captures the array's name and the element's index.
_ARRAY_ELEMENT_PATTERN = re.compile(r"(/.*?)[/\[.](\d+)\]?(?:/.*)?")


def find_exclusions_by_name(inventory: ChannelInventory) -> dict[str, str]:
    """Return the channels to exclude from the state without reading them, with the reasons."""
    elements = {
        name: match
        for name in inventory.channels
        if (match := _ARRAY_ELEMENT_PATTERN.fullmatch(name))
    }
    long_arrays = {match[1] for match in elements.values() if int(match[2]) >= MAX_ARRAY_LENGTH}
    exclusions, candidate_count = {}, 0
    for topic in sorted(inventory.channels_by_topic, key=inventory.rank_topic):
        names, message_type = inventory.get_topic_channels(topic), inventory.get_topic_type(topic)
        is_command = is_command_topic(topic, inventory)
        is_controller_state = topic != WILDCARD_TOPIC and any(
            is_setpoint_field(name, inventory) for name in names
        )
        for name in names:
            path = inventory.get_field_path(name)
            if reason := get_metadata_reason(name) or get_irrelevance_reason(name, message_type):
                exclusions[name] = reason
            elif name in elements and elements[name][1] in long_arrays:
                exclusions[name] = f"an array of over {MAX_ARRAY_LENGTH} numbers"
            elif is_command or is_setpoint_field(name, inventory):
                exclusions[name] = "a command or a goal, not a measurement"
            elif is_controller_state and contains_words(path, "error|output"):
                exclusions[name] = "a controller computes it from its reference and its feedback"
            elif candidate_count >= MAX_CANDIDATE_COUNT and topic != WILDCARD_TOPIC:
                exclusions[name] = _SURPLUS_REASON
            else:
                candidate_count += 1
    return exclusions


def find_exclusions_by_statistics(
    statistics: Mapping[str, ChannelStatistics], inventory: ChannelInventory
) -> dict[str, str]:
    """Return the channels to exclude for their values or timing, with the reasons."""
    exclusions = {
        name: reason
        for name in statistics
        if (reason := _get_value_exclusion_reason(name, statistics))
    }
    remaining = {name: stats for name, stats in statistics.items() if name not in exclusions}
    exclusions |= _find_timing_exclusions(remaining)
    for find_exclusions in _find_duplicate_channels, _find_surplus_channels:
        names = [name for name in statistics if name not in exclusions]
        exclusions |= find_exclusions(names, statistics, inventory)
    return exclusions


def _get_value_exclusion_reason(
    name: str, statistics: Mapping[str, ChannelStatistics]
) -> str | None:
    """Return why the values of channel `name` are no useful measurement, or None if they are."""
    stats = statistics[name]
    group = find_quaternion_channels(name, statistics) or [name]
    if all(statistics[member].is_constant for member in group):
        return CONSTANT_REASON
    if all(_is_rounding_noise(member, statistics) for member in group):
        return "only changes by rounding"
    if stats.is_often_non_finite:
        return NON_FINITE_REASON
    if contains_words(name, "encoders?"):
        has_wheel_angles = any(contains_words(other, "wheel.* position") for other in statistics)
        return "duplicates the wheels' angles" if has_wheel_angles else None
    if stats.is_integer and _is_counter(name, stats):
        return COUNTER_REASON
    if stats.is_integer and contains_words(name, "labels?|status|mode|flags?"):
        return "labels and modes are not measurements"
    if _is_random_bytes(stats):
        return "random integers, like a checksum"
    return None


def _find_timing_exclusions(statistics: Mapping[str, ChannelStatistics]) -> dict[str, str]:
    """Return the channels that are intermittent or much slower than the rest, with the reasons."""
    max_seconds = max(
        (stats.active_seconds for stats in statistics.values() if stats.count >= 10), default=0
    )
    max_rate = max(
        (
            stats.rate or 0
            for stats in statistics.values()
            if stats.active_seconds >= max_seconds / 2
        ),
        default=0,
    )
    exclusions = {}
    for name, stats in statistics.items():
        if stats.rate is None or stats.active_seconds < 0.8 * max_seconds:
            exclusions[name] = "silent for part of the time, which would stop the robot"
        elif stats.rate < min(4.5, max_rate / 4):
            exclusions[name] = "too slow to show a fault in time"
    return exclusions


def _is_counter(name: str, stats: ChannelStatistics) -> bool:
    """Return whether a channel is named like a counter, or only increases and is no position."""
    is_increasing = stats.change_count > 10 and stats.increase_count >= 0.98 * stats.change_count
    return contains_words(name, _COUNTER_WORDS) or (
        is_increasing and not contains_words(name, "position|wheel")
    )


def _is_rounding_noise(name: str, statistics: Mapping[str, ChannelStatistics]) -> bool:
    """Return whether a channel's range is negligible beside its magnitude or sibling axes."""
    stats = statistics[name]
    magnitude = max(-stats.low, stats.high)
    max_axis_span = max(statistics[axis].span for axis in find_point_channels(name, statistics))
    has_few_values = len(stats.distinct_values) <= MAX_DISCRETE_VALUE_COUNT
    # With many distinct values, the channel has 64-bit resolution, so the tolerance is squared.
    scale = magnitude if has_few_values else ROUNDING_TOLERANCE * max(magnitude, 1)
    return stats.span <= ROUNDING_TOLERANCE * max(max_axis_span, scale)


def _is_random_bytes(stats: ChannelStatistics) -> bool:
    """Return whether the values look like uniformly random integers.

    Those step by a third of their range on average, and sensor noise by a sixth.
    """
    return (
        stats.is_integer
        and stats.span >= 250
        and len(stats.distinct_values) > MAX_DISCRETE_VALUE_COUNT
        and stats.count > 100
        and stats.total_variation > 0.28 * stats.span * stats.count
    )


def _sort_by_topic_rank(
    names: list[str], statistics: Mapping[str, ChannelStatistics], inventory: ChannelInventory
) -> list[str]:
    """Return `names` grouped by topic: the most informative topic first, and then the fastest."""
    rates = {inventory.topic_by_channel[name]: statistics[name].rate or 0 for name in names}
    keys = {
        topic: (inventory.rank_topic(topic), -round(rate), topic) for topic, rate in rates.items()
    }
    return sorted(names, key=lambda name: keys[inventory.topic_by_channel[name]])


def _find_duplicate_channels(
    names: list[str], statistics: Mapping[str, ChannelStatistics], inventory: ChannelInventory
) -> dict[str, str]:
    """Return the channels that duplicate others, with the reasons.

    Those are a joint that a second topic reports with the same range, and /tf if there is any
    other topic.
    """
    topic_by_channel = inventory.topic_by_channel
    transforms = [name for name in names if contains_words(topic_by_channel[name], "tf$")]
    exclusions = {}
    if len(transforms) < len(names):
        exclusions = dict.fromkeys(transforms, "transforms duplicate other topics")
    joint_channels: list[tuple[str, str]] = []
    remaining = [name for name in names if name not in exclusions]
    for name in _sort_by_topic_rank(remaining, statistics, inventory):
        stats, path = statistics[name], inventory.get_field_path(name)
        for joint, original in joint_channels:
            range_difference = max(
                abs(stats.low - statistics[original].low),
                abs(stats.high - statistics[original].high),
            )
            is_other_topic = topic_by_channel[name] != topic_by_channel[original]
            if is_other_topic and f"{joint}/" in path and range_difference <= stats.span / 10:
                exclusions[name] = f"duplicates {topic_by_channel[original]}"
        if name not in exclusions and inventory.get_message_type(name).endswith("/JointState"):
            joint_channels.append((path.rpartition("/")[0], name))
    return exclusions


def _find_surplus_channels(
    names: list[str], statistics: Mapping[str, ChannelStatistics], inventory: ChannelInventory
) -> dict[str, str]:
    """Return the channels of topics that would exceed TARGET_CHANNEL_COUNT, with the reason.

    Motor channels are kept, and so are a plain table's columns, which its author selected.
    """
    exclusions: dict[str, str] = {}
    kept_count = 0
    ranked_names = _sort_by_topic_rank(names, statistics, inventory)
    for topic, group in groupby(ranked_names, inventory.topic_by_channel.get):
        kept = members = list(group)
        max_count = TARGET_CHANNEL_COUNT if kept_count else MAX_STATE_CHANNELS
        if kept_count + len(members) > max_count and topic != WILDCARD_TOPIC:
            motors = [name for name in members if contains_words(name, _MOTOR_WORDS)]
            kept = motors[: max(MAX_STATE_CHANNELS // 2 - kept_count, 0)]
        exclusions |= {name: _SURPLUS_REASON for name in members if name not in kept}
        kept_count += len(kept)
    return exclusions
