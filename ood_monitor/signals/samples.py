"""Aligned samples: the rows that the gate sends, the monitor scores and training fits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

NUMBER_COLUMN, TIME_COLUMN, RESTART_COLUMN, INTERVENED_COLUMN, HEADER_WIDTH = range(5)
# Replaces 0 in the restart column when a state channel repeats an old value, because its message is
# late or lost.
OVERDUE_FLAG = -1


def get_row_width(state_count: int, command_count: int) -> int:
    """Return the number of columns in a sample row with these channel counts."""
    return HEADER_WIDTH + state_count + 2 * command_count


@dataclass(frozen=True)
class Samples:
    """Consecutive samples, one per row: header, state, requested command, applied command.

    Channels are in the profile's order, and every value is finite. A row's commands are those that
    were active just before its state arrived, so they are the inputs that led to that state.
    """

    rows: FloatArray
    state_count: int

    @classmethod
    def from_arrays(
        cls,
        time: ArrayLike,
        state: ArrayLike,
        applied: ArrayLike | None = None,
        requested: ArrayLike | None = None,
    ) -> Samples:
        """Return one gap-free run from `time` (samples,) and arrays of shape (samples, channels).

        `applied` defaults to no command channels, and `requested` to `applied`.
        """
        state = np.asarray(state, dtype=np.float64)
        applied = np.empty((len(state), 0)) if applied is None else np.asarray(applied)
        requested = applied if requested is None else np.asarray(requested)
        number = np.arange(len(state))
        intervened = (requested != applied).any(axis=1)
        columns = [number, np.asarray(time), number == 0, intervened, state, requested, applied]
        return cls(np.column_stack(columns), state.shape[1])

    @classmethod
    def concatenate(cls, blocks: Iterable[Samples]) -> Samples:
        """Return the rows of all `blocks` as one `Samples`. There must be at least one block."""
        blocks = list(blocks)
        return cls(np.concatenate([block.rows for block in blocks]), blocks[0].state_count)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Samples:
        return Samples(self.rows[rows], self.state_count)

    @property
    def command_count(self) -> int:
        """The number of command channels."""
        return int(self.rows.shape[1] - HEADER_WIDTH - self.state_count) // 2

    @property
    def number(self) -> FloatArray:
        """Each sample's sequence number, shape (samples,)."""
        return self.rows[:, NUMBER_COLUMN]

    @property
    def time(self) -> FloatArray:
        """Each sample's time in seconds, shape (samples,). A recording starts at 0."""
        return self.rows[:, TIME_COLUMN]

    @property
    def restart(self) -> BoolArray:
        """True for the first sample, and the first after each gap or clock jump."""
        return self.rows[:, RESTART_COLUMN] > 0

    @property
    def intervened(self) -> BoolArray:
        """True where the applied command is the gate's and not the controller's."""
        return self.rows[:, INTERVENED_COLUMN] > 0

    @property
    def state(self) -> FloatArray:
        """A view of the state values, shape (samples, state channels)."""
        return self.rows[:, HEADER_WIDTH : HEADER_WIDTH + self.state_count]

    @property
    def requested(self) -> FloatArray:
        """A view of the controller's commands, shape (samples, command channels)."""
        start = HEADER_WIDTH + self.state_count
        return self.rows[:, start : start + self.command_count]

    @property
    def applied(self) -> FloatArray:
        """A view of the commands sent to the robot, shape (samples, command channels)."""
        return self.rows[:, HEADER_WIDTH + self.state_count + self.command_count :]

    def split_blocks(self, row_count: int) -> list[Samples]:
        """Return consecutive views of at most `row_count` rows each."""
        return [self[start : start + row_count] for start in range(0, len(self), row_count)]

    def remove_rows(self, mask: BoolArray) -> Samples:
        """Return the samples where `mask` is false, with a restart flag after each removed range.

        `self` is not modified.
        """
        if not mask.any():
            return self
        rows = self.rows[~mask]
        rows[np.append(False, mask[:-1])[~mask], RESTART_COLUMN] = 1
        return Samples(rows, self.state_count)

    def split_segments(self) -> list[Samples]:
        """Return the gap-free segments, by splitting before each sample with a restart flag."""
        restart_indices = np.flatnonzero(self.restart[1:]) + 1
        return [
            Samples(rows, self.state_count)
            for rows in np.split(self.rows, restart_indices)
            if len(rows)
        ]
