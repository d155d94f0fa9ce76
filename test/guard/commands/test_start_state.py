"""A new source's motion starts from where the robot is, at the speed that it has."""

import math

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    OPERATOR,
    TIMEOUT,
    A,
    B,
    GateHarness,
    InstrumentedArmHarness,
    P,
    Q,
    make_context,
    make_envelope,
    make_position_channel,
    make_profile,
    make_velocity_channel,
    match_commands,
    start_arm_harness,
    start_base_harness,
)

from ood_monitor.guard.commands.selection import SelectedCommand, Source
from ood_monitor.guard.commands.start_state import (
    estimate_braking_state,
    estimate_hand_over_state,
    get_measured_speed,
)
from ood_monitor.guard.events import Event
from ood_monitor.model.envelope import CommandChannelModel

# The measured velocity has decayed to nothing after this many seconds at rest.
REST_SECONDS = 0.8


def test_rate_limit_starts_from_the_declared_value_or_an_unmeasured_request():
    rate_limited = {A: {"max_rate": 1}, B: {"max_rate": 1}}
    constant = {"kind": "constant", "values": {A: 3, B: 4}}
    harness = start_base_harness(
        CommandChannelModel(),
        CommandChannelModel(kind="position"),
        command=rate_limited,
        contingency=constant,
    )
    assert harness.step([9, 9]) == match_commands([3.02, 9])
    shadow = GateHarness(make_profile(rate_limited, contingency=None), shadow=True).start()
    shadow.step([9, -9])
    assert shadow.gate.decision.command == approx([0.02, -0.02])


def test_arm_moved_externally_while_the_controller_is_silent_is_left_there():
    harness = start_arm_harness()
    harness.step([1, 1])
    assert harness.run(0.3)[-1] == [1, 1]
    assert harness.move_state([0, 1], 50) == [[1, 1]] * 2
    assert harness.run(REST_SECONDS) == [] and harness.gate.applied_command == approx([0, 1])
    assert (
        str(harness.notices[-1])
        == "last resort: the arm is not where it was sent, so `hold` sends nothing"
    )
    assert harness.latch_with_alarm() == []
    harness.reset()
    assert harness.step([1, 1]) == match_commands([FIRST_STEP, 1])


def test_arm_moved_externally_during_a_latch_accelerates_back_from_there():
    harness = start_arm_harness()
    harness.step([1, 1])
    harness.latch_with_alarm()
    assert harness.move_state([1, 2], 50, [1, 1]) == [[1, 1]] * 2
    harness.run(REST_SECONDS)
    harness.reset()
    assert harness.run(0.04, [1, 1]) == match_commands([1, 2 - FIRST_STEP], [1, 2 - 3 * FIRST_STEP])


@pytest.mark.parametrize(("requested", "sent"), [(0, 0), (1, FIRST_STEP)])
def test_arm_moved_between_two_rare_commands_starts_from_its_new_position(requested, sent):
    harness = start_arm_harness(command_topic={"timeout": 60}, operator=OPERATOR)
    assert harness.step([1, 1]) + harness.move_state([0, 1], 25) + harness.run(REST_SECONDS) == [
        [1, 1]
    ]
    assert harness.step([requested, 1]) == match_commands([sent, 1])


@pytest.mark.parametrize("invalid_reading", [[0, 0], [1.7, 0.3], [math.nan, 1e308]])
def test_neither_hold_nor_the_resume_follows_an_invalid_reading(invalid_reading):
    harness = start_arm_harness()
    harness.step([1, 1])
    harness.state = invalid_reading
    assert harness.run(0.3)[-1] == [1, 1]
    harness.state = [1, 1]
    harness.latch_with_alarm()
    harness.reset()
    assert harness.run(0.04, [2, 1])[-1] == approx([1 + FIRST_STEP, 1])
    assert {tuple(command) for command in harness.sent[:-1]} == {(1, 1)}


@pytest.mark.parametrize(("requested", "sent"), [(0, 1 - FIRST_STEP), (1.52, 1.5 + FIRST_STEP)])
@pytest.mark.parametrize("controller_command", [[1, 1], None])
def test_faulty_reading_is_the_start_only_if_the_request_confirms_it(
    controller_command, requested, sent
):
    harness = start_arm_harness(operator=OPERATOR)
    harness.step([1, 1])
    harness.latch_with_alarm(P)
    harness.move_state([1.5, 1], 10, [1, 1])
    harness.run(REST_SECONDS, controller_command)
    assert harness.step(operator=[requested, 1])[-1] == approx([sent, 1])


@pytest.mark.parametrize(
    ("position", "outage_seconds", "start"),
    [(1.04, 0, 1), (1.06, 0, 1.06), (1.06, 0.1, 1.06), (1.06, 0.3, 1)],
)
def test_start_is_the_last_command_unless_the_arm_is_known_to_be_elsewhere(
    position, outage_seconds, start
):
    harness = start_arm_harness(operator=OPERATOR)
    harness.step([1, 1])
    harness.state = [position, 1]
    harness.run(REST_SECONDS, [1, 1])
    harness.run(outage_seconds, [1, 1], channels=())
    # After the state's timeout, `hold` has sent a command half a period ago.
    first_step = FIRST_STEP / 4 if outage_seconds > TIMEOUT else FIRST_STEP
    assert harness.step(operator=[2, 1], channels=())[-1] == approx([start + first_step, 1])


