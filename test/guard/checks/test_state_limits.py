"""A declared limit latches, and after a reset the robot may come back but go no further."""

import math

import pytest
from pytest import approx
from support.gate import (
    STOP,
    GateHarness,
    P,
    Q,
    make_envelope,
    make_profile,
    make_velocity_channel,
    start_arm_harness,
)

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.profile.veto import VetoSettings

REQUEST = [0.5, 0.5]
CIRCLE_ZONE = {"center": {P: 3, Q: 4}, "radius": 1}
BOX_ZONE = {"box": {P: (1, 3), Q: (-1, 1)}}
ANGLE = {"kind": "angle"}


def start_limited_harness(
    channel=(), *zones, initial=(0, 0), channel_model=None, shadow=False, **recorded
):
    """Return a harness after one period at `initial`, with limits `channel` on P, and `zones`."""
    profile = make_profile(state={P: dict(channel), Q: {}}, operator={"topic": "/joy"})
    profile = profile.model_copy(update={"veto": VetoSettings(keep_out=zones)})
    envelope = make_envelope(
        channel_model or CommandChannelModel(), CommandChannelModel(), step=(99, 99), **recorded
    )
    harness = GateHarness(profile, envelope=envelope, shadow=shadow)
    harness.state = list(initial)
    harness.step()
    return harness


def is_state_allowed(harness, *state):
    """Step with this `state`, and return whether the gate is still active."""
    harness.state[: len(state)] = state
    sent = harness.step(REQUEST)
    if harness.gate.mode == "latched":
        assert harness.cause.startswith("limit crossed") and sent[-1] == STOP
    return harness.gate.mode == "active"


@pytest.mark.parametrize(
    ("channel", "limit", "value", "description"),
    [
        ({"max": 1}, 1, 1.25, "1.25 is 0.25 above its max of 1"),
        ({"min": 0}, 0, -0.001, "-0.001 is 0.001 below its min of 0"),
        ({"min": -2, "max": 1}, -2, -3, "-3 is 1 below its min of -2"),
    ],
)
def test_the_limit_itself_is_allowed_and_a_crossing_latches(channel, limit, value, description):
    harness = start_limited_harness(channel)
    assert is_state_allowed(harness, limit) and not is_state_allowed(harness, value)
    assert harness.gate.active_events[Event.LIMIT_CROSSED][1:] == (
        description,
        TRANSIENT_EVENT_SECONDS,
        (P,),
        (value,),
        (limit,),
    )


def test_a_crossing_between_two_samples_latches():
    profile = make_profile(state={P: {"max": 1}, Q: {}})
    profile.topics["/joints"] = profile.topics["/joints"].model_copy(update={"rate": 500})
    harness = GateHarness(profile).start()
    harness.step(REQUEST)
    for value in 1.5, 0.0:
        harness.gate.handle_state([0], [value], *harness.times)
    assert harness.sent == [REQUEST, STOP] and not any(row.state.any() for row in harness.samples)
    assert harness.cause.startswith("limit crossed")


@pytest.mark.parametrize(
    ("zone", "outside", "inside", "description", "edges"),
    [
        (CIRCLE_ZONE, (2.25, 3.25), (2.7, 3.6), "2.7, 3.6 is 0.5", (3, 4)),
        (BOX_ZONE, (2, 1.01), (2.75, -0.5), "2.75, -0.5 is 0.25", (3, -1)),
        (BOX_ZONE | {"radius": 0.5}, (0.6, 1.4), (0.6, 0.9), "0.6, 0.9 is 0.1", (1, 1)),
        (
            {"center": {Q: 4}, "box": {P: (0, 2)}, "radius": 1},
            (3.1, 4),
            (1.5, 3.5),
            "3.5, 1.5 is 0.5",
            (4, 2),
        ),
    ],
)
def test_a_keep_out_zone_latches(zone, outside, inside, description, edges):
    harness = start_limited_harness({}, {"box": {P: (8, 9)}}, zone)
    assert is_state_allowed(harness, *outside) and not is_state_allowed(harness, *inside)
    record = harness.gate.active_events[Event.LIMIT_CROSSED]
    assert (record.description, record.expected) == (f"{description} inside keep-out zone 2", edges)


