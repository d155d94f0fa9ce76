"""The life cycle of forwarded action goals, against a fake action server."""

import math
from types import SimpleNamespace
from unittest import mock

import pytest
from support.gate import (
    PERIOD,
    P,
    Q,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
)
from support.gate_messages import NOW, make_trajectory, trajectory_msgs
from support.live_gate import LiveGateHarness

from ood_monitor.guard.codecs import create_message_codec
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.events import Event
from ood_monitor.guard.goals import GoalTracker

A, B = "/cmd/a/reference/positions", "/cmd/b/reference/positions"
PROFILE = make_profile(
    {A: {}, B: {}},
    action="/arm/move",
    contingency={"kind": "hold", "measured": {A: P, B: Q}},
    operator={"topic": "/joy"},
)
ENVELOPE = make_envelope(make_position_channel(0), make_position_channel(1))
GOAL_MESSAGE = SimpleNamespace(trajectory=make_trajectory((3, [1.9, 0.25])))
# In rad/s. The arm brakes from it in 0.4 s, at its default acceleration of 2 rad/s^2.
SPEED = 0.8
LATCH_REASON = "latched (alarm: something is off)"


class ArmHarness(LiveGateHarness):
    """An arm whose trajectory controller reports the state as its reference."""

    def __init__(self):
        codec = create_message_codec(PROFILE, trajectory_msgs.JointTrajectory, lambda: NOW)
        super().__init__(PROFILE, None, ENVELOPE, codec=codec)
        self.state = [0.5, 0.25]

    def step(self, *command, **inputs):
        self.gate.handle_state([2, 3], self.state, *self.times)
        return super().step(*command, **inputs)

    def move_joint(self, speed):
        """Run one period in which the first joint moves at `speed`."""
        self.state = [self.state[0] + speed * PERIOD, self.state[1]]
        self.step()


class FakeTransport:
    """An `ActionTransport` that records its calls, and runs `responses` on dispatch."""

    action_name = "/arm/move"

    def __init__(self):
        self.is_reachable = self.is_waiting = True
        self.calls, self.responses, self.bypassing_goals = [], [], []

    def has_server(self):
        return self.is_reachable

    def list_bypassing_goals(self):
        return iter(self.bypassing_goals)

    def has_pending_calls(self):
        return self.is_waiting

    def dispatch_responses(self):
        while self.responses:
            self.responses.pop(0)()

    def discard_pending_calls(self):
        self.calls.append(("discard",))

    def cancel_goal(self, goal):
        self.calls.append(("cancel", goal))

    def abort_goal(self, goal, reason):
        self.calls.append(("abort", goal, reason))


@pytest.fixture
def harness():
    return ArmHarness().start()


@pytest.fixture
def transport():
    return FakeTransport()


@pytest.fixture
def tracker(harness, transport):
    return GoalTracker(harness.live_gate, transport)


def start_goal(tracker, goal):
    """Admit `goal` at time 100, and let the server accept it."""
    assert tracker.admit_goal(goal, GOAL_MESSAGE, 100) is True
    assert tracker.handle_goal_response(goal, is_accepted=True) is True


def test_accepted_goal_has_no_timeout_and_its_result_is_forwarded_once(harness, transport, tracker):
    start_goal(tracker, "goal")
    tracker.update(1e9)
    assert [tracker.handle_result("goal") for _ in range(2)] == [True, False]
    transport.is_reachable = False
    tracker.update(1e9)
    assert (transport.calls, harness.notices) == ([], [])


def test_goal_that_the_server_rejects_is_no_longer_tracked(transport, tracker):
    tracker.admit_goal("goal", GOAL_MESSAGE, 100)
    assert tracker.handle_goal_response("goal", is_accepted=False) is True
    transport.is_reachable = False
    tracker.update(1e9)
    assert transport.calls == []


@pytest.mark.parametrize(
    ("is_reachable", "trajectory", "reason"),
    [
        (False, [0, 0], "/arm/move has no server"),
        (True, [math.nan, 0], "the positions of point 0 are not finite"),
    ],
)
def test_goal_is_rejected_without_a_server_or_if_the_gate_rejects_it(
    harness, transport, tracker, is_reachable, trajectory, reason
):
    transport.is_reachable = is_reachable
    assert (
        tracker.admit_goal(
            "goal", SimpleNamespace(trajectory=make_trajectory((3, trajectory))), 100
        )
        is False
    )
    tracker.update(1e9)
    assert list(map(str, harness.notices)) == [f"goal rejected: {reason}"]
    assert (harness.gate.mode, transport.calls) == ("active", [])


