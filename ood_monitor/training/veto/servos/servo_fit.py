"""Builds reach-back on the servo model. It recovers by stopping, with reserves from real stops."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.model.veto import ReachBackComponent
from ood_monitor.model.veto.reach_back_parameters import (
    HEADING,
    MAX_CHANNEL_COUNT,
    ReachBackParameters,
)
from ood_monitor.model.veto.records import make_record
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto.chunks import split_held_out, split_into_chunks
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.training.veto.healthy_replay import measure_replacements
from ood_monitor.training.veto.limits import StateLimits
from ood_monitor.training.veto.prediction_errors import measure_prediction_errors
from ood_monitor.training.veto.search_budget import compute_max_search_steps
from ood_monitor.training.veto.servos.drift import detect_drift
from ood_monitor.training.veto.servos.kinematics import KinematicsIdentifier
from ood_monitor.training.veto.servos.model import ServoModel
from ood_monitor.training.veto.servos.motion import RecordedMotion
from ood_monitor.training.veto.servos.servo import simulate_servo
from ood_monitor.training.veto.servos.slip import compute_max_stop_turn, fit_slip
from ood_monitor.veto.reach_back import ReachBackVeto

# Chunks must hold whole stops, so they are longer and fewer than those of the general model.
TARGET_CHUNK_SECONDS = 20.0
MIN_CHUNK_COUNT = 6
# Bounds the length of a simulated stop.
MAX_STOP_SECONDS = 20.0
# As fractions of the top speed: a stop's errors are measured down to the first, and the veto
# predicts it down to the second.
SLOW_SPEED_FRACTION = 0.1
STOPPED_SPEED_FRACTION = 0.005
# A command whose gain is in this range has the units of its channel, as a speed or a position does.
UNIT_GAIN_RANGE = (0.7, 1.3)
# Without any other sign that the commands are speeds or positions, this many stops must show it.
MIN_STOP_COUNT = 3


class ServoFit:
    """The servo model of two thirds of the runs, and its errors over the duration of a stop.

    That duration is `stop_steps` samples. `errors` has a value for each state column; `reserves`,
    in its own units, and `is_covered` have one for each region.
    """

    def __init__(
        self,
        profile: Profile,
        runs: Sequence[Samples],
        channel_models: Sequence[CommandChannelModel],
    ) -> None:
        chunks = split_into_chunks(
            runs, round(TARGET_CHUNK_SECONDS * profile.rate), MIN_CHUNK_COUNT
        )
        if len(chunks) < MIN_CHUNK_COUNT / 2:
            raise UnsupportedVetoError("the runs are too short; record longer ones")
        self._profile, self.limits = profile, StateLimits(profile, chunks)
        training, self._held_out = split_held_out(chunks)
        limited_columns = sorted(self.limits.limited_columns)
        motion = RecordedMotion(profile, training, limited_columns)
        identifier, columns = KinematicsIdentifier(profile, motion), self.limits.limited_columns
        if idle_command := _find_idle_command(profile, motion):
            # It might move a base or a tip in any way, but it can't move another command's joint.
            columns = {column for column in columns if not identifier.is_coordinate(column)}
        kinematics = identifier.identify_kinematics(columns)
        self.is_covered = self.limits.find_covered_regions(kinematics.columns)
        are_joints = set(kinematics.columns) <= set(kinematics.joint_columns.values())
        if idle_command and not (self.is_covered.any() and are_joints):
            raise UnsupportedVetoError(
                f"{idle_command} hardly changes in the recordings, so its effect can't be learned; "
                "record it in use, or set its min equal to its max"
            )
        if not self.is_covered.any() or len(kinematics.columns) > MAX_CHANNEL_COUNT:
            raise UnsupportedVetoError(
                "the commands are neither speeds nor positions of the limited channels"
            )
        self._model = model = ServoModel(profile, motion, kinematics, channel_models)
        self._context = context = model.make_context(self.limits.wrap_center)

        self.stop_steps = self._count_stop_steps(SLOW_SPEED_FRACTION)
        max_turn = math.inf
        if kinematics.is_planar:
            max_turn = compute_max_stop_turn(context, len(profile.state), self.stop_steps)
            fit_slip(context, chunks, self.stop_steps, max_turn)
        self._held_out_errors, training_errors = (
            measure_prediction_errors(context, part, self.stop_steps, max_turn)
            for part in (self._held_out, training)
        )
        self.errors = np.maximum(self._held_out_errors.overall, training_errors.overall)
        stop_count = self._held_out_errors.stop_count + training_errors.stop_count
        if not _has_servo_commands(model, channel_models) and stop_count < MIN_STOP_COUNT:
            raise UnsupportedVetoError("nothing shows that the robot stops; record some pauses")

        max_steps = np.abs(motion.sum_windows(motion.steps)).max(axis=0) / motion.window_length
        # A base may have any heading, and a tip may move in any direction.
        base_columns = kinematics.columns[:HEADING] if kinematics.is_planar else []
        for point in base_columns, kinematics.tip_columns:
            for values in self.errors, max_steps:
                values[point] = values[point].max(initial=0)
        self.reserves = self.limits.compute_reserves(self.errors, max_steps)
        self._drifts_at_rest = not model.holds_position.any() and detect_drift(
            model, RecordedMotion(profile, chunks, limited_columns), channel_models
        )

    def build_component(self) -> ReachBackComponent:
        """Return the veto, or raise UnsupportedVetoError if a reserve reaches the home state."""
        limits, profile = self.limits, self._profile
        limits.check_reserves(self.reserves * self.is_covered)
        parameters = make_record(ReachBackParameters, self._context.parameters)
        limits.write_parameters(parameters, self._model.kinematics.columns, self.reserves)
        parameters.has_constant_recovery = parameters.only_slows = 1
        parameters.settling_steps = self._count_stop_steps(STOPPED_SPEED_FRACTION)
        parameters.horizon_steps = int(parameters.settling_steps + MAX_STOP_SECONDS * profile.rate)
        parameters.max_search_steps = compute_max_search_steps(parameters, profile.rate)
        if self._drifts_at_rest:
            parameters.drifts_at_rest = 1
            parameters.standstill_threshold[:] = 0.0
        component = ReachBackComponent(
            parameters=parameters,
            reserves=limits.label_reserves(self.reserves, self.is_covered),
            holds_limits=True,
            protection=self._describe_protection(),
        )
        veto = ReachBackVeto(component, profile)
        fraction, cause = measure_replacements(veto, self._held_out, profile)
        return replace(component, replaced_fraction=fraction, replacement_cause=cause)

    def _describe_protection(self) -> str:
        """Return a clause on what the veto does, and on how well it predicted held-out stops."""
        action = "only slows it"
        if self._drifts_at_rest:
            action = "slows it, or steers it back when it drifts at zero"
        evidence = "With no stop in the held-out runs, it was checked on their other motion"
        if stop_count := self._held_out_errors.stop_count:
            errors = self.limits.compute_region_maxima(self._held_out_errors.at_stops)
            fraction = (errors[self.is_covered] / self.reserves[self.is_covered]).max()
            evidence = f"It predicted {stop_count} held-out stops to {fraction:.0%} of the reserve"
        return f"models {self._describe_robot()}, and {action}. {evidence}"

    def _describe_robot(self) -> str:
        """Return the type of robot that was identified, such as "a mobile base"."""
        kinematics = self._model.kinematics
        if kinematics.is_planar:
            return "a car" if kinematics.steering else "a mobile base"
        command_kind = "position" if self._model.holds_position.any() else "velocity"
        return f"{'an arm' if kinematics.chain else 'a robot'} under {command_kind} commands"

    def _count_stop_steps(self, fraction: float) -> int:
        """Return the samples until every servo's output has decayed to `fraction` of its start.

        A speed starts at its maximum, and a position at a tenth of its span from its set point.
        """
        model, motion, step_count = self._model, self._model.motion, 1
        rows = np.arange(round(MAX_STOP_SECONDS * motion.rate))
        for axis in np.flatnonzero(model.is_effective):
            start = max(-motion.command_low[axis], motion.command_high[axis])
            start = 0.1 * motion.command_span[axis] if model.holds_position[axis] else start
            servo = self._context.parameters.servo_settings[1, axis]
            is_moving = np.abs(simulate_servo(servo, start * (rows == 0), rows)) > fraction * start
            step_count = max(step_count, int(np.flatnonzero(is_moving)[-1]) + 1)
        return step_count


def _find_idle_command(profile: Profile, motion: RecordedMotion) -> str | None:
    """Return the name of a command that isn't fixed and used at most 1% of its span, if any."""
    for axis, (name, channel) in enumerate(profile.command.items()):
        is_fixed = channel.min is not None and channel.min == channel.max
        if not is_fixed and np.ptp(motion.commands[:, axis]) <= 0.01 * motion.command_span[axis]:
            return name
    return None


def _has_servo_commands(model: ServoModel, channel_models: Sequence[CommandChannelModel]) -> bool:
    """Return whether a command is known to be a speed or a position, or has a gain near 1.

    Under feedback a force may also fit as a lagging speed, but it would show neither sign.
    """
    pairs = zip(channel_models, model.is_effective, strict=True)
    if any(channel.kind != "other" for channel, is_effective in pairs if is_effective):
        return True
    gains = [
        np.abs(fit.weights).max() * (1 if fit.follows_output else model.motion.rate)
        for fit in model.channel_fits.values()
    ]
    return any(UNIT_GAIN_RANGE[0] < gain < UNIT_GAIN_RANGE[1] for gain in gains)
