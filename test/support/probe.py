"""A test node that spins on its own thread and observes one guarded robot."""

import threading
import time
from typing import Any, NamedTuple

import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String
from std_srvs.srv import Trigger

from ood_monitor.ros import topics
from ood_monitor.ros.executor import Executor

# Long enough for a node to compile its kernels on a busy machine.
TIMEOUT_SECONDS = 90.0


class ReceivedMessage(NamedTuple):
    """A message and its arrival time, in `time.monotonic` seconds."""

    time: float
    message: Any


class Probe:
    """Records a gate's modes and alerts, and waits for conditions.

    Topic names are relative to `namespace`. Times are `time.monotonic` seconds.
    """

    def __init__(self, namespace):
        if not rclpy.ok():
            rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        self.namespace = namespace
        self.node = Node("probe", namespace=namespace)
        self.spinner = Executor(self.node)
        self.modes = self.record_topic(String, topics.MODE, topics.MODE_QOS)
        self.alerts = self.record_topic(DiagnosticArray, topics.ALERTS, topics.ALERTS_QOS)
        self._reset_client = self.node.create_client(Trigger, topics.RESET)
        self._closed = False
        self._thread = threading.Thread(target=self._spin_until_closed, daemon=True)
        self._thread.start()

    @property
    def mode(self):
        """The latest mode published by the gate, or None before the first."""
        return self.modes[-1].message.data if self.modes else None

    def record_topic(self, message_class, topic, qos=1000):
        """Subscribe to `topic`, and return a list that gains a `ReceivedMessage` per message."""
        received = []
        self.node.create_subscription(
            message_class,
            topic,
            lambda message: received.append(ReceivedMessage(self.spinner.now, message)),
            qos,
        )
        return received

    def get_alert_texts(self, since=0.0):
        """Return the text of every alert received at or after `since`."""
        return [
            status.message
            for received in self.alerts[:]
            if received.time >= since
            for status in received.message.status
        ]

    def wait_until(self, condition, description="the condition", timeout_seconds=TIMEOUT_SECONDS):
        """Poll `condition` and return its first truthy value; fail the test on timeout."""
        deadline = time.monotonic() + timeout_seconds
        while not (value := condition()):
            assert self._thread.is_alive(), "the probe has crashed"
            assert time.monotonic() < deadline, (
                f"timed out waiting for {description}; "
                f"the mode is {self.mode}, after {self.get_alert_texts()[-8:]}"
            )
            time.sleep(0.005)
        return value

    def wait_for_mode(self, mode):
        """Block until the gate's latest mode is `mode`."""
        self.wait_until(lambda: self.mode == mode, f"the mode {mode}")

    def wait_for_alert(self, *words, since=0.0):
        """Wait for an alert that contains all `words`, and return its text."""

        def find_matching_alerts():
            """Return the alert texts from `since` on that contain all `words`."""
            return [
                text for text in self.get_alert_texts(since) if all(word in text for word in words)
            ]

        return self.wait_until(find_matching_alerts, f"an alert with {words}")[0]

    def call_service(self, client, request):
        """Return the response to `request`, which is resent if it is lost during discovery."""

        def try_call():
            """Send the request once, and return the response, or None if there is none in 5 s."""
            if not client.service_is_ready():
                return None
            future, deadline = client.call_async(request), time.monotonic() + 5
            self.wait_until(lambda: future.done() or time.monotonic() > deadline)
            return future.result()

        return self.wait_until(try_call, client.srv_name)

    def request_reset(self):
        """Call the gate's reset service, and return its response."""
        return self.call_service(self._reset_client, Trigger.Request())

    def wait_for_process(self, name):
        """Wait for this namespace's "gate" or "monitor", and return its `psutil.Process`."""
        return self.wait_until(lambda: self._find_process(name), f"the {name}'s process")

    def close(self):
        """Stop the spinning thread and destroy the node."""
        self._closed = True
        self._thread.join()
        self.node.destroy_node()

    def _find_process(self, name):
        """Return the descendant process that runs the node `name` in this namespace, or None."""
        for child in psutil.Process().children(recursive=True):
            try:
                arguments = child.cmdline()
            except psutil.NoSuchProcess:
                continue
            if f"__ns:={self.namespace}" in arguments and any(
                argument.endswith(f"{name}_node") for argument in arguments
            ):
                return child
        return None

    def _spin_until_closed(self):
        while not self._closed:
            self.spinner.spin_once()
