"""Checks that a trajectory controller follows the trajectory that it was sent."""

from ood_monitor.guard.commands.history import CommandHistory
from ood_monitor.model.envelope import Envelope

# Bounds the seconds by which the reported reference may lead or trail the trajectory, through the
# delays of both topics.
MAX_REFERENCE_OFFSET_SECONDS = 0.1


def is_trajectory_followed(history: CommandHistory, envelope: Envelope, time: float) -> bool:
    """Return whether the last trajectory sent is running, and the reported set-point is on it."""
    trajectory, reference = history.trajectory, history.reference
    if not (trajectory and reference and history.is_trajectory_running):
        return False
    elapsed = time - history.sent_time
    earlier, later = (
        trajectory.get_state(max(elapsed + offset, trajectory.times[0])).position
        for offset in (-MAX_REFERENCE_OFFSET_SECONDS, MAX_REFERENCE_OFFSET_SECONDS)
    )
    channels = zip(reference, earlier, later, envelope.command_channels, strict=True)
    return all(
        min(bounds) - model.tolerance <= value <= max(bounds) + model.tolerance
        for value, *bounds, model in channels
    )
