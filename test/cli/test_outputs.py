import gzip
import zipfile
from pathlib import Path

import pytest
from support.bags import make_base_messages, write_bag
from support.gate import make_model

from ood_monitor.cli import main
from ood_monitor.cli.outputs import HTML_FILE, MODEL_FILE, PROFILE_FILE, check_outputs
from ood_monitor.model import save_model
from ood_monitor.profile import load_profile

TABLE = b"time,x\n" + b"".join(b"%d,%d\n" % (n, n * n % 7) for n in range(50))
WRITING_COMMANDS = [
    "init in.csv -o",
    "train robot.yaml in.csv -o",
    "train robot.yaml in.csv -o new.model --report",
    "replay robot.model in.csv --report",
]


@pytest.fixture(scope="module")
def mcap_bytes(tmp_path_factory):
    return (
        write_bag(tmp_path_factory.mktemp("bag") / "run", make_base_messages(0.1)) / "run.mcap"
    ).read_bytes()


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch, mcap_bytes):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_bytes(TABLE)
    Path("robot.yaml").write_text("rate: 1\nstate:\n  x: {}\n")
    save_model(make_model(load_profile(Path("robot.yaml"))), Path("robot.model"))
    Path("bag").mkdir()
    Path("bag/run_0.mcap").write_bytes(mcap_bytes)


def read_working_directory():
    """Return the content of each file below the working directory, and False for other entries."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def expect_error(capsys, command):
    """Assert that `command` fails and changes no file, and return its one line on stderr."""
    before = read_working_directory()
    assert main(command.split()) == 1
    assert read_working_directory() == before
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_recording_is_not_overwritten_whatever_its_name(capsys, mcap_bytes, command):
    with zipfile.ZipFile("runs.zip", "w") as archive:
        archive.writestr("run.csv", TABLE)
    damaged, zipped = bytes(64) + mcap_bytes[64:], Path("runs.zip").read_bytes()
    for content in [TABLE, gzip.compress(TABLE), mcap_bytes, damaged, zipped]:
        for name in ["run.CSV", "run", "run.html", "run.model", "run.yaml"]:
            Path(name).write_bytes(content)
            assert f"can't write {name}: it exists and is not" in expect_error(
                capsys, f"{command} {name}"
            )


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_links_do_not_bypass_the_checks(capsys, command):
    Path("soft").symlink_to("bag/run_0.mcap")
    Path("hard").hardlink_to("bag/run_0.mcap")
    Path("input").hardlink_to("in.csv")
    Path("bag_link").symlink_to("bag")
    Path("loop").symlink_to("loop")
    Path("bag/run_1.mcap").symlink_to("../absent")
    for name in ["soft", "hard", "input", "bag_link/run_2.mcap", "bag/run_1.mcap", "loop/x"]:
        assert f"can't write {name}" in expect_error(capsys, f"{command} {name}")


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_no_file_is_added_to_a_bag(capsys, command):
    for name in ["a.mcap", "a.DB3", "a.bag.active", "a.mcap.zstd", "a.db3-wal", "metadata.yaml"]:
        assert "part of the bag" in expect_error(capsys, f"{command} bag/{name}")


def test_two_outputs_must_be_different_files(capsys):
    Path("empty").touch()
    Path("hard").hardlink_to("empty")
    Path("soft").symlink_to("new")
    for model, page in [("new", "bag/../new"), ("new", "soft"), ("empty", "hard")]:
        assert "both" in expect_error(capsys, f"train robot.yaml in.csv -o {model} --report {page}")


def test_file_of_another_type_is_not_overwritten(capsys):
    Path("page.html").write_text("<!doctype html>")
    assert "not a model" in expect_error(capsys, "train robot.yaml in.csv -o page.html")
    assert "not an HTML page" in expect_error(
        capsys, "train robot.yaml in.csv -o new --report robot.model"
    )
    assert "not a profile" in expect_error(capsys, "init in.csv -o robot.model")


def test_empty_file_or_file_of_the_same_type_may_be_overwritten():
    model = Path("robot.model").read_bytes()
    contents_by_type = {
        MODEL_FILE: [model, model[:50], bytes(50) + model[50:]],
        HTML_FILE: [b"<!doctype html>\n<html>", b"\xef\xbb\xbf<!-- saved -->\n<HTML lang=en>"],
        PROFILE_FILE: [Path("robot.yaml").read_bytes()],
    }
    for file_type, contents in contents_by_type.items():
        for content in [*contents, b""]:
            for path in map(Path, ["old.CSV", "old.mcap", "bag/notes"]):
                path.write_bytes(content)
                assert check_outputs([(path, file_type)], [Path("in.csv")]) is None
