"""The `ood-monitor` command, with one module for each subcommand.

Such a module has `EXAMPLES`, `add_arguments` and `run_subcommand`, and its docstring is its help
text. It defers slow imports until it runs, so that `--help` is instant.
"""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from ood_monitor.errors import InputError

SUBCOMMANDS = (
    *("init", "train", "replay", "inspect", "accept"),
    *("compile", "run", "status", "history", "reset", "switch", "demo", "benchmark"),
)


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser of `ood-monitor`, with a subparser for each subcommand."""
    parser = argparse.ArgumentParser(
        prog="ood-monitor",
        description="Learn a robot's healthy behaviour from recordings, and guard its commands.",
        epilog="`ood-monitor VERB --help` has examples.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="VERB")
    for name in SUBCOMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        subparser = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_subcommand=module.run_subcommand)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand in `arguments` (by default `sys.argv`), and return its exit status."""
    options = build_parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    try:
        return int(options.run_subcommand(options))
    except InputError as error:
        print(f"ood-monitor: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ood-monitor: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The pipe is closed, so flushing stdout at exit would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
