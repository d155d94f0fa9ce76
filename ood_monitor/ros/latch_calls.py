"""Cancels goals and calls services when a latch begins, without blocking."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from action_msgs.srv import CancelGoal
from rclpy.node import Node

from ood_monitor.profile.guard import GuardSettings
from ood_monitor.ros.command_topic import REQUEST_SUFFIX
from ood_monitor.ros.requests import build_message
from ood_monitor.ros.topics import apply_namespace, load_interface, resolve_topic

# Bounds the wait for a server to appear, and then the wait for its response.
SERVICE_TIMEOUT_SECONDS = 5.0


@dataclass
class _ServiceCall:
    """One configured call. `deadline` is None while it is idle, and `future` until it is sent."""

    client: Any
    request: Any
    deadline: float | None = None
    future: Any = None


class LatchServiceCaller:
    """Makes the calls under `guard.cancel` and `guard.calls`. Times are monotonic seconds."""

    def __init__(self, node: Node, settings: GuardSettings) -> None:
        self._calls = []
        # The relay cancels the guarded action itself, once the arm has braked.
        relayed_actions = []
        if settings.action:
            names = settings.action.name, settings.action.name + REQUEST_SUFFIX
            relayed_actions = [resolve_topic(node, name) for name in names]
        for action in settings.cancel:
            if resolve_topic(node, action) in relayed_actions:
                continue
            client = node.create_client(
                CancelGoal, f"{resolve_topic(node, action)}/_action/cancel_goal"
            )
            # A zero id and stamp mean every goal.
            self._calls.append(_ServiceCall(client, CancelGoal.Request()))
        for call in settings.calls:
            service = load_interface(call.type, "srv")
            request = build_message(service.Request, call.request, f"the request to {call.service}")
            client = node.create_client(
                service, node.resolve_service_name(apply_namespace(node, call.service))
            )
            self._calls.append(_ServiceCall(client, request))

    def start_calls(self, now: float) -> None:
        """Restart every configured call; `poll_calls` sends each once its server is available."""
        self.cancel_calls()
        for call in self._calls:
            call.deadline = now + SERVICE_TIMEOUT_SECONDS

    def cancel_calls(self) -> None:
        """Stop sending, or waiting for, every call in progress."""
        for call in self._calls:
            _clear_call(call)

    def poll_calls(self, now: float) -> Iterator[str]:
        """Send the calls whose servers are ready, and yield a sentence for each that failed.

        Skips idle calls. A call becomes idle once it is answered or times out; it is not retried.
        """
        for call in self._calls:
            if call.deadline is None:
                continue
            if call.future is None and call.client.service_is_ready():
                call.future = call.client.call_async(call.request)
                call.deadline = now + SERVICE_TIMEOUT_SECONDS
            if call.future is not None and call.future.done():
                failure = _describe_refusal(call.future.result())
            elif now > call.deadline:
                reason = "has no server" if call.future is None else "gave no answer"
                failure = f"{reason} after {SERVICE_TIMEOUT_SECONDS:g} s"
            else:
                continue
            _clear_call(call)
            if failure:
                yield f"{call.client.srv_name} {failure}"


def _clear_call(call: _ServiceCall) -> None:
    """Discard the pending request of `call`, if any, and mark the call idle."""
    if call.future is not None:
        call.client.remove_pending_request(call.future)
    call.deadline = call.future = None


def _describe_refusal(response: Any) -> str:
    """Return why a service `response` reports a failure, or "" if it reports none."""
    if isinstance(response, CancelGoal.Response):
        return f"refused, with return code {response.return_code}" if response.return_code else ""
    if getattr(response, "success", True) is False or getattr(response, "ok", True) is False:
        return f"refused: {getattr(response, 'message', '') or 'no reason given'}"
    return ""
