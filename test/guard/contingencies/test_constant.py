"""The `constant` contingency."""

from pytest import approx
from support.gate import (
    FIRST_STEP,
    A,
    B,
    GateHarness,
    P,
    compute_ramp_distance,
    follow_commands,
    make_envelope,
    make_position_channel,
    make_profile,
    match_commands,
    start_arm_harness,
    start_driving_harness,
)

from ood_monitor.guard.events import Event

CONSTANT = {"kind": "constant", "values": {A: 3, B: 4}}
RATE_LIMITED = {A: {"max_rate": 10}, B: {}}


def test_a_constant_streams_and_keeps_to_rate_limits():
    harness = start_driving_harness(CONSTANT, RATE_LIMITED)
    sent = harness.latch_with_alarm() + harness.run(5, channels=())
    assert sent[:2] == [approx([1.2, 4]), approx([1.4, 4])]
    assert sent[20:] == [[3, 4]] * 232


def test_constant_pose_is_approached_within_the_acceleration_limit():
    harness = start_arm_harness(contingency={"kind": "constant", "values": {A: 1.1, B: 0.95}})
    harness.step([1, 1])
    assert [harness.latch_with_alarm()[0], harness.step()[0], harness.step()[0]] == match_commands(
        *([1 + distance, 1 - distance / 2] for distance in map(compute_ramp_distance, (1, 2, 3)))
    )
    assert harness.shut_down()[-1] == [1.1, 0.95]


def test_arm_moved_from_its_constant_pose_is_left_there_until_the_next_latch():
    harness = start_arm_harness(contingency={"kind": "constant", "values": {A: 1, B: 1}})
    harness.step([1, 1])
    harness.run(0.3)
    assert harness.move_state([0.4, 1], 30) + harness.run(0.8) == [[1, 1]] * 2
    assert harness.notices[-1].detail.endswith("so `constant` sends nothing")
    assert [harness.latch_with_alarm()[0], harness.step()[0]] == match_commands(
        [0.4 + FIRST_STEP, 1], [0.4 + 3 * FIRST_STEP, 1]
    )


def test_drifting_sensor_does_not_divert_the_approach_to_a_constant_pose():
    harness = start_arm_harness(contingency={"kind": "constant", "values": {A: 0, B: 1}})
    harness.step([1, 1])
    harness.latch_with_alarm()
    for step in range(100):
        harness.state[0] = harness.sent[-1][0] + 0.03 * min(step, 20)
        harness.step()
    sent = [command[0] for command in harness.sent]
    assert sent == sorted(sent, reverse=True) and sent[-1] == 0


def test_constant_pose_is_not_sent_until_the_arms_position_is_known():
    harness = GateHarness(
        make_profile(contingency=CONSTANT),
        envelope=make_envelope(make_position_channel(0), make_position_channel(1)),
    )
    assert harness.step([1, 1], channels=()) == []
    assert (
        str(harness.notices[-1])
        == f"last resort: {P} can't be trusted, so where to start is unknown"
    )
    harness.state = [3, 1]
    assert harness.step(monitor=False)[0] == approx([3, 1 + FIRST_STEP])


def test_approach_to_a_constant_pose_starts_where_a_displaced_arm_is():
    harness = start_arm_harness(contingency={"kind": "constant", "values": {A: 0.7, B: 1}})
    harness.step([1, 1])
    harness.move_state([0.6, 1], 5, [1, 1])
    harness.run(0.8, [1, 1])
    assert harness.latch_with_alarm()[0] == approx([0.6 + FIRST_STEP, 1])
    follow_commands(harness, [[1, 1]] * 40)
    assert harness.step([1, 1]) == [[0.7, 1]]


def test_arm_that_stays_behind_its_constant_pose_is_still_sent_there():
    harness = start_arm_harness(contingency={"kind": "constant", "values": {A: 0.8, B: 1}})
    harness.step([1, 1])
    harness.latch_with_alarm()
    harness.run(1, [1, 1])
    assert harness.step([1, 1]) == [[0.8, 1]]


def test_the_approach_to_a_constant_pose_starts_a_new_path_at_the_measured_pose():
    harness = start_arm_harness(contingency={"kind": "constant", "values": {A: 2, B: 1}})
    harness.gate.report_event(Event.GATE_STALLED, "", *harness.times)
    assert harness.gate._arbiter.arm.joints[0].reached == 1
