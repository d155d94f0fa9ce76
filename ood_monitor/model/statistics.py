"""A model's list of statistics, and the trained values that their sources need."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from ood_monitor.model.component import ModelComponent, declare_array, declare_setting
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.model.statistic_config import StatisticColumn, StatisticConfig, list_columns
from ood_monitor.signals.samples import BoolArray, FloatArray

# The number of consecutive steps that the spike test looks at.
SPIKE_WINDOW_SAMPLES = 8
# The sources ABOVE_RANGE, BELOW_RANGE and BELOW_RANGE_RATIO each have a tail.
TAIL_COUNT = 3

_StoredConfig = Annotated[
    StatisticConfig,
    PlainValidator(lambda settings: StatisticConfig.from_settings(settings)),
    PlainSerializer(lambda config: config.to_settings()),
]


@dataclass(frozen=True, kw_only=True, eq=False)
class StatisticsComponent(ModelComponent):
    """The statistics to compute, and their scales. All values are in standardized units."""

    configs: list[_StoredConfig] = declare_setting("rows")

    # The value of each signal, then each command, when its unscaled value is 0.
    standardized_zero: FloatArray = declare_array("inputs", key="zero")
    # Whether each unscaled signal was positive throughout training.
    always_positive: BoolArray = declare_array("channels", key="positive")
    # How often each signal's half-second average crossed its mean. Format 1 lacks it.
    mean_crossing_counts: FloatArray | None = declare_array("channels", key="swings", default=None)
    # `tail_starts`, then `tail_widths`.
    tails: FloatArray = declare_array(2, TAIL_COUNT, "channels")
    # Each channel's mean absolute OWN residual, over the samples at which it changed.
    typical_own_error: FloatArray = declare_array("channels", key="usual")
    # Each channel's root mean square RESPONSE residual.
    response_rms_error: FloatArray = declare_array("channels", key="errors")
    # The fraction of each channel's variance that the other inputs don't explain.
    unexplained_variance: FloatArray = declare_array("channels", key="unexplained")
    # The lower quartile of each residual's predicted standard deviation. Format 1 lacks it.
    typical_residual_std: FloatArray | None = declare_array(
        len(PredictorKind), "channels", key="deviations", default=None
    )
    # The inverse scatter matrix of each channel's windows of steps: (step, step, channel).
    step_precision: FloatArray = declare_array(
        SPIKE_WINDOW_SAMPLES, SPIKE_WINDOW_SAMPLES, "channels", key="precision"
    )
    # For each column, the scale by which an average divides its source.
    source_scales: FloatArray = declare_array("columns", key="units")

    @property
    def channel_count(self) -> int:
        """The number of signals."""
        return len(self.always_positive)

    @property
    def tail_starts(self) -> FloatArray:
        """Where each tail of the training distribution begins, shape (tail, channel)."""
        return self.tails[0]

    @property
    def tail_widths(self) -> FloatArray:
        """The width of each tail of the training distribution, shape (tail, channel)."""
        return self.tails[1]

    @cached_property
    def columns(self) -> list[StatisticColumn]:
        """Every statistic, in the order of the thresholds."""
        return list_columns(self.configs, self.channel_count)

    @property
    def detector_names(self) -> list[str]:
        """The distinct names of the configs, in order of first appearance."""
        return list(dict.fromkeys(config.name for config in self.configs))

    def validate(self) -> None:
        """Raise ValueError unless there is a statistic, and a scale for each."""
        if not self.columns or len(self.source_scales) != len(self.columns):
            raise ValueError(
                f"units has {len(self.source_scales)} entries, "
                f"and rows describes {len(self.columns)} statistics"
            )
