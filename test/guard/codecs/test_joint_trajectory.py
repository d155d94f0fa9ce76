import math

import numpy as np
import pytest
from pytest import approx
from support.gate import CeilingVeto, P, Q, make_envelope, make_position_channel, make_profile
from support.gate_messages import (
    NOW,
    get_invalid_command_cause,
    make_trajectory,
    start_message_harness,
)

from ood_monitor.errors import InputError
from ood_monitor.guard.codecs import create_message_codec
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import InvalidCommandError
from ood_monitor.guard.events import Event
from ood_monitor.model.envelope import CommandChannelModel

trajectory_msgs = pytest.importorskip("trajectory_msgs.msg")

NAN = math.nan
ARM_CHANNELS = {"a/positions": {"min": -2, "max": 2, "max_rate": 2}, "b/positions": {}}
HOLD = {"kind": "hold", "measured": {"/cmd/a/positions": P, "/cmd/b/positions": Q}}


def start_arm_harness(channels=ARM_CHANNELS, readings=(0, 0), contingency=HOLD, **options):
    """Return a harness that guards JointTrajectory commands for the joints a and b."""
    return start_message_harness(
        trajectory_msgs.JointTrajectory, channels, readings, contingency=contingency, **options
    )


def get_hold_positions(harness):
    """Assert that the last message sent is a one-point hold, and return its positions."""
    (point,) = harness.sent[-1].points
    assert harness.sent[-1].joint_names == ["a", "b"]
    assert point.time_from_start.nanosec > 0
    return list(point.positions)


@pytest.mark.parametrize(
    "message",
    [
        make_trajectory((1, [2, 9]), (3, [-2, 0])),
        make_trajectory((1, [9, 1]), names="ba"),
        make_trajectory((1, [1]), names="a"),
        make_trajectory((0, [0.01, 0], [0, 0], [0, 0]), (2, [2, 0], [0, 0], [0, 0])),
    ],
)
def test_a_trajectory_within_limits_passes_whole(message):
    harness = start_arm_harness()
    (sent,) = harness.step(message)
    assert sent is message and harness.notices == []


@pytest.mark.parametrize(
    ("points", "limit"),
    [
        ([(2, [1, 0]), (4, [2.1, 0]), (6, [1, 0])], "range on the way to point 1"),
        ([(0.1, [1, 0])], "max_rate on the way to point 0"),
        ([(0, [1, 0])], "max_rate"),
        ([(1, [1, 0]), (1.1, [0, 0]), (3, [1, 0])], "max_rate on the way to point 1"),
        ([(4, [1.9, 0], [1.5, 0]), (8, [1.9, 0], [0, 0])], "range on the way to point 1"),
        ([(2, [1, 0], [0, 0], [1e300, 0]), (4, [1, 0], [0, 0], [0, 0])], "range"),
    ],
)
def test_a_trajectory_that_breaks_a_limit_anywhere_is_blocked_whole(points, limit):
    harness = start_arm_harness()
    harness.step(make_trajectory(*points))
    assert get_hold_positions(harness) == [0, 0]
    assert limit in str(harness.notices[0])
    assert (harness.gate.mode, harness.active_events) == ("active", [Event.COMMAND_BLOCKED])


def test_other_arrays_and_discrete_values_are_limited_when_they_are_channels():
    channels = {"a/positions": {"values": [0, 1]}, "a/effort": {"max": 5}}
    for position, effort, should_pass in (1, 5, True), (1, 6, False), (0.5, 0, False):
        message = make_trajectory((1, [position], [], [], [effort]), (2, [0]), names="a")
        assert (
            message in start_arm_harness(channels, contingency="hold").step(message)
        ) == should_pass


def test_an_arm_beyond_a_limit_may_return_into_range():
    message = make_trajectory((1, [1.5, 0]))
    assert start_arm_harness(readings=(2.5, 0)).step(message) == [message]


