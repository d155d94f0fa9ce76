"""Counts the decisions on the controller's commands, and activates the resulting events."""

from collections import Counter

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.codecs.base import Request
from ood_monitor.guard.commands.selection import Decision
from ood_monitor.guard.commands.values import Values
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event
from ood_monitor.profile import Profile

# Bounds one command's weight in the veto average, so that one after a long pause can't decide it.
MAX_COMMAND_WEIGHT = 0.25


class CommandStatistics:
    """`counts` has the number of commands by outcome.

    `latest` is the decision on the controller's standing request. `vetoes` collects each vetoed
    request and its margin, until they are published.
    """

    def __init__(self, profile: Profile, events: ActiveEvents) -> None:
        self.counts = Counter(dict.fromkeys(["passed", "limited", "vetoed", "blocked"], 0))
        self.latest: Decision | None = None
        self.vetoes: list[tuple[Values, float]] = []
        self._names, self._settings, self._events = list(profile.command), profile.guard, events
        self._vetoed_fraction = 0.0

    def record_sent(
        self, request: Request, decision: Decision, elapsed: float, is_fresh: bool
    ) -> None:
        """Store a sent `decision` as `latest`, count it if `is_fresh`, and update the veto average.

        Clears COMMAND_BLOCKED, and activates COMMAND_LIMITED or NO_SAFE_COMMAND where they apply.
        `elapsed` is the seconds since the previous command.
        """
        events, self.latest = self._events, decision
        limited = decision.limited or request.rewrite_reason
        if is_fresh:
            self.counts["vetoed" if decision.vetoed else "limited" if limited else "passed"] += 1
        if events.records:
            events.clear_event(Event.COMMAND_BLOCKED)
        if decision.vetoed or self._vetoed_fraction:
            self.record_veto_result(request, decision, elapsed)
        if limited:
            changes = zip(self._names, request.values, decision.command, strict=True)
            detail = request.rewrite_reason or ", ".join(
                f"{name} from {requested:g} to {sent:g}"
                for name, requested, sent in changes
                if requested != sent
            )
            events.raise_event(Event.COMMAND_LIMITED, detail, TRANSIENT_EVENT_SECONDS)
        if not decision.safe:
            detail = "sending the best that the veto found"
            events.raise_event(Event.NO_SAFE_COMMAND, detail, TRANSIENT_EVENT_SECONDS)

    def record_blocked(self, is_fresh: bool) -> None:
        """Clear `latest`, and count the controller's request as blocked if it `is_fresh`."""
        self.counts["blocked"] += is_fresh
        self.latest = None

    def record_veto_result(self, request: Request, decision: Decision, elapsed: float) -> None:
        """Update the vetoed fraction's moving average; activate SUSTAINED_VETO if too high.

        A vetoed `decision` also becomes `latest`, and is appended to `vetoes`.
        """
        settings = self._settings.sustained_veto
        if decision.vetoed:
            self.latest = decision
            self.vetoes.append((request.values, decision.margin))
        weight = min(elapsed / settings.seconds, MAX_COMMAND_WEIGHT)
        self._vetoed_fraction += (decision.vetoed - self._vetoed_fraction) * weight
        if self._vetoed_fraction > settings.share:
            detail = f"{self._vetoed_fraction:.0%} of recent commands"
            duration = self._settings.cautious.recover_after
            self._events.raise_event(Event.SUSTAINED_VETO, detail, duration)

    def reset_veto_average(self) -> None:
        """Set the average of vetoed commands to zero."""
        self._vetoed_fraction = 0.0
