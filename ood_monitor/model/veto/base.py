"""The fields that all kinds of veto component share."""

from dataclasses import dataclass, field

from ood_monitor.model.component import ModelComponent, declare_setting
from ood_monitor.profile import Profile


@dataclass(frozen=True, kw_only=True, eq=False)
class VetoComponent(ModelComponent):
    """The result of training a veto. An instance of this base class means that there is none."""

    # "none", "rac" or "reach_back".
    kind: str = "none"
    # Sentences for the user. The first summarizes the veto, or says why there is none.
    notes: list[str] = field(default_factory=list)

    def check_profile(self, profile: Profile) -> None:
        """Raise ValueError if the trained values don't fit the profile's channels and limits."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CalibratedVetoComponent(VetoComponent):
    """A usable veto, with the results of its evaluation on held-out data."""

    # The fraction of held-out healthy commands that it replaced.
    replaced_fraction: float = declare_setting("changed", default=0.0)
    # The name of the limit that caused the majority of those replacements.
    replacement_cause: str = declare_setting("changed_by", default="")
    # Whether it was shown to keep the state within the limits under adversarial commands.
    holds_limits: bool = False
    # Format 1's name for `holds_limits`.
    beats_adversaries: bool | None = None
    # The evidence that it protects the robot, as a clause that follows "It".
    protection: str = ""
