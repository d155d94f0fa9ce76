"""Fits isolation forests in scikit-learn, and exports them as the arrays that DEXTER evaluates."""

import copy
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest

from ood_monitor.detection.statistics.dexter.forest import WINDOWS_PER_TREE, prepare_forest_inputs
from ood_monitor.signals.samples import FloatArray

# The published forest size; path lengths have converged by then.
TREE_COUNT = 100

# A fit swaps the process's warning filters, which is not thread-safe. It holds the GIL nearly
# throughout, so concurrent fits would be no faster.
_FIT_LOCK = threading.Lock()


class _FastIsolationForest(IsolationForest):
    """An `IsolationForest` whose trees all draw from its `random_state`, a `RandomState`.

    Cloning and seeding an estimator for each tree takes half of the base class's time to fit.
    """

    def _make_estimator(self, append: bool = False, random_state: int | None = None) -> Any:
        """Return an unfitted copy of the template tree; the arguments are ignored."""
        tree = copy.copy(self.estimator_)
        tree.random_state = self.random_state
        return tree


def fit_forest(feature_table: FloatArray, seed: int) -> IsolationForest:
    """Return an isolation forest fitted to `feature_table`, of shape (windows, features)."""
    inputs = np.ascontiguousarray(prepare_forest_inputs(feature_table)[:, :-1])
    forest = _FastIsolationForest(
        n_estimators=TREE_COUNT,
        max_samples=min(WINDOWS_PER_TREE, len(inputs)),
        # The trees share one generator, so they must be fitted in order.
        n_jobs=1,
        random_state=np.random.RandomState(seed),
    )
    # Validating each tree's parameters and inputs would take longer than building the tree.
    with _FIT_LOCK, sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return forest.fit(inputs)


def export_forests(forests: Iterable[IsolationForest]) -> dict[str, NDArray[Any]]:
    """Return the node arrays of all forests, by their field names in `DexterComponent`.

    `roots` has shape (forests, trees). The other arrays have an entry per node.
    """
    exports, node_count = [], 0
    for forest in forests:
        exports.append(_export_forest(forest, first_node=node_count))
        node_count += len(exports[-1]["left_children"])
    return {name: np.concatenate([arrays[name] for arrays in exports]) for name in exports[0]}


def _export_forest(forest: IsolationForest, first_node: int) -> dict[str, NDArray[Any]]:
    """Return one forest's arrays, with its nodes numbered from `first_node`."""
    trees = [estimator.tree_ for estimator in forest.estimators_]

    def concatenate_attribute(name: str) -> NDArray[Any]:
        """Return the per-node array attribute `name` of all `trees`, concatenated."""
        return np.concatenate([getattr(tree, name) for tree in trees])

    tree_sizes = np.array([tree.node_count for tree in trees])
    roots = np.cumsum(tree_sizes) - tree_sizes
    root_of_node = np.repeat(roots, tree_sizes)
    left_children = concatenate_attribute("children_left") + root_of_node
    right_children = concatenate_attribute("children_right") + root_of_node
    is_split = left_children > root_of_node

    # Reorder each tree's nodes: the root, then pairs of siblings, so one index addresses both.
    sibling_pairs = np.column_stack([left_children, right_children])[is_split].ravel()
    order = np.insert(sibling_pairs, roots - np.arange(len(roots)), roots)
    new_indices = first_node + np.argsort(order)
    children = new_indices[np.where(is_split, left_children, np.arange(len(order)))]

    # A leaf stores its term of the score's exponent: its path length, normalized.
    average_lengths = _compute_average_path_lengths(forest.max_samples_)
    depths = np.concatenate([tree.compute_node_depths() for tree in trees]) - 1
    path_lengths = depths + average_lengths[concatenate_attribute("n_node_samples")]
    leaf_values = path_lengths / (len(trees) * average_lengths[forest.max_samples_])

    # Inputs are float32, so rounding a threshold down leaves every comparison unchanged.
    split_thresholds = _round_down_to_float32(concatenate_attribute("threshold"))
    thresholds = np.where(is_split, split_thresholds, leaf_values)
    features = np.where(is_split, concatenate_attribute("feature"), forest.n_features_in_)
    return {
        "roots": new_indices[None, roots].astype(np.uint32),
        "node_features": features[order].astype(np.uint16),
        "node_thresholds": thresholds[order].astype(np.float32),
        "left_children": children[order].astype(np.uint32),
    }


def _compute_average_path_lengths(max_sample_count: int) -> FloatArray:
    """Return, at index n, the mean depth at which a random tree isolates one of n samples."""
    counts = np.arange(3, max_sample_count + 1)
    lengths = 2 * (np.log(counts - 1) + np.euler_gamma) - 2 * (counts - 1) / counts
    return np.concatenate([[0, 0, 1], lengths])


def _round_down_to_float32(values: FloatArray) -> NDArray[np.float32]:
    """Return the largest float32 that doesn't exceed each of `values`."""
    rounded = values.astype(np.float32)
    return np.where(rounded > values, np.nextafter(rounded, np.float32(-np.inf)), rounded)
