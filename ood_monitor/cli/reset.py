"""End a running gate's latch."""

import argparse

from ood_monitor.cli.gate_connection import add_namespace_option, connect_to_gate
from ood_monitor.errors import InputError

EXAMPLES = """\
  ood-monitor reset
  ood-monitor reset --namespace /robot2"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor reset` to `parser`."""
    add_namespace_option(parser)


def run_subcommand(options: argparse.Namespace) -> int:
    """Ask the running gate to end its latch, and return 0. Raises InputError if it refuses."""
    with connect_to_gate(options) as client:
        response = client.request_reset()
    if not response.success:
        raise InputError(response.message)
    print(response.message)
    return 0
