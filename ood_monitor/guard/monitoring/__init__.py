"""The gate's handling of verdicts, and the watchdogs that the gate and the monitor run."""
