"""The cartpole world and look-ahead agent of Boult et al.'s formal framework of novelty.

Any parameter can be an array that broadcasts against the episodes, to simulate a grid at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from ood_monitor.signals.samples import FloatArray

PERIOD_SECONDS = 0.02
EPISODE_STEPS = 500
EPISODE_COUNT = 20
RAIL_END_METERS = 2.4
MAX_POLE_ANGLE_RADIANS = math.radians(12)

ScalarOrArray = float | FloatArray
# The last axis of a state is the cart's position and velocity, the pole's angle and its velocity.
StateVector = tuple[float, float, float, float]


@dataclass(frozen=True)
class World:
    """The cartpole's physical parameters, in SI units.

    `rail_end` and `hidden_cart_speed`, that of a second cart that touches nothing, are never
    observed.
    """

    gravity: ScalarOrArray = 9.8
    cart_mass: ScalarOrArray = 1.0
    pole_mass: ScalarOrArray = 0.1
    pole_length: ScalarOrArray = 1.0
    push_force: ScalarOrArray = 10.0
    side_force: ScalarOrArray = 0.0
    rail_end: float = RAIL_END_METERS
    hidden_cart_speed: float = 0.0

    @property
    def hidden_parameters(self) -> FloatArray:
        """The unobserved parameters, shape (2,): `rail_end` and `hidden_cart_speed`."""
        return np.array([self.rail_end, self.hidden_cart_speed])

    def compute_next_state(self, state: FloatArray, push: ScalarOrArray) -> FloatArray:
        """Return the state, shape (..., 4), one period after a `push` of -1 or 1.

        The integration is semi-implicit Euler, so the push changes the pole's angle in the same
        step.
        """
        position, velocity, angle, angular_velocity = np.moveaxis(state, -1, 0)
        sine, cosine = np.sin(angle), np.cos(angle)
        total_mass, half_length = self.cart_mass + self.pole_mass, self.pole_length / 2
        force = (
            push * self.push_force
            + self.side_force
            + self.pole_mass * half_length * angular_velocity**2 * sine
        )
        angular_acceleration = (self.gravity * sine - cosine * force / total_mass) / (
            half_length * (4 / 3 - self.pole_mass * cosine**2 / total_mass)
        )
        acceleration = (
            force - self.pole_mass * half_length * angular_acceleration * cosine
        ) / total_mass
        velocity = velocity + PERIOD_SECONDS * acceleration
        angular_velocity = angular_velocity + PERIOD_SECONDS * angular_acceleration
        return np.stack(
            [
                position + PERIOD_SECONDS * velocity,
                velocity,
                angle + PERIOD_SECONDS * angular_velocity,
                angular_velocity,
            ],
            axis=-1,
        )


@dataclass(frozen=True)
class Sensor:
    """The paper's perceptual operator: a gain and a noise standard deviation for each channel."""

    gain: StateVector = (1, 1, 1, 1)
    noise: StateVector = (0, 0, 0, 0)

    def read_state(self, state: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return `state * gain` plus Gaussian noise, shape (..., episodes, 4)."""
        return state * self.gain + rng.standard_normal((EPISODE_COUNT, 4)) * self.noise


NOMINAL_WORLD, EXACT_SENSOR = World(), Sensor()


@dataclass(frozen=True)
class Agent:
    """A one-step look-ahead agent: takes the push whose weighted next state is nearer to zero.

    It predicts with `model`, and reports novelty when the squared one-step error exceeds
    `tolerance`.
    """

    model: World = NOMINAL_WORLD
    weights: StateVector = (0, 0, 1, 0.005)
    tolerance: float = 1e-4

    def select_push(self, observation: FloatArray) -> FloatArray:
        """Return the push, -1 or 1, for each observation in an array of shape (..., 4).

        It minimizes the absolute dot product of `weights` and the next state that `model` predicts.
        """
        left_cost, right_cost = (
            abs(self.model.compute_next_state(observation, direction) @ self.weights)
            for direction in (-1, 1)
        )
        return np.where(right_cost < left_cost, 1.0, -1.0)


@dataclass(frozen=True)
class Trajectories:
    """Simulated episodes.

    `states` and `observations` have shape (steps + 1, ..., episodes, 4), and `pushes` has shape
    (steps, ..., episodes).
    """

    states: FloatArray
    observations: FloatArray
    pushes: FloatArray


def simulate_episodes(
    world: World, agent: Agent, sensor: Sensor = EXACT_SENSOR, grid_shape: tuple[int, ...] = ()
) -> Trajectories:
    """Run `EPISODE_COUNT` episodes at each point of `grid_shape`, and return their trajectories.

    The initial states and the sensor noise are the same in every call, so comparisons are paired.
    """
    rng = np.random.default_rng(0)
    states = [
        np.broadcast_to(
            rng.uniform(-0.05, 0.05, (EPISODE_COUNT, 4)), (*grid_shape, EPISODE_COUNT, 4)
        )
    ]
    observations, pushes = [sensor.read_state(states[0], rng)], []
    for _ in range(EPISODE_STEPS):
        pushes.append(agent.select_push(observations[-1]))
        # Freeze the state once the pole is horizontal, or its velocity would overflow.
        fallen = abs(states[-1][..., 2:3]) > math.pi / 2
        states.append(
            np.where(fallen, states[-1], world.compute_next_state(states[-1], pushes[-1]))
        )
        observations.append(sensor.read_state(states[-1], rng))
    return Trajectories(np.array(states), np.array(observations), np.array(pushes))
