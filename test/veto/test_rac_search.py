"""RAC's score, its inputs and its search for a substitute, on hand-built networks."""

import math

import numpy as np
import pytest
from pytest import approx
from support.veto import (
    RAC_THRESHOLD,
    UNIT_RANGE,
    make_profile,
    make_rac_component,
    make_veto,
    observe_sample,
)

from ood_monitor.model.veto.rac import REVERSIBLE_SCORE
from ood_monitor.signals.samples import RESTART_COLUMN, Samples
from ood_monitor.veto import rac
from ood_monitor.veto.rac import ActionHead, StateFeatures

MAX_PASSING_SUM = 1 + math.log((1 - RAC_THRESHOLD) / RAC_THRESHOLD)


def make_rac(input_weights, commands, x=None, **fields):
    """Return the veto for one state channel, observed at `x`; `fields` override the component's."""
    component = make_rac_component(input_weights, len(commands))
    component = type(component)(**vars(component) | fields)
    veto = make_veto(component, make_profile(10, {"x": {}}, commands))
    if x is not None:
        observe_sample(veto, [x], [0] * len(commands))
    return veto


def compute_margin(weighted_sum):
    """Return the margin of the hand-built network, whose inputs have this weighted sum."""
    score = 1 / (1 + math.exp(max(weighted_sum - 1, 0)))
    return (score - RAC_THRESHOLD) / (REVERSIBLE_SCORE - RAC_THRESHOLD)


def test_the_score_is_the_logistic_function_of_a_rectified_network():
    arrays = {}
    for name, weights, bias in ("first", [[1, -1]], 0.5), ("second", [[2], [3]], 1):
        arrays |= {f"{name}_weights": np.array(weights), f"{name}_bias": np.array([bias])}
    head = ActionHead(arrays | {"last_weights": np.array([[0.5]]), "last_bias": np.array([-2])})
    assert head.score_inputs(np.array([[2.0], [-1]])) == approx(1 / (1 + np.exp([-1, -0.75])))


def test_features_of_several_states_are_computed_along_the_last_axis():
    compute_features = StateFeatures(make_profile(10, {"a": {"kind": "degrees"}, "b": {}}, {}))
    features = compute_features(np.array([[[90.0, 3], [180, 4]]]))
    assert features == approx(np.array([[[3, 1, 0], [4, 0, -1]]]))


def test_before_the_first_sample_the_request_is_unsafe():
    veto = make_rac([1, 1], {"u": UNIT_RANGE})
    assert veto.filter([0.5], [-1], [1]) == ([0.5], -1, True, False)
    assert veto.margin == 1


@pytest.mark.parametrize("x", [0.2, 0.4, 0.41, 2])
def test_the_margin_is_zero_at_the_threshold_and_one_at_the_reversible_score(x):
    result = make_rac([1, 1], {"u": UNIT_RANGE}, x).filter([1], [-1], [1])
    assert result.margin == approx(compute_margin(x + 1))
    assert result.vetoed == (x + 1 > MAX_PASSING_SUM)


def test_the_margin_is_at_most_one():
    veto = make_rac([1, 1], {"u": UNIT_RANGE}, x=0, last_bias=np.array([5.0]))
    assert veto.filter([0], [-1], [1]).margin == 1


def test_a_substitute_is_refined_to_a_sixteenth_of_the_way_to_the_request():
    # The nearest of the line's points that passes is 0.375, and each refinement adds 0.625 / 16.
    veto = make_rac([1, 1], {"u": UNIT_RANGE}, x=MAX_PASSING_SUM - 0.495)
    assert veto.filter([1], [-1], [1]).command == approx([0.375 + 3 * 0.625 / 16])


def test_the_search_covers_the_explored_range_within_the_limits():
    veto = make_rac([1, 1], {"u": {}}, x=9, explored_range=np.array([[-3.0], [2]]))
    assert veto.filter([1], [-math.inf], [math.inf]).command == [-3]


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_lines_points_are_spread_over_the_part_of_the_range_within_the_limits(sign):
    # From 0.5 to 0.9, they are 0.025 apart.
    veto = make_rac([1, sign], {"u": UNIT_RANGE}, x=MAX_PASSING_SUM - 0.77501)
    low, high = sorted([0.5 * sign, 0.9 * sign])
    assert veto.filter([0.9 * sign], [low], [high]).command == approx([0.775 * sign])


