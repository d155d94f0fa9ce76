"""Reversibility-aware control (RAC): a network scores each command, and a threshold vetoes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ood_monitor.model.veto.rac import REVERSIBLE_SCORE, RacComponent
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.veto.interface import CommandValues, VetoResult, make_unobserved_result

# The candidates of a search, which bound its time: on a line along each axis, scattered over all
# axes, and then on the line from the best of those to the request.
AXIS_POINT_COUNT = 17
SCATTERED_POINT_COUNT = 96
REFINEMENT_POINT_COUNT = 16


class ActionHead:
    """The trained network that scores reversibility, evaluated with NumPy."""

    def __init__(self, arrays: Mapping[str, FloatArray]) -> None:
        self._layers = [
            (arrays[f"{name}_weights"], arrays[f"{name}_bias"])
            for name in ("first", "second", "last")
        ]

    def score_inputs(self, inputs: FloatArray) -> FloatArray:
        """Return the reversibility, from 0 to 1, of each row: a situation and then a command."""
        for weights, bias in self._layers[:-1]:
            inputs = np.maximum(inputs.dot(weights) + bias, 0.0)
        weights, bias = self._layers[-1]
        # The logistic function, in a form that can't overflow.
        return 0.5 + 0.5 * np.tanh((inputs.dot(weights) + bias)[..., 0] / 2)

    def score_commands(self, situation: FloatArray, commands: FloatArray) -> FloatArray:
        """Return the reversibility of each row of `commands`, (n, axes), in the same situation."""
        inputs = np.empty((len(commands), len(situation) + commands.shape[1]))
        inputs[:, : len(situation)], inputs[:, len(situation) :] = situation, commands
        return self.score_inputs(inputs)


class StateFeatures:
    """Converts states to RAC's features: angles as sine and cosine, and no cumulative channel."""

    def __init__(self, profile: Profile) -> None:
        period = np.array([channel.period for channel in profile.state.values()])
        is_cumulative = np.array(
            [channel.kind == "cumulative" for channel in profile.state.values()]
        )
        self._plain_columns = np.flatnonzero(~is_cumulative & (period == 0))
        self._angle_columns = np.flatnonzero(period)
        self._radians_per_unit = math.tau / period[self._angle_columns]

    def __call__(self, state: FloatArray) -> FloatArray:
        """Return the features of `state`, whose last axis holds the channels."""
        plain = state.take(self._plain_columns, axis=-1)
        if not len(self._angle_columns):
            return plain
        angles = state.take(self._angle_columns, axis=-1) * self._radians_per_unit
        return np.concatenate([plain, np.sin(angles), np.cos(angles)], axis=-1)


