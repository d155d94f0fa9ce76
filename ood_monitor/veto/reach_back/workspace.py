"""The memory that reach-back's kernels write: the observer's estimate, and scratch space."""

from ood_monitor.model.veto.reach_back_parameters import (
    MAX_CHANNEL_COUNT,
    MAX_COMMAND_COUNT,
    MAX_LIMIT_COUNT,
    MAX_NODE_COUNT,
    MAX_STATE_COUNT,
    MAX_VARIABLE_COUNT,
)
from ood_monitor.model.veto.records import FLAG, FLOAT, INTEGER, IntegerArray, declare_field
from ood_monitor.signals.samples import FloatArray


class ReachBackWorkspace:
    """The static type of the record that holds everything that changes at run time."""

    # The observer.
    # The variables after the latest sample.
    estimate: FloatArray = declare_field(FLOAT, MAX_VARIABLE_COUNT)
    # The length of each channel's recent path that no measurement has confirmed.
    unmeasured_path_length: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT)
    # Each channel's latest measurement minus its prediction.
    innovation: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT)
    # The states whose estimate was clamped to `max_estimate_offset` from the measurement.
    is_clamped: IntegerArray = declare_field(FLAG, MAX_STATE_COUNT)
    # An arm's estimated tip minus the tip that its estimated joints give.
    tip_offset: FloatArray = declare_field(FLOAT, 3)

    # The controller's timing, in samples.
    samples_since_request: int = declare_field(INTEGER)
    # The latest intervals between requests, newest first.
    request_intervals: IntegerArray = declare_field(INTEGER, 3)
    # How long a command is expected to stay in force.
    command_hold_samples: int = declare_field(INTEGER)
    # The least that a command is assumed to stay in force while the robot drifts.
    drift_hold_samples: int = declare_field(INTEGER)

    # The current rollout.
    # The variables, and their change in the latest step.
    predicted: FloatArray = declare_field(FLOAT, MAX_VARIABLE_COUNT)
    change: FloatArray = declare_field(FLOAT, MAX_VARIABLE_COUNT)
    node_values: FloatArray = declare_field(FLOAT, MAX_NODE_COUNT)
    # Each channel's path length, from `unmeasured_path_length` on. Only the servo model sets it.
    path_length: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT)
    # How far a planar base may have slipped in the latest step.
    step_slip: float = declare_field(FLOAT)
    # The length of that step, lengthened so that the path error includes the slip.
    planar_step_length: float = declare_field(FLOAT)
    # The largest remaining travel of any servo's output, in spans of its command.
    remaining_servo_travel: float = declare_field(FLOAT)
    # Each limit's minimum clearance.
    min_clearance: FloatArray = declare_field(FLOAT, MAX_LIMIT_COUNT)
    # Each limit's minimum over the members' last steps. Set only for a veto that only slows.
    final_clearance: FloatArray = declare_field(FLOAT, MAX_LIMIT_COUNT)
    # The depth inside the reserve, as a clearance, averaged over steps and ensemble members.
    shortfall: float = declare_field(FLOAT)

    # The current decision.
    # The requested command, and the range that a substitute must lie in.
    request: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    substitute_low: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    substitute_high: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The best command so far, which is the one to send once the decision is made.
    selected: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The command that is being tried.
    candidate: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # Bisection searches the line from this command to the request.
    bisection_origin: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The lowest score, clearance minus shortfall, that bisection accepts.
    min_score: float = declare_field(FLOAT)
    # The model steps that the decision has taken.
    search_step_count: int = declare_field(INTEGER)
    # The limit that the latest failed request violated by the widest margin.
    tightest_limit: int = declare_field(INTEGER)

    # The review of stops, for a veto that only slows.
    previous_applied: FloatArray = declare_field(FLOAT, MAX_COMMAND_COUNT)
    # The number of consecutive samples whose command told the robot to rest.
    rest_sample_count: int = declare_field(INTEGER)
    # The channels as the current stop began, and the end point that was predicted then.
    stop_start: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT)
    predicted_stop_end: FloatArray = declare_field(FLOAT, MAX_CHANNEL_COUNT)
    # The clearance that a stop left as the robot entered each reserve; -inf if that is unknown.
    baseline_clearance: FloatArray = declare_field(FLOAT, MAX_LIMIT_COUNT)
    # The part of each reserve that is waived because the robot is already inside it.
    waived_reserve: FloatArray = declare_field(FLOAT, MAX_LIMIT_COUNT)
    # The part that is waived for the state in which a rollout ends.
    final_waived_reserve: FloatArray = declare_field(FLOAT, MAX_LIMIT_COUNT)
    # 1 while the robot has drifted far enough into a reserve to be steered back.
    is_drifting: int = declare_field(INTEGER)
    # The limit toward which the stop overran its prediction furthest.
    overrun_limit: int = declare_field(INTEGER)
    # The limit that a stop would end nearest to, and its clearance then, in reserves.
    nearest_limit: int = declare_field(INTEGER)
    nearest_stop_clearance: float = declare_field(FLOAT)
