# A three-joint arm on joint_trajectory_controller, driven by MoveIt. See docs/guides/ros2-control.md.
# `ood-monitor init` drafts all of this but the limits from your own recordings.
rate: 50

topics:
  /joint_states: {type: sensor_msgs/msg/JointState, rate: 50, timeout: 0.25}
  /arm_controller/controller_state:
    {type: control_msgs/msg/JointTrajectoryControllerState, rate: 50, timeout: 0.25}

# A goal's whole path must keep these limits.
state:
  /joint_states/shoulder/position: {min: -3.0, max: 3.0}
  /joint_states/shoulder/velocity: {}
  /joint_states/elbow/position: {min: -2.5, max: 2.5}
  /joint_states/elbow/velocity: {}
  /joint_states/wrist/position: {min: -3.0, max: 3.0}
  /joint_states/wrist/velocity: {}

# Every joint of the controller. A goal that names another is rejected.
command:
  /arm_controller/controller_state/shoulder/reference/positions: {max_rate: 2}
  /arm_controller/controller_state/elbow/reference/positions: {max_rate: 2}
  /arm_controller/controller_state/wrist/reference/positions: {max_rate: 3}

guard:
  action: /arm_controller/follow_joint_trajectory
  contingency:
    kind: hold
    measured:
      /arm_controller/controller_state/shoulder/reference/positions: /joint_states/shoulder/position
      /arm_controller/controller_state/elbow/reference/positions: /joint_states/elbow/position
      /arm_controller/controller_state/wrist/reference/positions: /joint_states/wrist/position
