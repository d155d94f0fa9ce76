"""Serves an action of any type under its `_request` name, and forwards the goals that may run.

It uses the action's underlying services and topics. A goal so keeps its ID, and its feedback and
result reach the client unchanged. `GoalTracker` makes the decisions.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from action_msgs.msg import GoalInfo, GoalStatus, GoalStatusArray
from action_msgs.srv import CancelGoal
from rclpy.qos import qos_profile_action_status_default

from ood_monitor.guard.goals import GoalTracker
from ood_monitor.guard.live_gate import LiveGate
from ood_monitor.ros.command_topic import REQUEST_SUFFIX
from ood_monitor.ros.process import SpinningNode
from ood_monitor.ros.topics import resolve_topic

# Finished goals whose results a client can still request. Bounds the memory of a long run.
MAX_FINISHED_GOAL_COUNT = 32
# FollowJointTrajectory's INVALID_GOAL. Its default error code, 0, would mean success.
ABORTED_ERROR_CODE = -1
FEEDBACK_QUEUE_DEPTH = 10
RUNNING_STATUSES = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING)


@dataclass(eq=False)
class RelayedGoal:
    """A goal of the server, and the responses to its client's send-goal and get-result requests."""

    info: GoalInfo
    acceptance: Future[Any] = field(default_factory=Future)
    result: Future[Any] = field(default_factory=Future)


