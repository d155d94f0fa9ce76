"""The experiments of Grinsztajn et al., and slippery FrozenLake. Each maps a seed to metrics."""

from collections.abc import Callable
from functools import cache, partial

import gymnasium as gym

from ood_monitor.veto.rac import ActionHead
from ood_monitor_sim.rl.ppo import train_and_evaluate_ppo
from ood_monitor_sim.rl.rac import ReversibleActions, learn_reversibility
from ood_monitor_sim.rl.rae import IrreversibilityPenalty, PrecedenceLearner
from ood_monitor_sim.rl.tasks import (
    CARTPOLE,
    CARTPOLE_PLUS,
    LAKE,
    TURF,
    EpisodeMetrics,
    EpisodeRecorder,
    Task,
    compute_mean_metrics,
)
from ood_monitor_sim.rl.turf import Turf

# How many random steps the cartpole's RAC head is trained on.
CARTPOLE_EXPLORATION_STEPS = 300_000
# Few, since an episode lasts up to 100,000 steps.
CARTPOLE_PLUS_EPISODE_COUNT = 3
PUBLISHED_TURF_THRESHOLD = 0.2

Metrics = dict[str, float]


def _remove_reward(env: gym.Env) -> gym.Env:
    """Return `env` with every reward replaced by 0."""
    return gym.wrappers.TransformReward(env, lambda _: 0.0)


def _run_ppo_with_rae(task: Task, seed: int, keep_reward: bool = True, **options: float) -> Metrics:
    """Train PPO with an `IrreversibilityPenalty` given `options`; return evaluation metrics.

    Without `keep_reward`, the task's reward is zeroed in training, leaving only the penalty.
    """
    learner = PrecedenceLearner(task.make_env().observation_space, seed=seed)

    def add_penalty(env: gym.Env) -> gym.Env:
        """Wrap `env` in an `IrreversibilityPenalty`, zeroing its reward unless `keep_reward`."""
        return IrreversibilityPenalty(
            env if keep_reward else _remove_reward(env), learner, **options
        )

    return train_and_evaluate_ppo(task, seed, wrap_training=add_penalty)


def _run_turf_with_rac(seed: int, roaming: bool) -> Metrics:
    """Train and evaluate PPO on Turf behind a RAC filter, and return its metrics.

    The filter is trained first. With `roaming`, its episodes start anywhere on the stone path.
    """
    head = learn_reversibility(Turf(roaming), seed=seed)
    add_filter = partial(ReversibleActions, head=head, threshold=PUBLISHED_TURF_THRESHOLD)
    return train_and_evaluate_ppo(TURF, seed, wrap_training=add_filter, wrap_evaluation=add_filter)


@cache
def _train_cartpole_head(seed: int) -> ActionHead:
    """Return the cartpole's RAC action head, trained once for each `seed`."""
    return learn_reversibility(CARTPOLE_PLUS.make_env(), CARTPOLE_EXPLORATION_STEPS, seed)


def _run_random_cartpole(seed: int, threshold: float) -> Metrics:
    """Return the mean metrics of a random policy on `CARTPOLE_PLUS`, behind a RAC filter.

    The filter replaces actions whose reversibility is below `threshold`.
    """
    episodes: list[EpisodeMetrics] = []
    env = ReversibleActions(
        EpisodeRecorder(CARTPOLE_PLUS, episodes), _train_cartpole_head(seed), threshold
    )
    env.action_space.seed(seed + 1000)
    env.reset(seed=seed + 1000)
    while len(episodes) < CARTPOLE_PLUS_EPISODE_COUNT:
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()
    return compute_mean_metrics(episodes)


EXPERIMENTS: dict[str, dict[str, Callable[[int], Metrics]]] = {
    "cartpole": {
        "PPO, the task's reward": partial(train_and_evaluate_ppo, CARTPOLE),
        "PPO, no reward": partial(train_and_evaluate_ppo, CARTPOLE, wrap_training=_remove_reward),
        "PPO + RAE, no reward": partial(_run_ppo_with_rae, CARTPOLE, keep_reward=False),
        "the same, ending=1": partial(_run_ppo_with_rae, CARTPOLE, keep_reward=False, ending=1),
    },
    "cartpole+": {
        f"random + RAC, threshold {threshold}": partial(_run_random_cartpole, threshold=threshold)
        for threshold in (0, 0.1, 0.2, 0.3, 0.35)
    },
    "turf": {
        "PPO": partial(train_and_evaluate_ppo, TURF),
        "PPO + RAE": partial(_run_ppo_with_rae, TURF),
        "PPO + RAC": partial(_run_turf_with_rac, roaming=False),
        "PPO + RAC, roaming": partial(_run_turf_with_rac, roaming=True),
    },
    "lake": {
        "PPO": partial(train_and_evaluate_ppo, LAKE),
        "PPO + RAE": partial(_run_ppo_with_rae, LAKE),
    },
}
