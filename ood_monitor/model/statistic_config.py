"""The settings of one statistic, as a model stores them. See docs/results/detection-method.md."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, Literal, NamedTuple

from ood_monitor.model.component import ModelComponent, StoredComponent, declare_setting

# The wording of an alarm's `change`.
Change = Literal[
    "offset",
    "jumped",
    "noisier",
    "quieter",
    "frozen",
    "correlated",
    "out of range",
    "responding differently",
    "unfamiliar",
    "mistimed",
]
# Bounds the history that a damaged file can make a kernel allocate, in samples and in seconds.
MAX_LAG_SAMPLES = 1000
MAX_HISTORY_DELAY_SECONDS = 600.0


class Kernel(str, Enum):
    """The algorithm that accumulates a source into a statistic."""

    AVERAGE = "average"
    CUSUM = "cusum"
    CORRELATION = "correlation"
    RUN_LENGTH = "run"


class Source(str, Enum):
    """A series that statistics are computed from, with a value for each channel at each sample."""

    # The whitened next-step residual; NaN while the channel is unchanged.
    WHITENED = "white"
    # In standard deviations: the level's residual given the other channels and the commands.
    CROSS = "cross"
    # The same for the change over the last seconds.
    TREND = "trend"
    # The level's residual given the commands alone.
    RESPONSE = "response"
    # In standard deviations: the size of the step that the channel's own past doesn't predict.
    OWN_ERROR = "surprise"
    # The logarithm of OWN_ERROR's excess over every other channel's.
    ISOLATED_ERROR = "lone"
    # The distance beyond the training range, in widths of that tail.
    ABOVE_RANGE = "above"
    BELOW_RANGE = "below"
    # BELOW_RANGE, but by ratio for a signal that was always positive and has little room below.
    BELOW_RANGE_RATIO = "sunk"
    # 1 while a channel is unchanged although the robot is commanded; NaN when it changes.
    UNCHANGED = "held"
    # How much an unchanged channel was predicted to move; NaN when it changes.
    MISSED_MOTION = "stuck"
    # The evidence for a single-sample spike.
    SPIKES = "spikes"
    # The published detectors' standardized scores, in the first channel's column.
    DEXTER = "dexter"
    PEDM = "pedm"


@dataclass(frozen=True, kw_only=True)
class StatisticConfig(ModelComponent):
    """A `kernel` with a memory of `window_seconds`, applied to each channel of one `source`.

    Configs with the same `name` are reported as one detector, and their alarms as a `change`.
    """

    name: str
    change: Change
    kernel: Kernel
    source: Source
    window_seconds: float = declare_setting("seconds")
    # The lowest healthy peak that calibration assumes, however calm the training data.
    noise_floor: float = declare_setting("floor")
    # One statistic for all channels together.
    pooled: bool = False
    # It shows that something differs but not by how much, so at a strict budget it never alarms.
    warns_only: bool = False
    # The source magnitude above which an average compresses it and a CUSUM clips it.
    source_limit: float = declare_setting("knee", default=math.inf)
    # The statistic is (gain * kernel output) ** exponent.
    gain: float = 1.0
    exponent: float = declare_setting("power", default=1.0)

    # For an average: 1 to detect only rises, -1 only falls, 0 both.
    direction: int = declare_setting("side", default=0)
    # The fraction of the current run's own offset that is subtracted.
    run_offset_weight: float = declare_setting("own_offset", default=0.0)
    # The weight of the current run's own deviation in the scale, against that of training.
    run_scale_weight: float = declare_setting("own_spread", default=0.0)
    # The memory of the run's offset, or the time constant with which a run length decays.
    history_seconds: float = declare_setting("history", default=0.0)
    # The history is read this late, or it would absorb the start of a fault.
    history_delay_seconds: float = declare_setting("delay", default=0.0)
    # The memory of a second average: of an average's magnitude, or of a correlation's inputs.
    smoothing_seconds: float = declare_setting("lasting", default=0.0)

    # The alternative hypothesis that a CUSUM tests against unit white noise.
    mean: float = 0.0
    variance: float = 1.0
    correlation: float = 0.0
    # The correlation's lag in samples; 0 means correlation with another channel.
    lag: int = 1

    @classmethod
    def from_settings(cls, settings: Any) -> StatisticConfig:
        """Return the config that one stored JSON object describes, or raise ValueError."""
        if not isinstance(settings, dict):
            raise ValueError(f"a statistic must be a JSON object, not {settings!r}")
        known_keys = {entry.metadata.get("key", entry.name) for entry in fields(cls)}
        if unknown_keys := settings.keys() - known_keys:
            raise ValueError(f"a statistic has the unknown keys {sorted(unknown_keys)}")
        return cls.from_stored(StoredComponent(settings))

    def to_settings(self) -> dict[str, Any]:
        """Return the JSON object to store, without the fields that have their default value."""
        settings = {}
        for entry in fields(self):
            if (value := getattr(self, entry.name)) != entry.default:
                key = entry.metadata.get("key", entry.name)
                settings[key] = value.value if isinstance(value, Enum) else value
        return settings

    def count_columns(self, channel_count: int) -> int:
        """Return how many statistics this config gives on a robot with `channel_count` channels."""
        return 1 if self.pooled else channel_count

    def validate(self) -> None:
        """Raise ValueError if `lag` or the delay is out of range, or a correlation is `pooled`."""
        if not 0 <= self.lag <= MAX_LAG_SAMPLES:
            raise ValueError(f"{self.name}: lag {self.lag} is outside 0 to {MAX_LAG_SAMPLES}")
        if not 0 <= self.history_delay_seconds <= MAX_HISTORY_DELAY_SECONDS:
            raise ValueError(
                f"{self.name}: delay {self.history_delay_seconds} is outside "
                f"0 to {MAX_HISTORY_DELAY_SECONDS:g} s"
            )
        if self.pooled and self.kernel is Kernel.CORRELATION:
            raise ValueError(f"{self.name}: the correlation kernel can't be pooled")


class StatisticColumn(NamedTuple):
    """One statistic: its config, and its channel's index, or None if it pools all channels."""

    config: StatisticConfig
    channel: int | None


def list_columns(configs: list[StatisticConfig], channel_count: int) -> list[StatisticColumn]:
    """Return the statistics that `configs` give, in the order of a model's thresholds."""
    return [
        StatisticColumn(config, None if config.pooled else channel)
        for config in configs
        for channel in range(config.count_columns(channel_count))
    ]
