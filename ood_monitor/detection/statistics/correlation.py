"""The z-score of a source's strongest recent correlation with any signal or command.

A weaker motor or a heavier load leaves the residuals' mean alone and barely changes their size.
It makes them correlate with the input whose gain changed.
"""

import math

import numpy as np

from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.kernels import ConfigTable, KernelSetup
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel


@jit_kernel()
def _update_correlations(
    table: ConfigTable,
    sources: FloatArray,
    signals: FloatArray,
    commands: FloatArray,
    steps: FloatArray,
    age: FloatArray,
    regressors: FloatArray,
    sums: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` the largest z-score of each source channel's correlation with any input.

    Updates in place `regressors`, the smoothed previous signals and current commands, and `sums`
    (config, 2, regressor, channel), the decaying sums of products and of squares.
    """
    channel_count = signals.shape[1]
    for t in range(len(age)):
        if age[t] == 0:
            sums[:], regressors[:] = 0.0, 0.0
        for k in range(len(table)):
            config, retention = table[k], 1 - 1 / table[k].window_samples
            values = sources[t, config.source]
            strongest = out[t, config.first_column : config.first_column + channel_count]
            strongest[:] = 0.0
            for j in range(regressors.shape[1]):
                if j < channel_count:
                    latest = signals[t, j] - steps[t, j]
                else:
                    latest = commands[t, j - channel_count]
                # A predictor with memory spreads the error of a wrong gain over several steps.
                regressors[k, j] += (latest - regressors[k, j]) / max(config.smoothing_samples, 1.0)
                regressor, products, squares = regressors[k, j], sums[k, 0, j], sums[k, 1, j]
                for i in range(channel_count):
                    is_valid = not np.isnan(values[i])
                    product = values[i] * regressor if is_valid else 0.0
                    products[i] = retention * products[i] + product
                    squares[i] = retention**2 * squares[i] + is_valid * regressor**2
                    strongest[i] = max(strongest[i], products[i] ** 2 / (squares[i] + 1))
            for i in range(channel_count):
                strongest[i] = math.sqrt(strongest[i])


class CorrelationKernel:
    """Correlates a source with the previous signals and the commands, each smoothed first."""

    def __init__(self, setup: KernelSetup) -> None:
        self._table, input_count = setup.table, setup.channel_count + setup.command_count
        self._regressors = np.zeros((len(self._table), input_count))
        self._sums = np.zeros((len(self._table), 2, input_count, setup.channel_count))

    def update_statistics(
        self, sources: FloatArray, residuals: PredictionResiduals, out: FloatArray
    ) -> None:
        """Advance each config's correlations, and write their z-scores to its `out` columns."""
        inputs = residuals.inputs
        _update_correlations(
            self._table,
            sources,
            inputs.signals,
            inputs.commands,
            residuals.steps,
            inputs.age,
            self._regressors,
            self._sums,
            out,
        )