def test_a_vetoed_goal_blocks_the_trajectory():
    harness = start_arm_harness(veto=CeilingVeto())
    harness.step(make_trajectory((2, [1.5, 0])))
    assert get_hold_positions(harness) == [0, 0]
    assert harness.vetoes == [([1.5, 0], [0, 0], -0.5)]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make_trajectory(), ": it is empty"),
        (make_trajectory((1, [0, 0]), (1, [0, 0])), ": its times don't rise"),
        (make_trajectory((1, [0]), (2, [0, 0])), "point 0 has 1 positions"),
        (make_trajectory((1, [], [1, 1])), "0 positions"),
        (make_trajectory((1, [0, 0], [0, math.nan]), (2, [0, 0])), "velocities of point 0"),
        (make_trajectory((1, [0, 0], [], [], [0, 99])), "b/effort"),
        (make_trajectory((1, [0, 0]), names="ac"), "the joint c"),
    ],
)
def test_a_malformed_trajectory_is_invalid(message, cause):
    harness = start_arm_harness()
    assert cause in get_invalid_command_cause(harness, message)
    assert get_hold_positions(harness) == [0, 0]


@pytest.mark.parametrize("source", ["command", "operator", "backup"])
def test_a_source_does_not_time_out_while_its_trajectory_runs(source):
    backup = {"kind": "backup", "topic": "/backup", "last_resort": HOLD}
    harness = start_arm_harness(contingency=backup, operator={"topic": "/joy"})
    if source != "command":
        harness.latch_with_alarm()
    message = make_trajectory((3, [1, 1]))
    assert harness.step(**{source: message})[-1] is message
    assert harness.run(3) == []
    assert harness.run(0.6)
    too_far = make_trajectory((3, [5, 1]))
    assert too_far not in harness.step(**{source: too_far})


def test_without_state_hold_uses_the_current_trajectory_position():
    harness = start_arm_harness()
    harness.step(make_trajectory((2, [2, 0]), (4, [2, 8])))
    harness.run(0.8)
    harness.run(0.3, channels=())
    assert get_hold_positions(harness) == approx([1, 0], abs=0.03)


def test_a_trajectory_is_never_altered():
    with pytest.raises(InputError, match=r"^guard.*passed whole$"):
        start_arm_harness(cautious={"scale": 0.5})
    assert start_arm_harness(cautious={"scale": 1}).gate.mode == "active"
    profile = make_profile({"/cmd/a/positions": {}}, contingency="hold")
    codec = create_message_codec(profile, trajectory_msgs.JointTrajectory, None)
    with pytest.raises(InvalidCommandError, match=r"^a trajectory.*whole$"):
        codec.rewrite_message(codec.decode_message(codec.build_message([1])), [2])


def start_trained_arm_harness(readings=(1, 1), channels=None, clock_offset=None, **options):
    """Return an arm harness whose model recorded joint speeds of at most 1 rad/s.

    `clock_offset` is how many seconds the robot's state stamps are ahead of the gate's clock.
    """
    channels = channels or {"a/positions": {"max": 2}, "b/positions": {}}
    harness = start_arm_harness(
        channels,
        readings,
        envelope=make_envelope(make_position_channel(0), make_position_channel(1)),
        **options,
    )
    if clock_offset is not None:
        harness.get_stamp = lambda: harness.ros_time + clock_offset
        harness.run(0.06)
    return harness


def set_stamp(message, time):
    """Set the header stamp of `message` to `time` seconds, and return the message."""
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(time * 1e9), 10**9)
    return message


def is_forwarded(harness, message):
    """Send `message`, and return whether the gate forwarded it unchanged."""
    return any(sent is message for sent in harness.step(message))


@pytest.mark.parametrize(
    ("speed", "limit", "allowed"),
    [(0, 2, 1), (1.5, 2, 0), (1.5, 2.6, 0), (1.5, 2.62, 1), (-1.5, 2, 1)],
)
def test_the_range_check_includes_overshoot_from_the_initial_speed(speed, limit, allowed):
    harness = start_trained_arm_harness(
        (1.5 - 0.4 * speed, 1), {"a/positions": {"max": limit}, "b/positions": {}}
    )
    harness.move_state([1.5 - 0.02 * speed, 1], 19)
    harness.state[0] = 1.5
    assert is_forwarded(harness, make_trajectory((5, [1.5, 1], [0, 0]))) == allowed
    assert allowed or get_hold_positions(harness) == approx([1.5, 1])


