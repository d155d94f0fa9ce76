import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.bags import JOINTS, make_base_messages, write_bag
from support.drafting import InitRunner, write_mobile_base_bag

from ood_monitor.profile.loading import parse_profile
from ood_monitor.recordings import read_samples

POSE, SPEED = "/odom/pose/pose", "/odom/twist/twist/linear/x"


@pytest.fixture
def runner(tmp_path, capsys):
    return InitRunner(tmp_path, capsys)


@pytest.fixture(scope="module")
def base_bag(tmp_path_factory):
    return write_mobile_base_bag(tmp_path_factory.mktemp("bags") / "base")


def get_state_kinds(profile):
    return {name: channel.kind for name, channel in profile.state.items()}


def test_mobile_base_is_drafted_without_globs(runner, base_bag, capsys):
    profile = runner.draft_profile(base_bag)
    assert list(get_state_kinds(profile).items()) == [
        ("/joint_states/left_wheel/position", "cumulative"),
        (f"{POSE}/position/x", "cumulative"),
        *((f"{POSE}/orientation/{axis}", "quaternion") for axis in "xyzw"),
        (SPEED, "value"),
    ]
    assert list(profile.command) == ["/cmd_vel/linear/x", "/cmd_vel/linear/y", "/cmd_vel/angular/z"]
    assert profile.guard.contingency.kind == "stop"
    assert (profile.rate, profile.topics["/cmd_vel"].rate) == (20, 10)
    assert profile.topics["/odom"].timeout == 0.5
    comments = runner.profile_path.read_text().partition("# Left out")[2]
    for name in ["/scan", "/power", "/bumper", "/ticker", "/cmd_vel_nav", "covariance", "effort"]:
        assert name in comments
    assert "/cmd_vel" in capsys.readouterr().out


def test_globs_skip_metadata_complete_quaternions_and_list_unchecked_fields(runner, base_bag):
    assert not any(
        "header" in name or "covariance" in name
        for name in runner.draft_profile(base_bag, "--state", "/odom").state
    )
    profile = runner.draft_profile(
        base_bag, "--state", f"{POSE}/orientation/z", "--command", "/cmd_vel/linear/x"
    )
    assert get_state_kinds(profile) == {
        f"{POSE}/orientation/{axis}": "quaternion" for axis in "xyzw"
    }
    assert profile.guard.unchecked == ("/cmd_vel/linear/y",)


def test_every_contingency_option_listed_for_an_arm_is_valid(runner, tmp_path):
    messages = []
    for index in range(300):
        joints = {
            "name": ["a", "b"],
            "position": [np.sin(index / 50), index % 7],
            "velocity": [index % 2, 0],
        }
        messages += [
            (index / 500, "/joint_states", JOINTS, joints),
            (index / 500, "/cmd", JOINTS, joints),
        ]
    profile = runner.draft_profile(write_bag(tmp_path / "arm", messages))
    assert (profile.rate, len(profile.command), profile.guard.contingency) == (100, 4, None)
    text = runner.profile_path.read_text().replace("VALUE", "0")
    choices = [
        line for line in text.splitlines() if "# contingency" in line and "TOPIC" not in line
    ]
    profiles = [
        parse_profile(text.replace(line, line.replace("# ", "", 1)), "") for line in choices
    ]
    assert profiles[0].guard.contingency.measured["/cmd/b/position"] == "/joint_states/b/position"
    assert [option.guard.contingency.kind for option in profiles] == ["hold", "constant"]


def test_command_sequence_number_is_an_unchecked_field(runner, tmp_path):
    custom = {"my/msg/Thrust": "std_msgs/Header header\nuint32 seq\nfloat32 force"}
    commands = [
        (index / 20, "/cmd", "my/msg/Thrust", {"seq": index, "force": index / 9})
        for index in range(100)
    ]
    profile = runner.draft_profile(
        write_bag(
            tmp_path / "run", make_base_messages()[::2] + commands, custom_definitions=custom
        ),
        "--state",
        SPEED,
    )
    assert (list(profile.command), profile.guard.unchecked) == (["/cmd/force"], ("/cmd/seq",))


def test_fastest_joint_state_publisher_determines_the_rate(runner, tmp_path):
    messages = []
    for index in range(200):
        for joint in ["finger", "elbow"] if index % 10 == 0 else ["elbow"]:
            messages += [(index / 50, "/j", JOINTS, {"name": [joint], "position": [np.sin(index)]})]
    path = write_bag(tmp_path / "arm", messages)
    profile = runner.draft_profile(path)
    assert (profile.rate, profile.topics["/j"].timeout) == (50, 0.8)
    assert len(read_samples(path, profile)) == 200


