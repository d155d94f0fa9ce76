"""Simulated time: pauses, jumps and other speeds."""

import math

import pytest
from pytest import approx
from support.gate import PERIOD, STOP, GateHarness, make_profile

from ood_monitor.guard.clock import Clock, get_verdict_timeout
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event
from ood_monitor.profile.channels import TopicSettings

REQUEST = [0.5, 0.5]


def test_clock_pause_does_not_latch():
    harness = GateHarness().start()
    harness.step(REQUEST)
    harness.run(10, channels=(), clock=False)
    assert (
        str(harness.gate.active_events[Event.CLOCK_PAUSED])
        == "clock paused: the ROS clock is not advancing"
    )
    assert harness.step(REQUEST, channels=(), clock=True)[-1:] != [REQUEST]
    assert harness.step(REQUEST) == [REQUEST]
    assert harness.modes == ["waiting", "active"]


def test_paused_clock_blocks_commands_while_no_state_arrives():
    harness = GateHarness().start()
    harness.run(1.1, REQUEST, channels=(), clock=False)
    assert harness.sent[-1] == STOP
    assert REQUEST not in harness.run(2, REQUEST, channels=(), clock=False)
    assert harness.gate.is_blocking


def test_verdicts_age_on_the_steady_clock():
    harness = GateHarness().start()
    harness.step(REQUEST, monitor=False)
    harness.run(0.8, channels=(), monitor=False, clock=False)
    assert harness.cause.startswith("verdict late")


@pytest.mark.parametrize("jump", [-900, -0.5, 0.5, 1e9])
def test_a_jump_restarts_windows_and_neither_sets_nor_clears_a_latch(jump):
    harness = GateHarness().start()
    harness.run(0.2, REQUEST)
    harness.ros_time += jump
    assert harness.run(0.06, REQUEST) == [REQUEST] * 3
    assert [bool(row.restart[0]) for row in harness.samples[-4:]] == [False, True, False, False]
    assert harness.active_events == [Event.CLOCK_JUMPED]
    harness.latch_with_alarm()
    harness.ros_time += jump
    assert REQUEST not in harness.run(1, REQUEST)


def test_continuously_jumping_clock_latches_and_stale_state_is_still_detected():
    harness = GateHarness().start()
    harness.run(10 * PERIOD, channels=(), clock=100)
    assert harness.cause == "clock faulty: the ROS clock jumps repeatedly"
    assert Event.STATE_STALE in harness.active_events
    assert harness.notices[0].detail == "by +0.98 s"
    harness.run(TRANSIENT_EVENT_SECONDS + 0.1, REQUEST)
    assert harness.active_events == [] and harness.reset()[0]


def test_a_slow_simulation_is_timed_by_its_own_clock():
    harness = GateHarness().start()
    for _ in range(5):
        harness.step(REQUEST, clock=0.02)
        harness.run(1, channels=(), clock=0.02)
    assert harness.sent == [REQUEST] * 5


@pytest.mark.parametrize("times", [(math.nan, 50), (1000, math.inf), (math.nan, math.nan)])
def test_non_finite_time_latches_and_a_stop_ramp_still_completes(times):
    harness = GateHarness(make_profile(contingency={"kind": "stop", "ramp": 0.1})).start()
    harness.step(REQUEST)
    for _ in range(7):
        harness.gate.handle_command(REQUEST, *times)
    assert [sent[0] for sent in harness.sent[1:]] == approx([0.5, 0.4, 0.3, 0.2, 0.1, 0, 0])
    assert harness.cause == f"clock faulty: the time is {sum(times)}"
    assert not harness.reset()[0]
    harness.run(TRANSIENT_EVENT_SECONDS + 0.1)
    assert harness.reset()[0]


@pytest.mark.parametrize("offset", [-0.05, 0.05])
def test_stale_state_is_detected_despite_an_offset_between_callers_times(offset):
    harness = GateHarness().start()
    for step in range(25):
        harness.step(channels=(0, 1) if step < 10 else ())
        harness.gate.handle_command(
            REQUEST, harness.ros_time + offset, harness.steady_time + offset
        )
        assert step >= 10 or (harness.sent[-1], harness.active_events) == (REQUEST, [])
    assert sum(row.restart[0] for row in harness.samples) <= 3
    assert harness.sent[-1] == STOP and harness.cause.startswith("state stale")


