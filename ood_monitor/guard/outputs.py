"""The gate's output interface, which an adapter implements, and the data that it carries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ood_monitor.guard.events import Event, Mode, Response
from ood_monitor.signals.samples import Samples


class Notice(NamedTuple):
    """An event as it is reported to the user, with the gate's response to it."""

    event: Event
    detail: str
    response: Response

    def __str__(self) -> str:
        return f"{self.event.value}: {self.detail}"


@dataclass(frozen=True)
class Status:
    """A snapshot of the gate, for diagnostics and the `status` command."""

    mode: Mode
    cause: str
    active_events: list[Notice]  # the strictest first
    veto: str  # its kind, or a sentence that says why there is none
    regret: float  # reaches 1 where novelty counts as harmful
    counts: dict[str, int]  # of the controller's commands, by outcome
    margin: float | None  # the veto's latest, or None without a veto
    ages: list[float]  # seconds since each state channel was measured, then since the last request


class Outputs:
    """Receives the gate's outputs. Each method does nothing unless a subclass overrides it.

    For each input, the gate calls `publish_command` before it reports the mode or a notice.
    """

    def publish_command(self, message: Any) -> None:
        """Send `message` to the robot unchanged. Never called in shadow."""

    def publish_samples(self, samples: Samples, epoch: int) -> None:
        """Pass `samples` and the gate's reset `epoch` to the monitor's `Scorer`."""

    def publish_mode(self, mode: Mode, cause: str) -> None:
        """Report that the gate has entered `mode` because of `cause`."""

    def publish_notice(self, notice: Notice) -> None:
        """Report that an event has become active."""

    def publish_veto(
        self, requested: Sequence[float], applied: Sequence[float], margin: float
    ) -> None:
        """Report that the veto replaced the `requested` command, whose `margin` was negative."""

    def start_side_calls(self) -> None:
        """Start the profile's `cancel` and `calls` without blocking. Never called in shadow."""
