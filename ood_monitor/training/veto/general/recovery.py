"""Designs recovery policies by LQR on the model, linearized at an equilibrium near home."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import ReachBackParameters
from ood_monitor.model.veto.records import fill_prefix
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.general.dynamics import Dynamics
from ood_monitor.training.veto.general.refinement import compute_jacobian
from ood_monitor.training.veto.limits import StateLimits
from ood_monitor.veto.reach_back.context import ReachBackContext


class CostWeights(NamedTuple):
    """LQR weights relative to a full command's 1, and the fraction of the horizon to plan over.

    `distance` is on the clearance lost from home, and `speed` on its change in one sample.
    """

    distance: float
    speed: float
    horizon_fraction: float


# Those that ignore distance only brake, which is right when the way home crosses a zone. The first
# sends the equilibrium command whatever the state, which suits a base that may have any heading.
CANDIDATE_WEIGHTS = [
    CostWeights(distance=0.0, speed=0.0, horizon_fraction=0.0),
    *(
        CostWeights(distance=0.0, speed=speed**2, horizon_fraction=fraction)
        for fraction in (0.05, 1.0)
        for speed in (30.0, 100.0, 300.0, 2000.0)
    ),
    *(CostWeights(distance, speed=1e2, horizon_fraction=1.0) for distance in (0.1, 1.0, 10.0)),
    *(CostWeights(distance, speed=1e4, horizon_fraction=1.0) for distance in (1.0, 10.0, 100.0)),
]
# A rollout that hasn't settled lasts at least this long, however fast the linearization is.
MIN_SETTLING_STEPS = 20


class StopRecovery(NamedTuple):
    """Recovery by a command to stop: zero on each axis, or the latest one if `holds_position`."""

    holds_position: list[bool]
    keeps_path: bool


@dataclass(frozen=True)
class RecoveryPolicy:
    """A linear feedback policy. `ReachBackParameters` documents the fields of the same names."""

    # "homing" if it returns the robot home, or "braking" if it only stops it.
    family: str
    recovery_gain: FloatArray
    recovery_bias: FloatArray
    is_effective: list[bool]
    settling_steps: int
    coast_gain: FloatArray
    # If set, this takes the place of the feedback.
    stop: StopRecovery | None = None

    def write_parameters(self, parameters: ReachBackParameters) -> None:
        """Copy this policy's gains, settling time and stop settings into `parameters`."""
        fill_prefix(parameters.recovery_gain, self.recovery_gain)
        fill_prefix(parameters.recovery_bias, self.recovery_bias)
        fill_prefix(parameters.is_effective, self.is_effective)
        fill_prefix(parameters.coast_gain, self.coast_gain)
        parameters.settling_steps = self.settling_steps
        if self.stop:
            parameters.has_constant_recovery = parameters.only_slows = 1
            parameters.recovery_bias[:] = 0.0
            parameters.keeps_path = self.stop.keeps_path
            fill_prefix(parameters.holds_position, self.stop.holds_position)


