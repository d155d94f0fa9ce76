"""The latency benchmark's client: a simulated robot that times each command's round trip."""

import gc
import json
import sys
import time
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from std_msgs.msg import String
from std_srvs.srv import Trigger

from ood_monitor.ros.process import SpinningNode
from ood_monitor.ros.topics import ALERTS, ALERTS_QOS, MODE, MODE_QOS, RESET
from ood_monitor_sim.robots import ROBOTS, Robot
from ood_monitor_sim.simulation import Simulation
from ood_monitor_sim.topic_adapters import create_topic_adapter

# The client exits if no round trip succeeds for this long.
RESPONSE_TIMEOUT_SECONDS = 90.0
# The first round trips are discarded, since they include start-up costs.
WARMUP_COMMAND_COUNT = 100
# Seconds from a state to its command, by the suffix of the result's keys. With 0, the command waits
# while the gate reads that state, which the relay never receives.
COMMAND_DELAY_SECONDS = {"": 0.0, "_later": 0.002}


class LatencyClient(SpinningNode):
    """Sends each command through the gate and through the relay, and times both."""

    def __init__(self, robot: Robot) -> None:
        super().__init__("latency_client")
        self._simulation = Simulation(robot, seed=0)
        self._period = 1 / robot.profile.rate
        self._adapter = adapter = create_topic_adapter(self, robot)
        self._request_publishers = {}
        for topic in (adapter.command_topic, "relayed"):
            message_type = adapter.command_type
            self._request_publishers[topic] = self.create_publisher(
                message_type, f"{topic}_request", 10
            )
            self.create_subscription(message_type, topic, partial(self._on_response, topic), 10)
        self.create_subscription(String, MODE, self._on_mode, MODE_QOS)
        self.create_subscription(DiagnosticArray, ALERTS, self._on_alert, ALERTS_QOS)
        self._reset_client = self.create_client(Trigger, RESET)
        self._pending_topic, self._send_time = "", 0.0
        self._response: tuple[float, Any] | None = None
        self.mode = ""

    def measure_period(self, command_delay: float) -> tuple[float, float] | None:
        """Run one control period, and return the (gate, relay) round-trip times in seconds.

        Publishes the state, sends the command `command_delay` seconds later, steps the simulation,
        and sleeps until the period ends. Returns None if either response is missing or the gate is
        not active.
        """
        start_time, request = time.monotonic(), self._simulation.requested_command
        adapter, command = self._adapter, self._adapter.encode_command(request)
        state_messages = adapter.encode_state(self._simulation.state)
        for publisher, message in zip(adapter.sensor_publishers, state_messages, strict=True):
            publisher.publish(message)
        if command_delay:
            time.sleep(command_delay)
        gate_response = self._measure_round_trip(adapter.command_topic, command)
        _sleep_until(start_time + 0.5 * self._period)
        relay_response = self._measure_round_trip("relayed", command)
        self._simulation.step(
            adapter.decode_command(gate_response[1]) if gate_response else request
        )
        _sleep_until(start_time + self._period)
        # In any other mode, the gate's output is not a response to this command.
        return (
            (gate_response[0], relay_response[0])
            if gate_response and relay_response and self.mode == "active"
            else None
        )

    def _measure_round_trip(self, topic: str, command: Any) -> tuple[float, Any] | None:
        """Publish `command` on `<topic>_request`, and spin until the response arrives on `topic`.

        Returns (round-trip seconds, response), or None on a timeout.
        """
        self._pending_topic, self._response, self._send_time = topic, None, time.monotonic()
        self._request_publishers[topic].publish(command)
        deadline = self._send_time + (2.0 if self.mode == "active" else 0.2 * self._period)
        while self._response is None and time.monotonic() < deadline:
            self.spinner.spin_once()
        return self._response

    def _on_response(self, topic: str, message: Any) -> None:
        """Store the round-trip time and the message, if it responds to the pending command."""
        # A message received before this command was sent responds to an earlier one.
        if topic == self._pending_topic and self.spinner.now > self._send_time:
            self._response = (time.monotonic() - self._send_time, message)

    def _on_mode(self, message: String) -> None:
        """Store the gate's mode in `mode`."""
        self.mode = message.data

    def _on_alert(self, alert: DiagnosticArray) -> None:
        """Request a reset of the gate after an error, so that the measurement continues."""
        if alert.status[0].level == DiagnosticStatus.ERROR:
            print(f"resetting the gate after {alert.status[0].message}", file=sys.stderr)
            self._reset_client.call_async(Trigger.Request())


def _sleep_until(deadline: float) -> None:
    """Sleep until `time.monotonic()` reaches `deadline`."""
    time.sleep(max(deadline - time.monotonic(), 0))


def main(robot_name: str, command_count: int) -> None:
    """Time `command_count` commands of the robot `robot_name`, and print the latencies as JSON."""
    rclpy.init()
    client, latencies = LatencyClient(ROBOTS[robot_name]), list[tuple[float, float]]()
    command_delays = list(COMMAND_DELAY_SECONDS.values())
    gc.disable()
    deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
    while len(latencies) < WARMUP_COMMAND_COUNT + command_count:
        if round_trips := client.measure_period(
            command_delays[len(latencies) % len(command_delays)]
        ):
            latencies.append(round_trips)
            deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
        elif time.monotonic() > deadline:
            sys.exit(f"no response to commands; gate mode: {client.mode or 'not received'}")
    metrics = {}
    for (index, suffix), percentile in product(enumerate(COMMAND_DELAY_SECONDS), (50, 99)):
        selected = latencies[WARMUP_COMMAND_COUNT + index :: len(COMMAND_DELAY_SECONDS)]
        gate_seconds, relay_seconds = np.percentile(selected, percentile, axis=0).tolist()
        metrics[f"gate_p{percentile}_ratio{suffix}"] = gate_seconds / relay_seconds
        metrics[f"gate_p{percentile}_us{suffix}"] = gate_seconds * 1e6
        metrics[f"relay_p{percentile}_us{suffix}"] = relay_seconds * 1e6
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