def test_a_zone_waits_for_all_of_its_channels_and_the_first_limit_is_named():
    harness = GateHarness(
        make_profile().model_copy(update={"veto": VetoSettings(keep_out=[BOX_ZONE])})
    )
    harness.gate.handle_state([0], [2], *harness.times)
    assert Event.LIMIT_CROSSED not in harness.active_events
    assert "above its max" in start_limited_harness({"max": 1}, BOX_ZONE, initial=(2, 0)).cause


@pytest.mark.parametrize(
    ("limits", "recorded", "inside", "outside"),
    [
        ({"min": 2.5, "max": 4}, {}, -3, -2),
        ({"min": 2.5, "max": 4}, {}, 2.6 + math.tau, 2.4),
        ({"min": -0.5, "max": 5.5}, {}, 5.4, 5.6),
        ({"max": 1}, {}, 6, 1.1 - math.tau),
        ({"max": 4}, {"low": (2, 0), "high": (3.5, 0)}, -0.3, -0.7),
        ({"min": -1}, {"low": (-math.inf, 0), "high": (math.inf, 0)}, 3.1, 3.2),
        ({"min": -6, "max": 6}, {}, 5.9, 6.1),
        ({"min": -math.pi, "max": math.pi}, {}, 3.1, 3.2),
        ({"max": 4}, {}, 3.9, 4.1),
        ({"min": -2.5, "max": 2.5}, {}, 6, 3),
    ],
)
def test_a_limit_on_an_angle_holds_across_its_wrap_and_beyond_a_turn(
    limits, recorded, inside, outside
):
    harness = start_limited_harness(ANGLE | limits, initial=(inside, 0), **recorded)
    assert is_state_allowed(harness, inside) and not is_state_allowed(harness, outside)


@pytest.mark.parametrize(("channel", "sign"), [({"max": 1}, 1), ({"min": -1}, -1)])
def test_after_a_reset_the_allowed_depth_shrinks_as_the_robot_returns(channel, sign):
    harness = start_limited_harness(channel, initial=(2 * sign, 0), jitter=(0.125, 9))
    assert harness.gate.mode == "latched" and harness.reset()[0]
    assert all(is_state_allowed(harness, sign * value) for value in (2, 2.125, 1.5, 1.625, 1.6))
    assert not is_state_allowed(harness, sign * 1.63)


def test_once_the_robot_is_back_the_limit_is_as_strict_as_before():
    harness = start_limited_harness({"max": 1}, initial=(2, 0), jitter=(0.125, 0))
    harness.reset()
    assert (
        is_state_allowed(harness, 0.5)
        and is_state_allowed(harness, 1)
        and not is_state_allowed(harness, 1.001)
    )


def test_reset_within_the_limits_does_not_widen_them():
    harness = start_limited_harness({"max": 1}, jitter=(0.125, 0))
    harness.latch_with_alarm()
    harness.reset()
    assert not is_state_allowed(harness, 1.001)


def test_allowed_depth_in_a_zone_includes_the_noise_of_all_its_channels():
    harness = start_limited_harness({}, CIRCLE_ZONE, initial=(3, 3.25), jitter=(0.03, 0.04))
    harness.reset()
    assert is_state_allowed(harness, 3, 3.299) and not is_state_allowed(harness, 3, 3.301)


@pytest.mark.parametrize(
    ("channel", "zones", "position", "sign", "outward"),
    [
        ({"max": 1}, [], 1.5, 1, 1),
        ({}, [{"box": {P: (1, 3)}}], 2, 1, -1),
        ({"max": 1}, [], 1.5, -1, -1),
        ({"min": -1}, [], -1.5, 1, -1),
        ({}, [{"box": {P: (1, 3)}}], 1.9, 1, 1),
        ({}, [{"box": {P: (1, 3)}}], 2.1, 1, -1),
        (ANGLE, [{"box": {P: (3, 4)}}], 3.9 - math.tau, 1, -1),
    ],
)
def test_a_velocity_that_leads_further_out_becomes_zero(channel, zones, position, sign, outward):
    harness = start_limited_harness(
        channel,
        *zones,
        initial=(position, 0),
        channel_model=make_velocity_channel(0, direction=sign),
    )
    harness.reset()
    assert harness.step([0.1 * outward, 7]) == [[0, 7]]
    inward_command = [-0.1 * outward, 7]
    assert harness.step(inward_command)[0] is inward_command
    assert harness.step(operator=[0.1 * outward, 7]) == [[0.1 * outward, 7]]


