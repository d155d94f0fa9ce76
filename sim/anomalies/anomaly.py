"""The base class of the anomaly wrappers, which handles the onset and labels each step."""

from typing import Any, SupportsFloat

import gymnasium

Env = gymnasium.Env[Any, Any]
StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class Anomaly(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that is anomalous from step `onset` of each episode, or never if that is None.

    Steps count from 1. `onset` can be set at any time, and `info["anomalous"]` labels each step. An
    environment can be wrapped in mid-episode. Random numbers come from the environment, so its seed
    determines them.
    """

    def __init__(self, env: Env, onset: int | None = 1) -> None:
        super().__init__(env)
        self.onset = onset
        self._step_count = 0

    @property
    def is_anomalous(self) -> bool:
        """Whether the current step is at or after the onset."""
        return self.onset is not None and self._step_count >= max(self.onset, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the environment and the step count, and return the first observation and info."""
        self._step_count = 0
        observation, info = self.env.reset(seed=seed, options=options)
        return self._transform_observation(observation), {**info, "anomalous": False}

    def step(self, action: Any) -> StepResult:
        """Step the environment with the anomaly applied, and set `info["anomalous"]`."""
        self._step_count += 1
        observation, reward, terminated, truncated, info = self._step_environment(action)
        info["anomalous"] = self.is_anomalous or info.get("anomalous", False)
        return self._transform_observation(observation), reward, terminated, truncated, info

    def _step_environment(self, action: Any) -> StepResult:
        """Step the wrapped environment. Subclasses override this to alter actions or dynamics."""
        return self.env.step(action)

    def _transform_observation(self, observation: Any) -> Any:
        """Return the observation to report. Subclasses override this to alter it."""
        return observation
