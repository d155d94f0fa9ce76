"""Detects a recording's format, and opens it as a bag, a table or a flight log."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.recordings import ulog
from ood_monitor.recordings.bags.bag import Bag
from ood_monitor.recordings.bags.definitions import Definitions
from ood_monitor.recordings.bags.files import is_bag
from ood_monitor.recordings.tables import parquet
from ood_monitor.recordings.tables.header import TableError, find_header
from ood_monitor.recordings.tables.table import Table
from ood_monitor.recordings.tables.text import read_line_blocks
from ood_monitor.recordings.ulog import FlightLog
from ood_monitor.signals.arrivals import Arrivals

Recording = Bag | Table | FlightLog
# A larger time step at the start of a recording means that the clock had not been set yet.
MAX_INITIAL_STEP_SECONDS = 86_400


@contextmanager
def open_recording(path: Path, definitions: Definitions, rate: float | None) -> Iterator[Recording]:
    """Open `path` with the reader for its format, and convert OS errors to `InputError`.

    `rate`, in Hz, is used for a table whose time column is missing or has an ambiguous unit.
    """
    try:
        if path.exists() and not (path.is_dir() or path.is_file()):
            raise InputError(f"{path} is a pipe or a device; save the recording as a file")
        if is_bag(path):
            yield Bag(path, definitions)
        elif (magic := _read_magic(path)) == ulog.MAGIC:
            yield FlightLog(path)
        else:
            yield (parquet.ParquetTable if magic == parquet.MAGIC else Table)(path, rate)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}") from error


def is_recording(path: Path) -> bool:
    """Return whether a file appears to be a table, a flight log, a bag or a part of a bag."""
    has_recording_name = path.name == "metadata.yaml" or path.suffix.lower() in (
        ".csv",
        ".tsv",
        ".gz",
    )
    if has_recording_name or is_bag(path) or _read_magic(path) in (ulog.MAGIC, parquet.MAGIC):
        return True
    try:
        find_header(next(read_line_blocks(path), []))
    except (TableError, csv.Error):
        return False
    return True


def _read_magic(path: Path) -> bytes:
    """Return the first four bytes of a file."""
    with path.open("rb") as file:
        return file.read(4)


def read_from_start(recording: Recording, channels: Sequence[str]) -> Iterator[Arrivals]:
    """Yield blocks of arrivals of `channels`, with times in seconds since the recording's start.

    Leading arrivals from before the recorder's clock was set are dropped.
    """
    blocks = recording.read_arrivals(channels)
    first_blocks = Arrivals.concatenate(list(islice(blocks, 2)))
    start_index = np.argmax(
        np.abs(np.diff(first_blocks.times, append=np.inf)) < MAX_INITIAL_STEP_SECONDS
    )
    origin = first_blocks.times[start_index]
    for block in chain(
        [
            first_blocks.select_rows(np.arange(start_index, len(first_blocks.times)))
            if start_index
            else first_blocks
        ],
        blocks,
    ):
        yield replace(block, times=block.times - origin)
