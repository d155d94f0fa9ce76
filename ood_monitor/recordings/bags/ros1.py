"""Reads ROS 1 bags (format 2.0) sequentially. The index serves only as a backup of connections."""

import io
import re
import struct
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ood_monitor.recordings.bags.decompression import decompress_chunk
from ood_monitor.recordings.bags.records import (
    PARSE_ERRORS,
    Loss,
    Record,
    Stream,
    StreamSelector,
    is_corrupt_definition,
    read_length_prefixed,
)
from ood_monitor.recordings.bags.resync import HEADER_PEEK_BYTES, READ_BLOCK_BYTES, RecordFile

MAGIC = b"#ROSBAG V2.0\n"
# Record opcodes.
MESSAGE, CHUNK, CONNECTION = b"\x02", b"\x05", b"\x07"
HeaderFields = dict[bytes, bytes]
# Matches a header's length, its first field's length, and that field's name.
_RECORD_START_PATTERN = re.compile(rb"..\0\0..\0\0[a-z_]{2,16}=", re.DOTALL)
# Matches a complete message header and the data length. The field order depends on the writer.
_MESSAGE_HEADER_PATTERN = re.compile(
    rb"&\0\0\0(?:\x04\0\0\0op=\x02|\t\0\0\0conn=(.{4})|\r\0\0\0time=(.{8})){3}(.{4})",
    re.DOTALL,
)
# How much of the file's end is searched for the index when the bag header is corrupt.
_INDEX_SEARCH_BYTES = 2**23


def read_ros1(path: Path, select_stream: StreamSelector, loss: Loss) -> Iterator[Record]:
    """Yield a ROS 1 bag's messages in stored order, and add unreadable bytes to `loss`."""
    with path.open("rb") as file:
        bag = _Ros1File(file, loss, select_stream, {})
        bag.read_index()
        yield from bag.iter_messages(len(MAGIC))


