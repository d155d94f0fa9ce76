"""Trains the veto: reach-back from healthy runs, or RAC from exploration runs."""

from ood_monitor.training.veto.train import train_veto

__all__ = ["train_veto"]
