"""Calibrates cross-fitted detectors: allocates the budget, and sets and assesses the thresholds."""

import numpy as np

from ood_monitor.detection.calibration import (
    compute_held_out_scores,
    compute_thresholds,
    count_alarming_blocks,
)
from ood_monitor.model.calibration import CalibrationComponent
from ood_monitor.model.envelope import Envelope
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.calibration.disturbances import ErrorInjector
from ood_monitor.training.calibration.fault_injection import (
    allocate_budget_by_faults,
    allocate_budget_evenly,
    create_injection_sites,
    measure_fault_peaks,
)
from ood_monitor.training.calibration.held_out import collect_healthy_peaks
from ood_monitor.training.calibration.sensitivity import measure_sensitivity
from ood_monitor.training.data.splitting import DataSplit
from ood_monitor.training.detectors.cross_fitting import CrossFit
from ood_monitor.utils.false_alarm_rate import assess_budget


def calibrate_detectors(
    profile: Profile,
    split: DataSplit,
    fit: CrossFit,
    block_peaks: FloatArray,
    envelope: Envelope,
    *,
    total_hours: float,
    excluded_run_count: int,
) -> CalibrationComponent:
    """Return the thresholds for the profile's budget, with the evidence for them.

    `total_hours` includes the runs that were excluded as faulty, each of which counts as a false
    alarm. `block_peaks` comes from `measure_block_peaks`.
    """
    blocks, columns = split.blocks, fit.final.statistics.columns
    budget, injector = (
        profile.detection.false_alarms_per_hour,
        ErrorInjector(fit.final, envelope.command_channels),
    )
    peaks = collect_healthy_peaks(profile, blocks, fit, block_peaks, injector)

    sites = create_injection_sites(blocks, fit)
    even_thresholds, _ = compute_thresholds(peaks, columns, allocate_budget_evenly(columns), budget)
    fault_scores = measure_fault_peaks(sites, injector) / even_thresholds
    fractions = allocate_budget_by_faults(fault_scores, columns)
    thresholds = compute_thresholds(peaks, columns, fractions, budget)

    folds = np.array([block.fold for block in blocks])
    scores = compute_held_out_scores(peaks, columns, fractions, budget, folds)
    alarm_count = count_alarming_blocks(scores) + excluded_run_count
    assessment = assess_budget(budget, alarm_count, total_hours, split.held_out_unit)
    return CalibrationComponent(
        detector_names=list(fractions),
        budget_fractions=fractions,
        sensitivity=measure_sensitivity(profile, sites, injector, columns, thresholds[1]),
        excluded_run_count=excluded_run_count,
        thresholds=thresholds,
        held_out_scores=scores,
        held_out_peaks=peaks.held_out,
        disturbed_peaks=peaks.disturbed,
        harmless_peaks=peaks.harmless,
        unexplored=peaks.unexplored,
        held_out_hours=np.asarray(peaks.hours),
        block_folds=folds,
        block_spans=np.array([(block.run_index, *block.samples.time[[0, -1]]) for block in blocks]),
        **CalibrationComponent.map_settings_to_fields(assessment),
    )
