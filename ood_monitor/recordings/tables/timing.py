"""Detects a table's time columns and their units."""

import re
from dataclasses import dataclass

import numpy as np

from ood_monitor.recordings.tables.cells import is_number, parse_number
from ood_monitor.recordings.tables.dates import SECONDS_PER_DAY, is_date_or_time
from ood_monitor.recordings.tables.header import Header, TableError
from ood_monitor.signals.samples import FloatArray

# The spellings of each time unit, keyed by its length in seconds.
_UNIT_PATTERNS = {
    1.0: "s|secs?|seconds?",
    1e-3: "ms|msecs?|millis|milliseconds?",
    1e-6: "[u\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]s|usecs?|micros|microseconds?",
    1e-9: "ns|nsecs?|nanos|nanosecs?|nanoseconds?",
    60.0: "min|minutes?",
    3600.0: "h|hours?",
}
_ANY_UNIT = "|".join(_UNIT_PATTERNS.values())
# Time column names, strongest match first. They are matched against `normalize_words(name)`.
_TIME_NAME_PATTERNS = [
    re.compile(rf"(time ?stamp|time|date ?time|stamp)( ({_ANY_UNIT}))?"),
    re.compile(rf"(t|ts|elapsed|epoch)( ({_ANY_UNIT}))?|secs?|seconds|millis|micros"),
    re.compile(r"(.* )?(time ?stamp|time|stamp|date)( .*)?"),
]
# Values in this range, the years 1998 to 2096, are taken as Unix time.
_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS = 9e8, 4e9


@dataclass(frozen=True)
class Timing:
    """How to compute a row's time: the sum of `columns` times their `units`, in seconds.

    With no columns, rows are evenly spaced at the given rate. With `is_date`, the columns' text is
    joined and parsed as a date and time.
    """

    columns: tuple[int, ...] = ()
    units: tuple[float, ...] = ()
    is_date: bool = False


def normalize_words(name: str) -> str:
    """Return `name` as lower-case words: `%Elapsed_timeStamp [ms]` as `elapsed time stamp ms`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def find_timing(header: Header, rate: float | None) -> Timing:
    """Return the table's time columns and units, or raise `TableError`.

    `rate`, in Hz, resolves an ambiguous unit, and is required if there is no time column.
    """
    words = [normalize_words(name) for name in header.names]
    first_row = dict(enumerate(header.rows[0][: len(words)]))
    date_or_time_columns = [
        index for index, cell in first_row.items() if not is_number(cell) and is_date_or_time(cell)
    ]
    time_of_day_columns = [index for index in date_or_time_columns if ":" in first_row[index]]
    named_columns = [
        index
        for pattern in _TIME_NAME_PATTERNS
        for index in range(len(words))
        if pattern.fullmatch(words[index])
    ]
    exact_columns = [
        index for index in named_columns if _TIME_NAME_PATTERNS[0].fullmatch(words[index])
    ]
    for column in [*exact_columns, *time_of_day_columns, *named_columns, 0]:
        if column in time_of_day_columns:
            date_columns = [
                index
                for index in date_or_time_columns
                if index not in time_of_day_columns and abs(index - column) == 1
            ]
            return Timing((*date_columns[:1], column), (1.0,), is_date=True)
        times = _parse_first_values(header, column)
        increase_count, decrease_count = (np.diff(times) > 0).sum(), (np.diff(times) < 0).sum()
        if column in exact_columns and decrease_count > max(int(increase_count), 1):
            raise TableError(f"runs backward: sort it by {header.names[column]!r}, oldest first")
        if not len(times) or (
            column not in exact_columns and decrease_count > increase_count // 10
        ):
            continue
        if stem := re.fullmatch(r"(.* )?secs?", words[column]):
            for other_column, name in enumerate(words):
                if re.fullmatch(rf"{re.escape(stem[1] or '')}({_UNIT_PATTERNS[1e-9]})", name):
                    return Timing((column, other_column), (1.0, 1e-9))
        if column in exact_columns or (
            increase_count and (column in named_columns or _is_time_like(times, words[0], rate))
        ):
            return _infer_time_unit(header, column, times, rate)
    if exact_columns and not date_or_time_columns:
        cell = first_row.get(exact_columns[0], "")[:40]
        raise TableError(
            f"has {cell!r} in {header.names[exact_columns[0]]!r}: neither a number nor a date"
        )
    if date_or_time_columns:
        raise TableError(
            f"has dates with no time of day in {header.names[date_or_time_columns[0]]!r}"
        )
    if rate is None:
        raise TableError("has no time column: name one `time`, or give the rows' rate with --rate")
    return Timing()


def _is_time_like(times: FloatArray, name: str, rate: float | None) -> bool:
    """Return whether `times`, the first values of a column called `name`, appear to be times.

    True for Unix times, and false for a row counter. Otherwise true if `name` is empty, or the
    intervals are uniform and not much longer than `1 / rate`.
    """
    steps = np.diff(times)
    if times[0] > _MIN_UNIX_SECONDS or (steps == 1).all():
        return bool(times[0] > _MIN_UNIX_SECONDS)
    is_uniform = np.ptp(steps) < 0.01 * steps.mean()
    return not name or bool(is_uniform and (rate is None or 0.8 * rate * steps.mean() < 1))


def _parse_first_values(header: Header, column: int) -> FloatArray:
    """Return the finite values of `column` in the first rows; empty unless most rows have one."""
    numbers = []
    for row in header.rows[:50]:
        try:
            numbers.append(parse_number(row[column], header.decimal_mark))
        except (ValueError, IndexError):
            continue
    times = np.array(numbers, dtype=np.float64)
    times = times[np.isfinite(times)]
    return times if 2 * len(times) > len(header.rows[:50]) else times[:0]


def _infer_time_unit(header: Header, column: int, times: FloatArray, rate: float | None) -> Timing:
    """Return a numeric time column's timing, from its label or its first values, `times`.

    A row counter gives `Timing()`, meaning rows at `rate` Hz. Raises `TableError` if the unit can't
    be inferred.
    """
    name = header.names[column]
    label = normalize_words(f"{name} {header.units[column] if column < len(header.units) else ''}")
    for unit, pattern in _UNIT_PATTERNS.items():
        if re.search(rf"(^| )({pattern})$", label):
            return Timing((column,), (unit,))
    median_time = float(np.median(times))
    steps = np.diff(times)[np.diff(times) > 0]
    median_step = float(np.median(steps)) if len(steps) else 0.0
    if name == "%time":
        return Timing((column,), (1e-9,))
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # Unix time, unless that would put the rows minutes apart.
        if _MIN_UNIX_SECONDS < median_time * unit < _MAX_UNIX_SECONDS and median_step * unit < 100:
            return Timing((column,), (unit,))
    # A spreadsheet's serial date, which counts days.
    if 25_000 < median_time < 80_000 and 0 < median_step < 2e-4:
        return Timing((column,), (float(SECONDS_PER_DAY),))
    if median_step == 1 and rate and rate > 1.5:
        return Timing((column,), (1e-3,)) if rate == 1000 else Timing()
    if median_step < 2:
        return Timing((column,), (1.0,))
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if rate and 0.1 < 1 / (median_step * unit * rate) < 100:
            return Timing((column,), (unit,))
    raise TableError(
        f"has steps of {median_step:g} in {name!r}, in an unknown unit: "
        f"name the column like `time_ms` or `time_s`, or give --rate"
    )
