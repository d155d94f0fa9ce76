"""Small numerical functions that the compiled kernels share."""

import math

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel


@jit_kernel()
def compress_outlier(value: float, limit: float) -> float:
    """Return `value` unchanged up to a magnitude of `limit`, and growing logarithmically beyond."""
    if abs(value) > limit:
        return math.copysign(limit * (1 + math.log(abs(value) / limit)), value)
    return value


@jit_kernel()
def compute_max_of_others(values: FloatArray, out: FloatArray) -> None:
    """Set `out[i]` to the largest of the non-negative `values` other than `values[i]`, or to 0."""
    largest = second_largest = 0.0
    for i in range(len(values)):
        second_largest = max(second_largest, min(largest, values[i]))
        largest = max(largest, values[i])
    for i in range(len(values)):
        out[i] = second_largest if values[i] == largest else largest
