"""The lifecycle of a node's process: startup, input errors, signals and shutdown."""

import gc
import os
import signal
import tempfile
from collections.abc import Callable

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from ood_monitor.errors import InputError
from ood_monitor.ros.executor import Executor
from ood_monitor.ros.restart_policy import (
    INPUT_ERROR_EXIT_CODE,
    PARENT_PID_VARIABLE,
    report_input_error,
    report_ready,
    terminate_with_parent,
)
from ood_monitor.ros.supervisor import STOP_SIGNALS
from ood_monitor.utils.files import ensure_writable_directory, get_state_directory


class SpinningNode(Node):
    """A node served by its own `spinner`, whose `schedule_periodic` replaces rclpy timers."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spinner = Executor(self)

    def create_text_service(self, service_name: str, get_text: Callable[[], str]) -> None:
        """Create a `Trigger` service that responds with the result of `get_text`."""
        self.create_service(
            Trigger, service_name, lambda *_: Trigger.Response(success=True, message=get_text())
        )

    def handle_exception(self, error: Exception) -> None:
        """Handle an exception from a callback. The default re-raises it, ending the process."""
        raise error

    def prepare_shutdown(self) -> None:
        """Publish final messages and flush files. Called once, before the node is destroyed."""


def start_ros(arguments: list[str] | None = None) -> None:
    """Initialize rclpy with the command-line `arguments`, without its signal handlers.

    ROS can't start without a writable log directory, so with a read-only home it logs to the
    temporary directory.
    """
    if not os.environ.get("ROS_LOG_DIR") and not ensure_writable_directory(
        get_state_directory().with_name("log")
    ):
        os.environ["ROS_LOG_DIR"] = tempfile.gettempdir()
    # rclpy's signal handlers would shut down the context before `prepare_shutdown` can publish.
    rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)


def run_node(make_node: Callable[[], SpinningNode]) -> int:
    """Create a node with `make_node`, spin it until a stop signal, and return the exit code.

    Installs the signal handlers, initializes and shuts down ROS, and reports readiness or an
    InputError to the supervisor.
    """
    received_signals: list[int] = []
    node = None

    def on_stop_signal(signal_number: int, _: object) -> None:
        """End the spin loop, or exit at once if the node is still being created."""
        received_signals.append(signal_number)
        # A first start may compile for a minute, and needs no cleanup. An exception raised
        # here could be swallowed by one of the compiler's callbacks.
        if node is None:
            os._exit(0)

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, on_stop_signal)
    if PARENT_PID_VARIABLE in os.environ:  # SIGTERM ends `ros2 launch` without stopping its nodes
        terminate_with_parent(int(os.environ[PARENT_PID_VARIABLE]))
    try:
        node = _start_node(make_node)
        try:
            report_ready()
            # A garbage collection that scans all imported objects takes tens of milliseconds.
            gc.collect()
            gc.freeze()
            while not received_signals:
                try:
                    node.spinner.spin_once()
                except InputError:
                    raise
                except Exception as error:
                    node.handle_exception(error)
        finally:
            node.prepare_shutdown()
            node.destroy_node()
    except InputError as error:
        report_input_error(str(error))
        return INPUT_ERROR_EXIT_CODE
    finally:
        # Python restores the default handlers as it exits, and launch may signal twice.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        rclpy.try_shutdown()
    return 0


def _start_node(make_node: Callable[[], SpinningNode]) -> SpinningNode:
    """Initialize ROS and return the node from `make_node`. Any failure raises InputError."""
    try:
        start_ros()
        return make_node()
    except InputError:
        raise
    except Exception as error:
        # A restart would fail in the same way, so report an input error and not a crash.
        cause = " ".join(str(error).split())
        raise InputError(f"a node can't start: {type(error).__name__}: {cause}") from error
