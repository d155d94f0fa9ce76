"""The two tasks of the detection benchmark that aren't robots: a constant, and Acrobot."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv

from ood_monitor.signals.samples import FloatArray


class Constant(gymnasium.Env[FloatArray, Any]):
    """An environment that always observes 0, whatever the action."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Seed the random generator, and return a zero observation and empty info."""
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action: Any) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        """Return a zero observation and a zero reward. The episode never ends."""
        return np.zeros(1), 0.0, False, False, {}


def get_empty_command(observation: FloatArray) -> FloatArray:
    """Return a command of shape (0,): the policy of a task without command channels."""
    return np.empty(0)


def make_acrobot() -> gymnasium.Env[Any, Any]:
    """Return Gymnasium's Acrobot, commanded by its torque: -1, 0 or 1."""
    return gymnasium.wrappers.TransformAction(
        AcrobotEnv(), lambda torque: round(float(torque[0])) + 1, gymnasium.spaces.Box(-1, 1)
    )


def compute_swing_up_torque(observation: FloatArray) -> FloatArray:
    """Return the torque, -1 or 1 with shape (1,), that adds energy to the Acrobot's swing.

    Its sign is that of the second joint's velocity minus the first's.
    """
    return np.array([1.0 if observation[5] > observation[4] else -1.0])
