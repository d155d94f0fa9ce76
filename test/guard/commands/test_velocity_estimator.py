"""The velocity of a stream of position commands, whose arrival times are irregular."""

import math
import random

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    PERIOD,
    A,
    make_position_channel,
    make_profile,
)

from ood_monitor.guard.commands.motion_limiter import MotionLimiter
from ood_monitor.guard.commands.velocity_estimator import VelocityEstimator, compute_stream_timeout

SIGNS = pytest.mark.parametrize("sign", [-1, 1])


class StreamHarness(VelocityEstimator):
    """An estimator for one joint with a limit of 2 rad/s^2, which has had one command."""

    def __init__(self, period=PERIOD, angle_periods=None, contingency="hold", **declared):
        profile = make_profile({A: declared}, contingency=contingency)
        super().__init__(
            MotionLimiter(profile, [make_position_channel(0)]), period, angle_periods or {}
        )
        self.period, self.position, self.time = period, 1.0, 8.0
        self.add_command([self.position], self.time)

    def add_steps(self, *steps, elapsed=None):
        """Add each step after `elapsed` seconds, by default a period; return the last velocity."""
        for step in steps:
            self.position += step
            self.time += self.period if elapsed is None else elapsed
            self.add_command([self.position], self.time)
        return self.get_velocity(self.time)[0]


def compute_second_weight(period=PERIOD, time_constant=0.03):
    """Return the weighted sum of the intervals at a punctual stream's second command."""
    decay = math.exp(-period / time_constant)
    return period * (1 + decay + decay**2)


@pytest.mark.parametrize(("period", "timeout"), [(0.1, 0.25), (0.002, 0.05)])
def test_stream_times_out_after_two_and_a_half_periods_and_at_least_50_ms(period, timeout):
    assert compute_stream_timeout(period) == timeout


def test_estimate_starts_at_rest_and_is_zero_after_the_timeout():
    stream = StreamHarness(period=0.125)
    assert stream.add_steps() == 0 and stream.exceeds_acceleration is False
    assert stream.add_steps(*[0.125] * 30) == approx(1)
    assert stream.get_velocity(stream.time + 0.3125) == approx([1])
    assert stream.get_velocity(stream.time + 0.313) == [0]


@pytest.mark.parametrize(("period", "time_constant"), [(0.02, 0.03), (0.004, 0.015)])
def test_average_spans_one_and_a_half_periods_and_at_least_15_ms(period, time_constant):
    assert StreamHarness(period).add_steps(1e-4) == approx(
        1e-4 / compute_second_weight(period, time_constant)
    )


@SIGNS
def test_estimate_is_unbiased_under_jitter(sign):
    stream, rng, previous_delay, estimates = StreamHarness(), random.Random(0), 0, []
    for _ in range(150):
        delay = rng.uniform(0, 0.9 * PERIOD)
        estimates.append(
            sign * stream.add_steps(sign * 0.01, elapsed=PERIOD + delay - previous_delay)
        )
        previous_delay = delay
    # A finite difference would range from 0.26 to 5 rad/s.
    assert np.mean(estimates[20:]) == approx(0.5, rel=0.03)
    assert estimates[20:] == approx([0.5] * 130, rel=0.4)


def test_commands_that_arrive_in_pairs_give_the_streams_speed():
    stream = StreamHarness()
    for _ in range(30):
        stream.add_steps(0.01, elapsed=2 * PERIOD)
        velocity = stream.add_steps(0.01, elapsed=0)
    assert velocity == approx(0.5)


def test_stream_that_repeats_each_command_gives_its_mean_speed():
    stream = StreamHarness()
    stream.add_steps(*[0.006, 0] * 20)
    assert (stream.add_steps(0.006) + stream.add_steps(0)) / 2 == approx(0.15)


@SIGNS
def test_jump_from_rest_is_no_velocity(sign):
    # Four times the acceleration limit for one period, and that speed for two periods: 0.0064 rad.
    assert StreamHarness().add_steps(sign * 0.0063) == approx(
        sign * 0.0063 / compute_second_weight()
    )
    assert StreamHarness().add_steps(sign * 0.0065) == 0


