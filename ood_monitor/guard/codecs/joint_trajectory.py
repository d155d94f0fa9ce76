"""The codec for JointTrajectory commands."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.guard.codecs.base import Codec, Request
from ood_monitor.guard.codecs.layout import (
    UNDECLARED_FIELD_MESSAGE,
    check_joint_names,
    get_declared_paths,
)
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import InvalidCommandError, Values
from ood_monitor.profile import Profile
from ood_monitor.signals.fields import to_seconds, write_fields
from ood_monitor.signals.samples import FloatArray

POINT_ARRAY_NAMES = ("positions", "velocities", "accelerations", "effort")
# `time_from_start` of the gate's own trajectories: the controller's time to reach the target.
SETTLING_TIME_NANOSECONDS = 100_000_000


class TrajectoryCodec(Codec):
    """Decodes and builds JointTrajectory messages. A channel's value is that of the last point."""

    def __init__(self, profile: Profile, message_type: type, get_stamp: Callable[[], Any]) -> None:
        if profile.guard.cautious.scale not in (None, 1):
            raise InputError("guard.cautious.scale can't apply: a trajectory is passed whole")
        self.message_defaults: dict[str, Any] = {}
        self._message_type, self._get_stamp = message_type, get_stamp
        self._point_type = import_module("trajectory_msgs.msg").JointTrajectoryPoint
        self._channel_paths, unchecked_paths = get_declared_paths(profile)
        self._declared_paths = {*self._channel_paths, *unchecked_paths}
        self._channels = [path.rpartition("/")[::2] for path in self._channel_paths]
        self._declared_joints = [path.rpartition("/")[0] for path in self._declared_paths]

    def decode_message(self, message: Any) -> Request:
        """Validate `message` and return a request with its final point and its whole trajectory.

        The trajectory's points have shape (derivative orders, points, channels), with NaN for
        omitted joints. Raises InvalidCommandError if `message` is malformed or moves an undeclared
        joint.
        """
        joints, points = message.joint_names, message.points
        check_joint_names(joints, self._declared_joints)
        if not joints or not points:
            raise InvalidCommandError("it is empty")
        times = np.array([to_seconds(point.time_from_start) for point in points])
        if times[0] < 0 or (np.diff(times) <= 0).any():
            raise InvalidCommandError("its times don't rise from point to point")
        arrays = {
            name: _stack_point_arrays(points, name, len(joints)) for name in POINT_ARRAY_NAMES
        }
        for joint_index, joint in enumerate(joints):
            for name in ("positions", "effort"):
                commands_motion = name == "positions" or arrays[name][:, joint_index].any()
                if commands_motion and f"{joint}/{name}" not in self._declared_paths:
                    raise InvalidCommandError(f"{joint}/{name} {UNDECLARED_FIELD_MESSAGE}")
        # A controller interpolates with linear, cubic or quintic splines, depending on whether the
        # points have velocities and accelerations.
        order_count = 1
        if any(point.velocities for point in points):
            order_count = 3 if any(point.accelerations for point in points) else 2
        table = np.zeros((order_count, len(points), len(self._channel_paths)))
        for index, (joint, name) in enumerate(self._channels):
            if joint not in joints:
                table[:, :, index] = np.nan
                continue
            for order, array_name in enumerate(
                POINT_ARRAY_NAMES[:order_count] if name == "positions" else [name]
            ):
                table[order, :, index] = arrays[array_name][:, joints.index(joint)]
        absent = tuple(np.flatnonzero(np.isnan(table[0, 0])).tolist())
        stamp = to_seconds(message.header.stamp)
        age = stamp and to_seconds(self._get_stamp()) - stamp
        goal = table[0, -1].tolist()
        return Request(message, goal, absent, "", Trajectory(times, table), stamp, age)

    def rewrite_message(self, request: Request, values: Values) -> Any:
        """Raise InvalidCommandError: the gate never modifies a trajectory."""
        raise InvalidCommandError("a trajectory is passed or blocked whole")

    def build_message(self, values: Values) -> Any:
        """Return a one-point trajectory to `values`.

        Its stamp stays zero, which in a trajectory means "now" regardless of the robot's clock.
        """
        return self._build_single_point(values, SETTLING_TIME_NANOSECONDS)

    def build_trajectory_message(self, trajectory: Trajectory) -> Any:
        """Return the points of `trajectory` after its first, with their velocities, unstamped."""
        messages = []
        for time in trajectory.times[1:].tolist():
            position, velocity = trajectory.get_state(time)
            message = self._build_single_point(position, round(time * 1e9))
            velocities = dict(zip(self._channel_paths, velocity, strict=True))
            message.points[0].velocities = [
                velocities.get(f"{joint}/positions", 0.0) for joint in message.joint_names
            ]
            messages.append(message)
        points = [message.points[0] for message in messages]
        return self._message_type(joint_names=messages[0].joint_names, points=points)

    def _build_single_point(self, values: Values, nanoseconds: int) -> Any:
        """Return an unstamped trajectory that reaches `values` after `nanoseconds`."""
        joints = list(dict.fromkeys(joint for joint, _ in self._channels))
        message = self._message_type(joint_names=joints, points=[self._point_type()])
        time_from_start = message.points[0].time_from_start
        time_from_start.sec, time_from_start.nanosec = divmod(nanoseconds, 10**9)
        write_fields(message, self._channel_paths, values)
        return message


def _stack_point_arrays(points: list[Any], name: str, joint_count: int) -> FloatArray:
    """Return the array field `name` of all `points`, with shape (points, joints).

    An empty array reads as zeros, except for positions. Raises InvalidCommandError for a wrong
    length or a non-finite value.
    """
    table = np.zeros((len(points), joint_count))
    for point_index, point in enumerate(points):
        values = getattr(point, name)
        if len(values) == joint_count:
            table[point_index] = values
        elif values or name == "positions":
            raise InvalidCommandError(
                f"point {point_index} has {len(values)} {name} for {joint_count} joints"
            )
    for point_index, _ in np.argwhere(~np.isfinite(table)):
        raise InvalidCommandError(f"the {name} of point {point_index} are not finite")
    return table
