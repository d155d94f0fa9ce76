"""A model's thresholds, the evidence behind them, and its sample of the training data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.component import ModelComponent, declare_array, declare_setting
from ood_monitor.signals.samples import BoolArray, FloatArray


@dataclass(frozen=True, kw_only=True)
class Sensitivity:
    """The smallest injected faults that raised an alarm, by channel name; None where none did."""

    # For each state channel, an offset in its own units.
    offsets: dict[str, float | None]
    # The state channels whose offset is a rate, in their own units per second.
    per_second: list[str]
    # For each command channel, the fraction of its effect that was lost.
    losses: dict[str, float | None]
    # The state channels whose smallest detected offset is wider than nearly any recorded range.
    nearly_blind: list[str]
    # The time within which the alarm came.
    seconds: float


@dataclass(frozen=True, kw_only=True, eq=False)
class CalibrationComponent(ModelComponent):
    """Each statistic's thresholds, and what held-out data says of the false-alarm rate.

    A model from format 1 has only the fields without a default, and can't be recalibrated.
    """

    detector_names: list[str] = declare_setting("detectors")
    # The fraction of the budget that each detector gets.
    budget_fractions: dict[str, float] | None = declare_setting("shares", default=None)
    # None also after a change of budget, which invalidates it.
    sensitivity: Sensitivity | None = None
    # The sensitivity before the first `accept`.
    first_sensitivity: Sensitivity | None = None
    # What was held out whole: "days", "runs" or "stretches".
    held_out_unit: str | None = declare_setting("held_out", default=None)
    # The false alarms per hour that the thresholds were set for.
    budget: float
    # The false alarms in the held-out data, including `excluded_run_count`.
    alarm_count: int = declare_setting("alarms")
    # Whether there was enough data to verify the budget.
    verified: bool
    # The upper end of `rate_interval`.
    supported_rate: float
    # The confidence interval of the false alarms per hour.
    rate_interval: list[float] = declare_setting("interval")
    # The duration of the training data, including excluded runs.
    hours: float
    # The assessment above, as sentences for the user.
    summary: str
    # The runs that looked faulty and were left out of training.
    excluded_run_count: int | None = declare_setting("left_out", default=None)

    # Rows: `warning_thresholds`, `alarm_thresholds`.
    thresholds: FloatArray = declare_array(2, "columns")
    # Each detector's peak in each block, relative to alarm thresholds set without its fold.
    held_out_scores: FloatArray = declare_array("blocks", None, key="scores")
    # Each statistic's peak in each held-out block.
    held_out_peaks: FloatArray | None = declare_array(
        "blocks", "columns", key="held_out", default=None
    )
    # Each statistic's peak on a bad network or after a power cycle.
    disturbed_peaks: FloatArray | None = declare_array("columns", key="next_run", default=None)
    # Each statistic's peak under differences that are too small to matter.
    harmless_peaks: FloatArray | None = declare_array("columns", key="harmless", default=None)
    # Whether each statistic judges a level whose healthy range the training data didn't cover.
    unexplored: BoolArray | None = declare_array("columns", default=None)
    # The duration of the held-out blocks, as a scalar array.
    held_out_hours: FloatArray | None = declare_array(key="hours", default=None)
    block_folds: NDArray[np.int64] | None = declare_array("blocks", key="folds", default=None)
    # For each block: its run's index, and its start and end time in seconds.
    block_spans: FloatArray | None = declare_array("blocks", 3, key="blocks", default=None)
    # Each statistic's peak in accepted recordings, as judged for a warning and for an alarm.
    accepted_peaks: FloatArray | None = declare_array(2, "columns", key="accepted", default=None)

    @property
    def warning_thresholds(self) -> FloatArray:
        """The value at which each statistic warns."""
        return self.thresholds[0]

    @property
    def alarm_thresholds(self) -> FloatArray:
        """The value at which each statistic alarms; infinite if it never does."""
        return self.thresholds[1]

    @classmethod
    def map_settings_to_fields(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` with each stored JSON key replaced by the name of its field."""
        field_names = {
            entry.metadata.get("key", entry.name): entry.name
            for entry in fields(cls)
            if "shape" not in entry.metadata
        }
        return {field_names[key]: value for key, value in settings.items()}

    def validate(self) -> None:
        """Raise ValueError unless thresholds are positive and each detector has its entries."""
        if not (self.thresholds > 0).all():
            raise ValueError(f"thresholds must be positive, and has {self.thresholds.min()}")
        if not self.budget > 0:
            raise ValueError(f"budget {self.budget} must be positive")
        if self.held_out_scores.shape[1] != len(self.detector_names):
            raise ValueError(
                f"scores has {self.held_out_scores.shape[1]} columns, "
                f"for {len(self.detector_names)} detectors"
            )
        if self.budget_fractions is not None and {*self.budget_fractions} != {*self.detector_names}:
            raise ValueError(f"shares must have the keys {self.detector_names}")


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleComponent(ModelComponent):
    """Part of the training data, kept to retune thresholds without the recordings."""

    # In the layout of `Samples.rows`.
    rows: FloatArray = declare_array(None, "row_width")

    def validate(self) -> None:
        """Raise ValueError if there is no sample."""
        if not len(self.rows):
            raise ValueError("rows is empty")
