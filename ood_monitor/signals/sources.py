"""Per-channel arrival settings derived from a profile: timeouts, and the sample triggers."""

import math

from ood_monitor.profile import Profile
from ood_monitor.profile.channels import (
    RATE_TOLERANCE,
    TWIST_TYPES,
    WILDCARD_TOPIC,
    TopicSettings,
    find_source_topic,
)

# Lower bound of a default timeout: load can stall a healthy publisher for tenths of a second.
MIN_TIMEOUT_SECONDS = 0.5
# The default timeout of a slow source, in periods, so that a few lost messages are tolerated.
TIMEOUT_PERIOD_COUNT = 4


def get_topic_settings(profile: Profile, channel: str) -> TopicSettings:
    """Return the `topics` entry of the channel's source topic, or defaults if there is none."""
    name = find_source_topic(channel, profile.topics)
    if name is None:
        return TopicSettings(timeout=max(MIN_TIMEOUT_SECONDS, TIMEOUT_PERIOD_COUNT / profile.rate))
    return profile.topics[name]


def is_stopped_by_silence(profile: Profile) -> bool:
    """Return whether the robot stops when commands cease, that is, all commands are twists.

    A mobile base stops without a recent twist; other robots hold their last command.
    """
    return all(
        get_topic_settings(profile, channel).type in TWIST_TYPES for channel in profile.command
    )


def select_trigger_channels(profile: Profile) -> list[str]:
    """Return the state channels whose arrival can complete a sample.

    Their source is the slowest one that reaches the profile's rate, or else the fastest; ties go to
    the first under `topics`. Of a table, all of that source's columns are returned. Of a topic,
    only the first channel is, so that publishers of partial joint states give one sample per cycle.
    """
    sources = {channel: find_source_topic(channel, profile.topics) for channel in profile.state}
    topic_order = [*profile.topics, None]

    def rank_channel(channel: str) -> tuple[bool, float, int]:
        """Return a sort key: (too slow, log distance to the profile's rate, topic index)."""
        ratio = (get_topic_settings(profile, channel).rate or profile.rate) / profile.rate
        distance = abs(math.log(ratio)) if abs(ratio - 1) > RATE_TOLERANCE else 0.0
        return ratio < 1 - RATE_TOLERANCE, round(distance, 1), topic_order.index(sources[channel])

    best_channel = min(profile.state, key=rank_channel)
    if sources[best_channel] == WILDCARD_TOPIC or not (
        sources[best_channel] or best_channel.startswith("/")
    ):
        return [channel for channel, source in sources.items() if source == sources[best_channel]]
    return [best_channel]
