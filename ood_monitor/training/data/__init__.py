"""Prepares recordings for training: outlier removal, scaling and splitting into folds."""
