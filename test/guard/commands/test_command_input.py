"""The values of the channels that a partial message omits."""

import math
from unittest import mock

import pytest

from ood_monitor.guard.codecs.base import Request
from ood_monitor.guard.commands.command_input import CommandInput
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.commands.values import BlockedError


def make_input(is_zero_a_stop):
    """Return a controller's input with a timeout of 0.5 s."""
    return CommandInput(Source.CONTROLLER, "", 0.5, is_zero_a_stop, mock.Mock())


def fill_second_channel(command_input, time, start):
    """Return the second channel's value after a message at `time` that has only the first."""
    request = Request(None, [1.0, 99.0], absent=(1,))
    command_input.set_request(request, time)
    command_input.fill_absent_channels(request, start, time)
    return request.values[1]


@pytest.mark.parametrize(("trajectory", "expected"), [(None, 7), ("any", 3)])
def test_omitted_joint_keeps_its_previous_request_although_it_has_not_arrived(trajectory, expected):
    command_input = make_input(is_zero_a_stop=False)
    command_input.set_request(Request(None, [0, 7], trajectory=trajectory), 10)
    assert fill_second_channel(command_input, 20, [0, 3]) == expected


@pytest.mark.parametrize("absent", [(), (0,)])
def test_omitted_wheel_keeps_its_speed_for_one_timeout(absent):
    command_input = make_input(is_zero_a_stop=True)
    assert fill_second_channel(command_input, 9, [0, 3]) == 0
    command_input.set_request(Request(None, [0, 7], absent), 10)
    assert [fill_second_channel(command_input, time, [0, 3]) for time in (10.5, 10.51)] == [7, 0]


def test_omitted_joint_without_a_known_value_blocks_the_request():
    with pytest.raises(
        BlockedError, match=r"^it leaves out a joint whose command is not known yet$"
    ):
        fill_second_channel(make_input(is_zero_a_stop=False), 10, [math.nan, math.nan])


def test_a_request_is_due_again_after_a_whole_sample():
    command_input = make_input(is_zero_a_stop=False)
    command_input.set_request(Request(None, [0, 7]), 10)
    command_input.mark_sent(0)
    command_input.handle_sample()
    assert not command_input.is_due
    command_input.handle_sample()
    assert command_input.is_due


def test_a_recheck_leaves_a_new_trajectory_due():
    command_input = make_input(is_zero_a_stop=False)
    command_input.set_request(Request(None, [0, 7], trajectory="any"), 10)
    command_input.request_recheck()
    assert command_input.is_due
