"""The veto's component of a model, in each of its kinds."""

from ood_monitor.model.veto.base import CalibratedVetoComponent, VetoComponent
from ood_monitor.model.veto.loading import load_veto_component
from ood_monitor.model.veto.rac import RacComponent
from ood_monitor.model.veto.reach_back import ReachBackComponent

__all__ = [
    "CalibratedVetoComponent",
    "RacComponent",
    "ReachBackComponent",
    "VetoComponent",
    "load_veto_component",
]
