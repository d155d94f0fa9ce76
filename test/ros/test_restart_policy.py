import os

import pytest

from ood_monitor.ros.restart_policy import (
    INPUT_ERROR_EXIT_CODE,
    RestartPolicy,
    report_input_error,
    report_ready,
)

# No process has this ID, so it is never marked as ready.
UNREADY_PID = -1


@pytest.fixture
def policy(tmp_path, monkeypatch):
    policy = RestartPolicy(tmp_path)
    for name, value in policy.environment.items():
        monkeypatch.setenv(name, value)
    return policy


def test_an_input_error_is_fatal_and_only_the_first_is_reported(policy):
    report_input_error("first")
    report_input_error("second")
    assert policy.record_exit("gate", UNREADY_PID, INPUT_ERROR_EXIT_CODE) == "first"


def test_failed_starts_are_counted_for_each_node(policy):
    errors = [policy.record_exit(name, UNREADY_PID, 1) for name in ["gate", "monitor"] * 2]
    assert errors == [None] * 4
    assert policy.record_exit("gate", UNREADY_PID, 1) == "gate failed to start 3 times; see above"


def test_a_clean_exit_or_a_crash_after_readiness_resets_the_count(policy):
    report_ready()
    failed_starts = [(UNREADY_PID, 1)] * 2
    exits = [*failed_starts, (os.getpid(), -9), *failed_starts, (UNREADY_PID, 0), *failed_starts]
    assert [policy.record_exit("gate", pid, code) for pid, code in exits] == [None] * len(exits)
