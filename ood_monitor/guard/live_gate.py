"""The safety decisions of a gate that runs as a process of its own, beside a monitor process."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ood_monitor.guard.codecs.base import Codec
from ood_monitor.guard.commands.channel_models import check_command_settings
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.events import Event, Mode
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.latch import LatchStore
from ood_monitor.guard.outputs import Outputs
from ood_monitor.guard.reset_policy import MIN_RESET_INTERVAL_SECONDS
from ood_monitor.model import Model
from ood_monitor.profile import Profile
from ood_monitor.protocol.heartbeat import GateHeartbeat
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.sources import get_topic_settings

# The gate counts as stalled after this fraction of the monitor's timeout. It so latches before the
# monitor takes over, and the two never both command the robot.
STALL_TIMEOUT_FRACTION = 0.9


class LiveGate:
    """Wraps the current `gate`, and handles the faults that only a live process can have.

    `get_input_times` returns the ROS time and the steady time at which the current input arrived.
    `get_current_time` returns the steady time now, which is later if the input was queued. All
    times are in seconds.
    """

    def __init__(
        self,
        model: Model,
        outputs: Outputs,
        codec: Codec | None,
        latch_store: LatchStore,
        *,
        shadow: bool,
        get_input_times: Callable[[], tuple[float, float]],
        get_current_time: Callable[[], float],
    ) -> None:
        self.gate = Gate(model, outputs, codec, latch_store, shadow)
        self._codec, self._latch_store, self._shadow = codec, latch_store, shadow
        self._get_input_times, self._get_current_time = get_input_times, get_current_time
        self._command_timeouts = get_command_timeouts(model.profile)
        self._stall_seconds = self._stall_deadline = math.inf
        self._reset_lockout_end_time = -math.inf
        self._monitor_id: str | None = None
        self._previous_graph_findings: Mapping[Event, str] = {}

    def handle_state(self, indices: Sequence[int], values: Sequence[float], stamp: float) -> None:
        """Check for a stall, and pass one state message to the gate."""
        self.check_stall()
        self.gate.handle_state(indices, values, *self._get_input_times(), stamp)

    def handle_command(self, source: Source, message: Any, queue_delay: float) -> bool:
        """Check for a stall, pass a command to the gate and return True; False if it is too old.

        It is dropped if `queue_delay`, the most seconds that it may have been queued, reaches the
        source's timeout.
        """
        # A command that queued up while this process was paused must not reach the robot late.
        if queue_delay >= self._command_timeouts[source]:
            return False
        self.check_stall()
        if source is Source.CONTROLLER:
            self.gate.handle_command(message, *self._get_input_times())
        elif source is Source.OPERATOR:
            self.gate.handle_operator_command(message, *self._get_input_times())
        else:
            self.gate.handle_backup_command(message, *self._get_input_times())
        return True

    def handle_goal(self, goal: Any) -> str:
        """Check for a stall, and pass an action goal to the gate. Return its rejection or ""."""
        self.check_stall()
        if hasattr(goal, "multi_dof_trajectory") and goal.multi_dof_trajectory.points:
            reason = "its multi_dof_trajectory can't be checked"
            self.gate.report_rejected_goal(reason)
            return reason
        return self.gate.handle_goal(goal.trajectory, *self._get_input_times())

    def handle_verdict(self, monitor_id: str, verdict: Verdict) -> None:
        """Check for a stall, and pass `verdict` to the gate.

        A change of `monitor_id`, which identifies the sending process, activates the event
        VERDICT_LATE.
        """
        self.check_stall()
        # A restarted monitor may answer in time, but has lost its accumulated statistics.
        if self._monitor_id not in (None, monitor_id):
            self.report_event(Event.VERDICT_LATE, "the monitor was restarted")
        self._monitor_id = monitor_id
        self.gate.handle_verdict(verdict, *self._get_input_times())

    def handle_tick(self) -> None:
        """Check for a stall, and run the gate's timeout checks."""
        self.check_stall()
        self.gate.handle_tick(*self._get_input_times())

    def reset(self) -> tuple[bool, str]:
        """Check for a stall, and ask the gate to reset. Return success, and a message."""
        self.check_stall()
        # A request that was queued during a stall must not clear the latch that the stall caused.
        if self._get_current_time() < self._reset_lockout_end_time:
            return False, f"refused: the gate stalled under {MIN_RESET_INTERVAL_SECONDS:g} s ago"
        return self.gate.reset(*self._get_input_times())

    def handle_graph_findings(self, findings: Mapping[Event, str]) -> None:
        """Activate each event that has a description in both this ROS graph scan and the last.

        At its first discovery a node may have no name yet, or be this gate's exiting predecessor.
        """
        for event, description in findings.items():
            if description and self._previous_graph_findings.get(event):
                self.report_event(event, description)
        self._previous_graph_findings = findings

    def report_event(self, event: Event, description: str) -> None:
        """Activate `event` for TRANSIENT_EVENT_SECONDS from the time of the current input."""
        self.gate.report_event(event, description, *self._get_input_times())

    def record_heartbeat(self, heartbeat: GateHeartbeat) -> None:
        """Restart the stall timeout, unless `heartbeat`, just sent, has `guarding` false.

        Call `check_stall` before sending it.
        """
        if heartbeat.guarding:
            self._stall_seconds = STALL_TIMEOUT_FRACTION * heartbeat.timeout
            self._stall_deadline = self._get_current_time() + self._stall_seconds

    def check_stall(self) -> None:
        """Activate the event GATE_STALLED, once, if the last heartbeat sent has nearly timed out.

        Resets are then refused for MIN_RESET_INTERVAL_SECONDS. The monitor may have stopped the
        robot meanwhile, which must not restart by itself. A gate that has not started is exempt.
        """
        if self._get_current_time() > self._stall_deadline:
            self._stall_deadline = math.inf
            if self.gate.has_started:
                self._reset_lockout_end_time = self._get_current_time() + MIN_RESET_INTERVAL_SECONDS
                description = f"it did not run for {self._stall_seconds:.2g} s or more"
                self.report_event(Event.GATE_STALLED, description)

    def switch_model(self, model: Model) -> str:
        """Replace `gate` by one with `model`, and return ""; or return the reason for refusing.

        A latch passes to the new gate through its file, as it does across a restart.
        """
        self.check_stall()
        if self.gate.mode is Mode.LATCHED and not (self._shadow or self._latch_store.is_saved):
            return "its latch can't be stored; reset it first"
        self.gate = self.gate.create_successor(model, self._codec, self._latch_store)
        self._command_timeouts = get_command_timeouts(model.profile)
        return ""


def get_command_timeouts(profile: Profile) -> dict[Source, float]:
    """Return the timeout, in seconds, of each source of commands that `profile` configures."""
    timeouts = {}
    if profile.command:
        first_channel = next(iter(profile.command))
        timeouts[Source.CONTROLLER] = get_topic_settings(profile, first_channel).timeout
    if operator := profile.guard.operator:
        timeouts[Source.OPERATOR] = operator.timeout
    if (contingency := profile.guard.contingency) and contingency.kind == "backup":
        timeouts[Source.BACKUP] = contingency.timeout
    return timeouts


def check_model_usable(model: Model) -> None:
    """Raise InputError if a gate can't use `model`. Also compiles the code that it will need."""
    check_command_settings(model.profile, model.envelope)
    Gate(model, Outputs(), shadow=True)