def test_zeros_from_a_disconnected_driver_are_neither_a_start_nor_held():
    harness = start_arm_harness((0, 0), recorded={"low": (0.5, -2)})
    assert harness.run(0.6, [1, 1]) + harness.step([0, 0]) == []
    assert (
        str(harness.notices[0])
        == f"command blocked: {P} can't be trusted, so where to start is unknown"
    )
    harness.state = [0.5, 0]
    assert harness.step([1, 0])[-1] == approx([0.5 + FIRST_STEP, 0])
    assert Event.COMMAND_BLOCKED not in harness.active_events


def test_first_reading_of_zeros_counts_only_once_settled_or_requested():
    assert start_arm_harness((0, 0)).step([0.05, 0]) == match_commands([FIRST_STEP, 0])
    harness = start_arm_harness((0, 0))
    assert harness.run(0.46, [1, 1]) == []
    sent = harness.run(0.08, [1, 1])
    assert sent[:-1] == [[0, 0]] * 2 and sent[-1] == approx([FIRST_STEP] * 2)


def test_second_publisher_of_zeros_never_gets_the_arm_sent_there():
    harness = start_arm_harness((0, 0))
    for step in range(40):
        harness.state = [0.5 * (step % 2)] * 2
        harness.step([1, 1])
    assert harness.sent == []
    harness.state = [0.5, 0.5]
    assert harness.run(0.6, [1, 1])[0] == approx([0.5 + FIRST_STEP] * 2)


@pytest.mark.parametrize(
    ("faulty_channel", "position", "requested", "start"),
    [(Q, 1.125, 2, 1), (P, 1.25, 1.375, 1.25), (P, 1.25, 1.376, 1)],
)
def test_distance_equal_to_the_tolerance_counts_as_the_same_position(
    faulty_channel, position, requested, start
):
    harness = start_arm_harness(
        channel_models=[make_position_channel(0, tolerance=0.125), make_position_channel(1)],
        recorded={"step": (1, 1)},
        operator=OPERATOR,
    )
    harness.step([1, 1])
    harness.latch_with_alarm(faulty_channel)
    harness.state[0] = position
    harness.run(REST_SECONDS, [1, 1])
    assert harness.step(operator=[requested, 1])[-1][0] == approx(start, abs=1.001 * FIRST_STEP)


SIGNS = pytest.mark.parametrize("sign", [-1, 1])


def make_moving_context(speed, previous=None, age=0.0, limits=(), **recorded):
    """Return the context of one joint measured at 0 rad and `speed`, with the command `previous`.

    Its servo lag is 0.1 s, and its tolerance 0.05 rad.
    """
    profile = make_profile({A: dict(limits)}, contingency="hold")
    context = make_context(profile, make_envelope(make_position_channel(0, **recorded)))
    context.readings.update([0], [0], age)
    context.arm.add_readings([0], [0])
    context.arm.joints[0].velocity = speed
    if previous:
        position, velocity = ([value] for value in previous)
        context.history.record_command(
            SelectedCommand(Source.CONTROLLER, None, position, velocity, start=[0])
        )
    return context


@SIGNS
@pytest.mark.parametrize(
    ("speed", "options", "expected"),
    [
        (0.5, {}, (0.05, 0.5)),
        (3, {}, (0.1, 1)),
        (0.5, {"max_lead": 9}, (0.1, 0.5)),
        (0.5, {"limits": {"max_rate": 0.25}}, (0.025, 0.25)),
        (0.5, {"limits": {"min": -0.01, "max": 0.01}}, (0.01, 0.5)),
    ],
)
def test_first_motion_continues_the_measured_one_within_the_limits(sign, speed, options, expected):
    (position,), (velocity,) = estimate_hand_over_state(
        make_moving_context(sign * speed, **options), [1]
    )
    assert (sign * position, sign * velocity) == approx(expected)


