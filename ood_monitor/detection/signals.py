"""Turns state channels into signals whose level says something about health.

A heading, a wheel angle or a position on the map can take any value on a healthy robot, so each is
replaced by its change. There is always one signal for each channel, in the same order.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.timing import TimingTracker
from ood_monitor.model.signals import TURN_OFFSET, SignalForm, SignalsComponent
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples
from ood_monitor.utils.jit import jit_kernel

# Far beyond any sensor, and small enough that no later square or sum overflows.
MAX_RAW_VALUE = 1e30
MAX_STANDARDIZED_VALUE = 1e6
# A quaternion's length is rounded to this, since unit lengths differ only by rounding errors.
QUATERNION_LENGTH_RESOLUTION = 1e-2
# In Hz. Slower robots get windows of as many samples as at this rate, or they would hold too few.
MIN_EFFECTIVE_RATE = 20.0
# How far back the predictors look, so also how long after a restart or a late sample they are off.
SETTLING_SAMPLES = 6
# An out-of-range reading that lasts longer than this is no glitch.
MAX_GLITCH_SAMPLES = 2
# In multiples of a change's typical size: the largest that is a standstill, and the smallest that
# can be a reset of the odometry's origin.
MAX_STANDSTILL_RATIO, MIN_ORIGIN_RESET_RATIO = 0.1, 10.0

# The rows of SignalPreprocessor's state, which describes the previous sample.
_RAW_VALUE, _SIGNAL, _GLITCH_AGE, _SPARE_PERIODS, _CHANGE_SIZE = range(5)


def compute_effective_rate(rate: float) -> float:
    """Return the samples per second by which detectors size their windows, at `rate` Hz."""
    return max(rate, MIN_EFFECTIVE_RATE)


@jit_kernel()
def _wrap_angle(value: float, period: float) -> float:
    """Return `value` within half a `period` of 0, or unchanged if `period` is 0."""
    return value - period * np.rint(value / period) if period else value


@jit_kernel()
def _compute_rotation_signals(current: FloatArray, previous: FloatArray, out: FloatArray) -> None:
    """Write a quaternion's tilt x, tilt y, turn since `previous` and length to `out[:4]`.

    Every output is the same for a quaternion and its negative, and for any heading.
    """
    x, y, z, w = current[0], current[1], current[2], current[3]
    x0, y0, z0, w0 = previous[0], previous[1], previous[2], previous[3]
    out[0] = 2 * (x * z - w * y)
    out[1] = 2 * (y * z + w * x)
    scale = math.copysign(2.0, x0 * x + y0 * y + z0 * z + w0 * w)
    out[TURN_OFFSET] = scale * ((w0 * z - z0 * w) + (y0 * x - x0 * y))
    length = math.sqrt(x * x + y * y + z * z + w * w)
    out[3] = QUATERNION_LENGTH_RESOLUTION * np.rint(length / QUATERNION_LENGTH_RESOLUTION)


@jit_kernel()
def _scale_to_one_period(
    signals: FloatArray, i: int, elapsed_periods: float, state: FloatArray
) -> None:
    """Divide the difference `signals[i]`, in place, by the sample periods it probably spans.

    A late message spans one period, and one after a loss spans several. Between those, the result
    nearest to the previous difference is taken. Unused periods are stored in `state` for the next
    few samples.
    """
    available = np.rint(elapsed_periods) + state[_SPARE_PERIODS, i]
    previous = state[_SIGNAL, i]
    spanned = max(min(signals[i] / previous, np.rint(available)), 1.0) if previous else 1.0
    signals[i] /= spanned
    state[_SPARE_PERIODS, i] = max(available - spanned, 0.0) * (1 - 1 / SETTLING_SAMPLES)


@jit_kernel()
def _suppress_origin_reset(
    signals: FloatArray,
    forms: NDArray[np.int64],
    angle_periods: FloatArray,
    typical_sizes: FloatArray,
    state: FloatArray,
) -> None:
    """If the odometry jumped at standstill, overwrite the jump in `signals` with previous values.

    A reset of its origin jumps only once, so a second jump in a row is left for the detectors.
    Always stores the magnitudes of this sample's position differences in `state`.
    """
    has_jumped = has_pose_jumped = was_moving = False
    for i, form in enumerate(forms):
        is_pose = form == SignalForm.PLANAR_DISTANCE
        if is_pose or (form == SignalForm.CHANGE and not angle_periods[i]):
            was_moving |= state[_CHANGE_SIZE, i] > MAX_STANDSTILL_RATIO * typical_sizes[i]
            state[_CHANGE_SIZE, i] = abs(signals[i])
            is_jump = state[_CHANGE_SIZE, i] > MIN_ORIGIN_RESET_RATIO * typical_sizes[i]
            has_jumped |= is_jump
            has_pose_jumped |= is_jump and is_pose
    if not has_jumped or was_moving:
        return
    for i, form in enumerate(forms):
        is_heading = form == SignalForm.ROTATION or angle_periods[i] > 0
        if SignalForm.LEVEL < form < SignalForm.COVERED and (has_pose_jumped or not is_heading):
            change_index = i + TURN_OFFSET * (form == SignalForm.ROTATION)
            signals[change_index] = state[_SIGNAL, change_index]


@jit_kernel()
def _compute_signals(
    values: FloatArray,
    restart: BoolArray,
    elapsed_periods: FloatArray,
    forms: NDArray[np.int64],
    angle_parameters: FloatArray,
    glitch_limits: FloatArray,
    typical_sizes: FloatArray,
    state: FloatArray,
) -> FloatArray:
    """Return the unscaled signals (sample, channel): `values` converted by each one's SignalForm.

    Brief glitches and odometry resets are replaced by the previous signal. `state` describes the
    previous sample, and is updated in place.
    """
    angle_periods, angle_centers = angle_parameters[0], angle_parameters[1]
    min_ordinary, max_ordinary, max_glitch = glitch_limits[0], glitch_limits[1], glitch_limits[2]
    signals = np.zeros(values.shape)
    current, previous = np.empty(len(forms)), state[_RAW_VALUE]
    for t in range(len(values)):
        for i in range(len(forms)):
            current[i] = min(max(values[t, i], -MAX_RAW_VALUE), MAX_RAW_VALUE)
            if restart[t]:
                previous[i] = current[i]
        for i, form in enumerate(forms):
            if form == SignalForm.LEVEL:
                signals[t, i] = _wrap_angle(current[i] - angle_centers[i], angle_periods[i])
            elif form == SignalForm.CHANGE:
                signals[t, i] = _wrap_angle(current[i] - previous[i], angle_periods[i])
            elif form == SignalForm.PLANAR_DISTANCE:
                signals[t, i] = math.hypot(
                    current[i] - previous[i], current[i + 1] - previous[i + 1]
                )
            elif form == SignalForm.ROTATION:
                _compute_rotation_signals(current[i:], previous[i:], signals[t, i:])
            if SignalForm.LEVEL < form < SignalForm.COVERED:
                change_index = i + TURN_OFFSET * (form == SignalForm.ROTATION)
                _scale_to_one_period(signals[t], change_index, elapsed_periods[t], state)
        _suppress_origin_reset(signals[t], forms, angle_periods, typical_sizes, state)
        for i in range(len(forms)):
            value = signals[t, i]
            is_ordinary = min_ordinary[i] <= value <= max_ordinary[i]
            is_glitch = not is_ordinary and abs(value) <= max_glitch[i]
            state[_GLITCH_AGE, i] = state[_GLITCH_AGE, i] + 1 if is_glitch else 0
            if is_glitch and state[_GLITCH_AGE, i] <= MAX_GLITCH_SAMPLES and not restart[t]:
                signals[t, i] = state[_SIGNAL, i]
            previous[i], state[_SIGNAL, i] = current[i], signals[t, i]
    return signals


@jit_kernel()
def _standardize_columns(values: FloatArray, mean: FloatArray, std: FloatArray) -> FloatArray:
    """Return `(values - mean) / std`, clipped to MAX_STANDARDIZED_VALUE."""
    out = np.empty(values.shape)
    for t in range(len(values)):
        for i in range(len(mean)):
            standardized = (values[t, i] - mean[i]) / std[i]
            out[t, i] = min(max(standardized, -MAX_STANDARDIZED_VALUE), MAX_STANDARDIZED_VALUE)
    return out


@dataclass(slots=True)
class DetectorInputs:
    """Standardized signals and commands, a row for each sample, with the fields of SampleTiming."""

    signals: FloatArray
    commands: FloatArray
    age: FloatArray
    timing_error: FloatArray
    rate_error: FloatArray
    overdue_count: FloatArray

    @property
    def restart(self) -> BoolArray:
        """Whether the detectors' windows restart at each sample."""
        return self.age == 0


