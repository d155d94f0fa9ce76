"""The detectors at run time: signals, then predictors, then statistics, then the monitor."""
