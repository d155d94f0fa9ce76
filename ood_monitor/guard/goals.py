"""The life cycle of the action goals that the gate forwards to a trajectory controller."""

import math
from collections.abc import Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from ood_monitor.guard.events import Event
from ood_monitor.guard.live_gate import LiveGate

# How long the server may take to accept or reject a goal before it counts as lost.
ACCEPTANCE_TIMEOUT_SECONDS = 5.0
# Bounds how long a cancel request waits for the controller to finish braking.
MAX_CANCEL_DELAY_SECONDS = 5.0

GoalHandle = TypeVar("GoalHandle", bound=Hashable)


class ActionTransport(Protocol[GoalHandle]):
    """The connection to the real action server and to the clients. No method blocks."""

    action_name: str

    def has_server(self) -> bool:
        """Return whether the action server is reachable."""

    def list_bypassing_goals(self) -> Iterable[GoalHandle]:
        """Return the goals that the server is running, and that did not come through the gate."""

    def has_pending_calls(self) -> bool:
        """Return whether a request to the server, for a result for example, is unanswered."""

    def dispatch_responses(self) -> None:
        """Pass the responses that have arrived from the server to the `GoalTracker`."""

    def discard_pending_calls(self) -> None:
        """Stop waiting for the responses to all requests to the server."""

    def cancel_goal(self, goal: GoalHandle | None) -> None:
        """Ask the server to cancel `goal` or, for None, every goal that it has."""

    def abort_goal(self, goal: GoalHandle, reason: str) -> None:
        """Tell the client that `goal` was aborted for `reason`."""


