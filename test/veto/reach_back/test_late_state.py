"""Predictions without measurements, for a cart that moves by a tenth of its command."""

import math

import pytest
from support.veto import RESERVE, make_servo_veto, observe_sample


def get_stop_clearance(veto):
    """Return the clearance from x max 1 that a command of 0.1 leaves, which uses 0.011."""
    veto.filter([0.1], [-1], [1])
    return veto.margin * (1 - RESERVE) + RESERVE + 0.011


def test_rolling_forward_adds_the_predicted_path_and_its_error_until_the_next_sample():
    veto = make_servo_veto()
    observe_sample(veto, [0.2], [0])
    veto.roll_forward([[1], [0.5]])
    assert get_stop_clearance(veto) == pytest.approx(0.8 - 1.1 * 0.15)
    veto.roll_forward([[1]])
    assert get_stop_clearance(veto) == pytest.approx(0.8 - 1.1 * 0.25)
    observe_sample(veto, [math.nan], [1])
    assert get_stop_clearance(veto) == pytest.approx(0.8 - 1.1 * 0.1)
    observe_sample(veto, [0.4], [1])
    assert get_stop_clearance(veto) == pytest.approx(0.6)


def test_repeated_backlogs_do_not_count_as_a_slow_controller():
    veto = make_servo_veto()
    observe_sample(veto, [0.2], [0])
    for _ in range(4):
        for _ in range(3):
            veto.roll_forward([[0]])
            veto.filter([0], [-1], [1])
        for _ in range(4):
            observe_sample(veto, [0.2], [0])
        assert get_stop_clearance(veto) == pytest.approx(0.8)


def test_a_stop_that_began_during_lost_samples_is_no_overrun():
    veto = make_servo_veto()
    observe_sample(veto, [0.2], [0])
    for applied in 1, 1, 1, 0:
        assert observe_sample(veto, [math.nan], [applied]) is None
    assert observe_sample(veto, [0.5], [0]) is None


@pytest.mark.parametrize(("is_late", "is_steered"), [(True, True), (False, False)])
def test_a_drift_is_still_countered_if_a_late_sample_shows_an_earlier_command(is_late, is_steered):
    veto = make_servo_veto(drifts_at_rest=1)
    observe_sample(veto, [0.85], [0])
    if is_late:
        veto.roll_forward([[-0.01]])
    observe_sample(veto, [0.9], [-0.01])
    assert veto.filter([0], [-1], [1]).vetoed == is_steered
