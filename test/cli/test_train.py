import subprocess
import sys

import pytest
from support.replays import make_table, write_table

from ood_monitor.cli import SUBCOMMANDS, main
from ood_monitor.model import load_model


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("run.csv", make_table(20, 0))
    write_table("short.csv", make_table(1, 0))
    (tmp_path / "robot.yaml").write_text("rate: 50\nstate:\n  calm: {}\ncommand:\n  push: {}\n")
    (tmp_path / "other.yaml").write_text("rate: 50\nstate:\n  clam: {}\n")
    (tmp_path / "robot.model").touch()
    return tmp_path


def test_train_uses_the_given_budget_and_reports_an_extrapolation(working_directory, capsys):
    arguments = (
        "train robot.yaml run.csv run.csv --false-alarms-per-hour 2 --report r.html -o robot.model"
    )
    assert main(arguments.split()) == 0
    assert "budget of 2 an hour is an extrapolation" in capsys.readouterr().out
    assert len(load_model("robot.model").provenance["recordings"]) == 1
    assert (working_directory / "r.html").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("robot.yaml absent.csv -o robot.model", "absent.csv"),
        ("other.yaml run.csv -o robot.model", "clam"),
        ("robot.yaml short.csv -o robot.model", "too little data"),
        ("robot.yaml run.csv --false-alarms-per-hour nan -o robot.model", "above 0"),
        ("robot.yaml run.csv -o run.csv", "would change run.csv"),
        ("robot.yaml run.csv -o absent/robot.model", "directory is missing"),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_changes_no_file(
    working_directory, capsys, arguments, message
):
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    assert main(["train", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


def test_error_names_the_train_extra_when_scipy_is_missing(working_directory, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert main(["train", "robot.yaml", "run.csv", "-o", "robot.model"]) == 1
    assert "[train]" in capsys.readouterr().err


def test_help_lists_every_subcommand_without_importing_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "ood_monitor", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in SUBCOMMANDS)
    assert "numpy" not in result.stderr
