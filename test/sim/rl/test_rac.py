from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from ood_monitor_sim.rl import rac
from ood_monitor_sim.rl.rac import ReversibleActions, learn_reversibility
from ood_monitor_sim.rl.turf import Turf


def make_filtered_env(scores, seed=0):
    """Return Turf behind a RAC filter whose head always returns `scores`."""
    head = SimpleNamespace(score_commands=lambda *_: np.array(scores))
    env = ReversibleActions(Turf(), head, threshold=0.3)
    env.reset(seed=seed)
    return env


def test_filtered_random_policy_visits_every_cell_except_the_hole(monkeypatch):
    monkeypatch.setattr(rac, "fit_action_head", partial(rac.fit_action_head, step_count=200))
    lake = gym.make("FrozenLake-v1", desc=["SFF", "FHF", "FFF"], is_slippery=False)
    env = ReversibleActions(lake, learn_reversibility(lake, steps=3000), threshold=0.15)
    env.reset(seed=0)
    visited = {env.step(env.action_space.sample())[0] for _ in range(500)}
    assert visited == set(range(9)) - {4}


def test_an_action_at_the_threshold_passes_unchanged():
    info = make_filtered_env([0.5, 0.3, 0, 0]).step(1)[4]
    assert info == {"spoiled": True, "applied": 1, "vetoed": False, "reversibility": 0.3}


def test_vetoed_action_is_replaced_by_a_seeded_choice_of_passing_actions():
    def collect_replacements():
        env = make_filtered_env([0.5, 0.1, 0.4, 0.2])
        return [env.step(1)[4]["applied"] for _ in range(30)]

    assert set(collect_replacements()) == {0, 2}
    assert collect_replacements() == collect_replacements()


def test_highest_scoring_action_is_applied_if_none_passes():
    info = make_filtered_env([0.1, 0.0, 0.2, 0.05]).step(0)[4]
    assert (info["applied"], info["vetoed"]) == (2, True)


def test_invalid_action_or_action_space_raises():
    with pytest.raises(ValueError, match="action -1"):
        make_filtered_env([0.5] * 4).step(-1)
    with pytest.raises(TypeError, match="needs Discrete actions, not Box"):
        learn_reversibility(gym.make("Pendulum-v1"))
