"""Fits the general model to healthy runs, and checks that the data supports it."""

from collections.abc import Sequence

import numpy as np

from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.model.veto.reach_back_parameters import MEMBER_COUNT
from ood_monitor.model.veto.records import fill_prefix
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.signals.sources import is_stopped_by_silence
from ood_monitor.training.veto.chunks import (
    MIN_CHUNK_COUNT,
    MIN_CHUNK_LENGTH,
    compute_command_range,
    split_held_out,
    stack_lagged,
)
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.training.veto.general.identification import SystemIdentifier
from ood_monitor.training.veto.general.recovery import StopRecovery
from ood_monitor.training.veto.general.refinement import refine_dynamics, run_observer
from ood_monitor.training.veto.general.rollout_evaluator import RolloutEvaluator
from ood_monitor.training.veto.general.trusted_ranges import compute_trusted_ranges
from ood_monitor.training.veto.limits import StateLimits
from ood_monitor.training.veto.prediction_errors import measure_prediction_errors
from ood_monitor.training.veto.regression import fit_regression
from ood_monitor.training.veto.search_budget import compute_max_search_steps
from ood_monitor.veto.reach_back.context import set_command_limits
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction

RECORD_MOTION_ADVICE = (
    "record a few minutes of the robot moving through its range, with random noise of about a "
    "tenth of each command's range added to the commands"
)
# As a clearance: the reserve to keep where the healthy robot leaves enough space for it.
DEFAULT_RESERVE = 0.3
# The held-out states that policies are compared at, which bounds the time of that comparison.
MAX_VISITED_COUNT = 500
# The ensemble is compared at one in this many of those states.
AGREEMENT_STRIDE = 25
# A command's effect is unknown if its deviation among the members exceeds this fraction of it.
MAX_DISAGREEMENT_FRACTION = 0.25


class DynamicsFit:
    """The general model of two thirds of the healthy chunks, and an `evaluator` from the rest.

    `visited` has held-out estimates, (rows, variables), and `visited_commands` the command that
    followed each. `unguarded` is the result of adversarial rollouts without a veto.
    """

    def __init__(
        self,
        profile: Profile,
        chunks: Sequence[Samples],
        channel_models: Sequence[CommandChannelModel],
    ) -> None:
        _check_excitation(profile, chunks)
        self.profile, self.limits = profile, StateLimits(profile, chunks)
        training, self.held_out = split_held_out(chunks)
        identifier = SystemIdentifier(
            profile, training, self.limits.limited_columns, self.limits.wrap_center
        )
        self.dynamics, self.delays = identifier.fit_dynamics(), identifier.delays
        self.context = self.dynamics.make_context()
        self._fit_ensemble(training, identifier.min_noise)
        parameters = self.context.parameters
        parameters.horizon_steps = horizon_steps = int(np.clip(4 * profile.rate, 400, 2000))
        parameters.max_search_steps = compute_max_search_steps(parameters, profile.rate)
        low, high = compute_command_range(profile, training)
        fill_prefix(parameters.recorded_low, low)
        fill_prefix(parameters.recorded_high, high)
        set_command_limits(self.context, profile)
        self.trusted_ranges = compute_trusted_ranges(self.dynamics, self.limits)
        self.set_reserves(DEFAULT_RESERVE)
        self.stop_recovery = _find_stop_recovery(profile, channel_models)

        estimates = stack_lagged(run_observer(self.dynamics, self.held_out).estimates, 1)
        commands = stack_lagged([chunk.applied for chunk in self.held_out], 0)
        stride = len(estimates) // MAX_VISITED_COUNT + 1
        self.visited, self.visited_commands = estimates[::stride], commands[::stride].copy()
        self._check_ensemble_agreement(low, high)

        # Its terms are selected anew: with the veto's, it would share its errors far from the data.
        plant = SystemIdentifier(
            profile, self.held_out, set(self.dynamics.columns), self.limits.wrap_center
        ).fit_dynamics()
        self.evaluator = RolloutEvaluator(plant, self.held_out, self.limits, profile, horizon_steps)
        self.unguarded = self.evaluator.run_adversarial(None)
        if self.unguarded.min_clearance.min() >= 0:
            raise UnsupportedVetoError(
                "in the learned dynamics no commands reach the limits, so there is no protection "
                f"to show; check the limits of state and commands, or {RECORD_MOTION_ADVICE}"
            )

    def set_reserves(self, fractions: FloatArray | float) -> None:
        """Set each region's reserve in the context to this fraction of its distance from home."""
        reserves = fractions * self.limits.home_distances
        self.limits.write_parameters(
            self.context.parameters, self.dynamics.columns, reserves, self.trusted_ranges
        )

    def measure_errors(self, step_count: int) -> FloatArray:
        """Return each state column's largest held-out error in predicting `step_count` samples."""
        return measure_prediction_errors(self.context, self.held_out, step_count).overall

    def _fit_ensemble(self, chunks: Sequence[Samples], min_noise: FloatArray) -> None:
        """Refit the weights of each ensemble member in the context to its own part of `chunks`."""
        for member in range(MEMBER_COUNT):
            own_chunks = chunks[member::MEMBER_COUNT]
            refitted = refine_dynamics(self.dynamics, own_chunks, min_noise, max_iterations=2)
            weights = list(refitted.weights.values())
            fill_prefix(self.context.parameters.term_weights[1 + member], weights)

    def _check_ensemble_agreement(self, low: FloatArray, high: FloatArray) -> None:
        """Raise UnsupportedVetoError unless the members agree on each command's effect."""
        workspace, columns = self.context.workspace, self.dynamics.columns
        states, commands = (
            self.visited[::AGREEMENT_STRIDE],
            self.visited_commands[::AGREEMENT_STRIDE],
        )
        responses = np.zeros((MEMBER_COUNT, 2, len(low), len(states), len(columns)))
        for index in np.ndindex(responses.shape[:-1]):
            member, extreme, axis, row = index
            command = commands[row].copy()
            command[axis] = (low, high)[extreme][axis]
            fill_prefix(workspace.estimate, states[row])
            start_prediction(self.context, command)
            for _ in range(max(self.delays) + 2):
                advance_prediction(self.context, 1 + member)
            responses[index] = workspace.predicted[: len(columns)] / self.dynamics.noise[columns]
        effects = (responses[:, 1] - responses[:, 0]).reshape(MEMBER_COUNT, len(low), -1)
        disagreement = np.linalg.norm(effects.std(axis=0), axis=1)
        effect_size = np.linalg.norm(effects.mean(axis=0), axis=1)
        if not effect_size.any():
            raise UnsupportedVetoError(
                f"no command has a clear effect on the limits; {RECORD_MOTION_ADVICE}"
            )
        names = np.array(list(self.profile.command))
        if (uncertain := names[disagreement > MAX_DISAGREEMENT_FRACTION * effect_size]).size:
            raise UnsupportedVetoError(
                f"the data is unclear on the effect of {', '.join(uncertain)}; "
                f"{RECORD_MOTION_ADVICE}"
            )


