"""Decompresses the chunks of MCAP files and ROS 1 bags."""

import bz2
from typing import Any

import lz4.frame

from ood_monitor.recordings.bags.records import MAX_RECORD_BYTES, PARSE_ERRORS, zstd

_DECOMPRESSORS: dict[bytes, Any] = {
    b"zstd": zstd.ZstdDecompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"bz2": bz2.BZ2Decompressor,
}


def decompress_chunk(compression: bytes, data: bytes, expected_size: int) -> bytes | None:
    """Return the decompressed `data`, or None if it is corrupt.

    The result is shorter than `expected_size` bytes if `data` is truncated.
    """
    try:
        # Allowing one extra byte makes the decompressor reach and verify its checksum.
        return bytes(
            _DECOMPRESSORS[compression]().decompress(data, min(expected_size + 1, MAX_RECORD_BYTES))
        )
    except (*PARSE_ERRORS, OSError):  # bz2 raises OSError on corrupt data
        return None
