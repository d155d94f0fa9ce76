"""Readers for ROS 2 and ROS 1 bags that recover the intact messages of damaged files."""
