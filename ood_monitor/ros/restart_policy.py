"""Decides whether a node that exited is restarted, for both `run` and the launch file.

Nodes report their readiness and their input errors through files in a status directory.

This module must import only the standard library: the launch file loads it by path, since the
Python environment of `ros2` need not be that of ood_monitor.
"""

import contextlib
import ctypes
import os
import signal
import sys
from collections import Counter
from pathlib import Path

STATUS_DIRECTORY_VARIABLE = "OOD_MONITOR_STATUS"
PARENT_PID_VARIABLE = "OOD_MONITOR_PARENT"
# A node that rejects its input exits with this code (EX_CONFIG), and is not restarted.
INPUT_ERROR_EXIT_CODE = 78
INPUT_ERRORS_FILE_NAME = "input_errors"
# Bounds the consecutive exits before a node is ready, such as from a failing import.
MAX_FAILED_STARTS = 3
RESTART_DELAY_SECONDS = 0.1
PR_SET_PDEATHSIG = 1

_prctl = ctypes.CDLL(None).prctl


class RestartPolicy:
    """Restarts a node unless it rejected its input or repeatedly exited before it was ready.

    The nodes must be started with the variables in `environment`.
    """

    def __init__(self, status_directory: Path) -> None:
        self.environment = {STATUS_DIRECTORY_VARIABLE: str(status_directory)}
        self._status_directory = status_directory
        self._failed_start_counts = Counter[str]()

    def record_exit(self, name: str, pid: int, exit_code: int) -> str | None:
        """Record that the node `name` exited. Return the fatal error, or None to restart it."""
        if exit_code == INPUT_ERROR_EXIT_CODE:
            errors = (self._status_directory / INPUT_ERRORS_FILE_NAME).read_text()
            return errors.partition("\n")[0]
        if exit_code == 0 or _get_ready_path(self._status_directory, pid).exists():
            self._failed_start_counts[name] = 0
            return None
        self._failed_start_counts[name] += 1
        if self._failed_start_counts[name] >= MAX_FAILED_STARTS:
            return f"{name} failed to start {MAX_FAILED_STARTS} times; see above"
        return None


def terminate_with_parent(parent_pid: int) -> None:
    """Request SIGTERM when the thread that started this process dies, even by SIGKILL.

    Exits at once if the process `parent_pid` has already ended.
    """
    _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    if not Path(f"/proc/{parent_pid}").exists():
        os._exit(1)


def report_input_error(message: str) -> None:
    """Write a node's fatal input error to the status directory, or to stderr if there is none.

    Both nodes may fail with the same error, which their supervisor then prints only once.
    """
    if STATUS_DIRECTORY_VARIABLE in os.environ:
        path = Path(os.environ[STATUS_DIRECTORY_VARIABLE], INPUT_ERRORS_FILE_NAME)
        with path.open("a") as file:
            print(message, file=file)
    else:
        print(f"ood-monitor: {message}", file=sys.stderr)


def report_ready() -> None:
    """Create this process's ready file in the status directory, if there is one."""
    if STATUS_DIRECTORY_VARIABLE in os.environ:
        # A full disk must not prevent guarding.
        with contextlib.suppress(OSError):
            _get_ready_path(Path(os.environ[STATUS_DIRECTORY_VARIABLE]), os.getpid()).touch()


def _get_ready_path(status_directory: Path, pid: int) -> Path:
    """Return the path of the file whose existence marks the process `pid` as ready."""
    return status_directory / f"{pid}.ready"
