"""The monitor's answer to the gate's samples, which is also its heartbeat."""

from __future__ import annotations

import json
from typing import NamedTuple

from ood_monitor.protocol.alarm import Alarm

TUPLE_FIELDS = ("channels", "suspects", "deviations")


class Verdict(NamedTuple):
    """The monitor's result up to `sample`. The field names are the JSON keys of its topic.

    `epoch` echoes the gate's, which changes at each start and reset. Every verdict repeats the
    epoch's latest alarm, warning and error, so that none is lost with a message. `standing` and
    `warned` are whether that alarm and that warning are still active. `channels` are the alarm's,
    and `suspects` the warning's. `deviations` has the alarm's measured less expected values.
    """

    model: str
    epoch: int
    sample: int
    score: float = 0.0
    alarm_sample: int = -1
    alarm: str = ""
    channels: tuple[str, ...] = ()
    origin: str = "unknown"
    error: str = ""
    standing: bool = False
    warning_sample: int = -1
    warning: str = ""
    suspects: tuple[str, ...] = ()
    warned: bool = False
    deviations: tuple[float, ...] = ()

    def encode(self) -> str:
        """Return the verdict as JSON."""
        return json.dumps(self._asdict())

    def with_alarm(self, alarm: Alarm) -> Verdict:
        """Return a copy with `alarm` as the latest alarm."""
        return self._replace(
            alarm_sample=alarm.sample,
            alarm=str(alarm),
            channels=alarm.channels,
            origin=alarm.origin,
            deviations=tuple(
                0.0 if measured is None or expected is None else measured - expected
                for measured, expected in zip(alarm.measured, alarm.expected, strict=True)
            ),
        )

    def with_warning(self, warning: Alarm) -> Verdict:
        """Return a copy with `warning` as the latest warning."""
        return self._replace(
            warning_sample=warning.sample, warning=str(warning), suspects=warning.channels
        )

    @classmethod
    def decode(cls, text: str) -> Verdict:
        """Return the verdict that `encode` wrote as `text`."""
        fields = json.loads(text)
        return cls(**fields | {name: tuple(fields[name]) for name in TUPLE_FIELDS})
