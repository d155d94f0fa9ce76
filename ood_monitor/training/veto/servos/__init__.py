"""The servo model of the common robots, fitted to ordinary recordings: servos and kinematics."""
