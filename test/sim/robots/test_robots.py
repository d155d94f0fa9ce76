import math
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils.env_checker import check_env

from ood_monitor_sim.recording import record_exploration_runs, record_healthy_runs, rollout
from ood_monitor_sim.robots import ROBOTS, TASKS
from ood_monitor_sim.robots.base import Base
from ood_monitor_sim.robots.bullet import pybullet
from ood_monitor_sim.robots.cartpole import MAX_POLE_ANGLE_RADIANS, CartPole, TwoActionCartPole
from ood_monitor_sim.robots.classic import Constant
from ood_monitor_sim.robots.reacher import BALL_POSITION, Reacher

parametrize_robots = pytest.mark.parametrize("robot", ROBOTS.values(), ids=ROBOTS)


def simulate_final_state(env, commands):
    """Return the true state after applying each of `commands` from a fixed initial state."""
    env.reset(seed=0)
    env.state = [0.0, 0.0, 0.5, 0.0]
    for command in commands:
        env.step([command] * env.action_space.shape[0])
    return env.state


@pytest.mark.filterwarnings("ignore:.*not having a spec")
@pytest.mark.parametrize("env_class", [CartPole, TwoActionCartPole, Reacher, Base])
def test_robots_pass_the_checker(env_class):
    check_env(env_class(delay=1, render_mode="rgb_array"))


def test_the_constant_passes_the_checker():
    check_env(Constant(), skip_render_check=True)


@parametrize_robots
def test_seed_determines_an_episode_regardless_of_earlier_ones(robot):
    env = robot.make_env(delay=1)

    def record_rows(seed):
        return rollout(env, robot.controller(0), robot.profile, 100, seed).samples.rows

    first_rows = record_rows(1)
    assert rollout(env, robot.reckless_policy, robot.profile, 300, 5).failed
    np.testing.assert_allclose(record_rows(1), first_rows, atol=1e-9)
    assert not np.allclose(record_rows(2), first_rows)


@parametrize_robots
@pytest.mark.parametrize("delay", [0, 1])
def test_both_controllers_keep_a_margin_from_the_state_limits(robot, delay):
    env = robot.make_env(delay=delay)
    for controller in (robot.controller, robot.backup_controller):
        episode = rollout(env, controller(1), robot.profile, 5000, 2)
        assert not episode.failed
        assert episode.reward > 0.4 * 5000
        for channel, values in zip(
            robot.profile.state.values(), episode.samples.state.T, strict=True
        ):
            if channel.min is not None:
                assert channel.min + 0.1 < values.min() < values.max() < channel.max - 0.1


def test_cartpole_dynamics_match_gymnasium():
    env, reference_env = TwoActionCartPole(noise=0), CartPoleEnv()
    reference_env.kinematics_integrator = "semi-implicit"
    reference_env.reset(seed=0)
    reference_env.state = env.reset(seed=0)[0]
    for action in [0, 1, 1, 0, 1, 0, 0, 1, 1, 0]:
        np.testing.assert_allclose(env.step(action)[0], reference_env.step(action)[0], atol=1e-3)


def test_fingertip_position_matches_pybullet():
    env = Reacher(noise=0)
    observation, _ = env.reset(seed=0)
    forearm = pybullet.getLinkState(env.body, 1, 0, 1, env.client)
    tip = pybullet.multiplyTransforms(*forearm[4:6], (0.25, 0, 0), (0, 0, 0, 1))[0]
    np.testing.assert_allclose(observation[4:6], tip[:2], atol=1e-6)


def test_the_ball_falls_only_after_the_finger_enters_the_keep_out_zone():
    robot = ROBOTS["reacher"]
    (zone,) = robot.profile.veto.keep_out
    assert tuple(zone.center.values()) == BALL_POSITION
    env = robot.make_env(noise=0)
    for seed in range(10):
        episode = rollout(env, robot.reckless_policy, robot.profile, 300, seed)
        assert episode.failed
        assert (
            min(math.dist(tip, BALL_POSITION) for tip in episode.samples.state[:, 4:]) < zone.radius
        )


@pytest.mark.parametrize("env_class", [CartPole, Reacher])
def test_a_delayed_command_acts_late_and_a_large_one_is_clipped(env_class):
    delayed = simulate_final_state(env_class(delay=1), [5, -1, 0.3])
    np.testing.assert_allclose(delayed, simulate_final_state(env_class(), [0, 1, -1]))


def test_physics_can_be_changed():
    nominal_state = simulate_final_state(CartPole(), [0.5] * 3)
    np.testing.assert_allclose(simulate_final_state(CartPole(push_force=5), [1] * 3), nominal_state)
    np.testing.assert_allclose(
        simulate_final_state(CartPole(masses=(2, 0.2)), [1] * 3), nominal_state, atol=1e-6
    )
    assert simulate_final_state(CartPole(gravity=0), [0] * 3)[3] == pytest.approx(0)
    assert simulate_final_state(CartPole(external_force=1), [0.5] * 3)[3] > nominal_state[3] + 0.1


def test_a_sample_holds_the_command_that_led_to_its_state():
    (run,) = record_healthy_runs(ROBOTS["cartpole"], run_count=1, steps=500, noise=0)
    assert len(run) == 501
    assert run.applied[0] == 0
    assert np.corrcoef(np.diff(run.state[:, 1]), run.applied[1:, 0])[0, 1] > 0.99


def test_exploration_uses_the_allowed_commands_and_ends_at_the_fall():
    runs = record_exploration_runs(ROBOTS["cartpole_rac"], 1000, noise=0)
    assert sum(len(run) - 1 for run in runs) >= 1000
    for run in runs:
        assert set(run.applied[1:, 0]) <= {-1, 1}
        assert abs(run.state[-1, 2]) > MAX_POLE_ANGLE_RADIANS >= abs(run.state[:-1, 2]).max()


def test_the_acrobot_swings_up():
    task = TASKS["acrobot"]
    rewards = [
        rollout(task.make_env(), task.controller(0), task.profile, 200, seed).reward
        for seed in range(9)
    ]
    assert np.median(rewards) > -100


def test_pybullet_prints_nothing():
    code = (
        "from ood_monitor_sim.robots import ROBOTS\n"
        "for robot in ROBOTS.values():\n"
        "    env = robot.make_env(render_mode='rgb_array'); env.reset(); env.render()"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert process.stdout + process.stderr == b""
