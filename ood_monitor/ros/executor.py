"""A single-threaded executor that preserves arrival order, with a low cost per message.

rclpy's executor builds a new wait set and a task for every message, at a cost that grows with each
topic and service, and it serves topics in creation order. A sample must hold the command that
arrived before its state, however late this process handles either.
"""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation as rcl
from rclpy.node import Node

# Services and clients are polled at this period, which also bounds each wait for a message.
SERVICE_PERIOD_SECONDS = 0.05
# Bounds how long a message backlog may delay the periodic calls.
MAX_CATCH_UP_SECONDS = 0.5


@dataclass
class _PeriodicCall:
    """A callback, its period in seconds, and the monotonic time of its next call."""

    period: float
    callback: Callable[[], None]
    due_time: float


class Executor:
    """Serves one node's subscriptions, services and clients. `schedule_periodic` replaces timers.

    `now` is the arrival time of the message being dispatched, or else the start time of the
    periodic calls. It is in `time.monotonic` seconds, and never decreases.
    """

    def __init__(self, node: Node) -> None:
        self.now = time.monotonic()
        self.idle_delay_seconds = 0.0
        self._node = node
        self._periodic_calls: list[_PeriodicCall] = []
        self._next_due_time = self._last_dispatch_time = self.now
        self._pending_messages: dict[Any, tuple[int, Any, float]] = {}
        self._last_empty_times: dict[Any, float] = {}
        self._start_time = self._earliest_send_time = self.now
        self._deferred_calls: deque[Callable[[], None]] = deque()
        self._wait_sets: dict[int, Any] = {}
        self._prompt_services: Sequence[Any] = ()
        self._prompt_clients: Sequence[Any] = ()
        self._on_prompt_response: Callable[[], None] = lambda: None
        self._is_prompt_entity_ready = False
        self.schedule_periodic(SERVICE_PERIOD_SECONDS, self._poll_services_and_clients)

    def schedule_periodic(self, period: float, callback: Callable[[], None]) -> None:
        """Call `callback` every `period` seconds of steady time, after the queued messages."""
        self._periodic_calls.append(_PeriodicCall(period, callback, self._next_due_time))

    def serve_promptly(
        self, services: Sequence[Any], clients: Sequence[Any], on_response: Callable[[], None]
    ) -> None:
        """Make a request to `services` or a response to `clients` end the executor's wait.

        Others are only polled. `on_response` is called after each such wake-up, when the clients'
        futures are complete. Replaces the arguments of any earlier call.
        """
        self._prompt_services, self._prompt_clients = services, clients
        self._on_prompt_response = on_response
        self._wait_sets.clear()

    def defer_call(self, callback: Callable[[], None]) -> None:
        """Call `callback` once, after `idle_delay_seconds` without a message.

        It runs after the next periodic calls at the latest.
        """
        self._deferred_calls.append(callback)

    def get_max_queue_delay(self) -> float:
        """Return an upper bound on the seconds that the current message was queued.

        The executor's own waits are excluded. Some middleware stamps a message only when it is
        taken, so the bound is measured from the last time that its topic was found empty.
        """
        return time.monotonic() - self._earliest_send_time - SERVICE_PERIOD_SECONDS

    def spin_once(self) -> None:
        """Do one unit of work, or else wait for a message until the next periodic call.

        In order of priority: the due periodic calls, the oldest message, the entities of
        `serve_promptly`, one deferred call.
        """
        timeout = self._next_due_time - time.monotonic()
        if timeout <= 0:
            self._run_periodic_calls()
        elif self._take_pending_messages():
            self._dispatch_oldest_message()
        elif self._is_prompt_entity_ready:
            self._is_prompt_entity_ready, self.now = False, time.monotonic()
            _poll_entities(self._prompt_services, self._prompt_clients)
            self._on_prompt_response()
        elif not self._deferred_calls:
            self._wait_for_message(timeout)
        elif (
            remaining_delay := self._last_dispatch_time + self.idle_delay_seconds - time.monotonic()
        ) > 0:
            self._wait_for_message(min(remaining_delay, timeout))
        else:
            self._deferred_calls.popleft()()

    def run_deferred_calls(self) -> None:
        """Run all deferred calls now, in order."""
        while self._deferred_calls:
            self._deferred_calls.popleft()()

    def _run_periodic_calls(self) -> None:
        """Dispatch the queued messages, then run the due periodic calls and the deferred calls."""
        # Dispatch the backlog first, so that a delay in this process isn't seen as a stale sensor.
        catch_up_start = time.monotonic()
        while self.now < catch_up_start and self._take_pending_messages():
            self._dispatch_oldest_message()
            if time.monotonic() > catch_up_start + MAX_CATCH_UP_SECONDS:
                break
        self.now = time.monotonic()
        for call in self._periodic_calls:
            if self.now >= call.due_time:
                call.due_time += call.period * (1 + (self.now - call.due_time) // call.period)
                call.callback()
        self._next_due_time = min(call.due_time for call in self._periodic_calls)
        self.run_deferred_calls()

    def _take_pending_messages(self) -> bool:
        """Buffer the next message of each subscription, and return whether any is buffered.

        Polling each topic is a hundred times faster than a zero-timeout wait, which still sleeps.
        """
        pending_count, now, last_empty_times = -1, time.monotonic(), self._last_empty_times
        # Repeat until no topic adds one: a message may arrive on a topic that was just polled.
        while pending_count < len(self._pending_messages):
            pending_count = len(self._pending_messages)
            for subscription in self._node.subscriptions:
                if subscription in self._pending_messages:
                    continue
                if taken := subscription.handle.take_message(
                    subscription.msg_type, subscription.raw
                ):
                    # Some middleware leaves the time of receipt at zero.
                    received_ns = taken[1]["received_timestamp"] or time.time_ns()
                    self._pending_messages[subscription] = (
                        received_ns,
                        taken[0],
                        last_empty_times.get(subscription, self._start_time),
                    )
                else:
                    last_empty_times[subscription] = now
        return bool(pending_count)

    def _dispatch_oldest_message(self) -> None:
        """Advance `now` to the arrival of the oldest buffered message, and call its callback."""
        subscription = min(
            self._pending_messages, key=lambda pending: self._pending_messages[pending][0]
        )
        received_ns, message, self._earliest_send_time = self._pending_messages.pop(subscription)
        arrival_time = time.monotonic() - max(time.time_ns() - received_ns, 0) * 1e-9
        self.now = max(self.now, arrival_time)
        subscription.callback(message)
        self._last_dispatch_time = time.monotonic()

    def _poll_services_and_clients(self) -> None:
        """Handle one request per service and response per client; forget closed subscriptions."""
        for destroyed in self._last_empty_times.keys() - self._node.subscriptions:
            del self._last_empty_times[destroyed]
        _poll_entities(list(self._node.services), list(self._node.clients))

    def _wait_for_message(self, timeout: float) -> None:
        """Block for up to `timeout` seconds, until a message arrives.

        An entity of `serve_promptly` also ends the wait, and is flagged for the next `spin_once`.
        """
        subscriptions = list(self._node.subscriptions)
        count, services, clients = len(subscriptions), self._prompt_services, self._prompt_clients
        if count not in self._wait_sets:
            # rcl refuses an empty wait set, so it has one unused timer slot.
            self._wait_sets[count] = rcl.WaitSet(
                count, 0, 1, len(clients), len(services), 0, self._node.context.handle
            )
        wait_set = self._wait_sets[count]
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        service_indices = [wait_set.add_service(service.handle) for service in services]
        client_indices = [wait_set.add_client(client.handle) for client in clients]
        wait_set.wait(int(timeout * 1e9))
        if services or clients:
            self._is_prompt_entity_ready = any(
                wait_set.is_ready("service", index) for index in service_indices
            ) or any(wait_set.is_ready("client", index) for index in client_indices)


def _poll_entities(services: Sequence[Any], clients: Sequence[Any]) -> None:
    """Handle at most one request of each of `services`, and one response of each of `clients`."""
    for service in services:
        _serve_request(service)
    for client in clients:
        _take_response(client)


def _serve_request(service: Any) -> None:
    """Handle one pending request of `service`. Its callback may return a Future to reply later.

    Does nothing if no request is pending.
    """
    request, header = service.handle.service_take_request(service.srv_type.Request)
    if header is None:
        return

    def send_response(response: Any) -> None:
        """Send `response` to the request's client, ignoring an RCLError."""
        # The client may have disconnected.
        with contextlib.suppress(rcl.RCLError):
            service.send_response(response, header)

    response = service.callback(request, service.srv_type.Response())
    if isinstance(response, Future):
        response.add_done_callback(lambda future: send_response(future.result()))
    else:
        send_response(response)


def _take_response(client: Any) -> None:
    """Complete the future of one of `client`'s requests, if a response has arrived."""
    header, response = client.handle.take_response(client.srv_type.Response)
    if header is not None:
        # The request may have been removed after a timeout.
        with contextlib.suppress(KeyError):
            client.get_pending_request(header.request_id.sequence_number).set_result(response)