@pytest.mark.parametrize("is_controller_active", [False, True])
@pytest.mark.parametrize(
    ("age", "allowed"), [(-9, 1), (0.1, 1), (3.2, 1), (3.3, 0), (4.8, 0), (6, 0)]
)
def test_a_trajectory_whose_old_stamp_implies_a_jump_is_blocked(is_controller_active, age, allowed):
    harness = start_trained_arm_harness()
    assert not is_controller_active or is_forwarded(harness, make_trajectory((9, [1, 1])))
    assert is_forwarded(harness, set_stamp(make_trajectory((5, [-1, 1])), NOW.sec - age)) == allowed
    if age == 4.8:
        assert get_hold_positions(harness) == [1, 1]
        assert harness.notices[-1].detail == (
            "/cmd/a/positions would leap by 2 in 0.22 s; "
            "start from where the robot is, or allow more time"
        )


@pytest.mark.parametrize(
    ("age", "seconds", "allowed"),
    [(0, 0.1, 1), (0.05, 0.15, 1), (0.1, 0.15, 0), (0, 0, 0), (0.25, 0.75, 0)],
)
def test_an_active_controller_may_move_fast_unless_an_old_stamp_causes_the_speed(
    age, seconds, allowed
):
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((9, [1, 1])))
    assert (
        is_forwarded(harness, set_stamp(make_trajectory((seconds, [0, 1])), NOW.sec - age))
        == allowed
    )


@pytest.mark.parametrize(("goal", "allowed"), [(0.24, True), (0.22, False)])
def test_the_first_trajectory_may_not_exceed_the_recorded_speed(goal, allowed):
    assert (
        is_forwarded(start_trained_arm_harness(), make_trajectory((0.5, [1, goal]), (0.6, [1, 2])))
        == allowed
    )


@pytest.mark.parametrize(("age", "allowed"), [(None, True), (0, True), (4.8, False)])
def test_a_stamp_is_read_by_the_clock_that_stamps_the_robots_state(age, allowed):
    harness, message = start_trained_arm_harness(clock_offset=500), make_trajectory((5, [-1, 1]))
    assert (
        is_forwarded(
            harness, message if age is None else set_stamp(message, harness.get_stamp() - age)
        )
        == allowed
    )


def test_constant_state_stamps_are_not_used_as_a_clock():
    harness = start_trained_arm_harness()
    harness.get_stamp = lambda: 1.0
    assert not is_forwarded(harness, set_stamp(make_trajectory((5, [-1, 1])), NOW.sec - 4.8))


def test_a_backup_trajectory_ages_until_it_is_selected():
    backup = {"kind": "backup", "topic": "/backup", "timeout": 2, "last_resort": HOLD}
    for wait_seconds, allowed in (0.1, True), (0.9, False):
        harness, message = (
            start_trained_arm_harness(contingency=backup),
            set_stamp(make_trajectory((1, [0, 1])), NOW.sec),
        )
        harness.step(make_trajectory((9, [1, 1])))
        harness.step(backup=message)
        harness.run(wait_seconds)
        assert (message in harness.latch_with_alarm()) == allowed


def test_a_trajectory_that_was_interrupted_does_not_run_again():
    backup = {"kind": "backup", "topic": "/backup", "last_resort": HOLD}
    harness, message = start_trained_arm_harness(contingency=backup), make_trajectory((5, [0, 1]))
    assert harness.step(backup=message) == [message]
    harness.step(make_trajectory((0.1, [1, 1])))
    assert message not in harness.run(0.5) and get_hold_positions(harness) == [1, 1]