@SIGNS
@pytest.mark.parametrize(
    ("speed", "previous", "age", "hand_over", "braking"),
    [
        # It follows its command, up to the tolerance and the lag at its speed.
        (0.5, (0.099, 0.6), 0, (0.099, 0.6), (0.099, 0.6)),
        (0.5, (0.101, 0.6), 0, (0.05, 0.5), (0.05, 0.5)),
        # An old reading is behind by the commanded motion since.
        (0.5, (0.129, 0.6), 0.05, (0.129, 0.6), (0.129, 0.6)),
        (0.5, (0.131, 0.6), 0.05, (0.05, 0.5), (0.05, 0.5)),
        # The command is faster than the joint can have become in its lag and the smoothing time.
        (0.1, (0.05, 0.9), 0, (0.05, 0.36), (0.05, 0.36)),
        (0.1, (0.05, 0.9), 0.05, (0.05, 0.46), (0.05, 0.46)),
        # It moves away from its command.
        (-0.5, (0.051, 0), 0, (-0.05, -0.5), (0, 0)),
    ],
)
def test_command_is_continued_only_while_the_joint_follows_it(
    sign, speed, previous, age, hand_over, braking
):
    context = make_moving_context(sign * speed, [sign * value for value in previous], age)
    assert sign * np.ravel(estimate_hand_over_state(context, [9])) == approx(hand_over)
    state, unusable = estimate_braking_state(context, context.history.get_motion(), False)
    assert sign * np.ravel(state) == approx(braking) and unusable == []


@pytest.mark.parametrize(
    ("is_faulty", "expected"), [(False, (([0], [0]), [])), (True, (([0.04], [0]), [P]))]
)
def test_contact_starts_at_rest_and_at_the_reading_unless_that_is_faulty(is_faulty, expected):
    context = make_moving_context(0.5, (0.04, 0.5))
    context.readings.mark_faulty([P] * is_faulty, "unknown")
    assert estimate_braking_state(context, context.history.get_motion(), True) == expected


@pytest.mark.parametrize(("change_time", "start"), [(0, 0), (0.01, 1)])
def test_old_reading_is_a_start_only_if_no_command_has_changed_since(change_time, start):
    context = make_moving_context(0, (1, 0))
    context.history.change_time, context.clock.time = change_time, 0.1
    assert estimate_hand_over_state(context, [9]) == ([start], [0])


def test_unmeasured_joint_keeps_its_command_over_a_pause():
    context = make_context(make_profile(contingency="hold"))
    context.history.record_command(SelectedCommand(Source.CONTROLLER, None, [1, -2]))
    context.clock.time = 9
    assert estimate_hand_over_state(context, [5, 5]) == ([1, -2], [0, 0])


@pytest.mark.parametrize(("age", "expected"), [(TIMEOUT, 0.5), (TIMEOUT + 0.001, None)])
def test_measured_speed_is_usable_up_to_its_topics_timeout(age, expected):
    context = make_context(
        None, make_envelope(make_velocity_channel(), make_velocity_channel(feedback_index=0))
    )
    context.readings.update([0, 1], [0.5, 9], age)
    assert (get_measured_speed(context, 0), get_measured_speed(context, 1)) == (None, expected)


@pytest.mark.parametrize(
    ("pause_seconds", "speed", "expected"), [(0, 0.25, 2), (0.1, 0.25, 0.25), (0.1, -1, 0)]
)
def test_after_a_pause_a_velocity_starts_from_the_measured_speed(pause_seconds, speed, expected):
    context = make_context(
        envelope=make_envelope(make_velocity_channel(feedback_index=0), make_velocity_channel())
    )
    context.history.record_command(SelectedCommand(Source.CONTROLLER, "", [2, 2]))
    context.clock.time += pause_seconds
    context.readings.update([0], [speed], 0)
    assert estimate_hand_over_state(context, [3, 3]).position == [expected, 2]


def test_before_the_first_command_an_unmeasured_channel_is_at_rest():
    assert estimate_hand_over_state(make_context(), [3, 3]) == ([0, 0], [0, 0])


@pytest.mark.parametrize(("is_stream", "lead"), [(True, 0.05), (False, 0)])
def test_only_a_stream_starts_ahead_of_a_joint_that_moves_before_the_first_command(is_stream, lead):
    harness = start_arm_harness()
    harness.move_state([1.4, 1], 40)
    start = estimate_hand_over_state(harness.gate._arbiter._context, [2, 1], is_stream)
    assert start.position == approx([1.4 + lead, 1])


def test_first_request_starts_ahead_of_a_moving_joint_by_its_servos_lag():
    harness = start_arm_harness()
    harness.move_state([1.4, 1], 40)
    harness.state = [1.41, 1]
    assert harness.step([2, 1]) == match_commands([1.41 + 0.05 + 0.01 + FIRST_STEP, 1])


@pytest.mark.parametrize(("measured_speed", "expected"), [(-1, 0.8), (-0.7, 1)])
def test_a_suspect_reading_is_a_start_only_if_its_velocity_confirms_it(measured_speed, expected):
    harness = InstrumentedArmHarness()
    harness.run(0.6, [1, 1])
    harness.state[2] = measured_speed
    harness.move_state([0.8, *harness.state[1:]], 10, [1, 1])
    context = harness.gate._arbiter._context
    context.readings.mark_faulty(harness.NAMES[:1], "unknown")
    context.arm.joints[0].velocity = 0.0
    assert estimate_hand_over_state(context, [2, 1]).position == approx([expected, 1])
    _, unusable = estimate_braking_state(context, context.history.get_motion(), False)
    assert unusable == ([] if expected < 1 else [harness.NAMES[0]])