class SignalPreprocessor:
    """Converts a stream of samples to the detectors' inputs.

    Some healthy sensors glitch. A reading like the glitches in training is replaced by the
    previous one, unless it lasts.
    """

    def __init__(self, component: SignalsComponent) -> None:
        self._component = component
        self._typical_sizes = np.abs(component.signal_mean) + component.signal_std
        # A change needs two samples, so its age starts a sample later.
        has_changes = (component.forms != SignalForm.LEVEL).any()
        self._timing = TimingTracker(component.rate, age_delay=int(has_changes))
        self._state = np.zeros((5, component.channel_count))

    def __call__(self, samples: Samples) -> DetectorInputs:
        """Return the standardized signals, commands and timing of the stream's next `samples`."""
        component, timing = self._component, self._timing.measure_timing(samples)
        # Contiguous copies keep each kernel to one compiled signature.
        signals = _compute_signals(
            samples.state.copy(),
            samples.restart,
            timing.elapsed_periods,
            component.forms,
            component.angle_parameters,
            component.glitch_limits,
            self._typical_sizes,
            self._state,
        )
        commands = samples.applied.copy()
        return DetectorInputs(
            _standardize_columns(signals, component.signal_mean, component.signal_std),
            _standardize_columns(commands, component.command_mean, component.command_std),
            timing.age,
            timing.timing_error,
            timing.rate_error,
            timing.overdue_count,
        )
