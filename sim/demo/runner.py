"""Runs the demo: trains a model, starts the processes, and writes a report and an animation."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import rclpy
from rclpy.signals import SignalHandlerOptions

from ood_monitor.errors import InputError
from ood_monitor.model import Model, load_model
from ood_monitor.ros.isolation import make_isolated_environment
from ood_monitor.ros.supervisor import start_child, stop_child
from ood_monitor.signals.samples import Samples
from ood_monitor_sim.demo.observer import SimulationObserver, UnexpectedOutcomeError
from ood_monitor_sim.demo.phases import DemoSequence
from ood_monitor_sim.examples import get_example_model, get_example_model_path
from ood_monitor_sim.robots import ROBOTS, Robot

NAMESPACE = "/ood_demo"

print_line = partial(print, flush=True)


def run_demo(name: str, output_directory: Path) -> None:
    """Run the demo on `ROBOTS[name]`, and write its log, report and GIF to `output_directory`."""
    robot = ROBOTS[name]
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / f"{name}.log").write_bytes(b"")
    except OSError as error:
        raise InputError(
            f"can't write in {output_directory}: {error.strerror}; use --output"
        ) from error
    print_line(f"A simulated {name}, on this computer's loopback. No real robot is guarded.")
    if not get_example_model_path(name).exists():
        print_line(
            "Recording healthy runs and training on them; the model is cached for next time."
        )
    model_path = get_example_model(name)
    model = load_model(model_path)
    print_line(f"Model: {model_path}")
    print_line("Starting the simulator, the gate and the monitor.")
    with _launch_processes(robot, model_path, output_directory / f"{name}.log") as observer:
        sequence = DemoSequence(observer, print_line)
        sequence.run_phases()
        samples = observer.get_samples()
    _write_results(robot, model, samples, sequence.phase_titles, output_directory)


def build_simulator_command(name: str, namespace: str) -> list[str]:
    """Return the command line that runs the simulator node for the robot `name` in `namespace`."""
    arguments = [name, "--ros-args", "-r", f"__ns:={namespace}"]
    return [sys.executable, "-m", "ood_monitor_sim.node", *arguments]


@contextmanager
def _launch_processes(
    robot: Robot, model_path: Path, log_path: Path
) -> Iterator[SimulationObserver]:
    """Start the simulator and the guard on an isolated ROS domain, and yield their observer.

    Initializes rclpy, and stops it and the processes on exit. The changes to `os.environ`, which
    include a temporary `ROS_HOME`, are not reverted.
    """
    guard_command = [
        sys.executable,
        "-m",
        "ood_monitor",
        "run",
        str(model_path),
        "--namespace",
        NAMESPACE,
    ]
    commands = {"simulator": build_simulator_command(robot.name, NAMESPACE), "guard": guard_command}
    with ExitStack() as stack:
        # With a temporary ROS_HOME, the latch file neither persists nor replaces a real robot's.
        os.environ.update(
            make_isolated_environment(), ROS_HOME=stack.enter_context(TemporaryDirectory())
        )
        log_file = stack.enter_context(log_path.open("ab"))
        children = {}
        for name, command in commands.items():
            children[name] = start_child(command, stdout=log_file, stderr=subprocess.STDOUT)
            stack.callback(stop_child, children[name])
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.try_shutdown)
        observer = SimulationObserver(robot, NAMESPACE, _make_liveness_check(children, log_path))
        stack.callback(observer.destroy_node)
        yield observer


def _make_liveness_check(
    children: "dict[str, subprocess.Popen[bytes]]", log_path: Path
) -> Callable[[], None]:
    """Return a function that raises `UnexpectedOutcomeError` if any of `children` has exited."""

    def check_children() -> None:
        """Raise `UnexpectedOutcomeError` if any of `children` has exited."""
        for name, child in children.items():
            if child.poll() is not None:
                raise UnexpectedOutcomeError(
                    f"the {name} exited with code {child.returncode}: see {log_path}"
                )

    return check_children


def _write_results(
    robot: Robot,
    model: Model,
    samples: Samples,
    phase_titles: dict[int, str],
    output_directory: Path,
) -> None:
    """Replay the demo's samples, and write the HTML report and the GIF to `output_directory`.

    Prints their paths, and shifts the times of `samples` in place to start at 0.
    """
    # Imported late, so that the narration starts sooner.
    from ood_monitor.detection.monitor import Monitor
    from ood_monitor.evaluation.replay import replay_stream
    from ood_monitor.evaluation.report import write_replay_report
    from ood_monitor.recordings import with_arrivals
    from ood_monitor_sim.demo.animation import write_animation

    report_path = output_directory / f"{robot.name}.html"
    animation_path = output_directory / f"{robot.name}.gif"
    samples.time[:] -= samples.time[0]
    replay = replay_stream(model, f"the {robot.name} demo", with_arrivals(samples), traced=True)
    write_replay_report(model, [(replay, None)], report_path)
    write_animation(
        robot,
        samples,
        Monitor(model).assess(samples).scores.max(axis=1),
        phase_titles,
        animation_path,
    )
    print_line(f"\nReport: {report_path}\nAnimation: {animation_path}")
