"""Applies the profile settings that need no retraining: the budget, and muted channels."""

from dataclasses import replace

import numpy as np

from ood_monitor.detection.calibration import (
    HealthyPeaks,
    compute_held_out_scores,
    compute_thresholds,
    count_alarming_blocks,
    stack_thresholds,
)
from ood_monitor.detection.extrapolation import CROSS_CHANNEL_SOURCES
from ood_monitor.detection.statistics.bank import StatisticBank
from ood_monitor.model import Model
from ood_monitor.model.calibration import CalibrationComponent
from ood_monitor.model.detection import DetectionModel
from ood_monitor.model.statistic_config import Source
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples
from ood_monitor.utils.false_alarm_rate import assess_budget

# The factors by which a warning and an alarm threshold exceed a peak that is known to be healthy.
HEALTHY_PEAK_MARGINS = np.array([[1.1], [2.0]])
# These are predicted from the other channels or compared with them, so a mute can raise them.
MUTE_SENSITIVE_SOURCES = (*CROSS_CHANNEL_SOURCES, Source.ISOLATED_ERROR, Source.MISSED_MOTION)


def raise_thresholds(thresholds: FloatArray, healthy_peaks: FloatArray) -> FloatArray:
    """Return `thresholds`, increased to at least HEALTHY_PEAK_MARGINS times `healthy_peaks`.

    The shape is (2, columns): the warning and the alarm threshold of each statistic.
    """
    return stack_thresholds(*np.maximum(thresholds, HEALTHY_PEAK_MARGINS * healthy_peaks))


def recalibrate_model(model: Model) -> CalibrationComponent:
    """Return the model's calibration, recomputed if the profile's false-alarm budget differs."""
    calibration, budget = model.detection.calibration, model.profile.detection.false_alarms_per_hour
    if calibration.budget == budget:
        return calibration
    peaks, columns = HealthyPeaks.from_calibration(calibration), model.detection.statistics.columns
    fractions, folds = calibration.budget_fractions, calibration.block_folds
    if fractions is None or folds is None or calibration.held_out_unit is None:
        raise ValueError("the model stores no shares or folds, so its budget can't change")
    accepted = np.zeros(1) if calibration.accepted_peaks is None else calibration.accepted_peaks
    thresholds = raise_thresholds(compute_thresholds(peaks, columns, fractions, budget), accepted)
    scores = compute_held_out_scores(peaks, columns, fractions, budget, folds)
    alarm_count = count_alarming_blocks(scores) + (calibration.excluded_run_count or 0)
    assessment = assess_budget(budget, alarm_count, calibration.hours, calibration.held_out_unit)
    return replace(
        calibration,
        thresholds=thresholds,
        held_out_scores=scores,
        sensitivity=None,
        **CalibrationComponent.map_settings_to_fields(assessment),
    )


def tune_detection(model: Model) -> DetectionModel:
    """Return the model's detectors with its profile's budget and muted channels applied."""
    detection, profile = (
        replace(model.detection, calibration=recalibrate_model(model)),
        model.profile,
    )
    if not profile.detection.mute:
        return detection
    is_listed = [name in profile.detection.mute for name in profile.state]
    # A form such as a quaternion's mixes its channels, so they are muted together.
    group_starts = detection.signals.group_starts
    return _mute_channels(detection, np.isin(group_starts, group_starts[is_listed]))


def _mute_channels(detection: DetectionModel, is_muted: BoolArray) -> DetectionModel:
    """Return a copy in which the masked channels never alarm, and always read as their mean.

    So they can't disturb the other channels' predictions. Predictions that depended on them get
    worse, and their thresholds rise by as much as the stored sample shows to be necessary.
    """
    if (sample := detection.sample) is None:
        raise ValueError("the model stores no sample, so it can't mute a channel")
    signals, columns = detection.signals, detection.statistics.columns
    signals = replace(signals, signal_std=np.where(is_muted, np.inf, signals.signal_std))
    detection = replace(detection, signals=signals)
    peaks = StatisticBank(detection).compute_peaks(Samples(sample.rows, signals.channel_count))
    peaks *= [config.pooled or config.source in MUTE_SENSITIVE_SOURCES for config, _ in columns]
    thresholds = raise_thresholds(detection.calibration.thresholds, peaks)
    thresholds[:, [channel is not None and is_muted[channel] for _, channel in columns]] = np.inf
    return replace(detection, calibration=replace(detection.calibration, thresholds=thresholds))
