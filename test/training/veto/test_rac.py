"""Training RAC from exploration runs."""

import numpy as np
import pytest
from support.toy_robots import PENDULUM
from support.veto import make_profile, make_veto

from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto import precedence, train_veto
from ood_monitor.veto.rac import ActionHead

WALKER_PROFILE = make_profile(10, {"x": {}}, {"step": {"values": [-1, 1]}})


def record_random_walk(random, edge):
    """Return a walk above 0 whose steps act a sample late. Past `edge` it falls irreversibly."""
    commands = random.choice([-1.0, 1.0], 150)
    positions = [0.0, 0.0]
    while len(positions) < len(commands) and positions[-1] < edge + 20:
        position, step = positions[-1], commands[len(positions) - 1]
        positions.append(max(position + step, 0) if position <= edge else position + 5)
    length = len(positions)
    return Samples.from_arrays(range(length), np.c_[positions], np.c_[commands[:length]])


def test_the_exported_head_matches_the_trained_one():
    random = np.random.default_rng(0)
    network = precedence.build_network(5, random)
    mean, scale = random.normal(size=5), random.uniform(1, 2, 5)
    inputs = random.normal(size=(9, 5))
    expected = 1 / (1 + np.exp(-network.predict((inputs - mean) / scale)[0, :, 0]))
    scores = ActionHead(precedence.export_head(network, mean, scale)).score_inputs(inputs)
    assert scores == pytest.approx(expected, abs=1e-6)


def test_without_limits_it_learns_the_edge_and_the_delay_from_failures(monkeypatch):
    monkeypatch.setattr(precedence, "BATCH_SIZE", 128)
    random = np.random.default_rng(0)
    healthy = Samples.from_arrays(range(600), np.c_[[0.0, 1.0] * 300], np.c_[[1.0, -1.0] * 300])
    exploration = [record_random_walk(random, 6) for _ in range(400)]
    component = train_veto(WALKER_PROFILE, [healthy], exploration)
    assert component.kind == "rac", component.notes
    assert component.delay_samples == 1
    assert "held-out failures" in component.notes[0]
    assert "not been shown" in component.notes[1]
    veto = make_veto(component, WALKER_PROFILE)
    for position, is_vetoed in ((0, False), (5, True)):
        veto.observe(Samples.from_arrays([0], [[position]], [[1]]))
        assert veto.filter([1], [-1], [1]).vetoed == is_vetoed


def test_runs_without_failures_are_rejected():
    profile = make_profile(50, {"angle": {}, "spin": {}}, {"torque": {}})
    runs = PENDULUM.record_healthy_runs(200)
    component = train_veto(profile, runs, runs * 50)
    assert component.kind == "none"
    assert "the exploration runs hold 0" in component.notes[0]