class _Ros1File(RecordFile):
    """An open ROS 1 bag, or one of its decompressed chunks."""

    def __init__(
        self,
        file: BinaryIO,
        loss: Loss,
        select_stream: StreamSelector,
        connections: dict[bytes, tuple[Stream, bool]],
    ) -> None:
        super().__init__(file, loss)
        self._select_stream, self._connections = select_stream, connections

    def read_index(self) -> None:
        """Register the connections listed in the bag's index, and set `loss.is_truncated`."""
        try:
            (index_position,) = struct.unpack("<Q", self._read_header(len(MAGIC))[0][b"index_pos"])
            # The recorder writes `index_pos` only when it closes the bag.
            self.loss.is_truncated = not 0 < index_position <= self.size
        except PARSE_ERRORS:
            index_position = max(1, self.size - _INDEX_SEARCH_BYTES)
        for position in self.find_matches(_RECORD_START_PATTERN, index_position or self.size):
            with suppress(*PARSE_ERRORS):
                header, start, end = self._read_header(position)
                if header[b"op"] == CONNECTION and self._is_record_boundary(end):
                    self._add_connection(header, start, end)

    def read_until_error(self, position: int) -> Generator[Record, None, int | None]:
        """Yield messages from `position` on; return the first invalid record's offset, if any.

        Adds corrupt chunks and the messages of unknown connections to `loss`.
        """
        while position < self.size:
            messages, length = self._read_consecutive_messages(position)
            try:
                if not length:
                    messages, length = self._read_non_message_record(position)
            except PARSE_ERRORS:
                return position
            yield from messages
            position += length
        return None if position == self.size else position

    def find_next_record(self, position: int) -> int | None:
        """Return the offset of the first plausible record at or after `position`, or None."""
        for candidate in self.find_matches(_RECORD_START_PATTERN, position):
            with suppress(*PARSE_ERRORS):
                header, _, end = self._read_header(candidate)
                if header[b"op"] == CHUNK or (end <= self.size and self._is_record_boundary(end)):
                    return candidate
        return None

    def is_truncated_at(self, position: int) -> bool:
        """Return whether the file ends within the record that starts at `position`."""
        try:
            return self._read_header(position)[2] > self.size
        except PARSE_ERRORS:
            return self.size - position < 4 * HEADER_PEEK_BYTES

    def _read_consecutive_messages(self, position: int) -> tuple[list[Record], int]:
        """Return the consecutive message records at `position`, and the bytes consumed.

        Reads about `READ_BLOCK_BYTES` at most. Adds the messages of unknown connections to `loss`.
        """
        match = _MESSAGE_HEADER_PATTERN.match(self.read_bytes(position, HEADER_PEEK_BYTES))
        size = match.end() + int.from_bytes(match[3], "little") if match else 0
        if not size or not self._is_record_boundary(position + size):
            return [], 0
        block = self.read_bytes(position, max(READ_BLOCK_BYTES, size + HEADER_PEEK_BYTES))
        messages: list[Record] = []
        length = 0
        while match and match[1] and match[2]:
            end = match.end() + int.from_bytes(match[3], "little")
            next_match = _MESSAGE_HEADER_PATTERN.match(block, end)
            seconds, nanoseconds = struct.unpack("<II", match[2])
            if nanoseconds > 10**9 or end > len(block) or (length and not next_match):
                break
            if match[1] in self._connections:
                stream, is_selected = self._connections[match[1]]
                data = block[match.end() : end] if is_selected else None
                messages.append((stream, seconds * 10**9 + nanoseconds, data))
            else:
                self.loss.byte_count += end - length
            match, length = next_match, end
        return messages, length

    def _read_non_message_record(self, position: int) -> tuple[list[Record], int]:
        """Return the messages in the non-message record at `position`, and the bytes consumed.

        Only a compressed chunk has messages; of an uncompressed one, only the header is consumed. A
        connection is registered. Raises one of `PARSE_ERRORS` if the record is invalid.
        """
        header, start, end = self._read_header(position)
        if header[b"op"] == CHUNK and header[b"compression"] == b"none":
            return [], start - position  # its records follow inline
        is_truncated_chunk = header[b"op"] == CHUNK and end > self.size
        if header[b"op"] == MESSAGE or not (is_truncated_chunk or self._is_record_boundary(end)):
            raise ValueError(f"the record at byte {position} is incomplete")
        if header[b"op"] == CONNECTION:
            self._add_connection(header, start, end)
        return self._read_compressed_chunk(header, start, end) if header[
            b"op"
        ] == CHUNK else [], end - position

    def _read_compressed_chunk(self, header: HeaderFields, start: int, end: int) -> list[Record]:
        """Return the messages of the compressed chunk between the file offsets `start` and `end`.

        A corrupt chunk returns none and is added to `loss`, since decompression spreads errors.
        Raises ValueError if `end` is past the file's end and the data doesn't look truncated.
        """
        (size,) = struct.unpack("<I", header[b"size"])
        records = (
            decompress_chunk(header[b"compression"], self.read_bytes(start, end - start), size)
            or b""
        )
        loss = Loss()
        chunk = _Ros1File(io.BytesIO(records), loss, self._select_stream, self._connections)
        messages, error_position = _collect_messages(chunk.read_until_error(0))
        if end > self.size and not 0 < len(records) < size:
            raise ValueError(f"the chunk's end, byte {end}, may be corrupt rather than truncated")
        if end <= self.size and (error_position is not None or len(records) != size):
            self.loss.byte_count += end - start
            return []
        self.loss.byte_count += (
            loss.byte_count * (min(end, self.size) - start) // max(len(records), 1)
        )
        return messages

    def _add_connection(self, header: HeaderFields, start: int, end: int) -> None:
        """Register a connection record's stream, if it is new and its definition is intact."""
        if header[b"conn"] not in self._connections:
            connection_fields = _parse_fields(self.read_bytes(start, end - start))
            definition = connection_fields[b"message_definition"].decode(errors="replace")
            if not is_corrupt_definition(definition):
                topic, name = header[b"topic"].decode(), connection_fields[b"type"].decode()
                stream = Stream(topic, name, "ros1", definition)
                self._connections[header[b"conn"]] = stream, self._select_stream(stream)

    def _read_header(self, position: int) -> tuple[HeaderFields, int, int]:
        """Return the header fields of the record at `position`, and its data's start and end."""
        (length,) = struct.unpack("<H2x", self.read_bytes(position, 4))
        header_bytes, start = self.read_bytes(position + 4, length + 4), position + length + 8
        return (
            _parse_fields(header_bytes[:length]),
            start,
            start + struct.unpack_from("<I", header_bytes, length)[0],
        )

    def _is_record_boundary(self, position: int) -> bool:
        """Return whether a record starts at `position`, or too few bytes remain to tell."""
        header_bytes = self.read_bytes(position, HEADER_PEEK_BYTES)
        return bool(_RECORD_START_PATTERN.match(header_bytes)) or (
            position <= self.size and len(header_bytes) < 25
        )


def _collect_messages(
    generator: Generator[Record, None, int | None],
) -> tuple[list[Record], int | None]:
    """Exhaust `generator`; return the messages that it yields and its return value."""
    messages = []
    while True:
        try:
            messages.append(next(generator))
        except StopIteration as stop:
            return messages, stop.value


def _parse_fields(header: bytes) -> HeaderFields:
    """Return the length-prefixed `name=value` fields in `header` as a dictionary."""
    fields, position = {}, 0
    while position < len(header):
        field, position = read_length_prefixed(header, position)
        name, _, value = field.partition(b"=")
        fields[name] = value
    return fields