def test_no_command_is_blocked_exactly_at_a_limit_or_in_a_two_channel_zone():
    for harness in (
        start_limited_harness({"max": 1}, initial=(1, 0), channel_model=make_velocity_channel(0)),
        start_limited_harness(
            {}, BOX_ZONE, initial=(1.5, 0), channel_model=make_velocity_channel(0)
        ),
    ):
        harness.reset()
        assert harness.step([0.1, 0]) + harness.step([-0.1, 0]) == [[0.1, 0], [-0.1, 0]]


def test_joint_past_its_limit_follows_only_inward_commands():
    harness = start_arm_harness((1, 1), state={P: {"max": 1.01}, Q: {}})

    def follow_request(request):
        """Let the arm follow the gate's commands for `request`, and return its final pose."""
        for _ in range(25):
            harness.state = harness.step(request)[-1]
            assert harness.state[0] <= 1.04
        return harness.state

    harness.move_state([1.04, 1], 2)
    harness.run(1.1)
    assert harness.reset()[0]
    assert follow_request([1.1, 1.02])[1] == approx(1.02)
    assert follow_request([0.96, 1.02]) == approx([0.96, 1.02])
    assert follow_request([0.98, 1.02]) == approx([0.98, 1.02])
    assert harness.gate.mode == "active"


def test_in_shadow_the_latch_ends_with_its_event_and_recurs():
    harness = start_limited_harness({"max": 1}, shadow=True)
    for _ in range(2):
        harness.move_state([2, 0], 1)
        harness.state = [0, 0]
        harness.run(TRANSIENT_EVENT_SECONDS + 0.1, REQUEST)
    assert harness.modes == ["waiting", "active", "latched", "active", "latched", "active"]
    assert [notice.event for notice in harness.notices] == [Event.LIMIT_CROSSED] * 2
    assert (harness.sent, harness.side_call_count) == ([], 0)


def test_a_wide_zone_of_an_angle_holds_to_both_of_its_ends():
    harness = start_limited_harness(ANGLE, {"box": {P: (2, 7.5)}}, initial=(1.5, 0))
    assert is_state_allowed(harness, 1.25) and not is_state_allowed(harness, 1.2)


CORNERS = [(-1, -1), (3, -1), (3, 1), (-1, 3)]


@pytest.mark.parametrize(
    ("zone", "initial", "allowed", "crossed", "edge", "description"),
    [
        ({"fence": CORNERS}, (0, 0), (2.74, 0), (2.8, 0), (3, 0), "0.05 outside the fence"),
        ({"fence": CORNERS}, (0, 0), (1, 1.7), (2, 4), (1, 2), "2.5 outside the fence"),
        ({"keep_out": [{"polygon": CORNERS}]}, (5, 0), (3.26, 0), (3.2, 0), (3, 0), "0.05 inside"),
        ({"keep_out": [BOX_ZONE]}, (0, 0), (0.74, 0), (0.8, 0), (1, -1), "0.05 inside"),
    ],
)
def test_a_base_keeps_its_radius_from_polygons_and_boxes(
    zone, initial, allowed, crossed, edge, description
):
    veto = VetoSettings(base={"position": (P, Q), "radius": 0.25}, **zone)
    profile = make_profile(state={P: {}, Q: {}}).model_copy(update={"veto": veto})
    harness = GateHarness(
        profile, envelope=make_envelope(CommandChannelModel(), CommandChannelModel(), step=(99, 99))
    )
    harness.state = list(initial)
    harness.step()
    assert is_state_allowed(harness, *allowed) and not is_state_allowed(harness, *crossed)
    record = harness.gate.active_events[Event.LIMIT_CROSSED]
    assert description in record.description and record.expected == approx(edge, abs=1e-4)
