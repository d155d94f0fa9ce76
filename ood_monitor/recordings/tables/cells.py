"""Parses table cells as numbers, in the formats of different locales and spreadsheets."""

import re
import unicodedata
from collections.abc import Iterable

_BLANK_VALUES = {"", "-", "na", "n/a", "#n/a", "null", "none"}
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_THOUSANDS_PATTERNS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_DECIMAL_PATTERNS = {mark: re.compile(rf"[-+]?[\d,.]*\{mark}\d+(e[-+]?\d+)?") for mark in ",."}
_FORMULA_ERROR_PATTERN = re.compile(r"#[^\s,;]+[!?]|#N/?[ADV]|#{3,}|Err:\d+")
_DIGIT_SPACING_PATTERN = re.compile(r"(?<=\d)[ '](?=\d{3}(?!\d))")


def parse_number(cell: str, decimal_mark: str | None) -> float | None:
    """Return the number in `cell`, or None if it is blank. `decimal_mark` is None if unknown.

    Raises ValueError with a message that completes the sentence "the cell ...".

    >>> parse_number("1.234,5", None), parse_number("1,234", ","), parse_number("1,234", ".")
    (1234.5, 1.234, 1234.0)
    """
    text = _normalize_cell(cell)
    if text in _BLANK_VALUES:
        return None
    if text in _BOOLEAN_VALUES:
        return _BOOLEAN_VALUES[text]
    mark = _find_last_mark(text)
    if mark and _THOUSANDS_PATTERNS[mark].fullmatch(text):
        if text.count(mark) > 1 or (mark, decimal_mark) == (",", "."):
            text = text.replace(mark, "")
        elif mark != (decimal_mark or "."):
            raise ValueError("may have a decimal mark or a thousands mark; save without the latter")
    elif mark:
        integer_part, _, fraction = text.rpartition(mark)
        thousands_mark = "." if mark == "," else ","
        if _THOUSANDS_PATTERNS[thousands_mark].fullmatch(integer_part):
            text = f"{integer_part.replace(thousands_mark, '')}.{fraction}"
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with either a point or a comma as its decimal mark."""
    try:
        return parse_number(cell, _find_last_mark(cell)) is not None
    except ValueError:
        return False


def is_blank(cell: str) -> bool:
    """Return whether `cell` is empty or a placeholder for a missing value, such as `n/a`."""
    return _normalize_cell(cell) in _BLANK_VALUES


def is_formula_error(cell: str) -> bool:
    """Return whether `cell` is a spreadsheet's formula error in any language, such as `#DIV/0!`."""
    return bool(_FORMULA_ERROR_PATTERN.fullmatch(cell.strip(' \t"')))


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the unambiguous `cells`, or None. A comma takes precedence."""
    decimal_mark = None
    for text in map(_normalize_cell, cells):
        mark = _find_last_mark(text)
        if (
            mark
            and _DECIMAL_PATTERNS[mark].fullmatch(text)
            and not _THOUSANDS_PATTERNS[mark].fullmatch(text)
        ):
            if mark == ",":
                return mark
            decimal_mark = mark
    return decimal_mark


def _normalize_cell(cell: str) -> str:
    """Return `cell` in lower case, without quotes, digit spacing or typographic characters."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    cell = cell.strip(' \t"').lower()
    return _DIGIT_SPACING_PATTERN.sub("", cell) if " " in cell or "'" in cell else cell


def _find_last_mark(text: str) -> str | None:
    """Return the last comma or point in `text`, or None if it has neither."""
    index = max(text.rfind(","), text.rfind("."))
    return text[index] if index >= 0 else None
