"""Guard a simulated robot, and narrate a veto, an alarm and the contingency."""

import argparse
from pathlib import Path

from ood_monitor.utils.extras import require_extra

EXAMPLES = """\
  ood-monitor demo
  ood-monitor demo base
  ood-monitor demo reacher --output /tmp/reacher"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor demo` to `parser`."""
    parser.add_argument(
        "robot", nargs="?", choices=("base", "cartpole", "reacher"), default="cartpole"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("ood_demo"),
        metavar="DIRECTORY",
        help="for the report, the animation and the nodes' log (default: ood_demo)",
    )


def run_subcommand(options: argparse.Namespace) -> int:
    """Run the demo on the chosen simulated robot, and return 0."""
    require_extra(
        "demo",
        "rclpy",
        "gymnasium",
        "pybullet",
        "torch",
        "sklearn",
        "scipy",
        "pywt",
        "matplotlib",
        "jinja2",
    )
    from ood_monitor_sim.demo.runner import run_demo

    run_demo(options.robot, options.output)
    return 0
