"""Parses the rows on the table leaf pages of a SQLite file, without the SQLite library."""

import os
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple

TABLE_LEAF = 13
DEFAULT_PAGE_SIZE = 4096
# A column's size by serial type. Types from 12 on are blobs if even and text if odd.
_SERIAL_TYPE_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_FIRST_BLOB_TYPE = 12


class Cell(NamedTuple):
    """One table row. `kinds` has a letter per column: (n)ull, (i)nt, (f)loat, (b)lob or (t)ext."""

    row_id: int
    kinds: str
    serial_types: list[int]
    # The start of each column in the payload, followed by the end of the last column.
    column_offsets: list[int]
    local_payload: bytes
    overflow_page: int  # the number of the first overflow page, or 0

    def get_integer(self, column: int) -> int:
        """Return the value of an integer column that is stored in `local_payload`."""
        stored = self.local_payload[self.column_offsets[column] : self.column_offsets[column + 1]]
        # Serial type 9 is the constant 1, which takes no bytes.
        return int.from_bytes(stored, "big", signed=True) + (self.serial_types[column] == 9)


class PageReader:
    """Reads a SQLite file by page number. Methods raise one of `PARSE_ERRORS` on corrupt data."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = file.read(32)
        is_header_valid = header.startswith(b"SQLite") and header[21:24] == b"@  "
        size = int.from_bytes(header[16:18], "big") if is_header_valid else DEFAULT_PAGE_SIZE
        self.page_size = 2**16 if size == 1 else max(size, 512)
        self.page_count, remainder = divmod(file.seek(0, os.SEEK_END), self.page_size)
        self.is_truncated = bool(remainder) or (
            is_header_valid and int.from_bytes(header[28:], "big") > self.page_count
        )

    def iter_cells(self, page_number: int) -> Iterator[Cell]:
        """Yield the rows on a page, or nothing if it is not a table leaf page."""
        page = self._read_page(page_number)
        if page[0] == TABLE_LEAF:
            for start in struct.unpack_from(f">{int.from_bytes(page[3:5], 'big')}H", page, 8):
                yield self._parse_cell(page, start)

    def read_columns(self, cell: Cell) -> list[bytes]:
        """Return the bytes of each column of `cell`, following its chain of overflow pages."""
        pieces, overflow_page = [cell.local_payload], cell.overflow_page
        for _ in range(
            len(cell.local_payload), min(cell.column_offsets[-1], 2**30), self.page_size - 4
        ):
            page = self._read_page(overflow_page)
            pieces.append(page[4:])
            overflow_page = int.from_bytes(page[:4], "big")
        if overflow_page:
            raise ValueError(f"the overflow chain of row {cell.row_id} is longer than its payload")
        record = b"".join(pieces)
        return [record[start:end] for start, end in pairwise(cell.column_offsets)]

    def _parse_cell(self, page: bytes, position: int) -> Cell:
        """Return the row at byte `position` of a leaf page."""
        length, position = _parse_varint(page, position)
        row_id, position = _parse_varint(page, position)
        # The file format's rule for how much of a payload stays on the leaf page.
        max_local, min_local = self.page_size - 35, (self.page_size - 12) * 32 // 255 - 23
        local_size = (
            length
            if length <= max_local
            else min_local + (length - min_local) % (self.page_size - 4)
        )
        local_size = local_size if local_size <= max_local else min_local
        local_payload = page[position : position + local_size]
        overflow_page = (
            struct.unpack_from(">I", page, position + local_size)[0] if local_size < length else 0
        )
        start, position = _parse_varint(local_payload, 0)
        kinds, serial_types, column_offsets = "", [], [start]
        while position < min(start, len(local_payload)):
            serial_type, position = _parse_varint(local_payload, position)
            is_blob_or_text = serial_type >= _FIRST_BLOB_TYPE
            kinds += "bt"[serial_type % 2] if is_blob_or_text else "niiiiiifii"[serial_type]
            serial_types.append(serial_type)
            column_offsets.append(
                column_offsets[-1]
                + (serial_type // 2 - 6 if is_blob_or_text else _SERIAL_TYPE_BYTES[serial_type])
            )
        if not serial_types or column_offsets[-1] != length or len(local_payload) < local_size:
            raise ValueError(f"the columns of row {row_id} do not match its {length}-byte payload")
        return Cell(row_id, kinds, serial_types, column_offsets, local_payload, overflow_page)

    def _read_page(self, page_number: int) -> bytes:
        """Return a page's bytes. Pages count from 1, and the first, the schema, is not readable."""
        if not 2 <= page_number <= self.page_count:
            raise ValueError(f"page {page_number} is outside the range 2 to {self.page_count}")
        self._file.seek((page_number - 1) * self.page_size)
        return self._file.read(self.page_size)


def _parse_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the variable-length integer at `position`, and its end position.

    No row ID or length in a bag needs the format's ninth byte.
    """
    value = 0
    for byte in data[position : position + 8]:
        value, position = value << 7 | byte & 127, position + 1
        if byte < 128:
            break
    return value, position
