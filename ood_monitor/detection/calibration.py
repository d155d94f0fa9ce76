"""Computes thresholds for a false-alarm budget, from each statistic's peaks on held-out data.

The statistics of one family (the same detector, source and change) are put on one scale by their
typical peaks. Their largest scaled peak in a block has a roughly exponential tail, which gives the
threshold for the family's fraction of the budget.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.calibration import CalibrationComponent
from ood_monitor.model.statistic_config import StatisticColumn
from ood_monitor.signals.samples import BoolArray, FloatArray

# The fraction of the blocks, with the highest peaks, that gives the typical peak and the tail.
TAIL_FRACTION = 0.25
# A few blocks can't show a tail's scale, so it is shrunk toward a prior worth this many blocks.
PRIOR_TAIL_SCALE, PRIOR_BLOCK_COUNT = 0.13, 10
# Outliers average out over a long window. One of this length halves the prior scale.
HALF_PRIOR_WINDOW_SECONDS = 30
# Each excess is clipped at this multiple of the median, so that one block can't set the scale.
MAX_EXCESS_RATIO = 5
# In typical peaks. The fitted tail says nothing of the distribution below it.
MIN_SCALED_THRESHOLD = 0.8
# Real tails are heavier than their fit, so an alarm threshold also exceeds the held-out peaks, and
# those of harmless differences, by these factors.
HELD_OUT_PEAK_MARGIN, HARMLESS_PEAK_MARGIN = 1.8, 1.4
# In false alarms per hour. Up to the first budget an alarm must be large enough to matter, and up
# to the second none may come of a bad network or a power cycle. Above it, each rule fades out.
MAX_STRICT_BUDGET, MAX_ROBUST_BUDGET = 0.3, 3.0
# The warnings allowed on top of the budget: this multiple of it, up to this many per hour.
WARNING_BUDGET_RATIO, MAX_WARNINGS_PER_HOUR = 15, 0.8
# With fewer hours of data than this, the next run may differ more than those that were seen, so
# alarm thresholds rise by up to this fraction.
SUFFICIENT_HOURS, MAX_SHORT_DATA_MARGIN = 1 / 3, 0.25
# Keeps each warning threshold below its alarm threshold.
MAX_WARNING_TO_ALARM_RATIO = 0.99


@dataclass(frozen=True, kw_only=True)
class HealthyPeaks:
    """The input of calibration, with a column for each statistic. See CalibrationComponent."""

    held_out: FloatArray  # a row for each block
    disturbed: FloatArray
    harmless: FloatArray
    unexplored: BoolArray
    hours: float

    @classmethod
    def from_calibration(cls, calibration: CalibrationComponent) -> "HealthyPeaks":
        """Return the peaks that `calibration` stores, or raise ValueError if it has none."""
        if (
            calibration.held_out_peaks is None
            or calibration.disturbed_peaks is None
            or calibration.harmless_peaks is None
            or calibration.unexplored is None
            or calibration.held_out_hours is None
        ):
            raise ValueError("the model stores no held-out peaks, so its budget can't change")
        return cls(
            held_out=calibration.held_out_peaks,
            disturbed=calibration.disturbed_peaks,
            harmless=calibration.harmless_peaks,
            unexplored=calibration.unexplored,
            hours=float(calibration.held_out_hours),
        )

    def select_blocks(self, mask: BoolArray) -> "HealthyPeaks":
        """Return a copy with only the held-out blocks in `mask`, and only their hours."""
        return replace(self, held_out=self.held_out[mask], hours=self.hours * mask.mean())


def compute_thresholds(
    peaks: HealthyPeaks,
    columns: Sequence[StatisticColumn],
    budget_fractions: Mapping[str, float],
    budget: float,
) -> FloatArray:
    """Return the warning and the alarm thresholds, shape (2, column).

    `budget` is in false alarms per hour, and `budget_fractions` divides it among the detectors.
    """
    strictness = min(MAX_STRICT_BUDGET / budget, 1) ** 2
    robustness = min(MAX_ROBUST_BUDGET / budget, 1) ** 2
    alarm_count = budget * peaks.hours
    warning_rate = min(MAX_WARNINGS_PER_HOUR, WARNING_BUDGET_RATIO * budget)
    crossing_counts = np.array([alarm_count + warning_rate * peaks.hours, alarm_count])
    warning, alarm = estimate_tail_thresholds(
        peaks.held_out, columns, budget_fractions, crossing_counts
    )
    alarm *= 1 + strictness * MAX_SHORT_DATA_MARGIN * max(1 - peaks.hours / SUFFICIENT_HOURS, 0)
    healthy_bound = np.maximum(
        HELD_OUT_PEAK_MARGIN * peaks.held_out.max(axis=0),
        HARMLESS_PEAK_MARGIN * np.maximum(peaks.harmless, peaks.disturbed),
    )
    alarm = np.maximum(alarm, strictness * healthy_bound)
    warns_only = peaks.unexplored | [column.config.warns_only for column in columns]
    with np.errstate(divide="ignore"):
        alarm = np.maximum(alarm, robustness * peaks.disturbed) / (1 - strictness * warns_only)
    return stack_thresholds(warning, alarm)


def stack_thresholds(warning: FloatArray, alarm: FloatArray) -> FloatArray:
    """Return the rows [warning, alarm], with `warning` capped just below `alarm`."""
    return np.array([np.minimum(warning, MAX_WARNING_TO_ALARM_RATIO * alarm), alarm])


def estimate_tail_thresholds(
    block_peaks: FloatArray,
    columns: Sequence[StatisticColumn],
    budget_fractions: Mapping[str, float],
    crossing_counts: FloatArray,
) -> FloatArray:
    """Return thresholds from exponential tails fitted to `block_peaks` (block, column).

    The result has a row for each of `crossing_counts`: the expected number of crossings, over all
    columns, in `len(block_peaks)` new blocks. `budget_fractions` divides that number among the
    detectors.
    """
    tail_count = min(max(round(TAIL_FRACTION * len(block_peaks)), 2), len(block_peaks) - 1)
    configs = [column.config for column in columns]
    floors, descending = [config.noise_floor for config in configs], -np.sort(-block_peaks, axis=0)
    typical = descending[:tail_count].mean(axis=0)
    # Each block is scaled by the typical peak of the others, as a new block will be.
    typical_of_others = (descending[: tail_count + 1].sum(axis=0) - block_peaks) / tail_count
    is_in_tail = block_peaks > descending[tail_count]
    scaled = block_peaks / np.hypot(np.where(is_in_tail, typical_of_others, typical), floors)

    names = np.array([config.name for config in configs])
    family_keys = [f"{config.name} {config.source.value} {config.change}" for config in configs]
    _, first_columns, families, family_sizes = np.unique(
        family_keys, return_index=True, return_inverse=True, return_counts=True
    )
    family_fractions = family_sizes * np.array(
        [budget_fractions[name] / np.sum(names == name) for name in names[first_columns]]
    )
    family_peaks = np.column_stack(
        [scaled[:, families == family].max(axis=1) for family in range(len(first_columns))]
    )
    window_seconds = np.array([configs[index].window_seconds for index in first_columns])
    prior_scales = PRIOR_TAIL_SCALE / (1 + window_seconds / HALF_PRIOR_WINDOW_SECONDS)
    starts, scales = _fit_exponential_tails(family_peaks, tail_count, prior_scales)
    levels = starts + scales * np.log(tail_count / np.outer(crossing_counts, family_fractions))
    return np.maximum(levels, MIN_SCALED_THRESHOLD)[:, families] * np.hypot(typical, floors)


def _fit_exponential_tails(
    peaks: FloatArray, tail_count: int, prior_scales: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each column's value that `tail_count` rows exceed, and their mean excess.

    This is Hill's estimator (1975), with outliers clipped and shrinkage toward `prior_scales`.
    """
    descending = -np.sort(-peaks, axis=0)[: tail_count + 1]
    excesses = np.arange(1, tail_count + 1)[:, None] * -np.diff(descending, axis=0)
    max_excess = MAX_EXCESS_RATIO * np.maximum(np.median(excesses, axis=0), prior_scales)
    total = np.minimum(excesses, max_excess).sum(axis=0) + PRIOR_BLOCK_COUNT * prior_scales
    return descending[-1], total / (tail_count + PRIOR_BLOCK_COUNT)


