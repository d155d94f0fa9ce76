"""Reads the healthy runs that `train` and `accept` learn from."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ood_monitor.profile import Profile
    from ood_monitor.signals.samples import Samples


def add_labels_option(parser: argparse.ArgumentParser) -> None:
    """Add `--labels`, a file of faulty time spans to exclude from the recordings."""
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="spans to leave out: a CSV file with the columns recording, onset and optionally end",
    )


def read_healthy_runs(
    paths: Sequence[Path], profile: Profile, labels_path: Path | None
) -> dict[Path, Samples]:
    """Return the samples of each distinct recording, without the fault spans in `labels_path`."""
    from ood_monitor.evaluation.labels import read_labels, remove_fault_spans
    from ood_monitor.recordings import read_samples
    from ood_monitor.utils.progress import track_progress

    # A recording given twice would be both fitted on and held out.
    paths = list({path.resolve(): path for path in paths}.values())
    names = [str(path) for path in paths]
    faults = read_labels(labels_path, names) if labels_path else [[]] * len(paths)
    return {
        path: remove_fault_spans(read_samples(path, profile), spans, path)
        for path, spans in zip(track_progress(paths, "reading"), faults, strict=True)
    }
