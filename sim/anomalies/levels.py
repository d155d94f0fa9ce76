"""Calibrates noise levels: the white noise that costs a controller 1%, 25% or 50% of its reward."""

import math

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.anomalies.noise import CorrelatedNoise, StateNoise
from ood_monitor_sim.recording import Episode, rollout
from ood_monitor_sim.robots import Task

REWARD_LOSS_BY_LEVEL = {"light": 0.01, "medium": 0.25, "strong": 0.5}
# How many episodes, and how many steps of each, estimate the reward at one noise scale.
EPISODE_COUNT, EPISODE_STEPS = 50, 200
# The search interval, in multiples of each channel's own standard deviation.
MIN_NOISE_RATIO, MAX_NOISE_RATIO = 0.003, 30.0
# Narrows that interval to about 2%.
BISECTION_COUNT = 9


def find_noise_scale(
    task: Task, noise_class: type[CorrelatedNoise], reward_loss: float
) -> FloatArray:
    """Return the noise scale that costs the controller `reward_loss` (0 to 1) of its reward.

    The result is a standard deviation for each channel, proportional to that channel's own.
    """
    with noise_class(task.make_env(), 0.0, onset=None) as env:
        noiseless_episodes = _run_episodes(task, env)
        channel_std = np.zeros(len(env.reset()[0]))
        state = np.concatenate([episode.samples.state for episode in noiseless_episodes])
        channel_std[: state.shape[1]] = state.std(axis=0)
        if noise_class is StateNoise:
            # The robots' observations start with their state.
            channel_std = channel_std[: len(env.get_wrapper_attr("state"))]
        noiseless_reward = _compute_mean_reward(noiseless_episodes)
        low, high = MIN_NOISE_RATIO, MAX_NOISE_RATIO
        for _ in range(BISECTION_COUNT):
            middle = math.sqrt(low * high)
            env.scale = middle * channel_std
            exceeds_loss = noiseless_reward - _compute_mean_reward(
                _run_episodes(task, env)
            ) > reward_loss * abs(noiseless_reward)
            low, high = (low, middle) if exceeds_loss else (middle, high)
    return math.sqrt(low * high) * channel_std


def _run_episodes(task: Task, env: CorrelatedNoise) -> list[Episode]:
    """Return `EPISODE_COUNT` episodes of `task`'s controller in `env`, with fixed seeds."""
    return [
        rollout(env, task.controller(2 * index), task.profile, EPISODE_STEPS, 2 * index + 1)
        for index in range(EPISODE_COUNT)
    ]


def _compute_mean_reward(episodes: list[Episode]) -> float:
    """Return the mean of the episodes' total rewards."""
    return sum(episode.reward for episode in episodes) / len(episodes)
