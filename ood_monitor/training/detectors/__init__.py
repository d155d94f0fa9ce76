"""Fits the predictors and detectors, and exports them to arrays."""
