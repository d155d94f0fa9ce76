"""Linear regressions that find which inputs matter, and how long commands are delayed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import MAX_TAP_COUNT
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.chunks import WARM_UP_ROW_COUNT, stack_lagged

# A command's delay is the first lag with this fraction of its largest squared t statistic.
ONSET_FRACTION = 0.2


@dataclass(frozen=True)
class RegressionResult:
    """The `residuals`, (rows, targets), and the `squared_t` statistics, (regressors, targets)."""

    residuals: FloatArray
    squared_t: FloatArray


def fit_regression(regressors: FloatArray, targets: FloatArray) -> RegressionResult:
    """Return the least-squares fit, with an intercept, of each column of `targets`."""
    deviation = regressors.std(axis=0)
    scaled = (regressors - regressors.mean(axis=0)) / np.where(deviation > 0, deviation, 1.0)
    centered = targets - targets.mean(axis=0)
    inverse = np.linalg.inv(scaled.T @ scaled + 1e-7 * len(scaled) * np.eye(len(deviation)))
    weights = inverse @ (scaled.T @ centered)
    residuals = centered - scaled @ weights
    noise_variance = residuals.var(axis=0) + 1e-6 * centered.var(axis=0) + 1e-300
    return RegressionResult(residuals, weights**2 / np.diag(inverse)[:, None] / noise_variance)


def fit_autoregression(
    states: Sequence[FloatArray], commands: Sequence[FloatArray], period: FloatArray
) -> tuple[FloatArray, list[int]]:
    """Regress each state's change on past states and commands; return residuals and delays.

    The residuals are (rows, channels), and the delays are in samples, by command axis. `states` and
    `commands` have one array for each chunk. With enough history the residuals are white, so
    neither sensor noise nor feedback biases the fit.
    """
    changes = [wrap_differences(np.diff(rows, axis=0, prepend=rows[:1]), period) for rows in states]
    past_changes = [stack_lagged(changes, lag) for lag in range(1, WARM_UP_ROW_COUNT // 2)]
    taps = [stack_lagged(commands, lag) for lag in range(MAX_TAP_COUNT)]
    regressors = np.hstack([*taps, stack_lagged(states, 1), *past_changes])
    fit = fit_regression(regressors, stack_lagged(changes, 0))
    axis_count = commands[0].shape[1]
    effects = fit.squared_t[: MAX_TAP_COUNT * axis_count].max(axis=1).reshape(-1, axis_count)
    delays = np.argmax(effects >= ONSET_FRACTION * effects.max(axis=0), axis=0)
    return fit.residuals, delays.tolist()
