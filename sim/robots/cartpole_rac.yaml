# The simulated cartpole with two actions, 10 N to the left or to the right, guarded by RAC.
rate: 50

state:
  /joint_states/slider/position: {min: -2.4, max: 2.4}
  /joint_states/slider/velocity: {}
  /joint_states/hinge/position: {min: -0.2094, max: 0.2094}  # 12 degrees
  /joint_states/hinge/velocity: {}

command:
  /effort/data/0: {min: -1, max: 1, values: [-1, 1]}

# These timeouts allow for a simulator under CPU load. For a real sensor, use a few periods.
topics:
  /joint_states: {type: sensor_msgs/msg/JointState, rate: 50, timeout: 5}
  /effort: {type: std_msgs/msg/Float64MultiArray, rate: 50, timeout: 5}

veto:
  kind: rac

guard:
  lockstep: true  # only for a simulator that waits for each command
  # No fixed command keeps a pole up, so another controller takes over.
  contingency: {kind: backup, topic: /effort_backup, timeout: 5, last_resort: stop}
  verdict_timeout: 5
