<?xml version="1.0"?>
<!-- A round base of 6 kg on two driven wheels, with a ball at the front and at the back. -->
<robot name="base">
  <link name="body">
    <inertial>
      <mass value="6"/>
      <inertia ixx="0.06" iyy="0.06" izz="0.1" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.04"/>
      <geometry><cylinder radius="0.2" length="0.12"/></geometry>
      <material name="blue"><color rgba="0.15 0.4 0.75 1"/></material>
    </visual>
    <collision>
      <origin xyz="0.17 0 -0.0395"/>
      <geometry><sphere radius="0.02"/></geometry>
    </collision>
    <collision>
      <origin xyz="-0.17 0 -0.0395"/>
      <geometry><sphere radius="0.02"/></geometry>
    </collision>
  </link>
  <link name="left_wheel">
    <inertial>
      <mass value="0.3"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision><geometry><sphere radius="0.06"/></geometry></collision>
  </link>
  <link name="right_wheel">
    <inertial>
      <mass value="0.3"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision><geometry><sphere radius="0.06"/></geometry></collision>
  </link>
  <link name="nose">
    <inertial>
      <mass value="0.01"/>
      <inertia ixx="0.00001" iyy="0.00001" izz="0.00001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><box size="0.12 0.08 0.03"/></geometry>
      <material name="orange"><color rgba="0.95 0.55 0.15 1"/></material>
    </visual>
  </link>
  <joint name="left" type="continuous">
    <parent link="body"/>
    <child link="left_wheel"/>
    <origin xyz="0 0.15 0"/>
    <axis xyz="0 1 0"/>
  </joint>
  <joint name="right" type="continuous">
    <parent link="body"/>
    <child link="right_wheel"/>
    <origin xyz="0 -0.15 0"/>
    <axis xyz="0 1 0"/>
  </joint>
  <joint name="front" type="fixed">
    <parent link="body"/>
    <child link="nose"/>
    <origin xyz="0.13 0 0.11"/>
  </joint>
</robot>
