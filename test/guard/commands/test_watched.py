import math

import pytest
from support.gate import PERIOD, TIMEOUT, A, GateHarness, make_profile

from ood_monitor.guard.events import Event


def make_watching_harness(**options):
    """Return a harness whose gate only reads the command."""
    profile = make_profile(contingency=None, watch_only=True, **options)
    return GateHarness(profile)


def test_the_detectors_get_the_command_and_the_robot_nothing():
    harness = make_watching_harness()
    harness.step([0.1, 0.2])
    harness.gate.handle_state([2], [0.3], *harness.times)
    harness.step()
    assert harness.gate.mode == "active" and harness.samples[-1].applied.tolist() == [[0.3, 0.2]]
    assert not harness.samples[-1].intervened and harness.gate.get_status().ages[
        -1
    ] == pytest.approx(0.02)
    harness.step(operator=[9, 9])
    harness.latch_with_alarm()
    assert harness.run(1, [1, 1]) == harness.sent == [] and harness.side_call_count == 1


def test_a_sample_holds_the_command_from_before_its_own_message():
    harness = make_watching_harness()
    for command in (1.0, 2.0, 3.0):
        harness.gate.handle_state([0, 1, 2, 3], [0.5, 0.6, command, -command], *harness.times)
        harness.step(channels=())
    assert harness.samples[-1].applied.tolist() == [[2, -2]]
    assert harness.samples[-1].state.tolist() == [[0.5, 0.6]]


def test_the_gate_waits_until_the_detectors_know_every_channel():
    harness = make_watching_harness()
    harness.run(10, [math.nan, 1])
    assert (harness.gate.mode, harness.cause) == ("waiting", f"command missing: {A}")
    assert [notice.event for notice in harness.notices] == [Event.COMMAND_MISSING]
    harness.step([1, 1])
    harness.run(2 * TIMEOUT)
    assert harness.gate.mode == "active"


def test_a_silent_twist_is_a_stop():
    harness = make_watching_harness(command_topic={"type": "geometry_msgs/msg/Twist"}).start()
    assert harness.samples[-1].applied.tolist() == [[0, 0]] and not harness.samples[-1].intervened


def test_a_command_that_turns_to_nan_latches():
    harness = make_watching_harness()
    harness.step([1, 1])
    harness.step([math.nan, 1])
    assert (harness.gate.mode, harness.cause) == ("latched", f"command invalid: {A} is nan")
    harness.run(3, [1, 1])
    assert harness.active_events == []


@pytest.mark.parametrize(
    "settings",
    [{"command": {A: {"max": 1}}}, {"contingency": "stop"}, {"operator": {"topic": "/joy"}}],
)
def test_settings_that_cannot_be_enforced_are_rejected(settings):
    with pytest.raises(ValueError, match=r"guard\.watch_only"):
        make_profile(**{"contingency": None, "watch_only": True} | settings)


def test_the_stamp_of_a_message_with_state_and_command_is_checked():
    harness = make_watching_harness()
    for stamp in [5 + index * PERIOD for index in range(5)] + [6] * 15:
        harness.gate.handle_state([0, 1, 2, 3], [0.5, 0.6, 1, 1], *harness.times, stamp)
        harness.step(channels=())
    assert (harness.gate.mode, harness.active_events) == ("latched", [Event.STAMPS_STUCK])


def test_only_the_controllers_command_is_watched():
    harness = make_watching_harness()
    harness.step([1, 1])
    harness.run(2 * PERIOD, operator=[9, 9], backup=[8, 8])
    assert harness.samples[-1].applied.tolist() == [[1, 1]]


def test_a_watched_command_is_recorded_as_requested():
    harness = make_watching_harness()
    harness.run(2 * PERIOD, [1, 2])
    assert harness.samples[-1].requested.tolist() == [[1, 2]]


def test_the_channels_of_a_twist_are_zero_until_they_are_published():
    harness = make_watching_harness(command_topic={"type": "geometry_msgs/msg/Twist"}).start()
    harness.gate.handle_state([2], [0.3], *harness.times)
    harness.step()
    assert harness.samples[-1].applied.tolist() == [[0.3, 0]]