class GoalTracker(Generic[GoalHandle]):
    """Admits goals, and ends them when the gate blocks or the server fails. Call `update` often.

    A goal is identified by any hashable handle. Times are steady times in seconds.

    A cancel request makes a trajectory controller replace its path by an abrupt hold. So the client
    of a goal is told at once, and the server only when the gate's braking trajectory has ended.
    """

    def __init__(self, live_gate: LiveGate, transport: ActionTransport[GoalHandle]) -> None:
        self._live_gate, self._transport = live_gate, transport
        # For each unfinished goal: the time by which the server must answer, or inf once it has.
        self._deadlines: dict[GoalHandle, float] = {}
        self._should_cancel_on_block = False
        # The latest time at which to cancel all goals; None if no such request is pending.
        self._cancel_deadline: float | None = None
        self._canceled_bypassing_goals: set[GoalHandle] = set()

    def admit_goal(self, goal: GoalHandle, message: Any, time: float) -> bool:
        """Return whether the goal `message` may be sent to the server; publish the reason if not.

        An admitted `goal` is tracked with an acceptance deadline, and drops any pending cancel
        request.
        """
        if not self._transport.has_server():
            reason = f"{self._transport.action_name} has no server"
            self._live_gate.gate.report_rejected_goal(reason)
            return False
        if self._live_gate.handle_goal(message):
            return False
        self._deadlines[goal] = time + ACCEPTANCE_TIMEOUT_SECONDS
        # The new goal preempts the old ones, and must not be canceled with them.
        self._should_cancel_on_block, self._cancel_deadline = True, None
        return True

    def handle_goal_response(self, goal: GoalHandle, is_accepted: bool) -> bool:
        """Record the server's response to `goal`. Return whether to forward it to the client.

        A goal that was aborted while in flight is canceled instead, if the server accepted it.
        """
        if goal not in self._deadlines:
            if is_accepted:
                self._cancel_goal(goal)
            return False
        if is_accepted:
            self._deadlines[goal] = math.inf
        else:
            del self._deadlines[goal]
        return True

    def handle_result(self, goal: GoalHandle) -> bool:
        """Stop tracking `goal`. Return whether to forward its result: False if it was aborted."""
        return self._deadlines.pop(goal, None) is not None

    def allows_cancel(self, goal: GoalHandle | None) -> bool:
        """Return whether to forward a client's request to cancel `goal` or, for None, any goal.

        For a goal that the gate has aborted, it would end the braking or the operator's trajectory.
        """
        return self._cancel_deadline is None if goal is None else goal in self._deadlines

    def handle_cancel_rejection(self) -> None:
        """Activate CALL_FAILED if the server rejected the gate's cancel while a goal runs."""
        # Some servers also reject the request when they have nothing to cancel.
        if self._transport.has_pending_calls():
            description = f"{self._transport.action_name} refused to cancel its goal"
            self._live_gate.report_event(Event.CALL_FAILED, description)

    def update(self, time: float) -> None:
        """Process the server's responses, and abort each goal that may not or can't continue.

        When the gate blocks, also cancels the server's goals: bypassing ones at once, and the
        others after the braking.
        """
        gate = self._live_gate.gate
        block_reason = f"{gate.mode.value} ({gate.cause})" if gate.is_blocking else ""
        if block_reason and self._should_cancel_on_block:
            self._cancel_deadline = time + MAX_CANCEL_DELAY_SECONDS
        self._should_cancel_on_block = not block_reason
        self._send_pending_cancel(time)
        if block_reason and gate.has_started:
            self._cancel_bypassing_goals(block_reason)
        # The server keeps a goal whose path was replaced, and would report success at its end.
        if not (block_reason or gate.is_goal_in_force):
            for goal in list(self._deadlines):
                self._abort_goal(goal, self._describe_replacement())
        self._transport.dispatch_responses()
        for goal, deadline in list(self._deadlines.items()):
            if reason := block_reason or self._check_server(deadline, time):
                self._abort_goal(goal, reason)

    def _send_pending_cancel(self, time: float) -> None:
        """Send a pending request to cancel all goals, after the braking or at its deadline."""
        gate = self._live_gate.gate
        if self._cancel_deadline is not None and (
            time > self._cancel_deadline or gate.is_goal_in_force or not gate.is_trajectory_followed
        ):
            self._cancel_deadline = None
            self._cancel_goal(None)

    def _cancel_bypassing_goals(self, block_reason: str) -> None:
        """Cancel and report, once, each goal that bypassed the gate.

        This doesn't wait for the braking: only the server can tell such a goal's client.
        """
        goals = list(self._transport.list_bypassing_goals())
        for goal in goals:
            if goal not in self._canceled_bypassing_goals:
                self._cancel_goal(goal)
                self._live_gate.gate.report_rejected_goal(
                    f"it was sent straight to {self._transport.action_name}, and is canceled "
                    f"since the gate is {block_reason}"
                )
        self._canceled_bypassing_goals = set(goals)

    def _describe_replacement(self) -> str:
        """Return the reason to abort a goal whose path a later command has replaced."""
        if Event.OPERATOR_DRIVING in self._live_gate.gate.active_events:
            return "the operator took over"
        return "another trajectory replaced it"

    def _abort_goal(self, goal: GoalHandle, reason: str) -> None:
        """Stop tracking `goal`, and tell its client that it was aborted for `reason`."""
        del self._deadlines[goal]
        self._transport.abort_goal(goal, reason)

    def _check_server(self, deadline: float, time: float) -> str:
        """Activate SERVER_LOST if the server is gone or missed `deadline`; return the reason or "".

        If it is gone, the pending calls to it are discarded.
        """
        action_name = self._transport.action_name
        if not self._transport.has_server():
            reason = f"the server of {action_name} has gone"
            self._transport.discard_pending_calls()
        elif time > deadline:
            reason = f"{action_name} gave no answer after {ACCEPTANCE_TIMEOUT_SECONDS:g} s"
        else:
            return ""
        self._live_gate.report_event(Event.SERVER_LOST, reason)
        return reason

    def _cancel_goal(self, goal: GoalHandle | None) -> None:
        """Ask the server, if it is reachable, to cancel `goal` or, for None, every goal."""
        if self._transport.has_server():
            self._transport.cancel_goal(goal)
