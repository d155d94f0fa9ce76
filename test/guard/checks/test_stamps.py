"""Stuck and delayed header stamps are detected, even if the clocks are not synchronized."""

import math

import pytest
from pytest import approx
from support.gate import PERIOD, STOP, TIMEOUT, GateHarness, P, Q, make_profile

from ood_monitor.guard.checks.stamps import StampCheck
from ood_monitor.guard.events import Event
from ood_monitor.signals.stamps import MAX_CLOCK_DRIFT, StampClock

REQUEST = [0.5, 0.5]


def start_stamped_harness(offset=-700, profile=None):
    """Return a started harness whose stamps are `offset` seconds from a reference clock."""
    harness = GateHarness(profile)
    harness.get_stamp = lambda: harness.steady_time + 1000 + offset
    assert harness.start().run(0.1, REQUEST) == [REQUEST] * 5
    return harness


def stop_stamps(harness):
    """Make every later state message repeat the previous stamp."""
    last_stamp = harness.get_stamp() - PERIOD
    harness.get_stamp = lambda: last_stamp


@pytest.mark.parametrize("offset", [-700, 0, 1.7e9])
def test_stamps_that_stop_advancing_latch_at_the_timeout(offset):
    harness = start_stamped_harness(offset)
    stop_stamps(harness)
    assert harness.run(TIMEOUT - PERIOD, REQUEST) == [REQUEST] * 9
    assert harness.run(2 * PERIOD, REQUEST)[-1] == STOP
    assert harness.cause.startswith(f"stamps stuck: {P}, {Q}: the stamp has not advanced for 0.2")


def test_stuck_stamps_refuse_a_reset_until_they_advance():
    harness = start_stamped_harness()
    stop_stamps(harness)
    harness.run(0.3)
    assert harness.reset()[1].startswith("refused: stamps stuck")
    harness.get_stamp = lambda: harness.steady_time + 300
    harness.run(TIMEOUT + 2 * PERIOD)
    assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST


@pytest.mark.parametrize("jump", [0, -100, 100])
def test_stuck_stamps_are_detected_across_a_reset_or_a_clock_jump(jump):
    harness = start_stamped_harness()
    stop_stamps(harness)
    if jump:
        harness.ros_time += jump
    else:
        harness.latch_with_alarm()
        harness.reset()
    assert harness.run(0.1, REQUEST)[-1] is REQUEST
    assert harness.run(0.2, REQUEST)[-1] == STOP
    assert harness.cause.startswith("stamps stuck")


def test_stamps_that_fall_behind_latch_and_a_reset_accepts_the_new_delay():
    harness = start_stamped_harness()
    start_time = harness.steady_time
    harness.get_stamp = lambda: 300 + (harness.steady_time + start_time) / 2
    assert harness.run(0.4, REQUEST) == [REQUEST] * 20
    assert harness.run(0.04, REQUEST)[-1] == STOP
    assert harness.cause == f"stamps behind: {P}, {Q}: messages come 0.21 s later than before"
    harness.get_stamp = lambda: harness.steady_time + 299.78
    harness.step()
    assert harness.reset()[0]
    assert harness.run(0.5, REQUEST)[1:] == [REQUEST] * 24


@pytest.mark.parametrize("stamp", [0.0, 5.0, math.nan, math.inf])
def test_stamp_that_never_advanced_is_ignored(stamp):
    harness = GateHarness()
    harness.get_stamp = lambda: stamp
    assert harness.start().run(0.3, REQUEST) == [REQUEST] * 15


@pytest.mark.parametrize("stamp", [0.0, math.nan, math.inf, 1e9, 1.0])
def test_one_outlier_stamp_neither_latches_nor_disables_the_check(stamp):
    harness = start_stamped_harness()
    harness.gate.handle_state([0, 1], [0, 0], *harness.times, stamp)
    assert harness.run(0.3, REQUEST) == [REQUEST] * 15
    stop_stamps(harness)
    assert harness.run(0.3, REQUEST)[-1] == STOP


