"""Guard a robot: start the gate and the monitor, and restart them if they crash."""

import argparse
import json
import re
from pathlib import Path

from ood_monitor.cli.gate_connection import ROS_NAME_PATTERN, normalize_namespace
from ood_monitor.errors import InputError
from ood_monitor.utils.extras import require_extra

EXAMPLES = """\
  ood-monitor run robot.model --shadow     watch and report; publish no command
  ood-monitor run robot.model              guard: the controller publishes on T_request
  ood-monitor run robot.model --profile robot.yaml --namespace /robot2
  ood-monitor run robot.model --use-sim-time --remap odom:=wheel/odom"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor run` to `parser`."""
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument(
        "--profile", type=Path, help="timeouts, limits and contingencies, in place of the model's"
    )
    parser.add_argument(
        "--shadow", action="store_true", help="decide and report, but never act on the robot"
    )
    parser.add_argument("--namespace", default="", help="put the nodes and every topic under this")
    parser.add_argument(
        "--remap", action="append", default=[], metavar="FROM:=TO", help="rename a topic or service"
    )
    parser.add_argument("--use-sim-time", action="store_true", help="follow /clock")


def run_subcommand(options: argparse.Namespace) -> int:
    """Run the gate and monitor nodes under a supervisor until they exit, and return 0."""
    require_extra("ros", "rclpy")
    from ood_monitor.ros.supervisor import supervise_nodes

    parameters = {
        "model": str(options.model),
        "profile": str(options.profile or ""),
        "shadow": options.shadow,
        "use_sim_time": options.use_sim_time,
    }
    arguments = []
    for name, value in parameters.items():
        # ROS reads values as YAML, where a bare path could be a number or a mapping.
        arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    for rule in _build_remap_rules(normalize_namespace(options.namespace), options.remap):
        arguments += ["-r", rule]
    supervise_nodes(arguments)
    return 0


def _build_remap_rules(namespace: str, remaps: list[str]) -> list[str]:
    """Return the validated `remaps` as ROS rules, plus one for `namespace` unless it is `/`."""
    for remap in remaps:
        if not re.fullmatch(f"/?{ROS_NAME_PATTERN}:=/?{ROS_NAME_PATTERN}", remap, re.ASCII):
            raise InputError(f"--remap takes two ROS names as FROM:=TO, not {remap!r}")
    return [*remaps, f"__ns:={namespace}"] if namespace != "/" else remaps
