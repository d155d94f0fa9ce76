"""Injects faults into held-out data, to allocate the false-alarm budget among the detectors."""

import copy
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.bank import StatisticBank
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.model.statistic_config import StatisticColumn
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.calibration.disturbances import (
    ErrorInjector,
    hold_errors_between_updates,
)
from ood_monitor.training.data.splitting import Block, mark_restart
from ood_monitor.training.detectors.cross_fitting import CrossFit
from ood_monitor.utils.threads import map_in_threads

# Faults are injected at this many points in the data, which bounds the time of calibration.
SITE_COUNT = 10
# The healthy time before a fault, which fills the statistics' memories, and the fault's duration.
WARM_UP_SECONDS, FAULT_SECONDS = 10, 2
# On a slow robot a fault lasts at least this many samples, or no statistic could accumulate.
MIN_FAULT_SAMPLES = 10
# This fraction of the budget is split evenly, for the kinds of fault that aren't injected.
EVEN_BUDGET_FRACTION = 0.2
# A score counts as near its threshold within about this natural logarithm of it.
NEAR_THRESHOLD_LOG_RATIO = 0.4
# The lag-1 autocorrelation of injected noise.
NOISE_AUTOCORRELATION = 0.9


class InjectionSite:
    """A healthy excerpt of a block, as `samples`, and the statistics' state just before it.

    `next_residuals` has the excerpt's `PredictorKind.NEXT` residuals, shape (sample, channel).
    """

    def __init__(self, block: Block, fit: CrossFit) -> None:
        detectors = fit.held_out[block.fold].drop_published()
        signals, half_block = detectors.signals, len(block.samples) // 2
        length = min(max(round(FAULT_SECONDS * signals.rate), MIN_FAULT_SAMPLES), half_block)
        onset = min(round(WARM_UP_SECONDS * signals.effective_rate), len(block.samples) - length)
        self.samples = block.samples[onset : onset + length]
        self._bank = StatisticBank(detectors)
        self._bank.compute_peaks(mark_restart(block.samples[:onset]))
        # A memo for `deepcopy`, so that copies of the bank share the trained values.
        self._shared_objects = {
            id(value): value
            for component in (signals, detectors.predictor, detectors.statistics)
            for value in (component, *vars(component).values())
        }
        residuals = self._compute_statistics(self.samples)[1]
        self.next_residuals = residuals.compensated[:, PredictorKind.NEXT]

    def compute_running_peaks(self, samples: Samples) -> FloatArray:
        """Return each statistic's maximum up to each sample, had `samples` replaced the excerpt."""
        return np.maximum.accumulate(self._compute_statistics(samples)[0])

    def _compute_statistics(self, samples: Samples) -> tuple[FloatArray, PredictionResiduals]:
        """Run a copy of the warmed-up bank over `samples`, leaving the original as it is."""
        return copy.deepcopy(self._bank, dict(self._shared_objects)).compute_statistics(samples)


def create_injection_sites(blocks: Sequence[Block], fit: CrossFit) -> list[InjectionSite]:
    """Return SITE_COUNT sites in evenly spaced blocks, each with its fold's held-out detectors."""
    indices = np.linspace(0, len(blocks) - 1, SITE_COUNT, dtype=int)
    return map_in_threads(lambda index: InjectionSite(blocks[index], fit), indices)


def allocate_budget_evenly(columns: Sequence[StatisticColumn]) -> dict[str, float]:
    """Return an equal fraction of the budget for each detector, by name."""
    names = dict.fromkeys(column.config.name for column in columns)
    return dict.fromkeys(names, 1 / len(names))


