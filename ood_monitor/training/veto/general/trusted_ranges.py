"""Bounds how far beyond the data an identified model may extrapolate."""

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import COSINE, DRAG, FRICTION, LINEAR, SINE
from ood_monitor.training.veto.general.dynamics import STATE, Dynamics, is_linear
from ood_monitor.training.veto.limits import StateLimits

# A nonlinear term is trusted until it is this many times as large as it was in the data.
MAX_TERM_GROWTH = 2.5
# The power with which each basis function grows. A sine of what may be no angle fits a curve.
BASIS_DEGREES = {LINEAR: 1, DRAG: 2, SINE: 2, COSINE: 2, FRICTION: 0}


def compute_trusted_ranges(
    dynamics: Dynamics, limits: StateLimits
) -> dict[int, tuple[float, float]]:
    """Return (low, high), by column, for the channels in nonlinear terms that have no limit."""
    degrees: dict[int, int] = {}
    for _, term in dynamics.weights:
        unbounded = [
            factor
            for factor in term
            if factor.variable.role == STATE and BASIS_DEGREES[factor.basis] and not is_linear(term)
            if factor.variable.column not in limits.limited_columns
            if not dynamics.period[factor.variable.column]
        ]
        degree = sum(BASIS_DEGREES[factor.basis] for factor in unbounded)
        for column in (factor.variable.column for factor in unbounded):
            degrees[column] = max(degrees.get(column, 0), degree)
    max_excursions, ranges = np.abs(limits.states - limits.home).max(axis=0), {}
    for column, degree in sorted(degrees.items()):
        radius = max_excursions[column] * MAX_TERM_GROWTH ** (1 / degree)
        ranges[column] = (limits.home[column] - radius, limits.home[column] + radius)
    return ranges
