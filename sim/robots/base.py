"""A differential-drive base inside a fence, and controllers for it."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.polygons import compute_signed_distance
from ood_monitor_sim.robots.bullet import JOINTS, RATE_HZ, BulletRobot, Physics, pybullet

# The fence's vertices (x, y), in meters.
FENCE_VERTICES = np.array([[-1.8, -1.3], [1.8, -1.3], [1.8, 0.5], [0.9, 1.3], [-1.8, 1.3]])
# In meters.
BODY_RADIUS, WHEEL_RADIUS, HALF_TRACK = 0.2, 0.06, 0.15
# The limits on forward speed (m/s) and yaw rate (rad/s).
MAX_SPEEDS = np.array([0.6, 1.0])
# The driver's linear (m/s²) and angular (rad/s²) limits, as in diff_drive_controller.
MAX_ACCELERATIONS = np.array([1.0, 3.0])
# The minimum distance from the fence of a start position or a goal.
MIN_GOAL_CLEARANCE_METERS = 0.55


def compute_fence_clearance(x: float, y: float) -> float:
    """Return the distance in meters from (x, y) to the fence, negative outside it."""
    return -compute_signed_distance(FENCE_VERTICES, len(FENCE_VERTICES), x, y)


def _sample_position(rng: np.random.Generator) -> FloatArray:
    """Return a uniform random (x, y) at least `MIN_GOAL_CLEARANCE_METERS` inside the fence."""
    while True:
        position = rng.uniform(FENCE_VERTICES.min(axis=0), FENCE_VERTICES.max(axis=0))
        if compute_fence_clearance(*position) >= MIN_GOAL_CLEARANCE_METERS:
            return position


class Base(BulletRobot):
    """A differential-drive base, commanded by forward speed (m/s) and yaw rate (rad/s).

    An observation is x, y, the quaternion, both speeds from wheel odometry, the gyroscope's yaw
    rate and the forward acceleration. The reward is 1 for each step, and the episode terminates
    when the base touches the fence.
    """

    urdf = "base.urdf"
    is_mobile = True
    nominal_physics = Physics(push_force=1.0, masses=(0.3, 0.3))
    sensor_noise = (0.001, 0.001, 0.0002, 0.0002, 0.0005, 0.0005, 0.005, 0.01, 0.005, 0.05)
    motor_strengths = (1.0, 1.0)
    camera = ((0.0, -4.0, 4.9), (0.0, -0.1, 0.0))

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        pybullet.setPhysicsEngineParameter(numSubSteps=2, physicsClientId=self.client)
        # The casters (link -1) have no friction, and the wheels don't slip.
        for link, friction in ((-1, 0.0), (0, 2.0), (1, 2.0)):
            pybullet.changeDynamics(
                self.body, link, lateralFriction=friction, physicsClientId=self.client
            )
        self.add_static_box((50.0, 50.0, 0.05), (0.0, 0.0, -0.05), (0.95, 0.95, 0.93, 1))
        for start, end in (
            pairwise([*FENCE_VERTICES, FENCE_VERTICES[0]]) if self.render_mode else ()
        ):
            half_length, heading = math.dist(start, end) / 2, math.atan2(*(end - start)[::-1])
            self.add_static_box(
                (half_length, 0.015, 0.002), (*(start + end) / 2, 0), (0.8, 0.15, 0.2, 1), heading
            )

    @property
    def state(self) -> FloatArray:
        """The true pose, shape (6,): x and y in meters, then the quaternion (x, y, z, w)."""
        position, orientation = pybullet.getBasePositionAndOrientation(self.body, self.client)
        return np.array([*position[:2], *orientation])

    @state.setter
    def state(self, values: ArrayLike) -> None:
        """Teleport the base to the pose `values`: x, y, then the quaternion (x, y, z, w)."""
        x, y, *orientation = np.asarray(values).tolist()
        pybullet.resetBasePositionAndOrientation(
            self.body, (x, y, WHEEL_RADIUS), orientation, self.client
        )

    def _reset_scene(self) -> None:
        """Put the base at rest, at a random position and heading inside the fence."""
        half_yaw = self.np_random.uniform(-math.pi, math.pi) / 2
        self.state = np.array(
            [*_sample_position(self.np_random), 0, 0, math.sin(half_yaw), math.cos(half_yaw)]
        )
        for joint in JOINTS:
            pybullet.resetJointState(self.body, joint, 0, 0, self.client)
        self._twist, self._speed = np.zeros(2), 0.0

    def _apply_command(self, command: list[float]) -> None:
        """Set the wheel velocities for a twist `command`, within speed and acceleration limits."""
        target_twist = np.clip(command, -MAX_SPEEDS, MAX_SPEEDS)
        max_change = MAX_ACCELERATIONS / RATE_HZ
        self._twist += np.clip(target_twist - self._twist, -max_change, max_change)
        forward_speed, yaw_rate = self._twist.tolist()
        rim_speeds = (
            (forward_speed - HALF_TRACK * yaw_rate) * self.physics.first_motor_gain,
            forward_speed + HALF_TRACK * yaw_rate,
        )
        pybullet.setJointMotorControlArray(
            self.body,
            JOINTS,
            pybullet.VELOCITY_CONTROL,
            targetVelocities=[rim_speed / WHEEL_RADIUS for rim_speed in rim_speeds],
            forces=[self.physics.push_force] * 2,
            physicsClientId=self.client,
        )

    def _evaluate_state(self, *joint_state: float) -> tuple[tuple[float, ...], float, bool]:
        """Return the noiseless observation, a reward of 1, and whether the base hit the fence.

        Stores the forward speed, from which the next call computes the acceleration.
        """
        pose = self.state.tolist()
        (left_speed, right_speed) = WHEEL_RADIUS * np.array(joint_state[1::2])
        (velocity_x, velocity_y, _), (_, _, yaw_rate) = pybullet.getBaseVelocity(
            self.body, self.client
        )
        heading, previous_speed = _compute_heading(pose), self._speed
        self._speed = velocity_x * math.cos(heading) + velocity_y * math.sin(heading)
        odometry_twist = (left_speed + right_speed) / 2, (right_speed - left_speed) / 2 / HALF_TRACK
        observation = (*pose, *odometry_twist, yaw_rate, (self._speed - previous_speed) * RATE_HZ)
        return observation, 1.0, compute_fence_clearance(*pose[:2]) < BODY_RADIUS


def _compute_heading(observation: list[float]) -> float:
    """Return the yaw in radians from a list that starts with x, y and a quaternion."""
    return 2 * math.atan2(observation[4], observation[5])


class WaypointController:
    """Drives to random goals, each at a random speed, and pauses at random.

    `heading_gain` is the yaw rate for each radian of heading error. `pause_probability` applies at
    each step.
    """

    def __init__(
        self, seed: int | None = None, heading_gain: float = 2.0, pause_probability: float = 0.004
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._heading_gain = heading_gain
        self._pause_probability = pause_probability
        self._remaining_pause_steps = 0
        self._sample_goal()

    def _sample_goal(self) -> None:
        """Replace the goal position and the speed factor with new random values."""
        self._goal, self._speed_factor = _sample_position(self._rng), self._rng.uniform(0.5, 1.1)

    def __call__(self, observation: FloatArray) -> FloatArray:
        """Return the (forward speed, yaw rate) command toward the goal, or zeros during a pause.

        Starts pauses at random, and samples a new goal within 0.1 m of the current one.
        """
        if self._rng.random() < self._pause_probability:
            self._remaining_pause_steps = int(self._rng.integers(RATE_HZ // 2, 2 * RATE_HZ))
        if self._remaining_pause_steps:
            self._remaining_pause_steps -= 1
            return np.zeros(2)
        offset_x, offset_y = (self._goal - observation[:2]).tolist()
        distance = math.hypot(offset_x, offset_y)
        if distance < 0.1:
            self._sample_goal()
        heading_error = math.remainder(
            math.atan2(offset_y, offset_x) - _compute_heading(observation.tolist()), math.tau
        )
        forward_speed = (
            min(self._speed_factor * MAX_SPEEDS[0], distance + 0.05)
            * max(math.cos(heading_error), 0) ** 8
        )
        return np.clip([forward_speed, self._heading_gain * heading_error], -MAX_SPEEDS, MAX_SPEEDS)


def drive_forward_at_max_speed(observation: FloatArray) -> FloatArray:
    """Return the command for maximum forward speed and no turning, whatever the observation."""
    return np.array([MAX_SPEEDS[0], 0.0])
