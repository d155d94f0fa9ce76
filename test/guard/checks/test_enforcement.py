from unittest import mock

import pytest
from support.gate import (
    HOLD,
    A,
    B,
    P,
    Q,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
)

from ood_monitor.guard.checks.enforcement import describe_enforcement
from ood_monitor.model.veto import ReachBackComponent, VetoComponent
from ood_monitor.profile.veto import VetoSettings

LATCH_ONLY = "a latch when it is crossed; nothing stops the robot before that"
VETO_AND_LATCH = "the veto, and a latch when it is crossed"
RESERVES = {f"{P} min 0": 0.1, f"{P} max 2": 0.1, "keep-out zone 1": 0.1}


@pytest.mark.parametrize(
    ("veto", "mechanism"),
    [
        (None, LATCH_ONLY),
        (VetoComponent(), LATCH_ONLY),
        (mock.Mock(ReachBackComponent, reserves=None), VETO_AND_LATCH),
        (mock.Mock(ReachBackComponent, reserves=RESERVES), VETO_AND_LATCH),
        (mock.Mock(ReachBackComponent, kind="reach_back", reserves={}), LATCH_ONLY),
        (
            VetoComponent(kind="rac"),
            "a latch when it is crossed; the RAC veto knows recorded failures, not limits",
        ),
    ],
)
def test_each_declared_limit_is_listed_with_what_enforces_it(veto, mechanism):
    profile = make_profile(
        {A: {"max": 1, "max_rate": 2}, B: {"values": [0, 1]}},
        {P: {"kind": "angle", "min": 0, "max": 2}, Q: {"kind": "angle"}},
    )
    zones = VetoSettings(keep_out=[{"center": {P: 1, Q: 1}, "radius": 1}])
    model = make_model(profile.model_copy(update={"veto": zones}), veto_component=veto)
    assert describe_enforcement(model) == [
        f"{P} min 0: {mechanism}.",
        f"{P} max 2: {mechanism}.",
        f"Keep-out zone 1 ({P}, {Q}): {mechanism}.",
        f"{A} (max 1.0, max_rate 2.0): the gate limits every command.",
        f"{B} (values [0.0, 1.0]): the gate limits every command.",
    ]


def test_description_is_empty_without_limits():
    assert describe_enforcement(make_model()) == []


@pytest.mark.parametrize(
    ("kind", "channel_model", "is_braked"),
    [
        ("value", make_position_channel(0), True),
        ("angle", make_position_channel(0), False),
        ("value", make_position_channel(1), False),
        ("value", make_position_channel(0, tolerance=float("inf")), False),
    ],
)
def test_limit_of_a_joint_under_position_commands_is_enforced_by_braking(
    kind, channel_model, is_braked
):
    profile = make_profile({A: {}}, {P: {"kind": kind, "max": 2}, Q: {}})
    mechanism = "braking before it, and a latch when it is crossed" if is_braked else LATCH_ONLY
    model = make_model(profile, make_envelope(channel_model))
    assert describe_enforcement(model) == [f"{P} max 2: {mechanism}."]


def test_only_a_latch_is_promised_for_commands_that_are_only_watched():
    profile = make_profile({A: {}}, {P: {"max": 2}, Q: {}}, contingency=None, watch_only=True)
    veto = mock.Mock(ReachBackComponent, reserves=None)
    model = make_model(profile, make_envelope(make_position_channel(0)), veto)
    assert describe_enforcement(model) == [f"{P} max 2: {LATCH_ONLY}."]


def test_without_an_action_no_check_of_trajectories_is_promised():
    profile = make_profile(state={P: {"max": 2}, Q: {}}, contingency=HOLD)
    assert describe_enforcement(make_model(profile)) == [f"{P} max 2: {LATCH_ONLY}."]
