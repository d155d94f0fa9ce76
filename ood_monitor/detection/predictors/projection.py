"""A matrix product whose every bit is the same however the rows are split into blocks."""

import numpy as np
from numpy.typing import NDArray

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# The kernel is unrolled over this many rows of weights.
WEIGHT_GROUP_SIZE = 4
# This many input rows are summed while one group of weights is in the cache.
TILE_ROW_COUNT = 16


class Projection:
    """Multiplies rows by the fixed matrix `weights`, of shape (input, output)."""

    def __init__(self, weights: FloatArray) -> None:
        self._weights = weights
        # A predictor's weights are mostly zero, so each group keeps its span of nonzero columns.
        group_starts = np.arange(0, len(weights), WEIGHT_GROUP_SIZE)
        nonzero = np.logical_or.reduceat(weights != 0, group_starts)
        ends = (nonzero.shape[1] - nonzero[:, ::-1].argmax(axis=1)) * nonzero.any(axis=1)
        self._column_spans = np.column_stack([nonzero.argmax(axis=1), ends]).astype(np.uint64)

    def __call__(self, rows: FloatArray) -> FloatArray:
        """Return `rows @ weights`, ignoring any columns of `rows` beyond `len(weights)`."""
        out = np.zeros((len(rows), self._weights.shape[1]))
        _add_product(rows, self._weights, self._column_spans, out)
        return out


@jit_kernel(fastmath={"contract"})
def _add_product(
    rows: FloatArray, weights: FloatArray, column_spans: NDArray[np.uint64], out: FloatArray
) -> None:
    """Add `rows @ weights` to `out`, within each group's start and end in `column_spans`."""
    last = len(weights) - 1
    for tile_start in range(0, len(rows), TILE_ROW_COUNT):
        for group in range(len(column_spans)):
            i0 = WEIGHT_GROUP_SIZE * group
            i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
            for t in range(tile_start, min(tile_start + TILE_ROW_COUNT, len(rows))):
                x0, x1 = rows[t, i0], rows[t, i1] if i1 > i0 else 0.0
                x2, x3 = rows[t, i2] if i2 > i1 else 0.0, rows[t, i3] if i3 > i2 else 0.0
                for j in range(column_spans[group, 0], column_spans[group, 1]):
                    total = out[t, j] + x0 * weights[i0, j] + x1 * weights[i1, j]
                    out[t, j] = total + x2 * weights[i2, j] + x3 * weights[i3, j]