def compute_held_out_scores(
    peaks: HealthyPeaks,
    columns: Sequence[StatisticColumn],
    budget_fractions: Mapping[str, float],
    budget: float,
    block_folds: NDArray[np.int64],
) -> FloatArray:
    """Return each detector's peak in each block, over alarm thresholds set without its fold.

    The shape is (block, detector), and a score of 1 or more is a false alarm.
    """
    scores = np.empty(peaks.held_out.shape)
    for fold in np.unique(block_folds):
        is_in_fold = block_folds == fold
        # The disturbed blocks may come from this fold, so they can't be used here.
        other_folds = replace(
            peaks.select_blocks(~is_in_fold),
            harmless=0 * peaks.harmless,
            disturbed=0 * peaks.disturbed,
        )
        _, alarm_thresholds = compute_thresholds(other_folds, columns, budget_fractions, budget)
        scores[is_in_fold] = peaks.held_out[is_in_fold] / alarm_thresholds
    names = np.array([column.config.name for column in columns])
    return np.column_stack([scores[:, names == name].max(axis=1) for name in budget_fractions])


def count_alarming_blocks(held_out_scores: FloatArray) -> int:
    """Return the number of blocks, which are rows, in which any detector's score reaches 1."""
    return int((held_out_scores.max(axis=1) >= 1).sum())
