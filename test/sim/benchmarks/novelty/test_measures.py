import gymnasium as gym
import numpy as np
import pytest

from ood_monitor_sim.benchmarks.novelty.measures import Case, classify_case, compute_mean_reward
from ood_monitor_sim.benchmarks.novelty.world import PERIOD_SECONDS, Agent, Sensor, World


def test_dynamics_match_gymnasium():
    cartpole = gym.make("CartPole-v1").unwrapped
    cartpole.kinematics_integrator = "semi-implicit euler"
    cartpole.reset(seed=0)
    for action in (0, 1, 1, 1, 0):
        expected = World().compute_next_state(np.array(cartpole.state), 2 * action - 1)
        cartpole.step(action)
        assert expected == pytest.approx(cartpole.state)


def test_reward_stops_at_the_first_failure():
    states = np.zeros((5, 2, 4))
    states[2, 0, 2] = 0.3
    assert compute_mean_reward(states) == (1 + 4) / 8


def test_dissimilarity_is_the_squared_error_of_one_step():
    # On an upright pole, a newton gives the cart 40/41 m/s² and the pole 60/41 rad/s².
    error = 2 * PERIOD_SECONDS * np.array([40, 60]) / 41
    result = classify_case(Case(World(push_force=12)))["dissimilarity"]
    assert result["world"] == result["observation"] == pytest.approx(error @ error, rel=0.01)


@pytest.mark.parametrize(
    ("case", "novel", "label"),
    [
        (Case(), "", "No Novelty"),
        (Case(World(push_force=20)), "world observation agent", "Unanimous Managed"),
        (Case(World(side_force=-7)), "world observation agent", "Unanimous with Regret"),
        (Case(World(side_force=-7), agent=Agent(tolerance=1)), "world observation", "Ignored"),
        (Case(World(hidden_cart_speed=0.1)), "world", "Managed Imperceptible"),
        (Case(World(rail_end=0.2)), "world", "Imperceptible Ignored Nuisance"),
        (Case(sensor=Sensor(noise=(0.1, 0, 0, 0))), "observation agent", "Managed Faux"),
        (Case(sensor=Sensor(gain=(8, 1, 1, 1))), "observation agent", "Faux Nuisance"),
    ],
)
def test_labels_follow_from_the_measures(case, novel, label):
    result = classify_case(case)
    assert [space for space, is_novel in result["novelty"].items() if is_novel] == novel.split()
    assert result["label"] == label
