"""Trains RAC on exploration runs, and calibrates its threshold."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ood_monitor.model.veto import RacComponent
from ood_monitor.model.veto.reach_back_parameters import MAX_CHANNEL_COUNT
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto.chunks import (
    MAX_ROW_COUNT,
    TARGET_CHUNK_LENGTH,
    WARM_UP_ROW_COUNT,
    take_leading_chunks,
)
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.training.veto.general.rollout_evaluator import RolloutEvaluator, RolloutSummary
from ood_monitor.training.veto.healthy_replay import measure_replacements, replay_commands
from ood_monitor.training.veto.precedence import fit_action_head
from ood_monitor.training.veto.regression import fit_autoregression
from ood_monitor.veto.rac import RacVeto, StateFeatures

RECORD_FAILURES_ADVICE = (
    "record runs of random commands that each end at the failure to avoid, in simulation if "
    "need be, and pass them with --exploration"
)
# The candidates, from the most permissive to the strictest.
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.35, 0.4, 0.45)
# Rollouts are short and robots run for hours, so go this far past the first threshold to pass.
THRESHOLD_SAFETY_STEPS = 2
# One failure in this many is held out, up to a count that bounds the time to replay them.
HELD_OUT_FAILURE_STRIDE = 4
MAX_HELD_OUT_FAILURE_COUNT = 100
# With fewer, under ten would be held out.
MIN_FAILURE_COUNT = 40
# Bounds the memory and the time that training takes.
MAX_TRANSITION_COUNT = 1_000_000
# A robot has inertia: after one sample, a command has changed its speed but hardly its position.
LOOKAHEAD_SAMPLES = 4
# Without rollouts: the fraction of held-out failures to catch, and of healthy states to pass.
MIN_SUCCESS_FRACTION = 0.95


def train_rac(
    profile: Profile,
    healthy: Sequence[Samples],
    exploration: Sequence[Samples],
    evaluator: RolloutEvaluator | None,
) -> RacComponent:
    """Return RAC with a calibrated threshold; raise UnsupportedVetoError if it doesn't protect.

    `evaluator` simulates the robot, if the healthy runs gave a model of it.
    """
    segments = [
        segment for run in exploration for segment in run.split_segments() if len(segment) > 2
    ]
    episodes = take_leading_chunks(segments, MAX_TRANSITION_COUNT)
    failures = _find_failure_indices(profile, episodes)
    if len(failures) < MIN_FAILURE_COUNT:
        raise UnsupportedVetoError(
            f"it needs {MIN_FAILURE_COUNT} failures, and the exploration runs hold "
            f"{len(failures)}; {RECORD_FAILURES_ADVICE}"
        )
    held_out = set(failures[::HELD_OUT_FAILURE_STRIDE][:MAX_HELD_OUT_FAILURE_COUNT])
    training = [episode for index, episode in enumerate(episodes) if index not in held_out]
    component, rollout_kind = _calibrate_threshold(
        fit_rac(profile, training), profile, healthy, episodes, evaluator
    )
    caught_count = sum(
        _is_failure_caught(component, episodes[index], profile) for index in held_out
    )
    caught = f"{caught_count} of {len(held_out)} held-out failures"
    if not rollout_kind and caught_count < MIN_SUCCESS_FRACTION * len(held_out):
        raise UnsupportedVetoError(f"it caught only {caught}; {RECORD_FAILURES_ADVICE}")
    protection = f"stepped in before {caught}"
    if rollout_kind:
        protection = (
            f"kept a held-out model within its limits in {rollout_kind} rollouts, {protection}"
        )
    fraction, cause = measure_replacements(RacVeto(component, profile), healthy, profile)
    return replace(
        component,
        replaced_fraction=fraction,
        replacement_cause=cause,
        holds_limits=rollout_kind == "adversarial",
        protection=protection,
    )


def fit_rac(profile: Profile, episodes: Sequence[Samples]) -> RacComponent:
    """Return RAC fitted to exploration episodes, with an uncalibrated threshold of 0."""
    compute_features = StateFeatures(profile)
    delay_samples = _estimate_delay(compute_features, episodes)
    states = [compute_features(episode.state) for episode in episodes]
    commands = [episode.applied[1:] for episode in episodes]
    layers = fit_action_head(states, commands, delay=delay_samples, lookahead=LOOKAHEAD_SAMPLES)
    applied = np.concatenate(commands)
    return RacComponent(
        threshold=0.0,
        delay_samples=delay_samples,
        explored_range=np.array([applied.min(axis=0), applied.max(axis=0)]),
        first_weights=layers["first_weights"],
        first_bias=layers["first_bias"],
        second_weights=layers["second_weights"],
        second_bias=layers["second_bias"],
        last_weights=layers["last_weights"],
        last_bias=layers["last_bias"],
    )


def _estimate_delay(compute_features: StateFeatures, episodes: Sequence[Samples]) -> int:
    """Return the shortest delay of any command axis in samples; 0 if the episodes are too short."""
    usable = [episode for episode in episodes if len(episode) > 2 * WARM_UP_ROW_COUNT]
    usable = take_leading_chunks(usable, MAX_ROW_COUNT)
    if not usable:
        return 0
    states = [compute_features(episode.state)[:, :MAX_CHANNEL_COUNT] for episode in usable]
    period = np.zeros(states[0].shape[1])
    _, delays = fit_autoregression(states, [episode.applied for episode in usable], period)
    return min(delays)


def _find_failure_indices(profile: Profile, episodes: Sequence[Samples]) -> list[int]:
    """Return the indices of the episodes that end in failure.

    All do except the longest, which were truncated, unless they left the state's limits.
    """
    low = [-np.inf if channel.min is None else channel.min for channel in profile.state.values()]
    high = [np.inf if channel.max is None else channel.max for channel in profile.state.values()]
    max_length = max(map(len, episodes), default=0)
    return [
        index
        for index, episode in enumerate(episodes)
        if len(episode) < max_length or ((episode.state < low) | (episode.state > high)).any()
    ]


def _calibrate_threshold(
    fitted: RacComponent,
    profile: Profile,
    healthy: Sequence[Samples],
    episodes: Sequence[Samples],
    evaluator: RolloutEvaluator | None,
) -> tuple[RacComponent, str]:
    """Return `fitted` with a threshold, and the kind of rollout that validated it, or else ""."""
    candidates = [replace(fitted, threshold=threshold) for threshold in THRESHOLDS]
    if evaluator is None or evaluator.run_random(None, episodes).keeps_clearance():
        # The authors' advice: lower it from one half until healthy states have a safe command.
        for candidate in reversed(candidates):
            results = replay_commands(RacVeto(candidate, profile), healthy, profile)
            if np.mean([result.safe for result in results]) >= MIN_SUCCESS_FRACTION:
                return candidate, ""
        raise UnsupportedVetoError(
            f"it finds no reversible command in healthy states; {RECORD_FAILURES_ADVICE}"
        )
    runners: dict[str, Callable[[RacVeto, int], RolloutSummary]] = {
        "adversarial": evaluator.run_adversarial,
        "random": lambda veto, seed: evaluator.run_random(veto, episodes, seed),
    }
    for rollout_kind, run_rollouts in runners.items():
        for index, candidate in enumerate(candidates):
            stricter = candidates[min(index + THRESHOLD_SAFETY_STEPS, len(candidates) - 1)]
            if (
                run_rollouts(RacVeto(candidate, profile), 0).keeps_clearance()
                and run_rollouts(RacVeto(stricter, profile), 1).keeps_clearance()
            ):
                return stricter, rollout_kind
    raise UnsupportedVetoError(
        f"at no threshold did it keep a held-out model within its limits; {RECORD_FAILURES_ADVICE}"
    )


def _is_failure_caught(component: RacComponent, failure: Samples, profile: Profile) -> bool:
    """Return whether RAC would have replaced one of the episode's commands by a reversible one."""
    veto, ending = RacVeto(component, profile), failure[-TARGET_CHUNK_LENGTH:]
    results = replay_commands(veto, [ending], profile, warm_up_rows=0)
    return any(result.vetoed and result.safe for result in results)
