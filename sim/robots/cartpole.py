"""A pole on a cart, with the classic benchmark's sizes and limits, and controllers for it."""

import math
from typing import Any

import gymnasium
import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.robots.bullet import BulletRobot, Physics

# The failure limits of Gymnasium's CartPole.
RAIL_END_METERS = 2.4
MAX_POLE_ANGLE_RADIANS = math.radians(12)


class CartPole(BulletRobot):
    """A pole on a cart, commanded by the force on the cart as a fraction of `push_force`.

    An observation is the cart's position and velocity, then the pole's angle and angular velocity.
    The reward is 1 for each step, until the pole leans by 12 degrees or the cart leaves the rail.
    """

    urdf = "cartpole.urdf"
    nominal_physics = Physics(push_force=10.0, masses=(1.0, 0.1))
    sensor_noise = (0.002, 0.01, 0.001, 0.01)
    motor_strengths = (1.0,)
    camera = ((0.0, -4.6, 1.0), (0.0, 0.0, 0.35))

    def _reset_scene(self) -> None:
        """Set each state value to a uniform random number within 0.05 of zero."""
        self.state = self.np_random.uniform(-0.05, 0.05, 4)

    def _evaluate_state(self, *joint_state: float) -> tuple[tuple[float, ...], float, bool]:
        """Return the joint state, a reward of 1, and whether a failure limit is exceeded."""
        return (
            joint_state,
            1.0,
            abs(joint_state[0]) > RAIL_END_METERS or abs(joint_state[2]) > MAX_POLE_ANGLE_RADIANS,
        )


class TwoActionCartPole(CartPole):
    """A cartpole in which action 0 pushes left and action 1 pushes right, with the full force."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.action_space = gymnasium.spaces.Discrete(2)

    def step(self, action: Any) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        """Apply the full force to the left (0) or right (1), and return Gymnasium's step tuple."""
        return super().step([1.0 if action else -1.0])


class BalanceController:
    """State feedback that balances the pole while the cart tracks a randomly changing goal.

    Goals lie within `goal_range` meters of the center. `dither_std` is the standard deviation of
    noise added to each command, which makes the commands' effect identifiable.
    """

    def __init__(
        self,
        seed: int | None = None,
        gains: tuple[float, float, float, float] = (0.2, 0.35, 4.0, 1.0),
        dither_std: float = 0.1,
        goal_range: float = 0.6,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._gains, self._dither_std, self._goal_range = gains, dither_std, goal_range
        self._setpoint = self._goal = 0.0

    def __call__(self, observation: FloatArray) -> FloatArray:
        """Return the state-feedback force command plus dither, shape (1,), in [-1, 1].

        Each call moves the cart's setpoint toward the goal, and may sample a new goal.
        """
        if self._rng.random() < 0.005:
            self._goal = self._rng.uniform(-self._goal_range, self._goal_range)
        self._setpoint += 0.02 * (self._goal - self._setpoint)
        position, velocity, angle, angular_velocity = observation.tolist()
        gains = self._gains
        force = gains[0] * (position - self._setpoint) + gains[1] * velocity
        force += (
            gains[2] * angle
            + gains[3] * angular_velocity
            + self._dither_std * self._rng.standard_normal()
        )
        return np.array([min(max(force, -1.0), 1.0)])


class TwoActionBalanceController(BalanceController):
    """A bang-bang controller: returns the sign of `BalanceController`'s command."""

    def __call__(self, observation: FloatArray) -> FloatArray:
        """Return the force command, shape (1,): -1 or 1."""
        return np.copysign(1.0, super().__call__(observation))


def push_to_topple_pole(observation: FloatArray) -> FloatArray:
    """Return the full-force command, shape (1,), that moves the cart out from under the pole."""
    return np.array([-math.copysign(1.0, observation[2] + 0.1 * observation[3])])
