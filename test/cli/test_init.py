import numpy as np
import pytest
from support.bags import write_bag
from support.drafting import InitRunner, write_mobile_base_bag


@pytest.fixture
def runner(tmp_path, capsys):
    return InitRunner(tmp_path, capsys)


@pytest.fixture(scope="module")
def base_bag(tmp_path_factory):
    return write_mobile_base_bag(tmp_path_factory.mktemp("bags") / "base")


def test_invalid_input_is_reported_and_leaves_the_profile_unchanged(runner, base_bag, tmp_path):
    runner.profile_path.write_text("edited")
    text_bag = write_bag(tmp_path / "words", [(0, "/chat", "std_msgs/msg/String", {})])
    wide_table = runner.write_table({f"c{index}": [index, 0] for index in range(300)})
    assert "No such file" in runner.expect_error(tmp_path / "absent")
    assert "no usable numeric state channel" in runner.expect_error(text_bag)
    assert "nearest is '/odom'" in runner.expect_error(base_bag, "--state", "/odon/*")
    assert "limit of 256" in runner.expect_error(wide_table, "--state", "*")
    assert "2000" in runner.expect_error(base_bag, "--rate", "nan")
    assert "too little data" in runner.expect_error(runner.write_table({"x": [1]}), "--state", "x")
    assert runner.profile_path.read_text() == "edited"


def test_recording_is_never_overwritten(runner, base_bag):
    path = runner.write_table({"x": np.sin(np.arange(50))}, name="run.txt")
    for target in [
        path,
        runner.write_table({"x": [1]}),
        base_bag / "base.mcap",
        base_bag / "metadata.yaml",
    ]:
        before = target.read_bytes()
        assert "can't write" in runner.expect_error(path, "-o", target)
        assert target.read_bytes() == before


def test_edited_profile_is_backed_up(runner, base_bag):
    for edit in ["first", "second"]:
        runner.profile_path.write_text(edit)
        runner.draft_profile(base_bag)
    runner.draft_profile(base_bag)
    backups = [path.read_text() for path in sorted(runner.profile_path.parent.glob("*.bak*"))]
    assert backups == ["first", "second"]
