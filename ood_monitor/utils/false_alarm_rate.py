"""Confidence intervals for a false-alarm rate, and whether they verify a budget."""

import math
from typing import Any

CONFIDENCE = 0.9
# The budget counts as verified if the data rules out a rate this many times higher.
MAX_RATE_RATIO = 3.0
# Enough to find a bound to about 1e-12 of its search range.
BISECTION_STEP_COUNT = 40


def compute_poisson_interval(count: int) -> tuple[float, float]:
    """Return the exact confidence interval of the Poisson mean behind an observed `count`.

    >>> [round(bound, 2) for bound in compute_poisson_interval(2)]
    [0.36, 6.3]
    """
    tail = (1 - CONFIDENCE) / 2
    low = _solve_poisson_mean(count - 1, 1 - tail) if count else 0.0
    return low, _solve_poisson_mean(count, tail)


def compute_verification_hours(budget: float, alarm_count: int) -> float:
    """Return the hours, with `alarm_count` false alarms, that verify a `budget` per hour.

    At that duration, the rate's upper confidence bound is at most `MAX_RATE_RATIO * budget`, and
    would be at most `budget` with no alarms.
    """
    max_count = compute_poisson_interval(alarm_count)[1]
    return max(compute_poisson_interval(0)[1], max_count / MAX_RATE_RATIO) / budget


def assess_budget(budget: float, alarms: int, hours: float, unit: str) -> dict[str, Any]:
    """Return the calibration settings that describe `alarms` false alarms in `hours` of data.

    They include the rate's interval and a summary for the user. `unit` is what was held out whole:
    days, runs or stretches.
    """
    low, high = (bound / hours for bound in compute_poisson_interval(alarms))
    required_hours = compute_verification_hours(budget, alarms)
    summary = (
        f"{alarms} of the held-out blocks alarmed in {format_duration(hours)}: the data supports "
        f"{low:.3g} to {high:.3g} false alarms an hour ({CONFIDENCE:.0%} interval). "
    )
    if hours >= required_hours:
        summary += f"That verifies the budget of {budget:g} an hour."
    else:
        summary += f"The budget of {budget:g} an hour is an extrapolation: verifying it takes "
        summary += f"at least {format_duration(required_hours)} of healthy data."
    if unit != "days":
        summary += f" Only {unit} could be held out, not days, and other days may give more."
    return {
        "held_out": unit,
        "budget": budget,
        "alarms": alarms,
        "verified": hours >= required_hours,
        "supported_rate": high,
        "interval": [low, high],
        "hours": hours,
        "summary": summary,
    }


def format_duration(hours: float) -> str:
    """Return `hours` as text, in minutes if it is under one hour."""
    return f"{hours:.3g} h" if hours >= 1 else f"{hours * 60:.3g} min"


def _solve_poisson_mean(count: int, probability: float) -> float:
    """Return the Poisson mean at which `count` events or fewer have this `probability`.

    It uses bisection, since a robot's installation has no SciPy.
    """
    low, high = 0.0, 2 * count + 20.0
    for _ in range(BISECTION_STEP_COUNT):
        mean = (low + high) / 2
        log_terms = (k * math.log(mean) - mean - math.lgamma(k + 1) for k in range(count + 1))
        low, high = (mean, high) if sum(map(math.exp, log_terms)) > probability else (low, mean)
    return high
