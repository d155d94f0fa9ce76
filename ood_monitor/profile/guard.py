"""The profile's `guard` section."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, model_validator

from ood_monitor.profile.black_box import BlackBoxSettings
from ood_monitor.profile.channels import CommandChannel, StateChannel
from ood_monitor.profile.section import Section
from ood_monitor.profile.spelling import suggest_name

Fraction = Annotated[float, Field(ge=0, le=1)]

# For each kind of contingency: its required keys and its optional keys.
CONTINGENCY_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "stop": (set(), {"ramp"}),
    "constant": ({"values"}, set()),
    "hold": (set(), {"measured", "values", "retract_seconds"}),
    "damp": ({"measured", "gain"}, {"values"}),
    "backup": ({"topic", "last_resort"}, {"timeout"}),
}
# Channel name suffixes of a position, a trajectory controller's reference, and a velocity.
POSITION_PATTERN = re.compile(r"/positions?$")
REFERENCE_PATTERN = re.compile(r"(/reference|/desired)?/positions?$")
VELOCITY_PATTERN = re.compile(r"/(velocity|velocities|(linear|angular)/[xyz])$")


class ContingencySettings(Section):
    """What drives the robot while requested commands are blocked.

    `values`, `measured` and `gain` are keyed by command channel. `ramp` and `timeout` are seconds.
    """

    kind: Literal["stop", "constant", "hold", "damp", "backup"]
    ramp: float = Field(default=0, ge=0, le=10)
    retract_seconds: float = Field(default=0, ge=0, le=10)
    values: dict[str, float] = Field(default={})
    measured: dict[str, str] = Field(default={})
    gain: PositiveFloat | dict[str, PositiveFloat] = 1.0
    topic: str = ""
    timeout: PositiveFloat = 0.25
    last_resort: ContingencySettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Return `{"kind": value}` if `value` is a string, and otherwise `value`."""
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_keys(self) -> ContingencySettings:
        """Raise ValueError if a key is missing or not allowed for `kind`, by `CONTINGENCY_KEYS`.

        Also rejects a `backup` as `last_resort`, and `gain` keys that differ from `measured`'s.
        """
        required, optional = CONTINGENCY_KEYS[self.kind]
        for key in sorted(required):
            if key not in self.model_fields_set or not getattr(self, key):
                raise ValueError(f"a `{self.kind}` contingency needs `{key}`")
        for key in sorted(self.model_fields_set - required - optional - {"kind"}):
            if getattr(self, key) != ContingencySettings.model_fields[key].default:
                raise ValueError(f"a `{self.kind}` contingency takes no `{key}`")
        if self.last_resort and self.last_resort.kind == "backup":
            raise ValueError("a backup's `last_resort` can't be another backup")
        if isinstance(self.gain, dict) and self.gain.keys() != self.measured.keys():
            raise ValueError("`gain` must name the same channels as `measured`")
        return self

    def check_channels(self, state: Iterable[str], command: Mapping[str, CommandChannel]) -> None:
        """Raise ValueError if the contingency names an unknown channel, or omits a command channel.

        Also if it would hold a velocity, drive a position to 0, or exceed a channel's limits. For a
        `backup` contingency, `last_resort` is checked instead.
        """
        if self.last_resort:
            self.last_resort.check_channels(state, command)
            return
        _check_channel_names(
            "guard.contingency", [*self.values, *self.measured], command, "command"
        )
        _check_channel_names("guard.contingency.measured", self.measured.values(), state, "state")
        for name, channel in command.items():
            # Zero is not always safe, so only `stop` may imply it.
            if (self.values or self.measured) and (name in self.values) == (name in self.measured):
                keys = "`values`" if self.kind == "constant" else "either `measured` or `values`"
                raise ValueError(f"guard.contingency: {name} must be under {keys}")
            value = self.values.get(name, None if self.kind == "hold" else 0)
            if name not in self.values and self.kind == "hold" and VELOCITY_PATTERN.search(name):
                raise ValueError(
                    f"guard.contingency: `hold` would keep {name} moving; give it 0 under `values`"
                )
            if name not in self.values and self.kind != "hold" and POSITION_PATTERN.search(name):
                raise ValueError(
                    f"guard.contingency: `{self.kind}` would drive {name} to 0; use `hold`"
                )
            low = -math.inf if channel.min is None else channel.min
            high = math.inf if channel.max is None else channel.max
            if value is not None and not low <= value <= high:
                raise ValueError(
                    f"guard.contingency: `{self.kind}` sends {value:g} on {name}, "
                    f"outside its limits of {low:g} to {high:g}"
                )


class CautiousSettings(Section):
    """The cautious mode, which ends once scores have been healthy for `recover_after` seconds.

    `scale` multiplies requested commands; unset, it is 0.5 for twists and 1 for the rest.
    """

    scale: Fraction | dict[str, Fraction] | None = None
    recover_after: PositiveFloat = 5


