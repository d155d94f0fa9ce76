"""DEXTER's and PEDM's scores as sources: each one's standardized mean over the channels."""

import math

import numpy as np

from ood_monitor.detection.predictors.pedm import Pedm
from ood_monitor.detection.signals import SETTLING_SAMPLES, DetectorInputs
from ood_monitor.detection.statistics.dexter import Dexter
from ood_monitor.model.published import DexterComponent, PedmComponent
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel


class PublishedSource:
    """Runs DEXTER or PEDM over a stream, and pools its scores over the channels."""

    def __init__(self, component: DexterComponent | PedmComponent) -> None:
        self._detector = (
            Dexter(component) if isinstance(component, DexterComponent) else Pedm(component)
        )
        self._mean, self._std = component.score_mean, component.score_std

    def compute_scores(self, inputs: DetectorInputs) -> FloatArray:
        """Advance DEXTER or PEDM through `inputs`, and return each sample's mean over the channels.

        The score is in standard deviations above the healthy mean, and NaN just after a restart.
        """
        if isinstance(self._detector, Dexter):
            scores = self._detector.score(inputs.signals, inputs.restart)
            return _pool_scores(scores, inputs.age, False, self._mean, self._std)
        # Squared errors have a tail so heavy that one glitch would set the threshold.
        errors = self._detector.score(inputs.signals, inputs.commands, inputs.restart)
        return _pool_scores(errors, inputs.age, True, self._mean, self._std)


@jit_kernel()
def _pool_scores(
    scores: FloatArray, age: FloatArray, use_log: bool, mean: float, std: float
) -> FloatArray:
    """Return each row's mean of `scores`, or its log1p if `use_log`, as (x - `mean`) / `std`.

    The result is NaN where `age` is below SETTLING_SAMPLES.
    """
    out = np.empty(len(scores))
    for t in range(len(scores)):
        score = 0.0
        for i in range(scores.shape[1]):
            score += scores[t, i]
        score /= scores.shape[1]
        score = math.log1p(score) if use_log else score
        out[t] = (score - mean) / std if age[t] >= SETTLING_SAMPLES else np.nan
    return out
