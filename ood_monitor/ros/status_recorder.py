"""Maintains the gate's event log, and builds the `status` and `history` responses."""

import json
import math
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ood_monitor.guard.events import Event, Mode, Response
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.outputs import Notice
from ood_monitor.history.event_log import EventLog
from ood_monitor.history.readiness import describe_arming_readiness
from ood_monitor.model import Model
from ood_monitor.profile.channels import find_source_topic
from ood_monitor.ros.process import SpinningNode

WARNING_EVENTS = (Event.WARNING, Event.STOPS_WORSE)
ALARM_EVENTS = (Event.ALARM, Event.REGRET, Event.NOVELTY)
# Bounds the shadow-mode operating time that a crash can lose.
SAVE_PERIOD_SECONDS = 10.0
# `status` shows topic rates averaged over this window, and this many of the latest events.
RATE_WINDOW_SECONDS = 3
STATUS_EVENT_COUNT = 5


class StatusRecorder:
    """Records the gate's events, message rates and shadow-mode hours.

    The command path only increments `sample_count` and `message_counts`; all other work happens in
    periodic calls. `message_counts` is keyed by the index of a message's first channel, with the
    command channels numbered after the state channels.
    """

    def __init__(self, node: SpinningNode, model: Model, shadow: bool) -> None:
        self.model, self.sample_count = model, 0
        self.message_counts = Counter[int]()
        self._node, self._shadow = node, shadow
        self._event_log = EventLog(f"{node.context.get_domain_id()}{node.get_namespace()}")
        self._count_snapshots: deque[tuple[float, Counter[int]]] = deque(
            maxlen=RATE_WINDOW_SECONDS + 1
        )
        self._count_snapshots.append((node.spinner.now, Counter()))
        # A slow disk must never delay a command.
        self._writer = ThreadPoolExecutor(1)
        self._save_future: Future[None] | None = None
        self._next_save_time = node.spinner.now + SAVE_PERIOD_SECONDS
        node.spinner.schedule_periodic(
            1.0,
            lambda: self._count_snapshots.append((node.spinner.now, self.message_counts.copy())),
        )

    def record_mode(self, mode: Mode) -> None:
        """In shadow, add one stop to the model's tally if the new `mode` is LATCHED."""
        if self._shadow and mode is Mode.LATCHED:
            self._event_log.add_to_tally(self.model.digest, stops=1)

    def record_notice(self, notice: Notice) -> None:
        """Add `notice` to the event log if it is a warning, an alarm or the cause of a latch."""
        event = notice.event
        if notice.response is Response.LATCH or event in (*WARNING_EVENTS, *ALARM_EVENTS):
            kind = (
                "warning"
                if event in WARNING_EVENTS
                else "alarm"
                if event in ALARM_EVENTS
                else "latch"
            )
            self._event_log.open_entry(
                kind, event.value, notice.detail, self.model.digest, self._shadow
            )

    def update_event_log(self, gate: Gate) -> None:
        """Close ended events' entries, add the shadow hours, and start a background save if due."""
        self._event_log.close_inactive_entries([event.value for event in gate.active_events])
        self._accumulate_shadow_hours()
        if self._save_future and self._save_future.done():
            if error := self._save_future.exception():
                self._node.get_logger().warning(f"history not saved: {error}", once=True)
            self._save_future = None
        is_save_due = self._event_log.has_unsaved_changes or (
            self._shadow and self._node.spinner.now > self._next_save_time
        )
        if is_save_due and not self._save_future:
            self._next_save_time = self._node.spinner.now + SAVE_PERIOD_SECONDS
            self._save_future = self._writer.submit(
                self._event_log.save_snapshot, self._event_log.take_snapshot()
            )

    def flush_event_log(self) -> None:
        """Save the event log a final time, and wait for the writer thread to end."""
        self._accumulate_shadow_hours()
        if self._event_log.has_unsaved_changes or self._shadow:
            self._writer.submit(self._event_log.save_snapshot, self._event_log.take_snapshot())
        self._writer.shutdown()

    def serialize_history(self) -> str:
        """Return all event log entries as a JSON array, oldest first."""
        return json.dumps([entry._asdict() for entry in self._event_log.entries])

    def serialize_status(self, gate: Gate | None, switching: str) -> str:
        """Return the gate's status as a JSON object.

        `gate` is None until the command topic is discovered. `switching` is the model loader's
        status.
        """
        profile, tally = self.model.profile, self._event_log.get_tally(self.model.digest)
        status = gate and gate.get_status()
        return json.dumps(
            {
                "mode": (status.mode if status else Mode.WAITING).value,
                "cause": status.cause if status else "the command's topic is not in the graph yet",
                "shadow": self._shadow,
                "model": self.model.digest,
                "switching": switching,
                "standing": [str(notice) for notice in status.active_events] if status else [],
                "topics": self._compute_topic_statistics(status.ages) if status else {},
                "veto_margin": status and status.margin,
                "commands": status.counts if status else {},
                "muted": profile.detection.mute,
                "shadow_hours": tally.hours,
                "would_be_stops": tally.stops,
                "verdict": describe_arming_readiness(
                    profile, self.model.detection.calibration, tally
                ),
                "events": [
                    entry._asdict() for entry in self._event_log.entries[-STATUS_EVENT_COUNT:]
                ],
            }
        )

    def _accumulate_shadow_hours(self) -> None:
        """Add the duration of `sample_count` samples to the shadow tally, and reset the count."""
        if self._shadow and self.sample_count:
            self._event_log.add_to_tally(
                self.model.digest, self.sample_count / self.model.profile.rate / 3600
            )
        self.sample_count = 0

    def _compute_topic_statistics(self, ages: list[float]) -> dict[str, dict[str, Any]]:
        """Return each topic's "rate" in Hz and "age" in seconds, given each channel's age.

        A topic's age is that of its oldest channel, or None if one was never received.
        """
        profile, (start_time, start_counts) = self.model.profile, self._count_snapshots[0]
        elapsed_seconds = max(self._node.spinner.now - start_time, 1e-3)
        statistics: dict[str, dict[str, float]] = {}
        for index, (name, age) in enumerate(
            zip([*profile.state, *profile.command], ages, strict=False)
        ):
            topic = statistics.setdefault(
                find_source_topic(name, profile.topics) or name, {"rate": 0.0, "age": 0.0}
            )
            topic["rate"] += (self.message_counts[index] - start_counts[index]) / elapsed_seconds
            topic["age"] = max(topic["age"], age)
        return {
            name: topic | {"age": topic["age"] if math.isfinite(topic["age"]) else None}
            for name, topic in statistics.items()
        }
