"""Measures each statistic's healthy peaks on held-out data, with the robot's own code."""

import threading
from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from ood_monitor.detection.calibration import HealthyPeaks
from ood_monitor.detection.numerics import compress_outlier
from ood_monitor.detection.statistics.bank import StatisticBank
from ood_monitor.drafting.vocabulary import infer_quantity
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.model.statistic_config import Kernel, Source, StatisticColumn
from ood_monitor.model.statistics import StatisticsComponent
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import find_point_channels
from ood_monitor.profile.regions import list_regions
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples
from ood_monitor.training.calibration.disturbances import (
    HARMLESS_FRACTION,
    ErrorInjector,
    add_harmless_errors,
    simulate_bad_network,
    simulate_latency_change,
    simulate_power_cycle,
)
from ood_monitor.training.data.splitting import (
    TARGET_BLOCK_COUNT,
    Block,
    compute_hours,
    mark_restart,
    simulate_restarts,
)
from ood_monitor.training.detectors.cross_fitting import CrossFit
from ood_monitor.utils.progress import create_progress_bar
from ood_monitor.utils.threads import map_in_threads

# Disturbances are simulated on this many excerpts of this duration, which bounds their time.
DISTURBED_EXCERPT_COUNT, DISTURBED_EXCERPT_SECONDS = 10, 20
# A channel that crossed its mean less often than this has only drifted, and may drift further.
MIN_MEAN_CROSSING_COUNT = 4
# A predictor that leaves more than this fraction of a position's variance can't judge its level.
MAX_UNEXPLAINED_VARIANCE = 0.5
# In standard deviations: how far off a linear prediction may stay on a nonlinear robot.
MAX_MODEL_MISMATCH_STD = 1.5
# The changes that statistics of a signal's level report.
LEVEL_CHANGES = ("offset", "out of range")
CROSS_PREDICTOR_KINDS = {Source.CROSS: PredictorKind.CROSS, Source.TREND: PredictorKind.TREND}


def measure_block_peaks(profile: Profile, blocks: Sequence[Block], fit: CrossFit) -> FloatArray:
    """Return each statistic's peak in each block, shape (block, column).

    A block is scored by the detectors fitted without its fold, as is and with simulated restarts.
    """
    restart_count = 2 * TARGET_BLOCK_COUNT // len(blocks) + 1

    def measure_fold(fold: int) -> dict[int, FloatArray]:
        """Return each statistic's peak in each block of `fold`, by block index.

        Advances the progress bar, and skips the remaining blocks once `cancelled` is set.
        """
        detectors = fit.held_out[fold]
        continuous_bank, restart_bank = StatisticBank(detectors), StatisticBank(detectors)
        peaks = {}
        for index, block in enumerate(blocks):
            if block.fold == fold and not cancelled.is_set():
                if len(block.warm_up):
                    continuous_bank.compute_peaks(block.warm_up)
                restarted = simulate_restarts(block.samples, profile.rate, restart_count)
                peaks[index] = np.maximum(
                    continuous_bank.compute_peaks(block.samples),
                    restart_bank.compute_peaks(restarted),
                )
                progress.update()
        return peaks

    # A fold may take minutes, which an interrupt mustn't wait for.
    cancelled = threading.Event()
    try:
        with create_progress_bar("scoring held-out data", len(blocks)) as progress:
            peaks_by_block = ChainMap(*map_in_threads(measure_fold, fit.held_out))
    finally:
        cancelled.set()
    return np.array([peaks_by_block[index] for index in range(len(blocks))])


def collect_healthy_peaks(
    profile: Profile,
    blocks: Sequence[Block],
    fit: CrossFit,
    block_peaks: FloatArray,
    injector: ErrorInjector,
) -> HealthyPeaks:
    """Return the input of calibration: `block_peaks`, and peaks under simulated disturbances."""
    network, power_cycle, harmless = _measure_disturbed_peaks(profile, blocks, fit, injector)
    steady_state = _estimate_steady_state_peaks(block_peaks.max(axis=0), fit.final.statistics)
    return HealthyPeaks(
        held_out=block_peaks,
        disturbed=np.maximum(network, power_cycle),
        harmless=np.maximum(harmless, steady_state),
        unexplored=_find_unexplored_columns(profile, fit.final, injector),
        hours=compute_hours(blocks, profile.rate),
    )


