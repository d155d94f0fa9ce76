"""Derives position and speed limits from a URDF, for the channels that belong to its joints."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ood_monitor.drafting.channel_statistics import ChannelStatistics
from ood_monitor.drafting.vocabulary import infer_quantity
from ood_monitor.errors import InputError
from ood_monitor.model.envelope import CommandChannelModel


class JointLimits(NamedTuple):
    """The attributes of a joint's `<limit>` element; NaN for a limit that it doesn't have."""

    lower: float
    upper: float
    velocity: float


class ChannelLimits(NamedTuple):
    """A channel's `min`, `max` and `max_rate` settings, and the comment that explains them."""

    settings: dict[str, float]
    comment: str


def read_joint_limits(path: Path) -> dict[str, JointLimits]:
    """Return the limits of each moving joint in a URDF file. Raises InputError if it has none."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except OSError as error:
        raise InputError(f"can't read the URDF {path}: {error.strerror}") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    if any("xacro" in node.tag or "${" in "".join(node.attrib.values()) for node in root.iter()):
        raise InputError(f"{path} has xacro macros; expand it first: xacro FILE > robot.urdf")
    joints = {}
    for joint in root.iterfind("{*}joint"):
        name, limit = joint.get("name", ""), joint.find("{*}limit")
        if limit is None or joint.get("type") == "fixed":
            continue
        try:
            # The URDF specification gives a missing bound the value 0.
            lower, upper, velocity = (float(limit.get(key, 0)) for key in JointLimits._fields)
        except ValueError as error:
            raise InputError(f"{path}: a limit of joint {name} is not a number: {error}") from error
        if lower > upper:
            raise InputError(f"{path}: joint {name} has lower {lower:g} above upper {upper:g}")
        if joint.get("type") == "continuous" or lower == upper:
            lower = upper = math.nan
        joints[name] = JointLimits(lower, upper, velocity if velocity > 0 else math.nan)
    if not joints:
        raise InputError(f"{path} has no moving joint with a <limit>")
    return joints


def derive_channel_limits(
    joints: Mapping[str, JointLimits],
    state: Sequence[str],
    commands: Mapping[str, CommandChannelModel],
    statistics: Mapping[str, ChannelStatistics],
) -> dict[str, ChannelLimits]:
    """Return the limits of each state and command channel that belongs to one of `joints`.

    A joint's speed limit applies to its command, or to its measured velocity if it has no command.
    A state channel that was recorded outside its limits gets only a comment.
    """
    joint_by_channel = {name: _find_joint_name(name, joints) for name in [*state, *commands]}
    quantities = {name: infer_quantity(name) or "position" for name in state}
    for name, model in commands.items():
        indices = (
            index for index in (model.feedback_index, model.position_index) if index is not None
        )
        driven_joints = (joint_by_channel[state[index]] for index in indices)
        joint_by_channel[name] = joint_by_channel[name] or next(filter(None, driven_joints), "")
        quantities[name] = model.kind
    if not any(joint_by_channel.values()):
        raise InputError(
            f"--urdf: no channel is named after one of its joints: {', '.join(joints)}"
        )
    commanded_joints = {joint_by_channel[name] for name in commands if quantities[name] != "other"}
    limits = {}
    for name, joint in joint_by_channel.items():
        if not joint or quantities[name] == "other":
            continue
        lower, upper, velocity = joints[joint]
        settings = {}
        if quantities[name] == "position":
            settings = {"min": lower, "max": upper}
            if name in commands:
                settings["max_rate"] = velocity
        elif name in commands or joint not in commanded_joints:
            settings = {"min": -velocity, "max": velocity}
        settings = {key: value for key, value in settings.items() if math.isfinite(value)}
        low, high = settings.get("min", -math.inf), settings.get("max", math.inf)
        # A limit that the healthy robot exceeds would stop it at once.
        if name in state and not low <= statistics[name].low <= statistics[name].high <= high:
            comment = f"that exceeds the URDF's {low:g} to {high:g}, so no limit is set"
            limits[name] = ChannelLimits({}, comment)
        elif settings:
            limits[name] = ChannelLimits(settings, "limits from the URDF")
    return limits


def _find_joint_name(channel: str, joints: Mapping[str, JointLimits]) -> str:
    """Return the longest joint name that occurs in `channel` as whole words, or ""."""
    matches = (
        name for name in joints if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", channel)
    )
    return max(matches, key=len, default="")