@SIGNS
def test_jump_in_a_moving_stream_counts_up_to_four_times_the_acceleration_limit(sign):
    stream = StreamHarness()
    stream.add_steps(*[sign * 0.01] * 50)
    weight = 1 - math.exp(-PERIOD / 0.03)
    assert stream.add_steps(sign * 5) == approx(sign * (0.5 + 0.16 * weight))


@pytest.mark.parametrize(("step", "is_jump"), [(0.0103, False), (0.0105, True)])
def test_speed_before_a_pause_is_forgotten_at_the_acceleration_limit(step, is_jump):
    stream = StreamHarness()
    stream.add_steps(*[0.01] * 50)
    # After 0.2 s, 0.1 of the 0.5 rad/s remain, which adds 0.004 rad to the allowed step.
    assert (stream.add_steps(*[0] * 10, step) < 0.01) == is_jump


def test_estimate_starts_afresh_after_a_timeout():
    stream = StreamHarness(period=0.125)
    stream.add_steps(*[0.125] * 30)
    assert stream.add_steps(0.3125, elapsed=0.3125) == approx(1)
    first_weight = 0.125 * (1 + math.exp(-2 / 3))
    assert stream.add_steps(0.25, elapsed=0.313) == approx(0.25 / first_weight)
    assert stream.add_steps(0.26, elapsed=0.313) == 0


def test_wrap_of_an_angle_is_no_step():
    stream = StreamHarness(angle_periods={0: 8})
    assert stream.add_steps(*[0.01] * 50, 0.01 - 8) == approx(0.5)


def test_steering_angle_has_no_velocity():
    assert StreamHarness(contingency="stop").add_steps(0.001, 0.001) == 0


@SIGNS
@pytest.mark.parametrize(
    ("previous_steps", "elapsed", "max_step"),
    [
        ([], PERIOD, 0.0004),
        ([0.01], PERIOD, 0.0104),
        ([-0.01], PERIOD, 0.0004),
        ([0.01], 0, 0.0104),
        ([0.01], 2 * PERIOD, 0.0216),
        ([0.01], 3 * PERIOD, 0.0004),
    ],
)
def test_declared_acceleration_bounds_the_growth_of_a_step(sign, previous_steps, elapsed, max_step):
    for excess in 0, 1e-6:
        stream = StreamHarness(max_acceleration=1)
        stream.add_steps(*(sign * step for step in previous_steps))
        stream.add_steps(sign * (max_step + excess), elapsed=elapsed)
        assert stream.exceeds_acceleration is bool(excess)


def test_neither_slowing_down_nor_a_default_limit_counts_as_exceeding_it():
    declared, default = StreamHarness(max_acceleration=1), StreamHarness()
    declared.add_steps(0.01, 0)
    default.add_steps(5)
    assert declared.exceeds_acceleration is default.exceeds_acceleration is False


def test_late_command_does_not_make_the_next_punctual_one_exceed_the_limit():
    stream = StreamHarness(max_acceleration=1)
    stream.add_steps(0.01)
    stream.add_steps(0.01, elapsed=2 * PERIOD)
    stream.add_steps(0.0104)
    assert not stream.exceeds_acceleration


@pytest.mark.parametrize(("step", "is_exceeded"), [(0.0204, False), (0.0205, True)])
def test_step_after_an_early_command_may_be_at_most_twice_as_long(step, is_exceeded):
    stream = StreamHarness(max_acceleration=1)
    stream.add_steps(0.01, elapsed=PERIOD / 4)
    stream.add_steps(step)
    assert stream.exceeds_acceleration is is_exceeded


@pytest.mark.parametrize("excess", [0, 1e-6])
def test_fast_streams_step_may_grow_only_by_the_limit_over_its_mean_interval(excess):
    stream = StreamHarness(max_acceleration=1)
    stream.add_steps(*[0] * 20, elapsed=PERIOD / 2)
    mean_interval = PERIOD / 2 * (1 + 0.95**20)
    stream.add_steps(mean_interval**2 + excess, elapsed=PERIOD / 2)
    assert stream.exceeds_acceleration is bool(excess)
