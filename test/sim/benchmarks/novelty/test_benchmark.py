import json

import numpy as np
import pytest
from matplotlib.image import imread

from ood_monitor.cli import main
from ood_monitor_sim.benchmarks import novelty
from ood_monitor_sim.benchmarks.novelty import closed_loop
from ood_monitor_sim.benchmarks.novelty.faults import FAULTS_BY_ORIGIN, PHYSICS_CHANGES


def select_faults(faults, *names):
    return {name: faults[name] for name in names}


def test_benchmark_reports_labels_responses_and_sweeps(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        closed_loop,
        "PHYSICS_CHANGES",
        select_faults(PHYSICS_CHANGES, "push force 8 N", "side force 1 N"),
    )
    monkeypatch.setattr(closed_loop, "RUN_STEPS", 600)
    origins = {
        "sensory": select_faults(FAULTS_BY_ORIGIN["sensory"], "one sensor spiking"),
        "semantic": select_faults(FAULTS_BY_ORIGIN["semantic"], "action offset 0.2"),
    }
    monkeypatch.setattr(closed_loop, "FAULTS_BY_ORIGIN", origins)
    assert main(["benchmark", "novelty", "--json", "--runs", "2", "--figures", str(tmp_path)]) == 0
    result = json.loads(capsys.readouterr().out)

    labels = " ".join(case["label"] for case in result["cases"])
    assert {"Unanimous", "Imperceptible", "Faux", "Managed", "Nuisance"} <= set(labels.split())
    # The run continues after the latch, and the backup controller fails under this force.
    assert result["harm"] == {"harmless": {"warned": 2}, "harmful": {"latched, fell": 2}}
    assert max(result["delays"]["side force 1 N"]) < min(result["delays"]["push force 8 N"])
    assert result["origin"] == {"sensory": {"sensory": 2}, "semantic": {"semantic": 2}}
    assert [imread(path).std() > 0.1 for path in result["figures"]] == [True, True]
    assert "side force 1 N" in novelty.render(result)

    push_sweep, side_sweep = result["sweeps"]["push_force"], result["sweeps"]["side_force"]
    for sweep in (push_sweep, side_sweep):
        assert np.array_equal(np.equal(sweep["dissimilarity"], 0), np.eye(len(sweep["values"])))
    # Assuming the wrong push force costs nothing, and the wrong side force does.
    assert not np.ptp(push_sweep["reward"], axis=0).any()
    true_index, wrong_index = side_sweep["values"].index(6), side_sweep["values"].index(-6)
    assert (
        side_sweep["reward"][true_index][true_index]
        > side_sweep["reward"][wrong_index][true_index] + 0.3
    )


@pytest.mark.parametrize(
    "fault", [*FAULTS_BY_ORIGIN["sensory"].values(), *FAULTS_BY_ORIGIN["semantic"].values()]
)
def test_each_fault_changes_the_run_from_its_onset_and_no_sooner(fault, monkeypatch):
    monkeypatch.setattr(closed_loop, "RUN_STEPS", closed_loop.ONSET_STEP + 50)

    def collect_observations(fault):
        observations = []
        closed_loop.run_with_fault(
            fault, 0, lambda observation, command: observations.append(observation) or command
        )
        return np.array(observations)

    faulty, healthy = collect_observations(fault), collect_observations(lambda env: env)
    differs = (faulty != healthy[: len(faulty)]).any(axis=1)
    assert differs.any()
    assert differs.argmax() > closed_loop.ONSET_STEP


def test_invalid_options_are_named_in_the_error(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["benchmark", "novelty", "--runs", "-1"]) == 1
    assert main(["benchmark", "novelty", "--figures", str(tmp_path / "file")]) == 1
    runs_error, figures_error = capsys.readouterr().err.splitlines()
    assert "not -1" in runs_error
    assert "can't create the --figures directory" in figures_error
