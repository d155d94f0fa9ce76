"""An arm's forward kinematics, as a product of exponentials (Lynch and Park, Modern Robotics)."""

import math

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.context import ReachBackContext


@jit_kernel(forceinline=True)
def apply_screw(
    screw: FloatArray, displacement: float, x: float, y: float, z: float
) -> tuple[float, float, float]:
    """Return the point (x, y, z) after a joint has moved by `displacement`, in its own unit.

    `screw`, (6,), is the angular and then the linear velocity at a unit speed of that joint.
    """
    axis_x, axis_y, axis_z = screw[0], screw[1], screw[2]
    velocity_x = axis_y * z - axis_z * y + screw[3]
    velocity_y = axis_z * x - axis_x * z + screw[4]
    velocity_z = axis_x * y - axis_y * x + screw[5]
    # Each further derivative is the cross product of the axis with the one before.
    acceleration_x = axis_y * velocity_z - axis_z * velocity_y
    acceleration_y = axis_z * velocity_x - axis_x * velocity_z
    acceleration_z = axis_x * velocity_y - axis_y * velocity_x
    jerk_x = axis_y * acceleration_z - axis_z * acceleration_y
    jerk_y = axis_z * acceleration_x - axis_x * acceleration_z
    jerk_z = axis_x * acceleration_y - axis_y * acceleration_x
    norm = math.sqrt(axis_x * axis_x + axis_y * axis_y + axis_z * axis_z)
    # A prismatic joint has no angular velocity, and must not divide by zero.
    norm += 1e-4 / (1e3 + abs(displacement))
    angle = norm * displacement
    second_order = (1 - math.cos(angle)) / norm**2
    third_order = (angle - math.sin(angle)) / norm**3
    return (
        x + displacement * velocity_x + second_order * acceleration_x + third_order * jerk_x,
        y + displacement * velocity_y + second_order * acceleration_y + third_order * jerk_y,
        z + displacement * velocity_z + second_order * acceleration_z + third_order * jerk_z,
    )


@jit_kernel()
def compute_tip(context: ReachBackContext, variables: FloatArray) -> tuple[float, float, float]:
    """Return the position (x, y, z) of the arm's tip, for the joint positions in `variables`."""
    parameters = context.parameters
    x, y, z = parameters.reference_tip[0], parameters.reference_tip[1], parameters.reference_tip[2]
    for joint in range(parameters.joint_count - 1, -1, -1):
        position = variables[parameters.joint_channel[joint]]
        displacement = position - parameters.joint_reference[joint]
        x, y, z = apply_screw(parameters.joint_screws[joint], displacement, x, y, z)
    return x, y, z
