"""What the veto is given, and what a cart then does, when state messages are late or lost."""

import math

import numpy as np
import pytest
from support.gate import (
    PERIOD,
    TIMEOUT,
    A,
    CeilingVeto,
    GateHarness,
    P,
    Q,
    make_model,
    make_profile,
    patch_veto,
)
from support.veto import make_servo_component, make_veto

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.filter import CommandFilter
from ood_monitor.guard.readings import Readings
from ood_monitor.signals.samples import RESTART_COLUMN, Samples

NAN = math.nan
# P completes the samples. Q has the limit.
TWO_TOPIC_PROFILE = make_profile({A: {}}, {P: {}, Q: {"max": 1}})
# The cart's travel in one sample under a command of 1.
CART_STEP = 0.05
# The applied command of every sample that `FilterHarness` makes.
SAMPLE_COMMAND = -1


class RecordingVeto(CeilingVeto):
    """Records the rows of the latest `observe`, and the commands that it was rolled on with."""

    def observe(self, samples):
        self.rows, self.rolled = np.hstack([samples.state, samples.applied]), []

    def roll_forward(self, commands):
        self.rolled += [command[0] for command in commands]


class FilterHarness:
    """A command filter that compensates latency. Its methods take times in periods."""

    def __init__(self, profile=TWO_TOPIC_PROFILE):
        self.veto, self.clock = RecordingVeto(), Clock(profile)
        self.readings = Readings(profile, self.clock)
        with patch_veto(self.veto):
            self.filter = CommandFilter(make_model(profile))
        self.filter.compensate_latency(self.readings, self.clock)
        self.observe_sample(0)

    def observe_sample(self, time, ages=(0, 0), is_restart=False):
        """Complete a sample of (7, 8), and return the veto's rows. An age of None is no message."""
        self.clock.time = time * PERIOD
        for index, age in enumerate(ages):
            if age is not None:
                self.readings.update([index], [7 + index], age * PERIOD)
        sample = Samples.from_arrays([0], [[7, 8]], [[SAMPLE_COMMAND]])
        sample.rows[0, RESTART_COLUMN] = is_restart
        self.filter.observe_samples(sample)
        return self.veto.rows

    def send_commands(self, *times):
        """Send a command at each time, whose value is that time."""
        for time in times:
            self.clock.time = time * PERIOD
            self.filter.record_command([time])

    def decide_at(self, time):
        """Return the decision on a command that the ceiling passes."""
        self.clock.time = time * PERIOD
        return self.filter.apply_veto([0.5], [-1], [1], None)

    def get_rolled_commands(self, time):
        """Return the commands between the latest sample and a decision at `time`."""
        self.decide_at(time)
        return self.veto.rolled


def assert_rows_equal(actual, expected):
    """Assert that the rows are equal, including their NaNs."""
    np.testing.assert_array_equal(actual, np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("time", "expected"), [(1.2, []), (1.3, [0]), (1.99, [0]), (2, [0, 1]), (3.5, [0, 1, 1])]
)
def test_each_overdue_sample_is_predicted_under_the_command_before_it(time, expected):
    harness = FilterHarness()
    harness.send_commands(0, 1)
    assert harness.get_rolled_commands(time) == expected


def test_a_decision_is_outdated_by_each_further_overdue_sample():
    harness, is_outdated = FilterHarness(), []
    harness.send_commands(0)
    for time in 1, 1.5, 1.9, 2, 2.5:
        harness.clock.time = time * PERIOD
        is_outdated.append(harness.filter.is_decision_outdated)
        harness.decide_at(time)
    assert is_outdated == [False, True, False, True, False]
    assert harness.veto.rolled == [0, 0]


def test_of_simultaneous_commands_the_last_counts():
    harness = FilterHarness()
    harness.send_commands(0, 1)
    harness.filter.record_command([9])
    assert harness.get_rolled_commands(2) == [0, 9]


def test_without_commands_of_its_own_the_gate_assumes_that_of_the_sample():
    assert FilterHarness().get_rolled_commands(2) == [SAMPLE_COMMAND] * 2


def test_beyond_twice_the_timeout_no_command_is_safe_until_the_next_sample():
    harness, max_age = FilterHarness(), 2 * TIMEOUT / PERIOD
    harness.send_commands(*range(20))
    assert harness.decide_at(max_age - 0.1).safe
    decision = harness.decide_at(max_age + 0.1)
    assert (decision.command, decision.vetoed, decision.safe) == ([0.5], True, False)
    assert harness.veto.rolled == list(range(19))
    harness.observe_sample(21, is_restart=True)
    assert harness.decide_at(21).safe


@pytest.mark.parametrize(("time", "age"), [(1, 0), (1, 0.2), (2.4, 0)])
def test_a_sample_with_ordinary_jitter_is_observed_as_it_is(time, age):
    harness = FilterHarness()
    harness.send_commands(0)
    assert_rows_equal(harness.observe_sample(time, (age, age)), [[7, 8, SAMPLE_COMMAND]])


def test_each_sample_of_a_backlog_gets_the_commands_of_its_own_time():
    harness = FilterHarness()
    harness.send_commands(0, 1, 2, 3)
    for number in 1, 2, 3:
        assert_rows_equal(harness.observe_sample(4, [4 - number] * 2), [[7, 8, number - 1]])
        assert harness.get_rolled_commands(4.5) == list(range(number, 4))


