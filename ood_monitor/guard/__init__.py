"""The gate's decision logic. It has no ROS dependency, and takes time as an argument."""
