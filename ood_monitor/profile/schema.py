"""The top-level schema of a profile."""

from pydantic import Field, model_validator

from ood_monitor.profile.channels import (
    MAX_COMMAND_CHANNELS,
    MAX_RATE_HZ,
    MAX_STATE_CHANNELS,
    CommandChannel,
    StateChannel,
    TopicSettings,
)
from ood_monitor.profile.detection import DetectionSettings
from ood_monitor.profile.guard import GuardSettings
from ood_monitor.profile.section import Section
from ood_monitor.profile.spelling import suggest_name
from ood_monitor.profile.veto import VetoSettings


class Profile(Section):
    """All of a robot's settings. `rate` is the sampling rate in Hz."""

    rate: float = Field(gt=0, le=MAX_RATE_HZ)
    state: dict[str, StateChannel] = Field(min_length=1, max_length=MAX_STATE_CHANNELS)
    command: dict[str, CommandChannel] = Field(default={}, max_length=MAX_COMMAND_CHANNELS)
    topics: dict[str, TopicSettings] = Field(default={})
    detection: DetectionSettings = DetectionSettings()
    veto: VetoSettings = VetoSettings()
    guard: GuardSettings = GuardSettings()

    @property
    def guards_commands(self) -> bool:
        """Whether commands pass through the gate."""
        return bool(self.command) and not self.guard.watch_only

    @model_validator(mode="after")
    def _validate_section_references(self) -> "Profile":
        """Raise ValueError if a section names an unknown channel or contradicts another."""
        for key, names in ("veto", self.veto.channels), ("detection.mute", self.detection.mute):
            for name in (name for name in names if name not in self.state):
                raise ValueError(
                    f"{key}: {name} is not a state channel{suggest_name(name, self.state)}"
                )
        self.guard.check_consistency(self.rate, self.state, self.command)
        return self
