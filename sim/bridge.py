"""A simulated robot and its controllers as a ROS 2 node, in lockstep with the gate.

Each step publishes the state and a requested command, and the next step waits for the gate's
output. CPU load therefore slows simulated time, but can't cause a failure or an anomaly.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from ood_monitor.ros.process import SpinningNode
from ood_monitor_sim.anomalies import Anomaly
from ood_monitor_sim.robots import Robot
from ood_monitor_sim.simulation import DRIVER_NAMES, Simulation
from ood_monitor_sim.topic_adapters import QUEUE_DEPTH, create_topic_adapter

# If the gate sends no command for this long, the last one is applied for one more step.
COMMAND_TIMEOUT_SECONDS = 2.0
# A seed that no training run uses.
SIMULATION_SEED = 1000


class SimulatorNode(SpinningNode):
    """Publishes a simulated robot's state and requests, and applies the gate's commands.

    The ROS parameters `driver` and `anomaly` select the policy and the injected anomaly.
    """

    def __init__(self, robot: Robot) -> None:
        super().__init__("simulator")
        self._simulation = Simulation(robot, SIMULATION_SEED)
        self._parameter_choices = {
            "driver": DRIVER_NAMES,
            "anomaly": self._simulation.anomaly_names,
        }
        self._adapter = create_topic_adapter(self, robot)
        message_type, command_topic = self._adapter.command_type, self._adapter.command_topic
        self._command = np.zeros(len(robot.profile.command))
        # When the next step is due. It is inf before the first request, and -inf once answered.
        self._next_step_time = math.inf
        self._calibration_executor = ThreadPoolExecutor(1)
        self._pending_anomaly: Future[Anomaly] | None = None
        self._request_publisher = self.create_publisher(
            message_type, f"{command_topic}_request", QUEUE_DEPTH
        )
        self._backup_publisher = self.create_publisher(
            message_type, f"{command_topic}_backup", QUEUE_DEPTH
        )
        self._status_publisher = self.create_publisher(DiagnosticStatus, "~/status", QUEUE_DEPTH)
        self._command_subscription = self.create_subscription(
            message_type, command_topic, self._on_command, QUEUE_DEPTH
        )
        for name, choices in self._parameter_choices.items():
            descriptor = ParameterDescriptor(additional_constraints=", ".join(choices))
            self.declare_parameter(name, choices[0], descriptor, ignore_override=True)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self.spinner.schedule_periodic(1 / robot.profile.rate, self._on_tick)

    def prepare_shutdown(self) -> None:
        """Shut down the anomaly calibration thread without waiting for it."""
        self._calibration_executor.shutdown(wait=False, cancel_futures=True)

    def _on_set_parameters(self, parameters: list[Any]) -> SetParametersResult:
        """Validate and apply new values of the `driver` and `anomaly` parameters.

        An anomaly is created in a background thread, and injected at the first step after that.
        """
        requested_values = {
            parameter.name: parameter.value
            for parameter in parameters
            if parameter.name in self._parameter_choices
        }
        for name, value in requested_values.items():
            choices = self._parameter_choices[name]
            if value not in choices:
                reason = f"unknown {name} {value!r}; choose from {', '.join(choices)}"
                return SetParametersResult(successful=False, reason=reason)
        self._simulation.driver = requested_values.get("driver", self._simulation.driver)
        if "anomaly" in requested_values:
            # Calibrating a noise level takes seconds, and the state must be published meanwhile.
            self._pending_anomaly = self._calibration_executor.submit(
                self._simulation.create_anomaly, requested_values["anomaly"]
            )
        return SetParametersResult(successful=True)

    def _on_command(self, message: Any) -> None:
        """Store the gate's command, and make the next simulation step due immediately.

        Ignores a command before the first request, and one with a wrong size or non-finite value.
        """
        command = self._adapter.decode_command(message)
        if command.shape != self._command.shape or not np.isfinite(command).all():
            self.get_logger().warning(
                f"ignoring command {command}: expected {len(self._command)} finite values",
                throttle_duration_sec=1,
            )
        elif self._next_step_time < math.inf:
            self._command, self._next_step_time = command, -math.inf

    def _on_tick(self) -> None:
        """Publish the initial state once the gate is connected; after that, step if a step is due.

        A step injects any newly created anomaly, applies the gate's last command, logs a new
        failure, and publishes the new state and commands.
        """
        if self._next_step_time == math.inf:
            # The simulation is paused until the gate's endpoints have been discovered.
            has_subscribers = all(
                publisher.get_subscription_count()
                for publisher in (self._request_publisher, *self._adapter.sensor_publishers)
            )
            if has_subscribers and self.count_publishers(self._command_subscription.topic_name):
                self._publish_step()
        elif self.spinner.now >= self._next_step_time:
            if self._pending_anomaly and self._pending_anomaly.done():
                self._simulation.inject_anomaly(self._pending_anomaly.result())
                self._pending_anomaly = None
            had_failed = self._simulation.failed
            self._simulation.step(self._command)
            if self._simulation.failed and not had_failed:
                self.get_logger().error(self._simulation.robot.failure_message)
            self._publish_step()

    def _publish_step(self) -> None:
        """Publish the state, the backup and requested commands, and the simulator's status.

        Schedules the next step in `COMMAND_TIMEOUT_SECONDS`, or immediately for a stopped base.
        """
        simulation = self._simulation
        adapter = self._adapter
        for publisher, message in zip(
            adapter.sensor_publishers, adapter.encode_state(simulation.state), strict=True
        ):
            message.header.stamp = self.get_clock().now().to_msg()
            publisher.publish(message)
        self._backup_publisher.publish(adapter.encode_command(simulation.backup_command))
        self._request_publisher.publish(adapter.encode_command(simulation.requested_command))
        # The gate stops publishing once it has stopped a base, so a stopped base doesn't wait.
        is_stopped_base = simulation.robot.make_env.is_mobile and not self._command.any()
        self._next_step_time = self.spinner.now + (
            0 if is_stopped_base else COMMAND_TIMEOUT_SECONDS
        )
        values = {
            "steps": simulation.step_count,
            "anomalous_steps": simulation.anomalous_step_count,
        }
        self._status_publisher.publish(
            DiagnosticStatus(
                name=simulation.robot.name,
                level=DiagnosticStatus.ERROR if simulation.failed else DiagnosticStatus.OK,
                message=simulation.robot.failure_message if simulation.failed else "",
                values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
            )
        )
