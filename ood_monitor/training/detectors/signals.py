"""Chooses each channel's signal form, and measures the signals' scales, glitches and ranges."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ood_monitor.detection.signals import (
    MAX_GLITCH_SAMPLES,
    SignalPreprocessor,
    compute_effective_rate,
)
from ood_monitor.model.signals import SignalForm, SignalsComponent
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import ANGLE_PERIODS, find_point_channels
from ood_monitor.signals.samples import FloatArray, Samples

# An angle is monitored as a level only if at least this many runs all stayed within this fraction
# of a turn of one center. Otherwise it may be a heading, which can take any value.
MIN_LEVEL_RUN_COUNT = 3
MAX_LEVEL_ARC_TURNS = 1 / 8
# A constant signal has no deviation of its own, so it is scaled by this fraction of its magnitude.
CONSTANT_STD_FRACTION = 0.05
# A standard deviation up to this is only rounding error.
MAX_ROUNDING_STD = 1e-9
# A glitch lies outside a signal's range by more than this multiple of the range's width.
MIN_GLITCH_RANGE_RATIO = 1.0


def fit_signals(profile: Profile, samples: Samples, run_count: int) -> SignalsComponent:
    """Return the signals' forms, scales and ranges, from `samples` of `run_count` healthy runs."""
    forms, angle_parameters = _choose_forms(profile, samples.state, run_count)
    # Each measurement below runs the preprocessor with the results of those before it.
    component = SignalsComponent(
        effective_rate=compute_effective_rate(profile.rate),
        rate=profile.rate,
        forms=forms,
        angle_parameters=angle_parameters,
        signal_mean=np.zeros(samples.state_count),
        signal_std=_choose_initial_scales(samples.state),
        command_mean=np.zeros(samples.command_count),
        command_std=_choose_initial_scales(samples.applied),
        glitch_limits=np.zeros((3, samples.state_count)),
        ranges=np.zeros((3, samples.state_count + samples.command_count)),
    )
    component = _fit_glitch_limits(component, samples)
    component = _fit_ranges(_fit_moments(component, samples), samples)
    notes = [
        f"{name} glitches to {size / 2:.3g} now and then. "
        "Such a reading is passed over, unless it lasts."
        for name, size in zip(profile.state, component.max_glitch_size, strict=True)
        if size
    ]
    return replace(component, notes=notes)


def _choose_initial_scales(values: FloatArray) -> FloatArray:
    """Return a power of two above each column's magnitude, which keeps it from being clipped."""
    return 2 ** np.ceil(np.log2(np.abs(values).max(axis=0) + 1))


def _fit_glitch_limits(component: SignalsComponent, samples: Samples) -> SignalsComponent:
    """Return a copy of `component` with `glitch_limits` measured on `samples`.

    `component.signal_mean` must still be 0.
    """
    signals = SignalPreprocessor(component)(samples).signals * component.signal_std
    limits = np.array([_measure_glitches(values) for values in signals.T]).T.copy()
    return replace(component, glitch_limits=limits)


def _measure_glitches(values: FloatArray) -> tuple[float, float, float]:
    """Return the bounds of the ordinary `values`, and twice the largest glitch's magnitude.

    A glitch is a brief value far outside the range of those that last.
    """
    windows = sliding_window_view(values, MAX_GLITCH_SAMPLES + 1)
    low, high = windows.max(axis=1).min(), windows.min(axis=1).max()
    margin = MIN_GLITCH_RANGE_RATIO * max(high - low, np.ptp(np.quantile(values, [0.005, 0.995])))
    is_glitch = (values < low - margin) | (values > high + margin)
    return low - margin, high + margin, 2 * np.abs(values[is_glitch]).max(initial=0) * (margin > 0)


def _fit_moments(component: SignalsComponent, samples: Samples) -> SignalsComponent:
    """Return a copy of `component` with the signals' and commands' means and standard deviations.

    They are measured on `samples`. The means in `component` must still be 0.
    """
    inputs = SignalPreprocessor(component)(samples)
    is_valid = ~inputs.restart
    signal_mean, signal_std = _measure_moments(inputs.signals[is_valid] * component.signal_std)
    command_mean, command_std = _measure_moments(inputs.commands[is_valid] * component.command_std)
    return replace(
        component,
        signal_mean=signal_mean,
        signal_std=signal_std,
        command_mean=command_mean,
        command_std=command_std,
    )


def _measure_moments(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and standard deviation, with a positive one for a constant."""
    mean, std = values.mean(axis=0), values.std(axis=0)
    magnitude = np.maximum(np.abs(mean), 1.0)
    # The rounding error of a large value is relative to it, and that of a small one is absolute.
    is_constant = std <= MAX_ROUNDING_STD * np.maximum(1e-3 * magnitude, 1.0)
    return mean, np.where(is_constant, CONSTANT_STD_FRACTION * magnitude, std)


def _fit_ranges(component: SignalsComponent, samples: Samples) -> SignalsComponent:
    """Return `component` with the standardized ranges and the rate error of `samples`."""
    inputs = SignalPreprocessor(component)(samples)
    values, is_valid = np.hstack([inputs.signals, inputs.commands]), ~inputs.restart
    steps = np.abs(np.diff(values, axis=0))[is_valid[1:]]
    values = values[is_valid]
    return replace(
        component,
        typical_rate_error=float(np.quantile(inputs.rate_error, 0.9)),
        ranges=np.array([values.min(axis=0), values.max(axis=0), steps.max(axis=0)]),
    )


def _choose_forms(
    profile: Profile, state: FloatArray, run_count: int
) -> tuple[NDArray[np.int64], FloatArray]:
    """Return the `forms` and `angle_parameters` of SignalsComponent, from the channels' kinds."""
    names = list(profile.state)
    kinds = [channel.kind for channel in profile.state.values()]
    forms = np.full(len(names), SignalForm.LEVEL, dtype=np.int64)
    angle_parameters = np.zeros((2, len(names)))
    for i, kind in enumerate(kinds):
        if forms[i] == SignalForm.COVERED:
            continue
        if kind == "quaternion":
            forms[i], forms[i + 1 : i + 4] = SignalForm.ROTATION, SignalForm.COVERED
        elif (
            kinds[i : i + 2] == ["cumulative"] * 2
            and find_point_channels(names[i], names)[:2] == names[i : i + 2]
        ):
            forms[i : i + 2] = SignalForm.PLANAR_DISTANCE, SignalForm.COVERED
        elif kind == "cumulative":
            forms[i] = SignalForm.CHANGE
        elif kind in ANGLE_PERIODS:
            period = ANGLE_PERIODS[kind]
            phasors = np.exp(2j * np.pi * state[:, i] / period)
            center = np.angle(phasors.mean())
            arc_turns = np.abs(np.angle(phasors * np.exp(-1j * center))).max() / (2 * np.pi)
            angle_parameters[:, i] = period, center / (2 * np.pi) * period
            if run_count < MIN_LEVEL_RUN_COUNT or arc_turns > MAX_LEVEL_ARC_TURNS:
                forms[i] = SignalForm.CHANGE
    return forms, angle_parameters
