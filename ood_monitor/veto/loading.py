"""Creates the veto that a model describes."""

from ood_monitor.model import Model
from ood_monitor.model.veto import RacComponent, ReachBackComponent
from ood_monitor.veto.interface import Veto
from ood_monitor.veto.rac import RacVeto
from ood_monitor.veto.reach_back import ReachBackVeto


def load_veto(model: Model) -> Veto | None:
    """Return a new veto for the model, or None if it has none or the gate only watches commands."""
    if model.profile.guard.is_command_read_only:
        return None
    if isinstance(model.veto, RacComponent):
        return RacVeto(model.veto, model.profile)
    if isinstance(model.veto, ReachBackComponent):
        return ReachBackVeto(model.veto, model.profile)
    return None
