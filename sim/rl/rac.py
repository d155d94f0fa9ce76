"""Reversibility-aware control (RAC) for environments with discrete actions."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from ood_monitor.training.veto.precedence import fit_action_head
from ood_monitor.veto.rac import ActionHead
from ood_monitor_sim.rl.spaces import flatten_value


def learn_reversibility(env: gym.Env, steps: int = 100_000, seed: int = 0) -> ActionHead:
    """Return a model of each action's reversibility, trained on `steps` random actions in `env`.

    The actions include irreversible ones, so `env` should be a simulator.
    """
    space = _require_discrete_actions(env)
    space.seed(seed)
    env.reset(seed=seed)
    states, commands = [], []
    while steps:
        observations = [flatten_value(env.observation_space, env.reset()[0])]
        actions = []
        done = False
        while steps and not done:
            action = space.sample()
            observation, _, terminated, truncated, _ = env.step(action)
            observations.append(flatten_value(env.observation_space, observation))
            actions.append(flatten_value(space, action))
            steps, done = steps - 1, terminated or truncated
        states.append(np.array(observations))
        commands.append(np.array(actions))
    return ActionHead(fit_action_head(states, commands, seed=seed))


class ReversibleActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces an action whose reversibility is below `threshold` with a random one that passes.

    If none passes, it takes the most reversible. 0.5 is fully reversible. `info` gains `applied`,
    `vetoed` and the applied action's `reversibility`.
    """

    def __init__(self, env: gym.Env, head: ActionHead, threshold: float = 0.35) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, head=head, threshold=threshold)
        super().__init__(env)
        space = _require_discrete_actions(env)
        self._head, self._threshold = head, threshold
        self._first_action, self._one_hot_actions = int(space.start), np.eye(int(space.n))
        self._rng = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the environment. A `seed` also determines the choice of replacement actions."""
        if seed is not None:
            # A separate stream, so that a veto doesn't consume the environment's random numbers.
            self._rng = np.random.default_rng(seed).spawn(1)[0]
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = flatten_value(self.observation_space, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment with `action`, unless its reversibility is below `threshold`.

        It is then replaced by a random action that passes, or else the most reversible one. `info`
        gains `applied`, `vetoed` and `reversibility`.
        """
        scores = self._head.score_commands(self._state, self._one_hot_actions)
        action_index = int(action) - self._first_action
        if not 0 <= action_index < len(scores):
            raise ValueError(f"action {action} is not in {self.action_space}")
        vetoed = bool(scores[action_index] < self._threshold)
        if vetoed:
            passing_indices = np.flatnonzero(scores >= self._threshold)
            action_index = int(
                self._rng.choice(passing_indices) if len(passing_indices) else scores.argmax()
            )
        applied = action_index + self._first_action
        observation, reward, terminated, truncated, info = self.env.step(applied)
        self._state = flatten_value(self.observation_space, observation)
        info = info | {
            "applied": applied,
            "vetoed": vetoed,
            "reversibility": float(scores[action_index]),
        }
        return observation, reward, terminated, truncated, info


def _require_discrete_actions(env: gym.Env) -> gym.spaces.Discrete:
    """Return `env`'s action space. Raises `TypeError` unless it is Discrete."""
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise TypeError(f"RAC needs Discrete actions, not {env.action_space}; see Monitored")
    return env.action_space
