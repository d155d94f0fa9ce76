"""The types and helpers that all bag container readers share."""

import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["zstd"]

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Bounds every read and decompression, so that a corrupt length cannot exhaust memory.
MAX_RECORD_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class Stream:
    """One topic in one file. Messages are decodable only if `encoding` is "cdr" or "ros1"."""

    topic: str
    type: str
    encoding: str
    definition: str = ""


@dataclass
class Loss:
    """Accumulates the bytes skipped in one pass over one file, and whether it is truncated."""

    byte_count: int = 0
    is_truncated: bool = False


@dataclass(frozen=True)
class Damage:
    """A report of a file that could not be read completely.

    `lost_bytes` counts unreadable bytes within the file. `cut_short` means that the file is
    truncated; the size of the missing part is unknown.
    """

    file: str
    lost_bytes: int
    total_bytes: int
    cut_short: bool = False

    def __str__(self) -> str:
        if not self.lost_bytes:
            return f"{self.file} is cut short; it was read as far as it goes"
        percent = 100 * self.lost_bytes / self.total_bytes
        percent_text = f"{percent:.0f}%" if percent >= 1 else "under 1%"
        lost_text, total_text = _format_size(self.lost_bytes), _format_size(self.total_bytes)
        condition = "is cut short, and" if self.cut_short else "is damaged:"
        amount = f"{lost_text} of {total_text} ({percent_text})"
        return f"{self.file} {condition} {amount} could not be read"


# (stream, receive time in nanoseconds, serialized message or None if the stream is not selected)
Record = tuple[Stream, int, bytes | None]
# Called once per stream, before its first message. Returns whether to read its messages' bytes.
StreamSelector = Callable[[Stream], bool]
# Yields a file's messages in stored order, and adds what it skips to the `Loss`.
ContainerReader = Callable[[Path, StreamSelector, Loss], Iterator[Record]]

# The exceptions that the parsers and decompressors raise on corrupt input.
PARSE_ERRORS = (struct.error, ValueError, LookupError, EOFError, RuntimeError, zstd.ZstdError)


def read_length_prefixed(data: bytes, position: int) -> tuple[bytes, int]:
    """Return the bytes that follow the 32-bit length at `position`, and their end position."""
    end = position + 4 + struct.unpack_from("<I", data, position)[0]
    if end > len(data):
        raise ValueError(f"a field ends at byte {end}, past the record's {len(data)} bytes")
    return data[position + 4 : end], end


def is_corrupt_definition(definition: str) -> bool:
    """Return whether a message definition contains NUL characters before its end.

    A bad sector can lie entirely inside a long definition, where no other check detects it.
    """
    return "\0" in definition.removesuffix("\0")


def _format_size(byte_count: int) -> str:
    """Return a byte count with a decimal unit, such as `4.1 kB`."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= scale:
            return f"{byte_count / scale:.{1 if byte_count < 10 * scale else 0}f} {unit}"
    return f"{byte_count} B"
