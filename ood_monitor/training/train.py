"""Trains a model from healthy runs."""

from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from ood_monitor.guard.commands.channel_models import check_command_settings
from ood_monitor.model import Model
from ood_monitor.model.calibration import SampleComponent
from ood_monitor.model.detection import DetectionModel
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.calibration.held_out import measure_block_peaks
from ood_monitor.training.calibration.screening import (
    describe_suspect,
    is_grossly_faulty,
    screen_blocks,
)
from ood_monitor.training.calibration.thresholds import calibrate_detectors
from ood_monitor.training.data.envelope import measure_envelope
from ood_monitor.training.data.outliers import remove_outliers
from ood_monitor.training.data.splitting import (
    Block,
    DataSplit,
    compute_hours,
    concatenate_folds,
    split_runs,
)
from ood_monitor.training.detectors.cross_fitting import CrossFit, fit_detectors
from ood_monitor.training.veto import train_veto

# Bounds the training data that a model stores, at 2 MB.
MAX_STORED_VALUE_COUNT = 250_000


class _ScoredFit(NamedTuple):
    """Detectors fitted to a split, and each statistic's held-out peak in each of its blocks."""

    split: DataSplit
    fit: CrossFit
    block_peaks: FloatArray


# Our own threads use the cores better, and the model then doesn't depend on their number.
@threadpool_limits.wrap(1)
def train_model(
    profile: Profile,
    runs: Sequence[Samples],
    exploration: Sequence[Samples] = (),
    names: Sequence[str] = (),
    days: Sequence[int | None] = (),
) -> Model:
    """Return a model trained on the healthy `runs`, or raise InputError if they don't suffice.

    Outliers are removed, and runs that look faulty may be left out of the detectors' fit.
    `exploration` has further runs for the veto alone, which may include failures. `names` has each
    run's name for the notes, and `days` the number of the day it was recorded on, where known.
    """
    # 1. Clean and split the data, and measure what the gate's plain rules need.
    names = list(names) or [f"run {index + 1}" for index in range(len(runs))]
    runs, notes = remove_outliers(profile, runs, names)
    split = split_runs(runs, profile.rate, days)
    notes += _describe_unused_runs(names, split.blocks)
    envelope = measure_envelope(profile, [run for run in runs if len(run)])
    check_command_settings(profile, envelope)

    # 2. Fit the detectors, and score each block with those that were fitted without it.
    scored = _fit_and_score(profile, split)

    # 3. Screen the runs, and fit again without any that look faulty.
    hours, columns = compute_hours(split.blocks, profile.rate), scored.fit.final.statistics.columns
    allowed_alarm_count = round(profile.detection.false_alarms_per_hour * hours)
    suspects, excluded = screen_blocks(
        split.blocks, scored.block_peaks, columns, allowed_alarm_count
    )
    if excluded:
        excluded_indices = {suspect.group for suspect in excluded}
        kept = [run[:0] if index in excluded_indices else run for index, run in enumerate(runs)]
        refit = _fit_and_score(profile, split_runs(kept, profile.rate, days))
        if allowed_alarm_count or is_grossly_faulty(
            runs[excluded[0].group], refit.fit.final, refit.split.blocks, refit.block_peaks
        ):
            scored = refit
        else:
            excluded = []
    notes += [
        describe_suspect(
            suspect, split.blocks[suspect.block_index], profile, names, suspect in excluded
        )
        for suspect in suspects
    ]

    # 4. Set the thresholds.
    calibration = calibrate_detectors(
        profile, *scored, envelope, total_hours=hours, excluded_run_count=len(excluded)
    )
    detection = DetectionModel(
        **vars(scored.fit.final),
        calibration=calibration,
        sample=_select_stored_sample(scored.split.blocks),
    )

    # 5. Train the veto.
    veto = train_veto(profile, runs, exploration)

    notes += [calibration.summary, *detection.notes, *veto.notes]
    provenance = _build_provenance(profile, runs, names, notes)
    return Model(
        profile=profile, envelope=envelope, detectors=detection, veto=veto, provenance=provenance
    )


def _fit_and_score(profile: Profile, split: DataSplit) -> _ScoredFit:
    """Return the detectors cross-fitted to `split`, with their held-out peaks."""
    fit = fit_detectors(profile, split.blocks)
    return _ScoredFit(split, fit, measure_block_peaks(profile, split.blocks, fit))


def _describe_unused_runs(names: Sequence[str], blocks: Sequence[Block]) -> list[str]:
    """Return a note for each run that contributed no block."""
    used = {block.run_index for block in blocks}
    return [f"{name} is too short to use." for index, name in enumerate(names) if index not in used]


def _select_stored_sample(blocks: Sequence[Block]) -> SampleComponent:
    """Return an even subsample of `blocks`, of about MAX_STORED_VALUE_COUNT values at most."""
    max_sample_count = MAX_STORED_VALUE_COUNT // blocks[0].samples.rows.shape[1]
    return SampleComponent(
        rows=Samples.concatenate(concatenate_folds(blocks, max_sample_count)).rows
    )


def _build_provenance(
    profile: Profile, runs: Sequence[Samples], names: Sequence[str], notes: list[str]
) -> dict[str, Any]:
    """Return the model's record of when, by which version and from what it was trained."""
    return {
        "version": version("ood_monitor"),
        "trained": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "recordings": [
            {"name": name, "samples": len(run), "seconds": len(run) / profile.rate}
            for name, run in zip(names, runs, strict=True)
        ],
        "notes": notes,
    }
