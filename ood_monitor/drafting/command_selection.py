"""Selects the command topic, and which of its fields become command channels."""

import re
from collections.abc import Mapping

from ood_monitor.drafting.channel_statistics import MAX_DISCRETE_VALUE_COUNT, ChannelStatistics
from ood_monitor.drafting.inventory import ChannelInventory
from ood_monitor.drafting.vocabulary import (
    CHECKSUM_WORDS,
    CONSTANT_REASON,
    NON_FINITE_REASON,
    contains_words,
    get_metadata_reason,
)
from ood_monitor.profile.channels import TWIST_TYPES, WILDCARD_TOPIC
from ood_monitor.profile.guard import REFERENCE_PATTERN

_COMMAND_WORDS = r"cmd|cmds|commands?|joint trajectory|fmu in"
_SETPOINT_WORDS = r"references?|desired|targets?|set ?points?"
_COMMAND_COLUMN_WORDS = rf"{_COMMAND_WORDS}|commanded|actions?\d*|ctrl\d*|^u ?\d*$"
_FEEDBACK_WORDS = "state|states|status|feedback|measured|ood monitor"
# Topics that feed a multiplexer, a smoother or a gate, whose output the robot subscribes to.
_UPSTREAM_WORDS = (
    "request|raw|nav|navigation|teleop|joy|key|operator|backup|smoothed|input|(?<!fmu )(in|out)"
)
# Command message types in order of preference: the closest to the actuators first.
_RANKED_COMMAND_TYPES = (
    r"AckermannDrive(Stamped)?|TrajectorySetpoint",
    r"(MultiDOF)?JointTrajectory|JointJog|Actuator(Motors|Servos)"
    r"|.*(Cmd|Commands?|Setpoint|Target)(Stamped|Array)?",
)
# A twist ranks between those two groups.
_TWIST_RANK = 0.5
_HEADER_FIELD_PATTERN = re.compile(r"/(header|layout)/|/(sec|nanosec)$")
TRAJECTORY_STATE_TYPE = "control_msgs/msg/JointTrajectoryControllerState"
# A topic with fewer messages carries goals or mode changes, and not a stream of commands.
MIN_STREAM_MESSAGE_COUNT = 20
# With fewer changes of value, a few levels may be keyboard teleoperation of a continuous command.
MIN_DISCRETE_CHANGE_COUNT = 100


def is_command_topic(topic: str, inventory: ChannelInventory) -> bool:
    """Return whether the name or type of `topic` marks it as a command or a goal."""
    has_command_name = contains_words(
        topic, rf"{_COMMAND_WORDS}|{_SETPOINT_WORDS}|goal|initialpose"
    )
    return (
        topic != WILDCARD_TOPIC
        and not contains_words(topic, _FEEDBACK_WORDS)
        and (has_command_name or _has_command_type(topic, inventory))
    )


def is_setpoint_field(channel: str, inventory: ChannelInventory) -> bool:
    """Return whether the field's path has a setpoint word, such as "desired", "target" or "cmd".

    It is False if `channel` has the word "error", "frame", "lat", "lon" or "alt".
    """
    return contains_words(
        inventory.get_field_path(channel), rf"{_SETPOINT_WORDS}|cmd|commands?|commanded"
    ) and not contains_words(channel, "error|frame|lat|lon|alt")


def infer_command_channels(inventory: ChannelInventory, *, search_fields: bool) -> list[str]:
    """Return the channels that are most likely the robot's command; none if there is no candidate.

    With `search_fields`, single columns and setpoint fields are used if no whole topic qualifies.
    """
    topics = sorted(
        (topic for topic in inventory.channels_by_topic if _is_motion_command(topic, inventory)),
        key=lambda topic: _rank_command_topic(topic, inventory),
    )
    # A trajectory controller's reference covers the requests on both its action and its topic.
    references = max(
        (_find_reference_channels(topic, inventory) for topic in inventory.channels_by_topic),
        key=len,
        default=[],
    )
    if references and not (topics and _rank_command_type(topics[0], inventory) <= _TWIST_RANK):
        return references
    if topics:
        fields = inventory.get_topic_channels(topics[0])
        return [name for name in fields if not get_metadata_reason(name)]
    if not search_fields:
        return []
    names = [name for name in inventory.channels if not get_metadata_reason(name)]
    columns = [
        name
        for name in names
        if inventory.topic_by_channel[name] == WILDCARD_TOPIC
        and contains_words(name, _COMMAND_COLUMN_WORDS)
    ]
    return columns or [name for name in names if is_setpoint_field(name, inventory)]


def get_read_only_reason(
    command: list[str], inventory: ChannelInventory, *, is_explicit: bool
) -> str:
    """Return why the gate can only read `command` and not publish it, or "" if it can publish.

    `is_explicit` says that the channels were given by `--command`.
    """
    topics = {inventory.topic_by_channel[name] for name in command}
    if topics == {WILDCARD_TOPIC} and (
        is_explicit or all(contains_words(name, _COMMAND_COLUMN_WORDS) for name in command)
    ):
        return ""
    if is_explicit and not topics <= inventory.types_by_topic.keys():
        return ""
    if len(topics) > 1:
        return "it is on more than one topic"
    for topic in topics:
        has_only_setpoints = all(is_setpoint_field(name, inventory) for name in command)
        if contains_words(topic, "fmu out") or (
            has_only_setpoints and not is_command_topic(topic, inventory)
        ):
            return "it is the robot's own report of its command"
        paths = map(inventory.get_field_path, inventory.get_topic_channels(topic))
        if any(contains_words(path, CHECKSUM_WORDS) for path in paths):
            return "its messages have a checksum, which the gate can't compute"
    return ""


