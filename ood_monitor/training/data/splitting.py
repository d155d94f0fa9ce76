"""Splits the recordings into folds for cross-fitting, and blocks for counting false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.signals import SETTLING_SAMPLES, compute_effective_rate
from ood_monitor.errors import InputError
from ood_monitor.signals.samples import RESTART_COLUMN, Samples

FOLD_COUNT = 5
# With fewer, the folds would be too short to fit or to score.
MIN_SAMPLE_COUNT = 150
# A shorter segment between restarts is mostly the predictors' settling time.
MIN_SEGMENT_SAMPLES = 2 * SETTLING_SAMPLES
# No fold holds more than this fraction of the data, or too little would be left to fit on.
MAX_FOLD_FRACTION = 0.7
# Calibration needs about this many block peaks, from blocks that are long enough to be independent.
TARGET_BLOCK_COUNT = 20
MIN_BLOCK_SECONDS, MAX_BLOCK_SECONDS = 3.0, 120.0


@dataclass(frozen=True)
class Block:
    """Consecutive samples of one run."""

    run_index: int
    fold: int
    samples: Samples
    # The preceding samples, if they are in another fold, to fill the statistics' memories.
    warm_up: Samples


class DataSplit(NamedTuple):
    """The blocks in order of run and time, and what each fold holds whole."""

    blocks: list[Block]
    held_out_unit: str  # "days", "runs" or "stretches"


def split_runs(runs: Sequence[Samples], rate: float, days: Sequence[int | None] = ()) -> DataSplit:
    """Return `runs` as blocks in folds, or raise InputError if there is too little data.

    Days differ more than runs do, and runs more than stretches of one run, so folds are made of the
    first of those that divides the data evenly. Neighbors are alike, so they share a fold. `days`
    has each run's day number, where known.
    """
    usable_rows = {
        index: rows for index, run in enumerate(runs) if len(rows := _find_usable_rows(run))
    }
    sample_count = sum(map(len, usable_rows.values()))
    if sample_count < MIN_SAMPLE_COUNT:
        raise InputError(
            f"too little data: {sample_count} usable samples, and training needs "
            f"{MIN_SAMPLE_COUNT} ({MIN_SAMPLE_COUNT / rate:.3g} s at {rate:g} Hz) in unbroken "
            f"stretches of {MIN_SEGMENT_SAMPLES} or more"
        )
    min_size = MIN_BLOCK_SECONDS * compute_effective_rate(rate)
    max_size = MAX_BLOCK_SECONDS * compute_effective_rate(rate)
    block_size = min(
        np.clip(sample_count / TARGET_BLOCK_COUNT, min_size, max_size), sample_count / FOLD_COUNT
    )
    block_rows = [
        (run_index, rows)
        for run_index, run_rows in usable_rows.items()
        for rows in np.array_split(run_rows, max(round(len(run_rows) / block_size), 1))
    ]
    groupings: dict[str, Sequence[int | None]] = {
        "days": [days[run_index] if days else None for run_index, _ in block_rows],
        "runs": [run_index for run_index, _ in block_rows],
        "stretches": list(range(len(block_rows))),
    }
    for held_out_unit, groups in groupings.items():  # noqa: B007
        if folds := _assign_folds(groups, [len(rows) for _, rows in block_rows]):
            break
    blocks: list[Block] = []
    for fold, (run_index, rows) in zip(folds, block_rows, strict=True):
        run, run_rows = runs[run_index], usable_rows[run_index]
        samples, earlier_rows = _select_rows(run, rows), run_rows[: run_rows.searchsorted(rows[0])]
        warm_up = samples[:0]
        if not len(earlier_rows):
            samples = mark_restart(samples)
        elif blocks[-1].fold != fold:
            warm_up = mark_restart(_select_rows(run, earlier_rows[-round(max_size / 2) :]))
        blocks.append(Block(run_index, fold, samples, warm_up))
    return DataSplit(blocks, held_out_unit)


def concatenate_folds(blocks: Sequence[Block], target_sample_count: int) -> list[Samples]:
    """Return each fold's samples, evenly subsampled to about `target_sample_count` in total.

    Rounding may exceed that count. If `blocks` hold no more than it, all samples are kept.
    """
    stride = sum(len(block.samples) for block in blocks) / target_sample_count
    folds = []
    for fold in sorted({block.fold for block in blocks}):
        pieces = [
            mark_restart(block.samples) if len(block.warm_up) else block.samples
            for block in blocks
            if block.fold == fold
        ]
        if stride > 1:
            indices = np.linspace(0, len(pieces) - 1, int(np.ceil(len(pieces) / stride)), dtype=int)
            fraction = len(pieces) / stride / len(indices)
            pieces = [
                mark_restart(pieces[i][: round(fraction * len(pieces[i])) + 1]) for i in indices
            ]
        folds.append(Samples.concatenate(pieces))
    return folds


def simulate_restarts(samples: Samples, rate: float, count: int) -> Samples:
    """Return `count` short excerpts that each restart in mid-motion, as after a reset or a gap."""
    starts = np.linspace(0, len(samples), count + 2, dtype=int)[1:-1]
    length = round(MIN_BLOCK_SECONDS * compute_effective_rate(rate))
    return Samples.concatenate(mark_restart(samples[start : start + length]) for start in starts)


def compute_hours(blocks: Sequence[Block], rate: float) -> float:
    """Return the total duration of `blocks` in hours, at `rate` Hz."""
    return sum(len(block.samples) for block in blocks) / rate / 3600


def mark_restart(samples: Samples) -> Samples:
    """Return a copy of `samples` whose first sample restarts the detectors' windows."""
    rows = samples.rows.copy()
    rows[0, RESTART_COLUMN] = True
    return Samples(rows, samples.state_count)


def _assign_folds(groups: Sequence[int | None], block_sizes: Sequence[int]) -> list[int]:
    """Return each block's fold, keeping `groups` whole; empty if they are unknown or too uneven."""
    if None in groups:
        return []
    distinct_groups, group_indices = np.unique(np.array(groups), return_inverse=True)
    fractions = np.bincount(group_indices, block_sizes) / sum(block_sizes)
    positions = (
        np.arange(len(distinct_groups))
        if len(distinct_groups) <= FOLD_COUNT
        else (np.cumsum(fractions) - fractions / 2) * FOLD_COUNT
    )
    group_folds = np.unique(positions.astype(int), return_inverse=True)[1]
    if np.bincount(group_folds, fractions).max() > MAX_FOLD_FRACTION:
        return []
    return group_folds[group_indices].tolist()


def _find_usable_rows(run: Samples) -> NDArray[np.intp]:
    """Return the indices of the samples with at least MIN_SEGMENT_SAMPLES between restarts."""
    segments = np.cumsum(run.restart)
    return np.flatnonzero(np.bincount(segments)[segments] >= MIN_SEGMENT_SAMPLES)


def _select_rows(run: Samples, rows: NDArray[np.intp]) -> Samples:
    """Return `run`'s samples at the ascending indices `rows`; a view, not a copy, if contiguous."""
    if rows[-1] - rows[0] < len(rows):
        return run[rows[0] : rows[-1] + 1]
    return Samples(run.rows[rows], run.state_count)
