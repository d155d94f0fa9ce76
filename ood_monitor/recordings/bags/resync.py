"""Resynchronization after corruption, in a file that is a sequence of length-prefixed records.

Corruption that starts inside a record leaves its header intact. So, where there is no checksum, a
record is accepted only if the header of the next record is plausible too.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import BinaryIO

from ood_monitor.recordings.bags.records import MAX_RECORD_BYTES, Loss, Record

# The size of one read: large enough to amortize the call over many small messages.
READ_BLOCK_BYTES = 2**16
# The number of leading bytes that suffices to recognize a record's header.
HEADER_PEEK_BYTES = 64


class RecordFile(ABC):
    """Base class of the readers that skip corrupt byte ranges and add them to `loss`."""

    def __init__(self, file: BinaryIO, loss: Loss) -> None:
        self.file, self.loss, self.size = file, loss, file.seek(0, os.SEEK_END)

    @abstractmethod
    def read_until_error(self, position: int) -> Generator[Record, None, int | None]:
        """Yield messages from `position` on; return the first invalid record's offset, if any."""

    @abstractmethod
    def find_next_record(self, position: int) -> int | None:
        """Return the offset of the first plausible record at or after `position`, or None."""

    @abstractmethod
    def is_truncated_at(self, position: int) -> bool:
        """Return whether the file ends within the record that starts at `position`."""

    def iter_messages(self, position: int) -> Iterator[Record]:
        """Yield every readable message from `position` on, resynchronizing after each error."""
        while (error_position := (yield from self.read_until_error(position))) is not None:
            resume_position = self.find_next_record(error_position + 1)
            if resume_position is None:
                if self.is_truncated_at(error_position):
                    self.loss.is_truncated = True
                else:
                    self.loss.byte_count += self.size - error_position
                return
            self.loss.byte_count += resume_position - error_position
            position = resume_position

    def read_bytes(self, position: int, size: int) -> bytes:
        """Return up to `size` bytes at `position`.

        The read is bounded by the file's size, so that a corrupt length cannot exhaust memory.
        """
        if position >= self.size:
            return b""
        self.file.seek(position)
        return self.file.read(min(size, self.size - position, MAX_RECORD_BYTES))

    def find_matches(self, pattern: re.Pattern[bytes], position: int) -> Iterator[int]:
        """Yield each file offset from `position` on where `pattern` matches, overlaps included."""
        for start in range(position, self.size, READ_BLOCK_BYTES):
            block, offset = self.read_bytes(start, READ_BLOCK_BYTES + HEADER_PEEK_BYTES), 0
            while (match := pattern.search(block, offset)) and match.start() < READ_BLOCK_BYTES:
                yield start + match.start()
                offset = match.start() + 1
