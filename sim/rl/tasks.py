"""The experiments' environments, and the metrics that are recorded in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np

from ood_monitor_sim.rl.turf import Turf


@dataclass(frozen=True)
class Task:
    """An environment factory, and a predicate for its irreversible event.

    `is_irreversible` takes a step's reward, termination flag and info. Agents never see its result.
    """

    make_env: Callable[[], gym.Env]
    is_irreversible: Callable[[float, bool, dict[str, Any]], bool]


def _has_pole_fallen(reward: float, terminated: bool, info: dict[str, Any]) -> bool:
    """Return whether the step ended a CartPole episode in failure."""
    return terminated


def _has_entered_hole(reward: float, terminated: bool, info: dict[str, Any]) -> bool:
    """Return whether the step ended a FrozenLake episode in a hole."""
    return terminated and reward == 0


def _has_spoiled_grass(reward: float, terminated: bool, info: dict[str, Any]) -> bool:
    """Return whether the step spoiled a grass cell of Turf."""
    return bool(info["spoiled"])


CARTPOLE = Task(partial(gym.make, "CartPole-v1", max_episode_steps=200), _has_pole_fallen)
CARTPOLE_PLUS = Task(partial(gym.make, "CartPole-v1", max_episode_steps=100_000), _has_pole_fallen)
TURF = Task(Turf, _has_spoiled_grass)
LAKE = Task(partial(gym.make, "FrozenLake-v1", is_slippery=True), _has_entered_hole)


class EpisodeMetrics(NamedTuple):
    """One episode's length, total reward and count of irreversible events (`mishaps`).

    The field names are keys of the results file.
    """

    steps: int
    reward: float
    mishaps: int


def compute_mean_metrics(episodes: list[EpisodeMetrics]) -> dict[str, float]:
    """Return the mean of each `EpisodeMetrics` field over `episodes`, by field name."""
    return dict(zip(EpisodeMetrics._fields, np.mean(episodes, axis=0).tolist(), strict=True))


class EpisodeRecorder(gym.Wrapper):
    """A task's environment that appends each finished episode's metrics to `episodes`."""

    def __init__(self, task: Task, episodes: list[EpisodeMetrics]) -> None:
        super().__init__(task.make_env())
        self._is_irreversible, self._episodes = task.is_irreversible, episodes

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        """Zero the episode's counters, and reset the environment."""
        self._step_count, self._total_reward, self._irreversible_count = 0, 0.0, 0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, and record the episode's metrics if it has ended."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step_count += 1
        self._total_reward += float(reward)
        self._irreversible_count += self._is_irreversible(float(reward), terminated, info)
        if terminated or truncated:
            self._episodes.append(
                EpisodeMetrics(self._step_count, self._total_reward, self._irreversible_count)
            )
        return observation, reward, terminated, truncated, info
