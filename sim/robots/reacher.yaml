# The simulated arm. Its commands are the shoulder and elbow torques, as fractions of 1 and 0.4 Nm.
rate: 50

state:
  /joint_states/shoulder/position: {min: -1.5, max: 1.2}
  /joint_states/shoulder/velocity: {}
  /joint_states/elbow/position: {min: 0.4, max: 2.6}
  /joint_states/elbow/velocity: {}
  /joint_states/fingertip_x/position: {}
  /joint_states/fingertip_y/position: {}

command:
  /effort/data/0: {min: -1, max: 1}
  /effort/data/1: {min: -1, max: 1}

# These timeouts allow for a simulator under CPU load. For a real sensor, use a few periods.
topics:
  /joint_states: {type: sensor_msgs/msg/JointState, rate: 50, timeout: 5}
  /effort: {type: std_msgs/msg/Float64MultiArray, rate: 50, timeout: 5}

veto:
  keep_out:
    # The finger touches the ball at 0.035 m.
    - center: {/joint_states/fingertip_x/position: 0.16, /joint_states/fingertip_y/position: 0.37}
      radius: 0.04

guard:
  lockstep: true  # only for a simulator that waits for each command
  contingency:
    kind: damp
    measured:
      /effort/data/0: /joint_states/shoulder/velocity
      /effort/data/1: /joint_states/elbow/velocity
    gain: {/effort/data/0: 1.5, /effort/data/1: 0.5}
  verdict_timeout: 5
