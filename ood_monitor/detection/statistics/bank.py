"""Runs the pipeline from samples to all of a model's statistics."""

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.predictors.linear import PredictionResiduals, Predictor
from ood_monitor.detection.signals import SignalPreprocessor
from ood_monitor.detection.statistics.average import AverageKernel
from ood_monitor.detection.statistics.correlation import CorrelationKernel
from ood_monitor.detection.statistics.cusum import CusumKernel
from ood_monitor.detection.statistics.kernels import (
    KernelSetup,
    StatisticKernel,
    build_config_table,
)
from ood_monitor.detection.statistics.published import PublishedSource
from ood_monitor.detection.statistics.run_length import RunLengthKernel
from ood_monitor.detection.statistics.sources import SOURCE_INDICES, SourceExtractor
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.statistic_config import Kernel
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.utils.jit import jit_kernel

# Longer inputs are split into blocks of this size, which bounds the memory of intermediate arrays.
MAX_BLOCK_SAMPLES = 1024
KERNEL_TYPES: dict[Kernel, type[StatisticKernel]] = {
    Kernel.AVERAGE: AverageKernel,
    Kernel.CUSUM: CusumKernel,
    Kernel.CORRELATION: CorrelationKernel,
    Kernel.RUN_LENGTH: RunLengthKernel,
}


@jit_kernel()
def _apply_gains_and_exponents(
    statistics: FloatArray, column_bounds: NDArray[np.int64], transforms: FloatArray
) -> None:
    """Replace each config's columns by (gain * value) ** exponent, from its row of `transforms`."""
    for t in range(len(statistics)):
        for k in range(len(column_bounds) - 1):
            values = statistics[t, column_bounds[k] : column_bounds[k + 1]]
            gain, exponent = transforms[k, 0], transforms[k, 1]
            # A square root is several times faster than a general power.
            if exponent == 0.5:
                for i in range(len(values)):
                    values[i] = np.sqrt(gain * values[i])
            elif exponent != 1 or gain != 1:
                for i in range(len(values)):
                    values[i] = (gain * values[i]) ** exponent


class StatisticBank:
    """Computes every statistic over a stream. An absent published detector's score is 0."""

    def __init__(self, detectors: DetectorSet) -> None:
        signals, configs = detectors.signals, detectors.statistics.configs
        effective_rate, channel_count = signals.effective_rate, signals.channel_count
        self._preprocess = SignalPreprocessor(signals)
        self._predict = Predictor(detectors.predictor, signals)
        self._source_extractor = SourceExtractor(detectors.statistics, effective_rate)
        self._published_sources = {
            SOURCE_INDICES[source]: PublishedSource(component)
            for source, component in detectors.published.items()
        }
        self._column_bounds = np.cumsum(
            [0, *(config.count_columns(channel_count) for config in configs)]
        )
        self._transforms = np.array(
            [(config.gain, config.exponent) for config in configs], np.float64
        )
        self._kernels = []
        for kernel, kernel_type in KERNEL_TYPES.items():
            if kernel_configs := [
                (config, first_column)
                for config, first_column in zip(configs, self._column_bounds[:-1], strict=True)
                if config.kernel is kernel
            ]:
                setup = KernelSetup(
                    table=build_config_table(kernel_configs, effective_rate, channel_count),
                    source_scales=detectors.statistics.source_scales,
                    channel_count=channel_count,
                    command_count=signals.command_count,
                )
                self._kernels.append(kernel_type(setup))

    def compute_statistics(self, samples: Samples) -> tuple[FloatArray, PredictionResiduals]:
        """Advance through `samples`; return the statistics (sample, column) and the residuals.

        `samples` follow those of the previous call.
        """
        residuals = self._predict(self._preprocess(samples))
        sources = self._source_extractor.compute_sources(residuals)
        for index, published in self._published_sources.items():
            sources[:, index, 0] = published.compute_scores(residuals.inputs)
        statistics = np.empty((len(samples), self._column_bounds[-1]))
        for kernel in self._kernels:
            kernel.update_statistics(sources, residuals, statistics)
        _apply_gains_and_exponents(statistics, self._column_bounds, self._transforms)
        return statistics, residuals

    def compute_peaks(self, samples: Samples) -> FloatArray:
        """Advance through `samples`, and return each statistic's highest value in them."""
        block_peaks = [
            self.compute_statistics(block)[0].max(axis=0)
            for block in samples.split_blocks(MAX_BLOCK_SAMPLES)
        ]
        return np.asarray(np.max(block_peaks, axis=0))
