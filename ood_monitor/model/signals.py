"""The trained settings that turn state channels into standardized signals."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.component import ModelComponent, declare_array, declare_setting
from ood_monitor.signals.samples import FloatArray


class SignalForm(IntEnum):
    """How a signal is computed from its state channel."""

    LEVEL = 0  # the channel's value
    CHANGE = 1  # its difference from the previous sample
    PLANAR_DISTANCE = 2  # the distance traveled in this channel and the next, in any direction
    ROTATION = 3  # this channel and the next three are a quaternion: tilt x, tilt y, turn, length
    COVERED = 4  # computed by an earlier channel's form


# The number of COVERED channels that follow each form.
COVERED_CHANNEL_COUNTS = {
    SignalForm.LEVEL: 0,
    SignalForm.CHANGE: 0,
    SignalForm.PLANAR_DISTANCE: 1,
    SignalForm.ROTATION: 3,
}
# The position of the turn, which is a change, among the four signals of a ROTATION.
TURN_OFFSET = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class SignalsComponent(ModelComponent):
    """Each signal's form, scale and training range. The inputs are the signals, then commands."""

    # Samples per second by which detectors size their windows: `rate`, or more on a slow robot.
    effective_rate: float = declare_setting("pace")
    # The profile's sample rate in Hz.
    rate: float
    # The relative error of the sample rate that 90% of the training samples stayed within.
    typical_rate_error: float = declare_setting("off_pace", default=0.0)
    notes: list[str] = field(default_factory=list)

    # Each channel's SignalForm.
    forms: NDArray[np.int64] = declare_array("channels")
    # Rows: `angle_periods`, `angle_centers`.
    angle_parameters: FloatArray = declare_array(2, "channels", key="circles")
    signal_mean: FloatArray = declare_array("channels")
    signal_std: FloatArray = declare_array("channels", key="signal_spread")
    command_mean: FloatArray = declare_array("commands")
    command_std: FloatArray = declare_array("commands", key="command_spread")
    # Rows, in unscaled signal units: the bounds of the ordinary values, then `max_glitch_size`.
    glitch_limits: FloatArray = declare_array(3, "channels", key="glitches")
    # Rows: `min_value`, `max_value`, `max_step`.
    ranges: FloatArray = declare_array(3, "inputs")

    @property
    def channel_count(self) -> int:
        """The number of state channels, which is also the number of signals."""
        return len(self.forms)

    @property
    def command_count(self) -> int:
        """The number of command channels."""
        return len(self.command_mean)

    @property
    def angle_periods(self) -> FloatArray:
        """Each channel's full turn in its own units, or 0 if it doesn't wrap."""
        return self.angle_parameters[0]

    @property
    def angle_centers(self) -> FloatArray:
        """Each angle's circular mean in training, or 0 for a channel that doesn't wrap."""
        return self.angle_parameters[1]

    @property
    def min_ordinary_value(self) -> FloatArray:
        """Each unscaled signal's lower bound, below which a value may be a glitch."""
        return self.glitch_limits[0]

    @property
    def max_ordinary_value(self) -> FloatArray:
        """Each unscaled signal's upper bound, above which a value may be a glitch."""
        return self.glitch_limits[1]

    @property
    def max_glitch_size(self) -> FloatArray:
        """Each unscaled signal's largest magnitude that counts as a glitch; 0 if it had none."""
        return self.glitch_limits[2]

    @property
    def min_value(self) -> FloatArray:
        """Each standardized input's lowest value in training."""
        return self.ranges[0]

    @property
    def max_value(self) -> FloatArray:
        """Each standardized input's highest value in training."""
        return self.ranges[1]

    @property
    def max_step(self) -> FloatArray:
        """Each standardized input's largest change between two training samples."""
        return self.ranges[2]

    @property
    def standardized_zero(self) -> FloatArray:
        """Each input's standardized value when its unscaled value is 0."""
        return np.concatenate(
            [-self.signal_mean / self.signal_std, -self.command_mean / self.command_std]
        )

    @property
    def rest_values(self) -> FloatArray:
        """Each signal's standardized value at rest if the signal is a change, otherwise NaN."""
        is_change = np.isin(self.forms, (SignalForm.CHANGE, SignalForm.PLANAR_DISTANCE))
        is_change[np.flatnonzero(self.forms == SignalForm.ROTATION) + TURN_OFFSET] = True
        return np.where(is_change, -self.signal_mean / self.signal_std, np.nan)

    @property
    def group_starts(self) -> NDArray[np.int64]:
        """For each channel, the index of the channel whose form computes its signal."""
        indices = np.arange(self.channel_count)
        return np.maximum.accumulate(np.where(self.forms == SignalForm.COVERED, 0, indices))

    def remove_signal_bounds(self) -> SignalsComponent:
        """Return a copy whose signals have unbounded ranges, and whose commands keep theirs."""
        ranges = self.ranges.copy()
        ranges[:2, : self.channel_count] = [[-np.inf], [np.inf]]
        return replace(self, ranges=ranges)

    def validate(self) -> None:
        """Raise ValueError unless rates and scales are positive and each form has its channels."""
        if not (0 < self.rate < np.inf and 0 < self.effective_rate < np.inf):
            raise ValueError(f"rate {self.rate} and pace {self.effective_rate} must be positive")
        if not ((self.signal_std > 0).all() and (self.command_std > 0).all()):
            raise ValueError("signal_spread and command_spread must be positive")
        forms = self.forms.tolist()
        expected: list[int] = []
        for form in forms:
            if form in COVERED_CHANNEL_COUNTS:
                expected += [form, *[SignalForm.COVERED] * COVERED_CHANNEL_COUNTS[form]]
        if self.forms.dtype.kind not in "iu" or forms != expected:
            raise ValueError(f"forms {forms} has an unknown form or an incomplete channel group")
