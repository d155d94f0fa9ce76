"""The general model in the form that training edits: each channel's change as a sum of terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import (
    DRAG,
    FRICTION,
    LINEAR,
    MEMBER_COUNT,
    ReachBackParameters,
)
from ood_monitor.model.veto.records import fill_prefix
from ood_monitor.signals.samples import FloatArray
from ood_monitor.veto.reach_back.context import ReachBackContext, make_context

# The roles of a variable.
STATE, HIDDEN, COMMAND = range(3)
# An estimate stays within this many standard deviations of noise from its measurement.
MAX_ESTIMATE_DEVIATIONS = 3.0


class Variable(NamedTuple):
    """By `role`: a state column, its latest change, or a command axis `lag` samples ago."""

    role: int
    column: int
    lag: int = 0


class Factor(NamedTuple):
    """A basis function of one variable; see `evaluate_basis` for the meaning of `parameter`."""

    variable: Variable
    basis: int = LINEAR
    parameter: float = 0.0


# A product of factors. The empty one is the constant 1.
Term = tuple[Factor, ...]


def is_linear(term: Term) -> bool:
    """Return whether the term is the constant or a single linear factor."""
    return len(term) <= 1 and all(factor.basis == LINEAR for factor in term)


def compute_complexity(term: Term) -> int:
    """Return a term's complexity: for each factor, 1 if linear, 2 if a sinusoid, and else 3.

    Among terms that fit equally well, the simplest is the likeliest to hold beyond the data.
    """
    return sum(1 + (factor.basis != LINEAR) + (factor.basis in (DRAG, FRICTION)) for factor in term)


@dataclass(frozen=True)
class Dynamics:
    """A one-step model of some of the state's columns, with its observer."""

    # The state column of each modeled channel.
    columns: list[int]
    command_count: int
    # These three have a value for every state column. `noise` is a prediction's standard error.
    period: FloatArray
    wrap_center: FloatArray
    noise: FloatArray
    # Keyed by the column that changes, and the term.
    weights: dict[tuple[int, Term], float]
    # Keyed by the state that is corrected, and the column whose prediction error corrects it.
    observer_gains: dict[tuple[Variable, int], float]

    @property
    def factors(self) -> list[Factor]:
        """The distinct factors of all terms, sorted."""
        return sorted({factor for _, term in self.weights for factor in term})

    @property
    def states(self) -> list[Variable]:
        """The modeled channels, and then the hidden states that some term uses."""
        hidden = {factor.variable for factor in self.factors if factor.variable.role == HIDDEN}
        return [*(Variable(STATE, column) for column in self.columns), *sorted(hidden)]

    @property
    def variables(self) -> list[Variable]:
        """The states, and then the command history from newest to oldest."""
        tap_count = 1 + max((factor.variable.lag for factor in self.factors), default=0)
        return self.states + [
            Variable(COMMAND, axis, lag)
            for lag in range(tap_count)
            for axis in range(self.command_count)
        ]

    @property
    def newest_command_slice(self) -> slice:
        """The indices of the newest command among `variables`."""
        return slice(len(self.states), len(self.states) + self.command_count)

    @property
    def parameter_vector(self) -> FloatArray:
        """The weights, followed by the observer gains."""
        return np.array([*self.weights.values(), *self.observer_gains.values()])

    def with_parameter_vector(self, values: FloatArray) -> Dynamics:
        """Return a copy whose weights and observer gains are `values`, in that order."""
        weights, gains = np.split(values, [len(self.weights)])
        return replace(
            self,
            weights=dict(zip(self.weights, weights.tolist(), strict=True)),
            observer_gains=dict(zip(self.observer_gains, gains.tolist(), strict=True)),
        )

    def restrict_to(self, columns: set[int]) -> Dynamics:
        """Return a copy that models only these state columns, and those that they depend on."""
        while True:
            dependencies = {
                factor.variable.column
                for column, term in self.weights
                if column in columns
                for factor in term
                if factor.variable.role != COMMAND
            }
            if dependencies <= columns:
                break
            columns = columns | dependencies
        weights = {key: self.weights[key] for key in sorted(self.weights) if key[0] in columns}
        restricted = replace(self, columns=sorted(columns), weights=weights)
        states = restricted.states
        gains = {
            (state, column): gain
            for (state, column), gain in self.observer_gains.items()
            if state in states and column in columns
        }
        return replace(restricted, observer_gains=gains)

    def make_context(self) -> ReachBackContext:
        """Return a kernel context with these dynamics in every ensemble member, and no limits."""
        context, states, columns = make_context(), self.states, self.columns
        parameters = context.parameters
        parameters.channel_count, parameters.state_count = len(columns), len(states)
        parameters.command_count = self.command_count
        parameters.variable_count = len(self.variables)
        hidden_sources = [columns.index(state.column) for state in states[len(columns) :]]
        fill_prefix(parameters.state_source, [*columns, *hidden_sources])
        fill_prefix(parameters.period, self.period[columns])
        fill_prefix(parameters.wrap_center, self.wrap_center[columns])
        fill_prefix(parameters.max_estimate_offset, MAX_ESTIMATE_DEVIATIONS * self.noise[columns])
        observer_gain = parameters.observer_gain
        for (state, column), gain in self.observer_gains.items():
            observer_gain[states.index(state), columns.index(column)] = gain
        self._write_terms(parameters)
        return context

    def _write_terms(self, parameters: ReachBackParameters) -> None:
        """Set the nodes, terms and weights in `parameters`. Terms share their common prefixes."""
        variables, factors = self.variables, self.factors
        nodes: dict[Term, int] = {(): 0}
        operands = [(0, 0)]
        for factor in factors:
            nodes[(factor,)] = len(operands)
            operands.append((variables.index(factor.variable), factor.basis))
        for _, term in self.weights:
            for length in range(2, len(term) + 1):
                if term[:length] not in nodes:
                    nodes[term[:length]] = len(operands)
                    operands.append((nodes[term[: length - 1]], nodes[term[length - 1 : length]]))
        parameters.factor_count, parameters.node_count = 1 + len(factors), len(nodes)
        fill_prefix(parameters.left_operand, [left for left, _ in operands])
        fill_prefix(parameters.right_operand, [right for _, right in operands])
        fill_prefix(parameters.basis_parameter, [0.0, *(factor.parameter for factor in factors)])
        term_channels = [self.columns.index(column) for column, _ in self.weights]
        first_terms = np.searchsorted(term_channels, np.arange(len(self.columns) + 1))
        fill_prefix(parameters.first_term, first_terms)
        fill_prefix(parameters.term_node, [nodes[term] for _, term in self.weights])
        fill_prefix(parameters.term_weights, [list(self.weights.values())] * (1 + MEMBER_COUNT))
