"""Parses blocks of a table's lines into numeric arrays."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from ood_monitor.recordings.tables.cells import is_blank, is_formula_error, parse_number
from ood_monitor.recordings.tables.dates import DateParser
from ood_monitor.recordings.tables.header import Header, TableError, split_rows
from ood_monitor.recordings.tables.timing import Timing
from ood_monitor.signals.samples import BoolArray, FloatArray

# (times in seconds, values of shape (rows, columns), mask of the non-blank cells)
RowBlock = tuple[FloatArray, FloatArray, BoolArray]


class MissingTimeError(Exception):
    """A row's time cell is blank, NaN or a formula error."""


class RowParser:
    """Parses the time and the selected `columns` of each data row.

    `last_row_error` describes a malformed row, which is tolerated only at the end of the table: a
    total, or a row truncated by a power loss. `untimed_lines` has the line numbers of the rows that
    were skipped for a missing time.
    """

    def __init__(self, header: Header, timing: Timing, columns: Sequence[int]) -> None:
        self._header, self._timing = header, timing
        self._columns = list(columns)
        self._min_cell_count = max(index for index, name in enumerate(header.names) if name) + 1
        self._parse_date = DateParser()
        self.last_row_error = ""
        self.untimed_lines: list[int] = []

    def parse_blocks(self, blocks: Iterable[list[str]]) -> Iterator[RowBlock]:
        """Yield the data rows of each block of lines. The first block includes the header."""
        line_offset = 0
        for lines in blocks:
            if not line_offset:
                line_offset = self._header.skipped_line_count
                lines = lines[line_offset:]
            rows = self._parse_plain_block(lines) or self._parse_block_by_cell(lines, line_offset)
            line_offset += len(lines)
            if len(rows[0]):
                yield rows

    def _parse_plain_block(self, lines: list[str]) -> RowBlock | None:
        """Return the rows of `lines` parsed with numpy, or None if they need parsing cell by cell.

        This fast path requires rows of the header's width, with a number in every used cell.
        """
        separator, timing = self._header.separator, self._timing
        widths = {line.count(separator) + 1 for line in lines}
        if timing.is_date or self.last_row_error or widths != {len(self._header.names)}:
            return None
        if self._header.decimal_mark == ",":
            if separator == "," or any("." in line for line in lines):
                return None
            lines = [line.replace(",", ".") for line in lines]
        used_columns = [*timing.columns, *self._columns]
        with suppress(ValueError):
            numbers = np.loadtxt(
                lines, delimiter=separator, usecols=used_columns, ndmin=2, comments=None
            )
            time_cells, cells = np.split(numbers, [len(timing.columns)], axis=1)
            if np.isfinite(time_cells).all():
                return time_cells @ timing.units, cells, np.ones(cells.shape, dtype=bool)
        return None

    def _parse_block_by_cell(self, lines: list[str], line_offset: int) -> RowBlock:
        """Return the rows of `lines`, in any supported format. `line_offset` lines precede them.

        Skips rows with no time, adding them to `untimed_lines`. A malformed row sets
        `last_row_error`, and any data row after it raises `TableError`.
        """
        times: list[float] = []
        rows: list[list[str]] = []
        line_numbers: list[int] = []
        reader = split_rows(lines, self._header.separator)
        for row in reader:
            if not any(map(str.strip, row)) or self._is_comment_or_header(row):
                continue
            if self.last_row_error:
                raise TableError(self.last_row_error)
            line_number = line_offset + reader.line_num  # type: ignore[attr-defined]
            try:
                times.append(self._parse_time(row))
                rows.append(row)
                line_numbers.append(line_number)
            except MissingTimeError:
                self.untimed_lines.append(line_number)
            except ValueError as error:
                self.last_row_error = f", line {line_number}: {error}"
        cells = np.zeros((len(rows), len(self._columns)))
        present = np.zeros(cells.shape, dtype=bool)
        for output_index, column in enumerate(self._columns):
            filled_rows = [index for index, row in enumerate(rows) if row[column]]
            values = self._parse_column(
                [(line_numbers[index], rows[index][column]) for index in filled_rows], column
            )
            cells[filled_rows, output_index] = values
            present[filled_rows, output_index] = [value is not None for value in values]
        return np.array(times), cells, present

    def _is_comment_or_header(self, row: list[str]) -> bool:
        """Return whether `row` is a comment, or a repeated header in concatenated exports."""
        is_comment = row[0][:1] == "#" and (row[0][1:2] in " #" or len(row) < self._min_cell_count)
        is_comment &= not is_formula_error(row[0])
        return is_comment or row == self._header.names

    def _parse_time(self, row: list[str]) -> float:
        """Return a row's time in seconds.

        Raises `MissingTimeError` if it has none, and ValueError if the row or time is malformed.
        """
        if len(row) < self._min_cell_count or any(map(str.strip, row[len(self._header.names) :])):
            raise ValueError(f"{len(row)} cells, but the header has {len(self._header.names)}")
        cells = [row[column] for column in self._timing.columns]
        if any(is_blank(cell) or is_formula_error(cell) or cell.lower() == "nan" for cell in cells):
            raise MissingTimeError
        try:
            if self._timing.is_date:
                return self._parse_date(" ".join(cells))
            time = 0.0
            for cell, unit in zip(cells, self._timing.units, strict=True):
                value = parse_number(cell, self._header.decimal_mark)
                if value is None or not math.isfinite(value):
                    raise ValueError("is not finite")
                time += value * unit
        except ValueError as error:
            raise ValueError(f"the time {' '.join(cells)[:40]!r} {error}") from None
        return time

    def _parse_column(self, cells: list[tuple[int, str]], column: int) -> Sequence[float | None]:
        """Return the values of one column's (line number, text) `cells`, with None for blanks.

        A non-numeric cell raises `TableError`, or gives NaN if `column` is blank in the first rows.
        """
        decimal_mark = self._header.decimal_mark
        if decimal_mark != ",":
            with suppress(ValueError):
                return [float(cell) for _, cell in cells]
        values = []
        for line_number, cell in cells:
            try:
                values.append(parse_number(cell, decimal_mark))
            except ValueError as error:
                # A column that starts blank may contain free text, which is not an error.
                if any(self._header.iter_first_cells(column)):
                    name = self._header.names[column]
                    raise TableError(
                        f", line {line_number}: {cell[:40]!r} in {name!r} {error}"
                    ) from None
                values.append(math.nan)
        return values
