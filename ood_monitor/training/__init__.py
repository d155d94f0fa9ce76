"""Fits the detectors and the veto to healthy recordings, and exports them as arrays."""
