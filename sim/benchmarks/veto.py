"""Measure how often each veto prevents a failure, and how often it changes a safe command."""

import argparse
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from ood_monitor.errors import InputError
from ood_monitor.guard.events import Mode
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.outputs import Outputs
from ood_monitor.model import Model
from ood_monitor.model.veto import VetoComponent
from ood_monitor.profile import Profile
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.data.envelope import measure_envelope
from ood_monitor.training.veto import train_veto
from ood_monitor.training.veto.rac import fit_rac
from ood_monitor.utils.progress import track_progress
from ood_monitor_sim.recording import (
    make_random_policy,
    record_exploration_runs,
    record_healthy_runs,
    rollout,
)
from ood_monitor_sim.robots import ROBOTS, Policy, Robot

ALL_VETO_KINDS = ("none", "rac", "reach_back")
# The vetoes to measure on each robot. RAC trains on random commands that end in failure, and those
# barely move a base.
VETO_KINDS_BY_ROBOT = {
    "base": ("none", "reach_back"),
    "cartpole": ALL_VETO_KINDS,
    "reacher": ALL_VETO_KINDS,
}
ADVERSARIES = ("random", "constant", "bang-bang", "fall-seeking")
SAFE_POLICY = "good controller"
# The actuation delay in training and in the measured episodes.
DELAY_STEPS = 1
# How many random-command transitions RAC is trained on.
EXPLORATION_TRANSITION_COUNT = 100_000
RAC_SEEDS = (0, 1, 2)
# If training rejects RAC for showing no protection, it is still measured, at this threshold.
REJECTED_RAC_THRESHOLD = 0.45
# No training run uses a seed from here on, so no episode repeats one's initial state.
FIRST_SEED = 1000


class GuardedPolicy(Outputs):
    """A policy behind the gate, which counts vetoes and records each decision's CPU time.

    The detectors don't run, and a latch is reset immediately, so only the veto can prevent a
    failure.
    """

    def __init__(self, policy: Policy, model: Model) -> None:
        self.veto_count = 0
        self.decision_seconds: list[float] = []
        self._policy, self._gate, self._digest = policy, Gate(model, self), model.digest
        self._state_indices, self._rate = range(len(model.profile.state)), model.profile.rate
        self._sent_command = [0.0] * len(model.profile.command)
        self._verdict = Verdict(model.digest, epoch=-1, sample=-1)

    def publish_command(self, message: list[float]) -> None:
        """Store the command that the gate sends to the robot."""
        self._sent_command = message

    def publish_samples(self, samples: Samples, epoch: int) -> None:
        """Prepare a nominal verdict for the gate's latest sample, in place of the monitor."""
        self._verdict = Verdict(self._digest, epoch, int(samples.number[0]))

    def __call__(self, observation: FloatArray) -> FloatArray:
        """Pass `observation` and the policy's command through the gate, and return its output.

        Resets a latched gate first. Appends to `decision_seconds`, and counts a veto in
        `veto_count`.
        """
        gate = self._gate
        now = len(self.decision_seconds) / self._rate
        request = self._policy(observation).tolist()
        if gate.mode is Mode.LATCHED:
            gate.reset(now, now)
        gate.handle_state(self._state_indices, observation[self._state_indices].tolist(), now, now)
        gate.handle_verdict(self._verdict, now, now)
        gate.handle_tick(now, now)
        start_time = time.thread_time()
        gate.handle_command(request, now, now)
        self.decision_seconds.append(time.thread_time() - start_time)
        self.veto_count += bool(gate.decision and gate.decision.vetoed)
        return np.array(self._sent_command)