def test_an_unmeasured_joint_starts_at_the_speed_of_the_active_trajectory():
    for seconds, allowed in (0.02, True), (0.5, False):
        harness = start_arm_harness({"a/positions": {"max": 2}}, contingency="hold")
        harness.run(0.6)
        assert is_forwarded(harness, make_trajectory((0, [0], [0]), (1, [1], [0]), names="a"))
        harness.run(seconds)
        assert is_forwarded(harness, make_trajectory((9, [1], [0]), names="a")) == allowed


@pytest.mark.parametrize(("position", "allowed"), [(1.24, True), (1.26, False)])
def test_an_arm_that_is_far_from_its_command_starts_from_where_it_is(position, allowed):
    harness = start_trained_arm_harness(
        channels={"a/positions": {"max_rate": 1}, "b/positions": {}}
    )
    harness.step(make_trajectory((9, [1, 1])))
    for state in np.linspace(1, position, 6):
        harness.state[0] = float(state)
        last = is_forwarded(harness, make_trajectory((0.1, [1, 1])))
    assert last == allowed


@pytest.mark.parametrize(("points", "allowed"), [([1.5, 0], 0), ([1.1, 0], 1), ([0.5, 1.5], 0)])
def test_past_a_limit_of_the_state_no_point_may_lead_further_out(points, allowed):
    harness = start_trained_arm_harness(state={P: {"max": 1.1}, Q: {}})
    harness.move_state([1.2, 1], 2)
    harness.run(0.1)
    harness.reset()
    assert (
        is_forwarded(harness, make_trajectory((2, [points[0], 1]), (4, [points[1], 1]))) == allowed
    )
    assert allowed or harness.notices[-1].detail == "it goes further past a limit of the state"


def test_hold_ends_a_trajectory_on_its_path_even_if_the_arm_has_left_it():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((1, [2, 1])))
    harness.move_state([1.2, 1.5], 20)
    assert len(harness.latch_with_alarm() + harness.run(0.1)) == 1 and get_hold_positions(
        harness
    ) == approx([1.2, 1], abs=0.011)


def test_the_operators_trajectory_is_ended_too_while_the_controller_is_silent():
    harness = start_trained_arm_harness(operator={"topic": "/joy"})
    harness.step(make_trajectory((0.1, [1, 1])))
    harness.run(0.4)
    harness.step(operator=make_trajectory((5, [2, 1])))
    harness.move_state([1, 1.2], 4)
    # The path has run for 0.12 s of its 5.02 s. The stop doesn't follow the displaced joint.
    speed = 1 / 5.02
    assert harness.shut_down() and get_hold_positions(harness) == approx(
        [1 + 0.12 * speed + speed**2 / 4, 1]
    )
    assert harness.sent[-1].points[0].time_from_start.sec == 0


def test_an_arm_moved_externally_after_its_trajectory_is_not_commanded_back():
    harness = start_trained_arm_harness(command_topic={"timeout": 60})
    harness.step(make_trajectory((0.1, [1, 1])))
    assert harness.move_state([0, 1], 20) + harness.latch_with_alarm() == []


def test_after_a_gate_stall_hold_uses_the_measured_position():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((2, [-1, 1])))
    harness.skip_time(1.5)
    assert harness.step(channels=()) == []
    # The monitor stopped it meanwhile.
    harness.state[0] = 0.25
    assert {tuple(sent.points[0].positions) for sent in harness.run(0.1)} == {(0.25, 1)}


def test_in_a_short_stall_of_the_state_a_trajectory_starts_from_the_last_reading():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((9, [1, 1])))
    harness.move_state([1.5, 1], 5)
    harness.run(0.1, channels=())
    message = make_trajectory((0.5, [1, 1], [0, 0]))
    assert harness.step(message, channels=()) == [message]
    assert harness.gate.applied_command == approx([1.49, 1], abs=0.01)


