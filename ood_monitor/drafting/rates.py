"""Derives the profile's sampling rate, and each topic's rate and timeout."""

import math
from collections.abc import Collection, Mapping

from ood_monitor.drafting.channel_statistics import ChannelStatistics
from ood_monitor.drafting.inventory import ChannelInventory
from ood_monitor.errors import InputError
from ood_monitor.profile.channels import RATE_TOLERANCE, WILDCARD_TOPIC, TopicSettings
from ood_monitor.signals.sources import MIN_TIMEOUT_SECONDS, TIMEOUT_PERIOD_COUNT

# Faster state is downsampled to about this rate. Faster sampling costs CPU time, and makes a
# window too short to show the robot's motion.
TARGET_RATE_HZ = 100
# A stall makes a few messages late. A larger fraction means that the stamps come from a clock
# with another speed, so they aren't checked.
MAX_STALE_STAMP_FRACTION = 0.1


def choose_sampling_rate(
    state: Mapping[str, ChannelStatistics], requested_rate: float | None
) -> tuple[float, str]:
    """Return the profile's sampling rate in Hz, and the reason for it.

    That is `requested_rate`, or the fastest channel's rate if that is lower. If it is None, it is
    the highest rate that a quarter of the channels reach, downsampled to about TARGET_RATE_HZ.
    Raises InputError if no channel has a rate.
    """
    rates = sorted((round_rate(stats.rate) for stats in state.values() if stats.rate), reverse=True)
    if not rates:
        raise InputError("too little data: no state channel has two values at different times")
    if requested_rate and rates[0] >= requested_rate * (1 - RATE_TOLERANCE):
        return requested_rate, "as given by --rate"
    if requested_rate:
        return rates[0], f"not {requested_rate:g} as asked, since no state arrives that often"
    rate = rates[(len(rates) - 1) // 4]
    stride = round(rate / TARGET_RATE_HZ)
    if stride > 1:
        return round_rate(rate / stride), f"the state's {rate:g} Hz downsampled by {stride}"
    return rate, "the rate of the state"


def derive_topic_settings(
    statistics: Mapping[str, ChannelStatistics],
    command: Collection[str],
    inventory: ChannelInventory,
) -> dict[str, TopicSettings]:
    """Return the profile's `topics` section for the channels in `statistics`.

    The most informative topic comes first, since the first one triggers the sampling. A sparse
    table column gets an entry of its own. A pause after a `command` of zeros is a robot at rest,
    and doesn't lengthen the time for which a dead controller's last command drives it.
    """
    statistics_by_topic: dict[str, list[ChannelStatistics]] = {}
    max_gaps: dict[str, float] = {}
    row_rate = max(stats.rate or 0 for stats in statistics.values())
    for name, stats in statistics.items():
        topic = inventory.topic_by_channel[name]
        is_sparse = topic == WILDCARD_TOPIC and (stats.rate or 0) < 0.7 * row_rate
        source = name if is_sparse else topic
        statistics_by_topic.setdefault(source, []).append(stats)
        gap = stats.max_nonzero_gap_seconds if name in command else stats.max_gap_seconds
        max_gaps[source] = max(max_gaps.get(source, 0.0), gap)
    settings = {}
    for topic in sorted(statistics_by_topic, key=inventory.rank_topic):
        members = statistics_by_topic[topic]
        rates = [stats.rate for stats in members if stats.rate]
        max_gap = max_gaps[topic]
        rate_timeout = TIMEOUT_PERIOD_COUNT / round_rate(min(rates)) if rates else 0
        settings[topic] = TopicSettings(
            type=inventory.types_by_topic.get(topic),
            definition=inventory.definitions_by_topic.get(topic) or None,
            rate=round_rate(max(rates)) if rates else None,
            timeout=math.ceil(10 * max(MIN_TIMEOUT_SECONDS, rate_timeout, 1.5 * max_gap)) / 10,
            stamps=all(
                stats.stamps.stale_count <= MAX_STALE_STAMP_FRACTION * stats.stamps.count
                for stats in members
            ),
        )
    return settings


def round_rate(rate: float) -> float:
    """Round `rate` to 1 significant digit if that is within 3%, 2 if within 1%, and else to 3.

    >>> round_rate(19.96), round_rate(124.8), round_rate(0.596)
    (20.0, 125.0, 0.6)
    """
    for digits, tolerance in ((1, 0.03), (2, 0.01)):
        rounded = float(f"{rate:.{digits}g}")
        if abs(rounded / rate - 1) <= tolerance:
            return rounded
    return float(f"{rate:.3g}")
