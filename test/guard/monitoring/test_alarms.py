"""Novelty with and without regret."""

import numpy as np
import pytest
from support.gate import PERIOD, STOP, A, CeilingVeto, GateHarness, P, Q, make_profile

from ood_monitor.guard.events import Event

REQUEST = [0.5, 0.5]
LIMITED = {P: {"min": -1, "max": 1}, Q: {}}


def start_cautious_harness(state=LIMITED, veto=None, **profile):
    """Return a harness whose gate is cautious because of an alarm on P."""
    harness = GateHarness(make_profile(state=state, novelty="cautious", **profile), veto).start()
    harness.inject_alarm(P)
    harness.step(REQUEST)
    assert harness.gate.mode == "cautious"
    return harness


@pytest.mark.parametrize("profile", [{"novelty": "cautious"}, {"state": LIMITED}])
def test_every_alarm_latches_unless_regret_is_both_configured_and_measurable(profile):
    assert GateHarness(make_profile(**profile)).start().latch_with_alarm()[0] == STOP


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ({}, REQUEST),
        ({"command_topic": {"type": "geometry_msgs/msg/Twist"}}, [0.25, 0.25]),
        ({"command_topic": {"type": "geometry_msgs/msg/Twist"}, "cautious": {"scale": 1}}, REQUEST),
        ({"cautious": {"scale": {A: 0.2}}}, [0.1, 0.5]),
    ],
)
def test_caution_scales_twists_by_default_and_other_commands_only_if_configured(profile, expected):
    harness = start_cautious_harness(**profile)
    assert harness.step(REQUEST) == [expected]
    assert harness.samples[-1].applied.tolist() == [expected]


def test_caution_ends_once_scores_have_stayed_healthy_and_returns_if_they_rise():
    harness = start_cautious_harness(cautious={"recover_after": 1})
    for score, seconds, mode in [
        (2, 3, "cautious"),
        (0.5, 0.9, "cautious"),
        (np.nan, PERIOD, "cautious"),
        (0.5, 0.9, "cautious"),
        (0.5, 0.2, "active"),
        (1, PERIOD, "cautious"),
    ]:
        harness.verdict_fields["score"] = score
        harness.run(seconds, REQUEST)
        assert harness.gate.mode == mode


def test_neither_a_pause_nor_a_jump_counts_as_recovery():
    harness = start_cautious_harness(cautious={"recover_after": 1})
    harness.verdict_fields["score"] = 0
    harness.run(0.8, REQUEST)
    harness.run(3, channels=(), clock=False)
    harness.ros_time += 100
    harness.run(0.8, REQUEST)
    assert harness.gate.mode == "cautious"


def test_reset_ends_caution():
    harness = start_cautious_harness()
    assert harness.reset()[0]
    assert harness.gate.mode == "active"


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_drift_toward_a_limit_latches_well_before_it(sign):
    harness = start_cautious_harness()
    while harness.gate.mode == "cautious":
        harness.state[0] += sign * PERIOD
        harness.step(REQUEST)
    assert 0.2 < abs(harness.state[0]) < 0.6
    assert harness.cause == f"alarm with regret: {P} nears its limit; something is off"


def test_noise_far_from_the_limits_is_no_regret():
    harness = start_cautious_harness()
    for value in np.random.default_rng(0).normal(0, 0.1, 500):
        harness.state[0] = value
        harness.step(REQUEST)
    assert harness.gate.mode == "cautious"
    assert 0 < harness.gate.get_status().regret < 1


def test_regret_without_novelty_is_no_event_but_the_next_alarm_latches():
    harness = GateHarness(make_profile(state=LIMITED, novelty="cautious"))
    harness.state[0] = 0.9
    assert STOP not in harness.start().run(1, REQUEST)
    harness.latch_with_alarm()
    assert harness.modes == ["waiting", "active", "latched"]


def test_with_one_limit_regret_is_measured_from_the_value_at_the_alarm():
    harness = start_cautious_harness({P: {"max": 10}, Q: {}})
    while harness.gate.mode == "cautious":
        harness.state[0] += PERIOD
        harness.step(REQUEST)
    assert 5 < harness.state[0] < 8
    harness.state[0] = 11
    harness.reset()
    harness.run(1, REQUEST)
    harness.latch_with_alarm()