def test_timeouts_still_work_after_one_huge_timestamp():
    harness = GateHarness().start()
    harness.gate.handle_tick(1e300, 1e300)
    assert harness.cause.startswith("state stale")
    harness.step()
    assert harness.reset()[0]
    assert harness.step(REQUEST)[-1] is REQUEST
    assert harness.run(0.3)[-1] == STOP


def start_clock(**guard):
    """Return a clock that has had one input, at ROS time 100 and steady time 10."""
    clock = Clock(make_profile(**guard))
    assert clock.advance(100, 10) == 0 and clock.time == clock.running_time == 0
    assert not clock.is_paused
    return clock


@pytest.mark.parametrize(
    ("ros_time", "steady_time", "jump", "time"),
    [
        (100.09, 10, 0, 0.09),
        (100.11, 10, 0.09, PERIOD),
        (101.09, 11, 0, 1.09),
        (101.11, 11, 1.09, PERIOD),
        (100.09, 9.91, 0, 0.09),
        (100.09, 9.89, 0.07, PERIOD),
        (99.91, 10, 0, 0),
        (99.89, 10, -0.13, PERIOD),
    ],
)
def test_a_step_within_half_a_timeout_of_the_steady_clock_is_no_jump(
    ros_time, steady_time, jump, time
):
    clock = start_clock()
    assert (clock.advance(ros_time, steady_time), clock.time) == approx((jump, time))
    assert clock.now == (ros_time if time else 100)


@pytest.mark.parametrize(("interval", "erratic"), [(1.9, True), (2.1, False)])
def test_the_fifth_jump_in_close_succession_is_a_faulty_clock(interval, erratic):
    clock, erratic_flags = start_clock(), []
    for _ in range(5):
        clock.advance(clock.now - 50, clock.steady_time)
        erratic_flags.append(clock.is_erratic)
        clock.advance(clock.now + interval, clock.steady_time + interval)
    assert erratic_flags == [False] * 4 + [erratic]


@pytest.mark.parametrize(("timeout", "tick_count"), [(0.75, 5), (1.5, 7)])
def test_a_clock_is_paused_after_a_second_or_a_verdicts_timeout_and_steady_time_then_counts(
    timeout, tick_count
):
    clock = start_clock(verdict_timeout=timeout)
    for _ in range(tick_count):
        assert not clock.is_paused
        clock.advance(100, clock.steady_time + 0.25)
        clock.handle_tick()
    assert clock.is_paused and clock.time == 0
    assert clock.advance(100, clock.steady_time + 0.25) == clock.advance(100, 0) == 0
    assert clock.time == 0.25
    clock.advance(100.05, 0)
    assert not clock.is_paused


def test_a_stall_counts_for_a_third_of_a_verdicts_timeout():
    clock = start_clock()
    for steady_time in 10.125, 10.0625, 10.1875:
        clock.advance(100, steady_time)
    clock.handle_tick()
    assert clock.running_time == 0.1875
    clock.advance(105, 15)
    clock.handle_tick()
    clock.handle_tick()
    assert clock.running_time == 0.4375


def test_a_slow_robot_has_longer_timeouts():
    profile = make_profile().model_copy(update={"rate": 2})
    assert get_verdict_timeout(profile) == 2.5
    clock = Clock(profile)
    clock.advance(0, 0), clock.advance(1, 1)
    assert clock.stalled_at == -math.inf
    clock.advance(2.1, 2.1)
    assert clock.stalled_at == 1


@pytest.mark.parametrize(
    ("ros_time", "steady_time", "jump", "time"),
    [
        (100.125, 10, 0, 0.125),
        (99.875, 10, -0.145, PERIOD),
        (100.125, 9.875, 0.105, PERIOD),
        (1e9 + 100, 11, 1e9 - PERIOD, PERIOD),
        (2e6 + 100, 2e6 + 10, 0, 1e6),
        (101, 2e6, 0, 1),
    ],
)
def test_jump_tolerance_and_maximum_step_are_exact_bounds(ros_time, steady_time, jump, time):
    clock = Clock(make_profile().model_copy(update={"topics": {"*": TopicSettings(timeout=0.25)}}))
    clock.advance(99, 9), clock.advance(100, 10)
    assert (clock.advance(ros_time, steady_time), clock.time - 1) == approx((jump, time))
