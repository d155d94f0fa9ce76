"""Writes self-contained HTML reports: no scripts, no external resources, and all text escaped."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ood_monitor.evaluation import plots, summary
from ood_monitor.evaluation.description import describe_model
from ood_monitor.evaluation.metrics import DetectionMetrics, pool_metrics
from ood_monitor.evaluation.replay import ReplayResult
from ood_monitor.model import Model
from ood_monitor.protocol.alarm import WARNING_SCORE
from ood_monitor.utils.files import write_atomically
from ood_monitor.utils.progress import track_progress

# More plots than these slow a browser down. Events that aren't plotted are still listed.
MAX_PLOTTED_RECORDING_COUNT = 100
MAX_PLOTTED_EXCERPT_COUNT = 60
# The calibration report lists blocks that score at least this multiple of the median block.
OUTLIER_MEDIAN_RATIO = 1.5


def write_replay_report(
    model: Model, results: Sequence[tuple[ReplayResult, DetectionMetrics | None]], path: Path
) -> None:
    """Write an HTML page to `path`, with a section for each traced replay and its metrics."""
    alarmed_first = sorted(range(len(results)), key=lambda index: not results[index][0].alarms)
    plotted_indices = set(alarmed_first[:MAX_PLOTTED_RECORDING_COUNT])
    alarmed_count = sum(bool(replay.alarms) for replay, _ in results)
    excerpts_per_recording = max(MAX_PLOTTED_EXCERPT_COUNT // max(alarmed_count, 1), 1)
    sections = [
        _build_section(replay, metrics, index in plotted_indices, excerpts_per_recording)
        for index, (replay, metrics) in enumerate(track_progress(results, "report", len(results)))
    ]
    all_metrics = [metrics for _, metrics in results if metrics]
    total = pool_metrics(all_metrics) if all_metrics else None
    commands = list(zip(plots.COMMAND_COLORS, model.profile.command, strict=False))
    _write_page("replay.html", model, path, sections=sections, total=total, commands=commands)


def write_calibration_report(model: Model, path: Path) -> None:
    """Write an HTML page to `path`, with each held-out block's score and a list of the outliers."""
    calibration, recordings = model.detection.calibration, model.provenance["recordings"]
    assert calibration.block_spans is not None, "a model of format 1 stores no block spans"
    block_scores = calibration.held_out_scores.max(axis=1)
    min_outlier_score = min(
        OUTLIER_MEDIAN_RATIO * np.median(block_scores), WARNING_SCORE, block_scores.max()
    )
    outliers = [
        (
            index + 1,
            recordings[int(run_index)]["name"],
            start,
            end,
            calibration.detector_names[calibration.held_out_scores[index].argmax()],
            block_scores[index],
        )
        for index, (run_index, start, end) in enumerate(calibration.block_spans)
        if block_scores[index] >= min_outlier_score
    ]
    outliers.sort(key=lambda block: -block[-1])
    plot = plots.plot_block_peaks(block_scores)
    _write_page(
        "calibration.html", model, path, calibration=calibration, plot=plot, outliers=outliers
    )


def _build_section(
    replay: ReplayResult, metrics: DetectionMetrics | None, with_plots: bool, max_excerpt_count: int
) -> dict[str, Any]:
    """Return the template variables for one recording's section of the replay report."""
    section: dict[str, Any] = {
        "replay": replay,
        "metrics": metrics,
        "headline": summary.format_headline(replay),
        "events": summary.list_events(replay),
        "plot": None,
        "excerpts": [],
    }
    if with_plots and replay.sample_count and replay.trace:
        faults = metrics.faults if metrics else []
        section["plot"] = plots.plot_scores(replay, replay.trace, faults)
        section["excerpts"] = [
            (
                excerpt.alarm,
                plots.plot_signal(excerpt),
                excerpt.commands.size and plots.plot_commands(excerpt),
            )
            for excerpt in replay.trace.excerpts[:max_excerpt_count]
        ]
    return section


def _write_page(template_name: str, model: Model, path: Path, **variables: Any) -> None:
    """Render the template with `variables` and the model's description, atomically to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template_name).render(
        description=describe_model(model), **variables
    )
    with write_atomically(path) as temporary_path:
        # A recording's file name may not be valid Unicode.
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
