"""Show what a running gate is doing, and whether its model is ready to arm."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from ood_monitor.cli.gate_connection import add_namespace_option, connect_to_gate, format_event
from ood_monitor.errors import InputError

EXAMPLES = """\
  ood-monitor status
  ood-monitor status --watch --namespace /robot2"""

CLEAR_SCREEN = "\x1b[H\x1b[J"
# The refresh period of `--watch`.
WATCH_PERIOD_SECONDS = 0.5
# Only the highest detector scores are shown, so that they fit on one line.
MAX_DISPLAYED_SCORE_COUNT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor status` to `parser`."""
    parser.add_argument("--watch", action="store_true", help="keep it live until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print one JSON line each time")
    add_namespace_option(parser)


def run_subcommand(options: argparse.Namespace) -> int:
    """Print the running gate's status, repeatedly with `--watch`, and return 0."""
    with connect_to_gate(options) as client:
        from ood_monitor.ros.topics import STATUS

        def fetch_status_text() -> str:
            """Query both nodes, and return their merged status as JSON or as lines of text."""
            status, monitor_status = client.query_gate(STATUS), client.query_monitor()
            status["scores"] = monitor_status and monitor_status["scores"]
            muted_by_monitor = monitor_status["muted"] if monitor_status else ()
            status["muted"] = sorted({*status["muted"], *muted_by_monitor})
            return json.dumps(status) if options.json else "\n".join(_format_status_lines(status))

        prefix = CLEAR_SCREEN if options.watch and not options.json and sys.stdout.isatty() else ""
        print(prefix + fetch_status_text(), flush=True)
        while options.watch:
            time.sleep(WATCH_PERIOD_SECONDS)
            try:
                print(prefix + fetch_status_text(), flush=True)
            except InputError as error:  # The gate may be restarting.
                print(f"{prefix}ood-monitor: {error}", file=sys.stderr)
    return 0


def _format_status_lines(status: dict[str, Any]) -> Iterator[str]:
    """Yield the labeled lines of text that `ood-monitor status` prints for `status`."""
    shadow_suffix = ", in shadow" if status["shadow"] else ""
    yield f"mode      {status['mode']}{shadow_suffix}: {status['cause']}"
    yield from (f"standing  {cause}" for cause in status["standing"] if cause != status["cause"])
    for name, topic in status["topics"].items():
        age = "no message yet" if topic["age"] is None else f"{topic['age']:.2f} s old"
        yield f"topic     {name}: {topic['rate']:.1f} Hz, {age}"
    yield f"scores    {_format_scores(status['scores'])}"
    margin = status["veto_margin"]
    yield f"veto      {'none' if margin is None else f'margin {margin:.2f} (it steps in below 0)'}"
    if status["commands"]:
        counts = (f"{count:,} {outcome}" for outcome, count in status["commands"].items())
        yield f"commands  {', '.join(counts)}"
    if status["muted"]:
        yield f"muted     {', '.join(status['muted'])}"
    yield f"model     {status['model'][:12]}. {status['verdict']}"
    yield from (f"event     {format_event(event)}" for event in status["events"])


def _format_scores(scores: dict[str, float] | None) -> str:
    """Return the highest detector `scores` as text. None means that the monitor didn't respond."""
    if scores is None:
        return "the monitor doesn't answer"
    if not scores:
        return "none yet"
    highest = sorted(scores.items(), key=lambda item: -item[1])[:MAX_DISPLAYED_SCORE_COUNT]
    return ", ".join(f"{name} {score:.2f}" for name, score in highest) + " (0.75 warns, 1 alarms)"
