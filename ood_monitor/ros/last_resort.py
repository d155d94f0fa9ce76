"""The monitor's failover: it sends the last-resort contingency when the gate dies or freezes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import String

from ood_monitor.errors import describe_exception
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.monitoring.gate_watchdog import GateWatchdog, WatchdogState
from ood_monitor.guard.outputs import Outputs
from ood_monitor.model import Model
from ood_monitor.profile.guard import GuardSettings
from ood_monitor.protocol.heartbeat import GateHeartbeat
from ood_monitor.ros import topics
from ood_monitor.ros.command_topic import CommandTopic
from ood_monitor.ros.messages import ERROR, build_report
from ood_monitor.ros.process import SpinningNode
from ood_monitor.ros.state_inputs import StateInputs
from ood_monitor.signals.aligner import Aligner

# Bounds the delay between a heartbeat timeout and the monitor's response.
WATCHDOG_PERIOD_SECONDS = 0.025
ALERTS_BY_STATE = {
    WatchdogState.LOST: (
        "gate lost",
        "the gate is dead or frozen; the monitor sends the last resort",
    ),
    WatchdogState.PARTITIONED: (
        "gate unheard",
        "the link to the gate may be cut; the monitor sends nothing",
    ),
}


class GateFailover:
    """Watches the gate's heartbeats, and sends the last resort when they stop.

    It joins the robot's topics only while heartbeats are missing, so a live gate bears no cost.
    `cause` is the text of the active alert, or "".
    """

    def __init__(self, node: SpinningNode, model: Model, alert_publisher: Any) -> None:
        self.cause = ""
        self._node, self._model, self._alert_publisher = node, model, alert_publisher
        self._watchdog = GateWatchdog()
        self._sender: LastResortSender | None = None
        self._watchdog_state = WatchdogState.HEALTHY
        # Compile the aligner's kernels now, so that a failover never waits for the compiler.
        Aligner(model.profile)
        qos = topics.create_best_effort_qos(1)
        node.create_subscription(String, topics.HEARTBEAT, self._on_heartbeat, qos)
        node.spinner.schedule_periodic(WATCHDOG_PERIOD_SECONDS, self._poll_watchdog)

    def _on_heartbeat(self, message: String) -> None:
        self._watchdog.handle_heartbeat(GateHeartbeat.decode(message.data))

    def _poll_watchdog(self) -> None:
        """Advance the watchdog, and create, restart, run or close the sender for its state.

        Publishes an alert on entering LOST or PARTITIONED.
        """
        state = self._watchdog.update(self._node.spinner.now)
        if state is not self._watchdog_state:
            previous_state, self._watchdog_state = self._watchdog_state, state
            if state is WatchdogState.HEALTHY:
                self._close_sender()
            elif previous_state is WatchdogState.HEALTHY:
                self._create_sender()
            elif previous_state is WatchdogState.LOST and self._sender:
                self._sender.restart_contingency()
        if state is WatchdogState.LOST and self._sender:
            self._sender.send_last_resort()
        if state in ALERTS_BY_STATE and self.cause != ": ".join(ALERTS_BY_STATE[state]):
            self._publish_alert(*ALERTS_BY_STATE[state])

    def _create_sender(self) -> None:
        """Create the last-resort sender, or publish an alert if that fails."""
        try:
            self._sender = LastResortSender(self._node, self._model, self._watchdog)
        except Exception as error:  # An invalid heartbeat must not stop the detectors.
            self._publish_alert("no last resort", describe_exception(error))

    def _close_sender(self) -> None:
        """Close the last-resort sender, if any, and clear the active alert."""
        if self._sender:
            self._sender.close()
        self._sender, self.cause = None, ""

    def _publish_alert(self, name: str, detail: str) -> None:
        """Publish and log an error-level alert, and store its text in `cause`."""
        self.cause = f"{name}: {detail}"
        alert: DiagnosticArray = build_report(self._node, name, ERROR, self.cause, {})
        self._alert_publisher.publish(alert)
        self._node.get_logger().error(self.cause)


class LastResortSender(Outputs):
    """Sends the last resort by shutting down a private `Gate`, built from the last heartbeat."""

    def __init__(self, node: SpinningNode, model: Model, watchdog: GateWatchdog) -> None:
        self._node, self._watchdog, heartbeat = node, watchdog, watchdog.heartbeat
        profile = model.profile.model_copy(update={"guard": GuardSettings(**heartbeat.guard)})
        command = CommandTopic.from_type_name(node, profile, heartbeat.topic, heartbeat.type)
        codec = command.create_codec()
        codec.message_defaults.update(heartbeat.habits)
        self._model, self._codec = replace(model, profile=command.profile, veto=None), codec
        self._pending_echo_count = 0
        self.restart_contingency()
        output_topic = heartbeat.names[heartbeat.topic]
        qos = topics.create_best_effort_qos(profile.rate)
        self._state_inputs = StateInputs(node, profile, self._on_state, heartbeat.names)
        self._command_subscription = node.create_subscription(
            command.message_class, output_topic, self._on_command, qos
        )
        self._publisher = node.create_publisher(command.message_class, output_topic, 10)

    def restart_contingency(self) -> None:
        """Replace the private gate, so that `send_last_resort` starts the contingency anew."""
        self._gate, self._has_started = Gate(self._model, self, self._codec), False

    def send_last_resort(self) -> None:
        """Start the contingency once the robot has subscribed, and advance it on later calls."""
        now = self._node.spinner.now
        # A stop is a short burst, which a robot that hasn't discovered us yet would miss.
        if self._has_started:
            self._gate.handle_tick(now, now)
        elif self._publisher.get_subscription_count() > 1:
            self._has_started = True
            self._gate.shutdown(now, now)

    def publish_command(self, message: Any) -> None:
        """Publish `message` to the robot, but only while the gate is considered lost."""
        if self._watchdog.state is WatchdogState.LOST:
            self._pending_echo_count += 1
            self._publisher.publish(message)

    def close(self) -> None:
        """Destroy this sender's subscriptions and its publisher."""
        for subscription in [*self._state_inputs.subscriptions, self._command_subscription]:
            self._node.destroy_subscription(subscription)
        self._node.destroy_publisher(self._publisher)

    def _on_state(self, indices: Sequence[int], values: Sequence[float], stamp: float) -> None:
        """Tell the watchdog that the robot is reachable, and pass its state to the private gate."""
        self._watchdog.handle_robot_state()
        now = self._node.spinner.now
        self._gate.handle_state(indices, values, now, now, stamp)

    def _on_command(self, _: Any) -> None:
        """Tell the watchdog about a command on the output topic, unless it is our own echo."""
        if self._pending_echo_count:
            self._pending_echo_count -= 1
        else:
            self._watchdog.handle_command()
