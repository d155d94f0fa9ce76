"""The command that the robot has: its source, its velocity and its timing."""

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    HOLD,
    PERIOD,
    A,
    B,
    make_context,
    make_envelope,
    make_position_channel,
    make_profile,
)

from ood_monitor.guard.commands.selection import SelectedCommand, Shaping, Source
from ood_monitor.guard.commands.trajectory import Trajectory

CONTROLLER = Source.CONTROLLER
RAMP = Trajectory(np.array([0.0, 2]), np.array([[[1.0, 1], [2, 1]]]))


def make_arm_context(command=None, time=8.0):
    """Return the context of an arm at this clock `time`."""
    context = make_context(
        make_profile(command, contingency=HOLD),
        make_envelope(make_position_channel(0), make_position_channel(1)),
    )
    context.clock.time = time
    return context


def send_command(context, values, elapsed=0.0, **fields):
    """Record a command of the controller, `elapsed` seconds from now."""
    context.clock.time += elapsed
    context.history.record_command(SelectedCommand(CONTROLLER, values, values, **fields))


def test_nothing_is_in_force_before_the_first_command():
    history = make_arm_context().history
    assert history.get_position() is history.get_motion() is history.source is None
    assert not (
        history.is_streaming or history.is_trajectory_running or history.has_stalled_since_command
    )


@pytest.mark.parametrize(
    ("elapsed", "velocity", "motion_time"), [(0.05, [0.5, 0], 0), (0.051, [0, 0], 0.051)]
)
def test_stream_keeps_its_velocity_until_it_times_out(elapsed, velocity, motion_time):
    context = make_arm_context(time=0.0)
    send_command(context, [1, 2], velocity=[0.5, 0])
    context.clock.time = elapsed
    assert context.history.get_motion() == ([1, 2], velocity)
    assert context.history.motion_time == motion_time


@pytest.mark.parametrize(
    ("elapsed", "expected", "is_running"),
    [(1, ([1.5, 1], [0.5, 0]), True), (2, ([2, 1], [0, 0]), False)],
)
def test_trajectory_is_in_force_from_the_time_it_was_sent(elapsed, expected, is_running):
    context = make_arm_context()
    send_command(context, [2, 1], trajectory=RAMP)
    context.clock.time += elapsed
    history = context.history
    assert history.get_motion() == expected and history.get_position() == expected[0]
    assert history.is_trajectory_running is is_running


def test_reported_reference_has_priority_and_a_velocity():
    context = make_arm_context()
    send_command(context, [2, 1], trajectory=RAMP)
    for step in range(41):
        context.clock.time += PERIOD
        context.history.set_reference([-0.005 * step, 1])
    assert context.history.get_position() == [-0.2, 1]
    assert context.history.get_motion() == ([-0.2, 1], approx([-0.25, 0]))


@pytest.mark.parametrize(
    ("shaping", "velocity", "expected"),
    [
        (Shaping.LIMITED, [0, 1], True),
        (Shaping.BLENDING, None, False),
        (Shaping.NONE, [0, 1], False),
    ],
)
def test_shaped_motion_is_one_that_the_gate_changed_and_that_moves(shaping, velocity, expected):
    context = make_arm_context()
    send_command(context, [1, 1], velocity=velocity, shaping=shaping)
    assert context.history.is_shaping_motion is expected


@pytest.mark.parametrize(
    ("elapsed", "step", "unused_seconds"),
    [
        (0.03, 0.02, 0.01),
        (0.03, 0, 0.01),
        (0.03, -0.05, 0.005),
        (0.03, 0.1, 0),
        (0.01, 0, 0),
        (9, 0, 0.02),
    ],
)
def test_time_that_a_late_command_left_unused_goes_to_its_sources_next(
    elapsed, step, unused_seconds
):
    context = make_arm_context({A: {"max_rate": 2}, B: {"max_rate": 1}})
    send_command(context, [1, 1])
    send_command(context, [1 + step, 1], elapsed)
    context.clock.time += 0.01
    assert context.history.get_step_seconds(CONTROLLER) == approx(0.01 + unused_seconds)
    assert context.history.get_step_seconds(Source.OPERATOR) == PERIOD


def test_change_time_is_that_of_the_last_different_command():
    context = make_arm_context()
    for values in [1, 1], [1, 2], [1, 2]:
        send_command(context, values, 1)
    assert (context.history.change_time, context.history.sent_time) == (10, 11)


def test_adopted_pose_replaces_a_trajectory_until_the_next_command():
    context = make_arm_context()
    send_command(context, [2, 1], trajectory=RAMP, velocity=[1, 0])
    context.readings.update([0, 1], [0.5, 0.25], 0)
    context.arm.add_readings([0, 1], [0.5, 0.25])
    context.history.adopt_pose([1, 1])
    assert (
        context.history.get_motion() == ([0.5, 0.25], [0, 0]) and context.history.is_adopted is True
    )
    assert [joint.reached for joint in context.arm.joints.values()] == [0.5, 0.25]
    send_command(context, [1, 1], start=[0.75, 1])
    assert context.history.is_adopted is False and context.arm.joints[0].reached == 0.75


@pytest.mark.parametrize("fields", [{"velocity": [0.5, 0]}, {"trajectory": RAMP}])
@pytest.mark.parametrize("is_adopted", [False, True])
def test_successor_with_another_clock_continues_the_motion(fields, is_adopted):
    old, new = make_arm_context(), make_arm_context(time=1.0)
    send_command(old, [2, 1], **fields)
    old.clock.time, old.history.is_adopted = 8.03125, is_adopted
    new.history.copy_from(old.history)
    assert new.history.get_motion() == old.history.get_motion()
    assert new.history.motion_time == old.history.motion_time - 7.03125
    assert new.history.change_time == new.history.sent_time == 1 - 0.03125
    assert (new.history.is_adopted, new.history.source) == (is_adopted, None)


def test_a_successor_keeps_the_drivers_cycle():
    predecessor, successor = make_arm_context(), make_arm_context(time=0.005)
    predecessor.arm.add_readings([0, 1], [1, 1])
    predecessor.clock.time += 0.005
    successor.clock.time = 0.01
    successor.history.copy_from(predecessor.history)
    assert successor.history.cycle_time == approx(0.005)
