"""The gate's modes and events, and the table that maps each event to its response."""

import math
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from ood_monitor.profile.guard import GuardSettings

# How long an event that nothing clears explicitly stays active after it was last raised.
TRANSIENT_EVENT_SECONDS = 2.0
# Channels that an event's detail lists by name, so that an alert stays one readable line.
MAX_LISTED_CHANNEL_COUNT = 6


class Mode(str, Enum):
    """The gate's operating mode. The controller's commands pass only in ACTIVE and CAUTIOUS."""

    WAITING = "waiting"
    ACTIVE = "active"
    CAUTIOUS = "cautious"
    LATCHED = "latched"


class Response(IntEnum):
    """The gate's response to an event, ordered from the mildest to the strictest.

    The contingency controls the robot under COVER until a command passes, under BLOCK until the
    event is cleared, and under LATCH until a reset.
    """

    WARN = auto()
    CAUTIOUS = auto()
    COVER = auto()
    BLOCK = auto()
    LATCH = auto()


class Event(str, Enum):
    """A condition that the gate responds to. The value is the event's name in alerts."""

    STATE_MISSING = "state missing"
    STATE_STALE = "state stale"
    STATE_NOT_FINITE = "state not finite"
    STAMPS_STUCK = "stamps stuck"
    STAMPS_BEHIND = "stamps behind"
    STATE_IMPLAUSIBLE = "state implausible"
    LIMIT_CROSSED = "limit crossed"
    COMMAND_INVALID = "command invalid"
    COMMAND_MISSING = "command missing"
    SERVER_LOST = "action server lost"
    CLOCK_FAULTY = "clock faulty"
    GATE_STALLED = "gate stalled"
    VERDICT_LATE = "verdict late"
    WRONG_MODEL = "monitor has another model"
    MONITOR_FAILED = "exception in the monitor"
    SECOND_GATE = "another gate"
    EXCEPTION = "exception in the gate"
    LATCH_RESTORED = "latched before the restart"
    LIMIT_AHEAD = "limit ahead"
    ALARM = "alarm"
    REGRET = "alarm with regret"
    NOVELTY = "alarm without regret"
    WARNING = "warning"
    STOPS_WORSE = "stops worse"
    MUTED = "muted"
    SUSTAINED_VETO = "sustained vetoing"
    CONTROLLER_SILENT = "controller silent"
    COMMAND_BLOCKED = "command blocked"
    CLOCK_PAUSED = "clock paused"
    SHUTDOWN = "shutting down"
    COMMAND_LIMITED = "command limited"
    GOAL_REJECTED = "goal rejected"
    NO_SAFE_COMMAND = "no safe command"
    OPERATOR_DRIVING = "operator driving"
    OPERATOR_INVALID = "operator command invalid"
    BACKUP_INVALID = "backup command invalid"
    LAST_RESORT = "last resort"
    CLOCK_JUMPED = "clock jumped"
    LATCH_NOT_STORED = "latch not stored"
    CALL_FAILED = "call failed"
    OTHER_PUBLISHER = "another publisher on the output"
    WRONG_TYPE = "wrong topic type"


DEFAULT_RESPONSES = {
    Event.STATE_MISSING: Response.LATCH,
    Event.STATE_STALE: Response.LATCH,
    Event.STATE_NOT_FINITE: Response.LATCH,
    Event.STAMPS_STUCK: Response.LATCH,
    Event.STAMPS_BEHIND: Response.LATCH,
    Event.STATE_IMPLAUSIBLE: Response.LATCH,
    Event.LIMIT_CROSSED: Response.LATCH,
    Event.COMMAND_INVALID: Response.LATCH,
    Event.SERVER_LOST: Response.LATCH,
    Event.CLOCK_FAULTY: Response.LATCH,
    Event.GATE_STALLED: Response.LATCH,
    Event.VERDICT_LATE: Response.LATCH,
    Event.WRONG_MODEL: Response.LATCH,
    Event.MONITOR_FAILED: Response.LATCH,
    Event.SECOND_GATE: Response.LATCH,
    Event.EXCEPTION: Response.LATCH,
    Event.LATCH_RESTORED: Response.LATCH,
    Event.LIMIT_AHEAD: Response.LATCH,
    Event.ALARM: Response.LATCH,
    Event.REGRET: Response.LATCH,
    Event.COMMAND_MISSING: Response.BLOCK,
    Event.CLOCK_PAUSED: Response.BLOCK,
    Event.SHUTDOWN: Response.BLOCK,
    Event.CONTROLLER_SILENT: Response.COVER,
    Event.COMMAND_BLOCKED: Response.COVER,
    Event.NOVELTY: Response.CAUTIOUS,
    Event.SUSTAINED_VETO: Response.CAUTIOUS,
    Event.WARNING: Response.WARN,
    Event.STOPS_WORSE: Response.WARN,
    Event.MUTED: Response.WARN,
    Event.COMMAND_LIMITED: Response.WARN,
    Event.GOAL_REJECTED: Response.WARN,
    Event.NO_SAFE_COMMAND: Response.WARN,
    Event.OPERATOR_DRIVING: Response.WARN,
    Event.OPERATOR_INVALID: Response.WARN,
    Event.BACKUP_INVALID: Response.WARN,
    Event.LAST_RESORT: Response.WARN,
    Event.CLOCK_JUMPED: Response.WARN,
    Event.LATCH_NOT_STORED: Response.WARN,
    Event.CALL_FAILED: Response.WARN,
    Event.OTHER_PUBLISHER: Response.WARN,
    Event.WRONG_TYPE: Response.WARN,
}

# While one of these is active the gate lacks reliable input, so it neither leaves `waiting` nor
# accepts a reset.
NOT_READY_EVENTS = (
    Event.STATE_MISSING,
    Event.STATE_STALE,
    Event.STATE_NOT_FINITE,
    Event.STAMPS_STUCK,
    Event.COMMAND_MISSING,
    Event.CLOCK_FAULTY,
    Event.VERDICT_LATE,
    Event.WRONG_MODEL,
    Event.SECOND_GATE,
)


def build_response_table(settings: GuardSettings) -> dict[Event, Response]:
    """Return the response to every event, with the profile's choice for sustained vetoing."""
    sustained_veto_response = Response[settings.sustained_veto.response.upper()]
    return DEFAULT_RESPONSES | {Event.SUSTAINED_VETO: sustained_veto_response}


class EventRecord(NamedTuple):
    """One occurrence of an event. It stays active for `duration` seconds, or until it is cleared.

    `measured` and `expected` have a value for each of `channels`, or are empty if the check that
    raised the event has none.
    """

    event: Event
    description: str = ""
    duration: float = math.inf
    channels: tuple[str, ...] = ()
    measured: tuple[float, ...] = ()
    expected: tuple[float, ...] = ()

    @property
    def detail(self) -> str:
        """The channel names and the description, as one line for an alert."""
        names = ", ".join(self.channels[:MAX_LISTED_CHANNEL_COUNT])
        if len(self.channels) > MAX_LISTED_CHANNEL_COUNT:
            names += f" and {len(self.channels) - MAX_LISTED_CHANNEL_COUNT} more"
        return ": ".join(filter(None, (names, self.description)))

    def __str__(self) -> str:
        return f"{self.event.value}: {self.detail}"
