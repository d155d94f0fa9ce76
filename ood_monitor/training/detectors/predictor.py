"""Fits the linear predictors by ridge regression, once without each fold and once on all.

Each channel gets the features and the penalty with the best held-out likelihood, so a minute of
data gives a small model and ten hours a large one. Everything is solved from Gram matrices.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.predictors.context import (
    FIRST_AVERAGE_BLOCK,
    FIRST_PAST_STEP_BLOCK,
    PREVIOUS_VALUE_BLOCK,
    STEP_BLOCK,
    ContextFeatures,
)
from ood_monitor.detection.signals import SETTLING_SAMPLES, DetectorInputs
from ood_monitor.model.predictor import (
    FEATURE_BLOCK_COUNT,
    HIDDEN_INPUT_BLOCK_COUNT,
    PredictorKind,
)
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.utils.threads import map_in_threads

# The width of the random layer. More units fit nonlinear robots better, and slow every sample.
HIDDEN_UNIT_COUNT = 576
# The ridge penalties to try, on features of unit norm.
STEP_PENALTIES = (1e-7, 1e-4, 1e-2, 1.0)
LEVEL_PENALTIES = (1e-5, 1e-3, 3e-2, 1.0)
# Samples whose mean squared step exceeds this multiple of the average are down-weighted.
OUTLIER_STEP_RATIO = 6.0
# Keeps divisions and logarithms finite for a constant signal.
EPSILON = 1e-12
# Systems of up to this many features are solved faster than threads would start.
MAX_SERIAL_FEATURE_COUNT = 100


def create_hidden_layer(signal_count: int, command_count: int) -> FloatArray:
    """Return fixed random weights over the last two states and the command, with a row of biases.

    The rows match the first blocks of the context features. Those of the current state are zero.
    """
    random = np.random.default_rng(0)
    scale = 0.8 / np.sqrt(2 * signal_count + command_count)
    step, previous, past_step = random.normal(
        0, scale, (HIDDEN_INPUT_BLOCK_COUNT, signal_count + command_count, HIDDEN_UNIT_COUNT)
    )
    step[:signal_count] = past_step[signal_count:] = 0
    previous[signal_count:] = step[signal_count:]
    previous[:signal_count] += past_step[:signal_count]
    return np.vstack([step, previous, -past_step, random.normal(0, 0.7, HIDDEN_UNIT_COUNT)])


def fit_residual_weights(
    folds: Sequence[DetectorInputs], hidden_layer: FloatArray, effective_rate: float
) -> FloatArray:
    """Return matrices from features to residuals, shape (fit, feature, kind x channel).

    There is one fit without each of `folds`, and a last one on all of them.
    """
    channel_count = folds[0].signals.shape[1]
    input_count = len(hidden_layer) // HIDDEN_INPUT_BLOCK_COUNT
    fold_steps = [np.abs(np.diff(fold.signals, axis=0)).mean(axis=0) for fold in folds]
    compute_gram = partial(
        _compute_gram_matrix, hidden_layer, effective_rate, np.mean(fold_steps, axis=0) + EPSILON
    )
    solver = _RidgeSolver(map_in_threads(compute_gram, folds))

    # Each feature's block and input. The hidden units and the constant have neither.
    extra_count = hidden_layer.shape[1] + 1
    blocks = np.repeat(np.arange(FEATURE_BLOCK_COUNT), input_count)
    blocks = np.append(blocks, [FEATURE_BLOCK_COUNT] * extra_count)
    inputs = np.append(np.tile(np.arange(input_count), FEATURE_BLOCK_COUNT), [-1] * extra_count)
    is_own = inputs[:, None] == np.arange(channel_count)
    is_command, is_explicit = inputs >= channel_count, blocks < FEATURE_BLOCK_COUNT
    # Steps are predicted without the averages, which take seconds to recover from a restart.
    is_past = (blocks > STEP_BLOCK) & (blocks < FIRST_AVERAGE_BLOCK)
    all_lags = is_past | (is_command & (blocks == STEP_BLOCK))
    short_lags = all_lags & (blocks <= FIRST_PAST_STEP_BLOCK)

    def build_targets(*summed_blocks: int) -> FloatArray:
        """Return the matrix (feature, channel) that sums each channel's features in the blocks."""
        return (is_own & np.isin(blocks, summed_blocks)[:, None]).astype(np.float64)

    step, level = build_targets(STEP_BLOCK), build_targets(STEP_BLOCK, PREVIOUS_VALUE_BLOCK)
    # Fitted to single samples, these two would follow fast oscillations and miss slow offsets.
    average = build_targets(PREVIOUS_VALUE_BLOCK, FIRST_AVERAGE_BLOCK + 1)
    trend = build_targets(FIRST_AVERAGE_BLOCK + 1) - build_targets(FIRST_AVERAGE_BLOCK + 2)
    own_weights = [
        solver.fit_best_weights(step[:, [i]], [is_past & is_own[:, i]], STEP_PENALTIES)
        for i in range(channel_count)
    ]
    cross_and_trend = solver.fit_best_weights(
        np.hstack([average, trend]), [is_explicit], LEVEL_PENALTIES, np.hstack([is_own, is_own])
    )
    next_candidates = [short_lags, all_lags, all_lags | ~is_explicit]
    weights = {
        PredictorKind.OWN: np.concatenate(own_weights, axis=2),
        PredictorKind.NEXT: solver.fit_best_weights(step, next_candidates, STEP_PENALTIES),
        PredictorKind.CROSS: cross_and_trend[:, :, :channel_count],
        PredictorKind.TREND: cross_and_trend[:, :, channel_count:],
        PredictorKind.RESPONSE: solver.fit_best_weights(level, [is_command], LEVEL_PENALTIES),
    }
    return np.concatenate([weights[kind] for kind in PredictorKind], axis=2)


