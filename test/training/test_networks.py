from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ood_monitor.detection.predictors.pedm import MAX_LOG_STD, MIN_LOG_STD
from ood_monitor.training.detectors.pedm import compute_gaussian_loss, fit_pedm
from ood_monitor.training.networks import AdamOptimizer, MlpEnsemble, to_tensor
from ood_monitor.training.veto.precedence import fit_action_head


def make_ensemble(activation):
    """Return two random networks with 3 inputs and 4 outputs."""
    rng = np.random.default_rng(0)
    shapes = (2, 4, 8), (2, 9, 8), (2, 9, 4)
    return MlpEnsemble([rng.normal(0, 0.3, shape) for shape in shapes], activation)


def fit_all_networks(_=None):
    """Return every array of PEDM and of RAC's head, fitted to one random walk."""
    commands = np.random.default_rng(0).normal(size=(100, 2))
    states = np.sin(commands.cumsum(axis=0))
    head = fit_action_head([states], [commands[1:]], step_count=20)
    return [*fit_pedm([states], [commands], [64]).to_stored().arrays.values(), *head.values()]


@pytest.mark.parametrize(
    ("name", "activation"),
    [("relu", lambda x: np.maximum(x, 0)), ("silu", lambda x: x / (1 + np.exp(-x)))],
)
def test_exported_layers_reproduce_the_torch_outputs(name, activation):
    ensemble, inputs = make_ensemble(name), np.random.default_rng(1).normal(size=(7, 3))
    values = inputs
    for layer in ensemble.export_layers():
        outputs = values @ layer[:, :-1] + layer[:, -1:]
        values = activation(outputs)
    np.testing.assert_allclose(outputs, ensemble.predict(inputs), atol=1e-6)


def test_the_loss_is_the_weighted_gaussian_negative_log_likelihood():
    outputs, targets = to_tensor(np.random.default_rng(1).normal(size=(2, 7, 6))).split([4, 2], 2)
    weights = torch.tensor([0.3, 0.7])
    log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * outputs[..., 2:].sigmoid()
    log_density = torch.distributions.Normal(outputs[..., :2], log_std.exp()).log_prob(targets)
    expected = -(log_density @ weights).mean().item() - np.log(2 * np.pi) / 2
    assert compute_gaussian_loss(outputs, targets, weights).item() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("max_gradient_norm", [0.05, 100.0])
def test_optimizer_steps_match_torch_adam_with_gradient_clipping(max_gradient_norm):
    ensemble, reference = make_ensemble("silu"), make_ensemble("silu")
    optimizer = AdamOptimizer(ensemble.parameters())
    reference_optimizer = torch.optim.Adam(reference.parameters(), lr=0.02, weight_decay=0.01)
    for inputs in to_tensor(np.random.default_rng(1).normal(size=(10, 7, 3))):
        optimizer.step(ensemble(inputs).square().mean(), 0.02, 0.01, max_gradient_norm)
        reference_optimizer.zero_grad()
        reference(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), max_gradient_norm)
        reference_optimizer.step()
    for actual, expected in zip(ensemble.export_layers(), reference.export_layers(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_each_member_learns_its_own_function():
    ensemble = make_ensemble("silu")
    optimizer = AdamOptimizer(ensemble.parameters())
    inputs = to_tensor(np.random.default_rng(1).normal(size=(200, 3)))
    targets = inputs[:, :2].abs().T[..., None]
    for _ in range(600):
        loss = (ensemble(inputs) - targets).square().sum() / 400
        optimizer.step(loss, learning_rate=0.02, max_gradient_norm=1.0)
    assert (ensemble(inputs) - targets).abs().mean() < 0.06


def test_fits_neither_depend_on_nor_change_global_torch_state(request):
    initial_thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(initial_thread_count))
    torch.set_num_threads(1)
    expected = fit_all_networks()

    torch.set_num_threads(4)
    random_state = torch.get_rng_state()
    with torch.no_grad():
        results = [fit_all_networks()]
    assert torch.get_num_threads() == 4
    with ThreadPoolExecutor(3) as pool:
        results += pool.map(fit_all_networks, range(3))
    assert torch.equal(torch.get_rng_state(), random_state)
    for arrays in results:
        np.testing.assert_equal(arrays, expected)
