"""Reads a bag file that is compressed as a whole with zstd.

Compressed data refers back to earlier bytes, so everything after a corruption is discarded.
"""

import io
import math
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

from ood_monitor.recordings.bags.records import (
    PARSE_ERRORS,
    ContainerReader,
    Loss,
    Record,
    StreamSelector,
    zstd,
)

# The maximum decompressed size of a zstd block.
_ZSTD_BLOCK_BYTES = 2**17
# More messages than one block can contain; bounds the buffer when payloads are not read.
_MAX_BUFFERED_MESSAGE_COUNT = 4096
# The bit of the frame header descriptor that indicates a content checksum.
_CHECKSUM_FLAG = 4


def read_zstd(
    read_container: ContainerReader, path: Path, select_stream: StreamSelector, loss: Loss
) -> Iterator[Record]:
    """Decompress `path` to a temporary file, and yield the messages that `read_container` finds.

    Unreadable data is added to `loss`, scaled to compressed bytes.
    """
    with tempfile.TemporaryDirectory() as directory:
        output_path, inner_loss = Path(directory, f"part{Path(path.stem).suffix}"), Loss()
        is_verified = _decompress_file(path, output_path, loss)
        records, kept_fraction = read_container(output_path, select_stream, inner_loss), 1.0
        if is_verified:
            yield from records
        else:
            kept_fraction = yield from _iter_until_corruption(records, inner_loss)
        kept_fraction *= 1 - inner_loss.byte_count / max(output_path.stat().st_size, 1)
        # Output that was cut off at a corruption always looks truncated; don't report both.
        loss.is_truncated |= inner_loss.is_truncated and not loss.byte_count
        loss.byte_count += math.ceil((1 - kept_fraction) * (path.stat().st_size - loss.byte_count))


def _decompress_file(path: Path, output_path: Path, loss: Loss) -> bool:
    """Decompress `path` to `output_path`, and return whether a checksum verified the output.

    Keeps only the output before any corruption, and records corruption or truncation in `loss`.
    """
    with _SmallReadFile(path) as raw, zstd.open(raw) as source, output_path.open("wb") as target:
        flags = int.from_bytes(raw.read(5)[4:], "little")
        raw.seek(0)
        try:
            while block := source.read1(_ZSTD_BLOCK_BYTES):
                target.write(block)
            return bool(flags & _CHECKSUM_FLAG)
        except EOFError:
            loss.is_truncated = True
        except PARSE_ERRORS as error:
            # Corruption may be detected one block late. A checksum error gives no position.
            written_bytes = target.tell()
            kept_bytes = (
                0 if "checksum" in str(error) else max(0, written_bytes - _ZSTD_BLOCK_BYTES)
            )
            target.truncate(kept_bytes)
            loss.byte_count += max(
                1, path.stat().st_size - raw.tell() * kept_bytes // max(written_bytes, 1)
            )
    return False


def _iter_until_corruption(records: Iterator[Record], loss: Loss) -> Generator[Record, None, float]:
    """Yield `records` until one block before the first corruption; return the fraction yielded.

    Corruption shows as a nonzero `loss.byte_count`, which the reader of `records` updates. A block
    is about `_ZSTD_BLOCK_BYTES` of messages.
    """
    previous_block: list[Record] = []
    current_block: list[Record] = []
    block_bytes = yielded_count = 0
    for record in records:
        current_block.append(record)
        block_bytes += len(record[2] or b"")
        if loss.byte_count:
            break
        if block_bytes > _ZSTD_BLOCK_BYTES or len(current_block) == _MAX_BUFFERED_MESSAGE_COUNT:
            yield from previous_block
            yielded_count += len(previous_block)
            previous_block, current_block, block_bytes = current_block, [], 0
    else:
        if loss.is_truncated or not loss.byte_count:
            yield from previous_block + current_block
            return 1
    dropped_count = len(previous_block) + len(current_block) + sum(1 for _ in records)
    return yielded_count / max(1, yielded_count + dropped_count)


class _SmallReadFile(io.FileIO):
    """A file with capped reads, so that `tell` stays close to the decompressor's position."""

    def read(self, size: int | None = -1, /) -> bytes:
        """Read and return at most `min(size, 16 KiB)` bytes. A negative `size` reads to the end."""
        return super().read(min(size or 0, 2**14))
