"""Compile for this computer now, so that the robot's first start needn't."""

import argparse
from pathlib import Path

from ood_monitor.errors import InputError

EXAMPLES = """\
  ood-monitor compile robot.model"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor compile` to `parser`."""
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="the result also serves other models with the same kind of veto",
    )


def run_subcommand(options: argparse.Namespace) -> int:
    """Compile the model's numba kernels into the on-disk cache, and return 0."""
    from ood_monitor.api import Guard
    from ood_monitor.utils.jit import find_cache_directory

    if (cache_directory := find_cache_directory()) is None:
        raise InputError("no cache directory is writable: set NUMBA_CACHE_DIR to one that is")
    Guard.load(options.model, shadow=True)
    print(f"Compiled, and cached in {cache_directory}.")
    return 0
