"""A Gymnasium wrapper that runs a model's detectors, and optionally its limits and veto."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from ood_monitor.detection.monitor import Monitor
from ood_monitor.guard.commands.filter import CommandFilter
from ood_monitor.model import Model
from ood_monitor.signals.samples import NUMBER_COLUMN, RESTART_COLUMN, FloatArray, Samples


class Monitored(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds the detectors' `scores` and any new `alarms` and `warnings` to `info`.

    `state` extracts the profile's state channels from an observation. An action is the profile's
    command, or if Discrete an index into its `values`. With `veto`, actions go through the hard
    limits and the model's veto, and `info` gains `applied` and `vetoed`.
    """

    def __init__(
        self,
        env: gym.Env,
        model: Model,
        veto: bool = False,
        state: Callable[[Any], ArrayLike] = np.ravel,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, model=model, veto=veto, state=state, _disable_deepcopy=True
        )
        super().__init__(env)
        self._profile, self._extract_state = model.profile, state
        self._monitor = Monitor(model)
        self._filter = CommandFilter(model) if veto else None
        self._command_by_action = self._map_discrete_actions()
        # The step count is the filter's clock, so it is not reset between episodes.
        self._step_count = self._episode_start_step = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the environment and the detectors, and score the first observation."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._monitor.reset()
        self._episode_start_step = self._step_count
        zero_command = np.zeros(len(self._profile.command))
        return observation, info | self._score_observation(observation, zero_command, zero_command)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Filter `action` if `veto` is set, step the environment, and score the new observation.

        `info` gains `scores`, `alarms` and `warnings`, and with `veto` also `applied` and `vetoed`.
        """
        applied = requested = self._to_command(action)
        filter_info = {}
        if self._filter:
            decision = self._filter.filter_command(
                requested.tolist(), self._step_count / self._profile.rate
            )
            applied = np.array(decision.command)
            if (applied != requested).any():
                action = self._to_action(applied)
            filter_info = {"applied": action, "vetoed": decision.vetoed}
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step_count += 1
        info = info | filter_info | self._score_observation(observation, requested, applied)
        return observation, reward, terminated, truncated, info

    def _score_observation(
        self, observation: Any, requested: FloatArray, applied: FloatArray
    ) -> dict[str, Any]:
        """Score one sample, and return its `scores`, `alarms` and `warnings` entries for `info`.

        Advances the detectors, and passes the sample to the command filter, if any. Raises
        `ValueError` if the state has the wrong length or a value is not finite.
        """
        state, channel_count = np.ravel(self._extract_state(observation)), len(self._profile.state)
        if len(state) != channel_count:
            raise ValueError(
                f"the model has {channel_count} state channels and the observation "
                f"{len(state)} values: pass `state` to select the channels"
            )
        sample_number = self._step_count - self._episode_start_step
        samples = Samples.from_arrays(
            [sample_number / self._profile.rate], [state], [applied], [requested]
        )
        if not np.isfinite(samples.rows).all():
            raise ValueError(f"the state {state} or the command {requested} is not finite")
        samples.rows[0, [NUMBER_COLUMN, RESTART_COLUMN]] = sample_number, sample_number == 0
        if self._filter:
            self._filter.observe_samples(samples)
        assessment = self._monitor.assess(samples)
        scores = dict(zip(self._monitor.detectors, assessment.scores[0].tolist(), strict=True))
        return {"scores": scores, "alarms": assessment.alarms, "warnings": assessment.warnings}

    def _map_discrete_actions(self) -> dict[int, float]:
        """Return the command value of each Discrete action, or {} for any other action space.

        Raises `ValueError` if the action space doesn't match the model's command channels.
        """
        space, channels = self.action_space, list(self._profile.command.values())
        if isinstance(space, gym.spaces.Discrete):
            if len(channels) == 1 and len(channels[0].values or ()) == space.n:
                return dict(enumerate(channels[0].values or (), int(space.start)))
        elif len(channels) == gym.spaces.flatdim(space):
            return {}
        if channels or self._filter:
            raise ValueError(
                f"{space} doesn't match the model's commands {list(self._profile.command)}: it "
                "needs a channel for each value, or if Discrete one channel with as many `values`"
            )
        return {}

    def _to_command(self, action: Any) -> FloatArray:
        """Return an environment action as a command vector, shape (command channels,)."""
        if self._command_by_action:
            return np.array([self._command_by_action[int(action)]])
        return np.ravel(action if self._profile.command else []).astype(np.float64)

    def _to_action(self, command: FloatArray) -> Any:
        """Return the environment action for a command vector; the nearest one if Discrete."""
        if self._command_by_action:
            return min(
                self._command_by_action,
                key=lambda action: abs(self._command_by_action[action] - command[0]),
            )
        return gym.spaces.unflatten(self.action_space, command)
