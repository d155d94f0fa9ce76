# The simulated wheeled base, in a fenced yard.
rate: 50

state:
  /odom/pose/pose/position/x: {kind: cumulative}
  /odom/pose/pose/position/y: {kind: cumulative}
  /odom/pose/pose/orientation/x: {kind: quaternion}
  /odom/pose/pose/orientation/y: {kind: quaternion}
  /odom/pose/pose/orientation/z: {kind: quaternion}
  /odom/pose/pose/orientation/w: {kind: quaternion}
  /odom/twist/twist/linear/x: {}
  /odom/twist/twist/angular/z: {}
  /imu/angular_velocity/z: {}
  /imu/linear_acceleration/x: {}

command:
  /cmd_vel/linear/x: {min: -0.6, max: 0.6}
  /cmd_vel/angular/z: {min: -1, max: 1}

# These timeouts allow for a simulator under CPU load. For a real sensor, use a few periods.
topics:
  /odom: {type: nav_msgs/msg/Odometry, rate: 50, timeout: 5}
  /imu: {type: sensor_msgs/msg/Imu, rate: 50, timeout: 5}
  /cmd_vel: {type: geometry_msgs/msg/Twist, rate: 50, timeout: 5}

veto:
  base:
    position: [/odom/pose/pose/position/x, /odom/pose/pose/position/y]
    radius: 0.2
  fence: [[-1.8, -1.3], [1.8, -1.3], [1.8, 0.5], [0.9, 1.3], [-1.8, 1.3]]

guard:
  lockstep: true  # only for a simulator that waits for each command
  contingency: stop
  verdict_timeout: 5
