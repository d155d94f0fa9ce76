"""Conversions between a simulated robot's state and command vectors and its ROS messages."""

import math
from functools import reduce
from typing import Any

import numpy as np
from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Float64MultiArray

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.robots import Robot

QUEUE_DEPTH = 10


class JointTopicAdapter:
    """The topics of a robot with joints: `JointState` out, and an effort array in.

    The fingertip is listed as two more joints, so that one message holds the whole state.
    """

    command_topic, command_type = "effort", Float64MultiArray

    def __init__(self, node: Node, profile: Profile) -> None:
        self._joint_fields = [tuple(name.split("/")[2:]) for name in profile.state]
        self.sensor_publishers = [node.create_publisher(JointState, "joint_states", QUEUE_DEPTH)]

    def encode_state(self, state: FloatArray) -> list[Any]:
        """Return one message for each of `sensor_publishers`, from a (state channels,) vector."""
        values = dict(zip(self._joint_fields, state, strict=True))
        joint_names = list(dict.fromkeys(name for name, _ in self._joint_fields))
        position = [values[name, "position"] for name in joint_names]
        velocity = [values.get((name, "velocity"), math.nan) for name in joint_names]
        return [JointState(name=joint_names, position=position, velocity=velocity)]

    def encode_command(self, command: FloatArray) -> Any:
        """Return a (command channels,) vector as a `Float64MultiArray`."""
        return Float64MultiArray(data=command.tolist())

    def decode_command(self, message: Any) -> FloatArray:
        """Return the (command channels,) vector in a `Float64MultiArray`."""
        return np.array(message.data)


class BaseTopicAdapter:
    """The topics of a mobile base: `Imu` and `Odometry` out, and a `Twist` in."""

    command_topic, command_type = "cmd_vel", Twist

    def __init__(self, node: Node, profile: Profile) -> None:
        self._field_paths = [name.split("/")[1:] for name in profile.state]
        self.sensor_publishers = [
            node.create_publisher(Imu, "imu", QUEUE_DEPTH),
            node.create_publisher(Odometry, "odom", QUEUE_DEPTH),
        ]

    def encode_state(self, state: FloatArray) -> list[Any]:
        """Return an `Imu` and an `Odometry` message, from a (state channels,) vector."""
        messages = {"imu": Imu(), "odom": Odometry()}
        for (topic, *parents, field), value in zip(self._field_paths, state.tolist(), strict=True):
            setattr(reduce(getattr, parents, messages[topic]), field, value)
        return list(messages.values())

    def encode_command(self, command: FloatArray) -> Any:
        """Return (forward speed in m/s, yaw rate in rad/s) as a `Twist`."""
        forward_speed, yaw_rate = command.tolist()
        return Twist(linear=Vector3(x=forward_speed), angular=Vector3(z=yaw_rate))

    def decode_command(self, message: Any) -> FloatArray:
        """Return a `Twist` as (forward speed in m/s, yaw rate in rad/s)."""
        return np.array([message.linear.x, message.angular.z])


def create_topic_adapter(node: Node, robot: Robot) -> BaseTopicAdapter | JointTopicAdapter:
    """Return the adapter for `robot`'s topics, with its sensor publishers created on `node`."""
    return (BaseTopicAdapter if robot.make_env.is_mobile else JointTopicAdapter)(
        node, robot.profile
    )
