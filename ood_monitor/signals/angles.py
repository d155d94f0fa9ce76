"""Differences of channels that may be periodic, such as angles."""

import numpy as np
from numpy.typing import ArrayLike

from ood_monitor.signals.samples import FloatArray


def wrap_differences(differences: FloatArray, periods: ArrayLike) -> FloatArray:
    """Return `differences` wrapped to within half a period of zero.

    `periods` has each channel's full turn, or 0 for a channel that does not wrap.

    >>> wrap_differences(np.array([350.0, 350.0]), [360, 0]).tolist()
    [-10.0, 350.0]
    """
    return (
        differences
        - np.rint(differences / np.where(np.equal(periods, 0), np.inf, periods)) * periods
    )
