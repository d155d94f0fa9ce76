"""Reads the lines of a text table in blocks."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from ood_monitor.recordings.tables.header import TableError

# The size of one read: large enough for vectorized parsing, small enough to bound memory.
BLOCK_CHARACTER_COUNT = 2**20
# Bounds the memory used for a file with no line breaks.
MAX_LINE_LENGTH = 2**20
# Files that are often mistaken for tables, by their first bytes.
_ERROR_BY_MAGIC = {
    b"PK\x03\x04": "is a workbook or a zip file; save the table as CSV",
    b"\xd0\xcf\x11\xe0": "is a workbook; save the table as CSV",
    b"rosbag2_bagfile": "only describes a bag; pass the bag's directory",
}


def read_line_blocks(path: Path) -> Iterator[list[str]]:
    """Yield the lines of a plain or gzipped UTF-8 file in blocks that end at row boundaries."""
    with path.open("rb") as raw:
        leading_bytes = raw.read(16)
    for magic, message in _ERROR_BY_MAGIC.items():
        if leading_bytes.startswith(magic):
            raise TableError(message)
    opener = gzip.open if leading_bytes.startswith(b"\x1f\x8b") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        try:
            text = file.read(BLOCK_CHARACTER_COUNT)
            if text[:100].count("\0") > 10:
                raise TableError("is neither a bag nor UTF-8 text; save a table as CSV (UTF-8)")
            while text:
                block_tail = file.readline(MAX_LINE_LENGTH)
                # A quoted cell may contain line breaks, so read on until the quotes are balanced.
                open_quote = text.count('"') % 2
                while (open_quote + block_tail.count('"')) % 2 and len(block_tail) < 2**16:
                    block_tail += (next_line := file.readline(MAX_LINE_LENGTH))
                    if not next_line:
                        break
                if len(block_tail) >= MAX_LINE_LENGTH:
                    raise TableError(f"has a line of over {MAX_LINE_LENGTH} characters")
                yield (text + block_tail).rstrip("\0").removesuffix("\n").split("\n")
                text = file.read(BLOCK_CHARACTER_COUNT)
        except (EOFError, zlib.error) as error:
            raise TableError("is cut short or damaged; `zcat` may save part of it") from error
