"""Decides which training runs look faulty enough to exclude: one would desensitize the model."""

from collections.abc import Sequence

import numpy as np

from ood_monitor.detection.statistics.bank import StatisticBank
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.statistic_config import StatisticColumn
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.calibration.suspects import Suspect, find_suspects
from ood_monitor.training.data.splitting import Block, mark_restart

# With fewer runs than this, none can be spared, so suspects are single blocks and only reported.
MIN_RUN_COUNT_TO_EXCLUDE = 6
# In the other runs' thresholds. Healthy robots have outliers too, but none as large as this.
GROSS_FAULT_SCORE = 5.0


def screen_blocks(
    blocks: Sequence[Block],
    block_peaks: FloatArray,
    columns: Sequence[StatisticColumn],
    allowed_alarm_count: int,
) -> tuple[list[Suspect], list[Suspect]]:
    """Return the runs that look faulty, worst first, and those proposed for exclusion.

    At most `allowed_alarm_count` are proposed, since more could conceal how much a healthy robot
    varies. If that is 0, the worst is still proposed if it may be grossly faulty, which
    `is_grossly_faulty` must confirm. With too few runs, suspects are blocks and none is proposed.
    """
    run_indices = [block.run_index for block in blocks]
    if len(set(run_indices)) < MIN_RUN_COUNT_TO_EXCLUDE:
        return find_suspects(block_peaks, columns, range(len(blocks))), []
    suspects = find_suspects(block_peaks, columns, run_indices)
    # While a faulty run is in the fit it raises the others' peaks too, which lowers its score.
    may_be_gross = bool(suspects) and suspects[0].score >= GROSS_FAULT_SCORE / 2
    return suspects, suspects[: max(allowed_alarm_count, may_be_gross)]


def is_grossly_faulty(
    run: Samples, detectors: DetectorSet, blocks: Sequence[Block], block_peaks: FloatArray
) -> bool:
    """Return whether `run` reaches GROSS_FAULT_SCORE under detectors fitted without it.

    `blocks` and their `block_peaks` are those of the other runs.
    """
    run_peaks = StatisticBank(detectors).compute_peaks(mark_restart(run))
    suspects = find_suspects(
        np.vstack([run_peaks, block_peaks]),
        detectors.statistics.columns,
        [-1, *(block.run_index for block in blocks)],
    )
    return any(suspect.group == -1 and suspect.score >= GROSS_FAULT_SCORE for suspect in suspects)


def describe_suspect(
    suspect: Suspect, block: Block, profile: Profile, run_names: Sequence[str], is_excluded: bool
) -> str:
    """Return a note for the user on where `suspect`, whose worst `block` is given, looks faulty."""
    config, channel = suspect.column
    channel_name = "all channels" if channel is None else list(profile.state)[channel]
    start, end = block.samples.time[[0, -1]]
    advice = (
        "It was left out, and counts as a false alarm below."
        if is_excluded
        else "It raises the thresholds: if it is faulty, train without it."
    )
    return (
        f"{run_names[block.run_index]} looks faulty between {start:.0f} and {end:.0f} s "
        f"({channel_name}: {config.change}). {advice}"
    )