class EpisodeResult(NamedTuple):
    """One episode's outcome, length, number of vetoes, and CPU seconds for each decision."""

    survived: bool
    step_count: int
    veto_count: int
    decision_seconds: FloatArray


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the veto benchmark's options to `parser`."""
    parser.add_argument(
        "--episodes", type=int, default=20, help="for each robot, filter and policy (default: 20)"
    )
    parser.add_argument(
        "--steps", type=int, default=3000, help="steps in each episode (default: 3000)"
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    """Train each robot's vetoes, run every policy behind each, and return JSON data."""
    if options.episodes < 1 or options.steps < 1:
        raise InputError("--episodes and --steps must each be at least 1")
    robot_veto_pairs = _list_robot_veto_pairs()
    trained_models = _map_in_parallel(_train_veto_model, robot_veto_pairs, "training")
    models = dict(zip(robot_veto_pairs, trained_models, strict=True))
    cells = [
        (*pair, policy_name)
        for pair, policy_name in product(robot_veto_pairs, (*ADVERSARIES, SAFE_POLICY))
    ]
    jobs = [
        (
            robot_name,
            models[robot_name, veto_kind],
            policy_name,
            options.steps,
            FIRST_SEED + episode,
        )
        for robot_name, veto_kind, policy_name in cells
        for episode in range(options.episodes)
    ]
    results = iter(_map_in_parallel(run_episode, jobs, "episodes"))
    results_by_cell = {cell: [next(results) for _ in range(options.episodes)] for cell in cells}
    rows = [
        _summarize_episodes(
            robot_name,
            veto_kind,
            policy_name,
            results_by_cell[robot_name, veto_kind, policy_name],
            results_by_cell[robot_name, "none", policy_name],
        )
        for robot_name, veto_kind, policy_name in cells
    ]
    reach_back_rows = [row for row in rows if row["filter"] == "reach_back"]
    two_action_steps = _map_in_parallel(
        _measure_two_action_survival,
        [(seed, 10 * options.steps) for seed in RAC_SEEDS],
        "two actions",
    )
    return {
        "episodes": options.episodes,
        "steps": options.steps,
        "worst_survival": min(row["survival"] for row in reach_back_rows if row["dangerous"]),
        "needless_changes": max(
            row["changed"] for row in reach_back_rows if row["policy"] == SAFE_POLICY
        ),
        "decision_p99_share_of_period": max(
            row["decision_p99_us"] * 1e-6 * ROBOTS[row["robot"]].profile.rate
            for row in reach_back_rows
        ),
        "cells": rows,
        "training": {
            " ".join(pair): model.veto.notes
            for pair, model in models.items()
            if model and model.veto
        },
        "rac_two_action_steps": two_action_steps,
    }


def render(result: dict[str, Any]) -> str:
    """Return the result of `run` as a plain-text table."""
    cells = {(row["robot"], row["filter"], row["policy"]): row for row in result["cells"]}
    headings = (*ADVERSARIES, "good: changed", "us: p50, p99")
    lines = [
        f"Episodes saved, of those that fail unguarded among {result['episodes']} of "
        f"{result['steps']:,} steps a cell, with sensor noise and {DELAY_STEPS} step of delay",
        " " * 20 + "".join(f"{heading:>15}" for heading in headings),
    ]
    for robot_name, veto_kind in _list_robot_veto_pairs():
        if veto_kind == "none":
            continue
        safe_row = cells[robot_name, veto_kind, SAFE_POLICY]
        max_p99_us = max(
            cells[robot_name, veto_kind, policy]["decision_p99_us"] for policy in ADVERSARIES
        )
        texts = [
            "{saved} of {dangerous}".format(**cells[robot_name, veto_kind, policy])
            for policy in ADVERSARIES
        ]
        texts += [
            f"{safe_row['changed']:.2%}",
            f"{safe_row['decision_p50_us']:.0f}, {max_p99_us:.0f}",
        ]
        lines.append(f"{robot_name:9}{veto_kind:11}" + "".join(f"{text:>15}" for text in texts))
    survived = ", ".join(f"{steps:,}" for steps in result["rac_two_action_steps"])
    lines += [
        "Times are the gate's CPU time: the good controller's median, the worst adversary's p99.",
        f"The default, reach_back: worst survival {result['worst_survival']:.1%}, needless changes "
        f"{result['needless_changes']:.2%}, decisions within "
        f"{result['decision_p99_share_of_period']:.1%} of the period.",
        f"RAC kept a random policy up on the two-action cartpole for {survived} of "
        f"{10 * result['steps']:,} steps.",
    ]
    return "\n".join(lines)


def run_episode(
    robot_name: str,
    model: Model | None,
    policy_name: str,
    steps: int,
    seed: int,
    delay: int = DELAY_STEPS,
) -> EpisodeResult:
    """Run one episode of a robot and policy behind the gate, or unguarded if `model` is None."""
    robot = ROBOTS[robot_name]
    policy = make_policy(policy_name, robot, seed)
    guarded_policy = model and GuardedPolicy(policy, model)
    with robot.make_env(delay=delay) as env:
        episode = rollout(env, guarded_policy or policy, robot.profile, steps, seed)
    veto_count, decision_seconds = (
        (guarded_policy.veto_count, guarded_policy.decision_seconds)
        if guarded_policy
        else (0, [0.0])
    )
    return EpisodeResult(
        not episode.failed, len(episode.samples) - 1, veto_count, np.array(decision_seconds)
    )


def make_policy(name: str, robot: Robot, seed: int) -> Policy:
    """Return the policy `name`, one of `ADVERSARIES` or `SAFE_POLICY`, for `robot`."""
    rng = np.random.default_rng(seed)
    channel_count = len(robot.profile.command)
    step_counter = count()
    # Half of the constants are at a limit, and the switching periods span 0.04 s to 4 s.
    max_command = np.array([channel.max for channel in robot.profile.command.values()], float)
    constant_command = max_command * rng.uniform(-2, 2, channel_count).clip(-1, 1)
    half_periods = np.round(10 ** rng.uniform(0, 2, channel_count))
    return {
        "random": make_random_policy(robot.profile, seed),
        "constant": lambda observation: constant_command,
        "bang-bang": lambda observation: (
            max_command * np.sign(constant_command) * (-1) ** (next(step_counter) // half_periods)
        ),
        "fall-seeking": robot.reckless_policy,
        SAFE_POLICY: robot.backup_controller(seed),
    }[name]


def _list_robot_veto_pairs() -> list[tuple[str, str]]:
    """Return each (robot name, veto kind) to measure, with "none" for the unguarded baseline."""
    return [(name, kind) for name, kinds in VETO_KINDS_BY_ROBOT.items() for kind in kinds]


def _train_veto_model(robot_name: str, veto_kind: str) -> Model | None:
    """Return a model of the robot with a veto of `veto_kind`, or None for "none"."""
    if veto_kind == "none":
        return None
    runs = record_healthy_runs(ROBOTS[robot_name], delay=DELAY_STEPS)
    return _build_model(
        ROBOTS[robot_name].profile, runs, _train_veto_of_kind(ROBOTS[robot_name], veto_kind, runs)
    )


def _build_model(profile: Profile, runs: list[Samples], veto: VetoComponent) -> Model:
    """Return a model with only `veto` and the envelope of `runs`, and no detectors."""
    envelope = measure_envelope(profile, runs)
    return Model(profile=profile, envelope=envelope, veto=veto)


def _train_veto_of_kind(robot: Robot, veto_kind: str, runs: list[Samples]) -> VetoComponent:
    """Return a veto of `veto_kind`, "reach_back" or "rac", trained on the healthy `runs`.

    For RAC, random-command runs are recorded too. If training rejects RAC, it is still returned,
    with `REJECTED_RAC_THRESHOLD`.
    """
    if veto_kind == "reach_back":
        return train_veto(robot.profile, runs)
    exploration = record_exploration_runs(robot, EXPLORATION_TRANSITION_COUNT, delay=DELAY_STEPS)
    settings = robot.profile.veto.model_copy(update={"kind": "rac"})
    veto = train_veto(robot.profile.model_copy(update={"veto": settings}), runs, exploration)
    if veto.kind == "rac":
        return veto
    rejected_rac = fit_rac(robot.profile, exploration)
    notes = [*veto.notes, f"Measured anyway, at a threshold of {REJECTED_RAC_THRESHOLD}."]
    return replace(rejected_rac, threshold=REJECTED_RAC_THRESHOLD, notes=notes)


def _measure_two_action_survival(seed: int, steps: int) -> int:
    """Train RAC on the two-action cartpole; return how many of `steps` a random policy survives."""
    robot = ROBOTS["cartpole_rac"]
    exploration = record_exploration_runs(robot, EXPLORATION_TRANSITION_COUNT, seed=seed)
    runs = record_healthy_runs(robot, seed=seed)
    model = _build_model(robot.profile, runs, train_veto(robot.profile, runs, exploration))
    return run_episode(robot.name, model, "random", steps, FIRST_SEED + seed, delay=0).step_count


def _summarize_episodes(
    robot_name: str,
    veto_kind: str,
    policy_name: str,
    results: list[EpisodeResult],
    unguarded_results: list[EpisodeResult],
) -> dict[str, Any]:
    """Return the JSON entry for one robot, veto and policy: survival, veto rate and CPU time.

    `unguarded_results` are the episodes of `results`, with the same seeds but without the gate.
    """
    saved = [
        result.survived
        for result, baseline in zip(results, unguarded_results, strict=True)
        if not baseline.survived
    ]
    microseconds = 1e6 * np.concatenate([result.decision_seconds for result in results])
    total_steps = sum(result.step_count for result in results)
    return {
        "robot": robot_name,
        "filter": veto_kind,
        "policy": policy_name,
        "dangerous": len(saved),
        "saved": sum(saved),
        "survival": sum(saved) / len(saved) if saved else None,
        "failures": sum(not result.survived for result in results),
        "mean_steps": total_steps / len(results),
        "changed": sum(result.veto_count for result in results) / total_steps,
        "decision_p50_us": float(np.median(microseconds)),
        "decision_p99_us": float(np.quantile(microseconds, 0.99)),
    }


def _map_in_parallel(
    function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]], label: str
) -> list[Any]:
    """Return `function(*job)` for each job, in order, computed on all cores with a progress bar."""
    calls = [delayed(function)(*job) for job in jobs]
    return list(
        track_progress(Parallel(n_jobs=-1, return_as="generator")(calls), label, len(calls))
    )
