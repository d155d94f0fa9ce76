"""Parses a buffer of consecutive MCAP schema, channel and message records."""

import struct

from ood_monitor.recordings.bags.records import (
    PARSE_ERRORS,
    Record,
    Stream,
    StreamSelector,
    is_corrupt_definition,
    read_length_prefixed,
)

# Record opcodes.
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, DATA_END = 2, 3, 4, 5, 6, 15
# Every record starts with its opcode and the length of its body.
PREFIX = struct.Struct("<BQ")
MESSAGE_HEADER = struct.Struct("<H4xQ8x")
# The length that a writer leaves in a chunk until it closes it.
UNCLOSED_CHUNK_LENGTH = 2**64 - 1
UNBOUNDED_TIME_RANGE = (0, 2**64)
_RESERVED_OPCODES = range(DATA_END + 1, 128)
# No real record is this long, and eight random bytes almost always give a larger length.
_MAX_PLAUSIBLE_LENGTH = 2**36


def is_plausible_prefix(opcode: int, size: int) -> bool:
    """Return whether a record could have this opcode and length in bytes."""
    return opcode > 0 and (
        size < _MAX_PLAUSIBLE_LENGTH or (opcode, size) == (CHUNK, UNCLOSED_CHUNK_LENGTH)
    )


class McapRecordParser:
    """Parses records, and keeps the first intact copy of each schema and channel.

    `channels` maps a channel ID to its stream and whether that stream is selected.
    """

    def __init__(self, select_stream: StreamSelector) -> None:
        self.channels: dict[int, tuple[Stream, bool]] = {}
        self._select_stream = select_stream
        self._schemas = {0: ("", "")}

    def parse_records(
        self, records: bytes, is_last: bool, time_range: tuple[int, int] = UNBOUNDED_TIME_RANGE
    ) -> tuple[list[Record], int, int]:
        """Return the messages in `records`, the bytes consumed, and the unknown bytes among them.

        Also registers schemas and channels. Unknown bytes are records with an unknown channel or
        opcode. Parsing stops at a chunk, the data section's end, a message outside `time_range`
        (nanoseconds), or a record that no plausible prefix follows. With `is_last`, the final
        record needs no successor.
        """
        messages: list[Record] = []
        position, unknown_bytes, buffer_size, (earliest, latest) = 0, 0, len(records), time_range
        # The loop runs once per message, so it avoids attribute lookups and function calls.
        unpack_prefix, unpack_message_header = PREFIX.unpack_from, MESSAGE_HEADER.unpack_from
        channels, prefix_size, message_header_size = self.channels, PREFIX.size, MESSAGE_HEADER.size
        try:
            next_prefix = unpack_prefix(records)
            while position < buffer_size:
                opcode, size = next_prefix
                start = position + prefix_size
                end = start + size
                if end + prefix_size <= buffer_size:
                    next_prefix = unpack_prefix(records, end)
                    if not (
                        next_prefix[0] and next_prefix[1] < _MAX_PLAUSIBLE_LENGTH
                    ) and not is_plausible_prefix(*next_prefix):
                        break
                elif is_last and end <= buffer_size:
                    next_prefix = (0, 0)
                else:
                    break
                if opcode == MESSAGE:
                    channel_id, time = unpack_message_header(records, start)
                    if size < message_header_size or not earliest <= time <= latest:
                        break
                    if channel_id in channels:
                        stream, is_selected = channels[channel_id]
                        data = records[start + message_header_size : end] if is_selected else None
                        messages.append((stream, time, data))
                    else:
                        unknown_bytes += end - position
                elif opcode == SCHEMA:
                    self._add_schema(records[start:end])
                elif opcode == CHANNEL:
                    self._add_channel(records[start:end])
                elif opcode in (0, CHUNK, DATA_END, FOOTER):
                    break
                elif opcode in _RESERVED_OPCODES:
                    unknown_bytes += end - position
                position = end
        except PARSE_ERRORS:
            pass
        return messages, position, unknown_bytes

    def _add_schema(self, record: bytes) -> None:
        """Parse a schema record's body, and store it unless it is corrupt or already known."""
        type_name, position = read_length_prefixed(record, 2)
        encoding, position = read_length_prefixed(record, position)
        definition = read_length_prefixed(record, position)[0].decode(errors="replace")
        if not (encoding.startswith(b"ros") and is_corrupt_definition(definition)):
            (schema_id,) = struct.unpack_from("<H", record)
            self._schemas.setdefault(schema_id, (type_name.decode(), definition))

    def _add_channel(self, record: bytes) -> None:
        """Parse a channel record's body, and register its stream if it is new and has a schema."""
        channel_id, schema_id = struct.unpack_from("<HH", record)
        if channel_id not in self.channels and schema_id in self._schemas:
            topic, position = read_length_prefixed(record, 4)
            type_name, definition = self._schemas[schema_id]
            stream = Stream(
                topic.decode(),
                type_name,
                read_length_prefixed(record, position)[0].decode(),
                definition,
            )
            self.channels[channel_id] = stream, self._select_stream(stream)
