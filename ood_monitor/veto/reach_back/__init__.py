"""Reach-back: a command passes if, in the learned dynamics, the robot can recover after it.

`ood_monitor.model.veto.reach_back_parameters` defines the terms that these modules use.
"""

from ood_monitor.veto.reach_back.veto import ReachBackVeto

__all__ = ["ReachBackVeto"]
