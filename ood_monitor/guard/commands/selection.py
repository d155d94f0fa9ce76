"""The sources of commands, and the command that is selected from one of them."""

import math
from enum import Enum, auto
from typing import Any, NamedTuple

from ood_monitor.guard.codecs.base import Request
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import Values


class Source(Enum):
    """Who may command the robot, in order of priority."""

    OPERATOR = auto()
    CONTROLLER = auto()
    BACKUP = auto()
    CONTINGENCY = auto()


class Shaping(Enum):
    """Why the motion limiter has yet to catch up with the request."""

    NONE = auto()
    # A limit or the veto changed the motion.
    LIMITED = auto()
    # The request was far from the robot at a hand-over.
    BLENDING = auto()


class Decision(NamedTuple):
    """The `command` to send for a request, and whether a limit or the veto changed it.

    `safe` is False if no command passes the veto, so that `command` is only the best one found.
    `margin` is the veto's, below 0 for a command that failed.
    """

    command: Values
    limited: bool
    vetoed: bool = False
    safe: bool = True
    margin: float = math.inf


class SelectedCommand(NamedTuple):
    """A message for the robot, its values, and the decision that led to it."""

    source: Source
    # None if a standing request was checked again, and the robot already has the result.
    message: Any
    values: Values
    # The rate of change of `values`, per second; None for a command at rest.
    velocity: Values | None = None
    # At a hand-over, the position that the motion starts from.
    start: Values | None = None
    request: Request | None = None
    decision: Decision | None = None
    # For a trajectory, the path that the robot's controller will follow from now on.
    trajectory: Trajectory | None = None
    shaping: Shaping = Shaping.NONE
