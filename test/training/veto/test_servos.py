"""Common robots behind the gate, each with a veto trained on two ordinary minutes."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.servo_robots import (
    DIFFERENTIAL,
    RATE,
    ROBOT_TYPES,
    SLIPPING_BASE,
    SimulatedRobot,
    make_healthy_policy,
    record_healthy_run,
    train_gate_model,
)
from support.veto import make_model

from ood_monitor.guard.checks.enforcement import describe_enforcement
from ood_monitor.guard.events import Event
from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto import train_veto


def hold_command(robot, command, seconds):
    """Request a constant command, and return the requested and the sent commands."""
    return robot.run_policy(lambda _: command, seconds)


def list_extreme_commands(robot_type):
    """Return four commands in different directions, each with some axis at its limit."""
    max_commands = robot_type.max_commands
    fractions = ([1, 0.1], [-1], [1, 1, -0.2], [1])
    return [max_commands * np.resize(pattern, len(max_commands)) for pattern in fractions]


@pytest.mark.parametrize("name", ROBOT_TYPES)
def test_no_command_crosses_a_limit_and_healthy_commands_pass(name):
    robot_type = ROBOT_TYPES[name]
    model, dangerous_count = train_gate_model(robot_type), 0
    assert "It models" in model.veto.notes[0]
    may_oppose_request = robot_type.wind_speed or robot_type.has_position_commands
    for command in list_extreme_commands(robot_type):
        unguarded, guarded = SimulatedRobot(robot_type, 1), SimulatedRobot(robot_type, 1, model)
        hold_command(unguarded, command, 20)
        requested, sent = hold_command(guarded, command, 20)
        dangerous_count += unguarded.min_limit_distance < 0
        assert guarded.min_limit_distance > 0 and not guarded.is_latched, guarded.events
        assert may_oppose_request or (sent * (requested - sent) >= 0).all()
    assert dangerous_count
    guarded = SimulatedRobot(robot_type, 2, model)
    guarded.run_policy(make_healthy_policy(2), 40)
    assert guarded.gate.get_status().counts["vetoed"] <= 0.01 * 40 * RATE
    assert Event.STOPS_WORSE not in guarded.events


def test_drift_is_detected_only_in_the_robot_in_wind():
    drifting = [
        name
        for name, robot_type in ROBOT_TYPES.items()
        if train_gate_model(robot_type).veto.parameters.drifts_at_rest
    ]
    assert drifting == ["multirotor"]


def test_a_robot_that_drifts_stays_within_its_limits_under_a_zero_command():
    robot_type = ROBOT_TYPES["multirotor"]
    unguarded, guarded = (
        SimulatedRobot(robot_type, 5, model, (2.8, 1.8, 0))
        for model in (None, train_gate_model(robot_type))
    )
    for robot in unguarded, guarded:
        hold_command(robot, (0, 0, 0), 60)
    assert unguarded.min_limit_distance < 0 < guarded.min_limit_distance


def test_the_delay_and_the_acceleration_limit_are_identified():
    parameters = train_gate_model(DIFFERENTIAL).veto.parameters
    delay, _, _, max_rise, max_fall = parameters.servo_settings[0, 0]
    assert delay == pytest.approx(2, abs=0.7)
    assert (max_rise * RATE, max_fall * RATE) == pytest.approx((1.2, 1.2), rel=0.2)


def test_inside_the_reserve_a_base_may_stay_turn_and_leave_but_not_advance():
    robot = SimulatedRobot(DIFFERENTIAL, 3, train_gate_model(DIFFERENTIAL), (2.735, 0, 0))
    assert not hold_command(robot, (0, 0), 2)[1].any()
    assert not hold_command(robot, (0.002, 0), 20)[1].any()
    requested, sent = hold_command(robot, (0, 1.5), math.pi / 1.5)
    assert (sent[RATE // 2 :] == requested[RATE // 2 :]).all()
    assert robot.pose[0] == pytest.approx(2.735)
    hold_command(robot, (0.3, 0), 8)
    assert robot.pose[0] < 2 and not robot.is_latched


@pytest.mark.parametrize("name", ["differential", "car"])
def test_a_slowed_command_keeps_the_same_path(name):
    robot = SimulatedRobot(ROBOT_TYPES[name], 4, train_gate_model(ROBOT_TYPES[name]), (1, 0, 0))
    requested, sent = hold_command(robot, (0.6, 0.03), 6)
    is_slowed = (sent[:, 0] < requested[:, 0]) & (sent[:, 0] > 0.2 * requested[:, 0])
    fractions = sent[is_slowed] / requested[is_slowed]
    assert len(fractions)
    assert fractions[:, 1] == pytest.approx(1 if name == "car" else fractions[:, 0])


def test_a_base_with_weak_brakes_warns_and_then_latches_before_the_fence():
    robot = SimulatedRobot(DIFFERENTIAL, 5, train_gate_model(DIFFERENTIAL), (-2, 0, 0), braking=0.4)
    hold_command(robot, (0.6, 0), 2)
    hold_command(robot, (0, 0), 3)
    assert Event.STOPS_WORSE in robot.events and not robot.is_latched
    hold_command(robot, (0.6, 0), 10)
    assert robot.is_latched and Event.LIMIT_AHEAD in robot.events and robot.min_limit_distance > 0


def test_each_limit_has_a_reserve_in_its_own_units():
    robot_type = ROBOT_TYPES["arm over a table"]
    run, state = record_healthy_run(robot_type), robot_type.state | {"tip/z": {"min": -450}}
    scaled_run = Samples.from_arrays(run.time, run.state * [1, 1, 1, 1e3, 1e3, 1e3], run.applied)
    in_meters = train_gate_model(robot_type).veto.reserves
    in_millimeters = train_veto(replace(robot_type, state=state).profile, [scaled_run]).reserves
    assert in_millimeters["joint0 max 1.2"] == in_meters["joint0 max 1.2"] < 0.06
    expected = 1e3 * in_meters["tip/z min -0.45"]
    assert in_millimeters["tip/z min -450"] == pytest.approx(expected, rel=0.2)


def test_the_limit_that_replaces_healthy_commands_is_named():
    robot_type = ROBOT_TYPES["mecanum"]
    run = record_healthy_run(robot_type)
    max_y = round(np.median(run.state[:, 1]) + 0.15, 2)
    profile = replace(robot_type, state=robot_type.state | {"y": {"min": -2, "max": max_y}}).profile
    assert f"mostly for y max {max_y:g}" in train_veto(profile, [run]).notes[0]


def test_a_limit_that_no_command_affects_is_enforced_only_by_the_latch():
    run = record_healthy_run(DIFFERENTIAL)
    battery = np.linspace(12.6, 12.1, len(run))
    profile = replace(DIFFERENTIAL, state=DIFFERENTIAL.state | {"battery": {"min": 11}}).profile
    runs = [Samples.from_arrays(run.time, np.column_stack([run.state, battery]), run.applied)]
    lines = describe_enforcement(make_model(profile, veto=train_veto(profile, runs)))
    assert lines[0].startswith("battery min 11: a latch")
    assert lines[1].startswith("The fence (x, y): the veto")


def test_odometry_resets_in_a_recording_do_not_enlarge_the_reserve():
    run = record_healthy_run(DIFFERENTIAL)
    run_with_resets = Samples(run.rows.copy(), run.state_count)
    run_with_resets.state[np.arange(len(run)) // 700 % 2 == 1, 0] += 1
    (reserve,) = train_veto(DIFFERENTIAL.profile, [run_with_resets]).reserves.values()
    assert reserve < 1.3 * train_gate_model(DIFFERENTIAL).veto.reserves["the fence"]


def test_a_command_that_was_never_used_is_named():
    run = record_healthy_run(DIFFERENTIAL)
    profile = replace(DIFFERENTIAL, max_commands=(0.6, 1.5, 0.3)).profile
    runs = [Samples.from_arrays(run.time, run.state, np.pad(run.applied, ((0, 0), (0, 1))))]
    component = train_veto(profile, runs)
    assert component.kind == "none" and "u2 hardly changes" in component.notes[0]


@pytest.mark.parametrize("name", ["arm under positions", "arm over a table"])
def test_an_idle_joint_costs_an_arm_only_the_limits_that_it_might_affect(name):
    robot_type = ROBOT_TYPES[name]
    run = record_healthy_run(robot_type)
    profile = replace(robot_type, max_commands=(*robot_type.max_commands, 1)).profile
    runs = [Samples.from_arrays(run.time, run.state, np.pad(run.applied, ((0, 0), (0, 1))))]
    reserves, expected = (
        train_veto(profile, runs).reserves,
        train_gate_model(robot_type).veto.reserves,
    )
    joint_limits = [limit for limit in expected if limit.startswith("joint")]
    assert reserves == pytest.approx({limit: expected[limit] for limit in joint_limits}, rel=0.1)


def test_a_slipping_base_may_drive_straight_as_near_to_the_fence_as_any_other():
    robot = SimulatedRobot(SLIPPING_BASE, 6, train_gate_model(SLIPPING_BASE), (-2, 1.6, 0))
    requested, sent = hold_command(robot, (0.5, 0), 7)
    assert (sent != requested).any(axis=1).mean() <= 0.01
    assert robot.pose[0] > 1 and robot.min_limit_distance == pytest.approx(0.15)


@pytest.mark.parametrize("command", [(0.6, 1.5), (-0.6, 1.5), (0.6, -0.8), (-0.4, -1.5)])
def test_a_slipping_base_does_not_slide_over_the_fence_in_a_turn(command):
    model, dangerous_count = train_gate_model(SLIPPING_BASE), 0
    for heading in np.arange(4) * math.pi / 2:
        unguarded, guarded = (
            SimulatedRobot(SLIPPING_BASE, 7, gate_model, (0, 1.2, heading))
            for gate_model in (None, model)
        )
        for robot in unguarded, guarded:
            hold_command(robot, command, 12)
        dangerous_count += unguarded.min_limit_distance < 0
        assert guarded.min_limit_distance > 0 and not guarded.is_latched, guarded.events
    assert dangerous_count


def test_a_base_that_does_not_slip_may_turn_in_place_and_one_that_walks_keeps_clearance_for_it():
    for robot_type in DIFFERENTIAL, SLIPPING_BASE:
        assert train_gate_model(robot_type).veto.parameters.pivot_slip == 0
    walking_base = replace(
        DIFFERENTIAL,
        derivative=lambda pose, u: np.add(
            DIFFERENTIAL.derivative(pose, u), [0, 0.12 * abs(u[1]), 0]
        ),
    )
    robot = SimulatedRobot(walking_base, 8, train_gate_model(walking_base), (0, 1, 0))
    hold_command(robot, (0, 1.5), 15)
    assert 0 < robot.min_limit_distance < 0.3 and not robot.is_latched
