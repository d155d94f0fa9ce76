"""Reach-back's trained values, in the fixed layout that its kernels read.

Terms used throughout reach-back:

- The *variables* are, in order: the modeled state channels; the hidden states; the newest command;
  and the earlier commands that still have an effect. Each command in that history is a *tap*.
- In the *general model*, a hidden state is the latest change of one channel, and a channel's change
  is a weighted sum of *nodes*: the constant 1, *factors* (a basis function of one variable), and
  products of nodes.
- In the *servo model*, the hidden states are each servo's output and then each one's latest change.
  It has no nodes: its terms index the servos' outputs among the variables.
- The *limits* are the *bounds* (a minimum or maximum of one channel) followed by the *zones*.
- A *clearance* is the distance from a limit, scaled to be 1 at the robot's home state.
- The *reserve* is the clearance that every predicted recovery must keep.
"""

from ood_monitor.model.veto.records import (
    FLAG,
    FLOAT,
    INDEX,
    INTEGER,
    IntegerArray,
    declare_field,
)
from ood_monitor.profile.veto import MAX_KEEP_OUT_ZONES, MAX_POLYGON_CORNERS
from ood_monitor.signals.samples import FloatArray

# The capacities of the fixed layout. They are the shapes of the stored arrays, so never lower one.
MAX_CHANNEL_COUNT = 24
MAX_COMMAND_COUNT = 12
MAX_TAP_COUNT = 16
MAX_BOUND_COUNT = 2 * MAX_CHANNEL_COUNT
# The keep-out zones and the fence.
MAX_ZONE_COUNT = MAX_KEEP_OUT_ZONES + 1
MAX_LIMIT_COUNT = MAX_BOUND_COUNT + MAX_ZONE_COUNT
MAX_TERM_COUNT = 2048
MAX_NODE_COUNT = 4 * MAX_TERM_COUNT
MAX_STATE_COUNT = 2 * MAX_CHANNEL_COUNT
MAX_VARIABLE_COUNT = MAX_STATE_COUNT + MAX_COMMAND_COUNT * MAX_TAP_COUNT
# The general model is an ensemble of this many members, each fitted to different data.
MEMBER_COUNT = 3

# The basis functions of a factor.
LINEAR, SINE, COSINE, DRAG, FRICTION = range(5)
# A servo's settings: its delay in samples, the gains of its two first-order lags, and the largest
# change of its output in one sample, away from zero and toward zero.
DELAY, TRACKING_GAIN, SMOOTHING_GAIN, MAX_RISE, MAX_FALL = range(5)
# The first three channels of a planar base.
X, Y, HEADING = range(3)


