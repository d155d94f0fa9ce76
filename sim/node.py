"""Run a simulated robot and its controller as a ROS 2 node. Takes --ros-args too."""

import argparse
import sys
from itertools import takewhile

from ood_monitor.errors import InputError
from ood_monitor.utils import extras


def main() -> int:
    """Parse the command line, run the node or print its model's path, and return the exit code."""
    parser = argparse.ArgumentParser(prog="ood_simulator_node", description=__doc__)
    parser.add_argument("robot", choices=("base", "cartpole", "cartpole_rac", "reacher"))
    parser.add_argument(
        "--print-model",
        action="store_true",
        help="print the path of the robot's model, which is trained on first use, and exit",
    )
    options = parser.parse_args(
        list(takewhile(lambda argument: argument != "--ros-args", sys.argv[1:]))
    )
    try:
        return (
            _print_model_path(options.robot)
            if options.print_model
            else _run_simulator(options.robot)
        )
    except InputError as error:
        print(f"ood-monitor: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130 if options.print_model else 0


def _print_model_path(name: str) -> int:
    """Print the path of the robot's example model, training it if needed, and return 0."""
    from ood_monitor_sim.examples import get_example_model

    print(get_example_model(name))
    return 0


def _run_simulator(name: str) -> int:
    """Run the simulator node for the robot `name` until shutdown, and return the exit code."""
    extras.require_extra("demo", "rclpy", "gymnasium", "pybullet")
    from ood_monitor.ros.process import run_node
    from ood_monitor_sim.bridge import SimulatorNode
    from ood_monitor_sim.robots import ROBOTS

    return run_node(lambda: SimulatorNode(ROBOTS[name]))


if __name__ == "__main__":
    sys.exit(main())
