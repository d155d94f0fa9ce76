"""What the reach-back veto keeps between calls, for a cart that moves by a tenth of its command."""

import math

import pytest
from support.veto import (
    make_profile,
    make_servo_component,
    make_servo_veto,
    make_veto,
    observe_sample,
)

from ood_monitor.veto.reach_back import veto as veto_module
from ood_monitor.veto.reach_back.context import make_context, set_command_limits


def test_before_the_first_sample_the_request_is_unsafe():
    veto = make_servo_veto()
    assert veto.filter([0.5], [-1], [1]) == ([0.5], -1, True, False)
    assert veto.margin == 1


@pytest.mark.parametrize("only_slows", [False, True])
@pytest.mark.parametrize("is_position", [False, True])
def test_only_a_veto_that_slows_position_commands_holds_positions(only_slows, is_position):
    veto = make_servo_veto(only_slows=only_slows, holds_position=[is_position])
    assert veto.holds_positions is (only_slows and is_position)


@pytest.mark.parametrize(
    ("channel", "expected"),
    [({}, (-1, 1)), ({"min": -0.5, "max": 0.25}, (-0.5, 0.25)), ({"min": -3, "max": 2}, (-3, 2))],
)
def test_recovery_is_limited_by_the_profile_or_else_to_the_recorded_range(channel, expected):
    context = make_context(make_servo_component().parameters)
    set_command_limits(context, make_profile(10, {"x": {}}, {"u": channel}))
    assert (context.command_limits.low[0], context.command_limits.high[0]) == expected
    assert context.workspace.command_hold_samples == 1


def test_a_new_veto_remembers_no_overrun():
    assert observe_sample(make_servo_veto(), [0.75], [0]) is None


def test_a_robot_that_starts_inside_the_reserve_has_lost_no_clearance():
    veto = make_servo_veto()
    observe_sample(veto, [0.5], [0])
    observe_sample(veto, [0.97], [1])
    veto.reset_baseline()
    assert observe_sample(veto, [0.97], [0]) is None
    assert veto.filter([0], [-1], [1])[2:] == (False, True)
    assert veto.filter([0.5], [-1], [1]).command == [0]


def test_a_report_names_the_overrun_limit_until_another_is_near():
    component = make_servo_component(
        weights=[[0.1, 0], [0, 0.1]],
        bound_count=2,
        bound_channel=[0, 1],
        bound_value=[1, 1],
        bound_scale=[-1, -1],
        region_number=[1, 2],
    )
    profile = make_profile(10, {"x": {"max": 1}, "y": {"max": 1}}, {"u": {}, "v": {}})
    veto = make_veto(component, profile)
    observe_sample(veto, [0, 0.5], [0, 0])
    observe_sample(veto, [0.05, 0.5], [0.5, 0])
    assert observe_sample(veto, [0.25, 0.5], [0, 0])[1:] == (("x",), False)
    assert observe_sample(veto, [0.25, 0.65], [0, 1])[1:] == (("y",), True)


def test_each_predicted_sample_and_the_next_are_reviewed_as_late(monkeypatch):
    veto, late_flags = make_servo_veto(), []

    def record_review(contexts, applied, is_restart, is_late):
        late_flags.append(is_late)
        return 0.0

    monkeypatch.setattr(veto_module, "update_stop_overrun", record_review)
    observe_sample(veto, [0], [0])
    for _ in range(2):
        veto.roll_forward([[0]])
    for _ in range(6):
        observe_sample(veto, [math.nan], [0])
    assert late_flags == [False, True, True, True, False, False, False]
