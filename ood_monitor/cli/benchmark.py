"""Measure speed, the veto, detection in the papers' scenarios, or responses to novelty."""

import argparse
import importlib
import json

from ood_monitor.utils import extras

BENCHMARK_NAMES = ("speed", "veto", "scenarios", "novelty")
EXAMPLES = """\
  ood-monitor benchmark speed
  ood-monitor benchmark scenarios --quick --json
  ood-monitor benchmark veto --help"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor benchmark` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("name", choices=BENCHMARK_NAMES)
    # A benchmark's own options need its module, which is slow to import.
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="...", help="its own options"
    )


def run_subcommand(options: argparse.Namespace) -> int:
    """Run the named benchmark, print its results, and return 0."""
    extras.require_extra(
        "sim", "gymnasium", "pybullet", "torch", "sklearn", "tsfresh", "matplotlib"
    )
    benchmark = importlib.import_module(f"ood_monitor_sim.benchmarks.{options.name}")
    parser = argparse.ArgumentParser(
        prog=f"ood-monitor benchmark {options.name}", description=benchmark.__doc__
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    benchmark.add_arguments(parser)
    benchmark_options = parser.parse_args(options.arguments, argparse.Namespace(json=options.json))
    result = benchmark.run(benchmark_options)
    print(
        json.dumps(result, allow_nan=False) if benchmark_options.json else benchmark.render(result)
    )
    return 0
