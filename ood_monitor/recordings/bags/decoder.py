"""Decodes channels from batches of serialized messages of one stream."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ood_monitor.profile.channels import expand_type_name
from ood_monitor.recordings.bags.definitions import Definitions, UndecodableError
from ood_monitor.recordings.bags.layout import ByteArray, Layout
from ood_monitor.recordings.bags.records import PARSE_ERRORS, ZSTD_MAGIC, Stream, zstd
from ood_monitor.signals.arrivals import IndexArray
from ood_monitor.signals.fields import FieldReader
from ood_monitor.signals.samples import FloatArray

# Bounds the layout cache, since variable-length fields can give every message its own layout.
MAX_CACHED_LAYOUT_COUNT = 256
# If this many messages fail before any has been decoded, the definition is wrong, not the data.
MAX_INITIAL_FAILURE_COUNT = 8
_STAMP_PATHS = ("header/stamp/sec", "header/stamp/nanosec")
# Messages with one layout: (message indices, channel indices, values of shape (messages, channels),
# stamps in seconds).
MessageGroup = tuple[IndexArray, IndexArray, FloatArray, FloatArray]


class Decoder:
    """Decodes the fields in `paths`, which maps channel indices to field paths.

    Corrupt messages are skipped, and counted in `skipped_count` and `skipped_bytes`. Raises
    `UndecodableError` if the type has no definition or the messages do not match it.
    """

    def __init__(self, stream: Stream, definitions: Definitions, paths: Mapping[int, str]) -> None:
        self._stream, self._paths = stream, paths
        self.skipped_count = self.skipped_bytes = 0
        self._types, self.definition = definitions.resolve_types(stream)
        self._layouts_by_size: dict[int, list[Layout]] = defaultdict(list)
        self._channel_addresses: dict[Layout, dict[int, int]] = {}
        self._stamp_addresses: dict[Layout, Sequence[int]] = {}

    def decode(self, messages: Sequence[bytes]) -> Iterator[MessageGroup]:
        """Yield the channel values and stamps of `messages`, in one group per layout."""
        for indices, layout, rows in self.group_by_layout(messages):
            channel_addresses = self._channel_addresses[layout]
            values = layout.read_values(rows, [*channel_addresses.values()])
            stamps = np.zeros(len(indices))
            if stamp_addresses := self._stamp_addresses[layout]:
                seconds, nanoseconds = layout.read_values(rows, stamp_addresses).T
                stamps = seconds + nanoseconds / 1e9
            yield indices, np.array([*channel_addresses], dtype=np.int64), values, stamps

    def decode_strings(self, messages: Sequence[bytes]) -> Iterator[tuple[int, str]]:
        """Yield the index and text of each message, for a type whose only field is a string."""
        # Skip the 4-byte length prefix, and CDR's 4-byte header.
        start = 8 if self._stream.encoding == "cdr" else 4
        for indices, _, rows in self.group_by_layout(messages):
            for index, row in zip(indices.tolist(), rows, strict=True):
                yield index, row[start:].tobytes().partition(b"\0")[0].decode(errors="replace")

    def group_by_layout(
        self, messages: Sequence[bytes]
    ) -> Iterator[tuple[IndexArray, Layout, ByteArray]]:
        """Yield the indices, layout and bytes (messages, size) of each same-layout group.

        Decompresses zstd messages. Adds corrupt ones to `skipped_count` and `skipped_bytes`, or
        raises `UndecodableError` if the stream's first messages all fail to parse.
        """
        stored_messages = messages
        if self._stream.encoding == "cdr" and ZSTD_MAGIC in (messages[0][:4], messages[-1][:4]):
            messages = [_decompress_message(message) for message in messages]
        lengths = np.fromiter(map(len, messages), np.int64, len(messages))
        for length in dict.fromkeys(lengths.tolist()):
            indices = np.flatnonzero(lengths == length)
            joined = b"".join([messages[index] for index in indices.tolist()])
            rows = np.frombuffer(joined, np.uint8).reshape(len(indices), length)
            while len(indices):
                try:
                    layout = self._find_or_parse_layout(rows[:1])
                except UndecodableError:
                    self.skipped_count += 1
                    max_failure_count = min(MAX_INITIAL_FAILURE_COUNT, len(messages))
                    if not self._channel_addresses and self.skipped_count >= max_failure_count:
                        self.skipped_count = self.skipped_bytes = 0
                        raise
                    self.skipped_bytes += max(1, len(stored_messages[indices[0]]))
                    indices, rows = indices[1:], rows[1:]
                    continue
                is_match = layout.match_messages(rows)
                yield indices[is_match], layout, rows if is_match.all() else rows[is_match]
                indices, rows = indices[~is_match], rows[~is_match]

    def _find_or_parse_layout(self, row: ByteArray) -> Layout:
        """Return the layout of one message of shape (1, size), parsing it if it is not cached.

        Caches a new layout with its channel and stamp addresses. Raises `UndecodableError` if `row`
        does not match the type's definition.
        """
        for layout in self._layouts_by_size[row.size]:
            if layout.match_messages(row)[0]:
                return layout
        type_name = expand_type_name(self._stream.type)
        layout = Layout(row.tobytes(), type_name, self._types, self._stream.encoding)
        if len(self._channel_addresses) >= MAX_CACHED_LAYOUT_COUNT:
            self._layouts_by_size.clear()
            self._channel_addresses.clear()
            self._stamp_addresses.clear()
        addresses = FieldReader([*self._paths.values()])(layout.address_tree)
        channel_addresses = zip(self._paths, addresses, strict=True)
        self._channel_addresses[layout] = {
            channel: address for channel, address in channel_addresses if address is not None
        }
        stamp_addresses = FieldReader(_STAMP_PATHS)(layout.address_tree)
        has_stamp = self._channel_addresses[layout] and None not in stamp_addresses
        self._stamp_addresses[layout] = stamp_addresses if has_stamp else ()
        self._layouts_by_size[row.size].append(layout)
        return layout


def _decompress_message(message: bytes) -> bytes:
    """Return a zstd-compressed message's bytes, or no bytes if it is corrupt."""
    try:
        return bytes(zstd.decompress(message))
    except PARSE_ERRORS:
        return b""  # matches no definition, so the message is skipped
