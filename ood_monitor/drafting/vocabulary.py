"""Heuristics that classify channels and topics by their names and ROS message types."""

import re
from functools import cache

from ood_monitor.model.envelope import CommandKind
from ood_monitor.recordings.tables.timing import normalize_words

CHECKSUM_WORDS = r"crc\d*|checksum|chksum"
# Exclusion reasons that several rules give. Equal reasons are grouped in the drafted profile.
COUNTER_REASON = "counters are not measurements"
CONSTANT_REASON = "the readings never change"
NON_FINITE_REASON = "often not a finite number"
_BATTERY_REASON = "battery levels only drift"
_ENVIRONMENT_REASON = "scans, images and maps measure the environment, not the robot"
_LOG_REASON = "logs and diagnostics"

# The next four tables map an exclusion reason to the pattern that it applies to.
_METADATA_WORDS = {
    "variances describe a filter": r"(co)?variances?\d*|cov|var$|stddev|ep[hv]|ev[hv]",
    "checksums are not measurements": CHECKSUM_WORDS,
    "timestamps are not measurements": (
        r"stamp|timestamp|header|time ref|time from start|nanosec|nsecs?"
    ),
    "array layouts are not measurements": r"layout (data offset|dim)",
    COUNTER_REASON: r"seq",
}
_IRRELEVANT_WORDS = {
    "clocks are not measurements": r"time|uptime|elapsed|tick$|dt",
    "a filter's internal values are not measurements": (
        r"estimator|innovations?|innov|test ratios?|reset|quality$|valid$|bias|clipping"
        r"|delta (xy|z|vxy|vz|heading)"
    ),
    "padding and serial numbers are not measurements": r"reserved?|padding|sn|version|device id",
    _BATTERY_REASON: r"batt|battery|bms|vbat|soc|percentage|charge|power v",
    "temperatures only drift": r"temp|temperature\d*",
    "weather and magnetic fields depend on the location, not on the robot": (
        r"mag [xyz]|magnetic|magnetometer|compass [xyz]|atm pressure|humidity|wind|illuminance"
    ),
}
_IRRELEVANT_TYPES = {
    _ENVIRONMENT_REASON: (
        r"LaserScan|MultiEchoLaserScan|PointCloud2?|Image|CompressedImage|CameraInfo|Range|"
        r"OccupancyGrid(Update)?|Costmap.*|MapMetaData|Marker(Array)?|Path|PoseArray|"
        r"ParticleCloud|Polygon(Stamped)?|Detection.*"
    ),
    _LOG_REASON: (
        r"Log|ParameterEvent|Diagnostic.*|Clock|TimeReference|.*Event|Status|GoalStatusArray|"
        r"Mavlink|Statistics.*|Metrics.*"
    ),
    "a joystick is operator input, not robot state": r"Joy|RCIn",
}
_IRRELEVANT_TOPICS = {
    "static transforms never change": r"tf_static",
    _LOG_REASON: r"rosout.*|diagnostics.*|clock|parameter_events",
    "this monitor's own output": r"ood_monitor",
    _ENVIRONMENT_REASON: r"scan|ranges|intensities",
}
# The first match wins, since a name such as `pos_rate` has words of two quantities.
_QUANTITY_WORDS: dict[CommandKind, str] = {
    "other": r"acc|accel|accelerations?|efforts?|torques?|forces?|current|wrench|roll$|pitch$",
    "velocity": r"vel|velocity|velocities|speed|rate|twist|gyro|rpm|dq|qd|qvel",
    "position": r"pos|positions?|pose|angles?|qpos|q",
}
# Words in a topic's name or type, the most informative about the robot's motion first.
_RANKED_TOPIC_WORDS = (
    "joint states?|low ?state|motor states?",
    "odometry|odom",
    "imu|sensor combined|local position|attitude|angular velocity",
    "wrench|twist|pose",
)
UNRECOGNIZED_TOPIC_RANK = len(_RANKED_TOPIC_WORDS)

_normalize_words_cached = cache(normalize_words)


def contains_words(name: str, pattern: str) -> bool:
    """Return whether the regex `pattern` matches whole words of `name`.

    The name is first normalized to lowercase words that are separated by spaces.
    """
    return bool(re.search(rf"\b({pattern})\b", _normalize_words_cached(name)))


def infer_quantity(channel: str) -> CommandKind | None:
    """Return the quantity that the last three parts of a channel's name indicate, or None."""
    for part in reversed(channel.split("/")[-3:]):
        for quantity, words in _QUANTITY_WORDS.items():
            if contains_words(part, rf"({words})\d*"):
                return quantity
    return None


def get_metadata_reason(channel: str) -> str | None:
    """Return why `channel` is message metadata, such as a timestamp, or None if it isn't."""
    return _find_matching_reason(channel, _METADATA_WORDS)


def get_irrelevance_reason(channel: str, message_type: str) -> str | None:
    """Return why `channel` is excluded from the state by default, or None if it isn't."""
    for reason, types in _IRRELEVANT_TYPES.items():
        if re.fullmatch(types, message_type.rpartition("/")[2]):
            return reason
    for reason, topics in _IRRELEVANT_TOPICS.items():
        if re.search(rf"/({topics})[/\[.]", channel):
            return reason
    if message_type.endswith("/BatteryState"):
        return _BATTERY_REASON
    # Motion fields are exempt: a joint may be called temp_tool, and a robot wind_surveyor.
    if contains_words(channel.rpartition("/")[2], "position|velocity|effort") or contains_words(
        channel, "twist|orientation|angular velocity|linear acceleration|wrench"
    ):
        return None
    return _find_matching_reason(channel, _IRRELEVANT_WORDS)


def rank_state_topic(topic: str, message_type: str) -> int:
    """Return a sort key that is lower for topics that say more about the robot's motion."""
    name = f"{topic} {message_type.rpartition('/')[2]}"
    ranks = (rank for rank, words in enumerate(_RANKED_TOPIC_WORDS) if contains_words(name, words))
    return next(ranks, UNRECOGNIZED_TOPIC_RANK)


def _find_matching_reason(channel: str, words_by_reason: dict[str, str]) -> str | None:
    """Return the first reason whose words occur in the name `channel`, or None."""
    for reason, words in words_by_reason.items():
        if contains_words(channel, words):
            return reason
    return None
