"""Reads a label file: a CSV table of the times of faults in recordings."""

import csv
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.signals.samples import Samples

SEPARATORS = ("\t", ";", ",")
COLUMN_ALIASES = {"file": "recording", "start": "onset"}
# The file is read whole, and a larger one is probably a recording that was given by mistake.
MAX_FILE_BYTES = 16 * 2**20


class LabeledFault(NamedTuple):
    """A fault's time span, in seconds from the recording's start."""

    onset: float
    end: float = math.inf


def read_labels(path: Path, recordings: Sequence[str]) -> list[list[LabeledFault]]:
    """Return the sorted faults of each of `recordings`, from the label file at `path`.

    A recording with no row, or with an empty onset, is healthy. A row can name its recording by any
    unambiguous tail of its path.
    """
    faults_by_label: dict[str, set[LabeledFault]] = {}
    for name, fault in _read_rows(path):
        faults_by_label.setdefault(name, set()).update([fault] if fault else [])
    resolved_paths = [Path(recording).resolve() for recording in recordings]
    paths_by_name: dict[str, set[Path]] = {}
    for recording, resolved_path in zip(recordings, resolved_paths, strict=True):
        absolute_path = Path(os.path.abspath(recording))  # noqa: PTH100 (keeps symlinks)
        for name in _iter_path_tails(absolute_path):
            paths_by_name.setdefault(name, set()).add(resolved_path)
    faults_by_path: dict[Path, set[LabeledFault]] = {}
    unmatched_labels = []
    for name, faults in faults_by_label.items():
        exact_matches = {
            (directory / name).resolve() for directory in (path.parent, Path())
        }.intersection(resolved_paths)
        matches = exact_matches or paths_by_name.get(str(PurePath(name)), set())
        if len(matches) > 1:
            first, second, *_ = sorted(matches)
            raise InputError(f"{path}: {name} could be {first} or {second}; give more of its path")
        if matches:
            faults_by_path.setdefault(matches.pop(), set()).update(faults)
        else:
            unmatched_labels.append(name)
    unlabeled_recordings = [
        name
        for name, resolved_path in zip(recordings, resolved_paths, strict=True)
        if resolved_path not in faults_by_path
    ]
    # A misspelled name would otherwise turn a detected fault into a false alarm.
    if unmatched_labels and unlabeled_recordings:
        raise InputError(
            f"{path} has no row for {unlabeled_recordings[0]}, "
            f"and its {unmatched_labels[0]} matches no recording: "
            "correct the name, or add a row with an empty onset for a healthy recording"
        )
    return [sorted(faults_by_path.get(resolved_path, ())) for resolved_path in resolved_paths]


def remove_fault_spans(run: Samples, faults: Sequence[LabeledFault], path: Path) -> Samples:
    """Return `run` without the samples during `faults`; `path` names the run in an error."""
    is_faulty = np.zeros(len(run), bool)
    for onset, end in faults:
        if onset > run.time.max():
            raise InputError(
                f"{path} ends at {run.time.max():.4g} s, before the span at {onset:g} s"
            )
        is_faulty |= (onset <= run.time) & (run.time <= end)
    return run.remove_rows(is_faulty)


def _iter_path_tails(path: Path) -> Iterator[str]:
    """Yield each trailing part of `path`, with and without its file extension."""
    for start in range(1, len(path.parts)):
        tail = PurePath(*path.parts[start:])
        yield from (str(tail), str(tail.with_suffix("")))


def _read_rows(path: Path) -> Iterator[tuple[str, LabeledFault | None]]:
    """Yield each row's recording name and fault (None if healthy) from the label file at `path`.

    The header and the separator are detected. Raises InputError for an invalid file.
    """
    lines = _read_lines(path)
    for line_index, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = (cell.strip('" ').lower() for cell in line.split(separator))
            header = [COLUMN_ALIASES.get(cell, cell) for cell in cells]
            if header.count("recording") == header.count("onset") == 1:
                yield from _parse_rows(path, lines, line_index + 1, header, separator)
                return
    raise InputError(f"{path} needs a header with the columns `recording` and `onset`, once each")


def _read_lines(path: Path) -> list[str]:
    """Return the label file's lines, or raise InputError if it is unreadable or too large."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the {MAX_FILE_BYTES >> 20} MiB limit for labels")
        return path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"can't read the labels {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8 CSV") from error


def _parse_rows(
    path: Path, lines: list[str], first_line_index: int, header: list[str], separator: str
) -> Iterator[tuple[str, LabeledFault | None]]:
    """Yield the recording name and fault of each non-blank line from `first_line_index` on."""
    reader = csv.reader(lines[first_line_index:], delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            row = dict(zip(header, map(str.strip, cells), strict=False))
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header")
            if row.get("recording"):
                # Raises ValueError for an invalid path, such as one with a null byte.
                Path(row["recording"]).resolve()
                yield row["recording"], _parse_fault(row.get("onset", ""), row.get("end", ""))
            elif any(row.values()):
                raise ValueError("it names no recording")
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {first_line_index + reader.line_num}: {error}") from error


def _parse_fault(onset: str, end: str) -> LabeledFault | None:
    """Return the fault that a row's `onset` and `end` cells give, or None if both are empty."""
    if not onset and not end:
        return None
    fault = LabeledFault(_parse_seconds(onset), _parse_seconds(end) if end else math.inf)
    if fault.end < fault.onset:
        raise ValueError(f"the fault ends at {end}, before its onset at {onset}")
    return fault


def _parse_seconds(cell: str) -> float:
    """Return `cell` as finite, non-negative seconds; a decimal comma is accepted."""
    try:
        seconds = float(cell.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{cell!r} is not a number of seconds from the recording's start")
    return seconds
