"""Gymnasium wrappers for training policies, and the experiments that evaluate them."""
