import math

import pytest
from pytest import approx
from support.gate import PERIOD, CeilingVeto, P, Q, make_profile

from ood_monitor.guard.monitoring.regret import SMOOTHING_SECONDS, RegretEstimator

WEIGHT = 1 - math.exp(-PERIOD / SMOOTHING_SECONDS)


def make_estimator(channel, veto=None, **settings):
    """Return a new estimator with the limits `channel` on P, and these regret settings."""
    regret = RegretEstimator(make_profile(state={P: channel, Q: {}}, regret=settings), veto)
    assert (regret.level, regret.cause) == (0, "")
    return regret


def compute_level(regret, value, is_restart=True, is_novel=True):
    """Update `regret` with P at `value`, and return its level."""
    regret.update([value, 0], is_restart, is_novel)
    return regret.level


@pytest.mark.parametrize(("value", "expected"), [(6, 0), (7, 0.5), (8, 1), (3, 1.5)])
def test_with_two_limits_regret_is_measured_from_their_midpoint(value, expected):
    assert (
        compute_level(make_estimator({"min": 2, "max": 10}, margin=0.5), value, is_restart=False)
        == expected
    )


def test_with_one_limit_regret_is_measured_from_the_last_healthy_state():
    regret = make_estimator({"max": 10}, margin=0.5)
    assert [compute_level(regret, value, is_novel=False) for value in (0, 6)] == [0, 0]
    assert (compute_level(regret, 7), regret.cause) == (0.5, f"{P} nears its limit")


@pytest.mark.parametrize("value", [10, 11])
def test_at_or_past_a_limit_any_novelty_is_harmful(value):
    assert compute_level(make_estimator({"max": 10}), value) == 1


@pytest.mark.parametrize(("margin", "clipped_margin"), [(9, 1), (0.5, 0.5), (-9, -1)])
def test_the_vetos_margin_is_bounded_and_smoothed(margin, clipped_margin):
    veto = CeilingVeto(margin=margin)
    regret = make_estimator({}, veto, veto_margin=0.75)
    assert compute_level(regret, 0) == approx(4 * WEIGHT * (1 - clipped_margin))
    veto.margin = 0
    assert compute_level(regret, 0) == approx(
        4 * (1 - (1 - WEIGHT) * (1 - WEIGHT * (1 - clipped_margin)))
    )
    assert regret.cause == "the veto's margin is low"
