"""Predicts each signal in several ways, and the variance of the error of each prediction."""
