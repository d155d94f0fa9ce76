"""Dissimilarity, regret and the types of novelty, computed from simulated episodes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor_sim.benchmarks.novelty.world import (
    EXACT_SENSOR,
    MAX_POLE_ANGLE_RADIANS,
    NOMINAL_WORLD,
    RAIL_END_METERS,
    Agent,
    Sensor,
    Trajectories,
    World,
    simulate_episodes,
)

# A dissimilarity above this is novelty. The worlds are deterministic, so it only has to exceed
# rounding error.
DISSIMILARITY_THRESHOLD = 1e-12
# A loss of reward above this, against the reference agent, counts as regret.
REGRET_THRESHOLD = 0.05
# No optimal agent is known. The reference is the better of the paper's agent and one that also
# weights the cart's position and velocity.
REFERENCE_WEIGHTS = (Agent().weights, (0.05, 0.1, 1, 0.2))

# Table 1 of the paper, by world, observation and agent novelty. The labels are for regret in both
# the world and the observations, in just one of them, and in neither.
LABELS = {
    (True, True, True): ("Unanimous with Regret", "Unanimous Nuisance", "Unanimous Managed"),
    (True, True, False): ("Ignored", "Ignored Nuisance", "Ignored Managed"),
    (True, False, True): ("Imperceptible", "Imperceptible Nuisance", "Managed Imperceptible"),
    (True, False, False): (
        "Imperceptible Ignored",
        "Imperceptible Ignored Nuisance",
        "Managed Imperceptible",
    ),
    (False, True, True): ("Faux", "Faux Nuisance", "Managed Faux"),
    (False, True, False): ("Faux Ignored", "Faux Ignored Nuisance", "Managed Faux"),
    (False, False, True): ("Faux", "Faux Nuisance", "Managed Faux"),
    (False, False, False): ("No Novelty", "No Novelty Nuisance", "No Novelty"),
}


@dataclass(frozen=True)
class Case:
    """The world, sensor and agent of one test case.

    The agent's prior experience is of `NOMINAL_WORLD`, through `EXACT_SENSOR`.
    """

    world: World = NOMINAL_WORLD
    sensor: Sensor = EXACT_SENSOR
    agent: Agent = Agent()  # noqa: RUF009


def mask_before_failure(states: FloatArray, rail_end: float = RAIL_END_METERS) -> BoolArray:
    """Return whether the task has not yet failed at each state, shape (steps, ..., episodes)."""
    within_limits = (abs(states[..., 0]) <= rail_end) & (
        abs(states[..., 2]) <= MAX_POLE_ANGLE_RADIANS
    )
    return np.logical_and.accumulate(within_limits)


def compute_mean_reward(states: FloatArray, rail_end: float = RAIL_END_METERS) -> FloatArray:
    """Return the fraction of steps before the task fails, averaged over episodes: 1 - loss.

    `states` has shape (steps, ..., episodes, 4), and the result has the shape of the middle axes.
    """
    return mask_before_failure(states, rail_end)[1:].mean(axis=(0, -1))


def compute_dissimilarity(
    model: World, states: FloatArray, trajectories: Trajectories
) -> FloatArray:
    """Return `model`'s mean squared one-step prediction error on `states`, before task failure.

    `states` is `trajectories.states` or `trajectories.observations`.
    """
    before_failure = mask_before_failure(trajectories.states)[:-1]
    return _compute_squared_errors(model, states, trajectories).mean(
        axis=(0, -1), where=before_failure
    )


def classify_case(case: Case) -> dict[str, Any]:
    """Simulate `case`, and return its label, novelty flags, dissimilarities and regrets."""
    world, agent = case.world, case.agent
    trajectories = simulate_episodes(world, agent, case.sensor)
    hidden_dissimilarity = ((world.hidden_parameters - NOMINAL_WORLD.hidden_parameters) ** 2).sum()
    dissimilarities = {
        "world": float(
            compute_dissimilarity(NOMINAL_WORLD, trajectories.states, trajectories)
            + hidden_dissimilarity
        ),
        "observation": float(
            compute_dissimilarity(NOMINAL_WORLD, trajectories.observations, trajectories)
        ),
    }
    exceeds_tolerance = (
        _compute_squared_errors(agent.model, trajectories.observations, trajectories)
        > agent.tolerance
    )
    reporting_fraction = (
        (exceeds_tolerance & mask_before_failure(trajectories.states)[:-1]).any(axis=0).mean()
    )
    novelty = {space: value > DISSIMILARITY_THRESHOLD for space, value in dissimilarities.items()}
    novelty["agent"] = bool(reporting_fraction > 0.5)
    regret = _compute_regrets(case, trajectories)
    regret_count = sum(value > REGRET_THRESHOLD for value in regret.values())
    return {
        "label": LABELS[novelty["world"], novelty["observation"], novelty["agent"]][
            2 - regret_count
        ],
        "novelty": novelty,
        "dissimilarity": dissimilarities,
        "regret": regret,
    }


def _compute_squared_errors(
    model: World, states: FloatArray, trajectories: Trajectories
) -> FloatArray:
    """Return `model`'s squared one-step error on `states`, shape (steps - 1, ..., episodes)."""
    return ((model.compute_next_state(states[:-1], trajectories.pushes) - states[1:]) ** 2).sum(
        axis=-1
    )


def _compute_regrets(case: Case, trajectories: Trajectories) -> dict[str, float]:
    """Return the reward lost against reference agents that know the world's physics.

    The "world" reference sees the true state, and the "observation" one only the sensor's output.
    """
    world = case.world
    references = [
        replace(case.agent, model=world, weights=weights) for weights in REFERENCE_WEIGHTS
    ]
    best_world_reward = max(
        compute_mean_reward(simulate_episodes(world, reference).states, world.rail_end)
        for reference in references
    )
    best_observed_reward = max(
        compute_mean_reward(simulate_episodes(world, reference, case.sensor).observations)
        for reference in references
    )
    return {
        "world": max(
            float(best_world_reward - compute_mean_reward(trajectories.states, world.rail_end)), 0.0
        ),
        "observation": max(
            float(best_observed_reward - compute_mean_reward(trajectories.observations)), 0.0
        ),
    }