def test_latch_cancels_all_goals_once_and_aborts_each_unfinished_one(harness, transport, tracker):
    start_goal(tracker, "running")
    tracker.admit_goal("in flight", GOAL_MESSAGE, 100)
    harness.latch_with_alarm()
    for _ in range(2):
        tracker.update(100)
    assert transport.calls == [
        ("cancel", None),
        ("abort", "running", LATCH_REASON),
        ("abort", "in flight", LATCH_REASON),
    ]
    assert tracker.handle_result("running") is False


def test_every_latch_cancels_goals_that_bypassed_the_gate_but_start_up_does_not(transport):
    harness = ArmHarness()
    tracker = GoalTracker(harness.live_gate, transport)
    tracker.update(100)
    for latch_count in range(2):
        harness.run(1.1)
        tracker.update(100)
        assert transport.calls == [("cancel", None)] * latch_count
        harness.latch_with_alarm()
        tracker.update(100)
        harness.run(1.1)
        assert harness.reset()[0]
    assert transport.calls == [("cancel", None)] * 2


def test_result_that_arrived_before_the_latch_is_forwarded(harness, transport, tracker):
    start_goal(tracker, "goal")
    transport.responses.append(lambda: transport.calls.append(tracker.handle_result("goal")))
    harness.latch_with_alarm()
    tracker.update(100)
    assert transport.calls == [("cancel", None), True]


@pytest.mark.parametrize(("is_accepted", "calls"), [(True, [("cancel", "goal")]), (False, [])])
def test_goal_aborted_in_flight_is_canceled_if_the_server_accepts_it(
    harness, transport, tracker, is_accepted, calls
):
    tracker.admit_goal("goal", GOAL_MESSAGE, 100)
    harness.latch_with_alarm()
    tracker.update(100)
    transport.calls.clear()
    assert tracker.handle_goal_response("goal", is_accepted) is False
    assert transport.calls == calls


def test_lost_server_aborts_the_goal_and_latches(harness, transport, tracker):
    start_goal(tracker, "goal")
    transport.is_reachable, reason = False, "the server of /arm/move has gone"
    for _ in range(2):
        tracker.update(100)
    assert transport.calls == [("discard",), ("abort", "goal", reason)]
    assert (harness.gate.mode, harness.cause) == ("latched", f"action server lost: {reason}")


def test_unresponsive_server_aborts_the_goal_after_the_timeout(harness, transport, tracker):
    tracker.admit_goal("goal", GOAL_MESSAGE, 100)
    tracker.update(105)
    assert transport.calls == []
    for _ in range(2):
        tracker.update(105.001)
    reason = "/arm/move gave no answer after 5 s"
    assert transport.calls == [("abort", "goal", reason), ("cancel", None)]
    assert (harness.gate.mode, harness.cause) == ("latched", f"action server lost: {reason}")


def test_rejected_cancel_request_is_reported_only_while_a_goal_runs(harness, transport, tracker):
    transport.is_waiting = False
    tracker.handle_cancel_rejection()
    assert harness.active_events == []
    transport.is_waiting = True
    tracker.handle_cancel_rejection()
    assert harness.active_events == [Event.CALL_FAILED]
    assert harness.notices[0].detail == "/arm/move refused to cancel its goal"


def latch_during_motion(harness, tracker):
    """Start a goal, bring the arm to SPEED, latch, and update `tracker` at time 100."""
    start_goal(tracker, "goal")
    for index in range(1, 40):
        harness.move_joint(min(index * 2 * PERIOD, SPEED))
    harness.inject_alarm()
    harness.move_joint(SPEED)
    assert harness.gate.is_braking
    tracker.update(100)


def count_periods_until_cancel(harness, transport, tracker, deceleration):
    """Slow the arm from SPEED at `deceleration`; return the periods until the cancel request."""
    for count in range(1, 100):
        harness.move_joint(max(SPEED - deceleration * count * PERIOD, 0))
        tracker.update(100 + count * PERIOD)
        if ("cancel", None) in transport.calls:
            return count
    raise AssertionError("the goals were never canceled")


