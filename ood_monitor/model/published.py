"""The trained arrays of the two published detectors, DEXTER and PEDM."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.component import (
    ModelComponent,
    StoredComponent,
    declare_array,
    declare_setting,
)
from ood_monitor.signals.samples import FloatArray

Float32Array = NDArray[np.float32]

# DEXTER's wavelet features are the first coefficients, at most this many, at each of a few widths.
MAX_WAVELET_COEFFICIENT_COUNT = 15
WAVELET_WIDTH_COUNT = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class PublishedComponent(ModelComponent):
    """What DEXTER and PEDM share: the scale of their score."""

    # `score_mean`, `score_std`. The default stands until cross-fitting has measured them.
    score_moments: FloatArray = declare_array(
        2, key="healthy", default_factory=lambda: np.array([0.0, 1.0])
    )

    @property
    def score_mean(self) -> float:
        """The mean score on held-out healthy data."""
        return float(self.score_moments[0])

    @property
    def score_std(self) -> float:
        """The score's standard deviation on held-out healthy data."""
        return float(self.score_moments[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class DexterComponent(PublishedComponent):
    """An isolation forest for each channel, over the features of a sliding window.

    All trees share three arrays with an entry for each node. A split sends a window to its left
    child, or to the node after that if its feature is above its threshold. A leaf is its own child,
    reads the padding column after the features, which is above no threshold, and holds its term of
    the score's exponent as its threshold.
    """

    window_length: int = declare_setting("window")
    # tsfresh's calculators and their parameters, or None for the default set.
    feature_settings: dict[str, Any] | None = declare_setting("features")
    notes: list[str] = field(default_factory=list)

    # A window holds (signal - center) * gain.
    center: FloatArray = declare_array("channels", key="centre")
    gain: FloatArray = declare_array("channels")
    # Maps a window to its wavelet coefficients: (sample, coefficient).
    wavelets: FloatArray = declare_array(None, None)
    # The root node of each tree: (channel, tree).
    roots: NDArray[np.uint32] = declare_array("channels", None)
    node_features: NDArray[np.uint16] = declare_array("nodes", key="feature")
    node_thresholds: Float32Array = declare_array("nodes", key="threshold")
    left_children: NDArray[np.uint32] = declare_array("nodes", key="child")

    @cached_property
    def feature_count(self) -> int:
        """The number of features of a window, which is the index of the padding column."""
        return int(self.node_features.max())

    def to_stored(self) -> StoredComponent:
        """Return the settings and arrays to write; `features` is written even if it is None."""
        stored = super().to_stored()
        stored.settings.setdefault("features", None)
        return stored

    def validate(self) -> None:
        """Raise ValueError unless the wavelets fit the window and every node index is valid."""
        length = self.window_length
        expected = (length, WAVELET_WIDTH_COUNT * min(length, MAX_WAVELET_COEFFICIENT_COUNT))
        if length < 1 or self.wavelets.shape != expected:
            raise ValueError(f"wavelets has the shape {self.wavelets.shape}, expected {expected}")
        node_count = len(self.left_children)
        indices: dict[str, NDArray[Any]] = {
            "roots": self.roots,
            "feature": self.node_features,
            "child": self.left_children,
        }
        for key, array in indices.items():
            if array.dtype.kind != "u" or not array.size:
                raise ValueError(f"{key} must hold unsigned integers, and at least one")
        if self.roots.max() >= node_count:
            raise ValueError(f"roots has the index {self.roots.max()}, of {node_count} nodes")
        is_leaf = self.left_children == np.arange(node_count)
        if (self.left_children[~is_leaf] >= node_count - 1).any():
            raise ValueError(f"child has a split whose children aren't among {node_count} nodes")
        if not np.array_equal(self.node_features == self.feature_count, is_leaf):
            raise ValueError("feature must have its highest index at every leaf, and at no split")


@dataclass(frozen=True, kw_only=True, eq=False)
class PedmComponent(PublishedComponent):
    """A linear model of the next state, and an ensemble of networks for its residual."""

    hidden_width: int = declare_setting("width")
    # The ensemble's Gaussian loss on held-out data, in nats for each channel.
    held_out_loss: float

    # Rows: `center`, `gain`.
    standardization: FloatArray = declare_array(2, "inputs", key="standard")
    # Maps (previous state, command, state, 1) to the linear model's scaled residual.
    linear_weights: FloatArray = declare_array(None, "channels", key="linear")
    # Each layer is (member, input, output), with the biases as the last input.
    first_layer: Float32Array = declare_array("members", None, None, key="first")
    second_layer: Float32Array = declare_array("members", None, None, key="second")
    output_layer: Float32Array = declare_array("members", None, None, key="last")
    # Standard normal draws: (member, channel, particle).
    particle_noise: Float32Array = declare_array("members", "channels", None, key="draws")

    @property
    def center(self) -> FloatArray:
        """What is subtracted from each signal, then each command."""
        return self.standardization[0]

    @property
    def gain(self) -> FloatArray:
        """What each centered signal, then each centered command, is multiplied by."""
        return self.standardization[1]

    @property
    def layers(self) -> tuple[Float32Array, Float32Array, Float32Array]:
        """The ensemble's three layers, from input to output."""
        return self.first_layer, self.second_layer, self.output_layer

    def validate(self) -> None:
        """Raise ValueError unless each layer's size fits the next, and there is a particle."""
        member_count, channel_count, _ = self.particle_noise.shape
        input_count, width = len(self.center), self.hidden_width
        if not self.particle_noise.size:
            raise ValueError(f"draws has the empty shape {self.particle_noise.shape}")
        for key, array, expected in (
            ("linear", self.linear_weights, (input_count + channel_count + 1, channel_count)),
            ("first", self.first_layer, (member_count, input_count + 1, width)),
            ("second", self.second_layer, (member_count, width + 1, width)),
            ("last", self.output_layer, (member_count, width + 1, 2 * channel_count)),
        ):
            if array.shape != expected:
                raise ValueError(f"{key} has the shape {array.shape}, expected {expected}")
