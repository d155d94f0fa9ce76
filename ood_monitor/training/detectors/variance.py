"""Fits the variance model and the whitening to held-out residuals."""

import numpy as np

from ood_monitor.detection.predictors.linear import PredictionResiduals, normalize_next_residuals
from ood_monitor.detection.predictors.variance import predict_residual_std
from ood_monitor.model.predictor import VARIANCE_TERM_COUNT, PredictorKind
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.threads import map_in_threads

# The maximum-likelihood fit stops early, so that only terms that clearly help grow from this start.
ITERATION_COUNT = 30
INITIAL_TERM_WEIGHT = 0.005
# A channel with fewer usable residuals than this gets a constant variance.
MIN_RESIDUAL_COUNT = 20
# However still the rest of the robot is, this fraction of the typical deviation remains.
MIN_STD_FRACTION = 0.05
# In standardized units: the resolution assumed for a constant channel, and the finest for any.
CONSTANT_CHANNEL_RESOLUTION = 1.0
MIN_RESOLUTION = 1e-4
# Added to the correlations' eigenvalues, so that near copies of a channel aren't subtracted.
WHITENING_REGULARIZATION = 0.01

STEP_KINDS = [PredictorKind.OWN, PredictorKind.NEXT]
LEVEL_KINDS = [PredictorKind.CROSS, PredictorKind.TREND, PredictorKind.RESPONSE]


def measure_resolution(residuals: PredictionResiduals) -> FloatArray:
    """Return each standardized signal's smallest nonzero difference between consecutive samples.

    It is at least MIN_RESOLUTION, and CONSTANT_CHANNEL_RESOLUTION for a constant signal.
    """
    steps = np.abs(residuals.steps[:, : residuals.channel_count])
    min_steps = np.where(residuals.updated, steps, np.inf).min(axis=0)
    varies = (min_steps < np.inf) & (residuals.inputs.signals.std(axis=0) > MIN_RESOLUTION)
    return np.where(varies, np.maximum(min_steps, MIN_RESOLUTION), CONSTANT_CHANNEL_RESOLUTION)


def fit_variance_weights(residuals: PredictionResiduals) -> FloatArray:
    """Return the weights from variance terms to variances, shape (kind, term, channel)."""
    weights = np.zeros((len(PredictorKind), VARIANCE_TERM_COUNT, residuals.channel_count))

    def fit_channel(channel: int) -> None:
        """Fit `weights[:, :, channel]` in place; just the constant term if data is too scarce."""
        for kinds, rows in (
            (STEP_KINDS, residuals.updated[:, channel]),
            (LEVEL_KINDS, residuals.settled),
        ):
            squares = residuals.compensated[rows, :, channel][:, kinds] ** 2
            if len(squares) >= MIN_RESIDUAL_COUNT:
                terms = residuals.variance_terms[rows, :, channel]
                weights[kinds, :, channel] = _fit_term_weights(terms, squares).T
            else:
                weights[kinds, 0, channel] = squares.max(axis=0, initial=0.0)

    map_in_threads(fit_channel, range(residuals.channel_count))
    weights[:, 0] += (measure_resolution(residuals) / 2) ** 2

    # Heavy tails inflate the fit, and the CUSUMs expect unit variance after outlier compression.
    std = predict_residual_std(residuals.variance_terms, weights, np.zeros(len(residuals.steps)))
    updated = np.empty_like(residuals.updated)
    normalized = normalize_next_residuals(
        residuals.compensated, std, residuals.steps, residuals.inputs.age, updated
    )
    total_square = np.sum(normalized**2, axis=0) + MIN_RESIDUAL_COUNT
    weights[PredictorKind.NEXT] *= total_square / (updated.sum(axis=0) + MIN_RESIDUAL_COUNT)
    return weights


def fit_whitening(residuals: PredictionResiduals) -> FloatArray:
    """Return the square matrix that decorrelates normalized `PredictorKind.NEXT` residuals.

    `residuals` must come from a predictor whose whitening is the identity. The matrix is the
    symmetric inverse root, whose outputs stay closest to the channels that they are named for.
    """
    updated, values = residuals.updated[residuals.settled], residuals.whitened[residuals.settled]
    products = values.T @ values + residuals.channel_count * np.eye(residuals.channel_count)
    norms = np.sqrt(np.diag(products))
    eigenvalues, eigenvectors = np.linalg.eigh(products / norms / norms[:, None])
    whitening = eigenvectors / np.sqrt(eigenvalues + WHITENING_REGULARIZATION) @ eigenvectors.T
    squares = np.sum((values @ whitening) ** 2 * updated, axis=0)
    return whitening / np.sqrt((squares + 1) / (updated.sum(axis=0) + 1))


def _fit_term_weights(terms: FloatArray, squares: FloatArray) -> FloatArray:
    """Return weights (term, kind) by which `terms` predict the squared residuals `squares`.

    It maximizes the Gaussian likelihood by multiplicative updates, which keep weights positive.
    """
    mean_squares = squares.mean(axis=0) + MIN_RESOLUTION**2
    mean_terms = terms.mean(axis=0) + 1e-3
    inputs = np.array((terms / mean_terms).T, np.float32, order="C")
    targets = np.array((squares / mean_squares).T, np.float32, order="C")
    # A term that barely varied in training fits as well as the constant, and then extrapolates
    # wrongly. Starting from a constant variance, only terms that help will grow.
    weights = np.full((len(targets), VARIANCE_TERM_COUNT), INITIAL_TERM_WEIGHT, dtype=np.float32)
    weights[:, 0] = 1
    for _ in range(ITERATION_COUNT):
        precision = 1 / (weights @ inputs + MIN_STD_FRACTION**2)
        weights *= ((targets * precision**2) @ inputs.T) / (precision @ inputs.T + 1e-6)
        weights = np.maximum(weights, 1e-12)
    unscaled = weights.T / mean_terms[:, None]
    unscaled[0] += MIN_STD_FRACTION**2
    return unscaled * mean_squares
