"""The demo: runs a simulator, a gate and a monitor as separate processes, and describes the run."""