class RacVeto:
    """Replaces a command whose reversibility is below the threshold by the nearest that passes."""

    kind = "rac"
    holds_positions = False

    def __init__(self, component: RacComponent, profile: Profile) -> None:
        self.margin = 1.0
        self._head = ActionHead(component.to_stored().arrays)
        self._compute_features = StateFeatures(profile)
        self._threshold, self._delay_samples = component.threshold, component.delay_samples
        self._explored_range = component.explored_range
        self._explored_span = np.maximum(np.ptp(self._explored_range, axis=0), 1e-12)
        self._discrete_values = [
            np.array(channel.values or ()) for channel in profile.command.values()
        ]
        axis_count = len(profile.command)
        # Views of one input vector. The situation is the state's features and then the commands
        # that have yet to act; the request comes last.
        self._inputs = np.zeros(len(component.first_weights))
        self._situation, self._request = self._inputs[:-axis_count], self._inputs[-axis_count:]
        feature_count = len(self._situation) - self._delay_samples * axis_count
        self._features = self._situation[:feature_count]
        self._pending = self._situation[feature_count:].reshape(self._delay_samples, axis_count)
        self._candidate_fractions, self._keeps_request = _build_search_pattern(axis_count)
        self._has_observed = False

    def warm_up(self) -> None:
        """Do nothing, since RAC has no compiled kernels."""

    def reset_baseline(self) -> None:
        """Do nothing, since RAC keeps no record of stops."""

    def roll_forward(self, commands: Sequence[CommandValues]) -> None:
        """Do nothing, since RAC has no model of the dynamics."""

    def observe(self, samples: Samples) -> None:
        """Update the state's features and the pending commands from the latest samples."""
        for row in range(max(len(samples) - self._delay_samples - 1, 0), len(samples)):
            features = self._compute_features(samples.state[row])
            np.copyto(self._features, features, where=~np.isnan(features))
            if self._delay_samples:
                is_restart = samples.restart[row] or not self._has_observed
                self._pending[:-1] = samples.applied[row] if is_restart else self._pending[1:]
                self._pending[-1] = samples.applied[row]
            self._has_observed = True

    def filter(
        self,
        command: CommandValues,
        low: CommandValues,
        high: CommandValues,
        previous: CommandValues | None = None,
    ) -> VetoResult:
        """Return the decision on `command`, with any substitute within `low` and `high`.

        Updates `margin`. `previous` is unused.
        """
        if not self._has_observed:
            return make_unobserved_result(command)
        self._request[:] = command
        score = float(self._head.score_inputs(self._inputs))
        self.margin = min((score - self._threshold) / (REVERSIBLE_SCORE - self._threshold), 1.0)
        if score >= self._threshold:
            return VetoResult(command, self.margin, False, True)
        substitute, substitute_score = self._search_substitute(np.asarray(low), np.asarray(high))
        vetoed = bool((substitute != self._request).any())
        is_safe = substitute_score >= self._threshold
        return VetoResult(substitute if vetoed else command, self.margin, vetoed, is_safe)

    def _search_substitute(self, low: FloatArray, high: FloatArray) -> tuple[FloatArray, float]:
        """Return the nearest command that passes, or else the best-scoring one, and its score."""
        minimum, maximum = np.clip(self._explored_range, low, high)
        points = minimum + self._candidate_fractions * (maximum - minimum)
        candidates = np.where(self._keeps_request, self._request, points)
        command, score = self._select_candidate(candidates, low, high)
        if score < self._threshold:
            return command, score
        fractions = np.linspace(0.0, 1.0, REFINEMENT_POINT_COUNT, endpoint=False)[:, None]
        return self._select_candidate(command + fractions * (self._request - command), low, high)

    def _select_candidate(
        self, candidates: FloatArray, low: FloatArray, high: FloatArray
    ) -> tuple[FloatArray, float]:
        """Return the passing candidate nearest the request, or else the best one, and its score.

        Each is first clipped to `low` and `high`, and rounded to a discrete axis's values.
        """
        candidates = np.clip(candidates, low, high)
        for axis, values in enumerate(self._discrete_values):
            values = values[(low[axis] <= values) & (values <= high[axis])]
            if len(values):
                candidates[:, axis] = values[np.abs(candidates[:, axis, None] - values).argmin(1)]
        scores = self._head.score_commands(self._situation, candidates)
        distances = (((candidates - self._request) / self._explored_span) ** 2).sum(axis=1)
        passes = scores >= self._threshold
        best = np.where(passes, distances, np.inf).argmin() if passes.any() else scores.argmax()
        return candidates[best], float(scores[best])


def _build_search_pattern(axis_count: int) -> tuple[FloatArray, FloatArray]:
    """Return candidates as fractions of each axis's range, and 1 where the request is kept instead.

    Both are (candidates, axes): the request, a line through it along each axis, and then scattered
    points, some of them clipped to the corners.
    """
    line = np.linspace(0.0, 1.0, AXIS_POINT_COUNT)
    is_varied = np.repeat(np.eye(axis_count), AXIS_POINT_COUNT, axis=0)
    scattered_count = SCATTERED_POINT_COUNT if axis_count > 1 else 0
    scattered = np.random.default_rng(0).uniform(-0.5, 1.5, (scattered_count, axis_count))
    lines = is_varied * np.tile(line, axis_count)[:, None]
    return (
        np.vstack([np.zeros(axis_count), lines, scattered.clip(0.0, 1.0)]),
        np.vstack([np.ones(axis_count), 1 - is_varied, np.zeros_like(scattered)]),
    )
