"""Helpers for the subcommands that start the gate or connect to a running one."""

from __future__ import annotations

import argparse
import re
from contextlib import AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ood_monitor.errors import InputError
from ood_monitor.utils.extras import require_extra

if TYPE_CHECKING:
    from ood_monitor.ros.client import Client

# A relative ROS name, such as `robot2/odom`.
ROS_NAME_PATTERN = r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*"


def add_namespace_option(parser: argparse.ArgumentParser) -> None:
    """Add `--namespace`, which selects the running nodes to connect to."""
    parser.add_argument("--namespace", default="", help="the one that the nodes were started in")


def normalize_namespace(namespace: str) -> str:
    """Return `namespace` with one leading and no trailing slash. Raises InputError if invalid."""
    name = namespace.strip("/")
    if name and not re.fullmatch(ROS_NAME_PATTERN, name, re.ASCII):
        raise InputError(f"{name!r} isn't a ROS namespace: use letters, digits, _ and /")
    return f"/{name}"


def connect_to_gate(options: argparse.Namespace) -> AbstractContextManager[Client]:
    """Return a context manager for a ROS client of the nodes in `options.namespace`."""
    namespace = normalize_namespace(options.namespace)
    require_extra("ros", "rclpy")
    from ood_monitor.ros.client import connect_client

    return connect_client(namespace)


def format_event(event: dict[str, Any]) -> str:
    """Return one line for an event log entry: its local time, kind, cause and duration."""
    local_time = datetime.fromtimestamp(event["time"]).astimezone()
    kind = event["kind"] + (" (shadow)" if event["shadow"] else "")
    cause = f"{event['event']}: " if event["event"] != event["kind"] else ""
    duration = "" if event["end"] is None else f"; it lasted {event['end'] - event['time']:.1f} s"
    return f"{local_time:%Y-%m-%d %H:%M:%S}  {kind}  {cause}{event['text']}{duration}"