def test_latch_aborts_the_client_at_once_and_cancels_when_the_arm_has_braked(
    harness, transport, tracker
):
    latch_during_motion(harness, tracker)
    assert transport.calls == [("abort", "goal", LATCH_REASON)]
    assert not tracker.allows_cancel("goal") and not tracker.allows_cancel(None)
    assert count_periods_until_cancel(harness, transport, tracker, 2) == pytest.approx(20, abs=1)
    assert tracker.allows_cancel(None) and not tracker.allows_cancel("goal")
    tracker.update(200)
    assert transport.calls[1:] == [("cancel", None)]


@pytest.mark.parametrize(("deceleration", "period_count"), [(0, 13), (math.inf, 9)])
def test_controller_that_does_not_follow_the_braking_is_canceled_early(
    harness, transport, tracker, deceleration, period_count
):
    latch_during_motion(harness, tracker)
    assert count_periods_until_cancel(harness, transport, tracker, deceleration) == pytest.approx(
        period_count, abs=1
    )
    assert harness.gate.is_braking


def test_cancel_waits_five_seconds_at_most(harness, transport, tracker):
    latch_during_motion(harness, tracker)
    tracker.update(105)
    assert ("cancel", None) not in transport.calls
    tracker.update(105.001)
    assert transport.calls[1:] == [("cancel", None)]


def test_goal_that_no_command_replaced_is_canceled_at_once(harness, transport, tracker):
    start_goal(tracker, "goal")
    with mock.patch.object(harness.gate._arbiter, "select_command", return_value=None):
        harness.latch_with_alarm()
    assert harness.gate.is_trajectory_followed
    tracker.update(100)
    assert transport.calls[0] == ("cancel", None)


def test_pending_cancel_spares_a_goal_that_is_admitted_after_a_reset(harness, transport, tracker):
    latch_during_motion(harness, tracker)
    assert harness.reset()[0]
    harness.move_joint(SPEED)
    start_goal(tracker, "next")
    tracker.update(200)
    assert transport.calls == [("abort", "goal", LATCH_REASON)]
    assert tracker.allows_cancel("next")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (Source.OPERATOR, "the operator took over"),
        (Source.CONTROLLER, "another trajectory replaced it"),
    ],
)
def test_goal_whose_path_is_replaced_is_aborted_and_not_canceled(
    harness, transport, tracker, source, reason
):
    start_goal(tracker, "goal")
    trajectory = make_trajectory((1, [0.4, 0.25]))
    harness.live_gate.handle_command(source, trajectory, 0.0)
    transport.responses.append(lambda: transport.calls.append(tracker.handle_result("goal")))
    tracker.update(100)
    assert harness.sent[-1] is trajectory
    assert transport.calls == [("abort", "goal", reason), False]
    assert not tracker.allows_cancel("goal")


def test_goal_stays_in_force_across_a_switch_until_a_command_replaces_it(harness, tracker):
    start_goal(tracker, "goal")
    harness.live_gate.switch_model(make_model(PROFILE, ENVELOPE))
    harness.gate = harness.live_gate.gate
    assert harness.gate.is_goal_in_force
    assert harness.step(monitor=False) and not harness.gate.is_goal_in_force


def test_each_goal_that_bypasses_a_latched_gate_is_canceled_and_reported_once(
    harness, transport, tracker
):
    harness.latch_with_alarm()
    harness.notices.clear()
    for goals in ["first"], ["first"], ["first", "second"], []:
        transport.bypassing_goals = goals
        tracker.update(100)
    assert transport.calls == [("cancel", "first"), ("cancel", "second")]
    detail = f"it was sent straight to /arm/move, and is canceled since the gate is {LATCH_REASON}"
    assert list(map(str, harness.notices)) == [f"goal rejected: {detail}"] * 2


def test_goal_that_bypasses_a_starting_or_active_gate_runs(transport):
    harness = ArmHarness()
    tracker = GoalTracker(harness.live_gate, transport)
    transport.bypassing_goals = ["goal"]
    tracker.update(100)
    harness.start()
    tracker.update(100)
    assert transport.calls == []
