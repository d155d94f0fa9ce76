"""The profile: the schema and loader of the YAML file that holds all of a robot's settings."""

from ood_monitor.profile.loading import load_profile
from ood_monitor.profile.schema import Profile

__all__ = ["Profile", "load_profile"]
