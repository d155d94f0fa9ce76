"""Raises a model's thresholds above recordings that the user calls healthy. Reports the cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ood_monitor.detection.extrapolation import ThresholdScaler
from ood_monitor.detection.labels import SignalLabels
from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.statistics.bank import MAX_BLOCK_SAMPLES, StatisticBank
from ood_monitor.detection.tuning import raise_thresholds, recalibrate_model
from ood_monitor.errors import InputError
from ood_monitor.model import Model
from ood_monitor.model.calibration import Sensitivity
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.envelope import Envelope
from ood_monitor.protocol.alarm import Alarm
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.calibration.disturbances import ErrorInjector
from ood_monitor.training.calibration.fault_injection import InjectionSite, create_injection_sites
from ood_monitor.training.calibration.held_out import compute_settled_fraction
from ood_monitor.training.calibration.sensitivity import measure_sensitivity
from ood_monitor.training.data.envelope import measure_envelope
from ood_monitor.training.data.outliers import remove_outliers
from ood_monitor.training.data.splitting import mark_restart, split_runs
from ood_monitor.training.detectors.cross_fitting import CrossFit

# Accepting hides a fault if the smallest detected one grows by more than these factors, and to a
# size that matters: in a channel's standard deviations, or as a fraction of a command's effect.
MAX_OFFSET_GROWTH, MAX_LOSS_GROWTH = 3.0, 1.5
SIGNIFICANT_OFFSET_STD, SIGNIFICANT_LOSS_FRACTION = 3.0, 0.6
# A short recording's peaks are extrapolated to their steady state, but at most doubled.
MIN_SETTLED_FRACTION = 0.5


class SensitivityChange(NamedTuple):
    """A channel's smallest detected fault before and after accepting; None where there is none."""

    channel: str
    before: float | None
    after: float | None
    hides_fault: bool


def accept_runs(
    model: Model, runs: Sequence[Samples], names: Sequence[str]
) -> tuple[Model, list[SensitivityChange]]:
    """Return a copy of `model` that is quiet on `runs`, and each channel's sensitivity change.

    Thresholds and recorded ranges grow, the sensitivity is measured again, `names` (one per run)
    join the provenance, and the digest is cleared. Raises InputError if no sample is usable.
    """
    profile, detection, calibration = model.profile, model.detection, recalibrate_model(model)
    runs = [mark_restart(run) for run in remove_outliers(profile, runs, names)[0] if len(run)]
    if not runs:
        raise InputError("nothing is left of the recordings to accept")
    block_peaks = [peak for run in runs for peak in _generate_block_peaks(detection, run)]
    peaks: FloatArray = np.array(block_peaks).max(axis=0)
    if calibration.accepted_peaks is not None:
        peaks = np.maximum(peaks, calibration.accepted_peaks)
    raised = replace(
        calibration,
        thresholds=raise_thresholds(calibration.thresholds, peaks),
        accepted_peaks=peaks,
    )

    envelope, columns = model.envelope, detection.statistics.columns
    sites, injector = (
        _create_sites(model, runs),
        ErrorInjector(detection, envelope.command_channels),
    )
    before = measure_sensitivity(profile, sites, injector, columns, calibration.alarm_thresholds)
    after = measure_sensitivity(profile, sites, injector, columns, raised.alarm_thresholds)
    # Growth is measured from the first, so that small steps can't add up to one that is refused.
    first = calibration.first_sensitivity or before
    offset_limits = dict(
        zip(profile.state, SIGNIFICANT_OFFSET_STD * injector.reported_std, strict=True)
    )

    raised = replace(raised, sensitivity=after, first_sensitivity=first)
    envelope = _widen_envelope(envelope, measure_envelope(profile, runs))
    detectors = replace(detection, calibration=raised)
    provenance = model.provenance | {"accepted": [*model.provenance.get("accepted", []), *names]}
    accepted = replace(
        model, envelope=envelope, detectors=detectors, provenance=provenance, digest=""
    )
    return accepted, list(_compare_sensitivities(first, before, after, offset_limits))


def find_tracking_failure(model: Model, run: Samples) -> Alarm | None:
    """Return the first alarm in `run` at which a commanded signal was far from its prediction.

    Far is over one standard deviation of the signal. Returns None if there is no such alarm.
    """
    scales = dict(zip(model.profile.state, SignalLabels(model).scales, strict=True))
    for alarm in Monitor(model).assess(run).alarms:
        error = abs((alarm.measured[0] or 0) - (alarm.expected[0] or 0))
        if (
            alarm.commanded is not None
            and alarm.basis == "the commands"
            and error > scales[alarm.channels[0]]
        ):
            return alarm
    return None


def _create_sites(model: Model, runs: Sequence[Samples]) -> list[InjectionSite]:
    """Return excerpts to inject faults into, from the model's stored sample or else from `runs`."""
    detection = model.detection
    if detection.sample is not None:
        runs = list(Samples(detection.sample.rows, len(model.profile.state)).split_segments())
    blocks = split_runs(runs, model.profile.rate).blocks
    fit = CrossFit({block.fold: detection for block in blocks}, detection)
    return create_injection_sites(blocks, fit)


def _generate_block_peaks(detectors: DetectorSet, run: Samples) -> Iterator[FloatArray]:
    """Yield each block's peak statistics (2, column), for the warning and the alarm thresholds.

    A short run's peaks are extrapolated to their steady state. The alarm row is divided by the
    threshold multiplier for commands outside the training range, which will apply again next time.
    The state may be nearer to its range next time, so its distance is ignored.
    """
    signals, columns = detectors.signals, detectors.statistics.columns
    detectors = replace(detectors, signals=signals.remove_signal_bounds())
    bank, scaler = StatisticBank(detectors), ThresholdScaler(detectors)
    settled_fraction = compute_settled_fraction(columns, len(run) / signals.effective_rate)
    for block in run.split_blocks(MAX_BLOCK_SAMPLES):
        statistics, residuals = bank.compute_statistics(block)
        scaled = statistics / scaler.compute_threshold_scale(residuals)
        peaks = np.array([statistics, scaled]).max(axis=1)
        yield peaks / settled_fraction.clip(min=MIN_SETTLED_FRACTION)


def _widen_envelope(envelope: Envelope, other: Envelope) -> Envelope:
    """Return `envelope` with its ranges and largest steps extended to cover those of `other`."""
    return replace(
        envelope,
        low=np.minimum(envelope.low, other.low),
        high=np.maximum(envelope.high, other.high),
        max_step=np.maximum(envelope.max_step, other.max_step),
    )


def _compare_sensitivities(
    first: Sensitivity, before: Sensitivity, after: Sensitivity, offset_limits: Mapping[str, float]
) -> Iterator[SensitivityChange]:
    """Yield a change for each channel whose smallest detected fault differs `before` and `after`.

    Channels with none at `first` are skipped, and `hides_fault` judges the growth since `first`.
    `offset_limits` has each state channel's smallest offset that matters, in its own units.
    """
    loss_limits = dict.fromkeys(after.losses, SIGNIFICANT_LOSS_FRACTION)
    for first_sizes, old_sizes, new_sizes, max_growth, limits in (
        (first.offsets, before.offsets, after.offsets, MAX_OFFSET_GROWTH, offset_limits),
        (first.losses, before.losses, after.losses, MAX_LOSS_GROWTH, loss_limits),
    ):
        for name, size in new_sizes.items():
            if size != old_sizes[name] and (first_size := first_sizes[name]) is not None:
                hides_fault = size is None or size > max(max_growth * first_size, limits[name])
                yield SensitivityChange(name, old_sizes[name], size, bool(hides_fault))
