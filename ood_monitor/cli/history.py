"""List a running gate's past alarms, warnings and latches, with their black boxes."""

import argparse
import json

from ood_monitor.cli.gate_connection import add_namespace_option, connect_to_gate, format_event

EXAMPLES = """\
  ood-monitor history
  ood-monitor history --json --namespace /robot2"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor history` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print one JSON line per event")
    add_namespace_option(parser)


def run_subcommand(options: argparse.Namespace) -> int:
    """Print the running gate's event log with each event's black box, and return 0."""
    with connect_to_gate(options) as client:
        from ood_monitor.ros.topics import HISTORY

        events, monitor_status = client.query_gate(HISTORY), client.query_monitor()
    black_boxes = monitor_status["black_boxes"] if monitor_status else []
    for event in events:
        paths = (path for path, start, end in black_boxes if start <= event["time"] <= end)
        black_box_path = next(paths, None)
        if options.json:
            print(json.dumps(event | {"black_box": black_box_path}))
        else:
            print(format_event(event) + (f"\n    {black_box_path}" if black_box_path else ""))
    if not (events or options.json):
        print("No alarms, warnings or latches so far.")
    return 0
