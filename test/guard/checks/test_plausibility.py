"""Values and jumps far beyond the recordings latch the gate without any detector."""

import math

import pytest
from support.gate import PERIOD, STOP, A, B, GateHarness, P, Q, make_envelope, make_profile

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord
from ood_monitor.profile.veto import VetoSettings

REQUEST = [0.5, 0.5]
CUMULATIVE = {"kind": "cumulative"}


def start_harness(channel=(), initial=0.0, low=-1, high=1, step=0.1, profile=None):
    """Return a started harness with P at `initial`. Q is another quantity, with a wide range."""
    envelope = make_envelope(low=(low, -99), high=(high, 99), step=(step, 99))
    harness = GateHarness(
        profile or make_profile(state={P: dict(channel), Q: {}}), envelope=envelope
    )
    harness.state[0] = initial
    return harness.start()


def is_accepted(harness, value):
    """Step with P at `value`, and return whether the gate finds it plausible."""
    harness.state[0] = value
    sent = harness.step(REQUEST)
    assert Event.EXCEPTION not in harness.active_events
    assert sent[-1] == (STOP if harness.gate.mode == "latched" else REQUEST)
    return Event.STATE_IMPLAUSIBLE not in harness.active_events


@pytest.mark.parametrize(
    ("channel", "low", "high", "step", "min_value", "max_value"),
    [
        ({}, -1, 1, 9, -9, 9),
        ({}, 10, 11, 9, -34, 55),
        ({}, -11, -10, 9, -55, 34),
        ({"min": -20, "max": 30}, -1, 1, 9, -20, 30),
        ({"kind": "quaternion"}, 0, 0.125, 9, -2, 2.125),
        ({}, 0, 0, 0, -4, 4),
    ],
)
def test_value_is_plausible_within_four_ranges_or_a_declared_limit(
    channel, low, high, step, min_value, max_value
):
    for bound, offset in (min_value, -0.01), (max_value, 0.01):
        harness = start_harness(channel, bound, low, high, step)
        assert not is_accepted(harness, bound + offset)
        assert harness.gate.active_events[Event.STATE_IMPLAUSIBLE].expected == (
            low if offset < 0 else high,
        )


def test_record_has_the_measured_and_the_expected_values():
    harness = start_harness()
    harness.gate.handle_state([0, 1], [3.4e38, -1e4], *harness.times)
    change = "3.4e+38 is far beyond the recorded -1 to 1"
    assert harness.gate.active_events[Event.STATE_IMPLAUSIBLE] == EventRecord(
        Event.STATE_IMPLAUSIBLE, change, TRANSIENT_EVENT_SECONDS, (P, Q), (3.4e38, -1e4), (1, -99)
    )
    harness = start_harness(initial=0.25)
    assert not is_accepted(harness, 2)
    assert harness.gate.active_events[Event.STATE_IMPLAUSIBLE] == EventRecord(
        Event.STATE_IMPLAUSIBLE,
        "jumped from 0.25 to 2",
        TRANSIENT_EVENT_SECONDS,
        (P,),
        (2,),
        (0.25,),
    )


@pytest.mark.parametrize(
    ("channel", "low", "high", "step", "jump"),
    [
        ({}, -1, 1, 0.125, 1.25),
        ({}, -1, 3, 0.001, 1),
        ({}, 0, 0, 0, 0.25),
        ({}, 8, 8, 0, 2),
        ({"kind": "angle"}, -3, 3, 0.025, 0.25),
        ({"kind": "angle"}, 0, 0, 0, 0.25),
        ({"kind": "cumulative", "max": 99}, 0, 90, 0.025, 0.25),
    ],
)
def test_a_jump_is_ten_of_the_largest_steps_and_a_quarter_of_the_range(
    channel, low, high, step, jump
):
    for sign in -1, 1:
        assert is_accepted(start_harness(channel, 0, low, high, step), sign * jump)
        assert not is_accepted(start_harness(channel, 0, low, high, step), sign * jump * 1.01)


def test_a_lost_message_allows_a_longer_step():
    for value, plausible in (2.9, True), (3.1, False):
        harness = start_harness()
        harness.run(2 * PERIOD, channels=(1,))
        assert is_accepted(harness, value) == plausible


@pytest.mark.parametrize(("rate", "allowed"), [(500, 5), (10, 1)])
def test_steps_are_counted_in_samples_or_in_messages_whichever_are_slower(rate, allowed):
    for fraction, plausible in (0.98, True), (1.02, False):
        profile = make_profile()
        profile.topics["/joints"] = profile.topics["/joints"].model_copy(update={"rate": rate})
        harness = start_harness(profile=profile)
        harness.run(4 * PERIOD, channels=(1,))
        assert is_accepted(harness, allowed * fraction) == plausible


def test_gaps_and_non_finite_values_are_left_to_the_freshness_check():
    harness = start_harness(step=0.001)
    harness.run(0.22, channels=(1,))
    assert is_accepted(harness, 8.9) and harness.cause.startswith("state stale")
    for value in math.nan, math.inf:
        harness = start_harness()
        assert is_accepted(harness, value) and harness.cause.startswith("state not finite")


def test_state_may_jump_together_with_the_clock():
    harness = start_harness()
    harness.ros_time -= 100
    assert is_accepted(harness, 8)


