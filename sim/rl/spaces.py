"""Converts Gymnasium observations and actions to network inputs."""

from typing import Any

import gymnasium as gym
import numpy as np

from ood_monitor.signals.samples import FloatArray


def flatten_value(space: gym.Space, value: Any) -> FloatArray:
    """Return a copy of `value` as a float64 vector. A discrete value becomes one-hot."""
    return np.array(gym.spaces.flatten(space, value), dtype=np.float64)
