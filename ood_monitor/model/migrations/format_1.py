"""Converts the components of a format-1 model to format 2 as the model is opened.

Format 1 had its statistics in code. This module holds its own copy of their settings and of every
other constant that it needs, so that no change to new models' defaults can alter an old model.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ood_monitor.model.component import StoredComponent
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray

StoredComponents = Mapping[str, StoredComponent]
# One statistic, under the JSON keys of format 2.
StatisticSettings = dict[str, Any]

# The values of `forms`.
LEVEL, CHANGE, PLANAR_DISTANCE, ROTATION = range(4)
# Format 1 kept no extremes, so they are estimated as this many standard deviations from the mean,
# or this many tail widths beyond the tail's start, whichever is farther.
EXTREME_STD_COUNT, EXTREME_TAIL_WIDTH_COUNT = 5.0, 2.0
# A channel's jitter, in mean sizes of the step that its own past didn't predict.
JITTER_RATIO = 8.0
# A position command counts as reached within this many seconds of travel at its estimated speed.
POSITION_TOLERANCE_SECONDS = 0.1
# Format 1 had only alarm thresholds, and warned at this fraction of them.
WARNING_THRESHOLD_FRACTION = 0.75
UNCHANGED_COMPONENTS = ("predictor", "dexter", "pedm", "veto")


def migrate_format_1(profile: Profile, stored: StoredComponents) -> dict[str, StoredComponent]:
    """Return the format-2 components, by name, that replace those of a format-1 model."""
    detector_names = stored["calibration"].settings["detectors"]
    statistics = [entry for entry in _list_statistics(stored) if entry["name"] in detector_names]
    column_names = np.repeat(
        [entry["name"] for entry in statistics],
        [1 if entry.get("pooled") else len(profile.state) for entry in statistics],
    )
    return {name: stored[name] for name in UNCHANGED_COMPONENTS if name in stored} | {
        "signals": _migrate_signals(profile, stored["signals"]),
        "statistics": StoredComponent(
            {"rows": statistics}, _migrate_statistic_arrays(profile, stored, column_names)
        ),
        "calibration": _migrate_calibration(stored, column_names),
        "envelope": _estimate_envelope(profile, stored),
    }


def _compute_standardized_zero(signals: StoredComponent) -> FloatArray:
    """Return the standardized value of an unscaled 0, for each signal and then each command."""
    arrays = signals.arrays
    mean = np.concatenate([arrays["signal_mean"], arrays["command_mean"]])
    return -mean / np.concatenate([arrays["signal_spread"], arrays["command_spread"]])


def _migrate_signals(profile: Profile, signals: StoredComponent) -> StoredComponent:
    """Return `signals` with no known glitches, and with training ranges that are unbounded."""
    channel_count, zero = len(profile.state), _compute_standardized_zero(signals)
    ranges = np.array([[-np.inf], [np.inf], [np.inf]]).repeat(len(zero), axis=1)
    if not signals.settings["knows_rest"]:
        # Format 1 ignored a standstill that training hadn't seen. To the same end, a one-sided
        # command's range now ends a standard deviation short of 0, which raises the thresholds.
        is_command = np.arange(len(zero)) >= channel_count
        ranges[0] = np.where(is_command & (zero < -1), zero + 1, -np.inf)
        ranges[1] = np.where(is_command & (zero > 1), zero - 1, np.inf)
    return StoredComponent(
        {"pace": signals.settings["pace"], "rate": profile.rate},
        signals.arrays | {"ranges": ranges, "glitches": np.zeros((3, channel_count))},
    )


def _migrate_statistic_arrays(
    profile: Profile, stored: StoredComponents, column_names: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the arrays of `statistics`, gathered from format 1's component for each detector."""
    channel_count, support = len(profile.state), stored["support"].arrays
    source_scales = np.ones(len(column_names))
    if "response" in stored:
        source_scales[column_names == "response"] = np.tile(stored["response"].arrays["usual"], 4)
    tails = np.array([support["edges"], support["widths"]]).reshape(2, 2, channel_count)
    return {
        "zero": _compute_standardized_zero(stored["signals"]),
        "positive": ~np.isnan(support["zero"]),
        "tails": tails[:, [0, 1, 1]].copy(),
        "usual": stored["predictor"].arrays["usual_surprise"],
        "precision": stored["spikes"].arrays["precision"],
        "errors": np.ones(channel_count),
        "unexplained": np.ones(channel_count),
        "units": source_scales,
    }


def _migrate_calibration(stored: StoredComponents, column_names: np.ndarray) -> StoredComponent:
    """Return `calibration` with warning thresholds and a count of held-out alarms."""
    calibration = stored["calibration"]
    alarm_thresholds, scores = calibration.arrays["thresholds"].copy(), calibration.arrays["peaks"]
    is_watched = stored["frozen"].arrays["watched"]
    alarm_thresholds[column_names == "frozen"] *= np.where(is_watched, 1, np.inf)
    thresholds = np.array([WARNING_THRESHOLD_FRACTION * alarm_thresholds, alarm_thresholds])
    return StoredComponent(
        calibration.settings | {"alarms": int((scores.max(axis=1) >= 1).sum())},
        {"thresholds": thresholds, "scores": scores},
    )