class ActionRelay:
    """The ROS `ActionTransport` between the clients of an action and its real server."""

    def __init__(
        self, node: SpinningNode, name: str, action_class: Any, live_gate: LiveGate
    ) -> None:
        self.action_name = resolve_topic(node, name)
        self._node = node
        self._tracker: GoalTracker[RelayedGoal] = GoalTracker(live_gate, self)
        self._goals: dict[bytes, RelayedGoal] = {}
        self._bypassing_goals: dict[bytes, RelayedGoal] = {}
        self._pending_calls: list[tuple[Any, Callable[[Any], None]]] = []
        relay_prefix = f"{resolve_topic(node, name + REQUEST_SUFFIX)}/_action"
        server_prefix = f"{self.action_name}/_action"
        self._send_goal_service = action_class.Impl.SendGoalService
        self._get_result_service = action_class.Impl.GetResultService
        self._clients, services = {}, []
        for service_name, service, callback in (
            ("send_goal", self._send_goal_service, self._on_goal_request),
            ("get_result", self._get_result_service, self._on_result_request),
            ("cancel_goal", CancelGoal, self._on_cancel_request),
        ):
            client = node.create_client(service, f"{server_prefix}/{service_name}")
            self._clients[service_name] = client
            services.append(
                node.create_service(service, f"{relay_prefix}/{service_name}", callback)
            )
        node.spinner.serve_promptly(services, list(self._clients.values()), self.update_goals)
        node.create_subscription(
            GoalStatusArray,
            f"{server_prefix}/status",
            self._on_server_status,
            qos_profile_action_status_default,
        )
        self._status_publisher = node.create_publisher(
            GoalStatusArray, f"{relay_prefix}/status", qos_profile_action_status_default
        )
        feedback_class = action_class.Impl.FeedbackMessage
        publisher = node.create_publisher(
            feedback_class, f"{relay_prefix}/feedback", FEEDBACK_QUEUE_DEPTH
        )
        node.create_subscription(
            feedback_class, f"{server_prefix}/feedback", publisher.publish, FEEDBACK_QUEUE_DEPTH
        )

    def update_goals(self) -> None:
        """Forward the server's responses, and end the goals that must stop. Call it each tick."""
        self._tracker.update(self._node.spinner.now)

    def has_server(self) -> bool:
        """Return whether all of the action server's services are discovered."""
        return all(client.service_is_ready() for client in self._clients.values())

    def list_bypassing_goals(self) -> list[RelayedGoal]:
        """Return the goals that the server is running, and that did not come through the gate."""
        return list(self._bypassing_goals.values())

    def has_pending_calls(self) -> bool:
        """Return whether a request to the server is still unanswered."""
        return any(not future.done() for future, _ in self._pending_calls)

    def dispatch_responses(self) -> None:
        """Run the callback of each request to the server that has been answered."""
        for future, callback in [call for call in self._pending_calls if call[0].done()]:
            self._pending_calls.remove((future, callback))
            callback(future.result())

    def discard_pending_calls(self) -> None:
        """Stop waiting for the responses to all requests to the server."""
        self._pending_calls.clear()

    def cancel_goal(self, goal: RelayedGoal | None) -> None:
        """Ask the server to cancel `goal` or, for None, every goal that it has."""
        # A zero ID and stamp select every goal.
        request = CancelGoal.Request(goal_info=goal.info if goal else GoalInfo())
        self._call_server("cancel_goal", request, self._on_cancel_response)

    def abort_goal(self, goal: RelayedGoal, reason: str) -> None:
        """Give the client an aborted result with `reason`, and publish the goals' status.

        A client that still awaits the acceptance gets a rejection. The server is not told.
        """
        if not goal.acceptance.done():
            goal.acceptance.set_result(self._send_goal_service.Response())
        response = self._get_result_service.Response(status=GoalStatus.STATUS_ABORTED)
        error_fields = {"error_code": ABORTED_ERROR_CODE, "error_string": f"ood_monitor: {reason}"}
        for name, value in error_fields.items():
            if hasattr(response.result, name):
                setattr(response.result, name, value)
        goal.result.set_result(response)
        self._publish_status()

    def _on_server_status(self, message: GoalStatusArray) -> None:
        """Record the server's running goals that bypassed the gate, and call `update_goals`."""
        running_goals = {
            bytes(entry.goal_info.goal_id.uuid): RelayedGoal(
                GoalInfo(goal_id=entry.goal_info.goal_id)
            )
            for entry in message.status_list
            if entry.status in RUNNING_STATUSES
        }
        self._bypassing_goals = {
            goal_id: self._bypassing_goals.get(goal_id, goal)
            for goal_id, goal in running_goals.items()
            if goal_id not in self._goals
        }
        self.update_goals()

    def _on_goal_request(self, request: Any, rejection: Any) -> Any:
        """Forward an admitted goal, and return the future of its acceptance; else `rejection`.

        A repeated goal ID gets the existing future. Finished goals beyond MAX_FINISHED_GOAL_COUNT
        are discarded.
        """
        goal_id = bytes(request.goal_id.uuid)
        if goal_id in self._goals:
            return self._goals[goal_id].acceptance
        goal = RelayedGoal(GoalInfo(goal_id=request.goal_id))
        if not self._tracker.admit_goal(goal, request.goal, self._node.spinner.now):
            return rejection
        finished_ids = [key for key, other in self._goals.items() if other.result.done()]
        for finished_id in finished_ids[:-MAX_FINISHED_GOAL_COUNT]:
            del self._goals[finished_id]
        self._goals[goal_id] = goal
        self._call_server("send_goal", request, partial(self._on_goal_response, goal))
        return goal.acceptance

    def _on_result_request(self, request: Any, unknown_response: Any) -> Any:
        """Return the future of the requested goal's result, or `unknown_response`."""
        goal = self._goals.get(bytes(request.goal_id.uuid))
        return goal.result if goal else unknown_response

    def _on_cancel_request(self, request: Any, rejection: Any) -> Any:
        """Forward a client's cancel request and return its future; or return `rejection`."""
        if not self._tracker.allows_cancel(self._goals.get(bytes(request.goal_info.goal_id.uuid))):
            rejection.return_code = CancelGoal.Response.ERROR_GOAL_TERMINATED
            return rejection
        if not self.has_server():
            rejection.return_code = CancelGoal.Response.ERROR_REJECTED
            return rejection
        response: Future[Any] = Future()
        self._call_server("cancel_goal", request, response.set_result)
        return response

    def _on_goal_response(self, goal: RelayedGoal, response: Any) -> None:
        """Forward the server's acceptance or rejection, unless the goal was aborted meanwhile.

        For an accepted goal, publishes the status and requests the result.
        """
        if not self._tracker.handle_goal_response(goal, response.accepted):
            return
        goal.acceptance.set_result(response)
        if not response.accepted:
            goal.result.set_result(self._get_result_service.Response())
            return
        goal.info.stamp = response.stamp
        self._publish_status()
        request = self._get_result_service.Request(goal_id=goal.info.goal_id)
        self._call_server("get_result", request, partial(self._on_result_response, goal))

    def _on_result_response(self, goal: RelayedGoal, response: Any) -> None:
        """Forward the server's result and publish the status, unless the goal was aborted."""
        if self._tracker.handle_result(goal):
            goal.result.set_result(response)
            self._publish_status()

    def _on_cancel_response(self, response: Any) -> None:
        """Tell the tracker if the server rejected the gate's own cancel request."""
        if response.return_code == CancelGoal.Response.ERROR_REJECTED:
            self._tracker.handle_cancel_rejection()

    def _call_server(
        self, service_name: str, request: Any, callback: Callable[[Any], None]
    ) -> None:
        """Send `request` without blocking. `dispatch_responses` passes the reply to `callback`."""
        self._pending_calls.append((self._clients[service_name].call_async(request), callback))

    def _publish_status(self) -> None:
        """Publish the status of every goal that the server has accepted."""
        statuses = []
        for goal in self._goals.values():
            if goal.acceptance.done() and goal.acceptance.result().accepted:
                is_finished = goal.result.done()
                status = goal.result.result().status if is_finished else GoalStatus.STATUS_EXECUTING
                statuses.append(GoalStatus(goal_info=goal.info, status=status))
        self._status_publisher.publish(GoalStatusArray(status_list=statuses))
