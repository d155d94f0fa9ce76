# A three-joint arm on ros2_control's forward_command_controller, with position commands from
# MoveIt Servo. See docs/guides/ros2-control.md.
# `ood-monitor init` measures rates and timeouts from your own recordings: start from its draft,
# and take the limits and the `guard` section from here.
rate: 100

topics:
  /joint_states: {type: sensor_msgs/msg/JointState, rate: 100, timeout: 0.25}
  /forward_position_controller/commands:
    {type: std_msgs/msg/Float64MultiArray, rate: 100, timeout: 0.25}

state:
  /joint_states/shoulder/position: {}
  /joint_states/shoulder/velocity: {}
  /joint_states/shoulder/effort: {}
  /joint_states/elbow/position: {}
  /joint_states/elbow/velocity: {}
  /joint_states/elbow/effort: {}
  /joint_states/wrist/position: {}
  /joint_states/wrist/velocity: {}
  /joint_states/wrist/effort: {}

# The array has no names: its order is that of the controller's `joints` parameter.
command:
  /forward_position_controller/commands/data/0: {min: -3.0, max: 3.0, max_rate: 2}
  /forward_position_controller/commands/data/1: {min: -2.5, max: 2.5, max_rate: 2}
  /forward_position_controller/commands/data/2: {min: -3.0, max: 3.0, max_rate: 3}

guard:
  # Never `stop`: zeros are a pose, and the arm would lunge for it.
  contingency:
    kind: hold
    measured:
      /forward_position_controller/commands/data/0: /joint_states/shoulder/position
      /forward_position_controller/commands/data/1: /joint_states/elbow/position
      /forward_position_controller/commands/data/2: /joint_states/wrist/position
  operator: {topic: /forward_position_controller/commands_operator, timeout: 0.25}
  # On Humble its type is std_srvs/srv/Trigger, with no request.
  calls:
    - {service: /servo_node/pause_servo, type: std_srvs/srv/SetBool, request: {data: true}}
