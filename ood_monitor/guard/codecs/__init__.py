"""Codecs between ROS command messages and channel values. They are duck-typed, without rclpy."""

from collections.abc import Callable
from typing import Any

from ood_monitor.errors import InputError
from ood_monitor.guard.codecs.base import Codec
from ood_monitor.guard.codecs.by_field import MessageCodec
from ood_monitor.guard.codecs.joint_trajectory import TrajectoryCodec
from ood_monitor.profile import Profile
from ood_monitor.signals.fields import split_channel


def get_command_topic(profile: Profile) -> str | None:
    """Return the command topic that the gate guards, or None if it only samples.

    Raises InputError if the profile's command channels span several topics.
    """
    if profile.guard.is_command_read_only:
        return profile.guard.action.trajectory_topic if profile.guard.action else None
    topics = sorted({split_channel(name, profile.topics)[0] for name in profile.command})
    if len(topics) > 1:
        raise InputError(
            f"a gate guards one command topic, and the profile has {' and '.join(topics)}: "
            "train a model for each"
        )
    return topics[0] if topics else None


def create_message_codec(
    profile: Profile, message_type: type, get_stamp: Callable[[], Any]
) -> Codec:
    """Return the codec for ROS commands of `message_type`.

    `get_stamp` returns the current time as a header stamp. Raises InputError if a message built
    from the profile's command channels does not decode back to all of them.
    """
    codec_class = TrajectoryCodec if message_type.__name__ == "JointTrajectory" else MessageCodec
    # The round trip uses a separate codec, because decoding updates `message_defaults`.
    probe_codec = codec_class(profile, message_type, get_stamp)
    probe_codec.message_defaults["fields"] = {}
    try:
        is_complete = not probe_codec.decode_message(
            probe_codec.build_message([0.0] * len(profile.command))
        ).absent
    except (AttributeError, TypeError, ValueError, LookupError):
        is_complete = False
    if not is_complete:
        raise InputError(
            f"the gate can't make a {message_type.__name__} from the command channels "
            f"{', '.join(profile.command)}: check their paths, and list every element of an array"
        )
    return codec_class(profile, message_type, get_stamp)
