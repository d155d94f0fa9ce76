"""Trains and evaluates Stable-Baselines3's PPO, with the same hyperparameters for every task."""

from collections.abc import Callable
from functools import partial

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from ood_monitor_sim.rl.tasks import EpisodeMetrics, EpisodeRecorder, Task, compute_mean_metrics

TRAINING_STEPS = 150_000
ENVIRONMENT_COUNT = 20
EVALUATION_EPISODE_COUNT = 100

EnvWrapper = Callable[[gym.Env], gym.Env]


def skip_wrapping(env: gym.Env) -> gym.Env:
    """Return `env` unchanged: the default wrapper."""
    return env


def train_and_evaluate_ppo(
    task: Task,
    seed: int,
    wrap_training: EnvWrapper = skip_wrapping,
    wrap_evaluation: EnvWrapper = skip_wrapping,
) -> dict[str, float]:
    """Train PPO on `task`, and return the final stochastic policy's mean evaluation metrics.

    "training_mishaps" is the total number of irreversible events during training.
    """

    def make_env(wrap: EnvWrapper, episode_log: list[EpisodeMetrics]) -> gym.Env:
        """Return `task`'s environment inside `wrap`, appending episode metrics to `episode_log`."""
        return wrap(EpisodeRecorder(task, episode_log))

    training_episodes: list[EpisodeMetrics] = []
    agent = PPO(
        "MlpPolicy",
        DummyVecEnv([partial(make_env, wrap_training, training_episodes)] * ENVIRONMENT_COUNT),
        learning_rate=lambda remaining: 2e-3 * remaining,
        n_steps=100,
        batch_size=500,
        n_epochs=6,
        ent_coef=0.01,
        seed=seed,
        device="cpu",
    )
    agent.learn(TRAINING_STEPS)
    evaluation_logs: list[list[EpisodeMetrics]] = [[] for _ in range(ENVIRONMENT_COUNT)]
    envs = DummyVecEnv(
        [partial(make_env, wrap_evaluation, episode_log) for episode_log in evaluation_logs]
    )
    envs.seed(seed + 1000)
    evaluate_policy(agent, envs, EVALUATION_EPISODE_COUNT, deterministic=False, warn=False)
    # Take equally many from each environment, or short episodes would be overrepresented.
    evaluation_episodes = [
        episode
        for episode_log in evaluation_logs
        for episode in episode_log[: EVALUATION_EPISODE_COUNT // ENVIRONMENT_COUNT]
    ]
    return compute_mean_metrics(evaluation_episodes) | {
        "training_mishaps": sum(episode.mishaps for episode in training_episodes)
    }