def test_a_joint_that_a_trajectory_leaves_out_stays_and_the_others_are_still_checked():
    harness = start_arm_harness({"a/positions": {}, "b/positions": {"max": 2}}, (1, 1))
    assert not is_forwarded(harness, make_trajectory((1, [3]), names="b"))
    assert is_forwarded(harness, make_trajectory((0.1, [2]), names="b"))
    assert harness.gate.decision.command == [1, 2]
    harness.run(0.12)
    assert harness.gate.applied_command == [1, 2]


def test_an_undeclared_zero_position_is_invalid_despite_an_unchecked_effort():
    harness = start_arm_harness(
        {"a/positions": {}}, contingency="hold", unchecked=["/cmd/b/effort"]
    )
    assert "b/positions is not under" in get_invalid_command_cause(
        harness, make_trajectory((1, [0, 0]))
    )


def test_joints_may_have_slashes_in_their_names():
    harness = start_arm_harness({"arm/a/positions": {"max": 1}}, contingency="hold")
    sent = [is_forwarded(harness, make_trajectory((1, [goal]), names=["arm/a"])) for goal in (1, 2)]
    assert sent == [True, False]


def test_the_operator_drives_for_as_long_as_its_trajectory_runs():
    harness = start_trained_arm_harness(operator={"topic": "/joy", "timeout": 0.1})
    harness.step(operator=make_trajectory((0.3, [1, 1])))
    harness.run(0.36)
    assert Event.OPERATOR_DRIVING in harness.active_events


def test_hold_stops_a_first_trajectory_where_the_arm_is_and_not_where_it_should_be():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((1, [2, 1])))
    harness.skip_time(0.1)
    harness.latch_with_alarm()
    assert get_hold_positions(harness) == [1, 1]


def test_the_path_of_an_arm_that_is_far_from_its_command_starts_where_it_is():
    harness = start_trained_arm_harness()
    for position in 1, 1.1, 1.2, 1.3:
        harness.state[0] = position
        assert is_forwarded(harness, make_trajectory((9, [1, 1])))
    assert harness.gate.applied_command == approx([1.3, 1], abs=0.01)


def test_hold_sends_its_braking_motion_once_and_then_the_final_pose():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((1.98, [2, 0.5])))
    harness.move_state([1.4, 0.8], 39)
    harness.state = [1.41, 0.795]
    (braking,) = harness.latch_with_alarm()
    (point,) = braking.points
    stop = [1.41 + 0.0625, 0.795 - 0.03125]
    assert braking.joint_names == ["a", "b"] and braking.header.stamp.sec == 0
    assert list(point.positions) == approx(stop) and list(point.velocities) == [0, 0]
    assert (point.time_from_start.sec, point.time_from_start.nanosec) == (0, 250_000_000)
    assert harness.move_state(stop, 11) == [] and harness.gate.is_braking
    assert harness.step() and get_hold_positions(harness) == approx(stop)
    assert not harness.gate.is_braking


def test_own_trajectory_has_each_later_point_with_its_velocities():
    profile = make_profile(
        {"/cmd/b/positions": {}, "/cmd/a/effort": {}, "/cmd/a/positions": {}}, contingency="hold"
    )
    codec = create_message_codec(profile, trajectory_msgs.JointTrajectory, None)
    points = np.array([[[0, 0, 0], [1, 0, 2], [3, 0, 4]], [[0, 0, 0], [5, 0, 6], [0, 0, 0]]], float)
    message = codec.build_trajectory_message(Trajectory(np.array([0, 0.5, 1.25]), points))
    assert message == make_trajectory(
        (0.5, [1, 2], [5, 6], [], [0, 0]), (1.25, [3, 4], [0, 0], [], [0, 0]), names="ba"
    )


def test_stamp_is_read_by_the_first_joint_that_has_a_measurement():
    envelope = make_envelope(CommandChannelModel(kind="position"), make_position_channel(1))
    harness = start_arm_harness(readings=(1, 1), contingency="hold", envelope=envelope)
    harness.get_stamp = lambda: harness.ros_time + 500
    harness.run(0.06)
    message = set_stamp(make_trajectory((5, [1, -1])), harness.get_stamp() - 4.8)
    assert not is_forwarded(harness, message) and "would leap" in harness.notices[0].detail


