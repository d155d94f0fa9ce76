"""Finds training data that looks faulty: it is far above the thresholds that the rest would set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ood_monitor.detection.calibration import estimate_tail_thresholds
from ood_monitor.model.statistic_config import StatisticColumn
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.calibration.fault_injection import allocate_budget_evenly

# At most this fraction of the groups can be suspects, so that the rest still defines healthy.
MAX_SUSPECT_FRACTION = 0.1
# The rest needs this many blocks for a tail to be fitted.
MIN_REFERENCE_BLOCK_COUNT = 3
# The thresholds allow this many crossings, so that the budget doesn't decide what looks faulty.
REFERENCE_CROSSING_COUNT = 1.0
# A suspect exceeds those thresholds by this factor, which a healthy group seldom does.
MIN_SUSPECT_SCORE = 1.4


class Suspect(NamedTuple):
    """A group of blocks that looks faulty, with its worst block and statistic."""

    group: int
    block_index: int
    column: StatisticColumn
    # That statistic's peak, divided by the threshold that the other groups give.
    score: float


def find_suspects(
    block_peaks: FloatArray, columns: Sequence[StatisticColumn], block_groups: Sequence[int]
) -> list[Suspect]:
    """Return the groups of blocks that look faulty, the worst first.

    `block_peaks` is (block, column), and `block_groups` has each block's group, such as its run.
    """
    # A statistic that only warns differs between healthy runs too.
    indices = [index for index, column in enumerate(columns) if not column.config.warns_only]
    peaks, columns = block_peaks[:, indices], [columns[index] for index in indices]
    groups, distinct_groups = np.array(block_groups), np.unique(block_groups)
    floors = np.array([column.config.noise_floor for column in columns])
    # Two faulty runs could mask each other, so all candidates are left out at once.
    excess = peaks / np.maximum(np.quantile(peaks, 0.75, axis=0), floors)
    abnormality = np.sum(np.log(np.maximum(excess / 1.5, 1.0)), axis=1)
    ranked = sorted(distinct_groups, key=lambda group: -abnormality[groups == group].max())
    candidates = ranked[: max(round(MAX_SUSPECT_FRACTION * len(distinct_groups)), 1)]
    is_reference = ~np.isin(groups, candidates)
    if is_reference.sum() < MIN_REFERENCE_BLOCK_COUNT:
        return []
    fractions, crossing_counts = (
        allocate_budget_evenly(columns),
        np.array([REFERENCE_CROSSING_COUNT]),
    )
    scores = peaks / estimate_tail_thresholds(
        peaks[is_reference], columns, fractions, crossing_counts
    )
    suspects = []
    for group in candidates:
        group_scores = np.where((groups == group)[:, None], scores, 0.0)
        block_index, column_index = divmod(int(group_scores.argmax()), len(columns))
        if (score := float(group_scores.max())) >= MIN_SUSPECT_SCORE:
            suspects.append(Suspect(int(group), block_index, columns[column_index], score))
    return sorted(suspects, key=lambda suspect: -suspect.score)
