"""Feeds a recording to the real gate in shadow mode, and collects what it would have done."""

import math
from collections import deque
from dataclasses import dataclass, field

from ood_monitor.detection.scorer import AssessmentSummary, build_verdict, summarize_samples
from ood_monitor.guard.episodes import EpisodeTracker
from ood_monitor.guard.events import Event, Mode, Response, build_response_table
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.outputs import Outputs
from ood_monitor.model import Model
from ood_monitor.protocol.alarm import Alarm, Assessment
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.arrivals import Arrivals
from ood_monitor.signals.samples import NUMBER_COLUMN, Samples
from ood_monitor.signals.sources import get_topic_settings, is_stopped_by_silence

# Modified commands that are closer together than this are reported as one span.
MAX_SPAN_GAP_SECONDS = 0.5
# The resolution with which a timeout is noticed. Every input checks the timeouts too, so ticks
# matter only while no message arrives.
TICKS_PER_TIMEOUT = 20
# While no message arrives, the tick interval grows to this fraction of the time since the last one,
# so that a gap of years takes few ticks.
TICK_GROWTH_FRACTION = 1 / 8


@dataclass
class SampleSpans:
    """A `count` of samples, and the first and last time in seconds of each burst of them."""

    count: int = 0
    spans: list[tuple[float, float]] = field(default_factory=list)

    def add_sample(self, time: float) -> None:
        """Count a sample at `time`, and extend the last span to it or start a new one."""
        self.count += 1
        if self.spans and 0 <= time - self.spans[-1][1] < MAX_SPAN_GAP_SECONDS:
            self.spans[-1] = self.spans[-1][0], time
        else:
            self.spans.append((time, time))


