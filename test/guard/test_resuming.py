"""The wait after a reset or a model switch, in which a fault must latch and no ramp is skipped."""

import numpy as np
import pytest
from support.gate import (
    PERIOD,
    STOP,
    TIMEOUT,
    GateHarness,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
    start_arm_harness,
)

from ood_monitor.guard.clock import MIN_VERDICT_TIMEOUT_SECONDS

REQUEST = [0.5, 0.25]


def switch_model(harness, *model_arguments):
    """Replace the harness's gate by its successor."""
    harness.gate = harness.gate.create_successor(make_model(*model_arguments), None, None)


def reset_latch(harness):
    """Latch the harness's gate, and reset it."""
    harness.latch_with_alarm()
    assert harness.reset()[0]


@pytest.mark.parametrize("start_waiting", [reset_latch, switch_model])
def test_monitor_that_dies_while_the_gate_waits_latches_it(start_waiting):
    harness = GateHarness().start()
    start_waiting(harness)
    harness.run(MIN_VERDICT_TIMEOUT_SECONDS - 3 * PERIOD, REQUEST, monitor=False)
    assert harness.gate.mode == "waiting"
    harness.run(5 * PERIOD, REQUEST, monitor=False)
    assert harness.gate.mode == "latched" and harness.cause.startswith("verdict late")
    assert REQUEST not in harness.run(3, REQUEST)
    assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST


@pytest.mark.parametrize(
    ("start_waiting", "cause"), [(reset_latch, "state stale"), (switch_model, "state missing")]
)
def test_sensor_that_dies_while_the_gate_waits_latches_it_at_its_timeout(start_waiting, cause):
    harness = GateHarness().start()
    start_waiting(harness)
    harness.run(TIMEOUT - 2 * PERIOD, REQUEST, channels=())
    assert harness.gate.mode == "waiting"
    harness.run(3 * PERIOD, REQUEST, channels=())
    assert harness.gate.mode == "latched" and harness.cause.startswith(cause)
    assert REQUEST not in harness.run(3, REQUEST)


def test_switch_before_the_first_start_still_waits_without_a_timeout():
    harness = GateHarness()
    switch_model(harness)
    harness.run(2, channels=())
    harness.run(2, monitor=False)
    assert not harness.gate.has_started
    assert harness.step(REQUEST)[-1] is REQUEST


def test_stamps_that_stick_at_a_switch_latch():
    harness = GateHarness().start()
    harness.get_stamp = lambda: min(harness.steady_time, 50.1)
    harness.run(0.2, REQUEST)
    switch_model(harness)
    harness.run(TIMEOUT, REQUEST)
    assert harness.gate.mode == "latched"
    assert harness.reset()[1].startswith("refused: stamps stuck")


@pytest.mark.parametrize("ramped_seconds", [0, 0.1])
def test_switch_continues_a_stop_ramp(ramped_seconds):
    profile = make_profile(contingency={"kind": "stop", "ramp": 0.5})
    harness = GateHarness(profile).start()
    harness.run(0.2, REQUEST)
    if ramped_seconds:
        harness.latch_with_alarm()
        harness.run(ramped_seconds)
    switch_model(harness, profile)
    harness.run(0.7, monitor=False)
    changes = np.diff([command[0] for command in harness.sent])
    assert harness.sent[-1] == STOP
    assert -1.6 * REQUEST[0] * PERIOD / 0.5 < changes.min() and changes.max() <= 0


def test_switch_brakes_a_moving_arm_along_its_path():
    harness, speed = start_arm_harness((0, 0.5)), 0.8
    for time in np.arange(1, 50) * PERIOD:
        position = speed * time**2 if time < 0.5 else speed * (time - 0.25)
        harness.state = harness.step([position, 0.5])[-1]
    positions = [harness.state[0]]
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    switch_model(harness, harness.gate._model.profile, envelope)
    for _ in range(35):
        harness.state = harness.step(monitor=False)[0]
        positions.append(harness.state[0])
    speeds = np.diff(positions) / PERIOD
    assert speeds.min() > -1e-9 and speeds.max() <= speed and speeds[-1] == 0
    assert positions[-1] - positions[0] == pytest.approx(speed**2 / (2 * 2), rel=0.2)


def test_time_between_the_two_gates_inputs_is_not_lost():
    harness = GateHarness().start()
    switch_model(harness)
    harness.skip_time(TIMEOUT + PERIOD)
    harness.gate.handle_tick(*harness.times)
    assert harness.gate.mode == "latched" and harness.cause.startswith("state missing")


def test_gate_without_commands_can_switch_its_model():
    profile = make_profile({}, contingency=None)
    harness = GateHarness(profile).start()
    switch_model(harness, profile)
    assert harness.step() == [] and harness.gate.mode == "active"


@pytest.mark.parametrize("has_commands", [False, True])
def test_switch_between_models_with_and_without_commands(has_commands):
    profiles = [make_profile(), make_profile({}, contingency=None)]
    harness = GateHarness(profiles[has_commands]).start()
    harness.gate = harness.gate.create_successor(make_model(profiles[not has_commands]), None, None)
    harness.step()
    assert harness.step([1, 1]) == [[1, 1]] * has_commands
