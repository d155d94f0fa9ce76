"""Fits the servos under identified kinematics, and writes both as reach-back's parameters."""

import math
from collections.abc import Sequence

import numpy as np

from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.model.veto.reach_back_parameters import DELAY, HEADING, ReachBackParameters
from ood_monitor.model.veto.records import fill_prefix
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.servos.kinematics import Kinematics, fit_steered_heading
from ood_monitor.training.veto.servos.motion import ChannelFit, RecordedMotion, fit_channel
from ood_monitor.training.veto.servos.servo import (
    CANDIDATE_LAG_SECONDS,
    fit_servo,
    limit_to_recorded_braking,
    make_first_order_servo,
    simulate_servos,
)
from ood_monitor.veto.reach_back.context import ReachBackContext, make_context

# The observer's time constant, which trades sensor noise against lag.
SMOOTHING_SECONDS = 0.12
# An estimate stays within this many standard deviations of sensor noise from its measurement.
MAX_ESTIMATE_DEVIATIONS = 3.0
# A speed under this fraction of a command's span is a standstill, however exact the sensors are.
MIN_STANDSTILL_FRACTION = 0.01


class ServoModel:
    """The fitted `servos`, (axes, 5), their `outputs`, (rows, axes), and the `channel_fits`.

    `is_effective` marks the axes that move a modeled channel, and `holds_position` those of them
    that command a position.
    """

    def __init__(
        self,
        profile: Profile,
        motion: RecordedMotion,
        kinematics: Kinematics,
        channel_models: Sequence[CommandChannelModel],
    ) -> None:
        self._profile, self.motion, self.kinematics = profile, motion, kinematics
        self.channel_fits, self._steering = dict(kinematics.channel_fits), kinematics.steering
        self._heading_column = list(self.channel_fits)[HEADING] if kinematics.is_planar else None
        self._follows_output = np.array([fit.follows_output for fit in self.channel_fits.values()])
        is_coupled = self._weights != 0
        self.is_effective = is_coupled.any(axis=0)
        speed_axes = kinematics.joint_columns.keys() - kinematics.position_axes
        is_speed = is_coupled[~self._follows_output].any(axis=0) | [
            model.kind == "velocity" or axis in speed_axes
            for axis, model in enumerate(channel_models)
        ]
        self.holds_position = self.is_effective & ~is_speed
        initial_servo = make_first_order_servo(CANDIDATE_LAG_SECONDS[1], motion.rate)
        self.servos = np.tile(initial_servo, (len(channel_models), 1))
        self.outputs = simulate_servos(motion, self.servos)
        # Axes that share a channel are fitted one at a time, so the first needs a second pass.
        for _ in range(2 if is_coupled.sum(axis=1).max() > 1 else 1):
            for axis in np.flatnonzero(self.is_effective).tolist():
                self._fit_axis(axis)
        self.channel_fits = {column: self._refit_channel(column) for column in self.channel_fits}

    @property
    def _weights(self) -> FloatArray:
        """The weight of each servo's output in each fitted channel, (channels, axes)."""
        return np.array([fit.weights for fit in self.channel_fits.values()])

    def _build_design(self, column: int) -> FloatArray:
        """Return the regressors of a state column, (windows, axes), from the current outputs."""
        outputs = self.outputs
        if self._steering and column == self._heading_column:
            outputs = outputs.copy()
            outputs[:, self._steering.steering_axis] = self._steering.compute_turn_rate(outputs)
        return self.motion.build_design(outputs, self.channel_fits[column].follows_output)

    def _fit_axis(self, axis: int) -> None:
        """Fit `servos[axis]` to the channel that it moves most; update `outputs` and that fit."""
        motion, outputs, steering = self.motion, self.outputs, self._steering
        is_steering = bool(steering and axis == steering.steering_axis)

        def compute_contribution(column: int) -> float:
            """Return the axis's fraction of a column's motion, discounted by the fit's error."""
            fit = self.channel_fits[column]
            effect = fit.weights[axis] * self._build_design(column)[:, axis]
            fraction = np.mean(effect**2) / (fit.mean_squared_target + 1e-300)
            return float(fraction * fit.explained_fraction)

        column = max(self.channel_fits, key=compute_contribution)
        fit = self.channel_fits[column]

        def build_regressor(output: FloatArray) -> FloatArray:
            """Return the channel's regressor in each window, for a trial output of this servo."""
            if steering and is_steering:
                tangent = np.tan(steering.radians_per_unit * output)
                output = outputs[:, steering.speed_axis] * tangent
            return motion.build_design(output, fit.follows_output)

        other_weights = fit.weights * (np.arange(len(fit.weights)) != axis)
        target = fit.target - self._build_design(column) @ other_weights
        is_symmetric = self.holds_position[axis] or is_steering
        self.servos[axis] = fit_servo(motion, axis, target, build_regressor, is_symmetric)
        self.outputs = simulate_servos(motion, self.servos)
        self.channel_fits[column] = self._refit_channel(column)

    def _refit_channel(self, column: int) -> ChannelFit:
        """Return a new fit of a state column to the current outputs of the axes that move it."""
        fit = self.channel_fits[column]
        if self._steering and column == self._heading_column:
            return fit_steered_heading(self.motion, fit.target, self._steering, self.outputs)
        design = self._build_design(column) * (fit.weights != 0)
        return fit_channel(fit.target, design, fit.follows_output)

    def make_context(self, wrap_center: FloatArray) -> ReachBackContext:
        """Return a kernel context with this model and no limits; `wrap_center` is by column."""
        context, motion, weights = make_context(), self.motion, self._weights
        parameters, columns = context.parameters, self.kinematics.columns
        channel_count, axis_count = len(columns), len(self.servos)
        # A fractional delay needs the tap after its own.
        tap_count = int(self.servos[:, DELAY].max()) + 2
        parameters.uses_servos = 1
        parameters.channel_count, parameters.command_count = channel_count, axis_count
        parameters.state_count = channel_count + 2 * axis_count
        parameters.variable_count = parameters.state_count + axis_count * tap_count
        fill_prefix(parameters.state_source, columns)
        fill_prefix(parameters.period, motion.period[columns])
        fill_prefix(parameters.wrap_center, wrap_center[columns])
        if steering := self._steering:
            fill_prefix(parameters.steering_axes, [steering.speed_axis, steering.steering_axis])
            parameters.steering_radians_per_unit = steering.radians_per_unit
            # Steering is not linear, so it is applied by the kinematics and has no term.
            parameters.steering_gain = weights[HEADING, steering.steering_axis]
            weights[HEADING, steering.steering_axis] = 0
        term_channels, term_axes = weights.nonzero()
        first_terms = np.searchsorted(term_channels, np.arange(channel_count + 1))
        fill_prefix(parameters.first_term, first_terms)
        fill_prefix(parameters.term_node, channel_count + term_axes)
        fill_prefix(parameters.term_weights[0], weights[term_channels, term_axes])
        fill_prefix(parameters.follows_output, self._follows_output)
        self._write_servos(parameters)
        self._write_kinematics(parameters)
        self._write_observer(parameters, weights)
        self._write_position_feedback(parameters, weights)
        return context

    def _write_servos(self, parameters: ReachBackParameters) -> None:
        """Write the servo settings, and each axis's range and flags, to `parameters`.

        The settings have two rows: the best fit, and one limited to the recorded braking.
        """
        motion = self.motion
        limited = limit_to_recorded_braking(self.servos, self.outputs, motion)
        conservative = np.where(self.holds_position[:, None], self.servos, limited)
        fill_prefix(parameters.servo_settings, [self.servos, conservative])
        spans = np.where(self.is_effective, motion.command_span, np.inf)
        fill_prefix(parameters.command_span, spans)
        fill_prefix(parameters.is_effective, self.is_effective)
        fill_prefix(parameters.holds_position, self.holds_position)
        fill_prefix(parameters.recorded_low, motion.command_low)
        fill_prefix(parameters.recorded_high, motion.command_high)

    def _write_kinematics(self, parameters: ReachBackParameters) -> None:
        """Write a planar base's heading settings, or an arm's kinematic chain, to `parameters`."""
        kinematics = self.kinematics
        if self._heading_column is not None:
            parameters.is_planar = parameters.keeps_path = 1
            parameters.period[HEADING] = parameters.period[HEADING] or math.tau
            kind = list(self._profile.state.values())[self._heading_column].kind
            parameters.has_quaternion_heading = kind == "quaternion"
        if chain := kinematics.chain:
            joint_columns = list(kinematics.joint_columns.values())
            parameters.joint_count = len(joint_columns)
            parameters.tip_channel_count = len(kinematics.tip_columns)
            channels = [kinematics.columns.index(joint_columns[joint]) for joint in chain.order]
            fill_prefix(parameters.joint_channel, channels)
            fill_prefix(parameters.joint_reference, chain.reference)
            fill_prefix(parameters.joint_screws, chain.screws)
            fill_prefix(parameters.reference_tip, chain.reference_tip)

    def _write_observer(self, parameters: ReachBackParameters, weights: FloatArray) -> None:
        """Write the observer's gains and noise thresholds to `parameters`.

        It is an alpha-beta filter (Benedict and Bordner, 1962) on the modeled channels.
        """
        motion, columns = self.motion, self.kinematics.columns
        channel_count = len(columns)
        # A third difference leaves only the noise, at 20 times its variance.
        third_differences = np.abs(np.diff(motion.steps[:, columns], 2, axis=0))
        noise = np.median(third_differences, axis=0) / 0.6745 / math.sqrt(20)
        if self._heading_column is not None and not motion.period[self._heading_column]:
            noise[HEADING] *= 2  # A quaternion's components change by half the angle.
        alpha = 1 - math.exp(-1 / (SMOOTHING_SECONDS * motion.rate))
        beta = alpha**2 / (2 - alpha)
        speed_weights = weights * ~self._follows_output[:, None]
        gain = np.zeros((channel_count + len(self.servos), channel_count))
        gain[:channel_count] = alpha * np.eye(channel_count)
        gain[channel_count:, : len(speed_weights)] = beta * np.linalg.pinv(speed_weights)
        fill_prefix(parameters.observer_gain, gain)
        fill_prefix(parameters.max_estimate_offset, MAX_ESTIMATE_DEVIATIONS * noise)
        output_noise = MAX_ESTIMATE_DEVIATIONS * np.abs(gain[channel_count:]) @ noise
        thresholds = np.maximum(1.5 * output_noise, MIN_STANDSTILL_FRACTION * motion.command_span)
        fill_prefix(parameters.standstill_threshold, thresholds * ~self.holds_position)

    def _write_position_feedback(
        self, parameters: ReachBackParameters, weights: FloatArray
    ) -> None:
        """Write to `parameters` the channel, scale and offset that measure each position servo.

        Only a non-periodic channel that the servo alone moves is used.
        """
        for axis in np.flatnonzero(self.holds_position):
            is_exclusive = (weights[:, axis] != 0) & (np.count_nonzero(weights, axis=1) == 1)
            channel = int(is_exclusive.argmax())
            column = self.kinematics.columns[channel]
            if is_exclusive.any() and not self.motion.period[column]:
                scale = 1 / weights[channel, axis]
                offsets = self.outputs[:, axis] - scale * self.motion.state[:, column]
                parameters.feedback_channel[axis], parameters.feedback_scale[axis] = channel, scale
                parameters.feedback_offset[axis] = np.median(offsets)
