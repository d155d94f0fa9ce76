"""Infers each state channel's kind: an angle, a quaternion component, or a cumulative value."""

import re
from collections.abc import Container, Mapping

from ood_monitor.drafting.channel_statistics import ChannelStatistics
from ood_monitor.drafting.vocabulary import contains_words
from ood_monitor.profile.channels import ANGLE_PERIODS, ChannelKind

_HEADING_WORDS = r"yaw|heading|hdg|azimuth|bearing|course|rpy 2"
# Quantities that never wrap or accumulate, even if the name also mentions an angle or a position.
_DERIVED_WORDS = (
    r"rate|vel|velocity|speed|dot|acc|accel|acceleration|error|err|effort|torque|current"
)
_LOCALIZATION_WORDS = (
    r"odom|odometry|amcl|gps|gnss|local position|global position|map|slam|utm|pose pose"
)
_LOCALIZATION_TYPES = ("/Odometry", "/PoseWithCovarianceStamped", "/NavSatFix")


def find_xyzw_channels(channel: str, names: Container[str]) -> list[str]:
    """Return the x, y, z and w channels that differ from `channel` only in the axis character.

    Returns an empty list unless all four are in `names`.
    """
    # A numbered quaternion usually starts with w.
    for axes in ["xyzw", "XYZW", *(["1230"] if re.search("(?i)quat|/q\\W", channel) else [])]:
        for match in re.finditer(f"[{axes}]", channel):
            components = [channel[: match.start()] + axis + channel[match.end() :] for axis in axes]
            if all(name in names for name in components):
                return components
    return []


def find_quaternion_channels(
    channel: str, statistics: Mapping[str, ChannelStatistics]
) -> list[str]:
    """Return the x, y, z and w of the unit quaternion that includes `channel`, or an empty list."""
    components = find_xyzw_channels(channel, statistics)
    mean_squared_norm = sum(
        statistics[name].clipped_square_sum / max(statistics[name].finite_count, 1)
        for name in components
    )
    return components if abs(mean_squared_norm - 1) < 0.05 else []


def infer_channel_kind(
    channel: str, message_type: str, stats: ChannelStatistics
) -> tuple[ChannelKind, str]:
    """Return the kind of a channel that is not part of a quaternion, and the reason for it."""
    field = "/".join(channel.split("/")[-3:])
    if contains_words(field, _DERIVED_WORDS) or contains_words(channel, "twist"):
        return "value", ""
    angle_kinds: tuple[ChannelKind, ChannelKind] = ("angle", "degrees")
    for kind in angle_kinds:
        period = ANGLE_PERIODS[kind]
        spans_one_turn = 0.85 < stats.span / period < 1.1 and abs(stats.low) < period
        # Drivers differ on where a continuous joint wraps.
        is_joint = kind == "angle" and message_type.endswith("/JointState")
        # A signal that switches between two levels also jumps across its whole range.
        has_wraps = (
            stats.change_count > 2 * stats.wrap_counts[kind] > 4 * stats.non_wrap_counts[kind]
        )
        if (spans_one_turn or is_joint) and has_wraps:
            return kind, "wraps around"
    if contains_words(field, _HEADING_WORDS):
        is_radians = max(-stats.low, stats.high) < 7 or contains_words(field, "rad")
        if contains_words(field, "deg|degrees") or (not is_radians and stats.span <= 361):
            return "degrees", "a heading"
        return ("angle", "a heading") if stats.span < 7 else ("cumulative", "a heading, unwrapped")
    if reason := _get_cumulative_reason(channel, message_type):
        return "cumulative", reason
    if stats.drift_by_run and all(stats.drift_by_run):
        return "cumulative", "moves steadily in one direction"
    return "value", ""


def _get_cumulative_reason(channel: str, message_type: str) -> str:
    """Return why the name and type of `channel` mark it as cumulative, or "" if they don't."""
    is_wheel = contains_words(channel, "wheel|wheels")
    is_rolling = is_wheel and not contains_words(channel, "steer|steering|slip")
    if is_rolling and contains_words(channel, r"position\d*|pos|angle|rotation"):
        return "a wheel's angle grows as it rolls"
    if contains_words(channel, r"encoders?|ticks|odometer|mileage"):
        return "counts the distance traveled"
    is_localization = contains_words(channel, _LOCALIZATION_WORDS) or message_type.endswith(
        _LOCALIZATION_TYPES
    )
    is_coordinate = contains_words(
        channel, r"(position|pos|odom|odometry|utm) [xyz012]$|altitude$|alt$|local position [xyz]$"
    )
    is_base_transform = contains_words(channel, "(base|odom|map).* translation [xyz]$")
    is_geographic = contains_words(channel, "(latitude|longitude|lat|lon|lng)$")
    if (is_localization and is_coordinate) or is_base_transform or is_geographic:
        return "the robot's absolute position doesn't indicate its health"
    return ""
