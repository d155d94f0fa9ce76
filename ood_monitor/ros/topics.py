"""The names, types and QoS of the nodes' topics."""

import importlib
import math
import re
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from ood_monitor.errors import InputError

ALERTS = "ood_monitor/alerts"
DETECTORS = "ood_monitor/detectors"
HISTORY = "ood_monitor/history"
MODE = "ood_monitor/mode"
HEARTBEAT = "ood_monitor/pulse"
RESET = "ood_monitor/reset"
SAMPLES = "ood_monitor/samples"
SCORES = "ood_monitor/scores"
STATUS = "ood_monitor/status"
VERDICTS = "ood_monitor/verdicts"
VETOES = "ood_monitor/vetoes"
DIAGNOSTICS = "/diagnostics"

MODE_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Transient local, so that a late subscriber still receives the recent alerts.
ALERTS_QOS = QoSProfile(depth=50, durability=DurabilityPolicy.TRANSIENT_LOCAL)

ROS_NAME_PATTERN = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


def compute_queue_depth(rate: float) -> int:
    """Return the queue depth for a topic at `rate` Hz: one second of messages, from 10 to 1000.

    This absorbs a pause in the process, and bounds memory during a flood.
    """
    return min(max(math.ceil(rate), 10), 1000)


def create_best_effort_qos(rate: float) -> QoSProfile:
    """Return a best-effort, volatile QoS for subscribing to a topic at `rate` Hz.

    It matches any publisher, whereas a subscriber that requests more may match none.
    """
    return QoSProfile(depth=compute_queue_depth(rate), reliability=ReliabilityPolicy.BEST_EFFORT)


def apply_namespace(node: Node, name: str) -> str:
    """Return the profile's `name` as a relative name, so that it resolves in the node's namespace.

    A name that already starts with that namespace is returned unchanged. Raises InputError if
    `name` is not a valid ROS name.
    """
    if not ROS_NAME_PATTERN.fullmatch(name):
        raise InputError(f"{name!r} in the profile is not a ROS name")
    return name if name.startswith(f"{node.get_namespace()}/") else name.lstrip("/")


def resolve_topic(node: Node, name: str) -> str:
    """Return the fully qualified topic for the profile's `name`, after namespace and remapping."""
    return str(node.resolve_topic_name(apply_namespace(node, name)))


def load_interface(name: str, interface_kind: str = "msg") -> Any:
    """Import and return the class of a ROS type name such as `geometry_msgs/msg/Twist`.

    `interface_kind` is "msg", "srv" or "action". Raises InputError if the type is not installed.
    """
    package, short_name = name.partition("/")[0], name.rpartition("/")[2]
    try:
        return getattr(importlib.import_module(f"{package}.{interface_kind}"), short_name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"the type {name} isn't installed: check its name, and source the workspace that has it"
        ) from error


def get_type_name(message_class: Any) -> str:
    """Return the ROS type name of `message_class`, such as `geometry_msgs/msg/Twist`."""
    return f"{message_class.__module__.partition('.')[0]}/msg/{message_class.__name__}"
