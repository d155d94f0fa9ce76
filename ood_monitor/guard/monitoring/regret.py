"""Estimates whether novelty is harmful, from what the robot can observe (Boult et al., 2021)."""

import math

from ood_monitor.profile import Profile
from ood_monitor.profile.channels import StateChannel
from ood_monitor.signals.samples import FloatArray
from ood_monitor.veto import Veto

# The time constant of the moving averages, which keep one noisy reading from latching.
SMOOTHING_SECONDS = 0.06
# How far a trend toward a limit is extrapolated, so that the latch leaves time to stop.
LOOK_AHEAD_SECONDS = 0.3


class RegretEstimator:
    """Measures harm by task errors, proximity to the state's limits, and the veto's margin.

    `level` is the largest of these measures, scaled so that 1 is harmful, and `cause` names it.
    """

    def __init__(self, profile: Profile, veto: Veto | None) -> None:
        self.level, self.cause = 0.0, ""
        self._settings = profile.guard.regret
        self._veto = veto
        self._channels = [
            (index, name, channel)
            for index, (name, channel) in enumerate(profile.state.items())
            if channel.min is not None
            or channel.max is not None
            or name in self._settings.task_error
        ]
        self.is_measurable = bool(self._channels or veto)
        period = 1 / profile.rate
        self._smoothing_weight = 1 - math.exp(-period / SMOOTHING_SECONDS)
        # By channel: its moving average, and the moving average of that.
        self._averages: dict[str, tuple[float, float]] = {}
        # By channel: the value from which the distance to a limit is measured.
        self._references: dict[str, float] = {}
        self._mean_veto_margin = 1.0

    def update(self, state: FloatArray, is_restart: bool, is_novel: bool) -> None:
        """Recompute `level` and `cause` from one sample's `state`, of shape (state channels,).

        `is_restart` discards the moving averages. `is_novel` is true during an alarm or a warning.
        """
        self.level, weight = 0.0, self._smoothing_weight
        for index, name, channel in self._channels:
            value = float(state[index])
            mean, lagged_mean = value, value
            if not is_restart:
                mean, lagged_mean = self._averages.get(name, (value, value))
            mean += weight * (value - mean)
            lagged_mean += weight * (mean - lagged_mean)
            self._averages[name] = mean, lagged_mean
            if name in self._settings.task_error:
                level = abs(mean) / self._settings.task_error[name]
                self._record_measure(level, f"the task error {name}")
            if channel.min is not None and channel.max is not None:
                self._references[name] = (channel.min + channel.max) / 2
            elif not is_novel or name not in self._references:
                # One limit has no midpoint, so the reference is the last value before the novelty.
                self._references[name] = mean
            predicted = mean + (mean - lagged_mean) * LOOK_AHEAD_SECONDS / SMOOTHING_SECONDS
            self._measure_limit_proximity(name, channel, mean, predicted)
        if self._veto:
            margin = max(-1, min(self._veto.margin, 1))
            self._mean_veto_margin += weight * (margin - self._mean_veto_margin)
            level = (1 - self._mean_veto_margin) / (1 - self._settings.veto_margin)
            self._record_measure(level, "the veto's margin is low")

    def _measure_limit_proximity(
        self, name: str, channel: StateChannel, mean: float, predicted: float
    ) -> None:
        """Increase `level` to the fraction used of the allowed distance to each limit, if higher.

        It is measured from the channel's reference to `mean` or `predicted`, whichever is nearer to
        the limit.
        """
        reference = self._references[name]
        for limit, sign in ((channel.min, -1), (channel.max, 1)):
            if limit is not None:
                used = max(sign * (mean - reference), sign * (predicted - reference))
                allowed = sign * (limit - reference) * (1 - self._settings.margin)
                level = used / allowed if allowed > 0 else 1.0
                self._record_measure(level, f"{name} nears its limit")

    def _record_measure(self, level: float, cause: str) -> None:
        """Store `level` and `cause` as the estimator's own, if `level` exceeds the current one."""
        if level > self.level:
            self.level, self.cause = level, cause
