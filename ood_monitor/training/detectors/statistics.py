"""Chooses a model's statistics, and fits the scales of their sources to held-out residuals."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.average import AverageKernel
from ood_monitor.detection.statistics.kernels import KernelSetup, build_config_table
from ood_monitor.detection.statistics.sources import SourceExtractor, compute_tail_coordinates
from ood_monitor.detection.statistics.spikes import DEGREES_OF_FREEDOM
from ood_monitor.detection.timing import MIN_TIMING_ERROR_STD
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.model.signals import SignalsComponent
from ood_monitor.model.statistic_config import Source, StatisticColumn, list_columns
from ood_monitor.model.statistics import SPIKE_WINDOW_SAMPLES, StatisticsComponent
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.detectors.statistic_configs import choose_statistic_configs
from ood_monitor.training.detectors.variance import measure_resolution

# In standard deviations. A tail is at least this wide, divided by the root of the number of mean
# crossings: a signal that crossed its mean rarely has shown little of its range.
UNEXPLORED_TAIL_WIDTH = 4.0
# Bound the time of the fit of each channel's step distribution.
MAX_STEP_WINDOW_COUNT, STEP_FIT_ITERATION_COUNT = 4000, 12


def fit_statistics(
    residuals: PredictionResiduals, signals: SignalsComponent, run_seconds: float
) -> StatisticsComponent:
    """Return the statistics and their scales, from held-out `residuals`.

    `run_seconds` is the duration of one of the longer training runs.
    """
    channel_count, settled = signals.channel_count, residuals.settled
    configs = choose_statistic_configs(channel_count, signals.command_count, run_seconds)
    values, zero = residuals.inputs.signals, signals.standardized_zero
    always_positive = values[settled].min(axis=0) > zero[:channel_count]
    crossing_counts = _count_mean_crossings(values, signals.effective_rate)
    coordinates = compute_tail_coordinates(values, zero[:channel_count], always_positive)
    response_residuals = residuals.compensated[settled, PredictorKind.RESPONSE]
    cross_residuals = residuals.compensated[settled, PredictorKind.CROSS]
    component = StatisticsComponent(
        configs=configs,
        standardized_zero=zero,
        always_positive=always_positive,
        mean_crossing_counts=crossing_counts,
        tails=_fit_tails(coordinates[settled], crossing_counts, measure_resolution(residuals)),
        typical_own_error=_measure_typical_own_error(residuals),
        response_rms_error=np.sqrt(np.mean(response_residuals**2, axis=0)),
        unexplained_variance=np.mean(cross_residuals**2, axis=0),
        typical_residual_std=np.quantile(residuals.std[settled], 0.25, axis=0),
        step_precision=_fit_step_precision(residuals),
        source_scales=np.ones(len(list_columns(configs, channel_count))),
    )
    return replace(component, source_scales=_fit_source_scales(component, signals, residuals))


def _count_mean_crossings(signals: FloatArray, effective_rate: float) -> FloatArray:
    """Return how often each standardized signal's half-second average changed sign."""
    length = round(effective_rate / 2)
    windows = signals[: len(signals) // length * length].reshape(-1, length, signals.shape[1])
    return np.diff(windows.mean(axis=1) > 0, axis=0).sum(axis=0).astype(np.float64)


def _fit_tails(
    coordinates: FloatArray, crossing_counts: FloatArray, resolution: FloatArray
) -> FloatArray:
    """Return each tail's start and width, shape (2, tail, channel), from tail `coordinates`.

    Each side has its own, since a skewed signal has a short tail and a long one.
    """
    median, starts, ends = np.quantile(coordinates, [0.5, 0.9, 0.99], axis=0)
    min_widths = np.maximum(resolution, UNEXPLORED_TAIL_WIDTH / np.sqrt(crossing_counts + 4))
    return np.array([starts, np.maximum(ends - starts + 0.1 * (ends - median), min_widths)])


def _measure_typical_own_error(residuals: PredictionResiduals) -> FloatArray:
    """Return each channel's mean absolute `PredictorKind.OWN` residual where its value changed.

    It is at least a quarter of the channel's resolution.
    """
    errors = np.abs(residuals.compensated[:, PredictorKind.OWN]) * residuals.updated
    mean = errors.sum(axis=0) / np.maximum(residuals.updated.sum(axis=0), 1)
    return np.maximum(mean, measure_resolution(residuals) / 4)


def _fit_step_precision(residuals: PredictionResiduals) -> FloatArray:
    """Return each channel's inverse scatter matrix of SPIKE_WINDOW_SAMPLES first differences.

    The shape is (step, step, channel). It fits a Student's t distribution, so that impacts have
    little weight.
    """
    length, precisions = SPIKE_WINDOW_SAMPLES, []
    is_complete = (residuals.inputs.age >= length)[length - 1 :]
    for channel, resolution in enumerate(measure_resolution(residuals)):
        windows = sliding_window_view(residuals.steps[:, channel], length)
        windows = windows[is_complete & windows.any(axis=1)]
        windows = windows[:: len(windows) // MAX_STEP_WINDOW_COUNT + 1]
        weights = np.ones(len(windows))
        for _ in range(STEP_FIT_ITERATION_COUNT):
            scatter = (windows.T * weights) @ windows / max(weights.sum(), 1.0)
            precision = np.linalg.inv(scatter + resolution**2 / 4 * np.eye(length))
            distances = np.sum(windows @ precision * windows, axis=1)
            weights = (DEGREES_OF_FREEDOM + length) / (DEGREES_OF_FREEDOM + distances)
        precisions.append(precision)
    return np.stack(precisions, axis=2)


def _fit_source_scales(
    component: StatisticsComponent, signals: SignalsComponent, residuals: PredictionResiduals
) -> FloatArray:
    """Return, for each statistic column, the scale by which an average divides its source.

    For a statistic that adapts to the run's own deviation, it is the root mean square of the plain
    average in training, from which the adaptation starts. For any other it is 1.
    """
    channel_count, effective_rate = signals.channel_count, signals.effective_rate
    sources = SourceExtractor(component, effective_rate).compute_sources(residuals)
    cross_std = np.quantile(residuals.std[:, PredictorKind.CROSS], 0.25, axis=0)
    min_scales = {
        Source.WHITENED: np.full(channel_count, 0.1),
        Source.CROSS: np.maximum(MIN_TIMING_ERROR_STD / cross_std, 0.1),
        Source.RESPONSE: np.maximum(measure_resolution(residuals) / 2, MIN_TIMING_ERROR_STD),
    }
    scales = np.ones(len(component.columns))
    for config in component.configs:
        if not config.run_scale_weight:
            continue
        plain = replace(
            config, run_scale_weight=0, direction=0, smoothing_seconds=0, source_limit=np.inf
        )
        setup = KernelSetup(
            table=build_config_table([(plain, 0)], effective_rate, channel_count),
            source_scales=np.ones(channel_count),
            channel_count=channel_count,
            command_count=signals.command_count,
        )
        averages = np.empty((len(sources), channel_count))
        AverageKernel(setup).update_statistics(sources, residuals, averages)
        rms = np.sqrt(np.mean(averages[residuals.settled] ** 2, axis=0))
        first = component.columns.index(StatisticColumn(config, 0))
        scales[first : first + channel_count] = np.maximum(rms, min_scales[config.source])
    return scales
