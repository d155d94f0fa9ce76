"""Reserves and overrun reports, for a cart that moves by a tenth of its command, without lag."""

import pytest
from support.veto import make_servo_veto, observe_sample

from ood_monitor.veto import StopOverrun
from ood_monitor.veto.reach_back import veto as veto_module

OVERRUN_TEXT = "a stop overran its prediction by 1.0 times the reserve"
# The same limit as the cart's bound, x below 1, as a box.
ZONE_LIMIT = {
    "bound_count": 0,
    "zone_count": 1,
    "zone_channel_count": [1],
    "zone_low": [[1]],
    "zone_high": [[9]],
    "zone_scale": [1],
}


def simulate_stop(veto, overrun_distance):
    """Drive the cart to 0.25, let it stop that much further on, and return the veto's report."""
    assert observe_sample(veto, [0.2], [0]) is None
    assert observe_sample(veto, [0.25], [0.5]) is None
    return observe_sample(veto, [0.25 + overrun_distance], [0])


@pytest.mark.parametrize("limit", [{}, ZONE_LIMIT])
def test_a_stop_is_reported_if_it_overruns_by_over_three_quarters_of_the_reserve(limit):
    assert simulate_stop(make_servo_veto(**limit), 0.14) is None
    report = simulate_stop(make_servo_veto(**limit), 0.2)
    assert report == StopOverrun(OVERRUN_TEXT, ("x",), near=False)


def test_after_an_overrun_a_limit_is_near_within_twice_that_distance():
    veto = make_servo_veto()
    simulate_stop(veto, 0.2)
    assert observe_sample(veto, [0.55], [1]) is None
    report = observe_sample(veto, [0.65], [1])
    assert report == StopOverrun(f"{OVERRUN_TEXT}, and x max 1 is near", ("x",), near=True)


def test_the_nearest_of_several_limits_is_reported():
    veto = make_servo_veto(bound_count=2, bound_value=[1, -1], bound_scale=[-1, 1])
    simulate_stop(veto, 0.2)
    assert observe_sample(veto, [0.65], [1]).text.endswith("x max 1 is near")


def test_an_overrun_is_discarded_after_its_memory_time(monkeypatch):
    monkeypatch.setattr(veto_module, "OVERRUN_MEMORY_SECONDS", 0.3)
    veto = make_servo_veto()
    simulate_stop(veto, 0.2)
    reports = [observe_sample(veto, [0.65], [0.01]) for _ in range(4)]
    assert [report is not None for report in reports] == [True, True, False, False]


def test_an_overrun_is_discarded_by_a_reset():
    veto = make_servo_veto()
    simulate_stop(veto, 0.2)
    veto.reset_baseline()
    assert observe_sample(veto, [0.65], [1]) is None


def test_an_overrun_toward_a_limit_that_training_added_is_not_reported():
    assert simulate_stop(make_servo_veto(region_number=[0]), 0.2) is None


def test_no_stop_is_monitored_after_a_restart():
    veto = make_servo_veto()
    observe_sample(veto, [0.25], [0], is_restart=True)
    assert observe_sample(veto, [0.45], [0]) is None


def test_inside_the_reserve_the_robot_may_stay_or_leave_but_not_advance():
    veto = make_servo_veto()
    observe_sample(veto, [0.9], [0])
    assert veto.filter([0], [-1], [1])[2:] == (False, True)
    assert veto.filter([-0.5], [-1], [1])[2:] == (False, True)
    result = veto.filter([0.5], [-1], [1])
    assert (list(result.command), result.vetoed, result.safe) == ([0], True, True)


def test_creep_inside_the_reserve_accumulates_to_an_overrun():
    veto = make_servo_veto()
    reports = [observe_sample(veto, [x], [0]) for x in (0.81, 0.86, 0.91, 0.97)]
    assert reports[:3] == [None] * 3
    assert reports[3].near and "by 0.8 times" in reports[3].text


def test_a_robot_that_drifts_is_steered_back_after_losing_a_quarter_of_its_clearance():
    veto = make_servo_veto(drifts_at_rest=1)
    for x in 0.85, 0.88:
        observe_sample(veto, [x], [0])
    assert not veto.filter([0], [-1], [1]).vetoed
    observe_sample(veto, [0.9], [0])
    result = veto.filter([0], [-1], [1])
    # The smallest multiple of 0.4/32 that restores a clearance of 0.75 * 0.15.
    assert result.command == pytest.approx([-0.15])
    assert (result.vetoed, result.safe) == (True, True)


def test_a_delayed_robot_that_drifts_gets_no_more_than_restores_its_clearance():
    veto = make_servo_veto(drifts_at_rest=1, servo=(2, 1, 1, float("inf"), float("inf")))
    for x in 0.85, 0.88, 0.9:
        observe_sample(veto, [x], [0])
    result = veto.filter([0], [-1], [1])
    assert (result.vetoed, result.safe) == (True, False)
    # It is 0.0125 short, which 0.069 restores in two samples; the search's full step is 0.4.
    assert -0.08 < result.command[0] < -0.06
