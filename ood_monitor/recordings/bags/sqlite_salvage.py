"""Recovers topics and messages by scanning the pages of a damaged sqlite3 bag.

SQLite finds rows through a B-tree, so one lost interior page can hide any number of them. The leaf
pages contain the rows themselves, and a row's column types identify its table.
"""

from array import array
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from ood_monitor.recordings.bags.records import PARSE_ERRORS, Loss
from ood_monitor.recordings.bags.sqlite_pages import Cell, PageReader

# Values of `Cell.kinds`. Topic and definition rows both start with an ID and three text columns.
_MESSAGE_COLUMN_KINDS, _METADATA_COLUMN_KINDS = "niib", "nttt"


class SqliteSalvager:
    """Scans every page on construction, collecting `topics` rows and message `definitions`."""

    def __init__(self, file: BinaryIO, loss: Loss) -> None:
        self.topics: list[tuple[int, str, str, str]] = []
        self.definitions: dict[str, str] = {}
        self._pages, self._loss = PageReader(file), loss
        loss.is_truncated = self._pages.is_truncated
        # At least one page is corrupt, even if it contained no messages.
        loss.byte_count = 0 if loss.is_truncated else self._pages.page_size
        # Flattened pairs of (first row ID, page number), one per page of messages.
        self._leaves = array("q")
        for page_number in range(2, self._pages.page_count + 1):
            with suppress(*PARSE_ERRORS):
                self._scan_page(page_number)

    def iter_messages(
        self, last_row_id: int, topic_ids: Collection[int], selected_ids: Collection[int]
    ) -> Iterator[tuple[int, int, bytes | None]]:
        """Yield (topic ID, time in nanoseconds, data) for each intact message after `last_row_id`.

        Skips topics that are not in `topic_ids`; data is None unless the topic is in
        `selected_ids`. Finally, increases `Loss.byte_count` to an estimate from the missing row
        IDs.
        """
        leaves = np.array(self._leaves, dtype=np.int64).reshape(-1, 2)
        leaves = leaves[np.argsort(leaves[:, 0], kind="stable")]
        first_leaf_index = max(0, int(np.searchsorted(leaves[:, 0], last_row_id)) - 1)
        missing_count = 0
        for page_number in leaves[first_leaf_index:, 1]:
            for cell in self._read_intact_page(int(page_number)):
                if cell.row_id <= last_row_id or (topic_id := cell.get_integer(1)) not in topic_ids:
                    continue
                try:
                    data = self._pages.read_columns(cell)[3] if topic_id in selected_ids else None
                except PARSE_ERRORS:
                    continue
                missing_count += cell.row_id - last_row_id - 1
                last_row_id = cell.row_id
                yield topic_id, cell.get_integer(2), data
        # Row IDs are consecutive, so their gaps give the fraction of the file that is lost.
        lost_bytes = (
            self._pages.page_size * self._pages.page_count * missing_count // max(last_row_id, 1)
        )
        self._loss.byte_count = max(self._loss.byte_count, lost_bytes)

    def _scan_page(self, page_number: int) -> None:
        """Add a message page to `_leaves`, or another page's rows to `topics` or `definitions`."""
        for cell in self._pages.iter_cells(page_number):
            if cell.kinds == _MESSAGE_COLUMN_KINDS:
                self._leaves.extend((cell.row_id, page_number))
                return
            if cell.kinds.startswith(_METADATA_COLUMN_KINDS):
                with suppress(*PARSE_ERRORS):
                    self._add_metadata_row(cell)

    def _add_metadata_row(self, cell: Cell) -> None:
        """Add a row of text columns to `topics` or to `definitions`, whichever it belongs to."""
        name, type_or_format, format_or_text = (
            text.decode(errors="replace") for text in self._pages.read_columns(cell)[1:4]
        )
        if "/" in type_or_format:  # a message type; a definition has its format here
            self.topics.append((cell.row_id, name, type_or_format, format_or_text))
        else:
            self.definitions[name] = format_or_text

    def _read_intact_page(self, page_number: int) -> list[Cell]:
        """Return a page's message rows, or none if any row on it is corrupt or out of order.

        A row next to a corrupt one may parse and still be partly overwritten.
        """
        try:
            cells = list(self._pages.iter_cells(page_number))
        except PARSE_ERRORS:
            return []
        row_ids = [cell.row_id for cell in cells if cell.kinds == _MESSAGE_COLUMN_KINDS]
        return cells if len(row_ids) == len(cells) and row_ids == sorted(row_ids) else []
