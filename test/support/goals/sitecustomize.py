"""With this directory on PYTHONPATH, the test action's goal reads as a trajectory.

`control_msgs` has no wheel. A goal's `order` is the target after five seconds, in units of 0.1 rad.
"""

from test_msgs.action import Fibonacci
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint


def build_trajectory(goal):
    """Return a trajectory that takes `joint0` to `goal.order / 10` in 5 s."""
    point = JointTrajectoryPoint(positions=[goal.order / 10])
    point.time_from_start.sec = 5
    return JointTrajectory(joint_names=["joint0"], points=[point])


Fibonacci.Goal.trajectory = property(build_trajectory)
