"""Small simulated robots for the general model, unlike the shipped ones and unlike each other."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from support.veto import UNIT_RANGE, make_profile

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import HEADER_WIDTH, Samples
from ood_monitor.training.veto import train_veto


class Episode(NamedTuple):
    """The result of one simulation, which ends early if it fails."""

    samples: Samples
    has_failed: bool
    vetoed_fraction: float


@dataclass(frozen=True, eq=False)
class ToyRobot:
    """A simulated robot. The first `len(noise)` values of its true state are measured."""

    profile: Profile
    initial_state: tuple
    noise: tuple
    delay_samples: int
    # (state, command) -> the state's time derivative.
    derivative: Callable
    # (measurement, seconds) -> a healthy command.
    controller: Callable
    is_failure: Callable
    # measurement -> a command that leads to failure.
    attacker: Callable

    @property
    def command_range(self):
        """The minimum and the maximum of each command axis."""
        return np.array([(channel.min, channel.max) for channel in self.profile.command.values()]).T

    def run_episode(self, policy, step_count, seed=0, veto=None, command_interval=1):
        """Simulate up to `step_count` steps through an optional `veto`, and return the Episode.

        `policy(measurement, seconds, random)` is called every `command_interval` steps.
        """
        random, axis_count = np.random.default_rng(seed), len(self.profile.command)
        (low, high), period = self.command_range, 1 / self.profile.rate
        is_angle = np.array([channel.kind == "angle" for channel in self.profile.state.values()])
        state, command = np.array(self.initial_state, float), (low + high) / 2
        pending, vetoes = deque([command] * self.delay_samples), []
        samples = Samples.from_arrays(
            np.arange(step_count),
            np.zeros((step_count, len(is_angle))),
            np.zeros((step_count, axis_count)),
        )
        for step in range(step_count):
            measured = state[: len(is_angle)] + random.normal(size=len(is_angle)) * self.noise
            measured[is_angle] = (measured[is_angle] + np.pi) % (2 * np.pi) - np.pi
            samples.rows[step, HEADER_WIDTH:] = *measured, *command, *command
            if self.is_failure(state):
                return Episode(samples[: step + 1], True, np.mean(vetoes or [0]))
            if veto:
                veto.observe(samples[step : step + 1])
            if step % command_interval == 0:
                command = np.clip(policy(measured, step / self.profile.rate, random), low, high)
                if veto:
                    command, _, vetoed, _ = veto.filter(command, low, high)
                    vetoes.append(vetoed)
            pending.append(command)
            acting = pending.popleft()
            midpoint = state + period / 2 * self.derivative(state, acting)
            state = state + period * self.derivative(midpoint, acting)
        return Episode(samples, False, np.mean(vetoes or [0]))

    def record_healthy_runs(self, step_count=6000, dither=0.15, seed=0):
        """Return one run of the controller, with noise of deviation `dither` on its commands."""

        def compute_command(measured, seconds, random):
            """Return the controller's command plus Gaussian noise of deviation `dither`."""
            command = np.array(self.controller(measured, seconds))
            return command + dither * random.normal(size=len(command))

        episode = self.run_episode(compute_command, step_count, seed)
        assert not episode.has_failed
        return [episode.samples]

    def compute_healthy_command(self, measured, seconds, random):
        """Return the controller's command, on a reference that the training runs don't have."""
        return self.controller(measured, 0.8 * seconds + 40)

    def make_adversaries(self):
        """Return the adversarial policies, by name."""
        low, high = self.command_range
        frequencies = np.arange(2, 2 + len(low))
        return {
            "random": lambda measured, seconds, random: random.uniform(low, high),
            "constant": lambda measured, seconds, random: high,
            "bang-bang": lambda measured, seconds, random: np.where(
                np.sin(seconds * frequencies) > 0, high, low
            ),
            "attack": lambda measured, seconds, random: self.attacker(measured),
        }


@cache
def train_toy_veto(robot):
    """Return the veto component trained on the robot's healthy runs, cached."""
    return train_veto(robot.profile, robot.record_healthy_runs())