def _measure_disturbed_peaks(
    profile: Profile, blocks: Sequence[Block], fit: CrossFit, injector: ErrorInjector
) -> FloatArray:
    """Return peaks on a bad network, after a power cycle, and with harmless errors: (3, column).

    Each is the statistic's second highest peak over DISTURBED_EXCERPT_COUNT excerpts of `blocks`.
    """
    random, effective_rate = np.random.default_rng(0), fit.final.signals.effective_rate
    columns, length = (
        fit.final.statistics.columns,
        round(DISTURBED_EXCERPT_SECONDS * effective_rate),
    )
    trials = []
    for index in np.linspace(0, len(blocks) - 1, DISTURBED_EXCERPT_COUNT, dtype=int):
        samples = mark_restart(blocks[index].samples[:length])
        # The bad network is simulated alone, since timing compensation would mask the others.
        variants = (
            simulate_bad_network(samples, profile, random),
            simulate_power_cycle(samples, injector, random),
            add_harmless_errors(
                simulate_latency_change(samples, profile, random), injector, effective_rate, random
            ),
        )
        trials.append((fit.held_out[blocks[index].fold], samples, variants))

    def measure_trial(trial: tuple[DetectorSet, Samples, Sequence[Samples]]) -> FloatArray:
        """Return each statistic's peak in each disturbed variant, shape (variant, column).

        Its excess over the undisturbed samples' peak is extrapolated to the steady state.
        """
        detectors, samples, variants = trial
        baseline = StatisticBank(detectors.drop_published()).compute_peaks(samples)
        peaks = np.array([StatisticBank(detectors).compute_peaks(variant) for variant in variants])
        # What a disturbance added would keep growing, and the excerpt's own peak would not.
        growth = 1 / compute_settled_fraction(columns, len(samples) / effective_rate) - 1
        return peaks + growth * np.maximum(peaks - baseline, 0)

    # The highest may be a block's own outlier, which the block peaks already have.
    return np.sort(map_in_threads(measure_trial, trials), axis=0)[-2]


def compute_settled_fraction(columns: Sequence[StatisticColumn], seconds: float) -> FloatArray:
    """Return the fraction of its steady-state value that each statistic reaches in `seconds`.

    It is 1 for any statistic but an average.
    """
    time_constants = np.array(
        [config.window_seconds * (config.kernel is Kernel.AVERAGE) + 1e-9 for config, _ in columns]
    )
    return np.asarray(1 - np.exp(-seconds / time_constants))


def _estimate_steady_state_peaks(peaks: FloatArray, statistics: StatisticsComponent) -> FloatArray:
    """Return each statistic's estimated value when a healthy robot does one thing for minutes.

    Only averages of `Source.CROSS` or `Source.TREND` over more than 1 s get one; others get 0. A
    prediction's small bias then persists. So does the level of a channel that the others don't
    explain, which a short average has shown briefly in `peaks`.
    """
    columns, typical_std = statistics.columns, statistics.typical_residual_std
    assert typical_std is not None, "only a model of format 1 lacks it"
    estimates, short_peaks = np.zeros(len(columns)), np.zeros(statistics.channel_count)
    for index in np.argsort([float(config.window_seconds) for config, _ in columns]):
        config, channel = columns[index]
        kind = CROSS_PREDICTOR_KINDS.get(config.source)
        if kind is None or config.run_offset_weight or channel is None:
            continue
        if config.window_seconds > 1:
            bias = HARMLESS_FRACTION / typical_std[kind, channel]
            unexplained = min(statistics.unexplained_variance[channel], 1)
            level = max(short_peaks[channel] * unexplained, MAX_MODEL_MISMATCH_STD)
            estimates[index] = max(
                compress_outlier(bias, float(config.source_limit)),
                level * (config.source is Source.CROSS),
            )
        else:
            short_peaks[channel] = peaks[index]
    return estimates


def _find_unexplored_columns(
    profile: Profile, detectors: DetectorSet, injector: ErrorInjector
) -> BoolArray:
    """Return a mask of the level statistics whose channel may healthily leave its recorded range.

    That is a channel that only drifted in training, or a position that is free within its limits.
    """
    signals, statistics = detectors.signals, detectors.statistics
    assert statistics.mean_crossing_counts is not None, "only a model of format 1 lacks it"
    has_only_drifted = statistics.mean_crossing_counts < MIN_MEAN_CROSSING_COUNT
    has_only_drifted &= (signals.max_value > signals.min_value)[: signals.channel_count]
    is_position = _find_limited_positions(profile, injector)
    response_variance = statistics.response_rms_error**2
    free_positions = {
        Source.ABOVE_RANGE: is_position,
        Source.BELOW_RANGE: is_position,
        Source.BELOW_RANGE_RATIO: is_position,
        Source.CROSS: is_position & (statistics.unexplained_variance > MAX_UNEXPLAINED_VARIANCE),
        Source.RESPONSE: is_position & (response_variance > MAX_UNEXPLAINED_VARIANCE),
    }
    return np.array(
        [
            channel is not None
            and (has_only_drifted | free_positions.get(config.source, False))[channel]
            and not config.run_offset_weight
            and config.change in LEVEL_CHANGES
            for config, channel in statistics.columns
        ]
    )


def _find_limited_positions(profile: Profile, injector: ErrorInjector) -> BoolArray:
    """Return a mask of the state channels that are positions and have a declared limit or zone."""
    limited = {name for region in list_regions(profile) for name in region.channels}
    return np.array(
        [
            name in limited
            and (
                index in injector.commanded_positions
                or infer_quantity(name) == "position"
                or _is_point_coordinate(name, profile)
            )
            for index, name in enumerate(profile.state)
        ]
    )


def _is_point_coordinate(name: str, profile: Profile) -> bool:
    """Return whether the channel is one axis of a point, and names no other quantity."""
    return infer_quantity(name) is None and len(find_point_channels(name, profile.state)) > 1