def test_lost_samples_are_observed_without_a_state_unless_the_next_restarts():
    harness = FilterHarness()
    harness.send_commands(0, 1, 2)
    assert_rows_equal(harness.observe_sample(3), [[NAN, NAN, 0], [NAN, NAN, 1], [7, 8, 2]])
    assert_rows_equal(harness.observe_sample(9, (0, None), is_restart=True), [[7, 8, 2]])


def test_state_of_a_simulator_in_lockstep_is_neither_overdue_nor_lost():
    harness = FilterHarness(make_profile({A: {}}, {P: {}, Q: {"max": 1}}, lockstep=True))
    harness.send_commands(0, 1, 2)
    assert harness.get_rolled_commands(3) == []
    assert_rows_equal(harness.observe_sample(4), [[7, 8, SAMPLE_COMMAND]])


def test_a_long_gap_is_bridged_only_for_the_maximum_age_with_the_commands_of_that_time():
    harness = FilterHarness()
    harness.send_commands(*range(100))
    assert harness.observe_sample(100)[:, 2].tolist() == list(range(80, 100))


def test_a_channel_whose_own_topic_stalls_counts_as_unmeasured():
    harness = FilterHarness()
    harness.send_commands(0)
    assert_rows_equal(harness.observe_sample(1, (0, None)), [[7, 8, SAMPLE_COMMAND]])
    assert_rows_equal(harness.observe_sample(2, (0, None)), [[7, NAN, 0]])
    assert harness.get_rolled_commands(2) == [] and harness.decide_at(2).safe


def test_a_limited_channel_that_arrives_late_makes_the_sample_as_late():
    harness = FilterHarness()
    harness.send_commands(0, 1, 2, 3, 4)
    assert_rows_equal(harness.observe_sample(5, (0, 4)), [[7, 8, 1]])
    assert harness.get_rolled_commands(5) == [2, 3, 4]
    harness.observe_sample(6)
    harness.observe_sample(7, (0, None))
    assert harness.get_rolled_commands(7) == []


class Cart:
    """Drives at the limit of P, 1, behind a gate whose veto knows its exact dynamics."""

    def __init__(self, **guard):
        profile = make_profile({A: {"min": -1, "max": 1}}, {P: {"max": 1}}, **guard)
        veto = make_veto(make_servo_component([[CART_STEP]]), profile)
        self.harness, self.position, self.backlog = GateHarness(profile, veto), 0.0, []
        for _ in range(12):
            self.run_period([1.0])

    def run_period(self, request=None, is_stalled=False):
        """Queue a measurement, deliver the queue unless `is_stalled`, and move for one period."""
        harness = self.harness
        self.backlog.append((self.position, harness.ros_time))
        while self.backlog and not is_stalled:
            position, stamp = self.backlog.pop(0)
            harness.gate.handle_state([0], [position], *harness.times, stamp)
        harness.answer_samples()
        if request:
            harness.gate.handle_command(request, *harness.times)
        harness.gate.handle_tick(*harness.times)
        self.position += CART_STEP * harness.sent[-1][0]
        harness.ros_time += PERIOD
        harness.steady_time += PERIOD


@pytest.mark.parametrize("stalled_request", [[1.0], None], ids=["repeated", "standing"])
@pytest.mark.parametrize("is_backlog_lost", [False, True])
def test_a_cart_stops_at_its_reserve_during_a_stall_and_stays_there(
    stalled_request, is_backlog_lost
):
    cart = Cart()
    assert cart.position == pytest.approx(0.6)
    for _ in range(8):
        cart.run_period(stalled_request, is_stalled=True)
    assert 0.75 < cart.position <= 0.8
    if is_backlog_lost:
        cart.backlog.clear()
    for _ in range(5):
        cart.run_period([1.0])
    assert 0.79 < cart.position <= 0.8
    assert cart.harness.gate.mode == "active"


def test_a_stop_ramp_without_any_state_ends_at_the_reserve():
    cart = Cart(contingency={"kind": "stop", "ramp": 2})
    for _ in range(50):
        cart.run_period([NAN], is_stalled=True)
    assert 0.75 < cart.position <= 0.8 + CART_STEP
    assert cart.harness.sent[-1] == [0]


def test_a_replaced_command_leaves_the_earlier_ones_and_their_times():
    harness = FilterHarness()
    harness.send_commands(0, 1, 2, 3)
    harness.filter.record_command([9])
    assert harness.get_rolled_commands(4) == [0, 1, 2, 9]


def test_the_command_in_force_outlasts_the_discarded_history():
    harness = FilterHarness()
    harness.send_commands(-9, -8, 31)
    harness.observe_sample(31, ages=(2, 2))
    assert harness.veto.rows[-1, -1] == -8
    assert harness.get_rolled_commands(32) == [-8, -8, 31]


def test_a_channel_without_a_new_reading_is_neither_late_nor_overdue_within_its_period():
    harness = FilterHarness()
    harness.observe_sample(10)
    harness.send_commands(10)
    assert_rows_equal(harness.observe_sample(11, ages=(0, None)), [[7, 8, SAMPLE_COMMAND]])
    assert_rows_equal(harness.observe_sample(12, ages=(0, None)), [[7, NAN, 10]])
    assert harness.get_rolled_commands(13) == []


def test_the_first_sample_may_lack_a_reading_of_a_limited_channel():
    harness = FilterHarness()
    harness.filter.compensate_latency(harness.readings, harness.clock)
    assert not harness.filter.is_decision_outdated
    assert_rows_equal(harness.observe_sample(1, ages=(0, None)), [[7, 8, SAMPLE_COMMAND]])
    assert harness.get_rolled_commands(2) == [] and harness.decide_at(2).safe
