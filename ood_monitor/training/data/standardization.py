"""Puts channels on one scale, so that what is learned doesn't depend on their units."""

import numpy as np

from ood_monitor.signals.samples import FloatArray


def compute_center_and_gain(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return, for each column, what gives `(values - center) * gain` mean 0 and variance 1.

    A constant column's gain is 0.
    """
    # Dividing by the largest magnitude first keeps squares from overflowing.
    magnitude = np.maximum(np.abs(values).max(axis=0), 1e-200)
    relative = values / magnitude
    varies = np.ptp(relative, axis=0) > 1e-14
    std = np.where(varies, relative.std(axis=0) * magnitude, 1.0)
    return relative.mean(axis=0) * magnitude, varies / std
