"""Selects the class of a stored veto component by its kind."""

from ood_monitor.model.component import StoredComponent
from ood_monitor.model.veto.base import VetoComponent
from ood_monitor.model.veto.rac import RacComponent
from ood_monitor.model.veto.reach_back import ReachBackComponent
from ood_monitor.profile import Profile

COMPONENT_TYPES: dict[str, type[VetoComponent]] = {
    "none": VetoComponent,
    "rac": RacComponent,
    "reach_back": ReachBackComponent,
}


def load_veto_component(stored: StoredComponent, profile: Profile) -> VetoComponent:
    """Return the typed component, or raise ValueError naming the stored key that is invalid."""
    kind = stored.settings.get("kind")
    if not isinstance(kind, str) or kind not in COMPONENT_TYPES:
        raise ValueError(f"the veto's kind is {kind!r}, expected one of {list(COMPONENT_TYPES)}")
    component = COMPONENT_TYPES[kind].from_stored(stored)
    component.check_profile(profile)
    return component
