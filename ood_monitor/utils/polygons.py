"""The signed distance to a polygon, for both the limit check and the veto."""

import math

import numpy as np
from numpy.typing import NDArray

from ood_monitor.utils.jit import jit_kernel


@jit_kernel()
def compute_signed_distance(corners: NDArray[np.float64], count: int, x: float, y: float) -> float:
    """Return the distance from (x, y) to a polygon's boundary, negative inside it.

    The polygon's corners are the first `count` rows of `corners`, of shape (rows, 2).
    """
    min_squared_distance, sign = math.inf, 1.0
    for index in range(count):
        previous = index - 1 if index else count - 1
        edge_x = corners[previous, 0] - corners[index, 0]
        edge_y = corners[previous, 1] - corners[index, 1]
        offset_x, offset_y = x - corners[index, 0], y - corners[index, 1]
        fraction = (offset_x * edge_x + offset_y * edge_y) / (edge_x**2 + edge_y**2 + 1e-300)
        fraction = min(max(fraction, 0.0), 1.0)
        squared_distance = (offset_x - fraction * edge_x) ** 2 + (offset_y - fraction * edge_y) ** 2
        min_squared_distance = min(min_squared_distance, squared_distance)
        # A ray from a point inside crosses an odd number of edges.
        spans_y = (corners[index, 1] > y) != (corners[previous, 1] > y)
        if spans_y and offset_x < edge_x * offset_y / edge_y:
            sign = -sign
    return sign * math.sqrt(min_squared_distance)
