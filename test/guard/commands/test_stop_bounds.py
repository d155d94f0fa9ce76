"""A joint brakes before a limit on its measured position that the veto does not enforce."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    HOLD,
    P,
    Q,
    follow_commands,
    make_context,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
    start_arm_harness,
)

from ood_monitor.guard.commands.stop_bounds import compute_stop_bounds
from ood_monitor.model.veto import ReachBackComponent

INF = math.inf


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"low": 0, "high": 0}, (-0.975, 1.975)),
        ({"low": -0.99, "high": 1.99}, (-0.99, 1.99)),
        ({"low": -1, "high": 2}, (-0.975, 1.975)),
    ],
)
def test_margin_is_half_the_tolerance_but_excludes_no_command_recorded_within_the_limit(
    recorded, expected
):
    profile = make_profile(state={P: {"min": -1, "max": 2}, Q: {}}, contingency="hold")
    context = make_context(
        profile, make_envelope(make_position_channel(1), make_position_channel(0, **recorded))
    )
    assert context.stop_bounds == (approx([-INF, expected[0]]), approx([INF, expected[1]]))


@pytest.mark.parametrize(
    ("limits", "tolerance"),
    [({}, 0.05), ({"max": 1, "min": -1, "kind": "angle"}, 0.05), ({"max": 1}, INF)],
)
def test_there_are_no_bounds_without_limits_or_for_an_angle_or_an_unrecorded_joint(
    limits, tolerance
):
    profile = make_profile(state={P: limits, Q: {}}, contingency="hold")
    envelope = make_envelope(
        make_position_channel(0, tolerance=tolerance), make_position_channel(1)
    )
    assert make_context(profile, envelope).stop_bounds is None


@pytest.mark.parametrize(
    ("reserves", "expected"),
    [
        (None, ([-INF, -INF], [INF, INF])),
        ({f"{P} min -1": 0.1, f"{P} max 1": 0.1, f"{Q} max 1": 0.1}, ([-INF, -INF], [INF, INF])),
        ({f"{P} min -1": 0.1, f"{P} max 1": 0.1}, ([-INF, -INF], [INF, 0.975])),
        ({f"{P} max 1": 0.1, f"{Q} max 1": 0.1}, ([-0.975, -INF], [INF, INF])),
    ],
)
def test_only_limits_that_the_veto_does_not_enforce_give_bounds(reserves, expected):
    profile = make_profile(state={P: {"min": -1, "max": 1}, Q: {"max": 1}}, contingency="hold")
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    model = make_model(profile, envelope, Mock(ReachBackComponent, reserves=reserves))
    assert compute_stop_bounds(model, make_context(profile, envelope).arm) == expected


def test_joint_without_bounds_does_not_hide_those_of_the_next():
    profile = make_profile(state={P: {"kind": "angle"}, Q: {"max": 1}}, contingency="hold")
    context = make_context(
        profile, make_envelope(make_position_channel(0), make_position_channel(1))
    )
    assert context.stop_bounds == ([-INF, -INF], [INF, 0.975])


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ([0, 0], ([-0.975, -3], [0.975, 3])),
        ([1.5, 0], ([-0.975, -3], [1.5, 3])),
        ([-1.5, 0], ([-1.5, -3], [0.975, 3])),
    ],
)
def test_bounds_include_a_joint_that_is_already_beyond_them(position, expected):
    profile = make_profile(state={P: {"min": -1, "max": 1}, Q: {}}, contingency="hold")
    context = make_context(
        profile, make_envelope(make_position_channel(0), make_position_channel(1))
    )
    assert context.narrow_to_stop_bounds([-2, -3], [2, 3], position) == expected


@pytest.mark.parametrize("sign", [-1, 1])
def test_stream_is_braked_before_a_state_limit_without_a_latch(sign):
    channel_models = [make_position_channel(0, low=1, high=1), make_position_channel(1)]
    harness = start_arm_harness(
        channel_models=channel_models, state={P: {"min": 0.5, "max": 1.5}, Q: {}}
    )
    sent = follow_commands(harness, [[1 + 0.01 * sign * step, 1] for step in range(70)])
    assert sent[-1] == approx([1 + 0.475 * sign, 1]) and harness.gate.mode == "active"
    assert np.abs(np.diff(sent[1:], 2, axis=0)).max() <= 1.02 * FIRST_STEP


@pytest.mark.parametrize("first_channel", [{"kind": "angle"}, {"max": 9}])
def test_a_joints_bounds_do_not_depend_on_the_joint_before_it(first_channel):
    profile = make_profile(state={P: first_channel, Q: {"max": 1.5}}, contingency=HOLD)
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    assert make_context(profile, envelope).stop_bounds[1][1] == pytest.approx(1.475)
