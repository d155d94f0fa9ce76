from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ood_monitor.detection.predictors.pedm import MAX_LOG_STD, MIN_LOG_STD, Pedm
from ood_monitor.errors import InputError
from ood_monitor.training.detectors.pedm import fit_pedm


def simulate_plant(sample_count, seed, strength=1.0):
    """Return a nonlinear plant's states, with a constant third channel, and their commands."""
    random = np.random.default_rng(seed)
    commands, state = random.normal(size=(sample_count, 1)), np.ones((sample_count, 3))
    for t in range(1, sample_count):
        state[t, 0] = 0.8 * state[t - 1, 0] + 0.5 * strength * commands[t, 0]
        state[t, 1] = np.cos(2 * state[t - 1, 0])
        state[t, :2] += 0.05 * random.normal(size=2)
    return state, commands


def score_run(component, state, commands):
    """Return the errors of a new detector over one unbroken run."""
    return Pedm(component).score(state, commands, np.arange(len(state)) == 0)


def evaluate_ensemble(layers, inputs):
    """Return each member's outputs in float64, shape (member, sample, output)."""
    for layer in layers[:-1]:
        sums = inputs @ layer[:, :-1] + layer[:, -1:]
        inputs = sums * expit(sums)
    return inputs @ layers[-1][:, :-1] + layers[-1][:, -1:]


def compute_reference_errors(component, state, commands, draws):
    """Return the best particles' squared errors; `draws` is (member, step, channel, particle)."""
    center, gain = component.center, component.gain
    inputs = (np.hstack([state[:-1], commands[1:]]) - center) * gain
    transitions = np.column_stack(
        [inputs, (state[1:] - center[:3]) * gain[:3], np.ones(len(inputs))]
    )
    mean, std = np.split(evaluate_ensemble(component.layers, inputs), 2, 2)
    std = np.exp(MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * expit(std))
    mean_error = mean - transitions @ component.linear_weights
    errors = np.concatenate((mean_error[..., None] + std[..., None] * draws) ** 2, 2)
    return errors[np.arange(len(errors)), :, errors.sum(axis=1).argmin(axis=1)]


@pytest.fixture(scope="module")
def component():
    state, commands = simulate_plant(1000, 0)
    return fit_pedm([state, state[:1]], [commands, commands[:1]])


@pytest.mark.parametrize("strength", [1.0, 30.0])
def test_errors_are_those_of_the_trained_networks_with_the_same_draws(component, strength):
    state, commands = simulate_plant(200, 1, strength)
    expected = compute_reference_errors(
        component, state, commands, component.particle_noise[:, None]
    )
    actual = score_run(component, state, commands)[1:]
    np.testing.assert_allclose(actual.sum(axis=1), expected.sum(axis=1), rtol=1e-3, atol=1e-5)
    # Two particles may tie within rounding.
    assert np.isclose(np.sqrt(actual), np.sqrt(expected), rtol=1e-3, atol=1e-3).mean() > 0.99


def test_stored_draws_are_as_close_to_fresh_ones_as_those_are_to_each_other(component):
    state, commands = simulate_plant(400, 2, strength=1.2)
    fresh = np.random.default_rng(0).normal(size=(2, 5, 399, 3, 200))
    one, other = (
        np.log(compute_reference_errors(component, state, commands, draws).mean(axis=1))
        for draws in fresh
    )
    actual = np.log(score_run(component, state, commands)[1:].mean(axis=1))
    assert np.abs(actual - one).mean() < 1.2 * np.abs(other - one).mean()
    assert abs((actual - one).mean()) < 0.3


def test_any_block_size_gives_the_same_errors_and_none_span_a_restart(component):
    state, commands = simulate_plant(100, 3)
    restart = np.arange(100) == 40
    whole = Pedm(component).score(state, commands, restart)
    assert np.flatnonzero(np.isnan(whole).any(axis=1)).tolist() == [0, 40]
    for block_size in (1, 7):
        pedm = Pedm(component)
        rows = [slice(start, start + block_size) for start in range(0, 100, block_size)]
        blocks = [pedm.score(state[block], commands[block], restart[block]) for block in rows]
        np.testing.assert_array_equal(np.vstack(blocks), whole)


def test_a_weaker_actuator_shows_in_the_channel_that_it_drives(component):
    healthy = np.nanmean(score_run(component, *simulate_plant(300, 4)), axis=0)
    faulty = np.nanmean(score_run(component, *simulate_plant(300, 4, strength=0.5)), axis=0)
    assert faulty[0] > 20 * healthy[0]
    assert faulty.argmax() == 0


def test_the_networks_learn_what_the_linear_model_cannot(component):
    state, commands = simulate_plant(300, 5)
    state[1:, 1] = np.random.default_rng(0).permutation(state[1:, 1])
    linear = replace(component, output_layer=np.zeros_like(component.output_layer))
    learned, unlearned = (
        np.nanmean(score_run(model, state, commands)[:, 1]) for model in (component, linear)
    )
    assert learned > 5 * unlearned


def test_huge_values_give_large_finite_errors(component):
    state, commands = simulate_plant(20, 6)
    state[10:] *= 1e307
    errors = score_run(component, state, commands * 1e307)[1:]
    assert np.isfinite(errors).all()
    assert errors[9].mean() > 1e6


@pytest.mark.parametrize("state", [simulate_plant(12, 0)[0], np.zeros((12, 1))])
def test_a_short_run_without_commands_trains_to_the_same_model_twice(state):
    commands = np.empty((12, 0))
    one, other = (score_run(fit_pedm([state], [commands]), state, commands) for _ in range(2))
    assert np.isfinite(one[1:]).all()
    np.testing.assert_array_equal(one, other)


def test_single_samples_are_too_little_data():
    with pytest.raises(InputError, match="too little data"):
        fit_pedm([np.ones((1, 2))] * 20, [np.ones((1, 0))] * 20)
