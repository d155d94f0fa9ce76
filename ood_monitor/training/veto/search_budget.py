"""Limits the work of one decision, so that it fits within the control period."""

from ood_monitor.model.veto.reach_back_parameters import ReachBackParameters

# About a twentieth of what an ordinary core does, so a search takes that much of each period.
SEARCH_OPERATIONS_PER_SECOND = 4e7


def compute_max_search_steps(parameters: ReachBackParameters, rate: float) -> int:
    """Return the number of model steps that one search may take, at `rate` samples per second."""
    term_operations = parameters.node_count + parameters.first_term[parameters.channel_count]
    policy_operations = 0 if parameters.has_constant_recovery else parameters.command_count
    step_operations = term_operations + parameters.variable_count * (3 + policy_operations)
    return int(SEARCH_OPERATIONS_PER_SECOND / rate / step_operations)
