"""Infers whether each command is a position or a velocity, and which state channel follows it."""

import math
from dataclasses import replace

import numpy as np

from ood_monitor.drafting.vocabulary import infer_quantity
from ood_monitor.model.envelope import (
    PEAK_QUANTILE,
    POSITION_TOLERANCE_SECONDS,
    CommandChannelModel,
    CommandKind,
)
from ood_monitor.model.motion import measure_accelerations
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import TWIST_TYPES, find_source_topic
from ood_monitor.profile.guard import POSITION_PATTERN, VELOCITY_PATTERN
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.signals.sources import get_topic_settings

# Bounds the cost of comparing every command channel with every state channel.
MAX_COMPARED_ROW_COUNT = 2000
# The delays that are tried between a command and the state that follows it.
LAG_SECONDS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)
# Rates of change are finite differences over this interval, which averages out sensor noise.
DIFFERENCE_INTERVAL_SECONDS = 0.2
# A follower's mean error is below this fraction of the command's mean absolute deviation.
MAX_TRACKING_ERROR = 0.4
# A position integrates a command only if its rate of change correlates with it above this.
MIN_INTEGRAL_CORRELATION = 0.9


def identify_command_channels(profile: Profile, samples: Samples) -> list[CommandChannelModel]:
    """Return a model of each command channel, fitted to `samples`, in the profile's order."""
    if not profile.command:
        return []
    identifier = _CommandIdentifier(profile, samples)
    models = [
        identifier.fit_channel(index, follower)
        for index, follower in enumerate(identifier.find_followers())
    ]
    # A joint whose command was constant gets the bounds of the slowest joint that moved.
    moving = [model for model in models if model.kind == "position" and model.high > model.low]
    slowest = min(moving, key=lambda model: model.max_rate, default=CommandChannelModel())
    for index, model in enumerate(models):
        if model.high == model.low:
            source = slowest if model.kind == "position" else CommandChannelModel()
            models[index] = replace(
                model,
                max_rate=source.max_rate,
                max_lead=source.max_lead,
                tolerance=source.tolerance,
            )
    return measure_accelerations(profile, models, samples)


