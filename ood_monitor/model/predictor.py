"""The trained weights that predict each signal and the variance of each prediction's error."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ood_monitor.model.component import ModelComponent, declare_array, declare_setting
from ood_monitor.signals.samples import FloatArray

# The layout of the stored weights. Changing one of these needs a new model format.
# Features come in this many blocks, each with a column for every signal and command.
FEATURE_BLOCK_COUNT = 12
# The first blocks feed the random hidden layer.
HIDDEN_INPUT_BLOCK_COUNT = 3
# A residual's variance is a weighted sum of this many terms.
VARIANCE_TERM_COUNT = 20


class PredictorKind(IntEnum):
    """A way to predict a signal. Each detects faults that the others track or absorb."""

    OWN = 0  # its next step, from its own past
    NEXT = 1  # its next step, from the past of all inputs and the current command
    CROSS = 2  # its level, from the other signals and the commands
    TREND = 3  # its change over the last seconds, from the other signals and the commands
    RESPONSE = 4  # its level, from the commands alone


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictorComponent(ModelComponent):
    """The weights of one linear predictor of each PredictorKind for each channel."""

    # The same as that of SignalsComponent.
    effective_rate: float = declare_setting("pace")

    # The fixed random layer: `hidden_weights`, then `hidden_biases` as the last row.
    hidden_layer: FloatArray = declare_array("hidden_rows", "hidden_units", key="hidden")
    # Each channel's mean absolute OWN residual.
    typical_own_error: FloatArray = declare_array("channels", key="usual_surprise")
    # Decorrelates the channels' normalized NEXT residuals.
    whitening: FloatArray = declare_array("channels", "channels")
    # Maps variance terms to each residual's variance: (kind, term, channel).
    variance_weights: FloatArray = declare_array(
        len(PredictorKind), VARIANCE_TERM_COUNT, "channels", key="noise"
    )
    # Maps features to residuals: (feature, kind x channel).
    residual_weights: FloatArray = declare_array(None, None, key="weights")

    @property
    def channel_count(self) -> int:
        """The number of predicted signals."""
        return len(self.whitening)

    @property
    def input_count(self) -> int:
        """The number of signals and commands."""
        return len(self.hidden_layer) // HIDDEN_INPUT_BLOCK_COUNT

    @property
    def hidden_weights(self) -> FloatArray:
        """The random layer's weights, shape (feature, unit)."""
        return self.hidden_layer[:-1]

    @property
    def hidden_biases(self) -> FloatArray:
        """The random layer's bias for each unit."""
        return self.hidden_layer[-1]

    def validate(self) -> None:
        """Raise ValueError unless the rate is positive and the weights match the feature layout."""
        if not 0 < self.effective_rate < np.inf:
            raise ValueError(f"pace {self.effective_rate} must be positive")
        feature_count = FEATURE_BLOCK_COUNT * self.input_count + self.hidden_layer.shape[1] + 1
        expected = (feature_count, len(PredictorKind) * self.channel_count)
        if self.residual_weights.shape != expected:
            raise ValueError(
                f"weights has the shape {self.residual_weights.shape}, expected {expected}"
            )
