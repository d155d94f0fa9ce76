"""Turns the monitor's verdicts into events: an alarm, novelty with or without regret, a warning."""

from ood_monitor.guard.events import Event, EventRecord, Mode
from ood_monitor.guard.monitoring.regret import RegretEstimator
from ood_monitor.guard.monitoring.regret_sensors import RegretSensorCheck
from ood_monitor.guard.readings import Readings
from ood_monitor.guard.state_machine import ModeStateMachine
from ood_monitor.model import Model
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import Samples
from ood_monitor.veto import Veto


class AlarmHandler:
    """Activates and clears the events that follow from verdicts.

    An alarm latches, unless the profile has `novelty: cautious` and regret is measurable. The gate
    is then only cautious, until the regret level reaches 1 or a sensor that it rests on fails.
    """

    def __init__(
        self,
        model: Model,
        veto: Veto | None,
        state_machine: ModeStateMachine,
        readings: Readings,
    ) -> None:
        profile = model.profile
        self.regret = RegretEstimator(profile, veto)
        self._sensor_check = RegretSensorCheck(profile, model.envelope, readings)
        self._tolerates_novelty = profile.guard.novelty == "cautious" and self.regret.is_measurable
        # Counted in samples, so that a pause does not count as healthy operation.
        self._recovery_sample_count = profile.guard.cautious.recover_after * profile.rate
        self._state_machine, self._events = state_machine, state_machine.events
        self._readings = readings
        self._last_alarm_sample = self._last_warning_sample = self._last_unhealthy_sample = -1
        self._warning_channels: tuple[str, ...] = ()

    def handle_sample(self, sample: Samples) -> None:
        """If novelty is tolerated, update the regret level and its sensor check from `sample`.

        Activates the event REGRET if the novelty is now harmful.
        """
        if self._tolerates_novelty:
            is_restart = bool(sample.restart[0])
            if is_restart:
                self._last_unhealthy_sample = int(sample.number[0])
            is_novel = self._get_novelty_record() is not None
            self.regret.update(sample.state[0], is_restart, is_novel)
            self._sensor_check.handle_sample(sample)
            self._check_regret()

    def handle_verdict(self, verdict: Verdict) -> None:
        """Update the events MONITOR_FAILED, WARNING, ALARM, NOVELTY and REGRET from `verdict`.

        Also marks or clears the faulty channels. `verdict` must be from after the last reset.
        """
        events = self._events
        if verdict.error:
            events.raise_event(Event.MONITOR_FAILED, verdict.error)
        if verdict.warning_sample > self._last_warning_sample:
            self._last_warning_sample = verdict.warning_sample
            self._warning_channels = verdict.suspects
            events.raise_event(Event.WARNING, verdict.warning)
        elif not verdict.warned:
            events.clear_event(Event.WARNING)
        is_healthy = verdict.score < 1
        if not is_healthy:
            self._last_unhealthy_sample = max(self._last_unhealthy_sample, verdict.sample)
        # The score may cross the threshold again before the monitor would report a new alarm.
        if verdict.alarm and (verdict.alarm_sample > self._last_alarm_sample or not is_healthy):
            self._raise_alarm(verdict)
        else:
            self._clear_settled_alarm(verdict)

    def _raise_alarm(self, verdict: Verdict) -> None:
        """Activate the event ALARM, or NOVELTY if that is tolerated, and check for REGRET.

        Marks the verdict's channels as faulty, stores a new alarm's deviations, and restarts the
        recovery count.
        """
        if verdict.alarm_sample > self._last_alarm_sample:
            deviations = zip(verdict.channels, verdict.deviations, strict=False)
            self._readings.record_alarm_deviations(dict(deviations))
        self._last_alarm_sample = verdict.alarm_sample
        self._last_unhealthy_sample = max(self._last_unhealthy_sample, verdict.sample)
        self._readings.mark_faulty(verdict.channels, verdict.origin)
        event = Event.NOVELTY if self._tolerates_novelty else Event.ALARM
        self._events.raise_event(event, verdict.alarm)
        self._check_regret()

    def _clear_settled_alarm(self, verdict: Verdict) -> None:
        """Clear the events of an alarm that has ended, given a `verdict` with no new alarm.

        ALARM and REGRET are cleared only while latched. NOVELTY and the faulty channels are cleared
        after `recover_after` seconds of healthy samples, unless commands are blocked.
        """
        events, state_machine = self._events, self._state_machine
        # A latch outlasts these events. A waiting gate has not latched yet, so they must remain.
        if not verdict.standing and state_machine.mode is Mode.LATCHED:
            events.clear_event(Event.ALARM)
            if not verdict.warned:
                events.clear_event(Event.REGRET)
        # A latch that this same input causes must keep the faulty channels for its contingency.
        is_blocked = not state_machine.allows_commands or events.has_new_blocking_event()
        healthy_sample_count = verdict.sample - self._last_unhealthy_sample
        if not is_blocked and healthy_sample_count >= self._recovery_sample_count:
            events.clear_event(Event.NOVELTY)
            self._readings.clear_faults()

    def _get_novelty_record(self) -> EventRecord | None:
        """Return the active NOVELTY record, else the active WARNING record, else None."""
        records = self._events.records
        return records.get(Event.NOVELTY) or records.get(Event.WARNING)

    def _check_regret(self) -> None:
        """Activate the event REGRET if the regret level reaches 1 during NOVELTY or WARNING.

        During NOVELTY, a faulty sensor that regret is measured from does so too. That sensor, or
        the warning's channels, are marked as faulty.
        """
        if self.regret.level >= 1 and (novelty := self._get_novelty_record()):
            if novelty.event is Event.WARNING:
                self._readings.mark_faulty(self._warning_channels, "unknown")
            self._events.raise_event(Event.REGRET, f"{self.regret.cause}; {novelty.detail}")
        elif (alarm := self._events.records.get(Event.NOVELTY)) and (
            name := self._sensor_check.find_faulty_sensor()
        ):
            self._readings.mark_faulty([name], "sensory")
            description = f"{name} is faulty, so it can't show harm; {alarm.detail}"
            self._events.raise_event(Event.REGRET, description)