def _find_stop_recovery(
    profile: Profile, channel_models: Sequence[CommandChannelModel]
) -> StopRecovery | None:
    """Return how to stop a robot that is commanded by speeds or positions; None for any other."""
    kinds, contingency = [model.kind for model in channel_models], profile.guard.fallback
    stops_at_zero = "velocity" in kinds and (contingency is None or contingency.kind == "stop")
    if "other" in kinds and not stops_at_zero:
        return None
    holds_position = [kind == "position" and not stops_at_zero for kind in kinds]
    return StopRecovery(holds_position, keeps_path=is_stopped_by_silence(profile))


def _check_excitation(profile: Profile, chunks: Sequence[Samples]) -> None:
    """Raise UnsupportedVetoError for too few chunks, or a command linear in the past state."""
    if len(chunks) < MIN_CHUNK_COUNT:
        raise UnsupportedVetoError(
            f"it needs {MIN_CHUNK_COUNT} segments of {MIN_CHUNK_LENGTH} consecutive samples, and "
            f"the runs hold {len(chunks)}; {RECORD_MOTION_ADVICE}"
        )
    commands = stack_lagged([chunk.applied for chunk in chunks], 0)
    states = [chunk.state for chunk in chunks]
    # Each lag is tried alone: two consecutive states would reveal the command between them.
    fits = [fit_regression(stack_lagged(states, lag), commands) for lag in (1, 2)]
    unexplained = np.min([fit.residuals.std(axis=0) for fit in fits], axis=0)
    low, high = compute_command_range(profile, chunks)
    for axis, (name, channel) in enumerate(profile.command.items()):
        is_fixed = channel.min is not None and channel.min == channel.max
        if not is_fixed and unexplained[axis] <= 1e-3 * (high[axis] - low[axis]) + 1e-12:
            raise UnsupportedVetoError(
                f"{name} has no variation that the state doesn't explain, so its effect can't be "
                f"learned; {RECORD_MOTION_ADVICE}, or if it is unused set its min equal to its max"
            )
