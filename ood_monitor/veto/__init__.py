"""The veto, which replaces a command after which the robot could not recover."""

from ood_monitor.veto.interface import StopOverrun, Veto, VetoResult
from ood_monitor.veto.loading import load_veto

__all__ = ["StopOverrun", "Veto", "VetoResult", "load_veto"]
