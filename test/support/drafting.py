"""Runs `ood-monitor init` on recordings that a test writes."""

import csv

import numpy as np
from support.bags import ARRAY, JOINTS, ODOMETRY, TWIST, write_bag

from ood_monitor.cli import main
from ood_monitor.profile import load_profile
from ood_monitor.recordings import read_samples


class InitRunner:
    """Runs `init` with `profile_path`, a file in `directory`, as its output."""

    def __init__(self, directory, capsys):
        self.profile_path = directory / "robot.yaml"
        self._directory, self._capsys = directory, capsys

    def draft_profile(self, recording, *options):
        """Return the profile that `init` drafts, after asserting that it can read `recording`."""
        arguments = [recording, *options, "-o", self.profile_path]
        assert main(["init", *map(str, arguments)]) == 0
        profile = load_profile(self.profile_path)
        assert len(read_samples(recording, profile)) > 10
        return profile

    def expect_error(self, *arguments):
        """Assert that `init` fails with one line on stderr, and return that line."""
        assert main(["init", "-o", str(self.profile_path), *map(str, arguments)]) == 1
        (line,) = self._capsys.readouterr().err.splitlines()
        return line

    def write_table(self, columns, rate=20, name="run.csv"):
        """Write `columns` and a time column at `rate` Hz to a CSV file, and return its path."""
        times = np.arange(len(next(iter(columns.values())))) / rate
        path = self._directory / name
        with path.open("w", newline="", encoding="utf-8") as file:
            rows = zip(times, *columns.values(), strict=True)
            csv.writer(file).writerows([["time", *columns], *rows])
        return path


def write_mobile_base_bag(path):
    """Write a mobile base's bag, with topics that aren't useful as state, and return its path."""
    messages = [(0, "/bumper", "std_msgs/msg/Bool", {"data": True})]
    for index in range(100):
        time, sine = index / 20, np.sin(index / 3)
        odometry = {
            "header.stamp.sec": index,
            "pose.pose.position.x": sine,
            "pose.pose.orientation.z": np.sin(index / 9),
            "pose.pose.orientation.w": np.cos(index / 9),
            "pose.covariance": np.full(36, index),
            "twist.twist.linear.x": sine,
        }
        wheels = {"name": ["left_wheel"], "position": [index], "effort": [np.nan]}
        messages += [
            (time, "/odom", ODOMETRY, odometry),
            (time, "/joint_states", JOINTS, wheels),
            (time, "/scan", "sensor_msgs/msg/LaserScan", {"ranges": np.full(9, sine)}),
            (time, "/power", "sensor_msgs/msg/BatteryState", {"voltage": 12 - index / 99}),
            (time, "/ood_monitor/samples", ARRAY, {"data": [sine]}),
            (time, "/ticker", "std_msgs/msg/Int32", {"data": index}),
        ]
        if index % 2:
            messages += [(time, "/cmd_vel_nav", TWIST, {"linear.x": sine, "linear.z": 1})]
            messages += [(time, "/cmd_vel", TWIST, {"linear.x": index % 4, "linear.y": sine})]
    return write_bag(path, messages)
