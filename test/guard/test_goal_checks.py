"""An arm whose trajectory controller takes goals, and reports its reference."""

import pytest
from pytest import approx
from support.gate import (
    GateHarness,
    P,
    Q,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
)
from support.gate_messages import NOW, make_trajectory

from ood_monitor.guard.checks.enforcement import describe_enforcement
from ood_monitor.guard.codecs import create_message_codec, get_command_topic
from ood_monitor.guard.events import Event

JointTrajectory = pytest.importorskip("trajectory_msgs.msg").JointTrajectory
A, B = "/cmd/a/reference/positions", "/cmd/b/reference/positions"
PROFILE = {
    "command": {A: {"min": -1.8, "max_rate": 2}, B: {}},
    "state": {P: {"max": 1.7}, Q: {"min": -0.5}},
    "action": "/arm/follow_joint_trajectory",
    "contingency": {"kind": "hold", "measured": {A: P, B: Q}},
    "operator": {"topic": "/joy"},
}


class ArmHarness(GateHarness):
    """A started harness whose controller reports the state as its reference."""

    def __init__(self):
        profile = make_profile(**PROFILE)
        codec = create_message_codec(profile, JointTrajectory, lambda: NOW)
        super().__init__(
            profile,
            None,
            make_envelope(make_position_channel(0), make_position_channel(1)),
            codec=codec,
        )
        self.state = [1.0, 1.0]
        self.start()

    def step(self, *command, **inputs):
        self.gate.handle_state([2, 3], self.state, *self.times)
        return super().step(*command, **inputs)

    def send_goal(self, *points, **names):
        """Send a goal with these trajectory points, and return the gate's rejection reason."""
        return self.gate.handle_goal(make_trajectory(*points, **names), *self.times)


def extract_poses(messages):
    """Return the positions of the first point of each trajectory message."""
    return [list(message.points[0].positions) for message in messages]


def test_no_command_is_sent_while_a_valid_goal_runs():
    arm = ArmHarness()
    assert arm.run(6) == [] and arm.send_goal((1, [1.5, 1])) == ""
    assert arm.move_state([1.5, 1], 200) + arm.run(2) == [] == arm.notices
    assert arm.gate.get_status().counts["passed"] == 1
    assert arm.samples[100 + 300].applied[0] == approx([1.25, 1], abs=0.01)


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        ([(9, [-1.9, 1])], f"{A} exceeds its range"),
        ([(9, [1.75, 1])], f"{A} exceeds its range"),
        ([(9, [1, -0.6])], f"{B} exceeds its range"),
        ([(0.1, [1.5, 1])], f"{A} exceeds its max_rate"),
        ([(0.1, [1, 1.9])], f"{B} would leap"),
        ([(1, [float("nan"), 1])], "not finite"),
        ([], "it is empty"),
    ],
)
def test_invalid_goal_is_rejected_with_its_reason_and_the_running_goal_continues(points, reason):
    arm = ArmHarness()
    assert arm.send_goal((5, [1.5, 1])) == ""
    arm.step()
    assert reason in arm.send_goal(*points)
    assert arm.run(1) == [] and arm.gate.mode == "active"
    (notice,) = arm.notices
    assert notice.event is Event.GOAL_REJECTED and reason in notice.detail
    assert arm.gate.get_status().counts["blocked"] == 1


def test_a_latch_holds_a_slowed_arm_where_it_is_and_rejects_goals():
    arm = ArmHarness()
    arm.send_goal((1, [1.6, 1]))
    arm.move_state([1.2, 1], 100)
    held_poses = extract_poses(arm.latch_with_alarm() + arm.run(0.4))
    assert len(held_poses) > 10 and held_poses == [approx([1.2, 1], abs=0.01)] * len(held_poses)
    assert "the gate is latched (alarm: " in arm.send_goal((5, [1, 1]))
    arm.run(0.2)
    # The controller is restarted with the arm elsewhere.
    assert arm.move_state([0.5, 1], 100) == []

    assert arm.reset()[0]
    arm.run(0.1)
    assert arm.send_goal((2, [1, 1])) == "" and arm.move_state([0.7, 1], 30) == []
    assert extract_poses(arm.latch_with_alarm())[0] == approx([0.7, 1], abs=0.02)


def test_the_topic_is_guarded_too_and_its_silence_sends_nothing():
    arm = ArmHarness()
    message = make_trajectory((1, [1.2, 1]))
    assert arm.step(message) == [message]
    assert arm.step(make_trajectory((9, [1.9, 1]))) + arm.run(3) == []
    assert get_command_topic(make_profile(**PROFILE)) == "/arm/joint_trajectory"


def test_enforcement_description_says_that_joint_limits_apply_to_goals():
    lines = describe_enforcement(make_model(make_profile(**PROFILE)))
    assert lines[0] == f"{P} max 1.7: a check of every trajectory, and a latch when it is crossed."


def test_goal_is_rejected_while_the_operator_drives():
    arm = ArmHarness()
    assert arm.step(operator=make_trajectory((1, [1.2, 1])))
    assert arm.send_goal((5, [1, 1])) == "the operator is driving"


def test_stale_state_or_an_exception_rejects_the_goal():
    arm = ArmHarness()
    assert arm.gate.handle_goal(None, *arm.times) == "it could not be checked"
    arm = ArmHarness()
    arm.skip_time(0.3)
    assert "state stale" in arm.send_goal((5, [1, 1]))


def test_in_shadow_the_reference_is_only_watched():
    harness = GateHarness(make_profile(**PROFILE), shadow=True)
    harness.run(0.1, [0.5, 0.25])
    assert harness.gate.mode == "active" and harness.samples[-1].applied.tolist() == [[0.5, 0.25]]


@pytest.mark.parametrize(
    "overrides", [{"command": {"/cmd/data/0": {}}}, {"command": {}}, {"contingency": "stop"}]
)
def test_an_action_needs_references_and_a_hold(overrides):
    with pytest.raises(ValueError, match=r"guard\.action needs"):
        make_profile(**PROFILE | overrides)


def test_each_goal_is_counted():
    arm = ArmHarness()
    for position in 1, 1, 1.75, 1.75, 1.75:
        arm.send_goal((1, [position, 1]))
    assert arm.gate.get_status().counts == {"passed": 2, "limited": 0, "vetoed": 0, "blocked": 3}


def test_a_joint_that_a_goal_omits_stays_where_it_is():
    arm = ArmHarness()
    assert arm.send_goal((1, [1.5]), names=["a"]) == ""
    arm.move_state([1.5, 1], 55)
    assert extract_poses(arm.latch_with_alarm())[0][1] == 1


def test_no_check_of_trajectories_is_promised_for_a_channel_that_is_no_joint():
    state = {"/joints/effort": {"max": 5}, P: {}, Q: {}}
    (line, *_) = describe_enforcement(make_model(make_profile(**PROFILE | {"state": state})))
    assert line.endswith("nothing stops the robot before that.")


def test_a_profile_without_commands_has_no_command_topic():
    assert get_command_topic(make_profile({}, contingency=None)) is None


def test_a_latch_sends_a_hold_although_the_arm_is_off_its_reference():
    arm = ArmHarness()
    arm.run(0.1)
    for position in 0.95, 0.9, 0.85, *[0.8] * 30:
        arm.state = [position, 1]
        GateHarness.step(arm)
        arm.gate.handle_state([2, 3], [1, 1], *arm.times)
    arm.gate.report_event(Event.GATE_STALLED, "", *arm.times)
    assert len(arm.sent) == 1
