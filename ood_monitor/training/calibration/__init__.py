"""Derives alarm thresholds from held-out data and injected faults."""
