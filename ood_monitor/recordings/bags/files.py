"""Finds the data files of a bag, which may be split or compressed, and selects their readers."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ood_monitor.errors import InputError
from ood_monitor.recordings.bags import mcap, ros1, sqlite
from ood_monitor.recordings.bags.records import (
    ZSTD_MAGIC,
    ContainerReader,
    Loss,
    Record,
    StreamSelector,
)
from ood_monitor.recordings.bags.zstd_file import read_zstd

_DATA_FILE_PATTERN = re.compile(r"(.+\.(?:mcap|db3|bag))(?:\.zstd?|\.active)?", re.IGNORECASE)
_AUXILIARY_FILE_PATTERN = re.compile(
    r"metadata\.yaml|.+\.db3-(wal|shm|journal)|.+\.msg", re.IGNORECASE
)


def is_bag(path: Path) -> bool:
    """Return whether `path` is a directory, or a file with a bag's extension or magic bytes."""
    return path.is_dir() or bool(_DATA_FILE_PATTERN.fullmatch(path.name) or _select_reader(path))


def would_join_bag(path: Path) -> bool:
    """Return whether a file created at `path` would be read as part of a bag in its directory."""
    if not (
        _DATA_FILE_PATTERN.fullmatch(path.name) or _AUXILIARY_FILE_PATTERN.fullmatch(path.name)
    ):
        return False
    sibling_names = {file.name for file in path.parent.glob("*")} - {path.name}
    return "metadata.yaml" in sibling_names or any(map(_DATA_FILE_PATTERN.fullmatch, sibling_names))


def list_bag_files(path: Path) -> list[Path]:
    """Return a bag's data files in recorded order.

    metadata.yaml is not used, since it is missing after a power loss.
    """
    if not path.is_dir():
        return [path]
    files_by_name: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        # Playing a compressed bag leaves a decompressed copy of each file. Use only one of them.
        if (match := _DATA_FILE_PATTERN.fullmatch(file.name)) and not file.name.startswith("."):
            files_by_name[match[1]] = file
    if not files_by_name:
        raise InputError(f"{path} has no .mcap, .db3 or .bag file; name each recording in it")
    return [files_by_name[name] for name in sorted(files_by_name, key=_get_natural_sort_key)]


def read_bag_file(path: Path, select_stream: StreamSelector, loss: Loss) -> Iterator[Record]:
    """Yield one data file's messages in stored order, and add unreadable bytes to `loss`.

    `select_stream` is called for each stream; the messages of those it rejects carry no data.
    """
    if reader := _select_reader(path):
        return reader(path, select_stream, loss)
    loss.byte_count, loss.is_truncated = path.stat().st_size, not path.stat().st_size
    return iter(())


def _select_reader(path: Path) -> ContainerReader | None:
    """Return the reader for a file's format, by magic bytes or else by extension, or None."""
    readers: list[tuple[bytes, str, ContainerReader]] = [
        (mcap.MAGIC, ".mcap", mcap.read_mcap),
        (sqlite.MAGIC, ".db3", sqlite.read_sqlite),
        (ros1.MAGIC, ".bag", ros1.read_ros1),
        (ZSTD_MAGIC, ".zstd", partial(read_zstd, read_bag_file)),
    ]
    with path.open("rb") as file:
        leading_bytes = file.read(16)
    by_magic = [read for magic, _, read in readers if leading_bytes.startswith(magic)]
    # Fall back on the extension, since the magic bytes may be corrupt.
    name = path.name.lower().removesuffix(".active")
    by_name = [read for _, suffix, read in readers if leading_bytes and name.endswith(suffix)]
    return next(iter(by_magic + by_name), None)


def _get_natural_sort_key(name: str) -> list[str]:
    """Return a key that sorts embedded numbers by value: `run_2` before `run_10`."""
    return [token.zfill(20) if token.isdecimal() else token for token in re.split(r"(\d+)", name)]