def test_angle_wraps_quaternion_sign_flips_and_large_cumulative_values_are_plausible():
    assert is_accepted(start_harness({"kind": "angle"}, 3.1, step=0.01), -3.1)
    assert is_accepted(start_harness({"kind": "degrees"}, 1e4, step=0.01), 1e4 - 360)
    assert is_accepted(start_harness({"kind": "quaternion"}, 0.9, step=0.01), -0.9)
    assert not is_accepted(start_harness({"kind": "quaternion"}, 0.9, step=0.01), -0.1)
    assert is_accepted(start_harness(CUMULATIVE, 1e6), 1e6 + 0.1)


@pytest.mark.parametrize(
    ("names", "is_same_quantity"),
    [
        (("/joints/a/position", "/joints/b/position"), True),
        (("/imu/gyro/x", "/imu/gyro/z"), True),
        (("/joints/a/position", "/joints/a/velocity"), False),
        (("/imu/gyro/x", "/imu/force/x"), False),
    ],
)
def test_idle_joint_or_axis_shares_the_bounds_of_the_same_quantity(names, is_same_quantity):
    profile = make_profile(state={name: {} for name in names})
    assert (
        is_accepted(start_harness(low=0, high=0.01, step=0.001, profile=profile), 50)
        == is_same_quantity
    )


@pytest.mark.parametrize(
    ("step", "idle_steps", "plausible"),
    [(0.004, 0, True), (0.006, 0, False), (0.1, 2, False), (0.1, 3, True)],
)
def test_odometry_may_be_reset_only_at_a_standstill(step, idle_steps, plausible):
    harness = start_harness(CUMULATIVE, 50)
    harness.move_state([50 + 5 * step, 0], 5)
    harness.run(idle_steps * PERIOD)
    assert is_accepted(harness, 0) == plausible


def test_consecutive_jumps_do_not_count_as_origin_resets():
    harness = start_harness(CUMULATIVE, 50)
    assert is_accepted(harness, 60) and not is_accepted(harness, 70)


def test_odometry_that_a_limit_is_measured_by_may_not_be_reset():
    zone = VetoSettings(keep_out=[{"box": {P: (70, 80)}}])
    zoned = make_profile(state={P: CUMULATIVE, Q: {}}).model_copy(update={"veto": zone})
    assert not is_accepted(start_harness(initial=50, profile=zoned), 0)
    assert not is_accepted(start_harness(CUMULATIVE | {"min": -9}, 50), 0)


def test_implausible_value_latches_again_after_a_reset():
    harness = start_harness()
    assert not is_accepted(harness, 100) and harness.reset()[0]
    assert REQUEST not in harness.run(0.1, REQUEST)


def test_only_a_quaternion_may_flip_its_sign():
    assert not is_accepted(start_harness(initial=0.9), -0.9)
    assert is_accepted(start_harness({"kind": "quaternion"}, 0.25, step=0.05), -0.75)


def test_damp_does_not_push_against_an_implausible_velocity():
    damp = {"kind": "damp", "measured": {A: P, B: Q}, "gain": 2}
    harness = start_harness(profile=make_profile(contingency=damp))
    harness.state = [5, 1]
    assert harness.step()[0] == [0, -2]


@pytest.mark.parametrize(
    ("next_state", "is_stationary", "plausible"),
    [
        ([0, 0, 0, 0.5], True, True),
        ([0, 0, 0, 0.5], False, False),
        ([50, 20, 0, 0.5], True, False),
        ([0, 0, 0, -0.9], True, False),
    ],
)
def test_only_a_heading_may_jump_with_a_new_origin(next_state, is_stationary, plausible):
    state = {
        "/imu/x": CUMULATIVE,
        "/imu/y": CUMULATIVE,
        "/imu/yaw": {"kind": "angle"},
        "/imu/speed": {},
    }
    envelope = make_envelope(low=[-1] * 4, high=[1] * 4, step=[0.1] * 4, jitter=[0] * 4)
    harness = GateHarness(make_profile(state=state), envelope=envelope)
    for step in range(10):
        harness.state = [50 - (not is_stationary) * 0.05 * (9 - step), 20, 2.5, 0.5]
        harness.step(channels=range(4))
    harness.state = next_state
    harness.step(channels=range(4))
    assert (harness.gate.mode == "active") == plausible


@pytest.mark.parametrize(
    ("state", "mode"),
    [
        ([5, 0, 0, 0.9], "active"),
        ([5, 0, 0, 0], "active"),
        ([0, 0, 0, 0.9], "latched"),
        ([0, 0, 5, 0.9], "latched"),
    ],
)
def test_a_quaternion_may_jump_only_together_with_its_position(state, mode):
    names = "/joints/position/x", "/joints/position/y", "/joints/wheel"
    channels = dict.fromkeys(names, CUMULATIVE) | {"/joints/orientation/z": {"kind": "quaternion"}}
    envelope = make_envelope(low=[0] * 4, high=[0.1] * 4, step=[0.01] * 4, jitter=[0] * 4)
    harness = GateHarness(make_profile(state=channels), envelope=envelope)
    harness.state = [0, 0, 0, 0]
    harness.run(0.1, channels=(0, 1, 2, 3))
    harness.state = state
    harness.step(channels=(0, 1, 2, 3))
    assert harness.gate.mode == mode
