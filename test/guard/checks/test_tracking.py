"""Whether a trajectory controller's reference follows the trajectory that it was sent."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.gate import make_envelope, make_position_channel

from ood_monitor.guard.checks.tracking import is_trajectory_followed
from ood_monitor.guard.commands.trajectory import Trajectory

RAMP = Trajectory(np.array([0.0, 2]), np.array([[[0.0], [2]]]))


def check_reference(reference, time, is_running=True):
    """Return whether `reference` follows RAMP at `time`, with a tolerance of 0.25."""
    history = SimpleNamespace(
        trajectory=RAMP, reference=reference, is_trajectory_running=is_running, sent_time=0.0
    )
    envelope = make_envelope(make_position_channel(0, tolerance=0.25))
    return is_trajectory_followed(history, envelope, time)


@pytest.mark.parametrize(
    ("value", "time", "is_followed"),
    [(-0.25, 0, True), (-0.26, 0, False), (2.25, 1.95, True), (1.34, 1, True), (1.36, 1, False)],
)
def test_reference_may_be_off_by_the_tolerance_and_a_tenth_of_a_second(value, time, is_followed):
    assert check_reference([value], time) is is_followed


def test_a_trajectory_is_not_followed_without_a_reference_or_after_its_end():
    assert check_reference(None, 1) is False
    assert check_reference([2], 3, is_running=False) is False
