"""Identifies how the limited channels move: on their own axes, as a base, or as an arm's tip."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.profile.channels import find_point_channels
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.servos.chain import KinematicChain, fit_chain
from ood_monitor.training.veto.servos.motion import (
    ChannelFit,
    RecordedMotion,
    compute_explained_fraction,
    fit_channel,
)
from ood_monitor.training.veto.servos.servo import (
    CANDIDATE_LAG_SECONDS,
    make_first_order_servo,
    simulate_servos,
)
from ood_monitor.veto.reach_back.observer import compute_quaternion_heading

# The fraction of a channel's motion that a first-order model must explain.
MIN_EXPLAINED_FRACTION = 0.7
# A base or an arm is preferred even if independent axes explain this much more.
KINEMATICS_PREFERENCE = 0.02
# A unit that would make the largest steering angle exceed this is implausible.
MAX_STEERING_RADIANS = 1.3


class Steering(NamedTuple):
    """A car's command axes, and the unit of its steering angle."""

    speed_axis: int
    steering_axis: int
    radians_per_unit: float

    def compute_turn_rate(self, outputs: FloatArray) -> FloatArray:
        """Return speed * tan(steering angle) for each row of servo `outputs`, (rows, axes)."""
        angles = self.radians_per_unit * outputs[:, self.steering_axis]
        return outputs[:, self.speed_axis] * np.tan(angles)


class _BaseFit(NamedTuple):
    """A planar base: the columns of x, y and heading, and forward, lateral and turning fits."""

    columns: list[int]
    fits: list[ChannelFit]
    steering: Steering | None

    @property
    def explained_fraction(self) -> float:
        """The fraction of the translation that the fits explain."""
        return compute_explained_fraction(self.fits[:2])


@dataclass
class Kinematics:
    """The structure that maps the servos' outputs to the modeled channels."""

    # By state column. For a planar base, the first three are x, y and the heading.
    channel_fits: dict[int, ChannelFit] = field(default_factory=dict)
    # By command axis: the column that it alone moves, where there is one.
    joint_columns: dict[int, int] = field(default_factory=dict)
    # Those of these axes that command the column's position, rather than its speed.
    position_axes: set[int] = field(default_factory=set)
    is_planar: bool = False
    steering: Steering | None = None
    chain: KinematicChain | None = None
    # The columns that `chain` predicts.
    tip_columns: list[int] = field(default_factory=list)

    @property
    def columns(self) -> list[int]:
        """The state column of each modeled channel."""
        return [*self.channel_fits, *self.tip_columns]


