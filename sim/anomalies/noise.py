"""Noise that is white until the onset and correlated after it, at an unchanged variance."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.anomalies.anomaly import Anomaly, Env, StepResult

# Widens the observation space by this many standard deviations, which no sample reaches.
MAX_NOISE_SIGMAS = 10


@dataclass(frozen=True)
class Correlation:
    """The correlation coefficients of noise after the onset.

    `in_time` is that with the value `lag` steps earlier, and `across` that between channels.
    """

    lag: int = 1
    in_time: float = 0.95
    across: float = 0.0

    def __post_init__(self) -> None:
        if not (self.lag >= 1 and abs(self.in_time) < 1 and 0 <= self.across <= 1):
            raise ValueError(f"{self} needs lag >= 1, -1 < in_time < 1 and 0 <= across <= 1")


DEFAULT_CORRELATION = Correlation()


class CorrelatedNoise(Anomaly):
    """The base class of Gaussian noise that is white before the onset and correlated after it.

    `scale` is the standard deviation: a scalar, or one value for each channel.
    """

    def __init__(
        self,
        env: Env,
        scale: ArrayLike,
        correlation: Correlation = DEFAULT_CORRELATION,
        onset: int | None = 1,
    ) -> None:
        super().__init__(env, onset)
        self.scale = np.asarray(scale, dtype=np.float64)
        self.correlation = correlation
        self._noise_history: deque[FloatArray] = deque()

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Clear the noise history, and reset the environment."""
        self._noise_history.clear()
        return super().reset(**kwargs)

    def _sample_noise(self, shape: tuple[int, ...]) -> FloatArray:
        """Return the next Gaussian noise sample of `shape`, with standard deviation `scale`.

        It is white before the onset, and follows `correlation` after it. The unscaled sample is
        appended to the noise history.
        """
        correlation = self.correlation
        noise = self.np_random.standard_normal(shape)
        if self.is_anomalous and correlation.across:
            common_term = math.sqrt(correlation.across) * self.np_random.standard_normal()
            noise = common_term + math.sqrt(1 - correlation.across) * noise
        if self.is_anomalous and len(self._noise_history) >= correlation.lag:
            lagged_term = correlation.in_time * self._noise_history[-correlation.lag]
            noise = lagged_term + math.sqrt(1 - correlation.in_time**2) * noise
        self._noise_history.append(noise)
        if len(self._noise_history) > correlation.lag:
            self._noise_history.popleft()
        return self.scale * noise


class ObservationNoise(CorrelatedNoise):
    """ARNO, a sensory anomaly: noise added to each observation. Around `Constant`, it is ARTS."""

    def __init__(
        self,
        env: Env,
        scale: ArrayLike,
        correlation: Correlation = DEFAULT_CORRELATION,
        onset: int | None = 1,
    ) -> None:
        super().__init__(env, scale, correlation, onset)
        space = env.observation_space
        if not isinstance(space, Box):
            raise TypeError(f"observation noise needs Box observations, not {space}")
        margin = MAX_NOISE_SIGMAS * self.scale
        self.observation_space = Box(space.low - margin, space.high + margin, dtype=np.float64)

    def _transform_observation(self, observation: Any) -> Any:
        """Return `observation` plus the next noise sample."""
        return observation + self._sample_noise(observation.shape)


class StateNoise(CorrelatedNoise):
    """ARNS, a semantic anomaly: noise added to the true state before each transition.

    The environment must keep its state in `state`, as Gymnasium's classic control ones do.
    """

    def _step_environment(self, action: Any) -> StepResult:
        """Add the next noise sample to the true state, then step the environment."""
        base_env: Any = self.unwrapped
        state = getattr(base_env, "state", None)
        if state is None:
            raise TypeError(f"state noise needs an environment with a `state`, not {base_env}")
        base_env.state = state + self._sample_noise(np.shape(state))
        return self.env.step(action)
