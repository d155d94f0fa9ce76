import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, PendulumEnv
from gymnasium.utils.env_checker import check_env

from ood_monitor_sim import anomalies
from ood_monitor_sim.anomalies import Correlation, ObservationNoise, StateNoise
from ood_monitor_sim.anomalies.catalog import FAULT_NAMES, make_anomaly_factory
from ood_monitor_sim.anomalies.levels import find_noise_scale
from ood_monitor_sim.recording import rollout
from ood_monitor_sim.robots import TASKS
from ood_monitor_sim.robots.cartpole import CartPole
from ood_monitor_sim.robots.classic import Constant
from ood_monitor_sim.robots.reacher import Reacher
from ood_monitor_sim.simulation import COMMON_ANOMALY_NAMES, Simulation

ACTION_FAULTS = [anomalies.ActionFactor, anomalies.ActionNoise, anomalies.ActionOffset]
PHYSICS_FAULTS = [anomalies.BodyMass, anomalies.ExternalForce]


def collect_observations(env, steps, action):
    """Reset `env`, apply `action` for `steps` steps, and return the observations."""
    env.reset(seed=0)
    return np.array([env.step(action)[0] for _ in range(steps)])


def compute_autocorrelation(values, lag):
    return np.corrcoef(values[lag:], values[:-lag])[0, 1]


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    ("env_class", "wrappers"),
    [
        (CartPole, [ObservationNoise, StateNoise, *ACTION_FAULTS, *PHYSICS_FAULTS]),
        (Reacher, [ObservationNoise, StateNoise, *ACTION_FAULTS, *PHYSICS_FAULTS]),
        (PendulumEnv, [ObservationNoise, StateNoise, *ACTION_FAULTS]),
        (AcrobotEnv, [ObservationNoise, StateNoise]),
        (Constant, [ObservationNoise]),
    ],
)
def test_wrapped_environments_pass_the_checker(env_class, wrappers):
    for wrapper in wrappers:
        check_env(wrapper(env_class(), 0.1), skip_render_check=True)


@pytest.mark.parametrize(("lag", "strength"), [(1, 0.95), (2, 0.95), (1, -0.95)])
def test_noise_changes_its_correlation_and_keeps_its_variance(lag, strength):
    env = ObservationNoise(Constant(), 3.0, Correlation(lag, strength), onset=10_001)
    white, correlated = np.split(collect_observations(env, 50_000, 0)[:, 0], [10_000])
    assert white.std() == pytest.approx(3, rel=0.03)
    assert correlated.std() == pytest.approx(3, rel=0.07)
    assert compute_autocorrelation(white, lag) == pytest.approx(0, abs=0.03)
    assert compute_autocorrelation(correlated, lag) == pytest.approx(strength, abs=0.01)
    if lag == 2:
        assert compute_autocorrelation(correlated, 1) == pytest.approx(0, abs=0.1)


def test_cross_channel_noise_has_no_autocorrelation():
    base_env = Reacher(noise=0)
    env = ObservationNoise(base_env, 1.0, Correlation(in_time=0, across=0.9))
    env.reset(seed=0)
    noise = np.array([env.step([0, 0])[0][:4] - base_env.state for _ in range(5000)])
    np.testing.assert_allclose(np.cov(noise.T), 0.9 + 0.1 * np.eye(4), atol=0.06)
    assert compute_autocorrelation(noise[:, 0], 1) == pytest.approx(0, abs=0.05)


def test_state_noise_changes_the_true_state_and_observation_noise_does_not():
    def simulate_true_state(env):
        collect_observations(env, 5, [0.0])
        return env.unwrapped.state

    np.testing.assert_array_equal(
        simulate_true_state(ObservationNoise(CartPole(), 0.01)), simulate_true_state(CartPole())
    )
    assert not np.allclose(
        simulate_true_state(StateNoise(CartPole(), 0.01)), simulate_true_state(CartPole())
    )


@pytest.mark.parametrize("name", FAULT_NAMES)
@pytest.mark.parametrize("task", [TASKS["cartpole"], TASKS["reacher"]], ids=lambda task: task.name)
def test_a_fault_starts_at_its_onset_in_every_episode(task, name):
    action = np.full(len(task.profile.command), 0.2)
    healthy = collect_observations(task.make_env(noise=0), 6, action)
    env = make_anomaly_factory(task, name)(task.make_env(noise=0))
    env.onset = 4
    for _ in range(2):
        differs = abs(collect_observations(env, 6, action) - healthy).max(axis=1) > 1e-7
        env.reset()
        labels = [env.step(action)[4]["anomalous"] for _ in range(6)]
        assert differs.tolist() == labels == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("task", "noise_class", "reward_loss"),
    [("reacher", ObservationNoise, 0.25), ("cartpole", StateNoise, 0.5)],
)
def test_calibrated_noise_causes_its_reward_loss_on_other_seeds(task, noise_class, reward_loss):
    task = TASKS[task]

    def compute_total_reward(scale):
        env = noise_class(task.make_env(), scale, onset=None)
        seeds = range(1000, 1080)
        return sum(
            rollout(env, task.controller(2 * seed), task.profile, 200, seed).reward
            for seed in seeds
        )

    assert 1 - compute_total_reward(
        find_noise_scale(task, noise_class, reward_loss)
    ) / compute_total_reward(0) == pytest.approx(reward_loss, abs=0.1)


def test_unsupported_environment_or_invalid_correlation_raises():
    with pytest.raises(TypeError, match="Discrete"):
        anomalies.ActionNoise(AcrobotEnv(), 0.1)
    with pytest.raises(TypeError, match="PyBullet robot"):
        anomalies.BodyMass(PendulumEnv(), 2)
    with pytest.raises(TypeError, match="`state`"):
        collect_observations(StateNoise(Constant(), 1), 1, 0)
    with pytest.raises(ValueError, match="lag=0"):
        Correlation(lag=0)


def test_each_anomaly_can_be_injected_and_removed_in_mid_run(monkeypatch):
    monkeypatch.setattr(
        "ood_monitor_sim.anomalies.catalog._calibrate_noise_scale", lambda *_: 0.001
    )
    for name in COMMON_ANOMALY_NAMES[1:]:
        simulation = Simulation(TASKS["cartpole"], seed=0)
        for injected, expected in [("none", 0), (name, 3), ("none", 0)]:
            simulation.inject_anomaly(simulation.create_anomaly(injected))
            for _ in range(3):
                simulation.step(simulation.requested_command)
            assert simulation.anomalous_step_count == expected
