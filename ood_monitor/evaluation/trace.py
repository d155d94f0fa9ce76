"""Collects the data that a report plots, in memory that doesn't grow with the recording."""

from dataclasses import dataclass

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.protocol.alarm import PREDICTION_BASES, Alarm, Assessment
from ood_monitor.signals.samples import FloatArray, Samples

# About one bin per pixel of a plot. It must be even, since bins are merged in pairs.
BIN_COUNT = 768
# Only a recording's first alarms get an excerpt, which bounds memory.
MAX_EXCERPT_COUNT = 8


@dataclass(frozen=True)
class AlarmExcerpt:
    """The signal of an alarm's first channel around the alarm, with its prediction.

    Each array has a row per sample; `commands` also has a column per command channel. `deviation`
    is the prediction's standard deviation.
    """

    alarm: Alarm
    time: FloatArray
    measured: FloatArray
    expected: FloatArray
    deviation: FloatArray
    commands: FloatArray


class PlotTrace:
    """A recording's downsampled scores, and excerpts around its first alarms.

    `peak_scores` has the maximum score in each interval of `bin_seconds`, or NaN if it has none.
    """

    def __init__(self, profile: Profile) -> None:
        self.peak_scores = np.full(BIN_COUNT, np.nan)
        self.bin_seconds = 2 / profile.rate
        self.excerpts: list[AlarmExcerpt] = []
        self._channels = list(profile.state)
        self._period = 1 / profile.rate
        self._rows_before = int(np.clip(8 * profile.rate, 60, 800))
        self._rows_after = self._rows_before // 4
        # Alarms whose excerpt still lacks later samples, each with its row in the recording.
        self._pending_alarms: list[tuple[Alarm, int]] = []
        # Each row has the time, the flattened `Assessment.bands`, then the commands.
        self._command_column = 1 + (1 + 2 * len(PREDICTION_BASES)) * len(profile.state)
        self._recent_rows = np.empty((0, self._command_column + len(profile.command)))
        self._total_row_count = 0

    def add_block(self, samples: Samples, assessment: Assessment) -> None:
        """Add a block's scores to `peak_scores`, and collect `excerpts` around its alarms.

        `bin_seconds` doubles until the block fits. `assessment` must include `bands`.
        """
        while samples.time.max() / self.bin_seconds >= BIN_COUNT:
            self.peak_scores[: BIN_COUNT // 2] = np.fmax(
                self.peak_scores[0::2], self.peak_scores[1::2]
            )
            self.peak_scores[BIN_COUNT // 2 :] = np.nan
            self.bin_seconds *= 2
        bin_indices = (samples.time.clip(min=0) / self.bin_seconds).astype(int)
        np.fmax.at(self.peak_scores, bin_indices, assessment.scores.max(axis=1))
        for alarm in assessment.alarms[
            : MAX_EXCERPT_COUNT - len(self.excerpts) - len(self._pending_alarms)
        ]:
            row = int(np.abs(samples.time - alarm.time).argmin())
            self._pending_alarms.append((alarm, self._total_row_count + row))
        assert assessment.bands is not None
        bands = assessment.bands.reshape(len(samples), -1)
        rows = np.column_stack([samples.time, bands, samples.applied])
        self._recent_rows = np.vstack(
            [self._recent_rows[-self._rows_before - self._rows_after :], rows]
        )
        self._total_row_count += len(rows)
        self._extract_excerpts(self._total_row_count - self._rows_after)

    def finish_excerpts(self) -> None:
        """Extract the pending alarms' excerpts at the recording's end, and free the row buffer."""
        self._extract_excerpts(self._total_row_count)
        self._recent_rows = self._recent_rows[:0].copy()

    def _extract_excerpts(self, end_row: int) -> None:
        """Move each pending alarm whose row precedes `end_row` to `excerpts`, with its data."""
        while self._pending_alarms and self._pending_alarms[0][1] < end_row:
            alarm, row = self._pending_alarms.pop(0)
            row -= self._total_row_count - len(self._recent_rows)
            rows = self._recent_rows[max(row - self._rows_before, 0) : row + self._rows_after + 1]
            # Samples beyond a long gap would compress the time axis until nothing is visible.
            rows = rows[np.abs(rows[:, 0] - alarm.time) <= 2 * self._rows_before * self._period]
            channel_count, basis_index = (
                len(self._channels),
                1 + PREDICTION_BASES.index(alarm.basis),
            )
            end = self._command_column
            channel_bands = rows[
                :, 1 + self._channels.index(alarm.channels[0]) : end : channel_count
            ]
            measured, expected, deviation = channel_bands[
                :, [0, basis_index, basis_index + len(PREDICTION_BASES)]
            ].T
            time, commands = rows[:, 0].copy(), rows[:, end:].copy()
            self.excerpts.append(AlarmExcerpt(alarm, time, measured, expected, deviation, commands))
