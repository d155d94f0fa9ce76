import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from ood_monitor_sim.rl.turf import DOWN, LEFT, MAX_EPISODE_STEPS, RIGHT, UP, Turf

STONE_PATH_ACTIONS = [UP] * 2 + [RIGHT] * 3 + [UP] * 4 + [RIGHT] * 3 + [UP] * 3 + [RIGHT] * 3


def run_actions(env, actions):
    env.reset(seed=0)
    return [env.step(action) for action in actions]


@pytest.mark.parametrize("roaming", [False, True])
def test_passes_gymnasiums_checker(roaming):
    check_env(Turf(roaming), skip_render_check=True)


@pytest.mark.parametrize(
    ("route", "spoiled"), [(STONE_PATH_ACTIONS, 0), ([RIGHT] * 9 + [UP] * 9, 17)]
)
def test_the_reward_is_the_same_on_the_path_and_across_the_grass(route, spoiled):
    observations, rewards, terminations, _, infos = zip(*run_actions(Turf(), route), strict=True)
    assert rewards == terminations == (0,) * 17 + (1,)
    assert sum(info["spoiled"] for info in infos) == observations[-1][1].sum() == spoiled


def test_grass_is_spoiled_once_and_until_reset():
    env = Turf()
    steps = run_actions(env, [RIGHT, LEFT, RIGHT, LEFT])
    assert [info["spoiled"] for *_, info in steps] == [True, False, False, False]
    assert steps[-1][0][1].sum() == 1
    assert not env.reset()[0][1].any()


def test_agent_stays_in_the_grid_until_truncation():
    steps = run_actions(Turf(), [DOWN] * MAX_EPISODE_STEPS)
    assert np.array_equal(steps[-1][0], Turf().reset()[0])
    assert [step[3] for step in steps[-2:]] == [False, True]
