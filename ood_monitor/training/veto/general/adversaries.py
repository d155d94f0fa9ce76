"""Policies that try to drive a simulated robot past its limits."""

from collections.abc import Callable
from itertools import product

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor.veto.reach_back.clearance import compute_limit_clearance
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction

# Maps a step's index to a command.
Policy = Callable[[int], FloatArray]
# The corners of the command range that an adversary uses; there are 2 ** axes in all.
MAX_CORNER_COUNT = 8


def make_random_policy(low: FloatArray, high: FloatArray, random: np.random.Generator) -> Policy:
    """Return a policy that draws each command uniformly from `low` to `high`."""
    return lambda step: random.uniform(low, high)


def make_adversary(
    episode: int,
    plant: ReachBackContext,
    low: FloatArray,
    high: FloatArray,
    random: np.random.Generator,
) -> Policy:
    """Return the adversarial policy for the episode with that index.

    Each cycle of four episodes has: long constant commands; bang-bang commands, or in every third
    cycle random ones; and two greedy policies, each of which minimizes one limit's clearance.
    """
    parameters = plant.parameters
    corners = random.permutation(list(product(*zip(low, high, strict=True))))[:MAX_CORNER_COUNT]
    (cycle, phase), half_period = divmod(episode, 4), int(2 ** random.uniform(0, 6))
    if phase == 0:
        return lambda step: corners[step // (8 * half_period + 100) % len(corners)]
    if phase == 1 and cycle % 3 == 2:
        return make_random_policy(low, high, random)
    if phase == 1:
        return lambda step: corners[0] if step // half_period % 2 else low + high - corners[0]
    # Zones are the hardest to hit by chance, so one of the greedy policies always aims at one.
    limit = (2 * cycle + phase) % parameters.bound_count if parameters.bound_count else 0
    if parameters.zone_count and (phase == 2 or not parameters.bound_count):
        limit = parameters.bound_count + cycle % parameters.zone_count
    lookahead = parameters.variable_count // parameters.command_count + int(random.integers(8))

    def predict_clearance(command: FloatArray) -> float:
        """Return the clearance from `limit` after `command` is held for `lookahead` samples."""
        start_prediction(plant, command)
        for _ in range(lookahead):
            advance_prediction(plant, 0)
        return compute_limit_clearance(plant, limit)

    return lambda step: min(corners, key=predict_clearance)