class _CommandIdentifier:
    """Compares the recorded commands with the recorded state."""

    def __init__(self, profile: Profile, samples: Samples) -> None:
        self._profile, self._state_names = profile, list(profile.state)
        self._state, self._commands = samples.state, samples.applied
        self._segment_ids = np.cumsum(samples.restart)
        # The applied command is unknown in the first row of each segment.
        self._has_command = ~samples.restart
        self._periods = np.array([channel.period for channel in profile.state.values()])
        self._state_quantities = [
            "position" if channel.kind == "cumulative" else infer_quantity(name)
            for name, channel in profile.state.items()
        ]
        start, end, seconds = self._find_row_pairs(
            DIFFERENCE_INTERVAL_SECONDS, MAX_COMPARED_ROW_COUNT
        )
        differences = wrap_differences(self._state[end] - self._state[start], self._periods)
        self._state_rates = differences / seconds
        # The row in the middle of the interval that each of `_state_rates` is measured over.
        self._rate_rows = (start + end + 1) // 2
        magnitudes = np.abs(self._commands[self._has_command]).max(axis=1)
        self._is_never_near_zero = bool(
            len(magnitudes) and magnitudes.min() > np.median(magnitudes) / 4
        )

    def find_followers(self) -> list[int | None]:
        """Return, for each command channel, the index of the state that tracks it, or None."""
        errors = self._compute_tracking_errors()
        commands = self._commands[self._has_command] if self._has_command.any() else self._commands
        deviations = np.abs(commands - np.median(commands, axis=0)).mean(axis=0)
        followers = []
        for name, row, deviation in zip(self._profile.command, errors, deviations, strict=True):
            closest = int(row.argmin()) if row.min() < MAX_TRACKING_ERROR * deviation else None
            followers.append(self._match_joint_by_name(name, closest))
        is_position = [quantity == "position" for quantity in self._state_quantities]
        if not any(follower is not None and is_position[follower] for follower in followers):
            return followers
        # A stationary joint is matched by its value, if no other joint rested at that value too.
        max_error = MAX_TRACKING_ERROR / 4 * deviations.max()
        for index, follower in enumerate(followers):
            if follower is None:
                candidates = [
                    candidate
                    for candidate in np.flatnonzero(errors[index] < max_error).tolist()
                    if candidate not in followers and is_position[candidate]
                ]
                followers[index] = candidates[0] if len(candidates) == 1 else None
        return followers

    def fit_channel(self, index: int, follower: int | None) -> CommandChannelModel:
        """Return the model of command channel `index`, which state channel `follower` tracks."""
        command = self._commands[:, index]
        known_values = command[self._has_command] if self._has_command.any() else command
        integral, sign = self._find_integral(command)
        kind = self._infer_kind(list(self._profile.command)[index], follower, integral)
        period = 0.0 if follower is None else float(self._periods[follower])
        start, end, _ = self._find_row_pairs(1 / self._profile.rate)
        steps = command[end] - command[start]
        wrapped_steps = wrap_differences(steps, period)
        model = CommandChannelModel(
            kind=kind,
            feedback_index=follower,
            low=float(known_values.min()),
            high=float(known_values.max()),
            max_lead=2 * _compute_abs_quantile(wrapped_steps, 1.0),
        )
        if kind == "velocity" or follower is None:
            model = replace(model, max_rate=self._estimate_max_rate(command, 0.0, 1.0))
            return (
                replace(model, position_index=integral, direction=sign)
                if kind == "velocity"
                else model
            )
        measured = self._state[:, follower]
        max_rate = self._estimate_max_rate(measured, period, PEAK_QUANTILE)
        errors = np.abs(wrap_differences(measured - command, period))
        peak_error = _compute_abs_quantile(errors[self._has_command], PEAK_QUANTILE)
        speeds = np.abs(self._state_rates[:, follower])
        errors_at_rest = errors[self._rate_rows][speeds <= _compute_abs_quantile(speeds, 0.25)]
        median_error_at_rest = _compute_abs_quantile(errors_at_rest, 0.5)
        return replace(
            model,
            position_index=follower if kind == "position" else None,
            max_rate=max_rate,
            max_lead=peak_error + _compute_abs_quantile(wrapped_steps, 0.5),
            tolerance=3 * median_error_at_rest + POSITION_TOLERANCE_SECONDS * max_rate,
            wraps_around=bool(period and _compute_abs_quantile(steps, 1.0) > 0.75 * period),
            is_noisy=bool(len(end) and np.mean(measured[end] == measured[start]) < 0.01),
        )

    def _compute_tracking_errors(self) -> FloatArray:
        """Return each command's mean absolute difference from each state, at the best delay.

        The shape is (commands, states), and the delays tried are LAG_SECONDS.
        """
        min_errors = np.full((self._commands.shape[1], len(self._state_names)), np.inf)
        for lag in LAG_SECONDS:
            start, end, _ = self._find_row_pairs(lag, MAX_COMPARED_ROW_COUNT)
            for row, command in zip(min_errors, self._commands[start].T, strict=True):
                if len(command):
                    errors = wrap_differences(self._state[end] - command[:, None], self._periods)
                    np.minimum(row, np.abs(errors).mean(axis=0), out=row)
        return min_errors

    def _infer_kind(self, name: str, follower: int | None, integral: int | None) -> CommandKind:
        """Classify command `name` as "position", "velocity" or "other".

        Uses its name and message type, or else the state channels that track it (`follower`) or
        integrate it (`integral`).
        """
        if POSITION_PATTERN.search(name):
            return "position"
        if (
            VELOCITY_PATTERN.search(name)
            or get_topic_settings(self._profile, name).type in TWIST_TYPES
        ):
            return "velocity"
        follower_quantity = None if follower is None else self._state_quantities[follower]
        if follower_quantity:
            return follower_quantity
        if integral is not None:
            return "velocity"
        # Any robot stands still at times, and a velocity is then zero.
        return "position" if follower is not None and self._is_never_near_zero else "other"

    def _match_joint_by_name(self, name: str, default: int | None) -> int | None:
        """Return the index of the state named after command `name`'s joint, or else `default`.

        `/joint_states/elbow/position` follows `/arm/elbow/positions`, whatever its lag. Among
        several matches, `default` is preferred.
        """
        topic = find_source_topic(name, self._profile.topics) or ""
        suffix = name.removeprefix(topic).removesuffix("s")
        matches = [index for index, state in enumerate(self._state_names) if state.endswith(suffix)]
        is_joint = POSITION_PATTERN.search(name) and suffix.count("/") > 1
        return matches[0] if is_joint and matches and default not in matches else default

    def _find_integral(self, command: FloatArray) -> tuple[int | None, float]:
        """Return the index of the position whose rate follows `command`, and the gain's sign.

        The index is None if there is no such state channel.
        """
        if len(self._rate_rows) < 2:
            return None, 1.0
        centered = command[self._rate_rows] - command[self._rate_rows].mean()
        with np.errstate(all="ignore"):
            gains = centered @ self._state_rates / (centered @ centered)
            correlations = np.nan_to_num(
                np.abs(gains) * centered.std() / self._state_rates.std(axis=0)
            )
        for index, quantity in enumerate(self._state_quantities):
            # A velocity also integrates an effort, but rarely with a gain near 1.
            if quantity != "position" and (quantity or not 0.7 < abs(gains[index]) < 1.3):
                correlations[index] = 0
        best_index = int(correlations.argmax())
        if correlations[best_index] > MIN_INTEGRAL_CORRELATION:
            return best_index, math.copysign(1, gains[best_index])
        return None, 1

    def _estimate_max_rate(self, values: FloatArray, period: float, quantile: float) -> float:
        """Return a `quantile` of the absolute change of `values` per second; infinity for 0."""
        start, end, seconds = self._find_row_pairs(DIFFERENCE_INTERVAL_SECONDS)
        differences = wrap_differences(values[end] - values[start], period)
        return _compute_abs_quantile(differences, quantile) / seconds or math.inf

    def _find_row_pairs(
        self, seconds: float, max_count: int = 10**9
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the start and end indices of row pairs about `seconds` apart in one segment.

        The third value is their exact separation in seconds.
        """
        lag = math.ceil(seconds * self._profile.rate - 1e-6)
        start = np.flatnonzero(self._has_command[: max(len(self._has_command) - lag, 0)])
        start = start[self._segment_ids[start] == self._segment_ids[start + lag]]
        start = start[:: len(start) // max_count + 1]
        return start, start + lag, lag / self._profile.rate


def _compute_abs_quantile(values: FloatArray, quantile: float) -> float:
    """Return a `quantile` of the absolute `values`, or 0 if there are none."""
    return float(np.quantile(np.abs(values), quantile)) if len(values) else 0.0
