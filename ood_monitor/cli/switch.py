"""Give a running gate and monitor another model, as for another payload or task."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ood_monitor.cli.gate_connection import add_namespace_option, connect_to_gate
from ood_monitor.errors import InputError

EXAMPLES = """\
  ood-monitor switch loaded.model
  ood-monitor switch empty.model --namespace /robot2"""

# The interval between status requests while a node loads the model.
POLL_PERIOD_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor switch` to `parser`."""
    parser.add_argument("model", type=Path, metavar="MODEL", help="at this path on both computers")
    add_namespace_option(parser)


def run_subcommand(options: argparse.Namespace) -> int:
    """Make the running monitor and then the gate load another model, and return 0."""
    if not options.model.is_file():
        raise InputError(f"can't read the model {options.model}: there is no such file")
    with connect_to_gate(options) as client:
        from ood_monitor.ros.topics import STATUS

        client.query_gate(STATUS)
        # The monitor goes first, so that it is ready for the gate's first sample.
        client.set_model("ood_monitor", str(options.model.absolute()))
        _wait_for_model_load("monitor", client.query_monitor)
        client.set_model("ood_gate", str(options.model.absolute()))
        status = _wait_for_model_load("gate", lambda: client.query_gate(STATUS))
    print(f"Switched to {options.model} ({status['model'][:12]}).")
    return 0


def _wait_for_model_load(node_name: str, get_status: Callable[[], Any]) -> Any:
    """Poll `get_status` until the node has loaded its new model, and return that status.

    Raises InputError if the node rejects the model or doesn't respond.
    """
    while (status := get_status()) and status["switching"] == "loading":
        time.sleep(POLL_PERIOD_SECONDS)
    if not status or status["switching"]:
        reason = status["switching"] if status else "no answer"
        raise InputError(f"the {node_name} keeps its model: {reason}")
    return status
