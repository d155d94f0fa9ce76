"""A service client for a running gate and monitor, so that the CLI needs no `ros2`."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from ood_monitor.errors import InputError
from ood_monitor.ros import topics
from ood_monitor.ros.process import start_ros

# Covers one of Fast DDS's discovery announcements, which repeat every three seconds.
DISCOVERY_TIMEOUT_SECONDS = 3.4
# Bounds the wait for the monitor, which is queried once the gate has been discovered.
RESPONSE_TIMEOUT_SECONDS = 1.0


class Client:
    """Calls the services of the gate and the monitor in `node`'s namespace."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._clients = {
            name: node.create_client(Trigger, name)
            for name in (topics.STATUS, topics.HISTORY, topics.DETECTORS, topics.RESET)
        }

    def query_gate(self, service: str) -> Any:
        """Return the parsed JSON response of the gate's `service`; raise InputError on timeout."""
        if (
            response := self._call_with_retries(
                service, Trigger.Request(), DISCOVERY_TIMEOUT_SECONDS
            )
        ) is None:
            node = self._node
            raise InputError(
                f"no gate answers under {node.get_namespace()} on domain "
                f"{node.context.get_domain_id()}: start one with `run`, or check --namespace"
            )
        return json.loads(response.message)

    def query_monitor(self) -> Any:
        """Return the monitor's parsed JSON status, or None on timeout."""
        response = self._call_with_retries(
            topics.DETECTORS, Trigger.Request(), RESPONSE_TIMEOUT_SECONDS
        )
        return response and json.loads(response.message)

    def request_reset(self) -> Any:
        """Request a reset of the gate's latch, and return the `Trigger` response.

        Queries the status first, with retries, to complete discovery; that raises InputError if no
        gate answers. The reset is sent only once, since the gate rejects resets in quick
        succession.
        """
        self.query_gate(topics.STATUS)
        return self._call_once(self._clients[topics.RESET], Trigger.Request())

    def set_model(self, node_name: str, path: str) -> None:
        """Set the parameter `model` of the node `node_name` to `path`, which starts its loading.

        Raises InputError if the node refuses or doesn't respond.
        """
        client = self._node.create_client(SetParameters, f"{node_name}/set_parameters")
        parameter = Parameter("model", value=path).to_parameter_msg()
        (result,) = self._call_once(client, SetParameters.Request(parameters=[parameter])).results
        if not result.successful:
            raise InputError(result.reason)

    def _call_once(self, client: Any, request: Any) -> Any:
        """Send `request` exactly once and return the response; raise InputError on timeout."""
        if client.wait_for_service(DISCOVERY_TIMEOUT_SECONDS):
            future = client.call_async(request)
            rclpy.spin_until_future_complete(
                self._node, future, timeout_sec=DISCOVERY_TIMEOUT_SECONDS
            )
            if future.done():
                return future.result()
        raise InputError(f"{client.srv_name} doesn't answer; see `status`")

    def _call_with_retries(self, service: str, request: Any, timeout_seconds: float) -> Any:
        """Return the response of `service`, or None after `timeout_seconds`.

        A request can be lost during discovery, so it is sent again until then.
        """
        client, deadline = self._clients[service], time.monotonic() + timeout_seconds
        while client.wait_for_service(max(deadline - time.monotonic(), 0)):
            future = client.call_async(request)
            rclpy.spin_until_future_complete(
                self._node, future, timeout_sec=RESPONSE_TIMEOUT_SECONDS / 2
            )
            if future.done() or time.monotonic() > deadline:
                return future.result()
        return None


@contextmanager
def connect_client(namespace: str) -> Iterator[Client]:
    """Initialize ROS and yield a `Client` in `namespace`; shut ROS down on exit."""
    context = rclpy.get_default_context()
    try:
        start_ros([])
        node = Node("ood_client", namespace=namespace, start_parameter_services=False)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"can't join ROS: {str(error).splitlines()[0]}") from error
    try:
        yield Client(node)
    finally:
        node.destroy_node()
        context.try_shutdown()