def design_recovery_policies(
    dynamics: Dynamics, context: ReachBackContext, limits: StateLimits, visited: FloatArray
) -> Iterator[RecoveryPolicy]:
    """Yield an LQR recovery policy for each of `CANDIDATE_WEIGHTS`.

    `visited` has recorded estimates, (rows, variables). Overwrites the context's workspace.
    """
    axis_count, variable_count = dynamics.command_count, len(dynamics.variables)
    newest, horizon_steps = dynamics.newest_command_slice, context.parameters.horizon_steps
    half_span = (context.command_limits.high - context.command_limits.low)[:axis_count] / 2
    equilibrium = _find_equilibrium(dynamics, context, limits, visited, half_span)
    jacobian = _linearize_at(context, equilibrium, newest)
    # The newest command is the input; its copy among the variables carries no state.
    input_matrix, state_matrix = jacobian[:, newest].copy(), jacobian.copy()
    state_matrix[:, newest] = 0.0
    sample_points = visited[:: len(visited) // 12 + 1]
    jacobians = [jacobian, *(_linearize_at(context, point, newest) for point in sample_points)]
    clearance_scale = np.zeros(variable_count)
    clearance_scale[: len(dynamics.columns)] = 1 / limits.column_distances[dynamics.columns]
    identity = np.eye(variable_count, variable_count + axis_count)
    speed_matrix = clearance_scale[:, None] * (np.hstack([state_matrix, input_matrix]) - identity)
    command_cost = 1 / np.maximum(half_span, 1e-9) ** 2
    used_variables = {factor.variable for factor in dynamics.factors}
    is_effective = [
        not used_variables.isdisjoint(dynamics.variables[newest.start + axis :: axis_count])
        for axis in range(axis_count)
    ]
    for weights in CANDIDATE_WEIGHTS:
        cost = weights.speed * speed_matrix.T @ speed_matrix
        cost += np.diag(np.concatenate([weights.distance * clearance_scale**2, command_cost]))
        step_count = int(weights.horizon_fraction * horizon_steps) + variable_count
        gain = _solve_lqr(state_matrix, input_matrix, cost, step_count)
        settling_steps = _compute_settling_steps(
            state_matrix + input_matrix @ gain, input_matrix, clearance_scale, horizon_steps
        )
        coast_gains = [
            _compute_coast_gain(matrix, gain, newest, clearance_scale, settling_steps)
            for matrix in jacobians
        ]
        yield RecoveryPolicy(
            family="homing" if weights.distance else "braking",
            recovery_gain=gain,
            recovery_bias=equilibrium[newest] - gain @ equilibrium,
            is_effective=is_effective,
            settling_steps=max(2 * settling_steps, MIN_SETTLING_STEPS),
            # Away from equilibrium a linearization may diverge although the motion dies out.
            coast_gain=np.maximum(coast_gains[0], np.median(coast_gains, axis=0)),
        )


def _linearize_at(context: ReachBackContext, variables: FloatArray, newest: slice) -> FloatArray:
    """Return the one-step Jacobian at `variables`, whose slice `newest` is the newest command.

    Overwrites the context's estimate and prediction.
    """
    jacobian = np.empty((len(variables), len(variables)))
    context.workspace.estimate[: len(variables)] = variables
    compute_jacobian(context, variables[newest].copy(), jacobian)
    return jacobian


def _find_equilibrium(
    dynamics: Dynamics,
    context: ReachBackContext,
    limits: StateLimits,
    visited: FloatArray,
    half_span: FloatArray,
) -> FloatArray:
    """Return variables near home at which no channel changes, found by Gauss-Newton."""
    channel_count, state_count = len(dynamics.columns), len(dynamics.states)
    axis_count, newest = dynamics.command_count, dynamics.newest_command_slice
    # Maps the unknowns, which are the channels and one command, to variables with it in every tap.
    expansion = np.zeros((len(dynamics.variables), channel_count + axis_count))
    expansion[:channel_count, :channel_count] = np.eye(channel_count)
    tap_count = (len(expansion) - state_count) // axis_count
    expansion[state_count:, channel_count:] = np.tile(np.eye(axis_count), (tap_count, 1))
    home = np.concatenate([limits.home[dynamics.columns], np.median(visited[:, newest], axis=0)])
    deviation = np.concatenate([visited[:, :channel_count].std(axis=0), half_span]) + 1e-12
    change_weight = 1e3 / (dynamics.noise[dynamics.columns] + 0.01 * deviation[:channel_count])
    unknowns = home
    for _ in range(8):
        jacobian = _linearize_at(context, expansion @ unknowns, newest)
        change_jacobian = (jacobian @ expansion - expansion)[:channel_count]
        design = np.vstack([change_weight[:, None] * change_jacobian, np.diag(1 / deviation)])
        change = context.workspace.change[:channel_count]
        residuals = np.concatenate([change_weight * change, (unknowns - home) / deviation])
        unknowns = unknowns - np.linalg.lstsq(design, residuals, rcond=None)[0]
        unknowns = np.clip(unknowns, home - 3 * deviation, home + 3 * deviation)
    return expansion @ unknowns


def _solve_lqr(
    state_matrix: FloatArray, input_matrix: FloatArray, cost: FloatArray, step_count: int
) -> FloatArray:
    """Return the feedback gain, (inputs, states), for a quadratic `cost` on states and inputs.

    The horizon is finite, since uncontrollable modes make the infinite one unsolvable.
    """
    size, transition = len(state_matrix), np.hstack([state_matrix, input_matrix])
    cost_to_go = np.zeros((size, size))
    for _ in range(step_count):
        total = cost + transition.T @ cost_to_go @ transition
        gain = -np.linalg.solve(total[size:, size:], total[size:, :size])
        cost_to_go = total[:size, :size] + total[:size, size:] @ gain
        cost_to_go = np.clip((cost_to_go + cost_to_go.T) / 2, -1e100, 1e100)
    return np.asarray(gain, np.float64)


def _compute_settling_steps(
    closed_loop: FloatArray, input_matrix: FloatArray, clearance_scale: FloatArray, max_steps: int
) -> int:
    """Return the samples after a command impulse until the limited channels slow to 5% of peak."""
    responses = [np.zeros_like(input_matrix), input_matrix]
    for _ in range(max_steps):
        responses.append(np.clip(closed_loop @ responses[-1], -1e12, 1e12))
    speeds = np.abs(np.diff(responses, axis=0))[:, clearance_scale > 0].max(axis=2)
    is_moving = (speeds > 0.05 * speeds.max(axis=0)).any(axis=1)
    return len(is_moving) - int(is_moving[::-1].argmax())


def _compute_coast_gain(
    jacobian: FloatArray,
    gain: FloatArray,
    newest: slice,
    clearance_scale: FloatArray,
    step_count: int,
) -> FloatArray:
    """Return, per variable, the peak clearance that recovery uses after a unit change in it.

    Simulates `step_count` steps of the linear model `jacobian` under the feedback `gain`.
    """
    closed_loop = jacobian.copy()
    closed_loop[:, newest] = 0.0
    closed_loop += jacobian[:, newest] @ gain
    response = np.diag(clearance_scale)[clearance_scale > 0]
    travel, max_travel = np.zeros_like(response), np.zeros_like(response)
    for _ in range(step_count):
        response = np.clip(response @ closed_loop, -1e12, 1e12)
        travel += response
        np.maximum(max_travel, np.abs(travel), out=max_travel)
    return max_travel.max(axis=0)
