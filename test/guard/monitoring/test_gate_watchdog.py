"""The monitor takes over from a failed gate, and never from one that is only unreachable."""

import itertools
import math

import pytest
from support.gate import make_profile

from ood_monitor.guard.monitoring.gate_watchdog import GateWatchdog, WatchdogState, get_gate_timeout
from ood_monitor.protocol.heartbeat import GateHeartbeat

TICK_SECONDS = 1 / 16
HEARTBEAT = GateHeartbeat(guarding=True, timeout=0.75)


class ClockedWatchdog(GateWatchdog):
    """A watchdog with its own clock, which has just received `heartbeat`."""

    def __init__(self, heartbeat=HEARTBEAT):
        super().__init__()
        self.times = itertools.count(100, TICK_SECONDS)
        self.update(next(self.times))
        self.handle_heartbeat(heartbeat)

    def run_ticks(self, tick_count, has_robot_state=True):
        """Run `tick_count` ticks without a heartbeat, and return the state after each."""
        states = []
        for _ in range(tick_count):
            if has_robot_state:
                self.handle_robot_state()
            states.append(self.update(next(self.times)))
        return states


def test_silent_gate_is_lost_at_its_timeout_and_healthy_at_its_next_heartbeat():
    watchdog = ClockedWatchdog()
    for _ in range(2):
        assert (
            watchdog.run_ticks(13)
            == [WatchdogState.HEALTHY] * 3
            + [WatchdogState.LISTENING] * 8
            + [WatchdogState.LOST] * 2
        )
        watchdog.handle_heartbeat(HEARTBEAT)
        assert watchdog.state is WatchdogState.HEALTHY


def test_gate_that_sent_no_heartbeat_or_does_not_guard_is_never_lost():
    watchdog = GateWatchdog()
    assert watchdog.state is WatchdogState.HEALTHY
    assert {watchdog.update(time) for time in range(30)} == {WatchdogState.HEALTHY}
    assert set(ClockedWatchdog(GateHeartbeat(guarding=False)).run_ticks(30)) == {
        WatchdogState.HEALTHY
    }


@pytest.mark.parametrize(
    ("tick_count", "expected_state"),
    [(0, WatchdogState.PARTITIONED), (6, WatchdogState.PARTITIONED), (7, WatchdogState.LOST)],
)
def test_gate_is_lost_only_if_robot_state_arrives_after_half_the_timeout(
    tick_count, expected_state
):
    watchdog = ClockedWatchdog()
    watchdog.run_ticks(12)
    watchdog.handle_heartbeat(HEARTBEAT)
    watchdog.run_ticks(tick_count)
    assert watchdog.run_ticks(20, has_robot_state=False)[-1] is expected_state


@pytest.mark.parametrize("tick_count", [5, 15])
def test_gate_whose_commands_still_arrive_is_never_lost(tick_count):
    watchdog = ClockedWatchdog()
    watchdog.run_ticks(tick_count)
    for _ in range(3):
        watchdog.handle_command()
        assert WatchdogState.LOST not in watchdog.run_ticks(11)
        assert watchdog.state is WatchdogState.PARTITIONED
    watchdog.handle_heartbeat(HEARTBEAT)
    assert watchdog.run_ticks(12)[-1] is WatchdogState.LOST


@pytest.mark.parametrize("tick_count", [5, 15])
def test_one_late_command_delays_the_last_resort_by_one_timeout_only(tick_count):
    watchdog = ClockedWatchdog()
    watchdog.run_ticks(tick_count)
    watchdog.handle_command()
    assert watchdog.run_ticks(30).index(WatchdogState.LOST) == 11
    assert watchdog.state is WatchdogState.LOST


def test_monitors_own_stall_counts_as_one_missed_heartbeat():
    watchdog = GateWatchdog()
    watchdog.handle_heartbeat(HEARTBEAT)
    states = [watchdog.update(time) for time in (100, 200, 150, 300, 400)]
    assert states == [WatchdogState.HEALTHY] * 4 + [WatchdogState.LISTENING]


@pytest.mark.parametrize(("verdict_timeout", "timeout"), [(None, 0.75), (0.1, 0.5), (3, 3)])
def test_gate_timeout_is_the_verdict_timeout_and_at_least_half_a_second(verdict_timeout, timeout):
    assert get_gate_timeout(make_profile(verdict_timeout=verdict_timeout)) == timeout


def test_heartbeat_round_trips_through_json_including_nan():
    heartbeat = GateHeartbeat(
        True, 2, "/cmd", "a/msg/B", {"/cmd": "/r/cmd"}, {"contingency": "stop"}, {"a": 1}
    )
    assert GateHeartbeat.decode(heartbeat.encode()) == heartbeat
    assert math.isnan(
        GateHeartbeat.decode(GateHeartbeat(True, habits={"z": math.nan}).encode()).habits["z"]
    )
