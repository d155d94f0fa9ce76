"""Encodes samples, verdicts and reports as standard ROS messages."""

import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Float64MultiArray, MultiArrayDimension, String

from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import FloatArray, Samples

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


class SampleEncoder:
    """Encodes a sample row as a Float64MultiArray, labeled with the epoch and model digest."""

    def __init__(self) -> None:
        self._dimension = MultiArrayDimension()
        self._message = Float64MultiArray()
        self._message.layout.dim = [self._dimension]

    def __call__(self, row: FloatArray, epoch: int, model_digest: str = "") -> Float64MultiArray:
        """Return the message for `row`. The same message object is reused on every call."""
        self._dimension.label = f"{epoch} {model_digest}"
        self._dimension.size = self._dimension.stride = len(row)
        self._message.data = array.array("d", row.tobytes())
        return self._message


def parse_epoch_and_model(message: Float64MultiArray) -> tuple[int, str]:
    """Return the gate's epoch and the model digest from the label of a sample message."""
    epoch, _, model_digest = message.layout.dim[0].label.partition(" ")
    return int(epoch), model_digest


def decode_samples(messages: Sequence[Float64MultiArray], state_count: int) -> Samples:
    """Return `Samples` with one row for each message. `state_count` is the state channel count."""
    return Samples(np.array([message.data for message in messages]), state_count)


def encode_verdict(sender: str, verdict: Verdict) -> String:
    """Return `verdict` as a String message. `sender` is one word, unique to a monitor process."""
    return String(data=f"{sender} {verdict.encode()}")


def decode_verdict(message: String) -> tuple[str, Verdict]:
    """Return the sender ID and the verdict in a message made by `encode_verdict`."""
    sender, _, text = message.data.partition(" ")
    return sender, Verdict.decode(text)


def build_report(
    node: Node, name: str, level: bytes, message: str, values: Mapping[str, Any]
) -> DiagnosticArray:
    """Return a DiagnosticArray with one status, stamped by the node's clock.

    Numbers in `values` are written without units, so that PlotJuggler can plot them.
    """
    status = DiagnosticStatus(
        name=name,
        level=level,
        message=message,
        hardware_id=node.get_namespace(),
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )
    report = DiagnosticArray(status=[status])
    report.header.stamp = node.get_clock().now().to_msg()
    return report


def build_diagnostic(
    node: Node, component: str, level: bytes, message: str, values: Mapping[str, Any]
) -> DiagnosticArray:
    """Return a report for /diagnostics, named after the node and `component`.

    All robots share that topic, so the name includes the node's namespace.
    """
    name = f"{node.get_fully_qualified_name().lstrip('/')}: {component}"
    return build_report(node, name, level, message, values)
