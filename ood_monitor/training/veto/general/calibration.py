"""Selects the general model's recovery policy and reserves, by rollouts against adversaries."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import count
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ood_monitor.model.veto import ReachBackComponent
from ood_monitor.model.veto.reach_back_parameters import ReachBackParameters
from ood_monitor.model.veto.records import fill_prefix, make_record
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.training.veto.general.dynamics_fit import (
    DEFAULT_RESERVE,
    RECORD_MOTION_ADVICE,
    DynamicsFit,
)
from ood_monitor.training.veto.general.recovery import RecoveryPolicy, design_recovery_policies
from ood_monitor.training.veto.healthy_replay import measure_replacements
from ood_monitor.veto.reach_back import ReachBackVeto
from ood_monitor.veto.reach_back.clearance import update_clearance
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction
from ood_monitor.veto.reach_back.recovery import simulate_recovery

# The range of a reserve, as a clearance. A larger one would leave the robot too little space.
MIN_RESERVE = 0.05
MAX_RESERVE = 0.7
# Calibrating a policy is slow, so only this many of each family are tried, until this many pass.
MAX_FAMILY_POLICY_COUNT = 2
MAX_PASSING_POLICY_COUNT = 2
# Policies that replace less than this fraction of healthy commands count as equally good.
NEGLIGIBLE_REPLACED_FRACTION = 0.005
# The time over which prediction errors accumulate. Feedback corrects them sooner than a stop does.
FEEDBACK_ERROR_SECONDS = 0.2
STOP_ERROR_SECONDS = 1.0


class _ScoredPolicy(NamedTuple):
    """A policy, its `cost`, and the clearance that it keeps after the riskiest healthy commands."""

    cost: float
    healthy_clearance: float
    policy: RecoveryPolicy


def calibrate_reach_back(fit: DynamicsFit) -> ReachBackComponent:
    """Return reach-back with the policy and reserves that protect and replace the fewest commands.

    Overwrites the policy and reserves in `fit.context`. Raises UnsupportedVetoError if no policy
    keeps the held-out model within the limits.
    """
    if fit.stop_recovery:
        # Its policy says which commands are a stop, so that the recorded stops are measured too.
        _design_stop_policy(fit).write_parameters(fit.context.parameters)
    # The held-out model can share the veto's errors, so those on the real robot set a minimum.
    seconds = STOP_ERROR_SECONDS if fit.stop_recovery else FEEDBACK_ERROR_SECONDS
    errors = fit.measure_errors(math.ceil(seconds * fit.profile.rate))
    min_reserves = fit.limits.compute_reserves(errors)
    fit.limits.check_reserves(min_reserves / MAX_RESERVE)
    passing, marginal = [], []
    for _, healthy_clearance, policy in _rank_policies(fit):
        policy.write_parameters(fit.context.parameters)
        # Clearance that the healthy robot doesn't use is spent on safety.
        initial_reserves = np.maximum(
            np.clip(healthy_clearance / 2, MIN_RESERVE, DEFAULT_RESERVE),
            min_reserves / fit.limits.home_distances,
        )
        component, has_margin = _calibrate_reserves(fit, initial_reserves)
        if component and not has_margin:
            marginal.append(component)
        elif component:
            passing.append(component)
            is_negligible = component.replaced_fraction <= NEGLIGIBLE_REPLACED_FRACTION
            if component.mean_reserve == initial_reserves.mean() and is_negligible:
                break
        if len(passing) == MAX_PASSING_POLICY_COUNT:
            break
    if not passing and not marginal:
        raise UnsupportedVetoError(
            "no recovery policy kept a held-out model within the limits; check that the commands "
            "can stop the robot in time and that the state holds what they act on, or "
            f"{RECORD_MOTION_ADVICE}"
        )
    best = min(
        passing or marginal,
        key=lambda component: (
            max(component.replaced_fraction, NEGLIGIBLE_REPLACED_FRACTION),
            component.mean_reserve,
        ),
    )
    return replace(best, notes=_describe_trusted_ranges(fit))


def _design_stop_policy(fit: DynamicsFit) -> RecoveryPolicy:
    """Return the policy that recovers by `fit.stop_recovery`."""
    policies = design_recovery_policies(fit.dynamics, fit.context, fit.limits, fit.visited)
    return replace(next(policies), stop=fit.stop_recovery)


def _rank_policies(fit: DynamicsFit) -> list[_ScoredPolicy]:
    """Return the recovery policies to try: each family's best, then each one's second best.

    A robot with `fit.stop_recovery` has only that one. Overwrites the reserve and the policy in
    `fit.context`.
    """
    # With all the clearance in reserve, rollouts run until they settle, which exposes divergence.
    fit.context.parameters.reserve = 1.0
    stress_cases = _generate_stress_cases(fit)
    if fit.stop_recovery:
        return [_score_policy(fit, _design_stop_policy(fit), stress_cases)]
    families = defaultdict(list)
    for policy in design_recovery_policies(fit.dynamics, fit.context, fit.limits, fit.visited):
        families[policy.family].append(_score_policy(fit, policy, stress_cases))
    rankings = [sorted(family, key=attrgetter("cost")) for family in families.values()]
    tiers = list(zip(*rankings, strict=False))[:MAX_FAMILY_POLICY_COUNT]
    return [scored for tier in tiers for scored in sorted(tier, key=attrgetter("cost"))]


def _score_policy(
    fit: DynamicsFit, policy: RecoveryPolicy, stress_cases: list[tuple[FloatArray, FloatArray]]
) -> _ScoredPolicy:
    """Write `policy` to `fit.context`, and return its cost from simulated recoveries.

    The cost falls with the clearance kept from healthy states and from `stress_cases`, and rises
    slightly with the number of steps simulated.
    """
    context = fit.context
    policy.write_parameters(context.parameters)
    context.parameters.settling_steps = context.parameters.horizon_steps
    context.workspace.search_step_count = 1
    healthy_cases = zip(fit.visited, fit.visited_commands, strict=True)
    clearances = [_simulate_recovery_from(context, *case) for case in healthy_cases]
    healthy_clearance = float(np.quantile(clearances, 0.002))
    clearances += [_simulate_recovery_from(context, *case) for case in stress_cases]
    merit = np.clip(clearances, 0, MAX_RESERVE).mean() + healthy_clearance
    # Among near equals, one that settles sooner makes decisions faster.
    merit -= 0.003 * np.log(context.workspace.search_step_count)
    return _ScoredPolicy(-merit, healthy_clearance, policy)


def _generate_stress_cases(fit: DynamicsFit) -> list[tuple[FloatArray, FloatArray]]:
    """Return (variables, command) pairs that are reached by holding extreme commands for a while.

    Healthy states alone hardly test a policy.
    """
    context, random, cases = fit.context, np.random.default_rng(0), []
    limits, workspace = context.command_limits, context.workspace
    for variables in fit.visited[::3]:
        command = np.where(random.random(len(limits.low)) < 0.5, limits.low, limits.high)
        fill_prefix(workspace.estimate, variables)
        start_prediction(context, command)
        for _ in range(int((context.parameters.horizon_steps / 8) ** random.random())):
            advance_prediction(context, 0)
            if update_clearance(context) < DEFAULT_RESERVE:
                break
        cases.append((workspace.predicted[: len(variables)].copy(), command))
    return cases


def _simulate_recovery_from(
    context: ReachBackContext, variables: FloatArray, command: FloatArray
) -> float:
    """Return the lowest clearance in `command` and its recovery, from the state `variables`.

    Overwrites the context's estimate.
    """
    context.workspace.estimate[: len(variables)] = variables
    return simulate_recovery(context, command, 0.0, -math.inf)


def _calibrate_reserves(
    fit: DynamicsFit, reserves: FloatArray
) -> tuple[ReachBackComponent | None, bool]:
    """Increase `reserves` until adversarial rollouts leave a third of each unused.

    Returns the veto, and whether that was reached. If not, the veto has the largest reserves at
    which no limit was crossed, or is None. Overwrites the reserves in `fit.context`.
    """
    protective = None
    for seed in count():
        fit.set_reserves(reserves)
        component = ReachBackComponent(
            parameters=make_record(ReachBackParameters, fit.context.parameters),
            reserves=fit.limits.label_reserves(reserves * fit.limits.home_distances),
            mean_reserve=float(reserves.mean()),
            delay_samples=max(fit.delays),
        )
        summary = fit.evaluator.run_adversarial(ReachBackVeto(component, fit.profile), seed)
        if summary.keeps_clearance():
            veto = ReachBackVeto(component, fit.profile)
            fraction, cause = measure_replacements(veto, fit.held_out, fit.profile)
            protection = (
                f"kept a held-out model within its limits in {summary.safe_episode_count} of "
                f"{summary.episode_count} adversarial rollouts (without a veto, "
                f"{fit.unguarded.safe_episode_count} of {fit.unguarded.episode_count})"
            )
            protective = replace(
                component,
                replaced_fraction=fraction,
                replacement_cause=cause,
                holds_limits=True,
                protection=protection,
            )
        required, clearance = reserves / 3, summary.min_clearance
        has_margin = summary.keeps_clearance(required)
        # If no limit fell short, then too few episodes ran, and every reserve is raised.
        needs_increase = (clearance < required) | (clearance >= required).all()
        if has_margin or (reserves[needs_increase] >= MAX_RESERVE).all():
            break
        increased = np.clip(1.6 * (reserves - clearance), 1.5 * reserves, 3 * reserves)
        reserves = np.where(needs_increase, np.minimum(increased, MAX_RESERVE), reserves)
    return protective, has_margin


def _describe_trusted_ranges(fit: DynamicsFit) -> list[str]:
    """Return a note for the user on the limits that training added, or no note if it added none."""
    names = list(fit.profile.state)
    ranges = ", ".join(
        f"{names[column]} {low:.3g} to {high:.3g}"
        for column, (low, high) in fit.trusted_ranges.items()
    )
    note = f"Its model is trusted only near the data, so it also holds the robot to: {ranges}."
    return [note] if ranges else []
