"""Decides whether the evidence from training and from shadow mode justifies arming the gate."""

from ood_monitor.history.event_log import ShadowTally
from ood_monitor.model.calibration import CalibrationComponent
from ood_monitor.profile import Profile
from ood_monitor.utils.false_alarm_rate import (
    compute_poisson_interval,
    compute_verification_hours,
    format_duration,
)

# Recordings can't show that the live topics behave as they did, so some shadow time is required.
MIN_SHADOW_HOURS = 0.25


def describe_arming_readiness(
    profile: Profile, calibration: CalibrationComponent, tally: ShadowTally
) -> str:
    """Return text that says whether the gate is ready to leave shadow mode, or why it is not.

    That requires false-alarm counts in `tally` and `calibration` that verify the budget,
    `MIN_SHADOW_HOURS` of shadow mode, and a contingency if the profile guards commands.
    """
    budget, (hours, stop_count) = calibration.budget, tally
    observed = f"{stop_count} would-be stop(s) in {format_duration(hours)} of shadow"
    if stop_count and compute_poisson_interval(stop_count)[0] > budget * hours:
        return (
            f"Not ready to arm: {observed} is over the budget of {budget:g} an hour. "
            "Look at each in `history`, and `accept` the black boxes of those that were false."
        )
    alarm_count = stop_count + calibration.alarm_count
    required_hours = compute_verification_hours(budget, alarm_count) - calibration.hours
    if (missing_hours := max(required_hours, MIN_SHADOW_HOURS) - hours) > 0:
        max_rate = compute_poisson_interval(alarm_count)[1] / (hours + calibration.hours)
        return (
            f"Not ready to arm at {budget:g} false alarms an hour: {observed}. It needs "
            f"{format_duration(missing_hours)} more without one; so far the rate may be as high as "
            f"{max_rate:.2g} an hour."
        )
    if profile.guards_commands and not profile.guard.contingency:
        return "Not ready to arm: the profile has no contingency."
    return f"Ready to arm at {budget:g} false alarms an hour: {observed}."
