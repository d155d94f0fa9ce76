"""The commands that the gate computes itself, while no other source may command the robot."""

from ood_monitor.errors import InputError
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.contingencies.base import Contingency
from ood_monitor.guard.contingencies.constant import ConstantContingency
from ood_monitor.guard.contingencies.damp import DampContingency
from ood_monitor.guard.contingencies.hold import HoldContingency
from ood_monitor.guard.contingencies.stop import StopContingency
from ood_monitor.profile import Profile
from ood_monitor.profile.guard import ContingencySettings

__all__ = ["Contingency", "create_contingency", "require_contingency"]

CONTINGENCY_TYPES: dict[str, type[Contingency]] = {
    "stop": StopContingency,
    "constant": ConstantContingency,
    "hold": HoldContingency,
    "damp": DampContingency,
}


def require_contingency(profile: Profile) -> ContingencySettings:
    """Return the settings of the gate's own contingency, or raise InputError if there is none."""
    if profile.guard.fallback is None:
        raise InputError(
            "the profile has no guard.contingency, and zero is not safe for every robot: choose "
            "stop, hold, damp, constant or backup and pass the profile, or run in shadow"
        )
    return profile.guard.fallback


def create_contingency(context: CommandContext) -> Contingency:
    """Return the contingency that the profile declares."""
    settings = require_contingency(context.profile)
    return CONTINGENCY_TYPES[settings.kind](settings, context)
