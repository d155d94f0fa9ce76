"""The gate's ROS node. It passes each message to `LiveGate`, which makes the safety decisions."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from std_msgs.msg import String
from std_srvs.srv import Trigger

from ood_monitor.errors import describe_exception
from ood_monitor.guard.checks.enforcement import describe_enforcement
from ood_monitor.guard.codecs.base import Codec
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.contingencies import require_contingency
from ood_monitor.guard.events import Event, Mode, Response
from ood_monitor.guard.latch import LatchStore
from ood_monitor.guard.live_gate import LiveGate, check_model_usable
from ood_monitor.guard.monitoring.gate_watchdog import get_gate_timeout
from ood_monitor.guard.outputs import Notice
from ood_monitor.model import Model
from ood_monitor.protocol.heartbeat import HEARTBEAT_PERIOD_SECONDS, GateHeartbeat
from ood_monitor.ros import graph, topics
from ood_monitor.ros.action_relay import ActionRelay
from ood_monitor.ros.command_topic import REQUEST_SUFFIX, CommandSubscription, CommandTopic
from ood_monitor.ros.gate_outputs import GateOutputs
from ood_monitor.ros.messages import decode_verdict
from ood_monitor.ros.parameters import ModelLoader, declare_parameter, load_model_from_parameters
from ood_monitor.ros.process import SpinningNode, run_node
from ood_monitor.ros.state_inputs import StateInputs
from ood_monitor.ros.status_recorder import StatusRecorder
from ood_monitor.ros.switched_model import commit_switched_model, stage_switched_model

# Of discovery, locks, service calls and the event log, none of which delays a command.
HOUSEKEEPING_PERIOD_SECONDS = 0.1
# Of the scan of the ROS graph, which is slow, and of /diagnostics.
DIAGNOSTICS_PERIOD_SECONDS = 1.0
# Samples wait this long after a message. Publishing one wakes the monitor, which would otherwise
# take the CPU core that is delivering the command just sent.
IDLE_DELAY_SECONDS = 300e-6


class GateNode(SpinningNode):
    """Connects a `LiveGate` to ROS topics, services and timers."""

    def __init__(self) -> None:
        super().__init__("ood_gate")
        self.spinner.idle_delay_seconds = IDLE_DELAY_SECONDS
        self._model = load_model_from_parameters(self)
        self._shadow = declare_parameter(self, "shadow", False)
        self._uses_sim_time = self.get_parameter("use_sim_time").value
        profile = self._model.profile
        if profile.guards_commands and not self._shadow:
            require_contingency(profile)
        self._recorder = StatusRecorder(self, self._model, self._shadow)
        self._outputs = GateOutputs(self, self._recorder, self._shadow)
        self._model_loader = ModelLoader(self, lambda: self._model, _prepare_switch)
        self._state_inputs = StateInputs(self, profile, self._on_state)
        self._command_topic: CommandTopic | None = None
        self._command_subscriptions: list[CommandSubscription] = []
        self._action_relay: ActionRelay | None = None
        self._live_gate: LiveGate | None = None
        self._heartbeat = GateHeartbeat(guarding=False)
        if not self._try_start_gate():
            self._outputs.publish_mode(Mode.WAITING, "")
            detail = f"no topic in the graph has {next(iter(profile.command))} yet"
            self._outputs.publish_notice(Notice(Event.WRONG_TYPE, detail, Response.WARN))
        self.create_text_service(topics.STATUS, self._serialize_status)
        self.create_text_service(topics.HISTORY, self._recorder.serialize_history)
        self.spinner.schedule_periodic(HOUSEKEEPING_PERIOD_SECONDS, self._run_housekeeping)
        self.spinner.schedule_periodic(DIAGNOSTICS_PERIOD_SECONDS, self._run_diagnostics)

    def handle_exception(self, error: Exception) -> None:
        """Activate the event EXCEPTION for `error`, or re-raise it if there is no gate yet."""
        if not self._live_gate:
            raise error
        self._live_gate.report_event(Event.EXCEPTION, describe_exception(error))

    def prepare_shutdown(self) -> None:
        """Block until the contingency has sent its final command, and flush all outputs.

        Also ends the action's goals, engages the twist_mux locks, and tells the monitor that
        guarding has ended.
        """
        if self._live_gate:
            gate = self._live_gate.gate
            self.spinner.now = time.monotonic()
            while not gate.shutdown(*self._get_input_times()):
                self._outputs.publish_heartbeat(self._heartbeat)
                time.sleep(gate.tick_period)
                self.spinner.now = time.monotonic()
            if self._action_relay:
                self._action_relay.update_goals()
            self._outputs.publish_locks(True)
            self._outputs.publish_heartbeat(GateHeartbeat(guarding=False))
        self.spinner.run_deferred_calls()
        self._outputs.wait_for_delivery()
        self._recorder.flush_event_log()

    def _get_input_times(self) -> tuple[float, float]:
        """Return the ROS time and the steady time of the current message or timer, in seconds."""
        steady_time = self.spinner.now
        if self._uses_sim_time:
            return self.get_clock().now().nanoseconds * 1e-9, steady_time
        return steady_time, steady_time

    def _try_start_gate(self) -> bool:
        """Create the gate with its publisher, subscriptions, reset service and periodic calls.

        Returns False if the command's type is still unknown. A gate that starts latched blocks
        until the robot subscribes, or a timeout.
        """
        model, codec, guarded_topic = self._model, None, ""
        # In shadow, goals go straight to the controller.
        if model.profile.guards_commands and not (self._shadow and model.profile.guard.action):
            if not (topic := CommandTopic.find_topic(self, model.profile)):
                return False
            model, codec = replace(model, profile=topic.profile), topic.create_codec()
            self._command_topic, guarded_topic = topic, topics.resolve_topic(self, topic.name)
            if not self._shadow:
                self._outputs.create_command_publisher(topic.name, topic.message_class)
                self._state_inputs.resolved_names[topic.name] = guarded_topic
                self._heartbeat = self._build_heartbeat(topic, codec)
        robot_identity = f"{self.context.get_domain_id()} {self.get_namespace()} {guarded_topic}"
        self._live_gate = live_gate = LiveGate(
            model,
            self._outputs,
            codec,
            LatchStore(robot_identity),
            shadow=self._shadow,
            get_input_times=self._get_input_times,
            get_current_time=time.monotonic,
        )
        if self._command_topic:
            self._connect_command_sources(self._command_topic, live_gate)
        qos = topics.create_best_effort_qos(model.profile.rate)
        self.create_subscription(String, topics.VERDICTS, self._on_verdict, qos)
        self.create_service(Trigger, topics.RESET, self._on_reset)
        self.spinner.schedule_periodic(live_gate.gate.tick_period, self._on_tick)
        self.spinner.schedule_periodic(HEARTBEAT_PERIOD_SECONDS, self._send_heartbeat)
        self.spinner.defer_call(self._log_configuration)
        if live_gate.gate.mode is Mode.LATCHED:
            self._outputs.wait_for_subscriber()
        return True

    def _build_heartbeat(self, topic: CommandTopic, codec: Codec) -> GateHeartbeat:
        """Return the heartbeat with all that the monitor needs to send the last resort."""
        guard_settings = topic.profile.guard.model_dump(
            include={"contingency", "unchecked", "action"}, exclude_unset=True
        )
        return GateHeartbeat(
            True,
            get_gate_timeout(topic.profile),
            topic.name,
            topics.get_type_name(topic.message_class),
            self._state_inputs.resolved_names,
            guard_settings,
            codec.message_defaults,
        )

    def _connect_command_sources(self, topic: CommandTopic, live_gate: LiveGate) -> None:
        """Subscribe to the controller, the operator and the backup, and relay the action."""
        guard = topic.profile.guard
        # Messages are counted by their first channel, and the command's follow the state's.
        first_command_index = len(topic.profile.state)

        def subscribe_to_source(source: Source, name: str) -> None:
            """Subscribe to the topic `name` as the commands of `source`."""

            def on_command(message: Any) -> None:
                """Pass `message` to the gate, and count it if it is a timely controller's."""
                queue_delay = self.spinner.get_max_queue_delay()
                is_handled = live_gate.handle_command(source, message, queue_delay)
                if is_handled and source is Source.CONTROLLER:
                    self._recorder.message_counts[first_command_index] += 1

            self._command_subscriptions.append(topic.subscribe_to_source(name, on_command))

        request_topic = topic.name if self._shadow else topic.name + REQUEST_SUFFIX
        subscribe_to_source(Source.CONTROLLER, request_topic)
        if guard.operator:
            subscribe_to_source(Source.OPERATOR, guard.operator.topic)
        if guard.contingency and guard.contingency.kind == "backup":
            subscribe_to_source(Source.BACKUP, guard.contingency.topic)
        if guard.action:
            action_class = topics.load_interface(guard.action.type, "action")
            self._action_relay = ActionRelay(self, guard.action.name, action_class, live_gate)

    def _log_configuration(self) -> None:
        """Log the guarded topics, the veto, what enforces each limit, and an unverified budget."""
        assert self._live_gate
        logger = self.get_logger()
        if output := self._outputs.command_publisher:
            request_topic = self._command_subscriptions[0].subscription.topic_name
            logger.info(
                f"ready to guard {output.topic_name}; "
                f"the controller must publish on {request_topic}"
            )
            if action := self._model.profile.guard.action:
                action_name = topics.resolve_topic(self, action.name + REQUEST_SUFFIX)
                logger.info(f"send goals to {action_name}")
        else:
            logger.info("ready to watch; no command will be published")
        veto = self._live_gate.gate.get_status().veto
        logger.info(f"veto: {veto}".replace("veto: No veto", "no veto"))
        for line in describe_enforcement(self._model):
            logger.info(line)
        calibration = self._model.detection.calibration
        if not calibration.verified:
            logger.warning(calibration.summary)

    def _serialize_status(self) -> str:
        """Return the JSON response of the status service."""
        gate = self._live_gate.gate if self._live_gate else None
        return self._recorder.serialize_status(gate, self._model_loader.status)

    def _on_state(self, indices: Sequence[int], values: Sequence[float], stamp: float) -> None:
        """Pass a state message to the gate and count it; drop it if there is no gate yet."""
        if self._live_gate:
            self._live_gate.handle_state(indices, values, stamp)
            self._recorder.message_counts[indices[0]] += 1

    def _on_verdict(self, message: String) -> None:
        """Decode a message of the monitor, and pass its verdict to the gate."""
        assert self._live_gate
        self._live_gate.handle_verdict(*decode_verdict(message))

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        """Ask the gate to reset, and return `response` with the outcome."""
        assert self._live_gate
        response.success, response.message = self._live_gate.reset()
        return response

    def _on_tick(self) -> None:
        """Run the gate's timeout checks, and update the action's goals."""
        assert self._live_gate
        self._live_gate.handle_tick()
        if self._action_relay:
            self._action_relay.update_goals()

    def _send_heartbeat(self) -> None:
        """Check for a stall, publish the next heartbeat, and restart the stall timeout."""
        assert self._live_gate
        self._live_gate.check_stall()
        self._outputs.publish_heartbeat(self._heartbeat)
        self._live_gate.record_heartbeat(self._heartbeat)

    def _run_housekeeping(self) -> None:
        """Subscribe to new state topics, and try to start the gate if there is none.

        Otherwise update the locks, latch service calls, command QoS and event log, and switch to a
        newly loaded model.
        """
        self._state_inputs.subscribe_to_new_topics()
        if not self._live_gate:
            self._try_start_gate()
            return
        self._outputs.publish_locks(self._live_gate.gate.is_blocking)
        self._outputs.poll_side_calls()
        for subscription in self._command_subscriptions:
            subscription.match_publisher_reliability()
        self._recorder.update_event_log(self._live_gate.gate)
        if loaded := self._model_loader.take_loaded_model():
            self._switch_model(self._live_gate, loaded[0])

    def _switch_model(self, live_gate: LiveGate, model: Model) -> None:
        """Switch the gate to `model`, or store the reason for refusal as the loader's status.

        Queued outputs are flushed first. After a switch, respawned nodes load the new model too.
        """
        gate_model = model
        if self._command_topic:
            update = {"topics": self._command_topic.profile.topics}
            gate_model = replace(model, profile=model.profile.model_copy(update=update))
        # Queued outputs belong to the previous model.
        self.spinner.run_deferred_calls()
        if rejection := live_gate.switch_model(gate_model):
            self._model_loader.status = rejection
        else:
            self._model = self._recorder.model = model
            commit_switched_model()
            self._log_configuration()

    def _run_diagnostics(self) -> None:
        """Report type mismatches and competing publishers to the gate; publish diagnostics.

        Does nothing until the gate has started.
        """
        if not self._live_gate:
            return
        output = self._outputs.command_publisher
        inputs = [
            *self._state_inputs.subscriptions,
            *(source.subscription for source in self._command_subscriptions),
        ]
        other_publishers = graph.describe_other_publishers(self, output) if output else ""
        other_gates = graph.describe_other_publishers(self, self._outputs.sample_publisher)
        self._live_gate.handle_graph_findings(
            {
                Event.WRONG_TYPE: "; ".join(graph.iter_type_mismatches(self, inputs, output)),
                Event.OTHER_PUBLISHER: other_publishers,
                Event.SECOND_GATE: other_gates,
            }
        )
        self._outputs.publish_diagnostics(self._live_gate.gate.get_status())


def _prepare_switch(model: Model) -> None:
    """Compile `model`, and stage a copy for respawned nodes; raise InputError if unusable."""
    check_model_usable(model)
    stage_switched_model(model)


def main() -> int:
    """Run the gate node until it is stopped, and return the process's exit status."""
    return run_node(GateNode)


if __name__ == "__main__":
    sys.exit(main())
