"""A gate's persistent event log, and its operating hours in shadow mode."""
