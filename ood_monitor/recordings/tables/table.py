"""Reads a delimited text table as channels."""

import csv
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.profile.spelling import suggest_name
from ood_monitor.recordings.catalog import Catalog
from ood_monitor.recordings.tables.cells import is_number
from ood_monitor.recordings.tables.header import Header, TableError, find_header
from ood_monitor.recordings.tables.rows import RowBlock, RowParser
from ood_monitor.recordings.tables.text import read_line_blocks
from ood_monitor.recordings.tables.timing import find_timing
from ood_monitor.signals.arrivals import Arrivals

log = logging.getLogger(__name__)


class Table:
    """A table in which each row is an arrival, and a blank cell is a channel with no new value.

    `rate`, in Hz, resolves an ambiguous time unit, and times the rows if there is no time column.
    """

    time_origin = 0.0  # arrival times are the table's own, with no offset

    def __init__(self, path: Path, rate: float | None) -> None:
        self.path, self._rate = path, rate
        with self._convert_errors():
            self._header = self._find_header()
            self._timing = find_timing(self._header, rate)

    def build_catalog(self) -> Catalog:
        """Return the numeric columns as channels, judging by the first data rows.

        Skips unnamed and timing columns, and lists non-numeric ones in `unusable`. Raises
        InputError if a numeric column's name is duplicated.
        """
        catalog, name_counts = Catalog(), Counter(self._header.names)
        for index, name in enumerate(self._header.names):
            cells = list(islice(self._header.iter_first_cells(index), 5))
            if not name or index in self._timing.columns:
                continue
            if 2 * sum(map(is_number, cells)) < len(cells):
                catalog.unusable[name] = f"not numbers, such as {cells[0][:20]!r}"
            elif name_counts[name] > 1:
                raise InputError(self._format_duplicate_error(name))
            else:
                catalog.channels.append(name)
        return catalog

    def read_arrivals(self, channels: Sequence[str]) -> Iterator[Arrivals]:
        """Yield blocks of arrivals, one per row, with the values of the columns in `channels`."""
        columns, row_count = [self._find_column(channel) for channel in channels], 0
        if len(set(columns)) < len(columns):
            duplicate_name = self._header.names[Counter(columns).most_common(1)[0][0]]
            raise InputError(f"{self.path} has one column {duplicate_name!r} for two channels")
        with self._convert_errors():
            for times, cells, present in self._read_rows(columns):
                if self._rate and not self._timing.columns:
                    times = np.arange(row_count, row_count + len(cells)) / self._rate
                row_count += len(cells)
                yield Arrivals.from_rows(times, cells, present)
        if not row_count:
            raise InputError(f"{self.path} has no whole row of data")

    def is_source_idle(self, channel: str) -> bool:
        """Return True: a column with no values counts as a source that never published."""
        return True

    def explain_missing_channel(self, channel: str) -> str:
        """Return an error message that says that the column `channel` has no values."""
        return f"{self.path}: the column {channel!r} has no values"

    def _find_header(self) -> Header:
        """Return the header detected in the file's first block of lines."""
        return find_header(next(read_line_blocks(self.path), []))

    def _read_rows(self, columns: Sequence[int]) -> Iterator[RowBlock]:
        """Yield blocks of parsed rows for `columns`, then log the rows that were skipped."""
        parser = RowParser(self._header, self._timing, columns)
        yield from parser.parse_blocks(read_line_blocks(self.path))
        if lines := parser.untimed_lines:
            message = "%s: %d row(s) with no time are skipped, the first on line %d"
            log.warning(message, self.path, len(lines), lines[0])
        if parser.last_row_error:
            log.warning("%s%s; that last row is skipped", self.path, parser.last_row_error)

    def _find_column(self, channel: str) -> int:
        """Return the index of the column named `channel`, ignoring case if no name is identical."""
        names = self._header.names
        if channel not in names:
            matching_names = [name for name in names if name.casefold() == channel.casefold()]
            if len(matching_names) > 1:
                name_list = " and ".join(map(repr, matching_names))
                raise InputError(f"{self.path} has {name_list}: which is {channel!r}?")
            if matching_names:
                return names.index(matching_names[0])
            raise InputError(f"{self.path} has no column {channel!r}{suggest_name(channel, names)}")
        if names.count(channel) > 1:
            raise InputError(self._format_duplicate_error(channel))
        return names.index(channel)

    def _format_duplicate_error(self, name: str) -> str:
        """Return the error message for a column name that occurs more than once."""
        return f"{self.path} has more than one column named {name!r}"

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        """Re-raise table and CSV errors as an `InputError` that names the file."""
        try:
            yield
        except TableError as error:
            space = "" if str(error).startswith(",") else " "
            raise InputError(f"{self.path}{space}{error}") from None
        except csv.Error as error:
            raise InputError(f"{self.path} is not a table: {error}") from None
