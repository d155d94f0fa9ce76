"""Replay behavior that needs a bag: stale header stamps, and file damage."""

from dataclasses import replace

import pytest
from pytest import approx
from support.bags import ODOMETRY, TWIST, write_bag
from support.replays import get_trained_model, make_table

from ood_monitor.evaluation.replay import replay_recording
from ood_monitor.evaluation.summary import format_headline, format_replay_json
from ood_monitor.profile import Profile

PROFILE = Profile(
    rate=50,
    state={"/odom/twist/twist/linear/x": {}, "/odom/twist/twist/linear/y": {}},
    command={"/cmd_vel/linear/x": {}},
)


def write_stamped_bag(directory, get_stamp, seconds=8):
    """Write a bag whose odometry at each time has the header stamp `get_stamp(time)`."""
    messages = []
    for time, x, y, command in make_table(seconds, 1).tolist():
        sec, nanosec = divmod(round(get_stamp(time) * 1e9), 10**9)
        stamp = {"header.stamp.sec": sec, "header.stamp.nanosec": nanosec}
        speeds = {"twist.twist.linear.x": x, "twist.twist.linear.y": y}
        messages.append((time, "/odom", ODOMETRY, stamp | speeds))
        messages.append((time + 0.01, "/cmd_vel", TWIST, {"linear.x": command}))
    return write_bag(directory / "bag", messages)


def replay_bag(path):
    return replay_recording(replace(get_trained_model(), profile=PROFILE), path)


@pytest.mark.parametrize(
    ("get_stamp", "expected_times"),
    [
        (lambda time: 0, []),
        (lambda time: 9000 + time, []),
        (lambda time: 9000 + min(time, 3), [3.5]),
        (lambda time: 9000 + min(time, 1.5 + time / 2), [4]),
    ],
)
def test_stamps_that_stop_or_fall_behind_are_stale(tmp_path, get_stamp, expected_times):
    alarms = replay_bag(write_stamped_bag(tmp_path, get_stamp)).alarms
    assert [alarm.time for alarm in alarms if alarm.detector == "stale"] == approx(
        expected_times, abs=0.05
    )


def test_a_zeroed_sector_loses_few_samples_and_is_reported(tmp_path):
    (file,) = write_stamped_bag(tmp_path, lambda time: 0).glob("*.mcap")
    with file.open("r+b") as damaged:
        damaged.seek(8 * 4096)
        damaged.write(bytes(4096))
    replay = replay_bag(file)
    assert 380 < replay.sample_count < 400
    assert "could not be read" in format_headline(replay)
    assert format_replay_json(replay, None)["damage"][0]["lost_bytes"] >= 4096
