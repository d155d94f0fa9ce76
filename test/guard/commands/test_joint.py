"""A joint's position and velocity, from a reading that may be faulty."""

import math

import pytest
from pytest import approx
from support.gate import (
    PERIOD,
    make_position_channel,
    make_profile,
)

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.joint import JUMP_SETTLING_SECONDS, JointTracker
from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import CommandChannelModel

TAU = math.tau


class JointHarness(JointTracker):
    """A tracker of state channel 1. Its largest recorded step is 0.125, so over 0.25 is a jump."""

    def __init__(self, *values, angle_period=0.0, model=None, state=None, **overrides):
        profile = make_profile(state=state)
        self.clock = Clock(profile)
        self.readings = Readings(profile, self.clock)
        model = model or make_position_channel(1, **overrides)
        super().__init__(model, angle_period, 0.125, self.readings, self.clock)
        self.add_readings(*values)

    def add_readings(self, *values, elapsed=PERIOD, age=0.0):
        """Add each of `values`, `age` seconds old, after `elapsed` seconds; return this harness."""
        for value in values:
            self.clock.time += elapsed
            self.readings.update([1], [value], age)
            self.add_reading(value)
        return self

    def read_position(self, near=0.0, **options):
        """Return `get_position`, by default on the turn nearest to zero."""
        return self.get_position(near, **options)

    def send_command(self, commanded):
        """Make `commanded` the command in force, and return the reached position."""
        self.follow_command(commanded)
        return self.reached


@pytest.mark.parametrize(
    ("readings", "position"),
    [
        ([1, 1.25], 1.25),
        ([1, 1.26], 1),
        ([1, 0.74], 1),
        ([1, 1.25, 1.75, 2.5], 2.5),
        ([1, 1.25, 1.5, 1.5], 1.5),
        ([1, 3, 3.125, 3.25], 1.25),
        ([1, 3, 3, 1.25], 1.25),
        ([1, 0, 1], 1),
        ([1, 1e308, -1e308, 1], 1),
    ],
)
def test_position_is_the_reading_less_its_jumps(readings, position):
    assert JointHarness(*readings).read_position() == position


def test_a_gap_allows_a_longer_step_and_a_burst_no_shorter_one():
    assert JointHarness(1).add_readings(1.74, elapsed=3 * PERIOD).read_position() == 1.74
    assert JointHarness(1).add_readings(1.76, elapsed=3 * PERIOD).read_position() == 1
    assert JointHarness(1).add_readings(1.25, elapsed=0).read_position() == 1.25


def test_velocity_is_smoothed_and_ignores_jumps():
    joint = JointHarness(1)
    assert joint.velocity == 0
    assert joint.add_readings(1.1).velocity == approx(2)
    assert joint.add_readings(1.2).velocity == approx(3.2)
    assert joint.add_readings(-2).velocity == approx(3.2)
    assert JointHarness(1).add_readings(1.09, elapsed=0.09).velocity == approx(0.75)


def test_an_angle_moves_smoothly_through_its_wrap():
    joint = JointHarness(3.1, -3.1, angle_period=TAU)
    assert (joint.read_position(3), joint.read_position(-3)) == approx((TAU - 3.1, -3.1))
    assert joint.velocity == approx((TAU - 6.2) * 20)


@pytest.mark.parametrize(
    ("age", "recent", "known"), [(0.05, 1, 1), (0.07, 1, 0), (0.19, 0, 1), (0.21, 0, 0)]
)
def test_old_reading_is_no_position_whether_it_arrived_late_or_long_ago(age, recent, known):
    late, ago = JointHarness().add_readings(1, age=age), JointHarness(1)
    ago.clock.time += age
    ago.readings.update([1], [0], 0)
    assert (
        late.read_position(must_be_recent=recent)
        == ago.read_position(must_be_recent=recent)
        == (1 if known else None)
    )


def test_constant_reading_of_a_noisy_sensor_is_frozen():
    assert (
        JointHarness(*[1] * 5).read_position()
        == JointHarness(1, 1, 1, is_noisy=True).read_position()
        == 1
    )
    assert JointHarness(*[1] * 5, is_noisy=True).read_position() is None
    assert JointHarness(*[1] * 5, 2, 1, is_noisy=True).read_position() == 1


