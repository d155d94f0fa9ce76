"""Records simulated episodes as the `Samples` that the gate would produce."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium
import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor_sim.robots import Policy, Robot

# The probability, at each step, that a perturbation starts.
PERTURBATION_PROBABILITY = 0.04
# Scales a uniform random command, so that a third of the perturbations saturate the motors.
PERTURBATION_GAIN = 1.5


@dataclass(frozen=True)
class Episode:
    """One episode's samples and total reward.

    If `failed`, the last sample shows the irreversible event.
    """

    samples: Samples
    reward: float
    failed: bool


def rollout(
    env: gymnasium.Env[Any, Any], policy: Policy, profile: Profile, steps: int, seed: int
) -> Episode:
    """Reset `env` with `seed`, run `policy` for at most `steps` steps, and return the episode.

    The first sample holds the initial state and a zero command.
    """
    observation, _ = env.reset(seed=seed)
    observations = [observation]
    commands = [np.zeros(len(profile.command))]
    total_reward, failed = 0.0, False
    for _ in range(steps):
        command = policy(observation)
        observation, reward, failed, truncated, _ = env.step(command)
        observations.append(observation)
        commands.append(command)
        total_reward += float(reward)
        if failed or truncated:
            break
    state = np.array(observations)[:, : len(profile.state)]
    return Episode(
        Samples.from_arrays(np.arange(len(state)) / profile.rate, state, commands),
        total_reward,
        failed,
    )


def record_healthy_runs(
    robot: Robot, run_count: int = 10, steps: int = 1500, seed: int = 0, **env_options: Any
) -> list[Samples]:
    """Return `run_count` runs of the robot's controller. `env_options` go to `robot.make_env`."""
    seeds = iter_seeds(seed)
    runs = []
    with robot.make_env(**env_options) as env:
        for _ in range(run_count):
            controller = robot.controller(next(seeds))
            runs.append(rollout(env, controller, robot.profile, steps, next(seeds)).samples)
    return runs


def record_perturbed_runs(
    robot: Robot, run_count: int = 24, steps: int = 1000, seed: int = 0
) -> list[Samples]:
    """Return `run_count` healthy runs in which random commands sometimes override the controller.

    They put aggressive but harmless driving in the training distribution. A run that fails or
    exceeds a state limit is discarded.
    """
    seeds = iter_seeds(seed)
    # A missing limit becomes NaN, which nothing exceeds.
    low, high = np.array(
        [(channel.min, channel.max) for channel in robot.profile.state.values()], float
    ).T
    accepted_runs: list[Samples] = []
    with robot.make_env() as env:
        while len(accepted_runs) < run_count:
            episode = rollout(
                env, _make_perturbed_policy(robot, seeds), robot.profile, steps, next(seeds)
            )
            state = episode.samples.state
            if not (episode.failed or (state < low).any() or (state > high).any()):
                accepted_runs.append(episode.samples)
    return accepted_runs


def _make_perturbed_policy(robot: Robot, seeds: Iterator[int]) -> Policy:
    """Return the robot's controller, overridden at random by a held random command."""
    controller = robot.controller(next(seeds))
    random_commands = make_random_policy(robot.profile, next(seeds))
    rng = np.random.default_rng(next(seeds))
    pending_commands: list[FloatArray] = []

    def select_command(observation: FloatArray) -> FloatArray:
        """Return the controller's command, or the random command of a perturbation in progress.

        Starts a perturbation with `PERTURBATION_PROBABILITY`. The controller runs at every call.
        """
        command = controller(observation)
        if not pending_commands and rng.random() < PERTURBATION_PROBABILITY:
            duration_steps = int(rng.integers(1, robot.max_perturbation_steps, endpoint=True))
            pending_commands.extend(
                [(PERTURBATION_GAIN * random_commands(observation)).clip(-1, 1)] * duration_steps
            )
        return pending_commands.pop() if pending_commands else command

    return select_command


def record_exploration_runs(
    robot: Robot, transition_count: int, steps: int = 500, seed: int = 0, **env_options: Any
) -> list[Samples]:
    """Return runs of random commands with at least `transition_count` transitions in total.

    Each run ends at the irreversible event or after `steps` steps.
    """
    seeds = iter_seeds(seed)
    policy = make_random_policy(robot.profile, next(seeds))
    runs = []
    with robot.make_env(**env_options) as env:
        while transition_count > 0:
            runs.append(rollout(env, policy, robot.profile, steps, next(seeds)).samples)
            transition_count -= len(runs[-1]) - 1
    return runs


def make_random_policy(profile: Profile, seed: int) -> Policy:
    """Return a policy that samples uniformly from the commands that `profile` allows."""
    rng = np.random.default_rng(seed)
    channels = list(profile.command.values())

    def sample_command(observation: FloatArray) -> FloatArray:
        """Return a uniform random command from each channel's `values`, or else its limits."""
        return np.array(
            [
                channel.values[int(rng.random() * len(channel.values))]
                if channel.values
                else rng.uniform(channel.min or 0.0, channel.max or 0.0)
                for channel in channels
            ]
        )

    return sample_command


def iter_seeds(seed: int) -> Iterator[int]:
    """Return an endless iterator of distinct seeds, disjoint from those of any other `seed`."""
    return count(seed << 32)
