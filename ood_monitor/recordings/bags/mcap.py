"""Reads MCAP files sequentially. The summary serves only as a backup of schemas and channels."""

import re
import struct
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ood_monitor.recordings.bags.decompression import decompress_chunk
from ood_monitor.recordings.bags.mcap_records import (
    CHUNK,
    DATA_END,
    FOOTER,
    MESSAGE,
    MESSAGE_HEADER,
    PREFIX,
    UNBOUNDED_TIME_RANGE,
    UNCLOSED_CHUNK_LENGTH,
    McapRecordParser,
    is_plausible_prefix,
)
from ood_monitor.recordings.bags.records import (
    MAX_RECORD_BYTES,
    PARSE_ERRORS,
    Loss,
    Record,
    StreamSelector,
)
from ood_monitor.recordings.bags.resync import HEADER_PEEK_BYTES, READ_BLOCK_BYTES, RecordFile

MAGIC = b"\x89MCAP0\r\n"
_END_PREFIXES = ((DATA_END, 4), (FOOTER, 20))
_CHUNK_HEADER = struct.Struct("<xQQQQII")
_FOOTER = struct.Struct("<Q8xI8s")
# A larger summary implies a corrupt footer, and is not read.
_MAX_SUMMARY_BYTES = 2**26
# Matches the first bytes of a schema, channel, message or chunk record.
_RECORD_START_PATTERN = re.compile(
    rb"\x03.{4}\0{4}..[^\0]\0{3}\w|\x04.{4}\0{4}.{4}[^\0]\0{3}[\w/]|\x05.{4}\0{4}|\x06.{4}\0{4}",
    re.DOTALL,
)
# When resynchronizing, two consecutive messages further apart than this are a false match.
_MAX_MESSAGE_GAP_NANOSECONDS = 3600 * 10**9


def read_mcap(path: Path, select_stream: StreamSelector, loss: Loss) -> Iterator[Record]:
    """Yield an MCAP file's messages in stored order, and add unreadable bytes to `loss`."""
    with path.open("rb") as file:
        yield from _McapFile(file, select_stream, loss).iter_messages(len(MAGIC))


class _ChunkHeader(NamedTuple):
    """A chunk's metadata. `start` and `end` are file offsets; `size` is the uncompressed size."""

    start: int
    end: int
    time_range: tuple[int, int]
    size: int
    checksum: int
    compression: bytes


