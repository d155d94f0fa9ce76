"""A contact stops the arm at once, and `retract_seconds` then backs it off."""

import math

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    HOLD,
    PERIOD,
    InstrumentedArmHarness,
    P,
    Q,
    follow_commands,
    follow_contingency,
    make_context,
    make_envelope,
    make_position_channel,
    make_profile,
    match_commands,
    start_arm_harness,
    stream_motion,
)

from ood_monitor.guard.commands.values import MotionState
from ood_monitor.guard.contingencies.contact import is_motion_resisted
from ood_monitor.model.envelope import CommandChannelModel

POSITION, _, VELOCITY, _, EFFORT, IDLE_EFFORT = InstrumentedArmHarness.NAMES
SIGNS = pytest.mark.parametrize("sign", [-1, 1])


def start_moving_arm(sign=1, **hold_settings):
    """Return a harness whose first joint moves at 0.5 rad/s, and its last command for that joint.

    The joint is then measured 0.005 rad behind that command.
    """
    harness = InstrumentedArmHarness(**hold_settings)
    harness.state[2] = 0.5 * sign
    commanded = stream_motion(harness, [0.5 * sign, 0])[0]
    harness.state[0] = commanded - 0.005 * sign
    return harness, commanded


@SIGNS
@pytest.mark.parametrize(
    ("name", "deviation", "origin", "is_contact"),
    [
        (EFFORT, 0.1, "semantic", True),
        (EFFORT, 5, "sensory", True),
        (EFFORT, -5, "semantic", False),
        (IDLE_EFFORT, 5, "semantic", False),
        (VELOCITY, -0.1, "unknown", True),
        (VELOCITY, 0.1, "semantic", False),
        (VELOCITY, -0.1, "sensory", False),
        (POSITION, -0.1, "semantic", True),
        (POSITION, 0.1, "semantic", False),
        (POSITION, -0.1, "sensory", False),
    ],
)
def test_only_an_alarm_that_shows_resistance_stops_at_once(
    sign, name, deviation, origin, is_contact
):
    harness, _ = start_moving_arm(sign)
    harness.inject_deviation(name, sign * deviation, origin)
    harness.step()
    assert harness.gate.is_braking is not is_contact


@SIGNS
def test_contact_holds_the_position_that_the_arm_has_reached(sign):
    harness, commanded = start_moving_arm(sign)
    harness.inject_deviation(EFFORT, 5 * sign)
    assert harness.run(0.1) == match_commands(*[[commanded - 0.005 * sign, 1]] * 6)


@SIGNS
@pytest.mark.parametrize(("effort", "is_contact"), [(13.6, True), (13.5, False), (-50, False)])
def test_effort_beyond_the_recordings_is_a_contact_whichever_joint_the_alarm_names(
    sign, effort, is_contact
):
    # The recorded efforts are within -9 and 9, so the margin is 4.5.
    harness, _ = start_moving_arm(sign)
    harness.state[4] = sign * effort
    harness.inject_deviation(IDLE_EFFORT, 5)
    harness.step()
    assert harness.gate.mode == "latched" and harness.gate.is_braking is not is_contact


def test_old_effort_reading_shows_no_contact():
    harness, _ = start_moving_arm()
    harness.state[4] = 50
    harness.step()
    harness.state[4] = math.nan
    harness.step()
    assert harness.gate.mode == "latched" and harness.gate.is_braking


def make_lagging_context(speed, age=0.0, is_noisy=False):
    """Return a context whose first joint is measured at 1 rad, `age` seconds ago, at `speed`."""
    context = make_context(
        make_profile(contingency=HOLD),
        make_envelope(
            make_position_channel(0, max_lead=0.125, tolerance=0.125, is_noisy=is_noisy),
            make_position_channel(1),
        ),
    )
    context.readings.update([0, 1], [1, 1], age)
    context.arm.add_readings([0, 1], [1, 1])
    context.arm.joints[0].velocity = speed
    return context


@SIGNS
@pytest.mark.parametrize(
    ("speed", "lead", "age", "is_contact"),
    [
        (0.25, 0.126, 0, True),
        (0.25, 0.125, 0, False),
        (0.26, 0.5, 0, False),
        (-1, 0.126, 0, True),
        (0, -0.5, 0, False),
        (0, 0.151, 0.05, True),
        (0, 0.149, 0.05, False),
        (0, 0.5, 0.07, False),
    ],
)
def test_joint_falls_behind_if_it_is_slow_and_further_behind_than_recorded(
    sign, speed, lead, age, is_contact
):
    # At 0.5 rad/s the recorded lag is 0.0625 rad, and half the tolerance is as much again.
    commanded = MotionState([1 + sign * lead, 1], [0.5 * sign, 0])
    assert is_motion_resisted(make_lagging_context(sign * speed, age), commanded) is is_contact


@pytest.mark.parametrize(
    ("is_noisy", "reading", "is_contact"),
    [(True, 1, False), (True, 1.0001, True), (False, 1, True)],
)
def test_noisy_sensor_that_repeats_its_reading_shows_no_contact(is_noisy, reading, is_contact):
    context = make_lagging_context(0, is_noisy=is_noisy)
    context.clock.time += PERIOD
    context.readings.update([0], [reading], 0)
    context.arm.add_readings([0], [reading])
    assert is_motion_resisted(context, MotionState([1.2, 1], [0.5, 0])) is is_contact


