"""Detects a table's separator, and finds its header among titles, metadata and unit rows."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ood_monitor.recordings.tables.cells import find_decimal_mark, is_blank, is_number
from ood_monitor.recordings.tables.dates import is_date_or_time

SEPARATORS = "\t;,| "
# The header and the first data rows must be within this many lines of the file's start.
HEADER_SEARCH_LINE_COUNT = 200
# Bounds the time spent on a file that is not a table.
MAX_COLUMN_COUNT = 10_000
# The separator is detected from the last of the searched lines, which are most likely data.
SAMPLE_ROW_COUNT = 4


class TableError(Exception):
    """A table cannot be read. The message is written to follow the file's name."""


@dataclass(frozen=True)
class Header:
    """A table's format and column names.

    `rows` are the first data rows, which start after `skipped_line_count` lines. `units` is the row
    below the names, if there is one. `decimal_mark` is None if it is unknown.
    """

    separator: str
    decimal_mark: str | None
    names: list[str]
    units: list[str]
    skipped_line_count: int
    rows: list[list[str]]

    def iter_first_cells(self, column: int) -> Iterator[str]:
        """Yield the non-blank cells of `column` in the first data rows."""
        return (row[column] for row in self.rows if column < len(row) and not is_blank(row[column]))


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Return a CSV reader that splits `lines` into cells. Repeated spaces are one separator."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_header(lines: list[str]) -> Header:
    """Return the header detected in a table's first `lines`, or raise `TableError`."""
    lines = lines[:HEADER_SEARCH_LINE_COUNT]
    sample_lines = [line for line in lines if line.strip(SEPARATORS + '"') and line[0] != "#"]
    if not sample_lines:
        raise TableError("is empty")
    sample_lines = sample_lines[-SAMPLE_ROW_COUNT:]
    if max(map(sample_lines[-1].count, SEPARATORS)) > MAX_COLUMN_COUNT:
        raise TableError(f"has more than {MAX_COLUMN_COUNT} columns")
    separator = _detect_separator(sample_lines)
    numeric_columns = sorted(
        {
            index
            for row in split_rows(sample_lines, separator)
            for index, cell in enumerate(row)
            if _is_number_or_time(cell)
        }
    )
    if not numeric_columns:
        raise TableError("has no rows of numbers")
    leading_rows: list[list[str]] = []
    for line in lines:
        row = next(split_rows([line.lstrip("# ") if line[:1] == "#" else line], separator), [])
        if line[:1] != "#" and _is_data_row(row, numeric_columns):
            break
        leading_rows.append([unicodedata.normalize("NFC", cell).strip(' \t"') for cell in row])
    header_candidates = [
        row
        for row in leading_rows
        if len(row) > numeric_columns[-1] and 2 * _count_distinct_cells(row) >= len(numeric_columns)
    ]
    if not header_candidates:
        raise TableError("has no header: add a first row that names the columns")
    names = max(header_candidates, key=_count_distinct_cells)
    unit_rows = leading_rows[leading_rows.index(names) + 1 :]
    rows = [
        row
        for row in split_rows(lines[len(leading_rows) :], separator)
        if _is_data_row(row, numeric_columns[:1])
    ]
    if not rows:
        raise TableError("has no rows of numbers")
    decimal_mark = "."
    if separator != "," or '"' in "".join(lines):
        detected_mark = find_decimal_mark(cell for row in rows for cell in row)
        decimal_mark = detected_mark or (
            "," if separator == ";" and "." not in "".join(sample_lines) else ""
        )
    return Header(
        separator,
        decimal_mark or None,
        names,
        unit_rows[0] if unit_rows else [],
        len(leading_rows),
        rows,
    )


def _detect_separator(sample_lines: list[str]) -> str:
    """Return the separator that best splits `sample_lines` into values; a comma by default."""
    candidates = [separator for separator in SEPARATORS if separator in "".join(sample_lines)]
    if len(candidates) <= 1:
        return candidates[0] if candidates else ","
    return max(candidates, key=lambda candidate: _score_separator(sample_lines, candidate))


def _score_separator(sample_lines: list[str], separator: str) -> float:
    """Return the fraction of cells that are numbers or times, times the count of split rows.

    Only the `sample_lines` that `separator` splits into several cells are counted.
    """
    rows = [row for row in split_rows(sample_lines, separator) if len(row) > 1]
    cells = [cell for row in rows for cell in row[:64] if cell.strip()]
    return sum(map(_is_number_or_time, cells)) / max(len(cells), 1) * len(rows)


def _is_data_row(row: list[str], numeric_columns: list[int]) -> bool:
    """Return whether the first and most of the non-blank `numeric_columns` are numbers or times."""
    is_value = [
        _is_number_or_time(row[index])
        for index in numeric_columns
        if index < len(row) and not is_blank(row[index])
    ]
    return bool(is_value) and is_value[0] and 2 * sum(is_value) > len(is_value)


def _count_distinct_cells(row: list[str]) -> int:
    """Return the number of distinct non-empty cells in `row`."""
    return len({cell for cell in row if cell})


@lru_cache(maxsize=1024)
def _is_number_or_time(cell: str) -> bool:
    return is_number(cell) or is_date_or_time(cell)
