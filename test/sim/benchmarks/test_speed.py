import numpy as np
import pytest
import torch
from support.replays import get_trained_model, make_table, to_samples

from ood_monitor.detection.predictors.pedm import Pedm
from ood_monitor.detection.signals import SignalPreprocessor
from ood_monitor_sim.benchmarks import speed
from ood_monitor_sim.benchmarks.speed_torch import TorchPedm


def test_speedup_is_the_ratio_of_the_reported_step_times(monkeypatch):
    monkeypatch.setattr(speed, "WINDOWS_PER_TREE", 4)
    timings = speed.measure_step_times(
        get_trained_model(), to_samples(make_table(10, 1)), round_count=1
    )
    assert timings["dexter_speedup"] == pytest.approx(
        timings["step_us"]["stock_dexter"] / timings["step_us"]["dexter"]
    )
    assert 0 < timings["monitor_speedup"] < np.inf
    other_results = {
        "channels": 2,
        "machine": "",
        "minutes": 1,
        "train_seconds": 1,
        "replay_realtime": 1,
    }
    assert f"{timings['monitor_speedup']:,.0f}x" in speed.render(timings | other_results)


@pytest.mark.parametrize("shared_passes", [False, True])
def test_torch_baseline_matches_the_runtime_pedm_score(shared_passes):
    component, samples = (
        get_trained_model().detection.pedm,
        to_samples(make_table(1, 1, fault_at=0)),
    )
    inputs = SignalPreprocessor(get_trained_model().detection.signals)(samples)
    state, applied, baseline = inputs.signals, inputs.commands, TorchPedm(component, shared_passes)
    runtime_scores = Pedm(component).score(state, applied, samples.restart)[1:].mean(axis=1)
    torch.manual_seed(0)
    baseline_scores = [
        baseline.score(state[index - 1], applied[index], state[index])
        for index in range(1, len(state))
    ]
    np.testing.assert_allclose(np.sqrt(runtime_scores), np.sqrt(baseline_scores), atol=1.5)
    assert np.corrcoef(runtime_scores, baseline_scores)[0, 1] > 0.98