def test_a_task_error_is_regret():
    harness = start_cautious_harness(None, regret={"task_error": {Q: 0.5}})
    harness.state[1] = -0.45
    assert STOP not in harness.run(1, REQUEST)
    harness.state[1] = -0.6
    harness.run(0.3, REQUEST)
    assert f"the task error {Q}" in harness.cause


def test_under_an_alarm_a_veto_sends_the_contingency_and_lasting_vetoes_are_regret():
    harness = start_cautious_harness(None, CeilingVeto())
    assert harness.step([1.1, 0])[0] == STOP
    assert harness.vetoes == [([1.1, 0], STOP, pytest.approx(-0.1))]
    assert Event.COMMAND_BLOCKED in harness.active_events
    assert harness.step(REQUEST) == [REQUEST]
    assert harness.active_events == [Event.NOVELTY]
    harness.run(0.5, [2, 0])
    assert "the veto's margin is low" in harness.cause
    assert [1, 0] not in harness.sent


def test_in_shadow_regret_ends_with_its_alarm():
    harness = GateHarness(make_profile(state=LIMITED, novelty="cautious"), shadow=True)
    harness.state[0] = 0.9
    harness.start().latch_with_alarm()
    harness.verdict_fields["score"] = 0
    harness.move_state([0, 0], 20)
    assert harness.gate.mode == "cautious"


def test_regret_averages_restart_after_a_clock_jump_and_a_level_of_1_latches():
    harness = start_cautious_harness(None, regret={"task_error": {Q: 0.5}})
    harness.ros_time += 100
    harness.state[1] = 0.5
    assert harness.step(REQUEST)[0] == STOP and harness.gate.get_status().regret == 1


@pytest.mark.parametrize("profile", [{}, {"novelty": "cautious"}])
def test_warning_has_one_notice_and_commands_still_pass(profile):
    harness = GateHarness(make_profile(state=LIMITED, **profile)).start()
    for count in (1, 2):
        harness.inject_warning(P)
        assert harness.run(1, REQUEST) == [REQUEST] * 50
        assert harness.active_events == [Event.WARNING]
        details = [notice.detail for notice in harness.notices if notice.event is Event.WARNING]
        assert details == ["it differs"] * count
        harness.verdict_fields["warned"] = False
        harness.step(REQUEST)
        assert harness.active_events == []
    assert harness.modes == ["waiting", "active"]


@pytest.mark.parametrize(("novelty", "mode"), [("latch", "active"), ("cautious", "latched")])
def test_regret_escalates_a_warning_to_a_latch_if_configured(novelty, mode):
    harness = GateHarness(make_profile(state=LIMITED, novelty=novelty)).start()
    harness.inject_warning(P)
    harness.move_state([0.6, 0], 30, REQUEST)
    assert harness.gate.mode == mode


def test_regret_stays_active_as_long_as_its_warning():
    harness = GateHarness(make_profile(state=LIMITED, novelty="cautious")).start()
    harness.inject_warning(P)
    harness.move_state([0.6, 0], 30, REQUEST)
    assert harness.cause == f"alarm with regret: {P} nears its limit; it differs"
    assert harness.gate._state_validator.readings.untrusted_channels == {P}
    harness.move_state([0, 0], 100)
    assert Event.REGRET in harness.active_events
    harness.verdict_fields["warned"] = False
    harness.run(0.1)
    assert Event.REGRET not in harness.active_events and harness.gate.mode == "latched"


@pytest.mark.parametrize(("error", "faulty_channels"), [("", set()), ("ValueError", {P})])
def test_verdict_that_latches_does_not_also_count_as_recovery(error, faulty_channels):
    harness = start_cautious_harness(cautious={"recover_after": 1.5 * PERIOD})
    harness.verdict_fields["score"] = 0
    harness.run(2 * PERIOD, REQUEST)
    harness.verdict_fields["error"] = error
    harness.step(REQUEST)
    assert (Event.NOVELTY in harness.active_events) == bool(error)
    assert harness.gate._state_validator.readings.faulty_channels == faulty_channels


def test_new_alarm_records_its_deviations_for_half_a_second():
    harness = GateHarness().start()
    readings = harness.gate._state_validator.readings
    harness.inject_alarm(P)
    harness.verdict_fields["deviations"] = (-0.25,)
    harness.run(0.4)
    assert [readings.get_alarm_deviation(index) for index in (0, 1)] == [-0.25, 0]
    harness.run(0.2)
    assert readings.get_alarm_deviation(0) == 0
