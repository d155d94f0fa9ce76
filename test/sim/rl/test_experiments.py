import json

import pytest

from ood_monitor_sim.rl import ppo
from ood_monitor_sim.rl.__main__ import TASK_NAMES, main
from ood_monitor_sim.rl.experiments import EXPERIMENTS


def test_command_line_lists_every_task():
    assert tuple(EXPERIMENTS) == TASK_NAMES


def test_runs_are_saved_deterministic_and_skipped_on_resume(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ppo, "TRAINING_STEPS", 2000)
    monkeypatch.setattr(ppo, "EVALUATION_EPISODE_COUNT", 20)
    path = tmp_path / "results.json"
    arguments = ["--tasks", "lake", "--seeds", "1", "--results", str(path)]
    assert main(arguments) == 0
    table = capsys.readouterr().out
    saved = json.loads(path.read_text())["runs"]["lake: PPO + RAE: seed 0"]
    assert saved == EXPERIMENTS["lake"]["PPO + RAE"](0)
    assert saved["reward"] + saved["mishaps"] == pytest.approx(1)
    assert f"| lake | PPO + RAE | {saved['steps']:.1f} |" in table

    monkeypatch.delattr(ppo, "PPO")
    assert main(arguments) == 0
    assert capsys.readouterr().out == table


@pytest.mark.parametrize("content", ["notes", "[]", '{"runs": {"a": 1}}'])
def test_invalid_results_file_is_rejected_and_not_overwritten(tmp_path, capsys, content):
    path = tmp_path / "results.json"
    path.write_text(content)
    assert main(["--results", str(path)]) == 1
    assert "not a --results file" in capsys.readouterr().err
    assert path.read_text() == content
