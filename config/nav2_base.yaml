# A differential-drive base under Nav2. See docs/guides/nav2.md.
# `ood-monitor init` measures rates and timeouts from your own recordings: start from its draft,
# and take the limits and the `guard` section from here.
rate: 20

topics:
  /odom: {type: nav_msgs/msg/Odometry, rate: 20, timeout: 0.5}
  /imu: {type: sensor_msgs/msg/Imu, rate: 100, timeout: 0.5}
  # For TwistStamped, change the type and put `twist/` before `linear` and `angular` below.
  # The timeout is under the driver's 0.5 s, so that the ramp starts before the driver stops.
  /cmd_vel: {type: geometry_msgs/msg/Twist, rate: 20, timeout: 0.3}

state:
  /odom/twist/twist/linear/x: {}
  /odom/twist/twist/angular/z: {}
  /imu/angular_velocity/z: {}
  /imu/linear_acceleration/x: {}
  /imu/linear_acceleration/y: {}

# A little wider than the limits in Nav2's own parameters, so that healthy commands pass unchanged.
command:
  /cmd_vel/linear/x: {min: -0.6, max: 0.6, max_rate: 4}
  /cmd_vel/angular/z: {min: -2.2, max: 2.2, max_rate: 6}

guard:
  contingency: {kind: stop, ramp: 0.3}
  # Drives the base out of trouble, even while latched.
  operator: {topic: /cmd_vel_operator, timeout: 0.5}
  # For twist_mux, if there is one: silences inputs that don't pass through the gate.
  locks: [/ood_monitor/lock]
  # Or Nav2 would carry on at the reset. The waypoint follower answers a cancelled goal with its next.
  cancel: [/follow_waypoints, /navigate_to_pose, /navigate_through_poses]