def _compute_gram_matrix(
    hidden_layer: FloatArray, effective_rate: float, mean_steps: FloatArray, fold: DetectorInputs
) -> FloatArray:
    """Return X.T @ X for `fold`'s predictor features X, from SETTLING_SAMPLES after each restart.

    Rows whose signals' first differences are far above `mean_steps` are down-weighted.
    """
    context = ContextFeatures(hidden_layer, effective_rate)
    features = context.compute_features(np.hstack([fold.signals, fold.commands]), fold.age)
    features = features[fold.age >= SETTLING_SAMPLES]
    step_ratios = np.mean((features[:, : len(mean_steps)] / mean_steps) ** 2, axis=1)
    features /= np.sqrt(np.maximum(step_ratios / OUTLIER_STEP_RATIO, 1.0))[:, None]
    return features.T @ features


class _RidgeSolver:
    """Cross-validated ridge regression from each fold's Gram matrix.

    Targets are linear combinations of the features, and the last feature is the constant.
    """

    def __init__(self, fold_grams: list[FloatArray]) -> None:
        total = np.sum(fold_grams, axis=0)
        self._fold_grams = fold_grams
        self._training_grams = [total - gram for gram in fold_grams] + [total]
        centered_squares = np.diag(total) - total[-1] ** 2 / total[-1, -1]
        # Without a floor, rounding in a constant feature would be scaled up and fitted.
        self._norms = np.sqrt(np.maximum(centered_squares, 1e-6 * total[-1, -1]))

    def fit_best_weights(
        self,
        targets: FloatArray,
        feature_masks: Sequence[BoolArray],
        penalties: Sequence[float],
        excluded: BoolArray | None = None,
    ) -> FloatArray:
        """Return weights from features to each target's residual, shape (fit, feature, target).

        Each target gets the mask and the penalty with the least held-out loss. `targets` and
        `excluded`, which marks the features that a target may not use, are (feature, target).
        """
        fits = range(len(self._training_grams))
        best_weights = np.zeros((len(fits), *targets.shape))
        best_losses = np.full(targets.shape[1], np.inf)
        for mask in feature_masks:
            features = np.append(np.flatnonzero(mask[:-1]), len(targets) - 1)
            fit_fold = partial(self._fit_without_fold, targets, features, penalties, excluded)
            map_fits = map_in_threads if len(features) > MAX_SERIAL_FEATURE_COUNT else map
            weights, losses = zip(*map_fits(fit_fold, fits), strict=True)
            for penalty_index, loss in enumerate(np.sum(losses, axis=0)):
                is_better = loss < best_losses
                best_losses[is_better] = loss[is_better]
                for fit in fits:
                    residual_weights = targets[:, is_better]
                    residual_weights[features] -= weights[fit][penalty_index][:, is_better]
                    best_weights[fit][:, is_better] = residual_weights
        return best_weights

    def _fit_without_fold(
        self,
        targets: FloatArray,
        features: NDArray[np.int64],
        penalties: Sequence[float],
        excluded: BoolArray | None,
        fold: int,
    ) -> tuple[list[FloatArray], FloatArray]:
        """Return, for each penalty, the weights of `features` and each target's loss on `fold`.

        A `fold` past the last one fits all the data, and has zero losses.
        """
        gram, norms = self._training_grams[fold], self._norms[features, None]
        involved = np.union1d(features, np.flatnonzero(targets.any(axis=1)))
        system = gram[np.ix_(features, features)] / norms / norms.T
        right_side = gram[np.ix_(features, involved)] @ targets[involved] / norms
        penalized = np.diag(1.0 * (features < len(gram) - 1))
        excluded = None if excluded is None else excluded[features]
        solutions = [
            _solve_system(system + penalty * penalized, right_side, excluded) / norms
            for penalty in penalties
        ]
        losses = np.zeros((len(solutions), targets.shape[1]))
        if fold < len(self._fold_grams):
            fold_gram = self._fold_grams[fold]
            moments = fold_gram[np.ix_(involved, involved)] / fold_gram[-1, -1]
            for loss, weights in zip(losses, solutions, strict=True):
                residual = targets[involved]
                residual[np.searchsorted(involved, features)] -= weights
                loss += np.log(np.abs(np.sum(residual * (moments @ residual), axis=0)) + EPSILON)
        return solutions, losses


def _solve_system(
    system: FloatArray, right_side: FloatArray, excluded: BoolArray | None
) -> FloatArray:
    """Return the solution for each column of `right_side`, with its `excluded` unknowns at 0."""
    if excluded is None:
        return np.linalg.solve(system, right_side).astype(np.float64, copy=False)
    # One inverse serves every target: each one's excluded unknowns are then eliminated.
    inverse = np.linalg.inv(system)
    weights = inverse @ (right_side * ~excluded)
    for target, mask in enumerate(excluded.T):
        correction = np.linalg.solve(inverse[np.ix_(mask, mask)], weights[mask, target])
        weights[:, target] -= inverse[:, mask] @ correction
        weights[mask, target] = 0
    return weights
