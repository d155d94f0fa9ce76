import subprocess
import sys

import pytest
from PIL import Image

pytest.importorskip("rclpy")


def run_demo(*arguments, working_directory):
    command = [sys.executable, "-m", "ood_monitor", "demo", *arguments]
    return subprocess.run(
        command, cwd=working_directory, capture_output=True, text=True, timeout=600
    )


def test_demo_prints_each_phase_and_writes_a_report_and_an_animation(tmp_path):
    process = run_demo(working_directory=tmp_path)
    assert (process.returncode, process.stderr) == (0, ""), process.stdout
    expected_phrases = [
        "No alarm",
        "commands vetoed",
        "AR noise injected",
        "Warning after",
        "A motor fault",
        "Alarm after",
        "contingency (backup)",
    ]
    offsets = [process.stdout.index(phrase) for phrase in expected_phrases]
    assert offsets == sorted(offsets)
    assert "/joint_states/" in (tmp_path / "ood_demo/cartpole.html").read_text()
    with Image.open(tmp_path / "ood_demo/cartpole.gif") as animation:
        assert animation.n_frames > 50


def test_base_is_vetoed_at_the_fence_and_stopped_when_a_wheel_fails(tmp_path):
    process = run_demo("base", working_directory=tmp_path)
    assert (process.returncode, process.stderr) == (0, ""), process.stdout
    expected_phrases = [
        "hits the fence",
        "commands vetoed",
        "left wheel stops",
        "Alarm after",
        "stands still",
    ]
    offsets = [process.stdout.index(phrase) for phrase in expected_phrases]
    assert offsets == sorted(offsets)


def test_invalid_output_directory_gives_a_one_line_error(tmp_path):
    (tmp_path / "file").touch()
    process = run_demo("reacher", "--output", "file/inside", working_directory=tmp_path)
    assert process.returncode == 1
    assert (
        process.stderr == "ood-monitor: can't write in file/inside: Not a directory; use --output\n"
    )
