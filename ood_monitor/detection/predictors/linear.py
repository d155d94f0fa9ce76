"""Runs the linear predictors of each PredictorKind, and returns their residuals."""

from dataclasses import dataclass

import numpy as np

from ood_monitor.detection.numerics import compress_outlier
from ood_monitor.detection.predictors.context import ContextFeatures
from ood_monitor.detection.predictors.projection import Projection
from ood_monitor.detection.predictors.variance import VarianceTerms, predict_residual_std
from ood_monitor.detection.signals import SETTLING_SAMPLES, DetectorInputs
from ood_monitor.detection.timing import JitterCompensator
from ood_monitor.model.predictor import PredictorComponent, PredictorKind
from ood_monitor.model.signals import SignalsComponent
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.utils.jit import jit_kernel

# Real residuals have heavy tails, so they are compressed beyond this many standard deviations.
OUTLIER_LIMIT_STD = 2.5


@dataclass(slots=True)
class PredictionResiduals:
    """The predictors' output for a block of samples, in standardized units."""

    inputs: DetectorInputs
    # Each signal's, then each command's, change since the previous sample.
    steps: FloatArray
    # Each signal minus its prediction: (sample, kind, channel).
    raw: FloatArray
    # `raw` without what timing errors explain.
    compensated: FloatArray
    # (sample, term, channel).
    variance_terms: FloatArray
    # The predicted standard deviation of `compensated`.
    std: FloatArray
    # The NEXT residuals, normalized, compressed and decorrelated: (sample, channel).
    whitened: FloatArray
    # Whether the predictors have settled and the channel has changed: (sample, channel).
    # A held or quantized channel carries no information until it changes.
    updated: BoolArray
    # How much late and lost messages still influence each sample, from 0 to 1.
    timing_influence: FloatArray

    @property
    def settled(self) -> BoolArray:
        """Whether each sample is SETTLING_SAMPLES or more past a restart, and so predictable."""
        return self.inputs.age >= SETTLING_SAMPLES

    @property
    def channel_count(self) -> int:
        """The number of signals."""
        return self.updated.shape[1]


@jit_kernel()
def normalize_next_residuals(
    residuals: FloatArray, std: FloatArray, steps: FloatArray, age: FloatArray, updated: BoolArray
) -> FloatArray:
    """Return the `PredictorKind.NEXT` residuals divided by `std`, with outliers compressed.

    Also sets `updated` (sample, channel) to whether `steps` is nonzero and `age` is at least
    SETTLING_SAMPLES. Where it is false, the result is 0.
    """
    out = np.empty(updated.shape)
    for t in range(len(out)):
        for i in range(out.shape[1]):
            updated[t, i] = steps[t, i] != 0 and age[t] >= SETTLING_SAMPLES
            normalized = residuals[t, PredictorKind.NEXT, i] / std[t, PredictorKind.NEXT, i]
            out[t, i] = compress_outlier(normalized * updated[t, i], OUTLIER_LIMIT_STD)
    return out


class Predictor:
    """Computes the residuals of a stream of inputs, and their expected standard deviations."""

    def __init__(self, component: PredictorComponent, signals: SignalsComponent) -> None:
        self._component = component
        self._project_residuals = Projection(component.residual_weights)
        self._whiten = Projection(component.whitening)
        self._context = ContextFeatures(component.hidden_layer, component.effective_rate)
        self._variance_terms = VarianceTerms(component.channel_count, component.effective_rate)
        self._compensator = JitterCompensator(signals.rest_values, component.effective_rate)
        self._residual_shape = len(PredictorKind), component.channel_count

    def __call__(self, inputs: DetectorInputs) -> PredictionResiduals:
        """Return the residuals of `inputs`, which follow those of the previous call."""
        values = np.concatenate((inputs.signals, inputs.commands), axis=1)
        features = self._context.compute_features(values, inputs.age)
        raw = self._project_residuals(features).reshape(len(values), *self._residual_shape)
        compensated = raw.copy()
        timing_influence = self._compensator.compensate_residuals(
            compensated, inputs.signals, inputs.timing_error
        )
        steps = features[:, : values.shape[1]].copy()
        own_errors = compensated[:, PredictorKind.OWN] / self._component.typical_own_error
        terms = self._variance_terms.compute_terms(own_errors, values, steps, inputs.age)
        std = predict_residual_std(terms, self._component.variance_weights, inputs.timing_error)
        updated = np.empty(inputs.signals.shape, np.bool_)
        whitened = self._whiten(
            normalize_next_residuals(compensated, std, steps, inputs.age, updated)
        )
        return PredictionResiduals(
            inputs, steps, raw, compensated, terms, std, whitened, updated, timing_influence
        )
