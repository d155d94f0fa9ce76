"""The `damp` contingency."""

from pytest import approx
from support.gate import (
    STOP,
    A,
    B,
    GateHarness,
    P,
    Q,
    make_profile,
    match_commands,
    start_driving_harness,
)

DAMP = {"kind": "damp", "measured": {A: P, B: Q}, "gain": 2}
RANGE_LIMITED = {A: {"min": -5, "max": 5}, B: {}}


def test_damp_opposes_each_new_velocity_within_limits():
    harness = start_driving_harness(DAMP, RANGE_LIMITED)
    assert harness.latch_with_alarm(P, origin="semantic")[0] == approx([-1.8, -1.6])
    harness.state = [-9, 0]
    assert harness.step()[0] == [5, 0]


def test_damp_takes_a_gain_for_each_channel_and_values_for_the_rest():
    damp = {"kind": "damp", "measured": {A: P}, "gain": {A: 10}, "values": {B: 7}}
    assert start_driving_harness(damp).latch_with_alarm()[0] == [-9, 7]


def test_damp_sends_zero_for_an_untrusted_velocity():
    harness = start_driving_harness(DAMP)
    assert harness.latch_with_alarm(P, origin="sensory")[0] == approx([0, -1.6])
    assert harness.notices[-1].detail == f"`damp` does without {P}, which can't be trusted"
    assert harness.run(0.1, channels=())[-1] == STOP


def test_damp_does_not_overflow():
    harness = start_driving_harness(DAMP)
    harness.state = [1e308, 0]
    assert harness.latch_with_alarm()[0] == STOP


def test_damp_starts_from_its_declared_values_and_drops_to_zero_at_once():
    damp = {"kind": "damp", "measured": {B: Q}, "gain": 2, "values": {A: 0}}
    harness = GateHarness(make_profile({A: {}, B: {"max_rate": 10}}, contingency=damp))
    harness.state = [0, 1]
    assert harness.step([1, 1], monitor=False) == match_commands([0, -0.2], [0, -0.4])
    harness.state = [0, 0]
    assert repr(harness.step(monitor=False)[0]) == "[0.0, 0.0]"


def test_damp_keeps_to_rate_limits():
    harness = start_driving_harness(DAMP, {A: {"max_rate": 1}, B: {}}, seconds=1.1)
    assert [sent[0] for sent in harness.latch_with_alarm()] == approx([0.98, 0.96])


def test_shutdown_waits_until_damp_has_reached_its_declared_values():
    damp = {"kind": "damp", "measured": {A: P}, "gain": 1, "values": {B: 2}}
    harness = start_driving_harness(damp, {A: {}, B: {"max_rate": 12.5}})
    sent = harness.shut_down()
    assert sent[:3] == match_commands([0, 1.25], [0, 1.5], [0, 1.75])
    assert sent[-1] == [0, 2] and len(sent) <= 5


def test_the_effort_at_rest_is_positive_zero():
    harness = start_driving_harness({"kind": "damp", "measured": {A: P, B: Q}, "gain": 2})
    harness.state = [0.0, 0.8]
    assert str(harness.latch_with_alarm()[0][0]) == "0.0"