def test_operators_trajectory_is_neither_vetoed_nor_blocked_by_a_state_limit():
    harness = start_trained_arm_harness(
        state={P: {"max": 1.1}, Q: {}}, operator={"topic": "/joy"}, veto=CeilingVeto(0)
    )
    harness.move_state([1.2, 1], 2)
    message = make_trajectory((2, [1.5, 1]))
    assert harness.step(operator=message) == [message]


def test_channel_of_unknown_kind_may_jump_in_a_first_trajectory():
    envelope = make_envelope(make_position_channel(0), CommandChannelModel(max_rate=1, tolerance=0))
    hold = {"kind": "hold", "measured": {"/cmd/a/positions": P}, "values": {"/cmd/a/effort": 0}}
    harness = start_arm_harness(
        {"a/positions": {}, "a/effort": {}}, (1, 1), hold, envelope=envelope
    )
    assert is_forwarded(harness, make_trajectory((0.1, [1], [], [], [9]), names="a"))


def test_declared_position_approaches_its_value_after_the_braking_trajectory():
    hold = {
        "kind": "hold",
        "measured": {"/cmd/a/positions": P},
        "values": {"/cmd/b/positions": 1.1},
    }
    harness = start_trained_arm_harness(contingency=hold)
    harness.step(make_trajectory((1.98, [2, 1])))
    harness.move_state([1.41, 1], 40)
    (braking,) = harness.latch_with_alarm()
    assert list(braking.points[-1].positions) == approx([1.42 + 0.0625, 1])
    sent = harness.move_state([1.4825, 1], 11) + harness.run(1)
    positions = [1, *(message.points[0].positions[1] for message in sent)]
    assert positions[-1] == 1.1 and np.abs(np.diff(positions)).max() <= 0.02


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (make_trajectory(), "it is empty"),
        (make_trajectory((1, []), names=""), "it is empty"),
        (make_trajectory((1, [0, 0]), (1, [0, 0])), "don't rise"),
        (make_trajectory((-1, [0, 0])), "don't rise"),
        (make_trajectory((1, [0, 0]), names="aa"), "the joint a twice"),
    ],
)
def test_the_codec_rejects_an_empty_or_ambiguous_trajectory(message, reason):
    profile = make_profile({"/cmd/a/positions": {}, "/cmd/b/positions": {}}, contingency=HOLD)
    codec = create_message_codec(profile, trajectory_msgs.JointTrajectory, lambda: NOW)
    with pytest.raises(InvalidCommandError, match=reason):
        codec.decode_message(message)


def test_a_backup_takes_over_at_once_from_an_interrupted_trajectory():
    backup = {"kind": "backup", "topic": "/backup", "last_resort": HOLD}
    harness = start_arm_harness(contingency=backup, operator={"topic": "/joy"})
    harness.step(make_trajectory((5, [1, 0])))
    message = make_trajectory((5, [-1, 0]))
    harness.step(backup=message)
    harness.gate._arbiter.history.release_source()
    sent_count = len(harness.sent)
    harness.gate.handle_tick(*harness.times)
    assert harness.sent[sent_count:] == [message]


def test_a_running_trajectory_is_ended_although_the_arm_is_displaced():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((9, [1, 1]), (10, [1.5, 1])))
    harness.move_state([0.5, 1], 20)
    harness.run(0.6)
    assert harness.latch_with_alarm() and get_hold_positions(harness)[0] <= 1


def test_the_same_sources_next_trajectory_keeps_the_point_that_the_joint_has_reached():
    harness = start_trained_arm_harness()
    harness.step(make_trajectory((1.98, [2, 1])))
    harness.run(0.2)
    message = make_trajectory((2, [2, 1]))
    harness.gate.handle_command(message, *harness.times)
    assert harness.sent[-1] is message and harness.gate._arbiter.arm.joints[0].reached == 1
