"""The interface of the statistic kernels, and their configs as records that numba can read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.sources import SOURCE_INDICES
from ood_monitor.model.statistic_config import StatisticConfig
from ood_monitor.signals.samples import FloatArray

# A structured array with a record for each config.
ConfigTable = NDArray[Any]

# The record's durations are in samples, and the config's in seconds.
_DURATION_FIELDS = {
    "window_samples": "window_seconds",
    "history_samples": "history_seconds",
    "history_delay_samples": "history_delay_seconds",
    "smoothing_samples": "smoothing_seconds",
}
_COPIED_FIELDS = (
    "source_limit",
    "direction",
    "run_offset_weight",
    "run_scale_weight",
    "mean",
    "variance",
    "correlation",
)
_RECORD_TYPE = np.dtype(
    [(name, np.int64) for name in ("source", "first_column", "column_count", "lag")]
    + [(name, np.float64) for name in (*_DURATION_FIELDS, *_COPIED_FIELDS)]
)


@dataclass(frozen=True, kw_only=True)
class KernelSetup:
    """What a kernel is constructed from."""

    # The configs that use this kernel.
    table: ConfigTable
    # As in StatisticsComponent, for the columns of all kernels.
    source_scales: FloatArray
    channel_count: int
    command_count: int


class StatisticKernel(Protocol):
    """Accumulates sources into the statistics of several configs."""

    def __init__(self, setup: KernelSetup) -> None:
        """Start with every statistic at zero."""

    def update_statistics(
        self, sources: FloatArray, residuals: PredictionResiduals, out: FloatArray
    ) -> None:
        """Advance each config's statistics by `sources`, and write them to its columns of `out`."""


def build_config_table(
    configs: Sequence[tuple[StatisticConfig, int]], effective_rate: float, channel_count: int
) -> ConfigTable:
    """Return a record for each pair of a config and the index of its first column."""
    records = [
        (
            SOURCE_INDICES[config.source],
            first_column,
            config.count_columns(channel_count),
            config.lag,
            *(getattr(config, name) * effective_rate for name in _DURATION_FIELDS.values()),
            *(getattr(config, name) for name in _COPIED_FIELDS),
        )
        for config, first_column in configs
    ]
    return np.array(records, _RECORD_TYPE)
