"""The steps between a selected request and the message that the robot gets."""

import pytest
from support.gate import (
    A,
    B,
    GateHarness,
    P,
    Q,
    make_envelope,
    make_profile,
    make_velocity_channel,
    match_commands,
    start_base_harness,
)

RATE_LIMITED = {A: {"max_rate": 1}, B: {}}


@pytest.mark.parametrize("source", ["operator", "backup"])
def test_operator_and_backup_keep_to_rate_limits_except_to_stop(source):
    backup = {"kind": "backup", "topic": "/backup", "last_resort": "stop"}
    harness = GateHarness(
        make_profile(RATE_LIMITED, contingency=backup, operator={"topic": "/joy"})
    ).start()
    assert harness.run(0.06, **{source: [1, 5]}) == match_commands([0.02, 5], [0.04, 5], [0.06, 5])
    assert harness.step(**{source: [0, 0]}) == [[0, 0]]


def test_outward_velocity_past_a_state_limit_becomes_zero():
    profile = make_profile(
        state={P: {"max": 1}, Q: {}}, operator={"topic": "/joy", "timeout": 0.01}
    )
    harness = GateHarness(
        profile, envelope=make_envelope(make_velocity_channel(0), make_velocity_channel())
    )
    harness.state[0] = 1.5
    harness.step()
    harness.reset()
    harness.step([-0.1, 0])
    assert harness.step([0.1, 0]) == [[0, 0]]


def test_cautious_mode_without_a_scale_passes_the_original_message():
    harness = GateHarness(make_profile(state={P: {"max": 9}, Q: {}}, novelty="cautious")).start()
    harness.inject_alarm()
    message = [0.5, 0.5]
    assert harness.step(message)[0] is message and harness.gate.mode == "cautious"


@pytest.mark.parametrize(
    ("scale", "expected"), [(0.25, [0.25, 0.5]), ({A: 0.25}, [0.25, 2]), ({B: 0.25}, [1, 0.5])]
)
def test_cautious_mode_scales_the_controllers_command_only(scale, expected):
    profile = make_profile(
        state={P: {"max": 9}, Q: {}},
        novelty="cautious",
        cautious={"scale": scale},
        operator={"topic": "/joy"},
    )
    harness = GateHarness(profile).start()
    assert harness.step([1, 2]) == [[1, 2]]
    harness.inject_alarm()
    assert harness.step([1, 2]) == [expected] and harness.gate.decision.limited is True
    assert harness.step(operator=[1, 2]) == [[1, 2]]


def test_a_ramp_after_a_hand_over_is_reported_as_limited():
    harness = start_base_harness()
    assert harness.step([1, 0]) == match_commands([0.1, 0])
    assert harness.gate.decision.limited is True


def test_a_request_is_sent_again_at_a_hand_over_although_it_is_the_command_in_force():
    harness = GateHarness().start()
    harness.step([1, 1])
    harness.gate._arbiter.history.release_source()
    assert harness.step() == [[1, 1]]
