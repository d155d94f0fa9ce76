"""The interface that both kinds of veto implement."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ood_monitor.signals.samples import FloatArray, Samples

# One value for each command channel.
CommandValues = Sequence[float] | FloatArray


class VetoResult(NamedTuple):
    """The veto's decision on one requested command."""

    # The command to send: the request itself, unless `vetoed`.
    command: CommandValues
    # The request's safety margin; below 0 it failed the check.
    margin: float
    vetoed: bool
    # False if no command passes, so that `command` is only the best one found.
    safe: bool


class StopOverrun(NamedTuple):
    """A report that the robot took further to stop than its model predicted."""

    text: str
    # The state channels of the limit concerned.
    channels: tuple[str, ...]
    # Whether another such stop could now cross that limit.
    near: bool


class Veto(Protocol):
    """Tracks the robot's state, and checks each requested command against it."""

    kind: str
    # Whether it recovers by holding position commands, and so only ever slows the robot.
    holds_positions: bool
    # That of the latest request: about 1 at the home state, and below 0 where vetoes start.
    margin: float

    def warm_up(self) -> None:
        """Compile the kernels, so that no later call has to."""

    def observe(self, samples: Samples) -> StopOverrun | None:
        """Update the state from new samples, each given once and in order; report any overrun.

        A state value of NaN was not measured. A sample that restarts has none.
        """

    def roll_forward(self, commands: Sequence[CommandValues]) -> None:
        """Predict the state one sample further for each command, until the next `observe`."""

    def reset_baseline(self) -> None:
        """Discard the record of earlier stops and their overruns."""

    def filter(
        self,
        command: CommandValues,
        low: CommandValues,
        high: CommandValues,
        previous: CommandValues | None = None,
    ) -> VetoResult:
        """Return the decision on `command`. It and any substitute lie within `low` and `high`.

        `previous` is the command in force, for when the latest sample may not show it yet.
        """


def make_unobserved_result(command: CommandValues) -> VetoResult:
    """Return the decision without a usable state: unsafe, and with no substitute to offer."""
    return VetoResult(command, -1.0, vetoed=True, safe=False)