class KinematicsIdentifier:
    """Compares kinematic structures, with first-order lags standing in for the servos."""

    def __init__(self, profile: Profile, motion: RecordedMotion) -> None:
        self._profile, self._motion, self._names = profile, motion, list(profile.state)
        self._kinds = [channel.kind for channel in profile.state.values()]
        shape = (len(profile.command), 1)
        self._candidate_outputs = [
            simulate_servos(motion, np.tile(make_first_order_servo(seconds, motion.rate), shape))
            for seconds in CANDIDATE_LAG_SECONDS
        ]
        self._designs = [
            (motion.build_design(outputs, follows_output), follows_output)
            for outputs in self._candidate_outputs
            for follows_output in (False, True)
        ]

    def identify_kinematics(self, limited_columns: set[int]) -> Kinematics:
        """Return kinematics for as many of the `limited_columns` as the commands explain."""
        motion = self._motion
        direct_fits = [self._fit_best_lag(target) for target in motion.sum_windows(motion.steps).T]
        joints = _find_joint_columns(direct_fits)
        positions = {axis for axis, column in joints.items() if direct_fits[column].follows_output}
        kinematics = Kinematics(joint_columns=joints, position_axes=positions)
        remaining = sorted(limited_columns - set(joints.values()))
        for point in dict.fromkeys(tuple(self._find_point_columns(column)) for column in remaining):
            if len(point) > 1 and not kinematics.channel_fits:
                self._add_point(kinematics, list(point), [direct_fits[column] for column in point])
        for column in sorted(limited_columns - set(kinematics.columns)):
            if direct_fits[column].explained_fraction > MIN_EXPLAINED_FRACTION:
                kinematics.channel_fits[column] = direct_fits[column]
        return kinematics

    def is_coordinate(self, column: int) -> bool:
        """Return whether a state column is one of several coordinates of a base or a tip."""
        return len(self._find_point_columns(column)) > 1

    def _find_point_columns(self, column: int) -> list[int]:
        """Return the columns of all the coordinates of the point that `column` belongs to."""
        base, name = self._profile.veto.base, self._names[column]
        if base and name in base.position:
            return [self._names.index(coordinate) for coordinate in base.position]
        coordinates = find_point_channels(name, self._names)
        return [self._names.index(coordinate) for coordinate in coordinates]

    def _add_point(
        self, kinematics: Kinematics, point: list[int], direct_fits: list[ChannelFit]
    ) -> None:
        """Add the columns `point` to `kinematics` as an arm's tip or a mobile base's position.

        Does nothing unless that explains their motion about as well as `direct_fits`, which treat
        each column as an independent axis.
        """
        bases = self._iter_base_fits(point[:2])
        base = max(bases, key=lambda candidate: candidate.explained_fraction, default=None)
        base_fraction = base.explained_fraction if base else 0.0
        direct_fraction = compute_explained_fraction(direct_fits[:2])
        min_fraction = max(direct_fraction - KINEMATICS_PREFERENCE, MIN_EXPLAINED_FRACTION)
        if len(kinematics.joint_columns) > 1:
            motion, columns = self._motion, list(kinematics.joint_columns.values())
            joints, tips = motion.state[:, columns], motion.state[:, point]
            chain = fit_chain(joints, np.pad(tips, ((0, 0), (0, 3 - len(point)))))
            predicted_tips = chain.compute_tips(joints)[:, : len(point)]
            changes = motion.sum_windows(motion.compute_steps(tips))
            errors = changes - motion.sum_windows(motion.compute_steps(predicted_tips))
            if 1 - np.sum(errors**2) / np.sum(changes**2) > max(min_fraction, base_fraction):
                kinematics.chain, kinematics.tip_columns = chain, point
                kinematics.channel_fits = {
                    column: self._fit_best_lag(motion.sum_windows(motion.steps[:, column]))
                    for column in columns
                }
                return
        if base and base_fraction > min_fraction:
            kinematics.channel_fits = dict(zip(base.columns, base.fits, strict=True))
            kinematics.is_planar, kinematics.steering = True, base.steering

    def _iter_base_fits(self, plane: list[int]) -> Iterator[_BaseFit]:
        """Yield a base on the two columns `plane`, for each heading that the commands explain."""
        motion = self._motion
        for column, heading in self._iter_headings(plane):
            turns = motion.compute_steps(heading, math.tau)
            # In the other order, x and y are a mirror image, as under a compass heading.
            for x, y in permutations(plane):
                world_steps = motion.steps[:, x] + 1j * motion.steps[:, y]
                base_steps = motion.sum_windows(world_steps * np.exp(-1j * (heading - turns / 2)))
                max_step = np.abs(base_steps).max()
                forward = self._fit_best_lag(base_steps.real, max_step, is_rate=True)
                lateral = self._fit_best_lag(base_steps.imag, max_step, is_rate=True)
                if compute_explained_fraction([forward, lateral]) > MIN_EXPLAINED_FRACTION:
                    period = motion.period[column] or math.tau
                    target = motion.sum_windows(turns) * period / math.tau
                    speeds = np.hypot(forward.weights, lateral.weights) * motion.command_span
                    turning, steering = self._fit_turning(target, int(speeds.argmax()))
                    if turning.explained_fraction > MIN_EXPLAINED_FRACTION:
                        yield _BaseFit([x, y, column], [forward, lateral, turning], steering)

    def _iter_headings(self, plane: list[int]) -> Iterator[tuple[int, FloatArray]]:
        """Yield each column that may be a heading, with its values in radians.

        If no channel is declared a rotation, any outside `plane` may be one.
        """
        state, period = self._motion.state, self._motion.period
        quaternions = [column for column, kind in enumerate(self._kinds) if kind == "quaternion"]
        for first in quaternions[::4]:
            yield first, np.array([compute_quaternion_heading(row, first) for row in state.copy()])
        for column in range(len(period)):
            if column not in plane and (period[column] or not (quaternions or period.any())):
                yield column, state[:, column] * math.tau / (period[column] or math.tau)

    def _fit_turning(
        self, target: FloatArray, speed_axis: int
    ) -> tuple[ChannelFit, Steering | None]:
        """Return the best fit of the heading's changes, and its steering if it is that of a car."""
        motion = self._motion
        options: list[tuple[ChannelFit, Steering | None]] = [
            (self._fit_best_lag(target, is_rate=True), None)
        ]
        for axis, amplitude in enumerate(np.maximum(-motion.command_low, motion.command_high)):
            if axis == speed_axis or not amplitude:
                continue
            # Radians, degrees, or a fraction of full lock.
            for radians_per_unit in (1.0, math.pi / 180, 0.5 / amplitude):
                if radians_per_unit * amplitude < MAX_STEERING_RADIANS:
                    steering = Steering(speed_axis, axis, radians_per_unit)
                    options += [
                        (fit_steered_heading(motion, target, steering, outputs), steering)
                        for outputs in self._candidate_outputs
                    ]
        return min(options, key=lambda option: option[0].mean_squared_error)

    def _fit_best_lag(
        self, target: FloatArray, reference_effect: float = 0, is_rate: bool = False
    ) -> ChannelFit:
        """Return the best linear fit of `target` to servo outputs, over CANDIDATE_LAG_SECONDS.

        `is_rate` admits only speed commands. Axes with little effect beside `reference_effect` are
        dropped.
        """
        fits = (
            fit_channel(target, design, follows_output, reference_effect)
            for design, follows_output in self._designs
            if not (is_rate and follows_output)
        )
        return min(fits, key=lambda fit: fit.mean_squared_error)


def fit_steered_heading(
    motion: RecordedMotion, target: FloatArray, steering: Steering, outputs: FloatArray
) -> ChannelFit:
    """Return the fit of a car's heading changes `target` to its servos' `outputs`.

    The steering axis's weight is the steering gain, and the speed axis's is the wheels' trim.
    """
    regressors = np.zeros(outputs.shape)
    regressors[:, steering.speed_axis] = outputs[:, steering.speed_axis]
    regressors[:, steering.steering_axis] = steering.compute_turn_rate(outputs)
    return fit_channel(target, motion.sum_windows(regressors), follows_output=False)


def _find_joint_columns(fits: Sequence[ChannelFit]) -> dict[int, int]:
    """Return, by axis, the column that it alone moves, preferring one whose speed it commands."""
    joint_columns = {}
    # In ascending order of preference, so that a better column overwrites a worse one.
    for column, fit in sorted(
        enumerate(fits), key=lambda item: (not item[1].follows_output, item[1].explained_fraction)
    ):
        axes = np.flatnonzero(fit.weights)
        if len(axes) == 1 and fit.explained_fraction > MIN_EXPLAINED_FRACTION:
            joint_columns[int(axes[0])] = column
    return dict(sorted(joint_columns.items()))
