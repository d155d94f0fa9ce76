"""The main path and its failures, over real DDS."""

import signal
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Float64MultiArray, String
from support.faults import (
    FAULTS,
    INJECTION_DIRECTORY,
    expect_contingency,
    reset_latch,
    run_fault,
    run_gate_failure,
)
from support.rig import Rig, make_rig_settings, write_profile
from support.scenarios import define_scenario

from ood_monitor.detection.monitor import Monitor
from ood_monitor.model import load_model
from ood_monitor.recordings import read_samples
from ood_monitor.ros import topics
from ood_monitor.ros.messages import decode_samples
from ood_monitor.ros.supervisor import build_node_command


@define_scenario
def test_every_failure_ends_in_the_contingency(
    start_guard, probe, rig_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(INJECTION_DIRECTORY), prepend=":")
    start_guard(rig_model, profile=write_profile(tmp_path, make_rig_settings(timeout=1.5)))
    rig = Rig(probe)
    rig.wait_until_forwarding()
    for fault in FAULTS:
        run_fault(fault, probe, rig)
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        run_gate_failure(signal_number, probe, rig)
    probe.wait_until(
        lambda: probe.node.count_publishers("effort") == 1, "the monitor to close its publisher"
    )
    assert all(
        message == rig.requested[message.layout.data_offset]
        for _, message in rig.get_forwarded_commands()
    )


@define_scenario
def test_an_alarm_latches_and_its_samples_replay(start_guard, probe, rig_model, tmp_path):
    black_box = {"after": 0.5, "folder": str(tmp_path / "saved")}
    scores = probe.record_topic(DiagnosticArray, topics.SCORES)
    samples = probe.record_topic(Float64MultiArray, topics.SAMPLES)
    start_guard(rig_model, profile=write_profile(tmp_path, make_rig_settings(black_box=black_box)))
    probe.wait_until(lambda: probe.node.count_subscribers(topics.SAMPLES) == 2, "the monitor")
    rig = Rig(probe)
    probe.wait_until(lambda: len(rig.get_forwarded_commands()) > 100, "healthy driving")
    assert probe.mode == "active"

    rig.fault = "offset"
    expect_contingency(probe, rig, probe.wait_until(lambda: rig.fault_time), ("alarm", "joint1"))
    probe.wait_for_mode("latched")
    [saved] = probe.wait_until(lambda: list((tmp_path / "saved").glob("*.mcap")), "the black box")

    model = load_model(rig_model)
    recorded = read_samples(saved, model.profile)
    replayed = Monitor(model).assess(recorded)
    assert replayed.alarms[0].channels[0] == "/joint_states/joint1/position"
    assert recorded.number[-1] > replayed.alarms[0].sample
    statuses = [received.message.status[0] for received in scores[:]]
    live = {
        int(status.message): [float(pair.value) for pair in status.values] for status in statuses
    }
    common_rows = [row for row, number in enumerate(recorded.number) if number in live]
    assert len(common_rows) > 100
    np.testing.assert_array_equal(
        replayed.scores[common_rows], [live[number] for number in recorded.number[common_rows]]
    )
    received = decode_samples([entry.message for entry in samples[:]], recorded.state_count)
    assert recorded.state[common_rows[-1]].tolist() in received.state.tolist()


@define_scenario
def test_restarts_keep_the_latch_and_signals_send_the_contingency(
    start_guard, probe, rig_model, tmp_path
):
    start_guard(rig_model, profile=write_profile(tmp_path, make_rig_settings(verdict_timeout=600)))
    rig = Rig(probe)
    rig.wait_until_forwarding()
    probe.wait_for_process("monitor").kill()
    probe.wait_for_alert("the monitor was restarted")
    probe.wait_for_mode("latched")

    crash_time = time.monotonic()
    probe.wait_for_process("gate").kill()
    probe.wait_for_alert("latched before the restart", "monitor was restarted", since=crash_time)
    probe.wait_until(
        lambda: rig.get_contingency_commands(time.monotonic() - 0.1), "the new gate's contingency"
    )
    reset_latch(probe, rig, crash_time)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        gate, signal_time = probe.wait_for_process("gate"), time.monotonic()
        gate.send_signal(signal_number)
        gate.send_signal(signal_number)
        expect_contingency(probe, rig, signal_time, ("shutting down",))
        probe.wait_until(lambda gate=gate: not gate.is_running(), "the gate to end")
        rig.wait_until_forwarding()


def test_the_monitor_sends_nothing_if_only_the_heartbeat_link_is_down(
    probe, start_process, rig_model, tmp_path
):
    """The heartbeats reach the monitor only through this test, which then drops them."""
    settings = ["-p", f"model:={rig_model}", "-r", f"__ns:={probe.namespace}"]
    settings += ["-p", f"profile:={write_profile(tmp_path, make_rig_settings(timeout=1.5))}"]
    start_process(build_node_command("gate", settings))
    start_process(build_node_command("monitor", [*settings, "-r", f"{topics.HEARTBEAT}:=relayed"]))
    relay, connected = probe.node.create_publisher(String, "relayed", 1), [True]
    probe.node.create_subscription(
        String, topics.HEARTBEAT, lambda heartbeat: connected and relay.publish(heartbeat), 1
    )
    relayed = probe.record_topic(String, "relayed")
    rig = Rig(probe)
    rig.wait_until_forwarding()
    probe.wait_until(lambda: relay.get_subscription_count() == 2, "the monitor to subscribe")
    relayed.clear()
    probe.wait_until(lambda: len(relayed) >= 10, "some heartbeats")
    disconnect_time = time.monotonic()
    connected.clear()
    probe.wait_for_alert("gate unheard")
    rig.wait_until_forwarding()
    assert not rig.get_contingency_commands(disconnect_time)
