"""Channel values in arrival order, before alignment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ood_monitor.signals.samples import BoolArray, FloatArray

IndexArray = NDArray[np.int64]


@dataclass(frozen=True)
class Arrivals:
    """A sequence of messages or table rows, in a compressed sparse row layout.

    Arrival `i` has the time `times[i]` in seconds, and the entries `starts[i]:starts[i + 1]` of
    `channels` (indices) and `values`. An arrival with no entries still shows that the recorder was
    running. `stamps` has each message's `header.stamp` in seconds, or 0 if it has no stamp or no
    entries; it is None for tables.
    """

    times: FloatArray
    starts: IndexArray
    channels: IndexArray
    values: FloatArray
    stamps: FloatArray | None = None

    @classmethod
    def from_rows(cls, times: FloatArray, cells: FloatArray, present: BoolArray) -> Arrivals:
        """Return an arrival per row of `cells` (rows, channels), with the entries in `present`."""
        starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
        columns = np.broadcast_to(np.arange(cells.shape[1]), cells.shape)
        return cls(times, starts, columns[present], cells[present])

    @classmethod
    def concatenate(cls, blocks: Sequence[Arrivals]) -> Arrivals:
        """Return the concatenation of `blocks`. It has `stamps` only if every block does."""
        entry_counts = np.concatenate([[0], *(np.diff(block.starts) for block in blocks)])
        stamps = [block.stamps for block in blocks if block.stamps is not None]
        return cls(
            np.concatenate([block.times for block in blocks]),
            np.cumsum(entry_counts),
            np.concatenate([block.channels for block in blocks]),
            np.concatenate([block.values for block in blocks]),
            np.concatenate(stamps) if len(stamps) == len(blocks) else None,
        )

    def select_rows(self, indices: IndexArray) -> Arrivals:
        """Return the arrivals at `indices`, in that order."""
        entry_counts = self.starts[indices + 1] - self.starts[indices]
        starts = np.concatenate([[0], np.cumsum(entry_counts)])
        entries = np.arange(starts[-1]) + np.repeat(
            self.starts[indices] - starts[:-1], entry_counts
        )
        stamps = None if self.stamps is None else self.stamps[indices]
        return Arrivals(
            self.times[indices], starts, self.channels[entries], self.values[entries], stamps
        )


@dataclass(frozen=True)
class Dropout:
    """An interval of a recording, from `time` to `end` in seconds, that produced no samples.

    The cause `gap` means that the whole recording paused or its clock jumped. The other causes
    would latch a live gate, and `channels` names the channels at fault.
    """

    time: float
    end: float
    cause: Literal["gap", "stale", "non-finite"]
    channels: tuple[str, ...] = ()
