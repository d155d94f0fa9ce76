"""The monitor and the gate in one object, for a control loop without ROS."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.scorer import Scorer
from ood_monitor.errors import InputError
from ood_monitor.guard.episodes import RULE_NAMES, EpisodeTracker
from ood_monitor.guard.events import Event, Mode
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.outputs import Outputs
from ood_monitor.model import Model, apply_profile, load_model
from ood_monitor.profile import load_profile
from ood_monitor.profile.spelling import suggest_name
from ood_monitor.protocol.alarm import Alarm
from ood_monitor.signals.samples import Samples

__all__ = ["Alarm", "Guard", "InputError", "Mode", "Step"]


@dataclass(frozen=True)
class Step:
    """The result of `Guard.step`.

    `cause` says why the gate is in `mode`. `scores` has each detector's score, where 1 is the alarm
    threshold; it is empty if no sample was due. `alarm` and `warning` are set only in the step in
    which they begin.
    """

    mode: Mode
    cause: str
    scores: dict[str, float]
    alarm: Alarm | None
    warning: Alarm | None = None


class _SampleQueue(Outputs):
    """Collects the samples that the gate publishes, each with its epoch, until they are scored."""

    def __init__(self) -> None:
        self.pending: list[tuple[Samples, int]] = []

    def publish_samples(self, samples: Samples, epoch: int) -> None:
        """Queue `samples` for the next `Guard.step`."""
        self.pending.append((samples, epoch))


class Guard:
    """A monitor and a gate. Call `step` with each state, and send what `filter` returns.

    Times are seconds on any one clock. With `shadow`, it decides and reports as usual, but `filter`
    returns every command unchanged.
    """

    def __init__(self, model: Model, shadow: bool = False) -> None:
        self.state_channels = tuple(model.profile.state)
        self.command_channels = tuple(model.profile.command)
        self._is_passthrough = shadow or model.profile.guard.is_command_read_only
        self._sample_queue = _SampleQueue()
        self._gate = Gate(model, self._sample_queue, shadow=shadow)
        self._monitor = Monitor(model)
        self._monitor.warm_up()
        self._scorer = Scorer(self._monitor, model.digest)
        self._alarm_episodes = EpisodeTracker(
            RULE_NAMES.keys() - {Event.CONTROLLER_SILENT, Event.STOPS_WORSE}
        )
        self._warning_episodes = EpisodeTracker({Event.STOPS_WORSE})
        self._last_sample_number = -1

    @classmethod
    def load(
        cls, model: Path | str, profile: Path | str | None = None, shadow: bool = False
    ) -> "Guard":
        """Return a guard for the file `model`. The file `profile` replaces the model's profile."""
        loaded_model = load_model(model)
        return cls(
            apply_profile(loaded_model, load_profile(profile)) if profile else loaded_model, shadow
        )

    @property
    def mode(self) -> Mode:
        """The gate's current mode."""
        return self._gate.mode

    def step(
        self, state: Iterable[float] | Mapping[str, float], time: float, stamp: float = 0.0
    ) -> Step:
        """Pass `state` to the gate, score any sample that is due, and update the gate's mode.

        `state` has a value for each of `state_channels`, or maps some of their names to values.
        `stamp` is the time of measurement on any clock, which lets the gate detect stale data. The
        result has the mode, the scores, and any alarm or warning that began in this call.
        """
        indices, values = self._parse_state(state)
        if indices:
            self._gate.handle_state(indices, values, time, time, stamp)
        sample_number = self._last_sample_number + 1
        scores: dict[str, float] = {}
        alarm = warning = None
        while self._sample_queue.pending:
            verdict, assessment = self._scorer.score(*self._sample_queue.pending.pop(0))
            self._gate.handle_verdict(verdict, time, time)
            self._last_sample_number = verdict.sample
            if assessment:
                latest_scores = assessment.scores[-1].tolist()
                scores = dict(zip(self._monitor.detectors, latest_scores, strict=True))
                alarm = next(iter(assessment.alarms), None)
                warning = next(iter(assessment.warnings), None)
        self._gate.handle_tick(time, time)
        # An event from the gate's own rules takes precedence over one from the detectors.
        active_events = self._gate.active_events
        rule_alarms, _ = self._alarm_episodes.update(active_events, time, sample_number, {})
        rule_warnings, _ = self._warning_episodes.update(active_events, time, sample_number, {})
        alarm = rule_alarms[0] if rule_alarms else alarm
        warning = rule_warnings[0] if rule_warnings else warning
        return Step(self.mode, self._gate.cause, scores, alarm, warning)

    def filter(self, command: Iterable[float], time: float) -> list[float]:
        """Pass `command` to the gate, check its timeouts, and return the command to send.

        That is `command` itself, the nearest safe one, or the contingency's; always `command` with
        `shadow` or a read-only command. Raises InputError if there is no safe command because no
        state has arrived yet.
        """
        requested = [float(value) for value in command]
        self._gate.handle_command(requested, time, time)
        self._gate.handle_tick(time, time)
        if self._is_passthrough:
            return requested
        if (safe_command := self._gate.applied_command) is None:
            raise InputError("there is no safe command to send yet: call `step` with a state first")
        return list(safe_command)

    def backup(self, command: Iterable[float], time: float) -> None:
        """Offer the backup controller's command, for a profile whose contingency is `backup`."""
        self._gate.handle_backup_command([float(value) for value in command], time, time)

    def reset(self, time: float) -> tuple[bool, str]:
        """Ask the gate to clear its latch and the detectors' statistics; return (success, message).

        The gate may refuse. With no latch, it succeeds and the statistics are kept.
        """
        return self._gate.reset(time, time)

    def _parse_state(
        self, state: Iterable[float] | Mapping[str, float]
    ) -> tuple[list[int], list[float]]:
        """Return the channel indices and values in `state`, or raise InputError on a mismatch."""
        channels = self.state_channels
        if isinstance(state, Mapping):
            for name in state.keys() - channels:
                raise InputError(f"{name!r} is not a state channel{suggest_name(name, channels)}")
            return [channels.index(name) for name in state], list(map(float, state.values()))
        values = list(map(float, state))
        if len(values) != len(channels):
            raise InputError(f"the state has {len(values)} values, and the model {len(channels)}")
        return list(range(len(values))), values