def test_faulty_reading_and_a_command_at_rest_show_no_contact():
    context = make_lagging_context(0)
    assert not is_motion_resisted(context, MotionState([2, 2], [0, 0]))
    context.readings.mark_faulty([P], "unknown")
    assert not is_motion_resisted(context, MotionState([2, 1], [0.5, 0]))


def test_contact_during_braking_stops_at_once():
    harness, commanded = start_moving_arm()
    assert harness.latch_with_alarm()[0] == approx([commanded + 0.0096, 1])
    harness.state[0] = commanded
    harness.inject_deviation(EFFORT, 5)
    assert harness.run(0.06)[-3:] == match_commands(*[[commanded, 1]] * 3)
    assert not harness.gate.is_braking


def test_old_alarm_shows_no_contact():
    context = make_lagging_context(0.5)
    context.readings.record_alarm_deviations({P: -1})
    commanded = MotionState([1, 1], [0.5, 0])
    context.clock.time += 0.5
    assert is_motion_resisted(context, commanded)
    context.clock.time += 0.01
    assert not is_motion_resisted(context, commanded)


def start_retracting_arm(sign=1):
    """Return a harness one period into a retraction of 0.2 s, and the position of the contact."""
    harness, commanded = start_moving_arm(sign, retract_seconds=0.2)
    harness.inject_deviation(EFFORT, 5 * sign)
    contact_position = commanded - 0.005 * sign
    assert harness.step()[0] == approx([contact_position, 1]) and harness.gate.is_braking
    return harness, contact_position


@SIGNS
def test_retraction_goes_back_along_the_last_samples_within_the_limits(sign):
    harness, contact_position = start_retracting_arm(sign)
    sent = np.array(follow_contingency(harness, 40))
    # Ten samples: the contact, one 0.005 rad before it, and eight more that are 0.01 rad apart.
    assert sent[-1] == approx([contact_position - 0.085 * sign, 1]) and not harness.gate.is_braking
    assert (sign * np.diff(sent[:, 0]) <= 0).all() and (sent[:, 1] == 1).all()
    assert 0.7 * FIRST_STEP < np.abs(np.diff(sent[:, 0], 2)).max() <= 1.01 * FIRST_STEP


def test_alarm_without_a_contact_does_not_retract():
    harness, commanded = start_moving_arm(retract_seconds=0.2)
    harness.inject_deviation(EFFORT, -5)
    assert follow_contingency(harness, 20)[-1] == approx([commanded + 0.0625, 1])


def test_controller_that_first_publishes_during_a_retraction_does_not_interrupt_it():
    harness = InstrumentedArmHarness(retract_seconds=0.2)
    for step in range(41):
        follow_commands(harness, [None], operator=[1 + 0.01 * step, 1])
    harness.step(operator=[math.nan, 1], channels=())
    harness.inject_deviation(EFFORT, 5)
    contact_position = harness.state[0]
    harness.step()
    follow_contingency(harness, 5)
    follow_commands(harness, [[2, 1]] * 40)
    assert harness.sent[-1] == approx([contact_position - 0.08, 1])


@pytest.mark.parametrize("is_shutdown", [False, True])
def test_blocked_arm_is_stopped_where_it_is_and_retracts_except_at_a_shutdown(is_shutdown):
    harness = InstrumentedArmHarness(retract_seconds=0.4)
    stream_motion(harness, [0.5, 0])
    for step in range(1, 11):
        harness.step([1.4 + 0.01 * step, 1])
    if is_shutdown:
        assert harness.shut_down() == match_commands([1.39, 1])
    else:
        assert harness.latch_with_alarm()[0] == approx([1.39, 1])
        assert follow_contingency(harness, 40)[-1] == approx([1.31, 1])


def test_shutdown_ends_a_retraction():
    harness, contact_position = start_retracting_arm()
    assert harness.shut_down()[-1] == approx([contact_position, 1], abs=0.002)


def test_operator_ends_a_retraction_for_good():
    harness, contact_position = start_retracting_arm()
    harness.step(operator=[contact_position, 1])
    assert not harness.gate.is_braking
    assert harness.run(0.8)[-1] == approx([contact_position, 1])


def test_blocked_joint_that_the_alarm_names_is_a_contact_if_its_velocity_channel_agrees():
    harness, _ = start_moving_arm()
    harness.state[0], harness.state[2] = 1.39, 0.0
    for step in range(1, 11):
        harness.step([1.4 + 0.01 * step, 1])
    assert harness.latch_with_alarm(POSITION) == match_commands([1.39, 1], [1.39, 1])


def test_retraction_goes_the_short_way_through_a_wrap_and_takes_unmeasured_joints_along():
    channel_models = [
        make_position_channel(0, wraps_around=True, low=-math.pi, high=math.pi),
        CommandChannelModel(max_rate=1),
    ]
    harness = start_arm_harness(
        (2.8, 1),
        channel_models,
        state={P: {"kind": "angle"}, Q: {}},
        contingency={"kind": "hold", "retract_seconds": 0.2},
    )
    follow_commands(
        harness,
        [[math.remainder(2.8 + 0.01 * step, math.tau), 1 + 0.005 * step] for step in range(41)],
    )
    harness.inject_alarm(Q)
    harness.verdict_fields |= {"channels": (P,), "deviations": (-0.1,), "origin": "semantic"}
    sent = np.array(follow_contingency(harness, 40))
    assert np.abs(np.diff(sent, axis=0)).max() <= PERIOD
    assert sent[-1] == approx([3.11 - math.tau, 1.155])