class ShadowRunner(Outputs):
    """Drives a gate in shadow mode with recorded messages and precomputed assessments.

    The monitor is much faster on blocks, so it runs ahead: call `queue_assessment` for a block,
    then `play_arrivals` with the same block's messages. In shadow mode the gate's samples don't
    depend on the verdicts, so they equal the samples that were assessed.
    """

    def __init__(self, model: Model) -> None:
        profile = model.profile
        self.alarms: list[Alarm] = []
        self.warnings: list[Alarm] = []
        self.vetoed, self.limited = SampleSpans(), SampleSpans()
        self._gate = Gate(model, self, shadow=True)
        self._state_count = len(profile.state)
        self._last_command = [math.nan] * len(profile.command)

        responses = build_response_table(profile.guard)
        self._latching_events = {event for event in Event if responses[event] is Response.LATCH}
        self._episodes = EpisodeTracker(
            self._latching_events | {Event.NOVELTY, Event.WARNING, Event.STOPS_WORSE}
        )
        self._command_timeout_episodes = EpisodeTracker({Event.CONTROLLER_SILENT})
        fallback = profile.guard.fallback
        self._stops_on_command_timeout = (
            fallback.kind != "hold" if fallback else is_stopped_by_silence(profile)
        )

        self._verdict = Verdict(model.digest, epoch=-1, sample=-1)
        self._queued_summaries: deque[AssessmentSummary] = deque()
        # The epoch and number of the sample for which the gate awaits a verdict.
        self._pending_sample: tuple[int, int] | None = None
        # The monitor's latest alarm or warning, under each gate event that it can cause.
        self._detections: dict[Event, Alarm] = {}

        min_timeout = min(get_topic_settings(profile, name).timeout for name in profile.state)
        self._tick_interval = min_timeout / TICKS_PER_TIMEOUT
        # The recording's clock can jump back. The steady clock can't, and schedules the ticks.
        self._time, self._steady_time, self._last_tick_time = math.nan, 0.0, 0.0

    def queue_assessment(self, samples: Samples, assessment: Assessment) -> None:
        """Store the monitor's results for `samples`, to be sent when the gate publishes each."""
        self._queued_summaries.extend(summarize_samples(samples, assessment))

    def play_arrivals(self, arrivals: Arrivals) -> None:
        """Deliver each recorded message to the gate, with the ticks and verdicts between them."""
        channels, values = arrivals.channels.tolist(), arrivals.values.tolist()
        starts, times = arrivals.starts.tolist(), arrivals.times.tolist()
        stamps = [0.0] * len(times) if arrivals.stamps is None else arrivals.stamps.tolist()
        for time, stamp, start, end in zip(times, stamps, starts, starts[1:], strict=False):
            self._advance_clock(time)
            if start < end:
                self._deliver_message(channels[start:end], values[start:end], stamp)
        # After a clock jump the gate may have skipped a sample; its alarm must still arrive.
        while self._queued_summaries and self._verdict.sample >= 0:
            self._send_verdict(self._verdict.epoch, self._verdict.sample)

    def finish_episodes(self) -> None:
        """Add the still active gate events to `alarms` or `warnings`; sort both by time."""
        self._record_episodes(
            self._episodes.close_all() + self._command_timeout_episodes.close_all()
        )
        for alarms in self.alarms, self.warnings:
            alarms.sort(key=lambda alarm: alarm.time)

    def publish_samples(self, samples: Samples, epoch: int) -> None:
        """Mark the gate's sample as awaiting a verdict, and count a vetoed or limited command."""
        self._pending_sample = epoch, int(samples.rows[0, NUMBER_COLUMN])
        if decision := self._gate.decision:
            if decision.vetoed:
                self.vetoed.add_sample(self._time)
            if decision.limited:
                self.limited.add_sample(self._time)

    def _deliver_message(self, channels: list[int], values: list[float], stamp: float) -> None:
        """Send the gate a message's state values, any verdict that is due, then its command values.

        `channels` indexes the state channels followed by the command channels. Command channels
        that it omits keep their last valid value. Events that end go to `alarms` or `warnings`.
        """
        gate, state_count, command_values = self._gate, self._state_count, None
        if max(channels) >= state_count:
            entries = list(zip(channels, values, strict=True))
            command_values = {
                channel - state_count: value for channel, value in entries if channel >= state_count
            }
            channels = [channel for channel, _ in entries if channel < state_count]
            values = [value for channel, value in entries if channel < state_count]
        if channels:
            gate.handle_state(channels, values, self._time, self._steady_time, stamp)
            self._update_episodes()
        if self._pending_sample:
            self._send_verdict(*self._pending_sample)
        if command_values:
            command = [
                command_values.get(index, last_value)
                for index, last_value in enumerate(self._last_command)
            ]
            is_invalid = not math.isfinite(sum(command_values.values()))
            if not is_invalid:
                self._last_command = command
            # A valid partial command is withheld until every command channel has had a value.
            if is_invalid or math.isfinite(sum(command)):
                gate.handle_command(command, self._time, self._steady_time)
                self._update_episodes()

    def _send_verdict(self, epoch: int, sample_number: int) -> None:
        """Pop the next queued summary, and send the gate the verdict for `sample_number`.

        With none queued, the last verdict's score is repeated. Also clears `_pending_sample`,
        stores a new warning or alarm in `_detections`, and records the gate events that end.
        """
        self._pending_sample = None
        summary = self._queued_summaries.popleft() if self._queued_summaries else None
        if summary and summary.new_warning:
            self._detections |= dict.fromkeys([Event.WARNING, Event.REGRET], summary.new_warning)
        if summary and summary.new_alarm:
            alarm_events = [Event.ALARM, Event.NOVELTY, Event.REGRET]
            self._detections |= dict.fromkeys(alarm_events, summary.new_alarm)
        self._verdict = build_verdict(self._verdict, epoch, sample_number, summary)
        self._gate.handle_verdict(self._verdict, self._time, self._steady_time)
        self._update_episodes()

    def _advance_clock(self, time: float) -> None:
        """Set the recording clock to `time`, and advance the steady clock by any increase.

        Runs the gate's ticks that fall due on the way, and records the gate events that end.
        """
        start_steady_time, start_time = self._steady_time, self._time
        end_steady_time = start_steady_time + (time - start_time if time > start_time else 0.0)
        while True:
            idle_seconds = self._last_tick_time - start_steady_time
            interval = max(self._tick_interval, idle_seconds * TICK_GROWTH_FRACTION)
            tick_time = self._last_tick_time + interval
            if not tick_time < end_steady_time:
                break
            self._last_tick_time = self._steady_time = tick_time
            self._time = start_time + tick_time - start_steady_time
            self._gate.handle_tick(self._time, tick_time)
            self._update_episodes()
        self._time, self._steady_time = time, end_steady_time

    def _update_episodes(self) -> None:
        """Open an episode for each newly active gate event, and close those of inactive events.

        An episode is the time span of one event. Closed ones are added to `alarms` or `warnings`.
        """
        gate = self._gate
        active_events, sample_number = gate.active_events, self._verdict.sample + 1
        if (active_events or self._episodes.has_open_episodes) and gate.mode is not Mode.WAITING:
            _, ended = self._episodes.update(
                active_events, self._time, sample_number, self._detections
            )
            self._record_episodes(ended)
        # A command timeout is no fault. It is reported only if it stops a robot that was moving.
        is_stopping = Event.CONTROLLER_SILENT in active_events and self._stops_on_command_timeout
        timeouts = self._command_timeout_episodes
        if timeouts.has_open_episodes or (is_stopping and any(gate.applied_command or ())):
            _, ended = timeouts.update(active_events, self._time, sample_number, {})
            self._record_episodes(ended)

    def _record_episodes(self, ended: list[tuple[Event, Alarm]]) -> None:
        """Append each ended episode to `alarms` if its event latches, otherwise to `warnings`."""
        for event, alarm in ended:
            (self.alarms if event in self._latching_events else self.warnings).append(alarm)
