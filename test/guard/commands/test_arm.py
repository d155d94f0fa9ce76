"""Which readings count as an arm's joint positions."""

import math

import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    HOLD,
    PERIOD,
    GateHarness,
    P,
    Q,
    make_context,
    make_envelope,
    make_position_channel,
    make_profile,
    match_commands,
    start_arm_harness,
)

from ood_monitor.model.envelope import CommandChannelModel


@pytest.mark.parametrize(
    ("low", "high", "is_ignored"),
    [((0.5, -2), (2, 2), True), ((-2, -2), (2, -0.5), True), ((0, -2), (2, 0), False)],
)
def test_all_zero_reading_is_ignored_if_a_joint_was_never_recorded_at_zero(low, high, is_ignored):
    harness = start_arm_harness((0.1, 0.1), recorded={"low": low, "high": high})
    harness.state = [0, 0]
    harness.run(0 if is_ignored else 0.8)
    assert harness.step([1, 1]) == match_commands([0.1 * is_ignored + FIRST_STEP] * 2)


def test_one_joint_at_zero_is_an_ordinary_reading():
    assert start_arm_harness((0, 1), recorded={"low": (0.5, 0.5)}).step([1, 1]) == match_commands(
        [FIRST_STEP, 1]
    )
    harness = GateHarness(
        make_profile(contingency="hold"),
        envelope=make_envelope(make_position_channel(0), make_position_channel(1), low=(1, 1)),
    )
    harness.step(channels=(0,))
    harness.step(channels=(1,))
    assert harness.step([1, 0], channels=(0,)) == match_commands([FIRST_STEP, 0])


@pytest.mark.parametrize(("steps", "start"), [((0.1, 0.1), 1), ((0.1, 0.2), 1.3), ((0, 0), 1.3)])
def test_jump_threshold_is_that_of_the_fastest_joint_and_infinite_if_none_moved(steps, start):
    harness = start_arm_harness(
        recorded={"step": steps, "low": (-9, -9), "high": (9, 9)}, operator={"topic": "/joy"}
    )
    harness.step([1, 1])
    harness.move_state([1.3, 1], 1, [1, 1])
    harness.run(0.8, [1, 1])
    assert harness.step(operator=[2, 1])[-1:] == match_commands([start + FIRST_STEP, 1])


def test_joint_is_read_from_its_feedback_channel_and_only_if_it_is_a_position():
    channel_models = [
        make_position_channel(1),
        CommandChannelModel(kind="other", feedback_index=0, max_rate=1, max_lead=0.1),
    ]
    constant = {"kind": "constant", "values": {"/cmd/data/0": 0, "/cmd/data/1": 0}}
    harness = start_arm_harness(
        (5, 1), channel_models, state={P: {"kind": "angle"}, Q: {}}, contingency=constant
    )
    assert harness.step([1 + math.tau, -9]) == match_commands([1 + FIRST_STEP, -9])


def test_joint_without_a_reading_keeps_its_command_when_another_is_moved_externally():
    harness = start_arm_harness()
    harness.step([1, 1])
    harness.run(0.3)
    harness.move_state([0.8, 0.5], 8, channels=(0,))
    assert [harness.gate.applied_command] == match_commands([0.8, 1])


@pytest.mark.parametrize(
    ("elapsed", "max_period", "expected"),
    [(0.0197, 1, 0), (0.0199, 1, 0.02), (0.05, 1, 0.04), (0.035, 0.01, 0.03)],
)
def test_cycle_time_advances_by_whole_periods_from_the_last_joint_reading(
    elapsed, max_period, expected
):
    context = make_context(
        make_profile(contingency="hold"),
        make_envelope(make_position_channel(0), CommandChannelModel()),
    )
    context.clock.time = 1
    assert context.arm.get_cycle_time(max_period) == 1
    context.arm.add_readings([0], [0.5])
    context.clock.time += elapsed
    context.arm.add_readings([1], [0.5])
    assert context.arm.get_cycle_time(max_period) == approx(1 + expected)


@pytest.mark.parametrize(("other_reading", "is_trusted"), [(1.1, True), (9, False)])
def test_jump_of_one_joint_makes_the_whole_message_untrusted(other_reading, is_trusted):
    context = make_context(
        make_profile(contingency=HOLD),
        make_envelope(make_position_channel(0), make_position_channel(1)),
    )
    context.arm.add_readings([0, 1], [1, 1])
    context.arm.add_readings([0, 1], [1.1, other_reading])
    assert context.arm.joints[0].is_trusted(0.1) is is_trusted


@pytest.mark.parametrize(("readings", "is_trusted"), [([1, 1.1], True), ([1, 9, 9.1], False)])
def test_successor_continues_the_tracking_on_its_own_clock(readings, is_trusted):
    envelope = make_envelope(make_position_channel(0, is_noisy=True), make_position_channel(1))
    old, new = (make_context(make_profile(contingency=HOLD), envelope) for _ in range(2))
    old.clock.time = 8
    for reading in readings:
        old.clock.time += PERIOD
        old.arm.add_readings([0], [reading])
    old.arm.restart_path([1.05, 1])
    new.clock.time = old.clock.time + 16.01
    new.arm.copy_from(old.arm, 16)
    joint = new.arm.joints[0]
    assert new.arm.get_cycle_time(1) == approx(old.clock.time + 16)
    assert (joint.velocity, joint.reached) == (approx(2), 1.05)
    new.readings.update([0], [0], 0)
    assert joint.get_position(0) == approx(1.1) and joint.is_trusted(1) is is_trusted
    # A step above the jump size is motion if it continues the previous step.
    new.arm.add_readings([0], [readings[-1] + 0.25])
    assert joint.get_position(0) == approx(1.35)


def test_successor_copies_only_the_joints_that_both_models_measure():
    joints, other = [make_position_channel(0), make_position_channel(1)], CommandChannelModel()
    old = make_context(make_profile(contingency="hold"), make_envelope(joints[0], other))
    new = make_context(make_profile(contingency="hold"), make_envelope(*joints))
    old.arm.add_readings([0, 1], [1, 1])
    new.arm.copy_from(old.arm, 0)
    assert [joint.has_reading for joint in new.arm.joints.values()] == [True, False]


def test_a_jump_is_measured_against_the_largest_recorded_step():
    context = make_context(
        make_profile(contingency=HOLD),
        make_envelope(make_position_channel(0), make_position_channel(1)),
    )
    for pose in [1, 1], [1.21, 1]:
        context.clock.time += PERIOD
        context.arm.add_readings([0, 1], pose)
    assert not context.arm.joints[0].is_trusted(0.21)
