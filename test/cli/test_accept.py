import json
import re

import numpy as np
from support.rover import CHANNELS, RATE, get_rover_model, inject_fault, simulate_run

from ood_monitor.cli import main
from ood_monitor.detection.monitor import Monitor
from ood_monitor.model import load_model, save_model

STALLED_RUN = simulate_run(
    40, 21, stops=0, power=np.where(np.arange(40 * RATE) < 30 * RATE, 1.0, 0.0)
)


def simulate_noisy_gyro_run(seed):
    """Return a run of another robot of the same type, with a noisier and biased gyro."""
    noise = np.random.default_rng(seed).normal(0.05, 0.05, 60 * RATE)
    return inject_fault(simulate_run(60, seed), "gyro", 0, lambda values: values + noise)


def run_accept(tmp_path, run, *options):
    """Run `accept` on `run`, and return the new model, or False if none was written."""
    table = np.column_stack([run.time, run.state, np.roll(run.applied, -1, axis=0)])
    header = ",".join(["time", *CHANNELS, "forward", "left"])
    np.savetxt(tmp_path / "run.csv", table, delimiter=",", header=header, comments="")
    save_model(get_rover_model(), tmp_path / "old")
    arguments = [tmp_path / "old", tmp_path / "run.csv", "-o", tmp_path / "new", *options]
    assert main(["accept", *map(str, arguments)]) == (not (tmp_path / "new").exists())
    return (tmp_path / "new").exists() and load_model(tmp_path / "new")


def test_accepted_model_ignores_similar_runs_and_still_detects_a_stall(capsys, tmp_path):
    assert Monitor(get_rover_model()).assess(simulate_noisy_gyro_run(2)).alarms
    monitor = Monitor(run_accept(tmp_path, simulate_noisy_gyro_run(1)))
    assert not monitor.assess(simulate_noisy_gyro_run(2)).alarms
    monitor.reset()
    assert 30 < monitor.assess(STALLED_RUN).alarms[0].time < 31
    assert "The smallest fault caught" in capsys.readouterr().out
    assert main(["inspect", str(tmp_path / "new"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["provenance"]["accepted"] == [f"{tmp_path}/run.csv"]


def test_stall_is_rejected_unless_it_is_labeled_or_forced(capsys, tmp_path):
    assert not run_accept(tmp_path, STALLED_RUN)
    captured = capsys.readouterr()
    assert re.search(
        r"forward: .* to (a loss of 100%|undetectable), which hides a fault", captured.out
    )
    assert "so nothing was written" in captured.err
    (tmp_path / "labels.csv").write_text("recording,onset\nrun,29.9\n")
    assert (
        Monitor(run_accept(tmp_path, STALLED_RUN, "--labels", tmp_path / "labels.csv"))
        .assess(STALLED_RUN)
        .alarms
    )
    assert not Monitor(run_accept(tmp_path, STALLED_RUN, "--force")).assess(STALLED_RUN).alarms


def test_label_past_the_end_of_the_recording_is_rejected(capsys, tmp_path):
    (tmp_path / "labels.csv").write_text("recording,onset\nrun,1700000000\n")
    assert not run_accept(tmp_path, STALLED_RUN, "--labels", tmp_path / "labels.csv")
    assert "before the span" in capsys.readouterr().err