def measure_fault_peaks(sites: Sequence[InjectionSite], injector: ErrorInjector) -> FloatArray:
    """Return each statistic's peak under injected faults, with a row for each fault and deadline.

    The deadlines are an eighth, a quarter, half and all of the fault, so early detection counts.
    """
    random = np.random.default_rng(0)
    trials = [
        (site, fault)
        for index, site in enumerate(sites)
        for fault in _generate_faults(site, sites[index - 1].samples, injector, random)
    ]

    def measure_at_deadlines(trial: tuple[InjectionSite, Samples]) -> FloatArray:
        """Return each statistic's peak by 1/8, 1/4, 1/2 and all of the fault: (4, column)."""
        site, fault = trial
        return site.compute_running_peaks(fault)[(len(fault) - 1) // np.array([8, 4, 2, 1])]

    return np.concatenate(map_in_threads(measure_at_deadlines, trials))


def allocate_budget_by_faults(
    fault_scores: FloatArray, columns: Sequence[StatisticColumn]
) -> dict[str, float]:
    """Return each detector's fraction of the budget, by name.

    `fault_scores` (fault, column) has peaks divided by thresholds. More budget helps only with a
    fault that is near the threshold, and only in the detector that scores it highest.
    """
    names = list(allocate_budget_evenly(columns))
    detector_indices = np.array([names.index(column.config.name) for column in columns])
    log_scores = np.log(fault_scores.max(axis=1) + 1e-9)
    nearness = np.exp(-((log_scores / NEAR_THRESHOLD_LOG_RATIO) ** 2)) + 1e-9
    credit = np.bincount(detector_indices[fault_scores.argmax(axis=1)], nearness, len(names))
    by_credit = (1 - EVEN_BUDGET_FRACTION) * credit / credit.sum()
    return dict(zip(names, (EVEN_BUDGET_FRACTION / len(names) + by_credit).tolist(), strict=True))


def _generate_faults(
    site: InjectionSite, unrelated: Samples, injector: ErrorInjector, random: np.random.Generator
) -> Iterator[Samples]:
    """Yield copies of the site's samples, each with one injected fault.

    The faults are a bias, a drift, noise, an impact, autocorrelated noise and a frozen channel;
    with commands, also a weak and a stalled actuator, a lag, and a runaway, whose commands come
    from `unrelated`.
    """
    samples, channel_count = site.samples, site.samples.state_count
    rows = np.arange(len(samples))[:, None]
    noise = _autocorrelate_noise(random.normal(size=samples.state.shape))
    # In one random channel: a bias, a drift, noise and an impact.
    for waveform in 2, 4 * rows / len(rows), noise, 10 * (-0.6) ** rows:
        is_faulty = np.arange(channel_count) == random.integers(channel_count)
        yield injector.add_errors(samples, is_faulty * waveform * injector.signal_std)
    # The noise of every sensor becomes autocorrelated, and no larger.
    own_noise = site.next_residuals * injector.signal_std
    errors = hold_errors_between_updates(samples, _autocorrelate_noise(own_noise) - own_noise)
    yield injector.add_errors(samples, errors)
    frozen = Samples(samples.rows.copy(), channel_count)
    channel = random.integers(channel_count)
    frozen.state[:, channel] = frozen.state[0, channel]
    yield frozen
    if samples.command_count:
        for loss in (0.5, 1.0):  # a weak actuator, and a stalled one
            is_faulty = np.arange(samples.command_count) == random.integers(samples.command_count)
            yield injector.weaken_commands(samples, loss * is_faulty)
        # The robot lags its commands; and it runs away, moving independently of them.
        advanced = samples.applied[np.minimum(rows[:, 0] + len(rows) // 6, len(rows) - 1)]
        for commands in advanced, np.resize(unrelated.applied, advanced.shape):
            fault = Samples(samples.rows.copy(), channel_count)
            fault.applied[:] = commands
            yield fault


def _autocorrelate_noise(noise: FloatArray) -> FloatArray:
    """Return white `noise` (sample, channel) filtered to an AR(1) process of the same variance."""
    result = math.sqrt(1 - NOISE_AUTOCORRELATION**2) * noise
    for t in range(1, len(result)):
        result[t] += NOISE_AUTOCORRELATION * result[t - 1]
    return result