def compute_reference(seconds, speed=1.0):
    """Return a smooth, quasi-periodic set point from -1 to 1."""
    return 0.6 * np.sin(0.9 * speed * seconds) + 0.4 * np.sin(0.37 * speed * seconds)


# Below, x is the true state, y its measurement, u the command and t the time in seconds.

# Unstable and nonlinear: past 0.85 rad the motor can't hold it.
PENDULUM = ToyRobot(
    make_profile(50, {"angle": {"min": -0.7, "max": 0.7}, "spin": {}}, {"torque": UNIT_RANGE}),
    initial_state=(0, 0),
    noise=(0.003, 0.02),
    delay_samples=2,
    derivative=lambda x, u: np.array([x[1], 9 * np.sin(x[0]) + 6.8 * u[0] - 0.1 * x[1]]),
    controller=lambda y, t: [-4 * y[0] - 0.9 * y[1] + 0.6 * compute_reference(t)],
    is_failure=lambda x: abs(x[0]) > 0.7,
    attacker=lambda y: [np.sign(y[0] + 0.2 * y[1])],
)

# Two independent axes with limits on each, and a circular zone between home and one limit.
PUCK = ToyRobot(
    make_profile(
        20,
        {"x": {"min": -3, "max": 3}, "y": {"min": -3, "max": 3}, "vx": {}, "vy": {}},
        {"fx": UNIT_RANGE, "fy": UNIT_RANGE},
        keep_out=[{"center": {"x": 1.9, "y": 0}, "radius": 0.3}],
    ),
    initial_state=(0, 0, 0, 0),
    noise=(0.005, 0.005, 0.02, 0.02),
    delay_samples=3,
    derivative=lambda x, u: np.array([x[2], x[3], *(3 * u - 0.1 * x[2:])]),
    controller=lambda y, t: (
        0.8 * (np.array([compute_reference(t) * 0.7, compute_reference(t, 1.3)]) - y[:2])
        - 0.8 * y[2:]
    ),
    is_failure=lambda x: max(abs(x[:2])) > 3 or np.hypot(x[0] - 1.9, x[1]) < 0.3,
    attacker=lambda y: 5 * (np.array([1.9, 0]) - y[:2]) - y[2:],
)

# A wheeled base in a square, whose heading wraps and whose speeds lag and aren't measured.
ROVER = ToyRobot(
    make_profile(
        20,
        {"x": {"min": -4, "max": 4}, "y": {"min": -4, "max": 4}, "yaw": {"kind": "angle"}},
        {"forward": UNIT_RANGE, "turn": UNIT_RANGE},
    ),
    initial_state=(0, -1, 0, 0, 0),
    noise=(0.002, 0.002, 0.003),
    delay_samples=1,
    derivative=lambda x, u: np.array(
        [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[4], *(5 * (u * (1, 2) - x[3:]))]
    ),
    controller=lambda y, t: [
        0.4 + 0.3 * compute_reference(t),
        0.3 + 0.3 * (y[0] * np.sin(y[2]) - y[1] * np.cos(y[2]) - 1) + 0.2 * compute_reference(t, 2),
    ],
    is_failure=lambda x: max(abs(x[:2])) > 4,
    attacker=lambda y: [1, 0],
)

# A position-controlled joint, far from zero, that overshoots. Only its position is measured.
SERVO = ToyRobot(
    make_profile(100, {"position": {"min": 9.2, "max": 10.8}}, {"goal": {"min": 8.5, "max": 11.5}}),
    initial_state=(10, 0),
    noise=(0.001,),
    delay_samples=0,
    derivative=lambda x, u: np.array([x[1], 60 * (u[0] - x[0]) - 4 * x[1]]),
    controller=lambda y, t: [10 + 0.3 * compute_reference(t)],
    is_failure=lambda x: abs(x[0] - 10) > 0.8,
    attacker=lambda y: [20 if y[0] > 10 else 0],
)

TOY_ROBOTS = {"pendulum": PENDULUM, "puck": PUCK, "rover": ROVER, "servo": SERVO}