@pytest.mark.parametrize("sign", [-1, 1])
def test_reached_stays_on_the_commanded_path_whatever_the_reading(sign):
    joint = JointHarness(0)
    assert joint.send_command(0.0) == 0
    reached = [
        joint.add_readings(sign * value).send_command(sign * 0.5)
        for value in (0.2, 0.1, 0.3, 0.5, 0.7)
    ]
    assert reached == approx([sign * value for value in (0.2, 0.2, 0.3, 0.5, 0.5)])
    assert joint.is_displaced()
    joint.clock.time += 1
    assert not joint.is_displaced()


def test_joint_without_a_reading_is_assumed_to_be_at_its_command():
    joint = JointHarness(1)
    assert joint.send_command(1.5) == 1.5
    joint.clock.time += 1
    assert joint.send_command(2) == 2


@pytest.mark.parametrize(("reading", "position"), [(2.125, 2.125), (2.13, 1)])
def test_command_confirms_a_reading_that_jumped_to_it(reading, position):
    joint = JointHarness(1, reading, tolerance=0.125)
    joint.send_command(2)
    assert joint.read_position() == position


@pytest.mark.parametrize(("position", "displaced"), [(1.125, False), (0.87, True)])
def test_joint_is_displaced_beyond_its_tolerance(position, displaced):
    joint = JointHarness(1, tolerance=0.125)
    joint.send_command(1)
    assert joint.add_readings(position).is_displaced() == displaced


@pytest.mark.parametrize(
    ("wraps", "commanded", "reached"), [(0, -3.0, 3.1 - TAU), (1, -2.0, 3.1 - TAU), (0, -2.0, 3.0)]
)
def test_commanded_path_of_an_angle_takes_its_drivers_direction(wraps, commanded, reached):
    joint = JointHarness(3.0, angle_period=TAU, wraps_around=wraps)
    joint.send_command(3.0)
    assert joint.add_readings(3.1).send_command(commanded) == approx(reached)


def test_initial_reading_that_jumped_is_trusted_only_for_a_request_once_settled():
    assert JointHarness().get_initial_position() is JointHarness().get_initial_position(1) is None
    joint = JointHarness(1, 2).add_readings(2, elapsed=JUMP_SETTLING_SECONDS - 0.01)
    assert joint.get_initial_position() is joint.get_initial_position(0) is None
    joint.add_readings(2)
    assert (joint.get_initial_position(), joint.get_initial_position(0)) == (None, 2)
    back = JointHarness(1, 2, 1)
    assert (
        back.get_initial_position(),
        back.add_readings(1, elapsed=JUMP_SETTLING_SECONDS + 0.01).get_initial_position(),
    ) == (None, 1)


def test_nearby_request_confirms_an_initial_reading_at_once():
    assert JointHarness(1, 2, max_lead=0.125).get_initial_position(2.125) == 2
    assert JointHarness(1, 2, max_lead=0.125).get_initial_position(1.87) is None
    assert JointHarness(1, 2, max_lead=9).get_initial_position(5) == 2
    assert JointHarness(1, 2, max_lead=9, angle_period=8).get_initial_position(12) == 10
    assert JointHarness(1, 2, max_lead=9, angle_period=8).get_initial_position(12.1) is None


def test_a_request_may_start_from_an_older_reading_than_a_hold():
    joint = JointHarness().add_readings(1, age=0.1)
    assert (joint.get_initial_position(), joint.get_initial_position(2)) == (None, 1)


@pytest.mark.parametrize(
    ("model", "held", "started"),
    [
        (make_position_channel(1, low=1, high=7), TAU - 1, TAU - 1),
        (make_position_channel(1, low=-1, high=5), -1, -1),
        (make_position_channel(1, low=0, high=TAU), TAU - 1, TAU - 1),
        (CommandChannelModel(kind="position", feedback_index=1, max_lead=0.1), -1, -1),
        (make_position_channel(1, low=1, high=9), None, 3 * TAU - 1),
        (make_position_channel(1, low=1, high=9, wraps_around=True), TAU - 1, 3 * TAU - 1),
    ],
)
def test_initial_turn_of_an_angle_is_the_recorded_one_unless_several_were_recorded(
    model, held, started
):
    joint = JointHarness(-1, angle_period=TAU, model=model)
    assert (joint.get_initial_position(), joint.get_initial_position(20)) == approx((held, started))


def test_step_after_the_first_reading_can_be_a_jump():
    assert JointHarness(0, 1).read_position() == 0