class RegretSettings(Section):
    """The thresholds beyond which novelty counts as harmful.

    `margin` is the fraction of the distance to the state limits that must remain, and `veto_margin`
    the minimum reversibility margin. `task_error` maps state channels to their largest harmless
    magnitude.
    """

    margin: float = Field(default=0.4, ge=0, lt=1)
    veto_margin: float = Field(default=0, ge=0, lt=1)
    task_error: dict[str, PositiveFloat] = Field(default={})


class SustainedVetoSettings(Section):
    """The response when the vetoed fraction of commands over about `seconds` exceeds `share`."""

    share: float = Field(default=0.5, gt=0, lt=1)
    seconds: PositiveFloat = 2
    response: Literal["warn", "cautious", "latch"] = "cautious"


class OperatorSettings(Section):
    """A topic that drives the robot in every mode, until it is silent for `timeout` seconds."""

    topic: str = Field(min_length=1)
    timeout: PositiveFloat = 0.5


class ServiceCall(Section):
    """A ROS service request that is sent when the gate latches."""

    service: str = Field(min_length=1)
    type: str = Field(min_length=1)
    request: dict[str, Any] = Field(default={})


class ActionSettings(Section):
    """A trajectory controller's action, and the controller's trajectory topic."""

    name: str = Field(min_length=1)
    topic: str = ""
    type: str = "control_msgs/action/FollowJointTrajectory"

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Return `{"name": value}` if `value` is a string, and otherwise `value`."""
        return {"name": value} if isinstance(value, str) else value

    @property
    def trajectory_topic(self) -> str:
        """`topic` if it is set, and otherwise `joint_trajectory` in the action's namespace."""
        return self.topic or f"{self.name.rpartition('/')[0]}/joint_trajectory"


class GuardSettings(Section):
    """The gate's settings, all of which can change without retraining."""

    watch_only: bool = False
    action: ActionSettings | None = None
    contingency: ContingencySettings | None = None
    novelty: Literal["latch", "cautious"] = "latch"
    regret: RegretSettings = RegretSettings()
    cautious: CautiousSettings = CautiousSettings()
    sustained_veto: SustainedVetoSettings = SustainedVetoSettings()
    verdict_timeout: PositiveFloat | None = None
    # A simulator that takes one step for each command. Its state doesn't age while it waits.
    lockstep: bool = False
    operator: OperatorSettings | None = None
    unchecked: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()
    cancel: tuple[str, ...] = ()
    calls: tuple[ServiceCall, ...] = ()
    black_box: BlackBoxSettings = BlackBoxSettings()

    @property
    def fallback(self) -> ContingencySettings | None:
        """The contingency that the gate computes: a backup's last resort, or `contingency`."""
        return self.contingency and (self.contingency.last_resort or self.contingency)

    @property
    def is_command_read_only(self) -> bool:
        """Whether the gate only reads the command channels, and doesn't publish them."""
        return self.watch_only or self.action is not None

    def check_consistency(
        self, rate: float, state: Mapping[str, StateChannel], command: Mapping[str, CommandChannel]
    ) -> None:
        """Raise ValueError where this section contradicts the rest of the profile."""
        _check_channel_names("guard.regret.task_error", self.regret.task_error, state, "state")
        if isinstance(self.cautious.scale, dict):
            _check_channel_names("guard.cautious.scale", self.cautious.scale, command, "command")
        if self.verdict_timeout and self.verdict_timeout < 2 / rate:
            raise ValueError(f"guard.verdict_timeout must be two periods ({2 / rate:g} s) or more")
        for name in self.unchecked:
            if name in command:
                raise ValueError(f"guard.unchecked: {name} is a command channel")
        if self.watch_only:
            self._check_watch_only(command)
        if self.action and not (command and all(map(REFERENCE_PATTERN.search, command))):
            raise ValueError(
                "guard.action needs the controller's reference as the command: a channel such as "
                "/arm_controller/controller_state/elbow/reference/positions for each joint"
            )
        if self.action and self.fallback and self.fallback.kind != "hold":
            raise ValueError("guard.action needs the contingency `hold`")
        if self.contingency:
            self.contingency.check_channels(state, command)

    def _check_watch_only(self, command: Mapping[str, CommandChannel]) -> None:
        """Raise ValueError if `action`, `contingency`, `operator` or a `command` limit is set.

        With `watch_only`, the gate could enforce none of them.
        """
        for key in ("action", "contingency", "operator"):
            if getattr(self, key):
                raise ValueError(f"guard.watch_only sends no command, so it takes no guard.{key}")
        for name, channel in command.items():
            if channel != CommandChannel():
                raise ValueError(f"guard.watch_only can't limit {name}; limit the state instead")


def _check_channel_names(key: str, names: Iterable[str], known: Iterable[str], role: str) -> None:
    """Raise ValueError, citing the profile `key`, if one of `names` is not in `known`.

    `role` is "state" or "command": the channel type that the message names.
    """
    for name in names:
        if name not in known:
            raise ValueError(f"{key}: {name} is not a {role} channel{suggest_name(name, known)}")
