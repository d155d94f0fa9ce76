"""Progress bars: on stderr, and only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def track_progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and show a progress bar named `label` meanwhile."""
    yield from create_progress_bar(label, total, items)


def create_progress_bar(label: str, total: int | None, items: Iterable[Item] | None = None) -> tqdm:
    """Return a progress bar of `total` steps, which appears after half a second."""
    return tqdm(items, desc=label, total=total, disable=None, leave=False, delay=0.5)
