import json
import socket
from pathlib import Path

import distributed
import pytest
from support.replays import MARKUP, get_trained_model, make_table, write_table

from ood_monitor.cli import main
from ood_monitor.evaluation import parallel_replay
from ood_monitor.model import save_model


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(get_trained_model(), Path("robot.model"))
    write_table("healthy.csv", make_table(4, 1))
    write_table("faulty.csv", make_table(4, 2, fault_at=2))
    Path("broken.csv").write_bytes(bytes(range(256)))


def run_replay(capsys, *arguments):
    """Run `replay` with the test's model, and return its exit status, stdout and stderr."""
    status = main(["replay", "robot.model", *arguments])
    return status, *capsys.readouterr()


def test_json_has_one_line_per_recording_in_order(capsys):
    status, out, _ = run_replay(capsys, "./faulty.csv", "healthy.csv", "faulty.csv", "--json")
    faulty, healthy, repeated = map(json.loads, out.splitlines())
    assert status == 0
    assert (healthy["recording"], healthy["samples"], healthy["alarms"]) == ("healthy.csv", 200, [])
    alarm = faulty["alarms"][0]
    assert 2 <= alarm["time"] < 3
    assert alarm["channels"][0] == MARKUP
    assert alarm["detector"] in get_trained_model().detection.calibration.detector_names
    assert repeated | {"recording": "./faulty.csv"} == faulty


def test_unreadable_recordings_are_reported_in_order_and_others_still_replay(capsys):
    status, out, err = run_replay(capsys, "broken.csv", "faulty.csv", "missing.csv", "--json")
    broken, faulty, missing = map(json.loads, out.splitlines())
    assert status == 1
    assert "broken.csv" in broken["error"]
    assert "missing.csv" in missing["error"]
    assert faulty["alarms"]
    assert len(err.splitlines()) == 2


def test_labels_add_delays_misses_and_false_alarms(capsys):
    Path("labels.csv").write_text("recording,onset\nfaulty,2\nhealthy,3\n")
    _, out, _ = run_replay(capsys, "faulty.csv", "healthy.csv", "--labels", "labels.csv", "--json")
    faulty, healthy = map(json.loads, out.splitlines())
    assert faulty["delays"] == [pytest.approx(faulty["alarms"][0]["time"] - 2)]
    assert (healthy["delays"], healthy["misses"], healthy["false_alarms_per_hour"]) == (
        [None],
        1,
        0,
    )
    _, out, _ = run_replay(capsys, "faulty.csv", "healthy.csv", "--labels", "labels.csv")
    assert out.splitlines()[-1].startswith("In all, faults caught: 1 of 2, 1 missed")


def test_failed_replay_does_not_overwrite_an_earlier_report(capsys):
    assert run_replay(capsys, "faulty.csv", "--report", "page.html")[0] == 0
    page = Path("page.html").read_text()
    assert "faulty.csv" in page
    assert run_replay(capsys, "missing.csv", "--report", "page.html")[0] == 1
    assert Path("page.html").read_text() == page


@pytest.mark.parametrize(
    "arguments",
    [
        ["--report", "healthy.csv"],
        ["--report", "faulty.csv"],
        ["--report", "robot.model"],
        ["--report", "nowhere/page.html"],
        ["--jobs", "0"],
        ["--dask", "bad://address"],
        ["--labels", "missing.csv"],
    ],
)
def test_invalid_options_give_a_one_line_error_and_change_no_file(capsys, arguments):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run_replay(capsys, "healthy.csv", *arguments)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_parallel_jobs_and_a_cluster_give_identical_results(capsys):
    arguments = ["faulty.csv", "broken.csv", "healthy.csv", "--json"]
    status, out, _ = run_replay(capsys, *arguments)
    assert run_replay(capsys, *arguments, "--jobs", "2")[:2] == (status, out)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, scheduler_kwargs=scheduler, **local) as cluster:
        assert run_replay(capsys, *arguments, "--dask", cluster.scheduler_address)[:2] == (
            status,
            out,
        )


def test_error_names_an_unreachable_scheduler(capsys, monkeypatch):
    monkeypatch.setattr(parallel_replay, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed_socket.getsockname()[1]}"
        status, out, err = run_replay(capsys, "healthy.csv", "--dask", address)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert address in err


def test_inspect_lists_the_channels_and_training_recordings(capsys):
    assert main(["inspect", "robot.model"]) == 0
    out = capsys.readouterr().out
    for text in ("State, at 50 Hz\n  calm", "push (max 9.0)", f"{MARKUP}.csv: 2,000 samples"):
        assert text in out
    assert main(["inspect", "robot.model", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["profile"]["command"]) == ["push"]
