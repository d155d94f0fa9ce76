"""Runs and restarts the gate and the monitor without `ros2 launch`."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ood_monitor.errors import InputError
from ood_monitor.ros.restart_policy import (
    RESTART_DELAY_SECONDS,
    RestartPolicy,
    terminate_with_parent,
)

NODE_NAMES = ("gate", "monitor")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Bounds the wait after SIGTERM, in which the gate sends its contingency, before SIGKILL.
STOP_TIMEOUT_SECONDS = 10.0

log = logging.getLogger(__name__)


def build_node_command(name: str, ros_arguments: Sequence[str]) -> list[str]:
    """Return the argument list that runs the node `name`, "gate" or "monitor"."""
    return [sys.executable, "-m", f"ood_monitor.ros.{name}_node", "--ros-args", *ros_arguments]


def supervise_nodes(ros_arguments: Sequence[str]) -> None:
    """Run both nodes until a stop signal arrives, restarting any that exits.

    Raises InputError if the restart policy finds that a restart would not help.
    """
    received_signals: list[int] = []
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    processes: dict[str, subprocess.Popen[bytes]] = {}
    with tempfile.TemporaryDirectory(prefix="ood_monitor") as status_directory:
        policy = RestartPolicy(Path(status_directory))
        try:
            while not received_signals:
                for name in NODE_NAMES:
                    if process := processes.get(name):
                        if process.poll() is None:
                            continue
                        _handle_exit(name, process, policy)
                    processes[name] = start_child(
                        build_node_command(name, ros_arguments), env=os.environ | policy.environment
                    )
                time.sleep(RESTART_DELAY_SECONDS)
        finally:
            # The gate stops first, so that it doesn't latch on the monitor's exit.
            for process in processes.values():
                stop_child(process)


def _handle_exit(name: str, process: "subprocess.Popen[bytes]", policy: RestartPolicy) -> None:
    """Record the exit with `policy`, and log the restart; raise InputError if it is forbidden."""
    fatal_error = policy.record_exit(f"the {name}", process.pid, process.returncode)
    if fatal_error is not None:
        raise InputError(fatal_error)
    log.warning("ood-monitor: the %s ended with code %d; restarting it", name, process.returncode)


def start_child(command: Sequence[str], **options: object) -> "subprocess.Popen[bytes]":
    """Start a process that gets SIGTERM when the calling thread dies, even by SIGKILL."""
    # Its own session keeps the terminal's Ctrl-C from reaching all children at once.
    return subprocess.Popen(  # type: ignore[call-overload]
        command,
        preexec_fn=partial(terminate_with_parent, os.getpid()),
        start_new_session=True,
        **options,
    )


def stop_child(child: "subprocess.Popen[bytes]") -> None:
    """Terminate `child`, even if it is suspended, and wait; kill it after the stop timeout."""
    child.terminate()
    child.send_signal(signal.SIGCONT)
    try:
        child.wait(STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
