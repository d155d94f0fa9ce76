"""The failures that the gate must survive, for the tests and for the timed trials."""

import signal
import time
from pathlib import Path

INJECTION_DIRECTORY = Path(__file__).with_name("injected")

# What the alert must say, for each fault that the rig can simulate.
RIG_FAULTS = {
    "sensor silent": ("state stale", "/joint_states"),
    "one joint silent": ("state stale", "joint2"),
    "NaN state": ("state not finite", "joint1"),
    "NaN command": ("command invalid",),
    "wrong-length command": ("command invalid",),
    "controller silent": ("controller silent",),
}
# The signals that cause and end each of the monitor's faults, and what the alert must say.
MONITOR_FAULTS = {
    "monitor killed": (signal.SIGKILL, None, ("verdict late",)),
    "monitor frozen": (signal.SIGSTOP, signal.SIGCONT, ("verdict late",)),
    "monitor lagging": (signal.SIGUSR2, signal.SIGUSR2, ("verdict late",)),
    "exception in a detector": (signal.SIGUSR1, None, ("ArithmeticError: injected",)),
}
FAULTS = [*RIG_FAULTS, *MONITOR_FAULTS]


def run_fault(fault, probe, rig):
    """Inject `fault`, assert that the contingency follows, and recover.

    Returns the monotonic times of the fault's start and of the contingency's arrival.
    """
    if fault in RIG_FAULTS:
        rig.fault = fault
        start_time = probe.wait_until(lambda: rig.fault_time)
        response_time = expect_contingency(probe, rig, start_time, RIG_FAULTS[fault])
        rig.clear_fault()
    else:
        start_signal, end_signal, alert_words = MONITOR_FAULTS[fault]
        monitor = probe.wait_for_process("monitor")
        start_time = time.monotonic()
        monitor.send_signal(start_signal)
        response_time = expect_contingency(probe, rig, start_time, alert_words)
        if end_signal:
            monitor.send_signal(end_signal)
    if fault == "controller silent":
        assert probe.mode == "active", probe.get_alert_texts(start_time)
        rig.wait_until_forwarding()
    else:
        reset_latch(probe, rig, response_time)
    return start_time, response_time


def expect_contingency(probe, rig, start_time, alert_words):
    """Wait for an alert with `alert_words` and a contingency command, both after `start_time`.

    Returns the first such command's arrival time.
    """
    probe.wait_for_alert(*alert_words, since=start_time)
    return probe.wait_until(lambda: rig.get_contingency_commands(start_time), "the contingency")[
        0
    ].time


def reset_latch(probe, rig, latch_time):
    """Assert that no command passed since `latch_time`, then reset and wait for forwarding."""
    probe.wait_for_mode("latched")
    assert not rig.get_forwarded_commands(latch_time)
    probe.wait_until(lambda: probe.request_reset().success, "a reset")
    rig.wait_until_forwarding()
    probe.wait_for_mode("active")


def run_gate_failure(signal_number, probe, rig):
    """Kill or freeze the gate with `signal_number`, assert the monitor's failover, and recover.

    Returns the monotonic times of the signal and of the last resort's arrival.
    """
    gate, start_time = probe.wait_for_process("gate"), time.monotonic()
    gate.send_signal(signal_number)
    # A restarted gate would also send the contingency, so it is suspended until the monitor has.
    if signal_number == signal.SIGKILL:
        probe.wait_until(lambda: not gate.is_running(), "the gate to end")
        gate = probe.wait_for_process("gate")
        gate.suspend()
    response_time = expect_contingency(probe, rig, start_time, ("gate lost",))
    gate.resume()
    cause = "crashed" if signal_number == signal.SIGKILL else "gate stalled"
    probe.wait_for_alert(cause, since=start_time)
    reset_latch(probe, rig, response_time)
    return start_time, response_time
