"""Selects the few terms that explain a channel's change, by stepwise regression.

Candidates are a constant, and products of up to three factors. Rigid-body mechanics is sparse in
them, so the model is fast to evaluate and holds some way beyond the data.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.general.dynamics import (
    STATE,
    Factor,
    Term,
    compute_complexity,
    is_linear,
)

# These bound the time of the search, and of each step of the model.
MAX_TERM_FACTOR_COUNT = 3
MAX_CHANNEL_TERM_COUNT = 40
# Errors below this fraction of a channel's change don't justify a term, even without noise.
RELATIVE_PRECISION = 0.005


def select_terms(
    target: FloatArray,
    nuisance: FloatArray,
    factor_values: Mapping[Factor, FloatArray],
    product_factors: Sequence[Factor],
    starts: Sequence[Sequence[Term]],
) -> list[Term]:
    """Return the terms that best explain `target`, (rows,), searching from each list in `starts`.

    Only `product_factors` appear in products, and the columns of `nuisance` are always fitted.
    A greedy search can settle on correlated substitutes, hence several starts and two passes.
    """
    results = []
    for start in starts:
        _, terms = _search_stepwise(target, nuisance, factor_values, product_factors, start)
        results.append(_search_stepwise(target, nuisance, factor_values, product_factors, terms))
    return min(results)[1]


def _search_stepwise(
    target: FloatArray,
    nuisance: FloatArray,
    factor_values: Mapping[Factor, FloatArray],
    product_factors: Sequence[Factor],
    start: Sequence[Term],
) -> tuple[float, list[Term]]:
    """Add terms to `start` and then prune them; return their penalized log error, and the terms."""
    search = _ForwardSearch(target, factor_values, product_factors)
    for column in nuisance.T:
        search.add_regressor(column)
    terms = list(start)
    for term in terms:
        search.add_term(term)
    while len(terms) < MAX_CHANNEL_TERM_COUNT and (best := search.find_best_term()) is not None:
        terms.append(best)
        search.add_term(best)
    design = np.column_stack([*map(search.evaluate_term, terms), nuisance])
    gram, moments, total = design.T @ design, design.T @ target, float(target @ target)
    kept = list(range(design.shape[1]))
    while True:
        inverse = invert_gram_matrix(gram[np.ix_(kept, kept)])
        weights = inverse @ moments[kept]
        error = max(float(total - weights @ moments[kept]), 0.0) + search.min_error
        kept_terms = [terms[index] for index in kept if index < len(terms)]
        penalties = [_compute_penalty(term, len(target)) for term in kept_terms]
        significance = (weights**2 / np.diag(inverse))[: len(penalties)] / error / penalties
        if (significance >= 1).all():
            return np.log(error) + sum(penalties), kept_terms
        del kept[significance.argmin()]


def invert_gram_matrix(gram: FloatArray, damping: float = 1e-11) -> FloatArray:
    """Return the damped inverse of a Gram matrix whose columns may differ in scale, or repeat."""
    scale = 1 / np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    outer = np.outer(scale, scale)
    return np.linalg.inv(gram * outer + damping * np.eye(len(gram))) * outer


def _compute_penalty(term: Term, row_count: int) -> float:
    """Return the fraction of the squared error that a term must explain to be selected."""
    if not is_linear(term):
        return max(0.005, 30 / row_count)
    return (6 if all(factor.variable.role == STATE for factor in term) else 20) / row_count


class _ForwardSearch:
    """Orthogonal least squares over each parent term times each factor, without forming those.

    For every such candidate it keeps, in (parents, factors) arrays, the squared norm, the part of
    that outside the span of the selected regressors, and the inner product with the residual.
    """

    def __init__(
        self,
        target: FloatArray,
        factor_values: Mapping[Factor, FloatArray],
        product_factors: Sequence[Factor],
    ) -> None:
        self.min_error = RELATIVE_PRECISION**2 * float(target.var()) * len(target) + 1e-300
        self._factor_values, self._residual = factor_values, target
        other_factors = [factor for factor in factor_values if factor not in product_factors]
        self._factors = [*product_factors, *other_factors]
        self._factor_matrix = np.column_stack([factor_values[factor] for factor in self._factors])
        self._product_factor_count = len(product_factors)
        self._basis = np.empty((0, len(target)))
        self._parents: list[Term] = [(), *((factor,) for factor in product_factors)]
        self._parent_matrix = np.array([self.evaluate_term(parent) for parent in self._parents])
        self._squared_norms = self._parent_matrix**2 @ self._factor_matrix**2
        self._orthogonal_norms = self._squared_norms.copy()
        self._inner_products = (self._parent_matrix * target) @ self._factor_matrix

    def evaluate_term(self, term: Term) -> FloatArray:
        """Return the term's value in each row."""
        values = (self._factor_values[factor] for factor in term)
        return np.prod([np.ones(len(self._residual)), *values], axis=0)

    def add_regressor(self, values: FloatArray) -> None:
        """Project a regressor out of the residual and the candidates, unless it is redundant."""
        # The second pass of Gram-Schmidt removes the rounding error of the first.
        direction = values - (self._basis @ values) @ self._basis
        direction -= (self._basis @ direction) @ self._basis
        if direction @ direction <= 1e-12 * (values @ values):
            return
        direction /= np.sqrt(direction @ direction)
        self._basis = np.vstack([self._basis, direction])
        coefficient = direction @ self._residual
        projections = (self._parent_matrix * direction) @ self._factor_matrix
        self._residual = self._residual - coefficient * direction
        self._orthogonal_norms -= projections**2
        self._inner_products -= coefficient * projections

    def add_term(self, term: Term) -> None:
        """Add `term` as a regressor and, if it is a product that may grow, as a parent.

        Candidates are the products of a parent and one more factor.
        """
        values = self.evaluate_term(term)
        self.add_regressor(values)
        if 1 < len(term) < MAX_TERM_FACTOR_COUNT:
            squared_norms = values**2 @ self._factor_matrix**2
            explained = (((self._basis * values) @ self._factor_matrix) ** 2).sum(axis=0)
            inner_products = (values * self._residual) @ self._factor_matrix
            self._parents.append(term)
            self._parent_matrix = np.vstack([self._parent_matrix, values])
            self._squared_norms = np.vstack([self._squared_norms, squared_norms])
            self._orthogonal_norms = np.vstack([self._orthogonal_norms, squared_norms - explained])
            self._inner_products = np.vstack([self._inner_products, inner_products])

    def find_best_term(self) -> Term | None:
        """Return the candidate that explains the residual best, or None if none is significant."""
        is_eligible = self._orthogonal_norms > 1e-8 * self._squared_norms
        is_eligible[1:, self._product_factor_count :] = False
        norms = np.where(is_eligible, self._orthogonal_norms, 1.0)
        explained = np.where(is_eligible, self._inner_products**2 / norms, 0.0)
        explained /= self._residual @ self._residual + self.min_error
        complexity = np.add.outer(
            [compute_complexity(parent) for parent in self._parents],
            [compute_complexity((factor,)) for factor in self._factors],
        )
        scores = explained / (1 + 0.05 * complexity)
        # Nonlinear terms have a higher penalty, so the best linear one is tried after the best.
        is_linear_factor = [is_linear((factor,)) for factor in self._factors]
        best_overall = np.unravel_index(scores.argmax(), scores.shape)
        best_linear = (0, (explained[0] * is_linear_factor).argmax())
        for parent, factor in (best_overall, best_linear):
            term = tuple(sorted((*self._parents[parent], self._factors[factor])))
            if explained[parent, factor] > _compute_penalty(term, len(self._residual)):
                return term
        return None
