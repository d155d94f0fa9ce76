"""The trained model: its typed components, its file format and the format migrations."""

from ood_monitor.model.file import load_model, save_model
from ood_monitor.model.model import Model
from ood_monitor.model.overrides import apply_profile, inherit_running_settings

__all__ = ["Model", "apply_profile", "inherit_running_settings", "load_model", "save_model"]
