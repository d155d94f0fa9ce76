"""RAC with a hand-built network, whose logit is minus the excess of its inputs' sum over 1."""

import numpy as np
import pytest
from support.veto import (
    RAC_THRESHOLD,
    UNIT_RANGE,
    make_profile,
    make_rac_component,
    make_veto,
    observe_sample,
)

from ood_monitor.signals.samples import Samples
from ood_monitor.veto.rac import StateFeatures

MAX_PASSING_SUM = 1 + np.log((1 - RAC_THRESHOLD) / RAC_THRESHOLD)


def make_rac(input_weights, commands, delay_samples=0, x=None):
    """Return the veto for one state channel, which has observed it at `x` if that is given."""
    component = make_rac_component(input_weights, len(commands), delay_samples)
    veto = make_veto(component, make_profile(10, {"x": {}}, commands))
    veto.warm_up()
    if x is not None:
        observe_sample(veto, [x], [0] * len(commands), is_restart=True)
    return veto


def test_nothing_passes_before_the_first_sample():
    assert make_rac([1, 1], {"u": UNIT_RANGE}).filter([0], [-1], [1])[2:] == (True, False)


def test_a_reversible_command_passes_with_a_margin_of_one():
    veto = make_rac([1, 1], {"u": UNIT_RANGE}, x=0)
    assert veto.filter([0.5], [-1], [1]) == ([0.5], 1, False, True)


def test_the_substitute_is_the_nearest_that_passes():
    veto = make_rac([1, 1, 0], {"u": UNIT_RANGE, "v": UNIT_RANGE}, x=1)
    result = veto.filter([1, 0.3], [-1, -1], [1, 1])
    assert (result.vetoed, result.safe) == (True, True)
    assert result.margin < 0
    assert MAX_PASSING_SUM - 1.05 < result.command[0] <= MAX_PASSING_SUM - 1
    assert result.command[1] == 0.3


def test_a_discrete_substitute_is_a_listed_value():
    veto = make_rac([1, 1], {"u": {"values": [-1, 0.25, 1]}}, x=1)
    assert veto.filter([1], [-np.inf], [np.inf]).command == [0.25]


def test_when_none_passes_the_best_within_the_limits_is_sent():
    veto = make_rac([1, 1], {"u": UNIT_RANGE}, x=3)
    command, _, vetoed, is_safe = veto.filter([1], [0.5], [1])
    assert (command, vetoed, is_safe) == ([0.5], True, False)
    assert veto.filter([0.5], [0.5], [1])[2:] == (False, False)


def test_pending_commands_count_until_a_restart():
    veto = make_rac([0, 1, 0, 0], {"u": UNIT_RANGE}, delay_samples=2)
    run = Samples.from_arrays(range(5), np.zeros((5, 1)), [[0], [0], [0], [2], [0]])
    veto.observe(run[:4])
    assert veto.filter([0], [-1], [1]).safe
    veto.observe(run[4:])
    assert not veto.filter([0], [-1], [1]).safe
    observe_sample(veto, [0], [0], is_restart=True)
    assert veto.filter([0], [-1], [1]).safe


def test_features_have_angles_as_sine_and_cosine_and_omit_cumulative_channels():
    state = {"heading": {"kind": "degrees"}, "wheel": {"kind": "cumulative"}, "speed": {}}
    compute_features = StateFeatures(make_profile(10, state, {}))
    assert compute_features(np.array([450.0, 1e6, 3.0])) == pytest.approx([3, 1, 0])


def test_without_a_measurement_the_latest_state_stands():
    veto = make_rac([1, 1], {"u": UNIT_RANGE}, x=1)
    expected = veto.filter([1], [-1], [1])
    veto.roll_forward([[1]])
    observe_sample(veto, [np.nan], [0])
    assert expected.vetoed and veto.filter([1], [-1], [1]) == expected
