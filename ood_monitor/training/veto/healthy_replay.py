"""Replays recorded commands through a veto, to measure how many of them it would replace."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.splitting import mark_restart
from ood_monitor.training.veto.chunks import (
    WARM_UP_ROW_COUNT,
    compute_command_range,
    take_leading_chunks,
)
from ood_monitor.veto import Veto, VetoResult
from ood_monitor.veto.reach_back import ReachBackVeto

# Bounds the time that one replay takes.
MAX_REPLAYED_COMMAND_COUNT = 8000


def replay_commands(
    veto: Veto, chunks: Sequence[Samples], profile: Profile, warm_up_rows: int = WARM_UP_ROW_COUNT
) -> Iterator[VetoResult]:
    """Yield the veto's decision on each recorded command after a chunk's first `warm_up_rows`."""
    low, high = compute_command_range(profile, chunks)
    for chunk in take_leading_chunks(chunks, MAX_REPLAYED_COMMAND_COUNT):
        chunk = mark_restart(chunk)
        for row, command in enumerate(np.clip(chunk.applied[1:], low, high)):
            veto.observe(chunk[row : row + 1])
            result = veto.filter(command, low, high)
            if row >= warm_up_rows:
                yield result


def measure_replacements(
    veto: Veto, chunks: Sequence[Samples], profile: Profile
) -> tuple[float, str]:
    """Return the fraction of recorded commands that the veto replaces, and the commonest cause."""
    causes, command_count = Counter[str](), 0
    for result in replay_commands(veto, chunks, profile):
        command_count += 1
        if result.vetoed and isinstance(veto, ReachBackVeto):
            region = veto.tightest_region
            causes[region.name if region else "the range that it trusts"] += 1
        elif result.vetoed:
            causes["the recorded failures"] += 1
    return causes.total() / command_count, max(causes, key=causes.__getitem__, default="")
