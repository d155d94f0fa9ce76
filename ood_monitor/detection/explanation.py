"""Derives an alarm's channels, change and likely origin from the statistics at that moment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ood_monitor.detection.extrapolation import CROSS_CHANNEL_SOURCES
from ood_monitor.model.statistic_config import (
    Change,
    Kernel,
    Source,
    StatisticColumn,
    StatisticConfig,
)
from ood_monitor.protocol.alarm import Origin
from ood_monitor.signals.samples import FloatArray

# Keeps an alarm's sentence short.
MAX_REPORTED_CHANNEL_COUNT = 3
# A statistic is involved in an alarm if it reaches this fraction of the strongest.
MIN_INVOLVED_FRACTION = 0.75
# These sources depend on one channel alone, so a fault in another can't raise them.
SINGLE_CHANNEL_SOURCES = (
    Source.OWN_ERROR,
    Source.SPIKES,
    Source.ISOLATED_ERROR,
    Source.UNCHANGED,
    Source.MISSED_MOTION,
)


class Explanation(NamedTuple):
    """What the statistics say about an alarm."""

    # The indices of the channels involved, the most likely first.
    channels: list[int]
    change: Change
    # The origin that the kind of statistic suggests.
    suggested_origin: Origin
    # False if a second channel is abnormal too, other than through its dependence on the first.
    is_isolated: bool


def explain_alarm(
    columns: Sequence[StatisticColumn], levels: FloatArray, trigger_index: int
) -> Explanation:
    """Return the channels, kind of change and likely origin of a warning or an alarm.

    `trigger_index` is the column that crossed its threshold. `levels` has each column's statistic
    divided by its warning threshold.
    """
    trigger = columns[trigger_index]
    channel_levels = np.where([column.channel is not None for column in columns], levels, 0.0)
    descending = np.argsort(-channel_levels, kind="stable")
    is_involved = channel_levels[descending] >= MIN_INVOLVED_FRACTION * channel_levels.max()
    involved = [columns[index] for index in descending[is_involved]]
    if trigger.channel is not None:
        involved.insert(0, trigger)
    involved.sort(key=lambda column: column.config.source not in SINGLE_CHANNEL_SOURCES)
    channels = list(dict.fromkeys(channel for _, channel in involved if channel is not None))

    primary = (trigger if trigger.channel is None else involved[0]).config
    change = involved[0].config.change if primary.change == "unfamiliar" else primary.change
    near_trigger = np.flatnonzero(levels >= MIN_INVOLVED_FRACTION * levels[trigger_index]).tolist()
    # Correlated noise is partly predictable, so it also leaves smaller residuals.
    if change == "quieter" and any(columns[i].config.change == "correlated" for i in near_trigger):
        change = "correlated"
    elevated = np.flatnonzero(channel_levels >= MIN_INVOLVED_FRACTION).tolist()
    is_isolated = all(
        columns[i].channel == channels[0] or columns[i].config.source in CROSS_CHANNEL_SOURCES
        for i in elevated
    )
    origin = _suggest_origin(primary, len(channels))
    return Explanation(channels[:MAX_REPORTED_CHANNEL_COUNT], change, origin, is_isolated)


def _suggest_origin(config: StatisticConfig, involved_channel_count: int) -> Origin:
    """Return the usual origin of an alarm from `config`: "sensory", "semantic" or "unknown"."""
    sensor_sources = (*SINGLE_CHANNEL_SOURCES, Source.CROSS, Source.TREND)
    if config.source in sensor_sources and involved_channel_count == 1:
        return "sensory"
    # The RESPONSE source suggests nothing: it can't tell a drifting sensor from a weak motor.
    return "semantic" if config.kernel is Kernel.CORRELATION else "unknown"
