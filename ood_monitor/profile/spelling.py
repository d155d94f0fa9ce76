"""Suggestions for mistyped names in error messages."""

from collections.abc import Iterable
from difflib import get_close_matches

# Characters of a name that are compared, since the comparison takes quadratic time.
MAX_COMPARED_LENGTH = 200


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return an error message suffix with the closest of `valid_names`, or "" if it is empty.

    >>> "unknown key" + suggest_name("Timeuot", ["rate", "timeout"])
    "unknown key; the nearest is 'timeout'"
    """
    by_lowercase = {candidate.lower(): candidate for candidate in valid_names}
    matches = get_close_matches(name[:MAX_COMPARED_LENGTH].lower(), by_lowercase, n=1, cutoff=0)
    return f"; the nearest is {by_lowercase[matches[0]]!r}" if matches else ""