def test_a_discrete_substitute_is_the_nearest_value_that_passes():
    explored_range = np.array([[0.0], [3]])
    veto = make_rac([1, 1], {"u": {"values": [0, 1, 2, 3]}}, x=-1, explored_range=explored_range)
    assert veto.filter([3], [0], [3]).command == [2]


@pytest.mark.parametrize("unit", [1, 0.001])
def test_distance_is_measured_in_spans_of_the_explored_range(unit):
    explored_range = unit * np.array([[-100.0, -1], [100, 1]])
    weights = [1, 0.1 / unit, 1 / unit]
    veto = make_rac(weights, {"u": {}, "v": {}}, x=1, explored_range=explored_range)
    command = veto.filter([0, unit], *explored_range).command / unit
    assert command[1] == 1 and -7 < command[0] <= 10 * (MAX_PASSING_SUM - 2)


def test_two_axes_change_together_if_neither_passes_alone():
    veto = make_rac([1, 1, 1], {"u": UNIT_RANGE, "v": UNIT_RANGE}, x=2.5)
    result = veto.filter([1, 1], [-1, -1], [1, 1])
    assert result.safe and sum(result.command) == approx(MAX_PASSING_SUM - 2.5, abs=0.2)


@pytest.mark.parametrize(
    ("weight", "low", "high", "expected"),
    [(1, -0.5, 1, -0.5), (-1, -1, 0.5, 0.5), (1, -0.7, 1, -0.5)],
)
def test_a_discrete_substitute_stays_within_the_limits(weight, low, high, expected):
    veto = make_rac([1, weight], {"u": {"values": [-0.8, -0.5, 0, 0.5, 0.8]}}, x=3)
    assert veto.filter([0], [low], [high]).command == [expected]


def test_a_substitute_is_within_limits_that_exclude_the_request():
    veto = make_rac([1, 1, 0, 0], dict.fromkeys("uvw", UNIT_RANGE), x=1)
    command = veto.filter([1, 0.9, -0.9], [-1, -1, -0.5], [1, 0.5, 1]).command
    assert list(command[1:]) == [0.5, -0.5]


@pytest.mark.parametrize("slot", range(3))
@pytest.mark.parametrize("sample_count", [1, 2, 6])
def test_pending_commands_are_the_latest_ones_and_start_as_the_first(slot, sample_count):
    veto = make_rac(np.eye(9)[2 + 2 * slot], {"u": {}, "v": {}}, delay_samples=3)
    applied = [[0, 2 + index] for index in range(sample_count)]
    samples = Samples.from_arrays(range(sample_count), np.zeros((sample_count, 1)), applied)
    samples.rows[:, RESTART_COLUMN] = 0
    veto.observe(samples)
    expected = applied[max(sample_count - 3 + slot, 0)][1]
    assert veto.filter([0, 0], [0, 0], [0, 0]).margin == approx(compute_margin(expected))


@pytest.mark.parametrize(("axis_count", "scattered_count"), [(1, 0), (2, 96)])
def test_the_search_pattern_is_the_request_then_lines_then_scattered_points(
    axis_count, scattered_count
):
    fractions, keeps_request = rac._build_search_pattern(axis_count)
    assert fractions.shape == (1 + 17 * axis_count + scattered_count, axis_count)
    assert fractions[1:18, 0] == approx(np.arange(17) / 16)
    assert keeps_request[0].all()
    assert (keeps_request[1:18] == [0, 1][:axis_count]).all()
    assert not keeps_request[1 + 17 * axis_count :].any()


def test_scattered_points_are_repeatable_and_a_quarter_lie_at_each_end_of_an_axis():
    scattered = rac._build_search_pattern(8)[0][-96:]
    assert (scattered == rac._build_search_pattern(8)[0][-96:]).all()
    assert [np.mean(scattered == end) for end in (0, 1)] == approx([0.25, 0.25], abs=0.05)
