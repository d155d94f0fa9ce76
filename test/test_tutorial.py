"""Runs the tutorial's commands. The test simulates the robot, and replaces the `ros2` commands."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from glob import glob
from pathlib import Path

import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from ruamel.yaml import YAML

from ood_monitor.cli import main

pytest.importorskip("rclpy")

from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.serialization import serialize_message
from std_msgs.msg import Float64MultiArray
from support.probe import TIMEOUT_SECONDS, Probe

TUTORIAL = (Path(__file__).parents[1] / "docs/guides/tutorial.md").read_text()
RATE = 20


def make_odometry(random, offset=0.0, is_rough=False):
    """Return odometry of independent noise, so that timing jitter can't look like a fault."""
    message = Odometry()
    message.pose.pose.orientation.w = 1.0
    message.twist.twist.linear.x = random.uniform(0.1, 0.3) + offset
    message.twist.twist.angular.z = random.uniform(-0.5, 0.5)
    message.twist.twist.angular.z += is_rough * random.normal(0, 0.6)
    return message


def make_twist(random):
    message = Twist()
    message.linear.x, message.angular.z = random.uniform(0.1, 0.3), random.uniform(-0.5, 0.5)
    return message


def record_bag(path, seconds, seed, fault_time=np.inf):
    """Write a bag of odometry and commands, with a speed offset from `fault_time` seconds on."""
    random, typestore = np.random.default_rng(seed), get_typestore(Stores.ROS2_JAZZY)
    with Writer(Path(path), version=9) as bag:
        odom = bag.add_connection("/odom", "nav_msgs/msg/Odometry", typestore=typestore)
        command = bag.add_connection("/cmd_vel", "geometry_msgs/msg/Twist", typestore=typestore)
        for step in range(seconds * RATE):
            stamp, offset = 10**18 + step * 10**9 // RATE, float(step >= fault_time * RATE)
            bag.write(odom, stamp, serialize_message(make_odometry(random, offset)))
            bag.write(command, stamp + 10**6, serialize_message(make_twist(random)))


def expand_arguments(line):
    """Split a command `line` into arguments, expanding globs as a shell would."""
    return [name for word in line.split() for name in sorted(glob(word)) or [word]]


def run_cli(line):
    """Run `ood-monitor` with the arguments in `line`, assert success, and return its stdout."""
    command = [sys.executable, "-m", "ood_monitor", *expand_arguments(line)]
    result = subprocess.run(command, capture_output=True, text=True)
    if "no gate answers" in result.stderr:  # on a busy computer, discovery may exceed its timeout
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def add_limits_to_profile():
    """Add the tutorial's command limits to robot.yaml."""
    profile = YAML().load(Path("robot.yaml"))
    limits = YAML().load(re.search(r"```yaml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    assert set(limits["command"]) == set(profile["command"])
    profile.update(limits)
    # Not in the tutorial: longer timeouts for a busy test machine.
    for topic in profile["topics"].values():
        topic["timeout"] = 3
    profile["guard"] |= {"verdict_timeout": 10, "black_box": {"after": 2}}
    YAML().dump(profile, Path("robot.yaml"))


@contextlib.contextmanager
def run_robot_with_cli(line, command_topic):
    """Run the `ood-monitor` command `line` beside a simulated robot.

    Yields a probe and the mutable set of topics that the robot publishes. Adding "rough" to the set
    adds noise to the turn rate, as a rough floor would.
    """
    probe, random, publishing = Probe("/"), np.random.default_rng(9), {"/odom", command_topic}

    def make_reading(random):
        return make_odometry(random, is_rough="rough" in publishing)

    def publish_if_enabled(topic, publish, make_message):
        if topic in publishing:
            publish(make_message(random))

    for topic, message_class, make_message in (
        ("/odom", Odometry, make_reading),
        (command_topic, Twist, make_twist),
    ):
        publish = probe.node.create_publisher(message_class, topic, 10).publish
        probe.spinner.schedule_periodic(
            1 / RATE, partial(publish_if_enabled, topic, publish, make_message)
        )
    process = subprocess.Popen([sys.executable, "-m", "ood_monitor", *expand_arguments(line)])
    try:
        yield probe, publishing
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(TIMEOUT_SECONDS)
        probe.close()


def test_the_tutorial_leads_from_bags_to_a_guarded_robot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_bag("healthy/run1", 40, seed=1)
    record_bag("healthy/run2", 40, seed=2)
    record_bag("check/fine", 5, seed=3)
    record_bag("check/slip", 5, seed=4, fault_time=3)
    lines = re.findall(r"^ood-monitor (.*)", TUTORIAL, re.MULTILINE)
    init, train, inspect, replay, shadow, status, history, accept, switch, run_line, reset = lines

    assert main(expand_arguments(init)) == 0
    add_limits_to_profile()
    assert [main(expand_arguments(line)) for line in (train, inspect, replay)] == [0, 0, 0]
    printed = capsys.readouterr().out
    assert "check/fine: 0 alarms" in printed
    assert re.search(r" 3\.\d\d s  alarm  forward speed: ", printed)
    assert all("<img" in Path(page).read_text() for page in ("calibration.html", "check.html"))

    with run_robot_with_cli(shadow, "/cmd_vel") as (probe, publishing):
        probe.wait_for_mode("active")
        assert probe.node.count_publishers("/cmd_vel") == 1
        publishing.add("rough")
        probe.wait_for_alert("alarm: turn rate")
        assert "would-be stop(s)" in run_cli(status)
        black_box_path = probe.wait_until(lambda: re.search(r"\S+Z\.mcap", run_cli(history)))[0]
        publishing.remove("rough")
        Path("fine").mkdir()
        shutil.copy(black_box_path, "fine")
        assert main(expand_arguments(accept)) == 0
        assert main(["replay", "robot2.model", *glob("fine/*"), "check/slip", "--json"]) == 0
        results = map(json.loads, capsys.readouterr().out.splitlines()[-2:])
        detectors = [{alarm["detector"] for alarm in result["alarms"]} for result in results]
        assert detectors[0] <= {"black box"} and detectors[1]
        assert "Switched" in run_cli(switch)

    with run_robot_with_cli(run_line, "/cmd_vel_request") as (probe, publishing):
        sent = probe.record_topic(Twist, "/cmd_vel")
        probe.wait_until(lambda: sent and sent[-1].message.linear.x > 0, "commands to pass")
        publishing.remove("/odom")
        probe.wait_for_mode("latched")
        probe.wait_for_alert("/odom")
        probe.wait_until(lambda: sent[-1].message == Twist(), "a stop")
        publishing.add("/odom")
        received = probe.record_topic(Float64MultiArray, "ood_monitor/samples")
        probe.wait_until(lambda: received, "fresh state")
        run_cli(reset)
        probe.wait_until(lambda: sent[-1].message.linear.x > 0, "commands to pass again")
