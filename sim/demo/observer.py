"""A node that observes a guarded simulated robot, and sets its driver and its anomaly."""

import time
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import Float64MultiArray, String

from ood_monitor.errors import InputError
from ood_monitor.guard.events import Event
from ood_monitor.ros import topics
from ood_monitor.ros.executor import Executor
from ood_monitor.ros.messages import ERROR, decode_samples, decode_verdict
from ood_monitor.signals.samples import Samples
from ood_monitor_sim.robots import Robot

# Bounds each wait. It is long enough for the nodes to start on a loaded machine.
WAIT_TIMEOUT_SECONDS = 90.0
# A parameter request without a response for this long is sent again.
REQUEST_RETRY_SECONDS = 5.0
# Holds the messages that arrive between waits: 40 s of them at 50 Hz.
QUEUE_DEPTH = 2000


class UnexpectedOutcomeError(InputError):
    """The robot failed, a process exited, or an expected event did not occur."""


class SimulationObserver(Node):
    """Records the gate's mode, alerts, vetoes and samples, and the simulator's status.

    It processes messages only inside `wait_until`. `check_health` is called there too, and may
    raise. `alarm` is the first alarm's message, and `warning` the active warning's.
    """

    def __init__(
        self, robot: Robot, namespace: str, check_health: Callable[[], None] = lambda: None
    ):
        super().__init__("observer", namespace=namespace)
        self.spinner = Executor(self)
        self.robot, self._check_health = robot, check_health
        self.mode = ""
        self.step_count = self.anomalous_step_count = 0
        self.alarm = self.warning = self.latest_alert = ""
        self.alarm_delay_steps = self.warning_delay_steps = 0
        self.vetoes: list[DiagnosticArray] = []
        self._sample_messages: list[Float64MultiArray] = []
        self._robot_failed = False
        self.create_subscription(String, topics.MODE, self._on_mode, topics.MODE_QOS)
        self.create_subscription(DiagnosticArray, topics.ALERTS, self._on_alert, topics.ALERTS_QOS)
        self.create_subscription(DiagnosticArray, topics.VETOES, self.vetoes.append, QUEUE_DEPTH)
        self.create_subscription(
            Float64MultiArray, topics.SAMPLES, self._sample_messages.append, QUEUE_DEPTH
        )
        self.create_subscription(String, topics.VERDICTS, self._on_verdict, QUEUE_DEPTH)
        self.create_subscription(DiagnosticStatus, "simulator/status", self._on_status, QUEUE_DEPTH)
        self._parameter_client = self.create_client(SetParameters, "simulator/set_parameters")

    @property
    def sample_count(self) -> int:
        """The number of samples received so far."""
        return len(self._sample_messages)

    def get_samples(self, start_index: int = 0) -> Samples:
        """Return the samples received so far, from `start_index` on."""
        return decode_samples(self._sample_messages[start_index:], len(self.robot.profile.state))

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        """Process messages until `condition()` is true.

        Raises `UnexpectedOutcomeError`, naming `description`, if the robot fails or the wait times
        out.
        """
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not condition():
            self.spinner.spin_once()
            self._check_health()
            if self._robot_failed:
                raise UnexpectedOutcomeError(
                    f"{self.robot.failure_message}, while waiting for {description}"
                )
            if time.monotonic() > deadline:
                raise UnexpectedOutcomeError(
                    f"timed out after {WAIT_TIMEOUT_SECONDS:g} s waiting for {description}; "
                    f"{self.status_summary}"
                )

    def collect_samples(self, count: int) -> Samples:
        """Wait for at least `count` new samples, and return them."""
        start_index = self.sample_count
        self.wait_until(lambda: self.sample_count >= start_index + count, f"{count} samples")
        return self.get_samples(start_index)

    def set_simulator_parameter(self, name: str, value: str) -> None:
        """Set the simulator's `driver` or `anomaly`. Raises `InputError` if `value` is rejected."""
        self.wait_until(self._parameter_client.service_is_ready, "the simulator's service")
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        futures: list[Any] = []
        next_request_time = 0.0

        def poll_response() -> bool:
            """Return whether the latest request has a response, and send a new one when due."""
            nonlocal next_request_time
            # A request can be lost while discovery is still under way.
            if time.monotonic() >= next_request_time:
                futures.append(self._parameter_client.call_async(request))
                next_request_time = time.monotonic() + REQUEST_RETRY_SECONDS
            return bool(futures[-1].done())

        self.wait_until(poll_response, "the simulator's response")
        (result,) = futures[-1].result().results
        if not result.successful:
            raise InputError(result.reason)

    @property
    def status_summary(self) -> str:
        """The gate's mode and its latest alert, for error messages."""
        return (
            f"gate mode: {self.mode or 'not received'}; last alert: {self.latest_alert or 'none'}"
        )

    def _on_mode(self, message: String) -> None:
        """Store the gate's mode in `mode`."""
        self.mode = message.data

    def _on_alert(self, alert: DiagnosticArray) -> None:
        """Store the alert's message in `latest_alert`, and the first alarm's in `alarm`.

        That alarm also sets `alarm_delay_steps` to the number of anomalous steps so far.
        """
        for status in alert.status:
            self.latest_alert = status.message
            if status.name == Event.ALARM.value and not self.alarm:
                self.alarm, self.alarm_delay_steps = status.message, self.anomalous_step_count

    def _on_verdict(self, message: String) -> None:
        """Store the active warning, if any, and how many anomalous steps preceded it."""
        _, verdict = decode_verdict(message)
        if not self.warning:
            self.warning_delay_steps = self.anomalous_step_count
        self.warning = verdict.warning if verdict.warned else ""

    def _on_status(self, status: DiagnosticStatus) -> None:
        """Store the simulator's step counts, and whether the robot has failed."""
        values = {value.key: int(value.value) for value in status.values}
        self.step_count, self.anomalous_step_count = values["steps"], values["anomalous_steps"]
        self._robot_failed = status.level == ERROR
