from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from ood_monitor.detection.monitor import Monitor
from ood_monitor.model import load_model
from ood_monitor.profile.channels import CommandChannel
from ood_monitor_sim.anomalies.dynamics import ActionOffset
from ood_monitor_sim.examples import get_example_model
from ood_monitor_sim.recording import rollout
from ood_monitor_sim.rl.monitored import Monitored
from ood_monitor_sim.robots.cartpole import (
    BalanceController,
    CartPole,
    TwoActionCartPole,
    push_to_topple_pole,
)


@pytest.fixture(scope="module")
def model():
    return load_model(get_example_model("cartpole"))


def collect_infos(env, policy, steps):
    """Run one episode of at most `steps` steps, and return each `info`, the reset's first."""
    observation, info = env.reset(seed=3)
    infos = [info]
    for _ in range(steps):
        observation, _, terminated, _, info = env.step(policy(observation))
        infos.append(info)
        if terminated:
            break
    return infos


def test_scores_match_the_recording_and_alarm_after_the_onset(model):
    faulty_env = ActionOffset(CartPole(), 0.4, onset=100)
    recorded = Monitor(model).assess(
        rollout(faulty_env, BalanceController(1), model.profile, 150, 3).samples
    )
    env = Monitored(faulty_env, model)
    for _ in range(2):
        infos = collect_infos(env, BalanceController(1), 150)
        scores = [list(info["scores"].values()) for info in infos]
        np.testing.assert_allclose(scores, recorded.scores, atol=1e-5)
        alarms = [step for step, info in enumerate(infos) if info["alarms"]]
        assert alarms[0] == recorded.alarms[0].sample >= 100


def test_veto_prevents_the_fall_in_consecutive_episodes(model):
    assert len(collect_infos(Monitored(CartPole(), model), push_to_topple_pole, 200)) < 50
    env = Monitored(CartPole(), model, veto=True)
    for _ in range(2):
        infos = collect_infos(env, push_to_topple_pole, 200)
        assert len(infos) == 201
        assert any(info["vetoed"] for info in infos[1:])
        assert all(info["applied"].shape == (1,) for info in infos[1:])


def test_discrete_actions_index_the_profiles_values(model):
    command = {
        name: CommandChannel(min=-1, max=1, values=(-1, 1)) for name in model.profile.command
    }
    model = replace(model, profile=model.profile.model_copy(update={"command": command}))
    env = Monitored(TwoActionCartPole(), model, veto=True)
    infos = collect_infos(
        env, lambda observation: int(push_to_topple_pole(observation)[0] > 0), 100
    )
    assert len(infos) == 101
    assert {info["applied"] for info in infos[1:]} == {0, 1}


def test_mismatched_spaces_and_non_finite_state_raise(model):
    with pytest.raises(ValueError, match=r"Discrete\(2\) doesn't match the model's commands"):
        Monitored(TwoActionCartPole(), model)
    with pytest.raises(ValueError, match="4 state channels and the observation 3"):
        Monitored(gym.make("Pendulum-v1"), model).reset()
    with pytest.raises(ValueError, match="not finite"):
        Monitored(CartPole(), model, state=lambda observation: observation * np.nan).reset()