def test_custom_types_are_read_from_msg_files_and_stored_in_the_profile(runner, tmp_path):
    custom = {"my/msg/Cell": "float32 load # newtons", "my/msg/Foot": "int8 KIND=1\nCell toe"}
    feet = [(index / 20, "/foot", "my/msg/Foot", {"toe.load": index % 7}) for index in range(100)]
    path = write_bag(
        tmp_path / "run", make_base_messages() + feet, "sqlite3", custom_definitions=custom
    )
    with closing(sqlite3.connect(path / "run.db3", isolation_level=None)) as database:
        database.execute("DROP TABLE message_definitions")
    assert list(runner.draft_profile(path, "--state", SPEED).state) == [SPEED]
    assert "no definition of my/msg/Foot" in runner.expect_error(path, "--state", "/foot/*")
    (tmp_path / "src/my/msg").mkdir(parents=True)
    for name, text in custom.items():
        (tmp_path / "src" / f"{name}.msg").write_text(text)
    profile = runner.draft_profile(path, "--state", "/foot/*", "--msgs", tmp_path / "src")
    assert read_samples(path, profile).state[:9, 0].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 1]


def test_channel_kinds_are_inferred_from_values_alone(runner):
    rng, index = np.random.default_rng(0), np.arange(1000)
    columns = {
        "s0": (index / 10 + np.pi) % (2 * np.pi) - np.pi,
        "s1": (index * 2.5) % 360,
        "s2": index / 7 + rng.normal(size=1000),
        "s3": 3.1 * np.sin(index / 20),
        "s4": rng.uniform(-3.1, 3.1, 1000),
        "s5": np.where(index % 100 < 50, -3.1, 3.1),
        "u0": rng.integers(0, 2, 1000),
        "u1": np.where(index % 200 < 100, 0, 1),
    }
    profile = runner.draft_profile(runner.write_table(columns), "--state", "s*", "--command", "u*")
    assert (
        list(get_state_kinds(profile).values())
        == ["angle", "degrees", "cumulative"] + ["value"] * 3
    )
    assert [channel.values for channel in profile.command.values()] == [(0, 1), None]
    assert profile.guard.contingency is None


def test_quaternion_components_are_ordered_xyzw_for_any_naming(runner):
    half_angles = np.arange(50) / 9
    parts = {
        "w": np.cos(half_angles),
        "x": 0 * half_angles,
        "y": 0 * half_angles,
        "z": np.sin(half_angles),
    }
    columns = {f"q{axis}_raw": part for axis, part in parts.items()}
    columns |= {f"/att/q[{index}]": part for index, part in enumerate(parts.values())}
    columns |= {f"size_{axis}": 2 + part for axis, part in parts.items()}
    quaternions = [
        name
        for name, kind in get_state_kinds(runner.draft_profile(runner.write_table(columns))).items()
        if kind == "quaternion"
    ]
    assert quaternions == [f"q{axis}_raw" for axis in "xyzw"] + [
        f"/att/q[{index}]" for index in "1230"
    ]


def test_special_column_names_round_trip_as_strings(runner):
    names = ["007", "no", "a: b", "#x", "[0;1]", '*"q', "é\N{GRINNING FACE}", "x\u2028y", "~"]
    path = runner.write_table({name: np.sin(np.arange(50)) for name in names})
    assert list(runner.draft_profile(path).state) == names
    assert list(runner.draft_profile(path, "--state", "[0;1]").state) == ["[0;1]"]


def test_sparse_columns_get_their_own_timeouts(runner):
    fast = np.sin(np.arange(400))
    slow = [value if index % 20 == 0 else "" for index, value in enumerate(fast)]
    profile = runner.draft_profile(runner.write_table({"slow": slow, "fast": fast}), "--state", "*")
    assert {name: topic.timeout for name, topic in profile.topics.items()} == {"*": 0.5, "slow": 4}
    columns = {"/a/twist/x": fast, "/cmd_vel/linear/x": slow, "/cmd_vel/angular/z": slow}
    profile = runner.draft_profile(runner.write_table(columns))
    assert {name: topic.timeout for name, topic in profile.topics.items()} == {
        "/a": 0.5,
        "/cmd_vel": 4,
    }
    assert profile.guard.contingency.kind == "stop"


def test_requested_rate_is_lowered_to_the_fastest_source(runner, base_bag, capsys):
    assert runner.draft_profile(base_bag, "--rate", 100).rate == 20
    assert "not 100 as asked" in capsys.readouterr().out


@pytest.mark.parametrize(("clock_speed", "is_checked"), [(1.0, True), (0.7, False), (0.0, True)])
def test_stamp_checks_are_disabled_if_the_stamp_clock_has_another_speed(
    runner, tmp_path, clock_speed, is_checked
):
    messages = make_base_messages(10)
    for seconds, _, _, fields in messages[::2]:
        sec, nanosec = divmod(round((5 + clock_speed * seconds) * 1e9), 10**9)
        fields |= {"header.stamp.sec": sec, "header.stamp.nanosec": nanosec}
    profile = runner.draft_profile(write_bag(tmp_path / "bag", messages), "--state", SPEED)
    assert profile.topics["/odom"].stamps == is_checked
