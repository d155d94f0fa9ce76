"""Evaluates isolation forests, one for each channel (Liu, Ting and Zhou, 2008).

DexterComponent describes the arrays. Since a leaf is its own child, every traversal takes the same
number of steps, with no branch to mispredict.
"""

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.published import DexterComponent, Float32Array
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# The paper's subsample size, and the depth limit that follows from it.
WINDOWS_PER_TREE = 256
MAX_TREE_DEPTH = WINDOWS_PER_TREE.bit_length() - 1
# Features are clipped here, so that they stay finite as float32.
MAX_FEATURE_VALUE = 1e30


def score_forests(
    component: DexterComponent, features: FloatArray, channels: slice = slice(None)
) -> FloatArray:
    """Return anomaly scores from 0 to 1, shape (window, channel), for the given `channels`.

    `features` has a row for each window of the first channel, then of the second, and so on.
    """
    if features.shape[1] != component.feature_count:
        raise ValueError(
            f"the forests read {component.feature_count} features, "
            f"and a window has {features.shape[1]}"
        )
    return _traverse_forests(
        component.roots[channels],
        component.node_features,
        component.node_thresholds,
        component.left_children,
        prepare_forest_inputs(features),
    )


@jit_kernel()
def prepare_forest_inputs(features: FloatArray) -> Float32Array:
    """Return `features` as finite float32, with 0 for NaN and a last column of -inf for leaves."""
    row_count, feature_count = features.shape
    inputs = np.empty((row_count, feature_count + 1), np.float32)
    for row in range(row_count):
        for column in range(feature_count):
            value = features[row, column]
            clipped = min(max(value, -MAX_FEATURE_VALUE), MAX_FEATURE_VALUE)
            inputs[row, column] = 0.0 if np.isnan(value) else clipped
        inputs[row, feature_count] = -np.inf
    return inputs


@jit_kernel()
def _traverse_forests(
    roots: NDArray[np.uint32],
    node_features: NDArray[np.uint16],
    thresholds: Float32Array,
    left_children: NDArray[np.uint32],
    inputs: Float32Array,
) -> FloatArray:
    """Return isolation-forest anomaly scores from 0 to 1, shape (window, channel).

    `inputs` comes from `prepare_forest_inputs`, with one channel's windows after another's. The
    other arrays are those of DexterComponent.
    """
    channel_count, tree_count = roots.shape
    window_count = len(inputs) // channel_count
    scores = np.empty((window_count, channel_count))
    nodes = np.empty(tree_count, np.uint32)
    for channel in range(channel_count):
        for window in range(window_count):
            values = inputs[channel * window_count + window]
            for tree in range(tree_count):
                nodes[tree] = roots[channel, tree]
            # One level of all trees at a time, so that the processor overlaps their loads.
            for _ in range(MAX_TREE_DEPTH):
                for tree in range(tree_count):
                    node = nodes[tree]
                    goes_right = values[node_features[node]] > thresholds[node]
                    nodes[tree] = left_children[node] + np.uint32(goes_right)
            exponent = 0.0
            for tree in range(tree_count):
                exponent += thresholds[nodes[tree]]
            scores[window, channel] = 2.0**-exponent
    return scores
