"""Timed trials over real DDS, too long and too sensitive to load for the test suite.

    .venv/bin/python test/trials.py failures|gate|link|flood|memory|rate|startup|soak

`link` needs root and iproute2: it makes two network namespaces, and talks to nothing outside them.
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from geometry_msgs.msg import Twist
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_msgs.msg import Float64MultiArray, String
from support.faults import (
    FAULTS,
    INJECTION_DIRECTORY,
    expect_contingency,
    reset_latch,
    run_fault,
    run_gate_failure,
)
from support.probe import Probe
from support.rig import Rig, make_rig_settings, train_rig_model
from support.scenarios import build_run_command

from ood_monitor.ros import topics
from ood_monitor.ros.isolation import make_isolated_environment
from ood_monitor.ros.messages import decode_verdict
from ood_monitor.ros.supervisor import build_node_command, start_child, stop_child

NAMESPACE = "/trial"
REPETITION_COUNT = 20
TIMEOUT_SECONDS = 0.5
JOINT_COUNT = 17


@contextmanager
def run_child(command, log=subprocess.DEVNULL):
    """Yield a child process that runs `command`, and stop it on exit."""
    child = start_child(command, stderr=log)
    try:
        yield child
    finally:
        stop_child(child)


def get_rig_model(rate, timeout=TIMEOUT_SECONDS):
    """Return the path of the rig's model, training it on first use."""
    path = Path(os.environ["ROS_HOME"]) / "rig.model"
    if not path.exists():
        train_rig_model(path, make_rig_settings(JOINT_COUNT, rate, timeout))
    return path


@contextmanager
def run_guarded_rig(rate=50, timeout=TIMEOUT_SECONDS):
    """Start the nodes and the rig, and yield (probe, rig) once commands are forwarded."""
    with run_child(build_run_command(get_rig_model(rate, timeout), namespace=NAMESPACE)):
        probe = Probe(NAMESPACE)
        rig = Rig(probe, JOINT_COUNT, rate)
        with closing(probe):
            rig.wait_until_forwarding()
            yield probe, rig


def print_reaction_row(fault, reaction_seconds):
    """Print a Markdown row with the count, median and maximum of the reaction times, in ms."""
    milliseconds = [round(1000 * seconds) for seconds in reaction_seconds]
    median = statistics.median(milliseconds)
    print(
        f"| {fault} | {len(reaction_seconds)} of {REPETITION_COUNT} "
        f"| {median:.0f} | {max(milliseconds)} |"
    )


def run_failures_trial():
    """Measure the time from each fault to the contingency's arrival at the robot."""
    os.environ["PYTHONPATH"] = str(INJECTION_DIRECTORY)
    with run_guarded_rig() as (probe, rig):
        samples = probe.record_topic(Float64MultiArray, topics.SAMPLES)
        verdicts = probe.record_topic(String, topics.VERDICTS)
        for fault in FAULTS:
            reaction_seconds = []
            for _ in range(REPETITION_COUNT):
                time.sleep(random.uniform(0.3, 0.4))
                start_time, response_time = run_fault(fault, probe, rig)
                if fault == "monitor lagging":
                    # A lag is timed from the oldest sample that was left unanswered.
                    last = next(
                        message
                        for arrival_time, message in reversed(verdicts[:])
                        if arrival_time < response_time
                    )
                    scored = decode_verdict(last)[1].sample
                    start_time = next(
                        arrival_time
                        for arrival_time, message in samples[:]
                        if message.data[0] > scored
                    )
                reaction_seconds.append(response_time - start_time)
            print_reaction_row(fault, reaction_seconds)


def run_gate_trial():
    """Measure the time from the gate's freeze or death to the monitor's last resort."""
    with run_guarded_rig() as (probe, rig):
        for fault, number in ("gate frozen", signal.SIGSTOP), ("gate killed", signal.SIGKILL):
            reaction_seconds = []
            for _ in range(REPETITION_COUNT):
                time.sleep(random.uniform(0.3, 0.4))
                start_time, response_time = run_gate_failure(number, probe, rig)
                reaction_seconds.append(response_time - start_time)
            print_reaction_row(fault, reaction_seconds)


