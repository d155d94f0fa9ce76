"""Reach-back on an exact, hand-built general model, so that each decision can be calculated."""

import math

import numpy as np
import pytest
from support.veto import RESERVE, UNIT_RANGE, make_profile, make_veto, observe_sample, set_fields

from ood_monitor.model.veto import ReachBackComponent
from ood_monitor.model.veto.reach_back_parameters import COSINE
from ood_monitor.training.veto.general.dynamics import (
    COMMAND,
    HIDDEN,
    STATE,
    Dynamics,
    Factor,
    Variable,
)
from ood_monitor.veto.reach_back.dynamics import evaluate_basis

X, Y = Variable(STATE, 0), Variable(STATE, 1)
LOW, HIGH = [-1.0, -1.0], [1.0, 1.0]


def make_point_veto(lag=0, command=UNIT_RANGE, period=0.0, terms=None, **fields):
    """Return a veto for a point that moves by a tenth of each command, and keeps x within 1."""
    weights = {(axis, (Factor(Variable(COMMAND, axis, lag)),)): 0.1 for axis in (0, 1)}
    dynamics = Dynamics(
        columns=[0, 1],
        command_count=2,
        period=np.array([0, period]),
        wrap_center=np.zeros(2),
        noise=np.full(2, 0.01),
        weights=dict(sorted((weights | (terms or {})).items())),
        observer_gains={(X, 0): 0.5, (Y, 1): 0.5},
    )
    parameters = dynamics.make_context().parameters
    set_fields(
        parameters,
        bound_count=2,
        bound_value=[-1, 1],
        bound_scale=[1, -1],
        reserve=RESERVE,
        horizon_steps=30,
        settling_steps=20,
        max_search_steps=1000,
        is_effective=[1, 1],
        coast_gain=[1, 1, 0, 0, 0.1, 0.1],
        recorded_low=LOW,
        recorded_high=HIGH,
    )
    set_fields(parameters, **fields)
    profile = make_profile(10, {"x": {}, "y": {}}, {"u": command, "v": command})
    return make_veto(ReachBackComponent(parameters=parameters), profile)


def restart_at(veto, state, applied=(0, 0)):
    """Return the veto after one sample that resets its estimate."""
    observe_sample(veto, state, applied, is_restart=True)
    return veto


def test_nothing_passes_before_the_first_sample():
    veto = make_point_veto()
    veto.warm_up()
    assert veto.filter([0, 0], LOW, HIGH)[2:] == (True, False)


def test_a_safe_command_is_returned_unchanged():
    veto, command = restart_at(make_point_veto(), (0, 0)), [0.0, 1.0]
    result = veto.filter(command, LOW, HIGH)
    assert result.command is command
    assert (result.vetoed, result.safe) == (False, True)
    assert result.margin == veto.margin == pytest.approx(1)


def test_the_substitute_is_the_smallest_change():
    result = restart_at(make_point_veto(), (0.74, 0)).filter([1, 0.7], LOW, HIGH)
    assert (result.vetoed, result.safe) == (True, True)
    assert result.margin == pytest.approx((0.16 - RESERVE) / (1 - RESERVE))
    assert 0.56 < result.command[0] <= 0.6
    assert result.command[1] == 0.7


def test_a_search_that_exhausts_its_steps_returns_the_recovery_command():
    result = restart_at(make_point_veto(max_search_steps=1), (0.74, 0)).filter([1, 0.7], LOW, HIGH)
    assert (list(result.command), result.safe) == ([0, 0], True)


def test_a_pending_command_counts():
    idle, moving = (restart_at(make_point_veto(lag=1), (0.65, 0), (u, 0)) for u in (0, 1))
    assert not idle.filter([1, 0], LOW, HIGH).vetoed
    assert moving.filter([1, 0], LOW, HIGH).vetoed


def test_a_rate_limit_lengthens_the_stop():
    limited = make_point_veto(command=UNIT_RANGE | {"max_rate": 2})
    assert not restart_at(make_point_veto(), (0.6, 0), (1, 0)).filter([1, 0], LOW, HIGH).vetoed
    assert restart_at(limited, (0.6, 0), (1, 0)).filter([1, 0], LOW, HIGH).vetoed


