"""The general model of any robot, identified term by term, and its recovery policy."""
