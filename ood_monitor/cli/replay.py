"""Show what would have alarmed in recordings, when and why."""

import argparse
import json
import sys
from pathlib import Path

from ood_monitor.cli.outputs import HTML_FILE, check_outputs
from ood_monitor.errors import InputError
from ood_monitor.utils.extras import require_extra

EXAMPLES = """\
  ood-monitor replay robot.model bags/*
  ood-monitor replay robot.model bags/crash --report crash.html
  ood-monitor replay robot.model bags/* --labels faults.csv
  ood-monitor replay robot.model fleet/* --json --jobs 8 > results.jsonl"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor replay` to `parser`."""
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("recordings", nargs="+", metavar="RECORDING", help="bags or tables")
    parser.add_argument("--json", action="store_true", help="print one JSON line per recording")
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="write a self-contained page with plots"
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="a CSV file with the columns recording, onset and optionally end, in seconds; "
        "adds delays, misses and false alarms per hour",
    )
    parser.add_argument("--profile", type=Path, help="try other timeouts or command limits")
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="processes to use; -1 is one per core"
    )
    parser.add_argument("--dask", metavar="ADDRESS", help="use this Dask scheduler's workers")


def run_subcommand(options: argparse.Namespace) -> int:
    """Replay the recordings and print their alarms. Return 1 if any has an error, else 0.

    Also prints metrics with `--labels`, and writes an HTML page with `--report`.
    """
    _check_options(options)
    from tqdm import tqdm

    from ood_monitor.evaluation.labels import read_labels
    from ood_monitor.evaluation.metrics import evaluate_replay, pool_metrics
    from ood_monitor.evaluation.parallel_replay import replay_on_cluster, replay_on_cores
    from ood_monitor.evaluation.summary import format_replay_json, format_replay_text
    from ood_monitor.model import apply_profile, load_model
    from ood_monitor.profile import load_profile
    from ood_monitor.utils.progress import track_progress

    model, recordings, needs_traces = (
        load_model(options.model),
        options.recordings,
        bool(options.report),
    )
    if options.profile:
        model = apply_profile(model, load_profile(options.profile))
    if muted := model.profile.detection.mute:
        print(f"ood-monitor: muted: {', '.join(muted)}", file=sys.stderr)
    labels = read_labels(options.labels, recordings) if options.labels else None
    if options.dask:
        replays = replay_on_cluster(model, recordings, options.dask, needs_traces)
    else:
        replays = replay_on_cores(model, recordings, options.jobs, needs_traces)
    report_entries, all_metrics, has_error = [], [], False
    for index, replay in enumerate(track_progress(replays, "replay", len(recordings))):
        metrics = None
        if labels and not replay.error:
            try:
                all_metrics.append(metrics := evaluate_replay(replay, labels[index]))
            except InputError as error:
                replay.error = str(error)
        if options.json:
            tqdm.write(json.dumps(format_replay_json(replay, metrics)))
        elif replay.sample_count:
            tqdm.write(format_replay_text(replay, metrics))
        sys.stdout.flush()
        if replay.error:
            has_error = True
            tqdm.write(f"ood-monitor: {replay.error}", file=sys.stderr)
        if needs_traces:
            report_entries.append((replay, metrics))
    if len(all_metrics) > 1:
        print(
            f"In all, {pool_metrics(all_metrics)}", file=sys.stderr if options.json else sys.stdout
        )
    # Don't overwrite an earlier report with one that has only errors.
    if any(replay.sample_count for replay, _ in report_entries):
        from ood_monitor.evaluation.report import write_replay_report

        write_replay_report(model, report_entries, options.report)
    return int(has_error)


def _check_options(options: argparse.Namespace) -> None:
    """Raise InputError for invalid options that would otherwise fail only after the replay."""
    if options.jobs < 1 and options.jobs != -1:
        raise InputError(f"--jobs must be 1 or more, or -1 for one per core, not {options.jobs}")
    if options.report:
        require_extra("report", "matplotlib", "jinja2")
        inputs = [options.model, options.labels, options.profile, *map(Path, options.recordings)]
        check_outputs([(options.report, HTML_FILE)], filter(None, inputs))