def test_a_command_is_held_for_the_median_of_the_recent_intervals():
    veto, vetoed = make_point_veto(), []
    for _ in range(3):
        for _ in range(4):
            restart_at(veto, (0.5, 0))
        vetoed.append(veto.filter([1, 0], LOW, HIGH).vetoed)
    assert vetoed == [False, True, True]
    assert veto.filter([1, 0], LOW, HIGH).vetoed


def test_inside_the_reserve_the_robot_is_reversed_and_may_leave():
    veto = restart_at(make_point_veto(), (0.95, 0))
    result = veto.filter([0.5, 0], LOW, HIGH)
    assert (result.vetoed, result.safe) == (True, False)
    assert result.command[0] < 0
    assert not veto.filter([-1, 0], LOW, HIGH).vetoed


def test_an_axis_without_effect_keeps_its_request_even_when_nothing_passes():
    veto = restart_at(make_point_veto(is_effective=[1, 0]), (0.95, 0))
    assert veto.filter([0.5, 0.3], LOW, HIGH).command[1] == 0.3


def test_a_thin_zone_is_not_crossed_between_two_samples():
    veto = make_point_veto(
        zone_count=1,
        zone_channel_count=[1],
        zone_channel=[[1]],
        zone_low=[[0.5]],
        zone_high=[[0.501]],
        zone_scale=[1],
        reserve=1e-3,
    )
    result = restart_at(veto, (0, 0.46)).filter([0, 1], LOW, HIGH)
    assert result.vetoed
    assert 0.46 + 0.1 * result.command[1] < 0.5


def test_a_model_that_diverges_passes_nothing():
    veto = make_point_veto(terms={(1, (Factor(Y),) * 3): 1e200})
    with np.errstate(all="ignore"):
        observe_sample(restart_at(veto, (0, 1e60)), (0, 1e60), (0, 0))
        result = veto.filter([0, 0], LOW, HIGH)
    assert not result.safe
    assert result.margin < 0
    assert np.isfinite(result.command).all()


@pytest.mark.parametrize("values", [None, (-1, -0.25, 0, 0.5, 1)])
def test_the_command_sent_is_allowed_and_is_the_one_checked(values):
    random = np.random.default_rng(0)
    veto = make_point_veto(command=UNIT_RANGE | {"values": values})
    safe_substitute_count = 0
    for _ in range(60):
        request = random.choice(values, 2) if values else random.uniform(-1, 1, 2)
        low, high = np.maximum(request - random.uniform(0, 2, 2), -1), request
        x = random.uniform(0.7, 0.85)
        result = restart_at(veto, (x, 0)).filter(request, low, high)
        assert (low <= result.command).all() and (result.command <= high).all()
        assert not values or set(result.command) <= set(values)
        assert result.safe == (x + 0.1 * result.command[0] <= 1 - RESERVE)
        safe_substitute_count += result.vetoed and result.safe
    assert safe_substitute_count > 3


def test_the_observer_smooths_noise_but_follows_a_jump():
    veto = restart_at(make_point_veto(), (0, 0))
    for x, clearance in (0.02, 0.99), (0.7, 0.33):
        observe_sample(veto, (x, 0), (0, 0))
        margin = veto.filter([0, 0], LOW, HIGH).margin
        assert margin == pytest.approx((clearance - RESERVE) / (1 - RESERVE))


def test_an_angle_that_wraps_is_not_a_jump():
    veto = make_point_veto(period=math.tau, terms={(0, (Factor(Y, COSINE, 1.0),)): 1e-9})
    observe_sample(restart_at(veto, (0, math.pi - 0.001)), (0, 0.001 - math.pi), (0, 0))
    assert veto._workspace.innovation[1] == pytest.approx(0.002)


def test_an_unmeasured_velocity_is_inferred():
    def compute_margin_at_half(previous_x):
        inertia = {(0, (Factor(Variable(HIDDEN, 0)),)): 0.8}
        veto = make_point_veto(terms=inertia, coast_gain=[9, 9, 9, 0, 0, 0])
        observe_sample(restart_at(veto, (previous_x, 0)), (0.5, 0), (0, 0))
        return veto.filter([0, 0], LOW, HIGH).margin

    assert compute_margin_at_half(0.35) < 0 < compute_margin_at_half(0.5)


def test_each_basis_function_has_its_documented_value():
    values = [evaluate_basis(basis, -2.0, 0.5) for basis in range(5)]
    assert values == pytest.approx([-2.5, math.sin(-1), math.cos(-1), -4, -0.970142])