def run_link_trial():
    """Measure the time to the contingency when the link to the monitor's host goes down."""
    if "TRIAL_HOSTS" not in os.environ:
        run_link_trial_in_namespaces()
        return
    other_host = os.environ["TRIAL_HOSTS"].split()[1]
    arguments = ["-p", f"model:={get_rig_model(50)}", "-r", f"__ns:={NAMESPACE}"]
    monitor = ["ip", "netns", "exec", other_host, *build_node_command("monitor", arguments)]
    with run_child(build_node_command("gate", arguments)), run_child(monitor):
        probe, reaction_seconds = Probe(NAMESPACE), []
        rig = Rig(probe, JOINT_COUNT)
        rig.wait_until_forwarding()
        for _ in range(REPETITION_COUNT):
            time.sleep(random.uniform(0.3, 0.4))
            run_ip_command(f"-n {other_host} link set cable down")
            start_time = time.monotonic()
            response_time = expect_contingency(probe, rig, start_time, ("verdict late",))
            reaction_seconds.append(response_time - start_time)
            time.sleep(2 * TIMEOUT_SECONDS)
            run_ip_command(f"-n {other_host} link set cable up")
            reset_latch(probe, rig, response_time)
        assert not [cause for cause in probe.get_alert_texts() if "gate lost" in cause]
        probe.close()
    print_reaction_row("link to the monitor's host cut", reaction_seconds)


def run_ip_command(arguments):
    """Run iproute2's `ip` with the space-separated `arguments`."""
    subprocess.run(["ip", *arguments.split()], check=True)


def run_link_trial_in_namespaces():
    """Create two network namespaces joined by a veth pair, and run the link trial in one."""
    hosts = [f"ood_trial_{os.getpid()}_{number}" for number in (1, 2)]
    with ExitStack() as cleanup:
        for host in hosts:
            run_ip_command(f"netns add {host}")
            cleanup.callback(run_ip_command, f"netns delete {host}")
        run_ip_command(
            f"link add cable netns {hosts[0]} type veth peer name cable netns {hosts[1]}"
        )
        for number, host in enumerate(hosts, 1):
            run_ip_command(f"-n {host} address add 192.0.2.{number}/24 dev cable")
            run_ip_command(f"-n {host} link set cable up")
            run_ip_command(f"-n {host} link set lo up")
        environment = os.environ | {
            "TRIAL_HOSTS": " ".join(hosts),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
            # Shared memory would bypass the veth link.
            "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",
        }
        command = ["ip", "netns", "exec", hosts[0], sys.executable, __file__, "link"]
        subprocess.run(command, env=environment, check=True)


def report_throughput(probe, rig, label, seconds):
    """Wait `seconds`, then print the command counts and each node's memory and CPU use."""
    nodes = {name: probe.wait_for_process(name) for name in ("gate", "monitor")}
    for node in nodes.values():
        node.cpu_percent()
    first = rig.get_forwarded_commands()[-1].message.layout.data_offset + 1
    time.sleep(seconds)
    resource_usage = [
        f"{name} {node.memory_info().rss / 1e6:.1f} MB, {node.cpu_percent():.0f}% of a core"
        for name, node in nodes.items()
    ]
    sent = next(reversed(rig.requested.copy()))
    arrived = {received.message.layout.data_offset for received in rig.get_forwarded_commands()}
    queued = sent - max(arrived)
    lost = len(set(range(first, max(arrived))) - arrived)
    counts = f"{sent - first} commands, {lost} lost, {max(queued, 0)} on the way"
    print(f"{label}: {probe.mode}; {counts}; {'; '.join(resource_usage)}")
    assert probe.mode == "active", probe.get_alert_texts()
    rig.requested.clear()
    del rig.received[:-1]


