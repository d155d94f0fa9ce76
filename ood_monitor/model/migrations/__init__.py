"""Brings a model of each released format up to date as it is opened."""