class _McapFile(RecordFile):
    """An open MCAP file."""

    def __init__(self, file: BinaryIO, select_stream: StreamSelector, loss: Loss) -> None:
        super().__init__(file, loss)
        self._parser = McapRecordParser(select_stream)
        self._uncompressed_chunk: _ChunkHeader | None = None
        self._has_footer = self.read_bytes(max(0, self.size - len(MAGIC)), len(MAGIC)) == MAGIC
        if self._has_footer and self.size > _FOOTER.size:
            self._read_summary()

    def read_until_error(self, position: int) -> Generator[Record, None, int | None]:
        """Yield messages from `position` on; return the first invalid record's offset, if any.

        Adds corrupt chunks and unknown records to `loss`.
        """
        while (prefix := self._read_prefix(position)) not in _END_PREFIXES:
            opcode, size = prefix
            if opcode == CHUNK and (chunk := self._read_chunk_header(position)):
                if chunk.compression or (chunk.checksum and chunk.end <= self.size):
                    yield from self._read_verified_chunk(chunk)
                    position = chunk.end
                else:  # its records follow inline
                    self._uncompressed_chunk, position = chunk, chunk.start
                continue
            if size > min(MAX_RECORD_BYTES, self.size - position):
                return position
            records = self.read_bytes(position, max(READ_BLOCK_BYTES, size + 2 * PREFIX.size))
            time_range = (
                self._uncompressed_chunk.time_range
                if self._uncompressed_chunk and position < self._uncompressed_chunk.end
                else UNBOUNDED_TIME_RANGE
            )
            is_last = position + len(records) == self.size
            messages, length, unknown_bytes = self._parser.parse_records(
                records, is_last, time_range
            )
            if not length:
                return position
            self.loss.byte_count += unknown_bytes
            yield from messages
            position += length
        return None

    def find_next_record(self, position: int) -> int | None:
        """Return the offset of the first plausible record at or after `position`, or None."""
        return next(
            filter(self._is_plausible_record, self.find_matches(_RECORD_START_PATTERN, position)),
            None,
        )

    def is_truncated_at(self, position: int) -> bool:
        """Return whether the file has no footer and ends within the record at `position`."""
        opcode, size = self._read_prefix(position)
        exceeds_file = position + PREFIX.size + size > self.size
        return (
            not self._has_footer
            and exceeds_file
            and (is_plausible_prefix(opcode, size) or not size)
        )

    def _read_summary(self) -> None:
        """Load the schemas and channels in the summary section, unless its checksum is wrong."""
        start, checksum, _ = _FOOTER.unpack(self.read_bytes(self.size - _FOOTER.size, _FOOTER.size))
        if 0 < self.size - start < _MAX_SUMMARY_BYTES and start:
            summary = self.read_bytes(start, self.size)[: -len(MAGIC) - 4]
            if checksum in (0, zlib.crc32(summary)):
                self._parser.parse_records(summary, is_last=False)

    def _read_verified_chunk(self, chunk: _ChunkHeader) -> list[Record]:
        """Return all of a chunk's messages, or none if it fails its checksum or decompression.

        Neither failure shows which messages are corrupt, so the whole chunk is added to `loss`. A
        chunk that the file's end truncates can't be verified, and returns its parsable messages.
        """
        data = self.read_bytes(chunk.start, chunk.end - chunk.start)
        records = (
            decompress_chunk(chunk.compression, data, chunk.size) if chunk.compression else data
        )
        if records is not None:
            # Parse before verifying: even a corrupt chunk may have the only copy of a channel.
            time_range = UNBOUNDED_TIME_RANGE if chunk.checksum else chunk.time_range
            messages, length, unknown_bytes = self._parser.parse_records(records, True, time_range)
            is_complete = length == len(records) == chunk.size
            is_valid = is_complete and (not chunk.checksum or chunk.checksum == zlib.crc32(records))
            if is_valid or chunk.end > self.size:  # a truncated chunk cannot be verified
                self.loss.byte_count += unknown_bytes * len(data) // max(len(records), 1)
                return messages
        self.loss.byte_count += len(data)
        return []

    def _read_prefix(self, position: int) -> tuple[int, int]:
        """Return the opcode and body length of the record at `position`; (0, 0) past the end."""
        header = self.read_bytes(position, PREFIX.size)
        return PREFIX.unpack(header) if len(header) == PREFIX.size else (0, 0)

    def _read_chunk_header(self, position: int) -> _ChunkHeader | None:
        """Return the header of the chunk at `position`, or None if its two lengths disagree."""
        header = self.read_bytes(position, HEADER_PEEK_BYTES)
        try:
            length, earliest, latest, size, checksum, name_length = _CHUNK_HEADER.unpack_from(
                header
            )
            (stored_size,) = struct.unpack_from("<Q", header, _CHUNK_HEADER.size + name_length)
        except PARSE_ERRORS:
            return None
        start = position + _CHUNK_HEADER.size + name_length + 8
        end = position + PREFIX.size + length
        if start + stored_size != end and length != UNCLOSED_CHUNK_LENGTH:
            return None
        time_range = (earliest, latest) if 0 < latest >= earliest else UNBOUNDED_TIME_RANGE
        return _ChunkHeader(
            start, end, time_range, size, checksum, header[_CHUNK_HEADER.size :][:name_length]
        )

    def _is_plausible_record(self, position: int) -> bool:
        """Return whether a record appears to start at `position`, judging also by its successor."""
        opcode, size = self._read_prefix(position)
        if opcode == CHUNK:
            return self._read_chunk_header(position) is not None
        next_position = position + PREFIX.size + size
        if opcode != MESSAGE:
            return is_plausible_prefix(*self._read_prefix(next_position))
        # Payload bytes can resemble one message header, but rarely two consecutive ones.
        first = self._read_message_header(position)
        second = self._read_message_header(next_position)
        if first is None or second is None:
            return False
        return (
            first[0] in self._parser.channels
            and abs(first[1] - second[1]) < _MAX_MESSAGE_GAP_NANOSECONDS
        )

    def _read_message_header(self, position: int) -> tuple[int, int] | None:
        """Return the channel ID and time of the message at `position`, or None if there is none."""
        opcode, size = self._read_prefix(position)
        start = position + PREFIX.size
        if opcode != MESSAGE or not MESSAGE_HEADER.size <= size <= self.size - start:
            return None
        return MESSAGE_HEADER.unpack(self.read_bytes(start, MESSAGE_HEADER.size))
