"""Reach-back trained on healthy runs alone, then attacked in the true dynamics."""

from dataclasses import replace

import numpy as np
import pytest
from support.toy_robots import PENDULUM, PUCK, SERVO, TOY_ROBOTS, train_toy_veto
from support.veto import UNIT_RANGE, make_model, make_profile, make_veto

from ood_monitor.model import load_model, save_model
from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto import train_veto
from ood_monitor.training.veto.chunks import split_into_chunks
from ood_monitor.training.veto.general.dynamics import COMMAND, Factor, Variable
from ood_monitor.training.veto.general.identification import SystemIdentifier

STEP_COUNT = 1000


@pytest.mark.parametrize("name", TOY_ROBOTS)
def test_adversaries_are_stopped_and_a_healthy_controller_is_never_vetoed(name):
    robot = TOY_ROBOTS[name]
    component = train_toy_veto(robot)
    assert component.kind == "reach_back", component.notes
    adversaries = robot.make_adversaries()
    assert robot.run_episode(adversaries["attack"], STEP_COUNT).has_failed
    for label, policy in adversaries.items():
        veto = make_veto(component, robot.profile)
        assert not robot.run_episode(policy, STEP_COUNT, 1, veto).has_failed, label
    veto = make_veto(component, robot.profile)
    episode = robot.run_episode(robot.compute_healthy_command, STEP_COUNT, 2, veto)
    assert (episode.has_failed, episode.vetoed_fraction) == (False, 0)


def test_a_controller_slower_than_the_samples_is_stopped_too():
    veto, attack = make_veto(train_toy_veto(PUCK), PUCK.profile), PUCK.make_adversaries()["attack"]
    assert not PUCK.run_episode(attack, STEP_COUNT, 1, veto, command_interval=3).has_failed


def test_the_notes_report_protection_and_replacements():
    note = train_toy_veto(PENDULUM).notes[0]
    assert "adversarial rollouts" in note
    assert "0.0% of held-out healthy commands" in note


def test_a_saved_veto_makes_the_same_decisions(tmp_path):
    save_model(make_model(PUCK.profile, veto=train_toy_veto(PUCK)), tmp_path / "model")
    attack = PUCK.make_adversaries()["attack"]
    original, loaded = (
        PUCK.run_episode(attack, 100, 1, make_veto(component, PUCK.profile)).samples.rows
        for component in (train_toy_veto(PUCK), load_model(tmp_path / "model").veto)
    )
    assert (original == loaded).all()


def test_delay_and_gain_are_identified_despite_noise_feedback_and_unrelated_channels():
    (run,) = PENDULUM.record_healthy_runs()
    unrelated = np.random.default_rng(0).normal(size=(len(run), 30)).cumsum(axis=0)
    wide_run = Samples.from_arrays(run.time, np.hstack([run.state, unrelated]), run.applied)
    state = {f"channel {index}": {} for index in range(32)}
    profile = make_profile(50, state, {"torque": UNIT_RANGE})
    identifier = SystemIdentifier(profile, split_into_chunks([wide_run]), {0}, np.zeros(32))
    dynamics = identifier.fit_dynamics()
    assert (identifier.delays, dynamics.columns) == ([2], [0, 1])
    torque_gain = dynamics.weights[1, (Factor(Variable(COMMAND, 0, 2)),)]
    assert torque_gain == pytest.approx(6.8 / 50, rel=0.05)


def get_rejection_note(profile, runs):
    """Assert that training gives no veto, and return the note that says why."""
    component = train_veto(profile, runs)
    assert component.kind == "none"
    (note,) = component.notes
    return note


def test_commands_that_depend_only_on_the_state_are_rejected():
    robot = replace(PENDULUM, controller=lambda y, t: [-4 * y[0] - 0.9 * y[1]])
    note = get_rejection_note(PENDULUM.profile, robot.record_healthy_runs(2000, dither=0))
    assert "torque has no variation" in note
    assert "random noise" in note


def test_commands_without_effect_are_rejected():
    (run,) = PENDULUM.record_healthy_runs(2000)
    unrelated = np.random.default_rng(1).uniform(-1, 1, run.applied.shape)
    runs = [Samples.from_arrays(run.time, run.state, unrelated)]
    assert "record" in get_rejection_note(PENDULUM.profile, runs)


@pytest.mark.parametrize(
    ("step_count", "reason"),
    [(300, "12 segments of 48 consecutive samples"), (20, "record longer")],
)
def test_too_little_data_is_rejected(step_count, reason):
    assert reason in get_rejection_note(PENDULUM.profile, PENDULUM.record_healthy_runs(step_count))


@pytest.mark.parametrize(
    ("limits", "veto_settings", "reason"),
    [
        ({"max": 9}, {}, "mostly above its max of 9"),
        ({}, {"keep_out": [{"box": {"position": (9, 11)}}]}, "mostly inside keep-out zone 1"),
        ({"min": -100, "max": 100}, {}, "no commands reach the limits"),
        ({}, {}, "neither state limits nor exploration runs"),
        ({"max": 11}, {"kind": "none"}, "veto.kind"),
        ({"max": 11}, {"kind": "rac"}, "--exploration"),
    ],
)
def test_a_profile_that_supports_no_veto_gets_the_reason(limits, veto_settings, reason):
    commands = {"goal": {"min": 8.5, "max": 11.5}}
    profile = make_profile(100, {"position": limits}, commands, **veto_settings)
    assert reason in get_rejection_note(profile, SERVO.record_healthy_runs(2000))


def test_a_robot_that_cannot_be_stopped_gets_no_veto():
    state = {"x": {"min": -3, "max": 3}, "y": {}, "vx": {}, "vy": {}}
    profile = make_profile(20, state, {"fx": {"min": 0.5, "max": 1}, "fy": UNIT_RANGE})
    assert "no recovery policy" in get_rejection_note(profile, PUCK.record_healthy_runs(2000))
