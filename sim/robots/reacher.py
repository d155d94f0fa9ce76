"""A two-link arm that works beside a ball on a narrow stand, and controllers for it."""

import math
from typing import Any

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.robots.bullet import BulletRobot, Physics, pybullet

# All lengths and positions are in meters.
UPPER_ARM_LENGTH, FOREARM_LENGTH = 0.3, 0.25
# The minimum and the maximum (shoulder, elbow) angles of a target, in radians.
TARGET_ANGLE_BOUNDS = ((-0.9, 1.0), (0.2, 2.0))
# The range of the number of steps for which a target stays fixed.
STEPS_PER_TARGET = (40, 90)
BALL_POSITION = (0.16, 0.37)
BALL_RADIUS, STAND_RADIUS, STAND_HEIGHT = 0.025, 0.008, 0.13


def compute_fingertip_position(shoulder: float, elbow: float) -> tuple[float, float]:
    """Return the fingertip's (x, y) in meters, for joint angles in radians."""
    return (
        UPPER_ARM_LENGTH * math.cos(shoulder) + FOREARM_LENGTH * math.cos(shoulder + elbow),
        UPPER_ARM_LENGTH * math.sin(shoulder) + FOREARM_LENGTH * math.sin(shoulder + elbow),
    )


def solve_inverse_kinematics(x: float, y: float) -> tuple[float, float]:
    """Return the (shoulder, elbow) angles in radians that put the fingertip nearest to (x, y)."""
    cosine = (x * x + y * y - UPPER_ARM_LENGTH**2 - FOREARM_LENGTH**2) / (
        2 * UPPER_ARM_LENGTH * FOREARM_LENGTH
    )
    elbow = math.acos(min(max(cosine, -1.0), 1.0))
    reach_x, reach_y = compute_fingertip_position(0.0, elbow)
    return math.atan2(y, x) - math.atan2(reach_y, reach_x), elbow


class Reacher(BulletRobot):
    """A planar two-link arm that tracks a target beside a ball on a stand.

    An observation is each joint's angle and velocity, the fingertip's x and y, then the target's.
    The target moves every second or two. The reward is up to 1 for each step, and decays with the
    distance to the target. The episode terminates once the ball has dropped from its stand.
    """

    urdf = "reacher.urdf"
    nominal_physics = Physics(push_force=1.0, masses=(1.0, 1.0))
    sensor_noise = (0.002, 0.01, 0.002, 0.01, 0.001, 0.001, 0.0, 0.0)
    motor_strengths = (1.0, 0.4)
    camera = ((1.25, 0.35, 0.85), (0.2, 0.1, 0.12))

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        stand_half_extents = (STAND_RADIUS, STAND_RADIUS, STAND_HEIGHT / 2)
        self.add_static_box(
            stand_half_extents, (*BALL_POSITION, STAND_HEIGHT / 2), (0.5, 0.5, 0.5, 1)
        )
        self.add_static_box((3.0, 3.0, 0.05), (0.0, 0.0, -0.05), (0.95, 0.95, 0.93, 1))
        self.ball = pybullet.createMultiBody(
            0.05,
            pybullet.createCollisionShape(
                pybullet.GEOM_SPHERE, BALL_RADIUS, physicsClientId=self.client
            ),
            physicsClientId=self.client,
        )
        pybullet.changeVisualShape(
            self.ball, -1, rgbaColor=(0.8, 0.15, 0.2, 1), physicsClientId=self.client
        )

    def _reset_scene(self) -> None:
        """Put the arm at rest at random angles, and the ball on its stand."""
        shoulder, elbow = self.np_random.uniform(*TARGET_ANGLE_BOUNDS)
        self.state = np.array([shoulder, 0.0, elbow, 0.0])
        pybullet.resetBasePositionAndOrientation(
            self.ball, (*BALL_POSITION, STAND_HEIGHT + BALL_RADIUS), (0, 0, 0, 1), self.client
        )
        self._remaining_target_steps = 0

    def _evaluate_state(self, *joint_state: float) -> tuple[tuple[float, ...], float, bool]:
        """Return the noiseless observation, the reward, and whether the ball has dropped.

        Also decrements `_remaining_target_steps`, after sampling a new target if it is 0.
        """
        if not self._remaining_target_steps:
            self._target = compute_fingertip_position(*self.np_random.uniform(*TARGET_ANGLE_BOUNDS))
            self._remaining_target_steps = int(self.np_random.integers(*STEPS_PER_TARGET))
        self._remaining_target_steps -= 1
        fingertip = compute_fingertip_position(joint_state[0], joint_state[2])
        reward = math.exp(-math.dist(fingertip, self._target) / 0.05)
        ball_height = pybullet.getBasePositionAndOrientation(self.ball, self.client)[0][2]
        return (*joint_state, *fingertip, *self._target), reward, ball_height < STAND_HEIGHT


class ReachController:
    """Joint-space PD control toward the target, through a low-pass filtered reference.

    `reference_gain` is the fraction of its error that the reference closes at each step.
    `dither_std` is the standard deviation of noise added to each command, which makes the commands'
    effect identifiable.
    """

    def __init__(
        self,
        seed: int | None = None,
        stiffness: tuple[float, float] = (4.0, 2.5),
        damping: tuple[float, float] = (1.0, 0.3),
        reference_gain: float = 0.15,
        dither_std: float = 0.1,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._stiffness, self._damping = stiffness, damping
        self._reference_gain, self._dither_std = reference_gain, dither_std
        self._reference: list[float] = []

    def __call__(self, observation: FloatArray) -> FloatArray:
        """Return the (shoulder, elbow) PD torque commands plus dither, each in [-1, 1].

        Each call moves the reference angles toward those that reach the observed target.
        """
        observed = observation.tolist()
        reference = self._reference = self._reference or [observed[0], observed[2]]
        torques = []
        for joint, goal in enumerate(solve_inverse_kinematics(*observed[6:])):
            reference[joint] += self._reference_gain * (goal - reference[joint])
            torque = self._stiffness[joint] * (reference[joint] - observed[2 * joint])
            torque -= self._damping[joint] * observed[2 * joint + 1]
            torque += self._dither_std * self._rng.standard_normal()
            torques.append(min(max(torque, -1.0), 1.0))
        return np.array(torques)


def drive_toward_ball(observation: FloatArray) -> FloatArray:
    """Return high-gain (shoulder, elbow) torque commands that drive the fingertip into the ball."""
    error = np.array(solve_inverse_kinematics(*BALL_POSITION)) - observation[[0, 2]]
    return np.clip((20.0, 6.0) * error - (1.5, 0.4) * observation[[1, 3]], -1.0, 1.0)
