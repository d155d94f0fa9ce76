import math

import pytest
from support.rover import CHANNELS, RATE, get_rover_model, inject_fault, simulate_run

from ood_monitor.api import Guard, InputError, Mode
from ood_monitor.model import apply_profile, save_model
from ood_monitor.profile.channels import CommandChannel


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    model_path = tmp_path_factory.mktemp("api") / "rover.model"
    save_model(get_rover_model(), model_path)
    return model_path


def run_control_loop(guard, run):
    """Yield each sample's step result, requested command and filtered command."""
    for time, state, command in zip(run.time, run.state, run.applied[1:], strict=False):
        yield guard.step(state, time), command.tolist(), guard.filter(command, time)


def test_healthy_commands_pass_and_a_fault_stops_the_robot_until_reset(model_path):
    guard, healthy = Guard.load(model_path), simulate_run(30, 1, stops=0)
    faulty = inject_fault(healthy, "gyro", 10, lambda values: values + 0.5)
    steps = list(run_control_loop(guard, faulty[: 11 * RATE]))
    assert all(
        step.mode is Mode.ACTIVE and sent == requested for step, requested, sent in steps[2:250]
    )
    assert max(steps[249][0].scores.values()) < 1
    (alarmed,) = [step for step, _, _ in steps[250:253] if step.alarm]
    assert alarmed.alarm.channels[0] == "gyro" and "gyro" in alarmed.cause
    assert (guard.mode, steps[-1][2]) == (Mode.LATCHED, [0, 0])
    assert guard.reset(11.0)[0]
    *_, (step, requested, sent) = run_control_loop(guard, healthy[11 * RATE : 13 * RATE])
    assert (step.mode, sent) == (Mode.ACTIVE, requested)


def test_a_warning_is_reported_and_changes_no_command(model_path):
    steps = list(run_control_loop(Guard.load(model_path), simulate_run(60, 17, scale=(1.6, 1.6))))[
        2:
    ]
    assert any(step.warning and step.warning.channels for step, _, _ in steps)
    assert all(step.mode is Mode.ACTIVE and sent == requested for step, requested, sent in steps)


def test_stale_state_is_reported_with_its_age_and_the_timeout(model_path):
    guard, run = Guard.load(model_path), simulate_run(2, 1, stops=0)
    last = run.time[len(list(run_control_loop(guard, run))) - 1]
    steps = [guard.step({}, last + step / RATE) for step in range(1, RATE)]
    (alarm,) = [step.alarm for step in steps if step.alarm]
    assert (alarm.detector, alarm.channels) == ("stale", tuple(CHANNELS))
    assert alarm.measured == pytest.approx([alarm.time - last] * len(CHANNELS))
    assert 0 <= alarm.measured[0] - alarm.expected[0] <= 1.01 / RATE


def test_shadow_reports_a_fault_and_changes_no_command(model_path):
    faulty = inject_fault(simulate_run(12, 1, stops=0), "gyro", 10, lambda values: values + 0.5)
    steps = list(run_control_loop(Guard.load(model_path, shadow=True), faulty))
    assert steps[-1][0].mode is Mode.LATCHED
    assert all(sent == requested for _, requested, sent in steps)


@pytest.mark.parametrize("failure", ["no state", "stale state", "NaN state", "NaN command"])
def test_missing_or_invalid_input_yields_the_stop_command(model_path, failure):
    guard, run = Guard.load(model_path), simulate_run(2, 1, stops=0)
    if failure != "no state":
        list(run_control_loop(guard, run))
    if failure == "NaN state":
        guard.step({"gyro": math.nan}, 2.0)
    command = [math.nan if failure == "NaN command" else 0.3, 0.0]
    guard.filter(command, 2.9 if failure == "stale state" else 2.0)
    assert guard.filter([0.3, 0.0], 4.0) == [0, 0]
    assert guard.mode is (Mode.WAITING if failure == "no state" else Mode.LATCHED)


def test_an_unknown_channel_or_a_wrong_state_length_is_rejected(model_path):
    with pytest.raises(InputError, match="nearest is 'gyro'"):
        Guard.load(model_path).step({"giro": 1.0}, 0.0)
    with pytest.raises(InputError, match=f"2 values, and the model {len(CHANNELS)}"):
        Guard.load(model_path).step([1, 2], 0.0)


def test_an_implausible_value_is_reported_as_an_alarm(model_path):
    guard = Guard.load(model_path)
    list(run_control_loop(guard, simulate_run(2, 1, stops=0)))
    alarm = guard.step({"gyro": 1e4}, 2.0).alarm
    assert (alarm.detector, alarm.channels, alarm.measured) == ("implausible", ("gyro",), (1e4,))
    assert guard.filter([0.3, 0.0], 2.0) == [0, 0]


@pytest.mark.parametrize("misuse", ["late", "early", "reset", "clipped"])
def test_time_offsets_resets_and_clipping_do_not_mask_a_fault(misuse):
    model = get_rover_model()
    if misuse == "clipped":
        limits = {"forward": CommandChannel(max=0.01)}
        profile = model.profile.model_copy(update={"command": model.profile.command | limits})
        model = apply_profile(model, profile)
    guard, offset = Guard(model), {"late": 0.1, "early": -0.1}.get(misuse, 0)
    run = simulate_run(6, 1, stops=0)
    # The robot ignores the clipping, which is a fault from the start.
    run = run if misuse == "clipped" else inject_fault(run, "gyro", 4, lambda values: values + 0.5)
    for time, state, command in zip(run.time, run.state, run.applied[1:], strict=False):
        if guard.step(state, time).mode is Mode.LATCHED:
            break
        guard.filter(command, time + offset)
        if misuse == "reset":
            guard.reset(time)
    assert guard.mode is Mode.LATCHED
    assert time < 2 if misuse == "clipped" else 4 <= time < 4.5
