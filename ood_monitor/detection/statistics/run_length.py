"""Run lengths: a source summed over time, in units of the window, until it is NaN.

A sum decays with the config's `history_seconds`. So a channel that was unchanged for that long in
healthy data has already reached the sum's limit, and never alarms.
"""

import numpy as np

from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.kernels import ConfigTable, KernelSetup
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel


@jit_kernel()
def _update_run_lengths(
    table: ConfigTable, sources: FloatArray, age: FloatArray, sums: FloatArray, out: FloatArray
) -> None:
    """Add each config's source to its decaying `sums` (config, channel), and write them to `out`.

    A sum is in units of the config's window, and resets to 0 where the source is NaN or `age` is 0.
    """
    for t in range(len(age)):
        for k in range(len(table)):
            config = table[k]
            for i in range(config.column_count):
                increment = sources[t, config.source, i] / config.window_samples
                increment -= sums[k, i] / config.history_samples if config.history_samples else 0.0
                sums[k, i] = sums[k, i] + increment if not np.isnan(increment) and age[t] else 0.0
                out[t, config.first_column + i] = sums[k, i]


class RunLengthKernel:
    """The sum of a source since it was last NaN."""

    def __init__(self, setup: KernelSetup) -> None:
        self._table, self._sums = setup.table, np.zeros((len(setup.table), setup.channel_count))

    def update_statistics(
        self, sources: FloatArray, residuals: PredictionResiduals, out: FloatArray
    ) -> None:
        """Advance each config's run lengths by `sources`, and write them to its `out` columns."""
        _update_run_lengths(self._table, sources, residuals.inputs.age, self._sums, out)