def _list_statistics(stored: StoredComponents) -> list[StatisticSettings]:
    """Return the settings of every statistic that format 1 had, in the order of its thresholds."""
    gain_seconds = stored["gain"].settings["memory"] / stored["signals"].settings["pace"]
    spike_gain = 2 * stored["signals"].settings["pace"]
    offset = {"change": "offset", "kernel": "average", "floor": 1}
    jump = {"change": "jumped", "kernel": "average", "power": 0.5}
    departure = offset | {"knee": 5, "own_offset": 0.7, "history": 8, "delay": 2}
    response = offset | {"own_offset": 0.8, "own_spread": 0.9, "history": 10, "delay": 2}
    support = {"change": "out of range", "kernel": "average", "floor": 1.25, "knee": 2}
    published = {"change": "unfamiliar", "kernel": "cusum", "floor": 2, "power": 0.5, "mean": 1}

    def describe_statistic(
        name: str, source: str, seconds: float, shared: Mapping[str, Any], **settings: Any
    ) -> StatisticSettings:
        """Return one statistic's format-2 JSON object; `settings` override those in `shared`."""
        return {"name": name, "source": source, "seconds": seconds, **shared, **settings}

    return [
        *(describe_statistic("sequential", "white", 5, test) for test in _list_likelihood_tests()),
        *(
            describe_statistic("pooled", "white", 5, test, pooled=True)
            for test in _list_likelihood_tests()
        ),
        describe_statistic(
            "gain",
            "white",
            gain_seconds,
            {"change": "responding differently", "kernel": "correlation", "floor": 2},
            lasting=0.08,
        ),
        describe_statistic(
            "coupling",
            "white",
            5,
            {"change": "correlated", "kernel": "cusum", "floor": 1.5, "warns_only": True},
            knee=2,
            power=0.75,
            variance=0.36,
            correlation=0.8,
            lag=0,
        ),
        describe_statistic("jump", "surprise", 0, jump, floor=2),
        describe_statistic("spikes", "spikes", 2, jump, floor=1, gain=spike_gain),
        describe_statistic(
            "roughness", "lone", 2, {"change": "noisier", "kernel": "average", "floor": 0.2}
        ),
        *(
            describe_statistic("consensus", source, 0.5, offset, knee=5)
            for source in ("cross", "trend")
        ),
        *(
            describe_statistic("departure", source, seconds, departure)
            for seconds in (0.8, 2.5)
            for source in ("cross", "trend")
        ),
        *(
            describe_statistic("response", "response", 0.4, response, side=side, **smoothing)
            for smoothing in ({}, {"lasting": 5})
            for side in (1, -1)
        ),
        describe_statistic(
            "frozen", "held", 1, {"change": "frozen", "kernel": "run", "floor": 0.5}
        ),
        *(describe_statistic("support", source, 0.5, support) for source in ("above", "sunk")),
        *(
            describe_statistic(name, name, 2, published, pooled=True, warns_only=True)
            for name in ("dexter", "pedm")
        ),
    ]


def _list_likelihood_tests() -> list[StatisticSettings]:
    """Return the settings of format 1's CUSUMs for a changed mean, variance or autocorrelation."""
    alternatives: list[StatisticSettings] = [
        *({"change": "offset", "mean": mean} for mean in (0.4, -0.4, 1.5, -1.5)),
        *({"change": "noisier", "variance": variance} for variance in (2, 9)),
        *({"change": "quieter", "variance": variance} for variance in (1 / 2, 1 / 9)),
        *(
            {"change": "correlated", "variance": 1 - rho**2, "correlation": rho} | lag
            for lag in ({}, {"lag": 2}, {"lag": 3})
            for rho in (0.6, -0.6, 0.9, -0.9, 0.97, -0.97)
        ),
    ]
    shared = {"kernel": "cusum", "floor": 2, "warns_only": True, "knee": 4, "power": 0.5}
    return [shared | alternative for alternative in alternatives]


def _estimate_envelope(profile: Profile, stored: StoredComponents) -> StoredComponent:
    """Return a wide estimate of the channels' ranges and speeds, from format 1's signal moments.

    It names no state channel that follows a command: only the profile's `measured` can.
    """
    signals, support = stored["signals"].arrays, stored["support"].arrays
    forms, mean, std = signals["forms"], signals["signal_mean"], signals["signal_spread"]
    tail_ends = (support["edges"] + EXTREME_TAIL_WIDTH_COUNT * support["widths"]).reshape(2, -1)
    half_range = std * np.maximum(tail_ends[0], EXTREME_STD_COUNT)
    center = mean + signals["circles"][1]
    low = np.where(forms == LEVEL, center - half_range, -np.inf)
    high = np.where(forms == LEVEL, center + half_range, np.inf)
    jitter = JITTER_RATIO * std * stored["predictor"].arrays["usual_surprise"]
    # A level may have crossed its whole range in a second, with its jitter on top.
    step = np.where(
        forms == LEVEL, 2 * half_range / min(profile.rate, 20) + jitter, np.abs(mean) + half_range
    )
    for index in np.flatnonzero(forms == PLANAR_DISTANCE):
        step[index + 1], jitter[index + 1] = step[index], jitter[index]
    for index in np.flatnonzero(forms == ROTATION):
        quaternion = slice(index, index + 4)
        low[quaternion], high[quaternion], step[quaternion] = -1, 1, step[index : index + 3].max()
    commands = [
        {
            "speed": amplitude,
            "near": POSITION_TOLERANCE_SECONDS * amplitude,
            "slack": POSITION_TOLERANCE_SECONDS * amplitude,
            "low": command_mean - 2 * amplitude,
            "high": command_mean + 2 * amplitude,
        }
        for command_mean, amplitude in zip(
            signals["command_mean"].tolist(), (2 * signals["command_spread"]).tolist(), strict=True
        )
    ]
    return StoredComponent(
        {"links": commands}, {"low": low, "high": high, "step": step, "jitter": jitter}
    )
