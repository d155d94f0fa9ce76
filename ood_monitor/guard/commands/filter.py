"""Applies the hard limits and the veto to one command, without modes or motion limits."""

from collections.abc import Iterable

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.codecs.base import ListCodec
from ood_monitor.guard.commands.channel_models import resolve_channel_models
from ood_monitor.guard.commands.latency import LatencyCompensator
from ood_monitor.guard.commands.limits import HardLimits
from ood_monitor.guard.commands.selection import Decision
from ood_monitor.guard.commands.values import Values, check_finite
from ood_monitor.guard.readings import Readings
from ood_monitor.model import Model
from ood_monitor.signals.samples import Samples
from ood_monitor.veto import StopOverrun, load_veto
from ood_monitor.veto.interface import make_unobserved_result


class CommandFilter:
    """A model's `limits` and `veto`. `filter_command` uses them alone, and the gate in steps."""

    def __init__(self, model: Model) -> None:
        self._profile = profile = model.profile
        self.channel_models = resolve_channel_models(profile, model.envelope)
        self.limits = HardLimits(profile, self.channel_models)
        self.veto = load_veto(model)
        if self.veto:
            self.veto.warm_up()
        self._codec = ListCodec(profile)
        self._previous = [0.0] * len(profile.command) if self.limits.is_zero_a_stop else None
        self._time: float | None = None
        self._compensator: LatencyCompensator | None = None

    @property
    def is_decision_outdated(self) -> bool:
        """Whether another sample is overdue, so that a stored request must be checked again."""
        return self._compensator is not None and self._compensator.is_outdated

    def compensate_latency(self, readings: Readings, clock: Clock) -> None:
        """Make the veto decide from the state predicted for `clock.time`, if `readings` are late.

        The caller must then pass each sample to `observe_samples` at once, and each command sent to
        `record_command`. Does nothing without a veto, or under `guard.lockstep`.
        """
        if self.veto and not self._profile.guard.lockstep:
            self._compensator = LatencyCompensator(self.veto, self._profile, readings, clock)

    def record_command(self, command: Values) -> None:
        """Record a sent `command` for latency compensation, if that is enabled."""
        if self._compensator:
            self._compensator.record_command(command)

    def observe_samples(self, samples: Samples) -> StopOverrun | None:
        """Give the veto new samples, each once and in order. Return any overrun that it finds."""
        if self._compensator:
            samples = self._compensator.retime_sample(samples)
        return self.veto.observe(samples) if self.veto else None

    def filter_command(self, command: Iterable[float], time: float) -> Decision:
        """Apply the hard limits and the veto to `command` at `time`, and return the decision.

        The result counts as sent, for the next call's `max_rate`. Raises InvalidCommandError if
        `command` is malformed.
        """
        seconds = self.limits.period if self._time is None else max(time - self._time, 0)
        values = self._codec.decode_message(command).values
        decision = self.decide_command(values, self._previous, seconds)
        self._previous, self._time = decision.command, time
        return decision

    def decide_command(
        self, values: Values, previous: Values | None, seconds: float, use_veto: bool = True
    ) -> Decision:
        """Apply the hard limits and, if `use_veto`, the veto to `values`; return the decision.

        `seconds` have passed since the command `previous`. An all-zero stop is exempt from
        `max_rate`. An unchanged command comes back as the same list.
        """
        limits = self.limits
        low, high = limits.get_reachable_range(previous, seconds)
        command = limits.clamp_command(values, low, high)
        if command is not values and limits.is_stop(values):
            stop = self.apply_veto(values, values, values, previous) if use_veto else None
            if stop is None or not stop.vetoed:
                return stop or Decision(values, limited=False)
        if not use_veto:
            return Decision(command, limited=command is not values)
        decision = self.apply_veto(command, low, high, previous)
        return decision if command is values else decision._replace(limited=True)

    def apply_veto(
        self, command: Values, low: Values, high: Values, previous: Values | None
    ) -> Decision:
        """Return the veto's decision on `command`; a substitute is within `low` and `high`.

        With latency compensation, its state is first advanced to now; a state too old is vetoed as
        unsafe. Raises InvalidCommandError for a non-finite substitute.
        """
        if self.veto is None:
            return Decision(command, limited=False)
        if self._compensator is None or self._compensator.roll_forward():
            substitute, margin, vetoed, safe = self.veto.filter(command, low, high, previous)
        else:
            substitute, margin, vetoed, safe = make_unobserved_result(command)
        if vetoed:
            # Hard limits must not depend on a learned model being right.
            command = list(map(float, substitute))
            check_finite(command, self.limits.names)
            command = self.limits.clamp_command(command, low, high)
        return Decision(command, False, vetoed, safe, margin)
