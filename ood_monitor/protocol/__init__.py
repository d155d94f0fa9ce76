"""The data that the gate and the monitor exchange and report: alarms, verdicts and heartbeats."""
