from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from ood_monitor_sim.rl import rae
from ood_monitor_sim.rl.rae import IrreversibilityPenalty, PrecedenceLearner

LEFT, DOWN, RIGHT = range(3)


def make_lake():
    return gym.make("FrozenLake-v1", desc=["SFFF", "FFFF", "FFFH"], is_slippery=False)


def make_stub_learner(precedence):
    """Return a learner that always predicts `precedence`, and stores its inputs in `segments`."""
    segments = []
    return SimpleNamespace(
        predict_precedence=lambda *_: precedence, add_segment=segments.append, segments=segments
    )


def test_learned_penalty_applies_only_to_the_irreversible_step(monkeypatch):
    monkeypatch.setattr(rae, "TRAINING_INTERVAL_STEPS", 500)
    env = IrreversibilityPenalty(make_lake())
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(6000):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    env.reset()
    rewards = [env.step(action)[1] for action in (RIGHT, LEFT, RIGHT, DOWN, DOWN, RIGHT, RIGHT)]
    assert rewards[:-1] == pytest.approx([0] * 6, abs=0.002)
    assert -0.5 <= rewards[-1] < -0.3


@pytest.mark.parametrize(("precedence", "penalty"), [(0.2, 0), (0.8, 0), (0.9, 1), (1.0, 2)])
def test_the_penalty_rises_from_the_threshold_to_the_weight(precedence, penalty):
    env = IrreversibilityPenalty(
        gym.make("CartPole-v1"), make_stub_learner(precedence), 2, threshold=0.8
    )
    env.reset(seed=0)
    _, reward, _, _, info = env.step(0)
    assert (reward, info["penalty"]) == pytest.approx((1 - penalty, penalty))


@pytest.mark.parametrize(("max_steps", "expected_change"), [(2, -1), (500, -30)])
def test_termination_multiplies_the_penalty_and_truncation_does_not(max_steps, expected_change):
    cartpole = gym.make("CartPole-v1", max_episode_steps=max_steps)
    env = IrreversibilityPenalty(cartpole, make_stub_learner(1.0), weight=1, ending=30)
    env.reset(seed=0)
    while not any((step := env.step(0))[2:4]):
        pass
    assert step[1] == pytest.approx(1 + expected_change)


def test_long_episodes_are_split_into_segments_that_never_span_a_reset(monkeypatch):
    monkeypatch.setattr(rae, "TRAINING_INTERVAL_STEPS", 5)
    learner = make_stub_learner(0.5)
    env = IrreversibilityPenalty(make_lake(), learner)
    env.reset()
    for action in [RIGHT, LEFT, RIGHT, RIGHT, LEFT, DOWN]:
        env.step(action)
    env.reset()
    env.reset()
    assert [np.argmax(segment, axis=1).tolist() for segment in learner.segments] == [
        [0, 1, 0, 1, 2],
        [2, 1, 5],
    ]


def test_old_steps_are_evicted_from_the_replay_buffer(monkeypatch):
    monkeypatch.setattr(rae, "TRAINING_INTERVAL_STEPS", 10)
    monkeypatch.setattr(rae, "REPLAY_BUFFER_STEPS", 4)
    learner = PrecedenceLearner(gym.spaces.Discrete(2))
    state_a, state_b = np.eye(2)
    for first, second in [(state_a, state_b)] * 50 + [(state_b, state_a)] * 25:
        learner.add_segment([first, second])
    assert learner.predict_precedence(state_b, state_a) > 0.6


def test_threshold_that_would_penalize_reversible_steps_is_rejected():
    with pytest.raises(ValueError, match=r"not 0\.3"):
        IrreversibilityPenalty(make_lake(), threshold=0.3)
