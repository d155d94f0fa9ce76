"""The channels available in a set of recordings, and the topics that they belong to."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ood_monitor.drafting.vocabulary import rank_state_topic
from ood_monitor.errors import InputError
from ood_monitor.profile.channels import TWIST_TYPES, WILDCARD_TOPIC, find_source_topic
from ood_monitor.profile.spelling import suggest_name
from ood_monitor.recordings.catalog import Catalog

# Captures the topic in a column's name, for a table exported without its message types.
_TOPIC_PATTERN = re.compile(
    r"(/.+?)/(?:header|data|pose|twist|linear|angular|orientation|angular_velocity|"
    r"linear_acceleration|wrench|drive|vector|point|(?:[^/]+/)?(?:position|velocity|effort))\b"
)
_TWIST_FIELD_PATTERN = re.compile(r"/header/|/(linear|angular)/[xyz]$")


class ChannelInventory:
    """The union of several recordings' catalogs, indexed by channel and by topic.

    `partial_channels` are those that some of the recordings lack. `unusable_reasons` maps each
    unreadable topic or column to the cause.
    """

    def __init__(self, catalogs: Sequence[Catalog]) -> None:
        self.types_by_topic: dict[str, str] = {}
        self.definitions_by_topic: dict[str, str] = {}
        self.unusable_reasons: dict[str, str] = {}
        self.message_counts = Counter[str]()
        for catalog in catalogs:
            self.types_by_topic |= catalog.types
            self.definitions_by_topic |= catalog.definitions
            self.unusable_reasons |= catalog.unusable
            self.message_counts += catalog.counts
        channel_lists = [catalog.channels for catalog in catalogs]
        self.channels = list(dict.fromkeys(name for names in channel_lists for name in names))
        self.partial_channels = set(self.channels) - set(self.channels).intersection(*channel_lists)

        header_matches = (re.match(r"(/.+?)/header/", name) for name in self.channels)
        known_topics = set(self.types_by_topic) or {match[1] for match in header_matches if match}
        self.topic_by_channel = {
            name: find_source_topic(name, known_topics) or _infer_topic(name)
            for name in self.channels
        }
        self.channels_by_topic: dict[str, list[str]] = {}
        for name, topic in self.topic_by_channel.items():
            self.channels_by_topic.setdefault(topic, []).append(name)
        self._infer_twist_types()

    def get_topic_type(self, topic: str) -> str:
        """Return the message type of `topic`, or "" if it is unknown."""
        return self.types_by_topic.get(topic, "")

    def get_message_type(self, channel: str) -> str:
        """Return the message type of the topic of `channel`, or "" if it is unknown."""
        return self.get_topic_type(self.topic_by_channel[channel])

    def get_topic_channels(self, topic: str) -> list[str]:
        """Return the channels of `topic` in recorded order; none if the topic is unknown."""
        return self.channels_by_topic.get(topic, [])

    def get_field_path(self, channel: str) -> str:
        """Return the name of `channel` without its topic."""
        return channel.removeprefix(self.topic_by_channel[channel])

    def rank_topic(self, topic: str) -> int:
        """Return a sort key that is lower for topics that say more about the robot's motion."""
        return rank_state_topic(topic, self.get_topic_type(topic))

    def is_twist_command(self, command: Sequence[str]) -> bool:
        """Return whether every channel in `command` is a field of a twist message."""
        return all(self.get_message_type(name) in TWIST_TYPES for name in command)

    def match_glob(self, glob: str) -> list[str]:
        """Return the channels that match `glob`, or raise InputError if none does.

        An exact channel name matches even if it has brackets, and a topic matches all its fields.
        """
        if glob in self.topic_by_channel:
            return [glob]
        matches = [
            name
            for name in self.channels
            if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*")
        ]
        if matches:
            return matches
        source = find_source_topic(glob, self.unusable_reasons)
        if source in self.unusable_reasons:
            reason = self.unusable_reasons[source]
            raise InputError(f"no channel matches {glob!r}: {source}: {reason}")
        topics = set(self.channels_by_topic) - {WILDCARD_TOPIC}
        names = topics if topics and not find_source_topic(glob, topics) else self.channels
        raise InputError(f"no channel matches {glob!r}{suggest_name(glob, names)}")

    def _infer_twist_types(self) -> None:
        """Assign a twist type to each untyped topic that has only a twist's fields."""
        for name, topic in self.topic_by_channel.items():
            fields = (f"{topic}/linear/x", f"{topic}/twist/linear/x")
            for field, twist_type in zip(fields, TWIST_TYPES, strict=True):
                siblings = self.get_topic_channels(topic)
                if name == field and all(map(_TWIST_FIELD_PATTERN.search, siblings)):
                    self.types_by_topic.setdefault(topic, twist_type)


def _infer_topic(column: str) -> str:
    """Return the topic that a column's name suggests, or the wildcard for a plain column."""
    match = re.fullmatch(r"(/.+)/data", column) or _TOPIC_PATTERN.match(column)
    if match:
        return match[1]
    return column.rpartition("/")[0] if re.match(r"/[^/]+/", column) else WILDCARD_TOPIC