def run_flood_trial():
    """Report losses and resource use at ten times the message rates, for three minutes."""
    with run_guarded_rig(timeout=5) as (probe, rig):
        report_throughput(probe, rig, "before", 30)
        rig.messages_per_tick = 10
        for minute in range(3):
            report_throughput(probe, rig, f"flood, minute {minute + 1}", 60)
        rig.messages_per_tick = 1
        report_throughput(probe, rig, "after", 10)


def run_memory_trial():
    """Report resource use over twenty minutes of healthy operation."""
    with run_guarded_rig(timeout=5) as (probe, rig):
        for minute in range(2, 22, 2):
            report_throughput(probe, rig, f"minute {minute}", 120)


def run_rate_trial():
    """Report losses and resource use over one minute at 500 Hz."""
    with run_guarded_rig(500) as (probe, rig):
        report_throughput(probe, rig, "500 Hz", 60)


def run_startup_trial():
    """Measure the time from `run` to a ready gate and to its first forwarded command.

    The first start may include compilation.
    """
    command = build_run_command(get_rig_model(50), namespace=NAMESPACE)
    probe = Probe(NAMESPACE)
    rig = Rig(probe, JOINT_COUNT)
    for _ in range(6):
        start_time = time.monotonic()
        with run_child(command, subprocess.PIPE) as run:
            next(line for line in run.stderr if b"ready to guard" in line)
            ready = time.monotonic() - start_time
            rig.wait_until_forwarding()
            passed = rig.get_forwarded_commands(start_time)[0].time - start_time
            print(f"ready in {ready:.2f} s; after discovery, a command passed at {passed:.2f} s")
    probe.close()


def run_soak_trial():
    """Run the base example for an hour, with a wheel failure and a reset every minute."""
    # The other trials need no PyBullet.
    from ood_monitor_sim.demo.runner import build_simulator_command
    from ood_monitor_sim.examples import get_example_model

    guard_command = build_run_command(get_example_model("base"), namespace=NAMESPACE)
    with run_child(guard_command), run_child(build_simulator_command("base", NAMESPACE)):
        probe = Probe(NAMESPACE)
        parameter_client = probe.node.create_client(SetParameters, "simulator/set_parameters")
        requests, outputs = (
            probe.record_topic(Twist, name) for name in ("cmd_vel_request", "cmd_vel")
        )

        def set_anomaly(anomaly):
            parameter = Parameter("anomaly", value=anomaly).to_parameter_msg()
            probe.call_service(parameter_client, SetParameters.Request(parameters=[parameter]))

        probe.wait_for_mode("active")
        start = time.monotonic()
        for minute in range(1, 61):
            time.sleep(1)
            start_time, requests[:], outputs[:] = time.monotonic(), [], []
            time.sleep(max(start + 60 * minute - 15 - start_time, 1))
            # The counts may differ by one message in flight at either end.
            counts = f"{len(requests)} commands, {len(outputs)} answers"
            healthy = f"{probe.mode}; {counts}; {probe.get_alert_texts(start_time)[:2]}"
            set_anomaly("motor_failure")
            probe.wait_for_mode("latched")
            set_anomaly("none")
            time.sleep(3)
            probe.wait_until(lambda: probe.request_reset().success, "a reset")
            probe.wait_until(lambda: probe.mode in ("active", "cautious"), "commands to pass")
            sizes = [
                probe.wait_for_process(name).memory_info().rss / 1e6 for name in ("gate", "monitor")
            ]
            print(f"minute {minute}: gate {sizes[0]:.1f} MB, monitor {sizes[1]:.1f} MB; {healthy}")
        probe.close()


if __name__ == "__main__":
    trials = {
        "failures": run_failures_trial,
        "gate": run_gate_trial,
        "link": run_link_trial,
        "flood": run_flood_trial,
        "memory": run_memory_trial,
        "rate": run_rate_trial,
        "startup": run_startup_trial,
        "soak": run_soak_trial,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    trial = trials[parser.parse_args().trial]
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as ros_home:
        if "TRIAL_HOSTS" not in os.environ:
            os.environ.update(make_isolated_environment(), ROS_HOME=ros_home)
        trial()
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
