import numpy as np
import pytest
from scipy.signal import lfilter

from ood_monitor.cli import main
from ood_monitor.profile import load_profile

URDF = """<?xml version="1.0"?>
<robot name="arm">
  <joint name="lift" type="revolute"><limit lower="-2" upper="2.5" velocity="1.5"/></joint>
  <joint name="lift_2" type="continuous"><limit lower="-1" upper="1" velocity="3"/></joint>
  <joint name="mount" type="fixed"/>
  <transmission><joint name="lift"/></transmission>
</robot>
"""


def draft_limits(tmp_path, urdf, command_kind="velocity"):
    """Run `init --urdf` on a two-joint arm; return each channel's limits, or None if it fails."""
    time = np.arange(1000) / 50
    position = np.sin(np.outer(time, [0.7, 1.1]))
    velocity = np.gradient(position, time, axis=0)
    command = {"position": position, "velocity": velocity}[command_kind]
    table = np.column_stack([time, lfilter([0.7], [1, -0.3], position, axis=0), velocity, command])
    names = [
        f"{joint}/{quantity}"
        for quantity in ("position", "velocity")
        for joint in ("lift", "lift_2")
    ]
    header = ",".join(["time", *names, "cmd0", "cmd1"])
    np.savetxt(tmp_path / "run.csv", table, delimiter=",", header=header, comments="")
    (tmp_path / "arm.urdf").write_bytes(urdf if isinstance(urdf, bytes) else urdf.encode())
    arguments = [
        tmp_path / "run.csv",
        "--state=lift*",
        "--command=cmd*",
        "--urdf",
        tmp_path / "arm.urdf",
    ]
    if main(["init", *map(str, arguments), "-o", str(tmp_path / "arm.yaml")]):
        return None
    profile = load_profile(tmp_path / "arm.yaml")
    return {
        name: limits
        for name, channel in (profile.state | profile.command).items()
        if (limits := channel.model_dump(exclude={"kind"}, exclude_none=True))
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_joint_range_limits_the_position_and_joint_speed_limits_the_command(tmp_path, encoding):
    assert draft_limits(tmp_path, URDF.encode(encoding)) == {
        "lift/position": {"min": -2, "max": 2.5},
        "cmd0": {"min": -1.5, "max": 1.5},
        "cmd1": {"min": -3, "max": 3},
    }


def test_position_command_gets_the_range_and_a_max_rate(tmp_path):
    limits = draft_limits(tmp_path, URDF, "position")
    assert limits["cmd0"] == {"min": -2, "max": 2.5, "max_rate": 1.5}
    assert limits["cmd1"] == {"max_rate": 3}


def test_limit_exceeded_in_the_recordings_is_omitted_and_reported(tmp_path, capsys):
    assert "lift/position" not in draft_limits(tmp_path, URDF.replace('upper="2.5"', 'upper="0.5"'))
    assert "no limit: lift/position" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("urdf", "message"),
    [
        (URDF[:90], "not valid XML"),
        (URDF.replace('"2.5"', '"${pi}"'), "expand it first"),
        (URDF.replace('"2.5"', '"2,5"'), "joint lift is not a number"),
        (URDF.replace('"2.5"', '"-3"'), "lower -2 above upper -3"),
        (URDF.replace("lift", "elbow"), "no channel is named after one of its joints: elbow"),
        ("<robot/>", "no moving joint"),
    ],
)
def test_invalid_urdf_gives_a_one_line_error(tmp_path, capsys, urdf, message):
    assert draft_limits(tmp_path, urdf) is None
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
