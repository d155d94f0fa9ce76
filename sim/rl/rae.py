"""Reversibility-aware exploration (RAE): a penalty for irreversible transitions, learned online.

After Grinsztajn et al., "There Is No Turning Back" (NeurIPS 2021).
"""

from collections import deque
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.precedence import PrecedenceClassifier
from ood_monitor_sim.rl.spaces import flatten_value

# The replay buffer's capacity, which bounds memory use.
REPLAY_BUFFER_STEPS = 200_000
# The classifier takes `GRADIENT_STEPS` steps each time this many observations are new.
TRAINING_INTERVAL_STEPS = 2000
GRADIENT_STEPS = 10
LEARNING_RATE = 3e-3


class PrecedenceLearner:
    """Learns which of two observations came first, from the latest `REPLAY_BUFFER_STEPS` steps.

    Environments in one process can share a learner. Pairs are at most `horizon` steps apart.
    """

    def __init__(self, space: gym.Space, horizon: int = 200, seed: int = 0) -> None:
        self._classifier = PrecedenceClassifier(
            gym.spaces.flatdim(space), np.random.default_rng(seed)
        )
        self._horizon = horizon
        self._segments: deque[FloatArray] = deque()
        self._stored_step_count = self._new_step_count = 0

    def add_segment(self, observations: list[FloatArray]) -> None:
        """Add consecutive `observations` to the replay buffer, evicting the oldest if it is full.

        Trains the classifier each time `TRAINING_INTERVAL_STEPS` observations have been added.
        """
        self._segments.append(np.array(observations, dtype=np.float32))
        self._stored_step_count += len(observations)
        while self._stored_step_count - len(self._segments[0]) >= REPLAY_BUFFER_STEPS:
            self._stored_step_count -= len(self._segments.popleft())
        self._new_step_count += len(observations)
        if self._new_step_count >= TRAINING_INTERVAL_STEPS:
            self._new_step_count = 0
            self._classifier.fit(self._segments, self._horizon, [LEARNING_RATE] * GRADIENT_STEPS)

    def predict_precedence(self, first: FloatArray, second: FloatArray) -> float:
        """Return the probability that `first` precedes `second`: 0.5 if reversible, 1 if not."""
        return float(self._classifier.predict_probabilities(first[None], second[None])[0])


class IrreversibilityPenalty(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Subtracts up to `weight` from the reward of a step whose precedence exceeds `threshold`.

    A step that terminates the episode is penalized `ending` times, as if the agent stayed in its
    last state. With `ending=1`, as published, terminating early minimizes the penalty. Keep `weight
    * ending` below the reward for a goal, since reaching it is irreversible too. `info` gains
    `precedence` and `penalty`.
    """

    def __init__(
        self,
        env: gym.Env,
        learner: PrecedenceLearner | None = None,
        weight: float = 0.005,
        threshold: float = 0.7,
        ending: float = 100,
    ) -> None:
        if not 0.5 <= threshold < 1:
            raise ValueError(f"threshold must be at least 0.5 and below 1, not {threshold}")
        gym.utils.RecordConstructorArgs.__init__(
            self, weight=weight, threshold=threshold, ending=ending
        )
        super().__init__(env)
        self.learner = learner or PrecedenceLearner(env.observation_space)
        self._weight, self._threshold, self._ending = weight, threshold, ending
        self._segment: list[FloatArray] = []

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        """Reset the environment, and pass the last episode's observations to the learner."""
        observation, info = self.env.reset(**arguments)
        self._start_segment(flatten_value(self.observation_space, observation))
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, and subtract the irreversibility penalty from its reward.

        Also buffers the observation for the learner, which may train. `info` gains `precedence` and
        `penalty`.
        """
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._segment.append(flatten_value(self.observation_space, observation))
        precedence = self.learner.predict_precedence(*self._segment[-2:])
        excess = max(precedence - self._threshold, 0) / (1 - self._threshold)
        penalty = self._weight * excess * (self._ending if terminated else 1)
        # An episode may never end, so long ones are passed to the learner in segments.
        if len(self._segment) >= TRAINING_INTERVAL_STEPS:
            self._start_segment(self._segment[-1])
        info = info | {"precedence": precedence, "penalty": penalty}
        return observation, float(reward) - penalty, terminated, truncated, info

    def _start_segment(self, observation: FloatArray) -> None:
        """Pass the current trajectory segment to the learner, and start one at `observation`."""
        if len(self._segment) > 1:
            self.learner.add_segment(self._segment)
        self._segment = [observation]
