"""The simulator, the gate and the monitor as three processes, over DDS."""

import signal
import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from std_msgs.msg import Float64MultiArray
from support.scenarios import define_scenario

from ood_monitor.errors import InputError
from ood_monitor.model import load_model
from ood_monitor.ros.messages import decode_samples
from ood_monitor_sim.demo.observer import SimulationObserver
from ood_monitor_sim.demo.runner import build_simulator_command
from ood_monitor_sim.examples import get_example_model
from ood_monitor_sim.robots import ROBOTS


@pytest.fixture
def start_guarded_robot(start_guard, probe, start_process):
    """A function that starts a guarded robot, and returns its observer once the gate is active."""
    observers = []

    def start_robot(name):
        start_guard(get_example_model(name))
        observer = SimulationObserver(ROBOTS[name], probe.namespace)
        observers.append(observer)
        observer.simulator = start_process(build_simulator_command(name, probe.namespace))
        observer.wait_until(
            lambda: observer.mode == "active" and observer.step_count, "commands to pass"
        )
        return observer

    yield start_robot
    for observer in observers:
        observer.destroy_node()


@define_scenario
@pytest.mark.parametrize(
    ("name", "veto_kind", "drivers"),
    [
        ("cartpole", "reach_back", ["random", "reckless"]),
        ("reacher", "reach_back", ["random", "reckless"]),
        ("cartpole_rac", "rac", ["random"]),
    ],
)
def test_veto_prevents_the_failure_under_an_unsafe_driver(
    start_guarded_robot, name, veto_kind, drivers
):
    assert load_model(get_example_model(name)).veto.kind == veto_kind
    observer = start_guarded_robot(name)
    for driver in drivers:
        observer.set_simulator_parameter("driver", driver)
        # Unguarded, the robot fails within a second, which would raise here.
        samples = observer.collect_samples(150)
    assert observer.vetoes
    assert samples.intervened.any()
    assert observer.mode != "latched", observer.status_summary


@define_scenario
@pytest.mark.parametrize(
    ("name", "anomaly"),
    [
        ("cartpole", "arno_light_lag1"),
        ("cartpole", "arns_medium_lag1"),
        ("reacher", "arno_light_lag1"),
        # Correlated noise on the reacher's state mostly only warns, at the default budget.
        ("reacher", "external_force_severe"),
        # This scores just below the alarm threshold, and may not alarm before the timeout.
        pytest.param("reacher", "action_noise_severe", marks=pytest.mark.long),
    ],
)
def test_anomaly_raises_the_alert_and_starts_the_contingency(
    start_guarded_robot, probe, name, anomaly
):
    observer = start_guarded_robot(name)
    backup_messages = probe.record_topic(Float64MultiArray, "effort_backup")
    # Process pauses, as under CPU load, must not cause an alarm.
    for process in (observer.simulator, *map(probe.wait_for_process, ("gate", "monitor"))):
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        process.send_signal(signal.SIGCONT)
        observer.collect_samples(40)
    with pytest.raises(InputError, match=f"unknown anomaly 'nonexistent'.*{anomaly}"):
        observer.set_simulator_parameter("anomaly", "nonexistent")
    assert (observer.mode, observer.alarm) == ("active", "")

    observer.set_simulator_parameter("anomaly", anomaly)
    # Wait with the probe: this much noise may topple the pole, and then the observer raises.
    assert "/joint_states/" in probe.wait_for_alert("alarm")
    probe.wait_for_mode("latched")
    sample_messages = probe.record_topic(Float64MultiArray, "ood_monitor/samples")
    probe.wait_until(lambda: len(sample_messages) >= 25, "samples")
    samples = decode_samples(
        [received.message for received in sample_messages[5:25]], len(ROBOTS[name].profile.state)
    )
    # As the pole falls, the backup and the controller may both ask for full force.
    assert (samples.intervened | (np.abs(samples.applied) == 1).all(axis=1)).all()
    if name == "cartpole":
        assert set(samples.applied[:10, 0]) <= {
            received.message.data[0] for received in backup_messages[:]
        }
    else:
        # A joint whose velocity the alarm names isn't damped from it, and gets no torque.
        damping = np.clip(-samples.state[:-1, [1, 3]] * (1.5, 0.5), -1, 1)
        assert (np.isclose(samples.applied[1:], damping) | (samples.applied[1:] == 0)).mean() > 0.8

    observer.simulator.send_signal(signal.SIGINT)
    assert observer.simulator.wait(60) == 0