class ReachBackParameters:
    """The static type of the record that holds the dynamics, the limits and the recovery policy.

    Each array is padded with zeros to its capacity. An integer named like a condition is 0 or 1.
    """

    channel_count: int = declare_field(INTEGER, key="channels")
    # Channels and hidden states.
    state_count: int = declare_field(INTEGER, key="states")
    command_count: int = declare_field(INTEGER, key="commands")
    variable_count: int = declare_field(INTEGER, key="variables")
    # Includes the constant node, so it is also the index of the first product.
    factor_count: int = declare_field(INTEGER, key="factors")
    node_count: int = declare_field(INTEGER, key="nodes")
    bound_count: int = declare_field(INTEGER, key="faces")
    zone_count: int = declare_field(INTEGER, key="zones")
    # The maximum length of a rollout, in samples.
    horizon_steps: int = declare_field(INTEGER, key="horizon")

    # Dynamics.
    # For a channel, its column in a sample's state; for a general hidden state, its channel.
    state_source: IntegerArray = declare_field(INDEX, MAX_STATE_COUNT, key="source")
    # The period of each channel that wraps (else 0), and the center of the range that it wraps to.
    period: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT)
    wrap_center: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT, key="middle")
    # A factor's operands are a variable and a basis function; a product's are two nodes.
    left_operand: IntegerArray = declare_field(INDEX, MAX_NODE_COUNT, key="left")
    right_operand: IntegerArray = declare_field(INDEX, MAX_NODE_COUNT, key="right")
    basis_parameter: FloatArray = declare_field(FLOAT, MAX_NODE_COUNT, key="parameter")
    # The terms of channel `c` are those from `first_term[c]` up to `first_term[c + 1]`.
    first_term: IntegerArray = declare_field(INDEX, MAX_CHANNEL_COUNT + 1)
    term_node: IntegerArray = declare_field(INDEX, MAX_TERM_COUNT)
    # Row 0 is the fit to all the data, and each later row is one ensemble member.
    term_weights: FloatArray = declare_field(FLOAT, 1 + MEMBER_COUNT, MAX_TERM_COUNT, key="weights")
    # The correction to each state for a unit prediction error in each channel.
    observer_gain: FloatArray = declare_field(FLOAT, MAX_STATE_COUNT, MAX_CHANNEL_COUNT)
    # The largest difference between a channel's estimate and its measurement.
    max_estimate_offset: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT, key="leash")

    # Limits.
    # A bound's clearance is (its channel - `bound_value`) * `bound_scale`.
    bound_channel: IntegerArray = declare_field(INDEX, MAX_BOUND_COUNT, key="face_channel")
    bound_value: FloatArray = declare_field(FLOAT, MAX_BOUND_COUNT, key="face_bound")
    bound_scale: FloatArray = declare_field(FLOAT, MAX_BOUND_COUNT, key="face_scale")
    # A zone is a box or a polygon, grown by `zone_radius`. `zone_scale` turns a distance from it
    # into a clearance.
    zone_channel_count: IntegerArray = declare_field(INTEGER, MAX_ZONE_COUNT, key="zone_size")
    zone_channel: IntegerArray = declare_field(INDEX, MAX_ZONE_COUNT, MAX_CHANNEL_COUNT)
    zone_low: FloatArray = declare_field(FLOAT, MAX_ZONE_COUNT, MAX_CHANNEL_COUNT)
    zone_high: FloatArray = declare_field(FLOAT, MAX_ZONE_COUNT, MAX_CHANNEL_COUNT)
    zone_radius: FloatArray = declare_field(FLOAT, MAX_ZONE_COUNT)
    zone_scale: FloatArray = declare_field(FLOAT, MAX_ZONE_COUNT)
    # A zone with corners is a polygon. Its sign is 1 to keep the robot out, and -1 for a fence.
    corner_count: IntegerArray = declare_field(INTEGER, MAX_ZONE_COUNT)
    corners: FloatArray = declare_field(FLOAT, MAX_ZONE_COUNT, MAX_POLYGON_CORNERS, 2)
    zone_sign: FloatArray = declare_field(FLOAT, MAX_ZONE_COUNT, key="zone_side")
    # A limit's own reserve is `reserve` plus its `extra_reserve`.
    reserve: float = declare_field(FLOAT)
    extra_reserve: FloatArray = declare_field(FLOAT, MAX_LIMIT_COUNT)
    # Each limit's number among the profile's regions, from 1; 0 for a limit that training added.
    region_number: IntegerArray = declare_field(INTEGER, MAX_LIMIT_COUNT, key="region")

    # Recovery.
    # The recovery command does not depend on the state, so `recovery_gain` is ignored.
    has_constant_recovery: int = declare_field(INTEGER, key="rests")
    # That command stops the robot, so the veto only slows it, except to counter a drift.
    only_slows: int = declare_field(INTEGER, key="slows")
    # The robot moves under a zero command, as a multirotor does in wind.
    drifts_at_rest: int = declare_field(INTEGER, key="drifts")
    # A substitute scales all axes alike if it can, so that a base stays on its path.
    keeps_path: int = declare_field(INTEGER)
    # The axes that are positions, for which recovery repeats the latest command.
    holds_position: IntegerArray = declare_field(FLAG, MAX_COMMAND_COUNT, key="holds")
    # The recovery command is `recovery_bias + recovery_gain @ variables`.
    recovery_gain: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, MAX_VARIABLE_COUNT)
    recovery_bias: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The axes that affect a modeled channel.
    is_effective: IntegerArray = declare_field(FLAG, MAX_COMMAND_COUNT, key="effective")
    # The clearance that recovery may still use, for each unit of a variable's latest change.
    coast_gain: FloatArray = declare_field(FLOAT, MAX_VARIABLE_COUNT, key="coast")
    # Recovery is complete after this many consecutive steps within the commands' limits.
    settling_steps: int = declare_field(INTEGER, key="patience")
    # After this many model steps, a search stops refining its substitute.
    max_search_steps: int = declare_field(INTEGER, key="budget")
    # The range of each command in training, used where the profile sets no limit.
    recorded_low: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    recorded_high: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)

    # The servo model.
    uses_servos: int = declare_field(INTEGER, key="servos")
    is_planar: int = declare_field(INTEGER, key="planar")
    # The heading's source is the first of a quaternion's four columns.
    has_quaternion_heading: int = declare_field(INTEGER, key="quaternion")
    joint_count: int = declare_field(INTEGER, key="joints")
    # The coordinates of an arm's tip, which are the last channels.
    tip_channel_count: int = declare_field(INTEGER, key="tips")
    # Row 0 has each servo as fitted; in row 1 it brakes no harder than it did in the recordings.
    servo_settings: FloatArray = declare_field(FLOAT, 2, MAX_COMMAND_COUNT, 5, key="servo")
    # Each command's maximum minus its minimum; infinite for an axis without effect.
    command_span: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, key="span")
    # Under a zero command, an estimated output below this is set to zero.
    standstill_threshold: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, key="standstill")
    # Whether a channel is proportional to its servos' outputs, rather than to their integral.
    follows_output: IntegerArray = declare_field(FLAG, MAX_CHANNEL_COUNT, key="follows")
    # A position servo's output is `feedback_scale * its channel + feedback_offset`.
    feedback_channel: IntegerArray = declare_field(INDEX, MAX_COMMAND_COUNT, key="posture_channel")
    feedback_scale: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, key="posture_unit")
    feedback_offset: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, key="posture_zero")
    # A car's speed axis and steering axis. It turns by gain * speed * tan(steering in radians).
    steering_axes: IntegerArray = declare_field(INTEGER, 2, key="steering")
    steering_gain: float = declare_field(FLOAT)
    steering_radians_per_unit: float = declare_field(FLOAT, key="steering_unit")
    # In each sample, a base may slip by its turn times (`slip_gain` * distance + `pivot_slip`).
    slip_gain: float = declare_field(FLOAT)
    pivot_slip: float = declare_field(FLOAT)
    # An arm's joints from the base outward, and its tip with each joint at `joint_reference`.
    joint_channel: IntegerArray = declare_field(INDEX, MAX_COMMAND_COUNT)
    joint_reference: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, key="joint_middle")
    joint_screws: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT, 6, key="screws")
    reference_tip: FloatArray = declare_field(FLOAT, 3, key="tip")
