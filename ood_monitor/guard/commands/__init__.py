"""Commands: how they are read and made, their limits, and their continuity."""