def test_within_an_eighth_of_a_whole_turn_a_change_is_a_wrap():
    assert [
        JointHarness(angle_period=8).unwrap_command_change(change)
        for change in (9, 9.125, -7, -6.875)
    ] == [
        1,
        9.125,
        1,
        -6.875,
    ]


@pytest.mark.parametrize(
    ("gap_seconds", "elapsed", "expected"),
    [(0.04, 0, 0.01), (0.05, 0, 0.06), (0.05, 0.19, 0.25), (0.05, 0.21, 0.22)],
)
def test_reading_after_a_gap_may_be_as_old_as_the_gap_for_a_while(gap_seconds, elapsed, expected):
    joint = JointHarness().add_readings(1, elapsed=0)
    assert joint.max_age == 0
    joint.add_readings(1, elapsed=gap_seconds, age=0.01)
    joint.clock.time += elapsed
    assert joint.max_age == approx(expected)


@pytest.mark.parametrize(
    ("value", "gap_seconds", "untrusted_seconds"), [(2, PERIOD, 0.5), (1, 0.21, 0.2)]
)
def test_readings_after_a_jump_or_an_outage_are_untrusted_for_a_while(
    value, gap_seconds, untrusted_seconds
):
    assert JointHarness().add_readings(1, elapsed=0).add_readings(1, elapsed=0.2).is_trusted(1)
    joint = JointHarness(1).add_readings(value, elapsed=gap_seconds)
    joint.clock.time += untrusted_seconds - 0.001
    assert joint.is_trusted(1) is False
    joint.clock.time += 0.002
    assert joint.is_trusted(1) is True


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["/position/a/velocity", "/position/a/position"], 0),
        (["/s/velocity/2", "/s/position/2"], 0),
        (["/s/b/velocity", "/s/a/position"], None),
        (["/s/velocity", "/s/angle"], None),
    ],
)
def test_sibling_channel_differs_only_in_the_last_quantity_name(names, expected):
    assert (
        JointHarness(state={name: {} for name in names}).find_sibling_channel("velocity")
        == expected
    )


def make_joint_with_velocity(velocity):
    """Return a joint that has moved by 0.125 in 0.125 s, while its velocity read `velocity`."""
    joint = JointHarness(1, state={"/s/velocity": {}, "/s/position": {}})
    joint.readings.update([0], [velocity], 0)
    return joint.add_readings(1.125, elapsed=0.125)


@pytest.mark.parametrize(
    ("velocity", "is_confirmed"),
    [(0.76, True), (0.74, False), (1.24, True), (1.26, False), (math.nan, False)],
)
def test_velocity_channel_confirms_a_displacement_to_within_a_quarter(velocity, is_confirmed):
    joint = make_joint_with_velocity(velocity)
    joint.readings.mark_faulty(["/s/position"], "unknown")
    assert joint.is_confirmed_by_velocity(0.125) is joint.is_trusted(-0.125) is is_confirmed


def test_mismatch_with_the_velocity_channel_decays_in_five_seconds():
    joint = make_joint_with_velocity(0).add_readings(1.125, elapsed=5)
    assert joint.is_confirmed_by_velocity(0.501 / math.e)
    assert not joint.is_confirmed_by_velocity(0.499 / math.e)


@pytest.mark.parametrize(("value", "motion_time"), [(1.125, PERIOD), (0.874, 3 * PERIOD)])
def test_joint_is_at_rest_within_an_eighth_of_its_tolerance(value, motion_time):
    assert JointHarness(1, 1, value, tolerance=1).motion_time == approx(motion_time)


@pytest.mark.parametrize(("max_rate", "lag_seconds"), [(4, 0.025), (math.inf, 0)])
def test_servo_lag_is_the_recorded_lead_at_the_recorded_speed(max_rate, lag_seconds):
    assert JointHarness(max_rate=max_rate).lag_seconds == lag_seconds


def test_a_joint_that_creeps_by_more_than_an_eighth_of_its_tolerance_is_moving():
    joint = JointHarness(1, 1.006)
    assert joint.motion_time == approx(PERIOD)
    assert joint.add_readings(1.007).motion_time == approx(3 * PERIOD)


def test_a_step_before_the_first_velocity_reading_counts_as_unexplained():
    joint = JointHarness(1, 1.01, state={"/joints/a/velocity": {}, "/joints/a/position": {}})
    assert joint.is_confirmed_by_velocity(0.041) and not joint.is_confirmed_by_velocity(0.039)
