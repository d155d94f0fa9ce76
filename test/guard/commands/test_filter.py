"""The hard limits and the veto, without a gate."""

import math
from unittest import mock

import numpy as np
import pytest
from support.gate import (
    A,
    B,
    CeilingVeto,
    make_model,
    make_position_channel,
    make_profile,
    make_velocity_channel,
    patch_veto,
)

from ood_monitor.guard.commands.filter import CommandFilter
from ood_monitor.guard.commands.limits import HardLimits
from ood_monitor.guard.commands.values import InvalidCommandError


def make_filter(channel, veto=None, **guard):
    """Return a filter for one command channel with the limits `channel`."""
    with patch_veto(veto):
        return CommandFilter(make_model(make_profile({A: channel}, **guard)))


@pytest.mark.parametrize("limit", [-1.5, 2.5])
def test_the_limit_itself_passes_and_the_next_number_does_not(limit):
    command_filter = make_filter({"min": -1.5, "max": 2.5})
    assert command_filter.filter_command([limit], 0)[:2] == ([limit], False)
    assert command_filter.filter_command([math.nextafter(limit, limit * 2)], 0)[:2] == (
        [limit],
        True,
    )


def test_rates_are_limited_by_the_time_between_calls_up_to_two_periods():
    command_filter = make_filter({"max_rate": 100})
    sent = [
        command_filter.filter_command(np.array([50]), time).command[0]
        for time in (0, 0.01, 0.01, 9, 3)
    ]
    assert sent == pytest.approx([2, 3, 3, 7, 7])


def test_zero_is_rate_limited_where_it_is_not_a_stop():
    command_filter = make_filter({"max_rate": 100}, contingency="hold")
    assert command_filter.filter_command([10], 0).command == [10]
    assert command_filter.filter_command([0], 0.01).command == [9]


@pytest.mark.parametrize(("previous", "expected_range"), [(9, ([1], [1])), (-9, ([-1], [-1]))])
def test_range_has_priority_over_the_rate_limit(previous, expected_range):
    limits = make_filter({"min": -1, "max": 1, "max_rate": 1}).limits
    assert limits.get_reachable_range([previous], 0.01) == expected_range


def test_a_discrete_command_takes_the_nearest_value_within_reach():
    command_filter = make_filter({"values": [-10, -1, 10], "max_rate": 450})
    sent = [
        command_filter.filter_command([value], step).command
        for step, value in enumerate([9, 9, 0, -10, 9])
    ]
    assert sent == [[-1], [10], [-1], [-10], [-1]]


def test_the_veto_checks_a_stop_too():
    veto = CeilingVeto()
    command_filter = make_filter({"max_rate": 25}, veto)
    command_filter.filter_command([-9], 0), command_filter.filter_command([-9], 1)
    veto.ceiling = -1
    assert command_filter.filter_command([0], 2) == ([-1], True, True, True, -0.5)


def test_an_invalid_command_is_refused_and_a_huge_one_is_not_invalid():
    command_filter = make_filter({})
    with pytest.raises(InvalidCommandError, match="is nan"):
        command_filter.filter_command([math.nan], 0)
    with patch_veto(None):
        assert CommandFilter(make_model(make_profile())).filter_command([1e308] * 2, 0).safe


def test_a_discrete_channel_is_limited_by_its_rate_both_ways_and_leaves_the_others_alone():
    limits = CommandFilter(make_model(make_profile({A: {"values": [0, 4, 10]}, B: {}}))).limits
    assert limits.clamp_command([5, 7], [4.5, -9], [10, 9]) == [10, 7]
    assert limits.clamp_command([9, 7], [0, -9], [9.5, 9]) == [4, 7]


def test_a_stop_that_skips_the_rate_limit_is_not_reported_as_limited():
    command_filter = make_filter({"max_rate": 25})
    command_filter.filter_command([9], 0), command_filter.filter_command([9], 1)
    assert command_filter.filter_command([0], 1.01)[:2] == ([0], False)


def test_the_models_veto_gets_the_reachable_range():
    model, veto = make_model(make_profile({A: {"max_rate": 25}})), mock.Mock()
    veto.filter.return_value = [math.inf], -1, True, True
    with patch_veto(veto) as load, pytest.raises(InvalidCommandError, match=f"{A} is inf"):
        CommandFilter(model).filter_command([9], 0)
    load.assert_called_once_with(model)
    veto.filter.assert_called_once_with([0.5], [-0.5], [0.5], [0.0])


@pytest.mark.parametrize(
    ("request_value", "expected"), [(0, ([0], False)), (1.2, ([1.2], False)), (9, ([1.5], True))]
)
def test_a_command_that_is_exempt_from_the_veto_keeps_the_hard_limits(request_value, expected):
    command_filter = make_filter({"max_rate": 25}, CeilingVeto(-1))
    assert command_filter.decide_command([request_value], [1], 0.02, use_veto=False)[:2] == expected


def test_the_veto_checks_a_stop_against_the_command_in_force():
    veto = mock.Mock()
    veto.filter.return_value = [0], 1, False, True
    make_filter({"max_rate": 25}, veto).decide_command([0], [3], 0.02)
    veto.filter.assert_called_once_with([0], [0], [0], [3])


@pytest.mark.parametrize(("previous", "expected"), [(0.5, (0, 0.52)), (-0.5, (-0.52, 0))])
def test_a_velocity_may_drop_to_zero_at_once_but_not_reverse(previous, expected):
    profile = make_profile({A: {"max_rate": 1}})
    limits = HardLimits(profile, [make_velocity_channel()])
    (low,), (high,) = limits.get_reachable_range([previous], 0.02)
    assert (low, high) == pytest.approx(expected)


def test_a_joint_outside_its_range_may_stay_there_and_returns_at_its_rate():
    profile = make_profile({A: {"max": 1, "max_rate": 1}}, contingency="hold")
    limits = HardLimits(profile, [make_position_channel(0)])
    assert limits.get_reachable_range([1.5], 0.02) == ([1.48], [1.5])


def test_a_step_at_exactly_the_rate_limit_is_allowed_despite_rounding():
    limits = HardLimits(make_profile({A: {"max_rate": 1}}), [make_position_channel(0)])
    assert not limits.exceeds_max_rate([1], [1.02], 0.02, [0])
    assert limits.exceeds_max_rate([1], [1.020001], 0.02, [0])


def test_the_period_is_that_of_the_commands_own_topic():
    profile = make_profile({A: {}}, command_topic={"rate": 10})
    assert HardLimits(profile, [make_velocity_channel()]).period == 0.1
