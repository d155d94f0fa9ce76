"""The recorded ranges and command responses. The gate's checks use these, not predictions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ood_monitor.model.component import (
    ModelComponent,
    StoredComponent,
    declare_array,
    declare_setting,
)
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray

CommandKind = Literal["position", "velocity", "other"]
# Used in place of a maximum, so that a single outlier doesn't determine the result.
PEAK_QUANTILE = 0.999
# A joint's `tolerance` is its steady error, plus the distance covered at full speed in this time.
POSITION_TOLERANCE_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class CommandChannelModel(ModelComponent):
    """What one command channel is, and how the robot responded to it, in the channel's unit."""

    kind: CommandKind = "other"
    # The state channel that follows the command's value.
    feedback_index: int | None = declare_setting("follower", default=None)
    # The state channel with the position that the command sets or moves.
    position_index: int | None = declare_setting("moved", default=None)
    # 1 if that position rises with the command, and -1 if it falls.
    direction: float = declare_setting("sign", default=1.0)
    # The fastest change, per second.
    max_rate: float = declare_setting("speed", default=math.inf)
    # The furthest that the command was ahead of the robot.
    max_lead: float = declare_setting("near", default=math.inf)
    # How far the feedback may be from the commanded path.
    tolerance: float = declare_setting("slack", default=math.inf)
    # The recorded range.
    low: float = -math.inf
    high: float = math.inf
    # The command jumps by whole turns, so the driver takes the short way round.
    wraps_around: bool = declare_setting("wraps", default=False)
    # The feedback is hardly ever the same twice, so a constant reading is frozen.
    is_noisy: bool = declare_setting("lively", default=False)
    # For a position: the robot's peak acceleration, per second squared; 0 if it is unknown.
    max_acceleration: float = 0.0
    # For a position: the peak difference between two consecutive steps of the command.
    max_step_change: float = 0.0

    @property
    def steady_error(self) -> float:
        """How far the feedback may be from the command at rest."""
        if self.tolerance == math.inf:
            return math.inf
        return max(self.tolerance - POSITION_TOLERANCE_SECONDS * self.max_rate, 0.0)

    def to_settings(self) -> dict[str, Any]:
        """Return the stored JSON object. It omits defaults, since JSON has no infinity."""
        defaults = CommandChannelModel().to_stored().settings
        settings = self.to_stored().settings
        return {key: value for key, value in settings.items() if value != defaults.get(key)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Envelope(ModelComponent):
    """Each state channel's recorded extremes, and a model of each command channel."""

    low: FloatArray = declare_array("states")
    high: FloatArray = declare_array("states")
    # The largest change between two samples.
    max_step: FloatArray = declare_array("states", key="step")
    # The peak second difference, which bounds the sensor's noise.
    noise: FloatArray = declare_array("states", key="jitter")
    # Stored as "links", by `to_stored`.
    command_channels: Sequence[CommandChannelModel] = ()

    @classmethod
    def create_unbounded(cls, profile: Profile) -> Envelope:
        """Return an envelope that sets no bounds on the profile's channels."""
        infinite = np.full(len(profile.state), np.inf)
        return cls(
            low=-infinite,
            high=infinite,
            max_step=infinite,
            noise=np.zeros(len(infinite)),
            command_channels=[CommandChannelModel()] * len(profile.command),
        )

    @classmethod
    def from_stored(
        cls, stored: StoredComponent, axis_lengths: dict[str, int] | None = None
    ) -> Envelope:
        """Return the validated envelope, or raise ValueError naming the stored key at fault."""
        envelope = super().from_stored(StoredComponent(arrays=stored.arrays), axis_lengths)
        models = [
            CommandChannelModel.from_stored(StoredComponent(settings))
            for settings in stored.settings["links"]
        ]
        if len(models) != (expected_count := (axis_lengths or {}).get("commands", len(models))):
            raise ValueError(f"links has {len(models)} entries, expected {expected_count}")
        for model in models:
            for index in model.feedback_index, model.position_index:
                if index is not None and not 0 <= index < len(envelope.low):
                    raise ValueError(f"links refers to the missing state channel {index}")
        return replace(envelope, command_channels=models)

    def to_stored(self) -> StoredComponent:
        """Return the settings and arrays to write, under their stored keys."""
        arrays = ModelComponent.to_stored(replace(self, command_channels=())).arrays
        links = [model.to_settings() for model in self.command_channels]
        return StoredComponent({"links": links}, arrays)
