"""Identifies the dynamics of the channels that have limits, and of those that they depend on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.veto.reach_back_parameters import (
    COSINE,
    DRAG,
    FRICTION,
    LINEAR,
    MAX_CHANNEL_COUNT,
    MAX_TAP_COUNT,
    SINE,
)
from ood_monitor.profile import Profile
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.veto.chunks import WARM_UP_ROW_COUNT, stack_lagged
from ood_monitor.training.veto.general.dynamics import (
    COMMAND,
    HIDDEN,
    STATE,
    Dynamics,
    Factor,
    Term,
    Variable,
    is_linear,
)
from ood_monitor.training.veto.general.refinement import (
    estimate_noise,
    refine_dynamics,
    run_observer,
)
from ood_monitor.training.veto.general.term_selection import RELATIVE_PRECISION, select_terms
from ood_monitor.training.veto.regression import fit_autoregression, fit_regression
from ood_monitor.veto.reach_back.dynamics import evaluate_basis

# At least this many channels are candidates for the model, however few have limits.
MIN_CANDIDATE_CHANNEL_COUNT = 12
# Up to this many channels, each one starts with a linear term in every other.
MAX_DENSE_CHANNEL_COUNT = 8
# Bounds the time that selecting terms takes.
MAX_SELECTION_ROW_COUNT = 6000
# Terms are selected on the measurements, and then again on the observer's estimates.
SELECTION_ROUND_COUNT = 2
# The speeds at which friction may saturate, in standard deviations of the variable.
FRICTION_WIDTHS = (0.03, 0.1, 0.3)
# Hidden states are tried if the model's noise exceeds this multiple of a long autoregression's.
MAX_NOISE_RATIO = 1.05
# A delay explains a command's effect on this many taps; more suggest an unmeasured lag.
MAX_DELAY_TAP_COUNT = 4


class SystemIdentifier:
    """Selects the general model's channels and terms, and fits their weights.

    `delays` has each command axis's delay in samples, and `min_noise` the lowest noise to assume
    for each state column.
    """

    def __init__(
        self,
        profile: Profile,
        chunks: Sequence[Samples],
        required_columns: set[int],
        wrap_center: FloatArray,
    ) -> None:
        self._chunks, self._wrap_center = chunks, wrap_center
        self._required_columns = required_columns
        self._period = period = np.array([channel.period for channel in profile.state.values()])
        self._is_cumulative = [channel.kind == "cumulative" for channel in profile.state.values()]
        self._states = [
            wrap_center + wrap_differences(chunk.state - wrap_center, period) for chunk in chunks
        ]
        self._commands = [chunk.applied for chunk in chunks]
        self._changes = [
            wrap_differences(np.diff(rows, axis=0, prepend=rows[:1]), period)
            for rows in self._states
        ]
        self.min_noise = RELATIVE_PRECISION * stack_lagged(self._changes, 0).std(axis=0) + 1e-12
        self._columns = columns = self._select_candidate_columns()
        self._angle_columns = set(filter(self._is_plausible_angle, columns))
        self._innovations, self.delays = fit_autoregression(
            [rows[:, columns] for rows in self._states], self._commands, period[columns]
        )

    def fit_dynamics(self) -> Dynamics:
        """Return the fitted model, with hidden states only if they lower its prediction errors."""
        plain = self._fit_variant(use_hidden_states=False)
        attainable_noise = self.min_noise.copy()
        attainable_noise[self._columns] += estimate_noise(self._innovations)
        has_excess_noise = (plain.noise > MAX_NOISE_RATIO * attainable_noise)[plain.columns].any()
        if _has_long_command_response(plain) or has_excess_noise:
            # Part of the state isn't measured, such as a velocity or an actuator's lag.
            extended = self._fit_variant(use_hidden_states=True)
            common_columns = sorted(set(plain.columns) & set(extended.columns))
            if np.log(plain.noise / extended.noise)[common_columns].sum() > 0:
                return extended
        return plain

    def _select_candidate_columns(self) -> list[int]:
        """Return the required columns, and the varying ones that best predict their changes."""
        states, changes = stack_lagged(self._states, 1), stack_lagged(self._changes, 0)
        varying = set(np.flatnonzero(np.ptp(states, axis=0)).tolist()) | self._required_columns
        max_count = max(MIN_CANDIDATE_CHANNEL_COUNT, 3 * len(self._required_columns))
        max_count = min(max_count, MAX_CHANNEL_COUNT)
        if len(varying) <= max_count:
            return sorted(varying)
        regressors = np.hstack([states, stack_lagged(self._commands, 0)])
        squared_t = fit_regression(regressors, changes).squared_t
        selected = set(self._required_columns)
        while len(selected) < max_count:
            influence = squared_t[:, sorted(selected)].max(axis=1)
            selected.add(max(sorted(varying - selected), key=lambda column: influence[column]))
        return sorted(selected)

    def _fit_variant(self, use_hidden_states: bool) -> Dynamics:
        """Return a model fitted by alternately selecting its terms and refining its parameters."""
        dynamics = Dynamics(
            columns=self._columns,
            command_count=self._commands[0].shape[1],
            period=self._period,
            wrap_center=self._wrap_center,
            noise=self.min_noise + stack_lagged(self._changes, 0).std(axis=0),
            weights={},
            observer_gains={},
        )
        states, changes = stack_lagged(self._states, 1), stack_lagged(self._changes, 1)
        values = {Variable(STATE, column): states[:, column] for column in self._columns}
        if use_hidden_states:
            values |= {Variable(HIDDEN, column): changes[:, column] for column in self._columns}
        boundaries = np.cumsum([len(chunk) - WARM_UP_ROW_COUNT for chunk in self._chunks])[:-1]
        errors = [
            np.pad(rows, ((WARM_UP_ROW_COUNT, 0), (0, 0)))
            for rows in np.split(self._innovations, boundaries)
        ]
        for _ in range(SELECTION_ROUND_COUNT):
            dynamics = self._add_selected_terms(dynamics, values, errors)
            dynamics = refine_dynamics(
                dynamics, self._chunks, self.min_noise, max_iterations=12, prune=True
            )
            dynamics = dynamics.restrict_to(self._required_columns)
            trace = run_observer(dynamics, self._chunks)
            estimates, errors = stack_lagged(trace.estimates, 1), trace.errors
            values = {state: estimates[:, index] for index, state in enumerate(dynamics.states)}
        return refine_dynamics(dynamics, self._chunks, self.min_noise, max_iterations=3)

    def _add_selected_terms(
        self, dynamics: Dynamics, values: dict[Variable, FloatArray], errors: Sequence[FloatArray]
    ) -> Dynamics:
        """Return `dynamics` with the terms that a regression on `values` selects, at weight 0.

        Past prediction `errors` are regressors too, so that they absorb the sensor noise.
        """
        past_errors = np.hstack([stack_lagged(errors, lag) for lag in (1, 2)])
        recent_errors = np.hstack([stack_lagged(errors, 0), past_errors])
        max_errors = 6 * estimate_noise(recent_errors) + np.tile(
            self.min_noise[dynamics.columns], 3
        )
        is_inlier = (np.abs(recent_errors) <= max_errors).all(axis=1)
        # Drop 2% of the rows, outliers first, and then subsample the rest.
        rows = np.argsort(~is_inlier, kind="stable")[: len(is_inlier) * 98 // 100]
        rows = rows[:: -(-len(rows) // MAX_SELECTION_ROW_COUNT)]
        factor_values, product_factors = self._evaluate_factors(values, rows)
        # The observer's fit sees weak effects that this regression can't, but it costs more.
        dense_terms: list[Term] = [
            (factor,)
            for factor in factor_values
            if factor.basis == LINEAR and factor.variable.role == STATE
            if len(dynamics.columns) <= MAX_DENSE_CHANNEL_COUNT
        ]
        measured, weights = stack_lagged(self._states, 0), {}
        for column in dynamics.columns:
            change = measured[:, column] - values[Variable(STATE, column)]
            target = wrap_differences(change[rows], self._period[column])
            existing = [term for term_column, term in dynamics.weights if term_column == column]
            starts: list[list[Term]] = [[()], existing] if existing else [[()]]
            terms = select_terms(target, past_errors[rows], factor_values, product_factors, starts)
            for term in terms + existing + dense_terms:
                weights[column, term] = dynamics.weights.get((column, term), 0.0)
        dynamics = replace(dynamics, weights=weights).restrict_to(self._required_columns)
        gains = _make_initial_gains(dynamics) | dynamics.observer_gains
        return replace(dynamics, observer_gains=gains)

    def _evaluate_factors(
        self, values: dict[Variable, FloatArray], rows: NDArray[np.intp]
    ) -> tuple[dict[Factor, FloatArray], list[Factor]]:
        """Return each candidate factor's values at `rows`, and the factors allowed in products.

        Cumulative state channels are skipped.
        """
        factor_values, product_factors = {}, []
        evaluate_elementwise = np.frompyfunc(evaluate_basis, 3, 1)
        taps = {
            Variable(COMMAND, axis, lag): series
            for lag in range(MAX_TAP_COUNT)
            for axis, series in enumerate(stack_lagged(self._commands, lag).T)
        }
        for variable, series in (values | taps).items():
            if variable.role == STATE and self._is_cumulative[variable.column]:
                continue
            # A command has nonlinear terms only in the two taps at its delay.
            allows_nonlinear = (
                variable.role != COMMAND or 0 <= variable.lag - self.delays[variable.column] < 2
            )
            for factor in self._list_factors(variable)[: None if allows_nonlinear else 1]:
                result = evaluate_elementwise(factor.basis, series[rows], factor.parameter)
                factor_values[factor] = np.array(result, float)
                if allows_nonlinear and factor.basis not in (DRAG, FRICTION):
                    product_factors.append(factor)
        return factor_values, product_factors

    def _list_factors(self, variable: Variable) -> list[Factor]:
        """Return the variable's linear factor, then any sinusoid, friction and drag factors."""
        by_role = {STATE: self._states, HIDDEN: self._changes, COMMAND: self._commands}
        series = np.concatenate([rows[:, variable.column] for rows in by_role[variable.role]])
        mean, deviation = float(series.mean()), float(series.std())
        factors = [Factor(variable, LINEAR, mean if abs(mean) > 5 * deviation else 0.0)]
        period = self._period[variable.column] if variable.role == STATE else 0.0
        if variable.role == STATE and (period or variable.column in self._angle_columns):
            radians = float(2 * np.pi / period) if period else 1.0
            factors += [Factor(variable, SINE, radians), Factor(variable, COSINE, radians)]
        if not period and series.min() < 0 < series.max():
            factors += [Factor(variable, FRICTION, width * deviation) for width in FRICTION_WIDTHS]
            factors.append(Factor(variable, DRAG))
        return factors

    def _is_plausible_angle(self, column: int) -> bool:
        """Return whether a column's range suits radians, and it is no other column's velocity."""
        series = stack_lagged(self._states, 0)[:, column]
        # Summed over a few samples, changes stand out from sensor noise.
        summed_states, summed_changes = (
            np.sum([stack_lagged(rows, lag) for lag in range(8)], axis=0)
            for rows in (self._states, self._changes)
        )
        other_changes = summed_changes[:, [other for other in self._columns if other != column]]
        residuals = fit_regression(summed_states[:, [column]], other_changes).residuals
        is_velocity = (residuals.var(axis=0) < 0.25 * other_changes.var(axis=0)).any()
        return bool(0.5 < np.ptp(series) < 4 * np.pi and not is_velocity)


def _has_long_command_response(dynamics: Dynamics) -> bool:
    """Return whether a command acts over more samples than a delay alone would explain."""
    taps = {factor.variable for factor in dynamics.factors if factor.variable.role == COMMAND}
    return max(Counter(tap.column for tap in taps).values(), default=0) > MAX_DELAY_TAP_COUNT


def _make_initial_gains(dynamics: Dynamics) -> dict[tuple[Variable, int], float]:
    """Return observer gains of 1 from each measurement, and 0 between linearly coupled states."""
    gains = {}
    for column, term in dynamics.weights:
        for factor in term:
            if is_linear(term) and (state := factor.variable).role != COMMAND:
                gains[state, column] = gains[Variable(STATE, column), state.column] = 0.0
    return gains | {(state, state.column): 1.0 for state in dynamics.states}
