"""The counts of the controller's commands by outcome, and the events that follow."""

import pytest
from support.gate import PERIOD, STOP, A, B, CeilingVeto, GateHarness, make_profile

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event

LATCHING = {"response": "latch", "seconds": 0.2}


def test_each_command_is_counted_once_however_often_it_is_checked():
    profile = make_profile({A: {}, B: {"max": 1}}, operator={"topic": "/joy"})
    harness = GateHarness(profile, CeilingVeto()).start()
    assert harness.gate.decision is None
    for command in [0, 0], [0, 5], [5, 5], [5, 0], [0, 0]:
        harness.step(command)
        harness.run(2 * PERIOD)
    harness.step(operator=[0, 0])
    harness.run(2 * PERIOD, [0, 0])
    harness.step([1])
    assert harness.gate.get_status().counts == {
        "passed": 2,
        "limited": 1,
        "vetoed": 2,
        "blocked": 3,
    }


def test_a_limited_and_an_unsafe_command_raise_transient_events():
    veto = CeilingVeto(9)
    harness = GateHarness(make_profile({A: {"min": 2}, B: {"max": 1}}, contingency="hold"), veto)
    harness.start().step([0, 5])
    veto.ceiling = 0
    harness.step([3, 0])
    assert list(map(str, harness.notices)) == [
        f"command limited: {A} from 0 to 2, {B} from 5 to 1",
        "no safe command: sending the best that the veto found",
    ]
    veto.ceiling = 9
    harness.run(TRANSIENT_EVENT_SECONDS + 0.1, [3, 0])
    assert harness.active_events == []


def test_a_veto_that_latches_is_followed_by_the_stop_at_once():
    harness = GateHarness(make_profile(sustained_veto=LATCHING), CeilingVeto()).start()
    assert harness.run(6 * PERIOD, [2, 0]) == [[1, 0]] * 6
    harness.gate.handle_command([2, 0], *harness.times)
    assert harness.sent[-2:] == [[1, 0], STOP]
    assert harness.cause == "sustained vetoing: 52% of recent commands"
    assert harness.reset()[0]
    assert harness.run(6 * PERIOD, [2, 0])[-6:] == [[1, 0]] * 6


@pytest.mark.parametrize("has_alarm", [False, True])
def test_a_slow_controllers_vetoes_count_for_the_time_between_them(has_alarm):
    profile = make_profile(sustained_veto={"share": 0.1, "seconds": 0.3}, novelty="cautious")
    harness = GateHarness(profile, CeilingVeto()).start()
    if has_alarm:
        harness.inject_alarm()
    harness.step([0, 0])
    harness.run(2 * PERIOD, channels=())
    harness.gate.handle_command([1.5, 0], *harness.times)
    assert harness.gate.active_events[Event.SUSTAINED_VETO].description == "20% of recent commands"
    assert harness.gate.decision.vetoed
    assert not has_alarm or harness.notices[-1].detail == "the veto's margin is -0.50"