def test_profile_can_disable_a_topics_stamp_check():
    profile = make_profile()
    profile.topics["/joints"] = profile.topics["/joints"].model_copy(update={"stamps": False})
    harness = start_stamped_harness(profile=profile)
    stop_stamps(harness)
    assert harness.run(0.3, REQUEST) == [REQUEST] * 15


def test_each_publisher_has_a_clock_of_its_own():
    stamps = StampCheck(make_profile(state={P: {}, "/joints/r": {}, "/joints/s": {}}))
    for now in 10, 11:
        assert stamps.check_message([0, 1], now - 4, now) is None
        assert math.isnan(stamps.get_publisher_time(2, now))
        assert stamps.check_message([2], now + 50, now) is None
    assert [stamps.get_publisher_time(index, 20) for index in range(3)] == [16, 16, 70]
    assert stamps.check_message([2], 61, 11.1) is None and stamps.age == approx(0.1, abs=1e-3)
    assert stamps.check_message([0, 1], 0.0, 12) is None and stamps.age == 0
    stuck = stamps.check_message([2], 61, 12)
    assert (stuck.event, stuck.duration, stuck.channels) == (
        Event.STAMPS_STUCK,
        0.2,
        ("/joints/s",),
    )


def test_stamp_age_is_relative_to_the_fastest_message():
    clock = StampClock(0.5)
    assert clock.record_stamp(1, 101) == clock.record_stamp(1, 102) == (0, 0)
    assert math.isnan(clock.lag)
    assert clock.record_stamp(3, 103.25) == (0, 0)
    assert clock.record_stamp(4, 104) == (0, 0) and clock.lag == 100
    assert clock.record_stamp(4.75, 105) == (0, approx(0.25 - MAX_CLOCK_DRIFT))
    assert clock.record_stamp(4.75, 106) == (1, approx(1.25 - 2 * MAX_CLOCK_DRIFT))


def test_small_backward_step_is_an_old_message_and_a_large_one_a_clock_reset():
    clock = StampClock(0.5)
    clock.record_stamp(9, 9), clock.record_stamp(10, 10)
    assert clock.record_stamp(9.5, 10) == (0, 0.5)
    assert clock.record_stamp(9.75, 10.25) == (0.25, approx(0.5, abs=1e-3))
    assert clock.record_stamp(9.25, 11) == (0, 0) and clock.lag == 1.75
    assert clock.record_stamp(9.5, 11.25) == (0, 0)


def test_slow_clock_drift_adds_no_age():
    clock = StampClock(0.5)
    assert max(max(clock.record_stamp(time * 0.999, time)) for time in range(0, 9000, 10)) == 0


def test_age_equal_to_the_timeout_is_allowed():
    profile = make_profile()
    profile.topics["/joints"] = profile.topics["/joints"].model_copy(update={"timeout": 0.5})
    stamps = StampCheck(profile)
    assert stamps.age == 0
    for stamp, now in (1, 1), (2, 2), (1.5, 2):
        assert stamps.check_message([0], stamp, now) is None
    assert stamps.age == 0.5 and stamps.check_message([0], 2, 2.5) is None


def test_state_that_comes_with_no_stamp_is_not_stuck():
    harness = GateHarness()
    harness.get_stamp = lambda: harness.steady_time - 49.05
    harness.start().run(0.04)
    for _ in range(15):
        harness.gate.handle_state([0, 1], [0, 0], *harness.times)
        assert harness.step(REQUEST, channels=()) == [REQUEST]


@pytest.mark.parametrize(("last_stamp", "expected"), [(2, {P, Q}), (2.1, set())])
def test_only_stuck_stamps_mark_their_channels(last_stamp, expected):
    check = StampCheck(make_profile())
    for time in 1, 2:
        check.check_message([0, 1], time, time)
    assert check.check_message([0, 1], last_stamp, 3)
    assert check.stuck_channels == expected