def find_trajectory_action(command: list[str], inventory: ChannelInventory) -> str:
    """Return the action of the trajectory controller whose whole reference is `command`, or ""."""
    topic = inventory.topic_by_channel[command[0]]
    is_reference = command == _find_reference_channels(topic, inventory)
    return f"{topic.rpartition('/')[0]}/follow_joint_trajectory" if is_reference else ""


def list_unselected_fields(command: list[str], inventory: ChannelInventory) -> list[str]:
    """Return the numeric fields of the command's messages, except `command` and the headers."""
    topics = sorted({inventory.topic_by_channel[name] for name in command} - {WILDCARD_TOPIC})
    fields = (name for topic in topics for name in inventory.get_topic_channels(topic))
    return [
        name for name in fields if name not in command and not _HEADER_FIELD_PATTERN.search(name)
    ]


def get_unused_field_reason(
    channel: str, inventory: ChannelInventory, stats: ChannelStatistics, is_read_only: bool = False
) -> str | None:
    """Return why a field of the command message needn't be a channel, or None if it must be."""
    if not stats.finite_count:
        return "unused: always NaN"
    message_type = inventory.get_message_type(channel)
    if is_read_only and message_type != TRAJECTORY_STATE_TYPE:
        if stats.is_often_non_finite:
            return NON_FINITE_REASON
        return CONSTANT_REASON if stats.is_constant else None
    is_always_zero = stats.low == stats.high == 0
    # A base can drive and turn even if the recordings show only one of them.
    is_primary_axis = channel.endswith(("/linear/x", "/angular/z"))
    if message_type in TWIST_TYPES and is_always_zero and not is_primary_axis:
        return "never commanded, so the gate keeps it at zero"
    return None


def select_unchecked_fields(
    unselected: Mapping[str, ChannelStatistics], inventory: ChannelInventory
) -> list[str]:
    """Return those `unselected` command fields that are in use, so the gate must forward them."""
    return [
        name
        for name, stats in unselected.items()
        if not get_unused_field_reason(name, inventory, stats)
        and (stats.low or stats.high or inventory.get_message_type(name) not in TWIST_TYPES)
    ]


def infer_discrete_values(
    channel: str, inventory: ChannelInventory, stats: ChannelStatistics
) -> list[float] | None:
    """Return the sorted values of a command that often switches among a few integers, or None."""
    has_few_values = stats.is_integer and 1 < len(stats.distinct_values) <= MAX_DISCRETE_VALUE_COUNT
    changes_often = stats.change_count >= max(MIN_DISCRETE_CHANGE_COUNT, stats.count / 20)
    if has_few_values and changes_often and inventory.get_message_type(channel) not in TWIST_TYPES:
        return sorted(stats.distinct_values)
    return None


def _is_motion_command(topic: str, inventory: ChannelInventory) -> bool:
    """Return whether `topic` is a command that drives the robot, rather than a goal."""
    if not is_command_topic(topic, inventory):
        return False
    if contains_words(topic, _COMMAND_WORDS) or _has_command_type(topic, inventory):
        return True
    is_goal = contains_words(topic, "goal|initialpose") or contains_words(
        inventory.get_topic_type(topic), "pose|point|path"
    )
    return _is_stream(topic, inventory) and not is_goal


def _is_stream(topic: str, inventory: ChannelInventory) -> bool:
    """Return whether `topic` has at least MIN_STREAM_MESSAGE_COUNT messages, or no count."""
    count = inventory.message_counts.get(topic)
    return count is None or count >= MIN_STREAM_MESSAGE_COUNT


def _rank_command_topic(topic: str, inventory: ChannelInventory) -> tuple[bool, bool, float, int]:
    """Return a sort key that is lowest for the topic that the robot most likely subscribes to."""
    is_twist = inventory.get_topic_type(topic) in TWIST_TYPES
    return (
        contains_words(topic, _UPSTREAM_WORDS),
        not (_is_stream(topic, inventory) or is_twist),
        _rank_command_type(topic, inventory),
        -len(inventory.get_topic_channels(topic)),
    )


def _rank_command_type(topic: str, inventory: ChannelInventory) -> float:
    """Return a sort key that is lower if the type of `topic` is closer to the actuators."""
    message_type = inventory.get_topic_type(topic)
    if message_type in TWIST_TYPES:
        return _TWIST_RANK
    for rank, pattern in enumerate(_RANKED_COMMAND_TYPES):
        if re.fullmatch(pattern, message_type.rpartition("/")[2]):
            return rank
    return len(_RANKED_COMMAND_TYPES)


def _has_command_type(topic: str, inventory: ChannelInventory) -> bool:
    """Return whether the type of `topic` is used only for commands, which a twist is not."""
    type_name = inventory.get_topic_type(topic).rpartition("/")[2]
    return any(re.fullmatch(pattern, type_name) for pattern in _RANKED_COMMAND_TYPES)


def _find_reference_channels(topic: str, inventory: ChannelInventory) -> list[str]:
    """Return the reference positions if `topic` is a trajectory controller's state; else none.

    ROS 2 Humble repeats them under `desired`, and its early releases have only that field.
    """
    if inventory.get_topic_type(topic) != TRAJECTORY_STATE_TYPE:
        return []
    fields = {
        name: match[1]
        for name in inventory.get_topic_channels(topic)
        if (match := REFERENCE_PATTERN.search(name)) and match[1]
    }
    return [name for name, field in fields.items() if field == "/reference"] or list(fields)
