"""The profile's `detection` section."""

from typing import Any

from pydantic import Field, PositiveFloat

from ood_monitor.profile.section import Section

# Bounds DEXTER's window, since the cost of its features grows with the sample count.
MAX_WINDOW_SAMPLES = 256


class DetectionSettings(Section):
    """The false-alarm budget, the muted channels, and DEXTER's window and features.

    `features` holds tsfresh settings; without it DEXTER uses the compiled default set.
    No detector scores the channels in `mute`, but the gate's rules still check them.
    """

    false_alarms_per_hour: PositiveFloat = 0.1
    mute: list[str] = []
    window: int = Field(default=10, ge=4, le=MAX_WINDOW_SAMPLES)
    features: dict[str, list[dict[str, Any]] | None] | None = None
