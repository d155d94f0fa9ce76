"""Publishes the gate's outputs: commands at once, and everything else when no message is queued."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.duration import Duration
from std_msgs.msg import Bool, Float64MultiArray, String

from ood_monitor.guard.events import Event, Mode, Response
from ood_monitor.guard.outputs import Notice, Outputs, Status
from ood_monitor.profile.guard import GuardSettings
from ood_monitor.protocol.heartbeat import GateHeartbeat
from ood_monitor.ros import topics
from ood_monitor.ros.latch_calls import LatchServiceCaller
from ood_monitor.ros.messages import ERROR, OK, WARN, SampleEncoder, build_diagnostic, build_report
from ood_monitor.ros.process import SpinningNode
from ood_monitor.ros.status_recorder import StatusRecorder
from ood_monitor.signals.samples import Samples

# Between two log lines for one event in one mode, so that a recurring event does not flood the log.
MIN_LOG_INTERVAL_SECONDS = 10.0
# How long a gate that starts latched waits for DDS discovery of the robot's driver.
DISCOVERY_TIMEOUT_SECONDS = 3.5
DISCOVERY_POLL_SECONDS = 0.01
# How long a gate that exits waits for the driver to acknowledge the last command.
DELIVERY_TIMEOUT_SECONDS = 0.5


class GateOutputs(Outputs):
    """The gate's `Outputs` as ROS publishers, service calls and log lines."""

    def __init__(self, node: SpinningNode, recorder: StatusRecorder, shadow: bool) -> None:
        self._node, self._defer_call = node, node.spinner.defer_call
        self._recorder, profile = recorder, recorder.model.profile
        self._shadow = shadow
        self._command_names = list(profile.command)
        self._queue_depth = depth = topics.compute_queue_depth(profile.rate)
        self._encode_sample = SampleEncoder()
        self._next_log_times: dict[Event, float] = {}
        self._mode: Mode | None = None
        self.command_publisher: Any = None
        self.sample_publisher = node.create_publisher(Float64MultiArray, topics.SAMPLES, depth)
        self._mode_publisher = node.create_publisher(String, topics.MODE, topics.MODE_QOS)
        self._heartbeat_publisher = node.create_publisher(String, topics.HEARTBEAT, 1)
        self._alert_publisher = node.create_publisher(
            DiagnosticArray, topics.ALERTS, topics.ALERTS_QOS
        )
        self._veto_publisher = node.create_publisher(DiagnosticArray, topics.VETOES, depth)
        self._diagnostics_publisher = node.create_publisher(DiagnosticArray, topics.DIAGNOSTICS, 10)
        # In shadow there are no service clients and no locks.
        settings = GuardSettings() if shadow else profile.guard
        self._service_caller = LatchServiceCaller(node, settings)
        self._lock_publishers = [
            node.create_publisher(Bool, topics.apply_namespace(node, lock), 1)
            for lock in settings.locks
        ]

    def create_command_publisher(self, topic: str, message_class: Any) -> None:
        """Set `command_publisher` to a new publisher on the guarded `topic`."""
        name = topics.apply_namespace(self._node, topic)
        self.command_publisher = self._node.create_publisher(message_class, name, self._queue_depth)

    def wait_for_subscriber(self) -> None:
        """Block until the guarded topic has a subscriber, or for DISCOVERY_TIMEOUT_SECONDS.

        A stop is a short burst of messages, which a driver would miss before discovery completes.
        """
        publisher, deadline = self.command_publisher, time.monotonic() + DISCOVERY_TIMEOUT_SECONDS
        while publisher and not publisher.get_subscription_count() and time.monotonic() < deadline:
            time.sleep(DISCOVERY_POLL_SECONDS)

    def wait_for_delivery(self) -> None:
        """Block until all sent commands are acknowledged, or for DELIVERY_TIMEOUT_SECONDS."""
        if self.command_publisher:
            self.command_publisher.wait_for_all_acked(Duration(seconds=DELIVERY_TIMEOUT_SECONDS))

    def publish_command(self, message: Any) -> None:
        """Publish `message` on the guarded topic at once."""
        self.command_publisher.publish(message)

    def publish_samples(self, samples: Samples, epoch: int) -> None:
        """Queue `samples` for the monitor, tagged with `epoch` and the current model's digest."""
        self._defer_call(partial(self._send_samples, samples, epoch, self._recorder.model.digest))

    def publish_mode(self, mode: Mode, cause: str) -> None:
        """Queue the new mode for publication, and reset the log's rate limits.

        Unless it is LATCHED, the latch's pending service calls are canceled.
        """
        if mode is not Mode.LATCHED:
            self._service_caller.cancel_calls()
        self._mode = mode
        self._next_log_times.clear()
        self._defer_call(partial(self._send_mode, mode, cause))

    def publish_notice(self, notice: Notice) -> None:
        """Queue `notice` for the alerts topic, the event log and the node's log."""
        self._defer_call(partial(self._send_notice, notice))

    def publish_veto(
        self, requested: Sequence[float], applied: Sequence[float], margin: float
    ) -> None:
        """Queue a report of one replaced command for the vetoes topic."""
        self._defer_call(partial(self._send_veto, list(requested), list(applied), margin))

    def start_side_calls(self) -> None:
        """Start the profile's `cancel` and `calls`, which `poll_side_calls` carries out."""
        self._service_caller.start_calls(self._node.spinner.now)

    def poll_side_calls(self) -> None:
        """Advance the latch's service calls, and publish an alert for each one that has failed."""
        # Not activated as an event, which would merge simultaneous failures into one alert.
        for failure in self._service_caller.poll_calls(self._node.spinner.now):
            self._send_notice(Notice(Event.CALL_FAILED, failure, Response.WARN))

    def publish_heartbeat(self, heartbeat: GateHeartbeat) -> None:
        """Publish `heartbeat` to the monitor at once."""
        self._heartbeat_publisher.publish(String(data=heartbeat.encode()))

    def publish_locks(self, is_locked: bool) -> None:
        """Publish `is_locked` on each of the profile's twist_mux lock topics."""
        for publisher in self._lock_publishers:
            publisher.publish(Bool(data=is_locked))

    def publish_diagnostics(self, status: Status) -> None:
        """Publish `status` on /diagnostics: ERROR if latched, OK if active without events."""
        mode = status.mode
        is_healthy = mode is Mode.ACTIVE and not status.active_events
        level = ERROR if mode is Mode.LATCHED else OK if is_healthy else WARN
        cause = status.cause or "; ".join(map(str, status.active_events))
        summary = f"{mode.value}: {cause}" if cause and not is_healthy else mode.value
        values = {
            "mode": mode.value,
            "shadow": self._shadow,
            "veto": status.veto,
            "regret": status.regret,
            **status.counts,
            **{notice.event.value: notice.detail for notice in status.active_events},
        }
        message = build_diagnostic(self._node, "guard", level, summary, values)
        self._diagnostics_publisher.publish(message)

    def _send_samples(self, samples: Samples, epoch: int, model_digest: str) -> None:
        """Publish one message for each of `samples`, and count them."""
        self._recorder.sample_count += len(samples)
        for row in samples.rows:
            self.sample_publisher.publish(self._encode_sample(row, epoch, model_digest))

    def _send_mode(self, mode: Mode, cause: str) -> None:
        """Publish, record and log a change of mode."""
        self._mode_publisher.publish(String(data=mode.value))
        self._recorder.record_mode(mode)
        self._node.get_logger().info(f"{mode.value} ({cause})" if cause else mode.value)

    def _send_notice(self, notice: Notice) -> None:
        """Publish `notice` as an alert, and pass it to the event log.

        Also logs it, at most once per MIN_LOG_INTERVAL_SECONDS for most events.
        """
        is_latching = notice.response is Response.LATCH and self._mode is Mode.LATCHED
        values = {"response": notice.response.name.lower(), "shadow": self._shadow}
        level = ERROR if is_latching else WARN
        alert = build_report(self._node, notice.event.value, level, str(notice), values)
        self._alert_publisher.publish(alert)
        self._recorder.record_notice(notice)
        now = self._node.spinner.now
        if now < self._next_log_times.get(notice.event, now):
            return
        if notice.event not in (Event.CALL_FAILED, Event.GOAL_REJECTED):
            self._next_log_times[notice.event] = now + MIN_LOG_INTERVAL_SECONDS
        if is_latching:
            self._node.get_logger().error(str(notice))
        else:
            self._node.get_logger().warning(str(notice))

    def _send_veto(self, requested: list[float], applied: list[float], margin: float) -> None:
        """Publish the margin, and each channel's requested and applied value, of one veto."""
        values = {"margin": margin}
        for role, command in (("requested", requested), ("applied", applied)):
            # In shadow, `applied` is empty until the first command has been seen.
            named_values = zip(self._command_names, command, strict=False)
            values |= {f"{role} {name}": value for name, value in named_values}
        report = build_report(self._node, "veto", WARN, "a command was replaced", values)
        self._veto_publisher.publish(report)
