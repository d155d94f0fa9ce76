"""Parses dates and times of day as seconds.

Only time differences matter, which resolves most ambiguities between date formats.
"""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

_DATE_TIME_PATTERN = re.compile(
    r"(?P<date>.*?)[T ,_-]*(?<![\d:])(?P<first>\d{1,2}):(?P<second>\d\d)(?::(?P<third>\d\d))?"
    r"(?:[.,:](?P<fraction>\d+))? ?(?P<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT)? ?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)
_NUMERIC_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y%m%d")
_MONTH_NAME_DATE_FORMATS = ("%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
SECONDS_PER_DAY = 86_400


def is_date_or_time(cell: str) -> bool:
    """Return whether `cell` is a date, a time of day, or both."""
    text = cell.strip(' \t"')
    match = _DATE_TIME_PATTERN.fullmatch(text) if ":" in text and len(text) < 60 else None
    if match:
        return not match["date"] or bool(_parse_date_candidates(match["date"]))
    return bool(re.fullmatch(r"\w+([-/. ])\w+,?\1\w+", text) and _parse_date_candidates(text))


class DateParser:
    """A stateful parser for a date or time column. Call it on the cells in row order."""

    def __init__(self) -> None:
        self._day_by_format: dict[str, int] = {}
        self._date = ""
        self._day_start_seconds = 0
        self._previous_seconds = 0.0

    def __call__(self, cell: str) -> float:
        """Return the time in `cell`, in seconds since the start of the column's first day.

        Raises ValueError with a message that completes the sentence "the cell ...".
        """
        match = _DATE_TIME_PATTERN.fullmatch(cell.strip(' \t"')[:60])
        if match is None:
            raise ValueError("is not a date with a time of day")
        first_field, second_field = int(match["first"]), int(match["second"])
        wrap_seconds = SECONDS_PER_DAY
        if match["half"]:
            first_field = first_field % 12 + (12 if match["half"].upper() == "PM" else 0)
        if match["third"] is None and match["fraction"]:  # a spreadsheet's mm:ss.f
            seconds, wrap_seconds = 60.0 * first_field + second_field, 3600
        else:
            seconds = 3600.0 * first_field + 60 * second_field + int(match["third"] or 0)
        seconds += float(f"0.{match['fraction'] or 0}")
        if match["date"] != self._date:
            self._advance_date(match["date"])
        elif not self._date and seconds < self._previous_seconds - wrap_seconds / 2:
            self._day_start_seconds += wrap_seconds
        self._previous_seconds = seconds
        if match["sign"]:
            utc_offset = 3600 * int(match["hours"]) + 60 * int(match["minutes"] or 0)
            seconds -= utc_offset if match["sign"] == "+" else -utc_offset
        return self._day_start_seconds + seconds

    def _advance_date(self, date: str) -> None:
        """Make `date` the current date, and add the days elapsed to `_day_start_seconds`.

        01/02 may have the day or the month first; the format that gives fewer days is used. Raises
        ValueError if no format matches.
        """
        day_by_format = _parse_date_candidates(date)
        if not day_by_format:
            raise ValueError("is not a date; 2024-01-31 12:00:00.000 is a supported format")
        day_steps = [
            day - self._day_by_format[date_format]
            for date_format, day in day_by_format.items()
            if date_format in self._day_by_format
        ]
        self._day_start_seconds += SECONDS_PER_DAY * min(day_steps, key=abs, default=0)
        self._day_by_format, self._date = day_by_format, date


@lru_cache(maxsize=64)
def _parse_date_candidates(date: str) -> dict[str, int]:
    """Return the ordinal day of `date` under each date format that can parse it."""
    normalized_date, day_by_format = " ".join(re.findall(r"[^\W_]+", date)), {}
    for date_format in _NUMERIC_DATE_FORMATS + _MONTH_NAME_DATE_FORMATS:
        with suppress(ValueError):
            day_by_format[date_format] = datetime.strptime(normalized_date, date_format).toordinal()
    return day_by_format
