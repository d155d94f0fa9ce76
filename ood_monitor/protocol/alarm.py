"""An alarm or warning with its explanation, and the monitor's result for a block of samples."""

import math
from dataclasses import dataclass
from typing import Literal

from ood_monitor.signals.samples import BoolArray, FloatArray

Origin = Literal["sensory", "semantic", "unknown"]
ORIGIN_DESCRIPTIONS = {
    "sensory": "a sensor",
    "semantic": "the robot or its surroundings",
    "unknown": "",
}
# The inputs from which a channel's expected value can be predicted.
PREDICTION_BASES = ("the last samples", "the other channels", "the commands", "the recorded range")
# The score at which a warning begins. An alarm begins at 1.
WARNING_SCORE = 0.75


@dataclass(frozen=True)
class Alarm:
    """One alarm or warning. Times are in seconds.

    `channels` has the most likely cause first, and `change` says what happened to it. `measured`
    and `expected` have a number for each channel, or None. `end` is the last time at which the
    alarm is known to have been active. A detector's alarm also names the first channel's signal as
    its `subject`, the `basis` of the expected value, and what was `commanded` for that signal.
    """

    time: float
    sample: int
    detector: str
    channels: tuple[str, ...]
    change: str
    onset: float
    origin: Origin
    end: float
    measured: tuple[float | None, ...] = ()
    expected: tuple[float | None, ...] = ()
    subject: str = ""
    basis: str = ""
    commanded: float | None = None

    def __str__(self) -> str:
        channels = ", ".join(self.channels)
        if not self.subject:
            return f"{channels}{': ' * bool(channels)}{self.change} ({self.detector})"
        evidence = (ORIGIN_DESCRIPTIONS[self.origin], f"{self.detector} on {channels}")
        return f"{self.sentence} ({'; '.join(filter(None, evidence))})"

    @property
    def sentence(self) -> str:
        """The alarm's text, without the detector and the subject's channels."""
        if not self.subject:
            return str(self)
        values = {
            "commanded": self.commanded,
            "expected": self.expected[0],
            "measured": self.measured[0],
        }
        numbers = {word: value for word, value in values.items() if value is not None}
        # Two digits of the difference, or of the numbers if they agree.
        magnitude = abs(numbers["measured"] - numbers["expected"]) or abs(numbers["measured"])
        digits = (
            min(max(1 - math.floor(math.log10(magnitude)), 0), 6) if 0 < magnitude < math.inf else 2
        )
        words = [
            f"{word} {round(value, digits) + 0.0:.{digits}f}" for word, value in numbers.items()
        ]
        words += [f"for {round(self.time - self.onset, 2):g} s"] * (self.time > self.onset)
        return f"{self.subject}: {', '.join([self.change] * (self.change != 'offset') + words)}"


@dataclass(frozen=True)
class Assessment:
    """The monitor's result for a block of samples.

    `scores` has the shape (samples, detectors). `warnings` and `alarms` have an entry where the
    scores rose to WARNING_SCORE and to 1, and no further one until the scores have settled.
    `standing`, of shape (samples, 2), is whether a warning and whether an alarm is still active.
    On request, `bands` has each signal's value and, for each of PREDICTION_BASES, its expected
    value and standard deviation.
    """

    scores: FloatArray
    alarms: list[Alarm]
    standing: BoolArray
    warnings: list[Alarm]
    bands: FloatArray | None = None
