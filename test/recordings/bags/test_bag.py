import logging
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.bags import ARRAY, BASE_PROFILE, JOINTS, ODOMETRY, TWIST, make_base_messages, write_bag

from ood_monitor.errors import InputError
from ood_monitor.profile import Profile
from ood_monitor.recordings import Dropout, read_samples, stream_samples
from ood_monitor.recordings.bags import bag, ordering
from ood_monitor.recordings.bags.decoder import Decoder
from ood_monitor.recordings.bags.definitions import Definitions, UndecodableError
from ood_monitor.recordings.bags.records import Stream
from ood_monitor.signals.arrivals import Arrivals

PROFILE = Profile(**BASE_PROFILE)
BAG_FORMATS = [
    ("mcap", None),
    ("mcap", "STORAGE"),
    ("mcap", "FILE"),
    ("sqlite3", None),
    ("sqlite3", "FILE"),
    ("sqlite3", "MESSAGE"),
    ("ros1", None),
    ("ros1", "BZ2"),
    ("ros1", "LZ4"),
]


def assert_base_samples(samples, count):
    """Assert that `samples` are the first `count` steps of `make_base_messages`, with no gap."""
    steps = np.arange(count)
    np.testing.assert_allclose(samples.time, steps / 20, atol=1e-9)
    assert samples.state[:, 0].tolist() == steps.tolist()
    assert samples.applied[:, 0].tolist() == [0, *(steps[1:] - 0.5)]
    assert samples.restart.sum() == 1


def find_data_file(path):
    """Return the data file of a single-file bag, given the file or its directory."""
    return (
        path if path.is_file() else next(file for file in path.iterdir() if file.suffix != ".yaml")
    )


def read_dropouts(path, profile=PROFILE):
    """Return the dropouts in the recording at `path`."""
    return [item for item in stream_samples(path, profile) if isinstance(item, Dropout)]


@pytest.mark.parametrize(("kind", "compression"), BAG_FORMATS)
def test_every_format_gives_the_same_samples_from_directory_or_file(
    tmp_path, caplog, kind, compression
):
    path = write_bag(tmp_path / "run", make_base_messages(), kind, compression).rename(
        tmp_path / "run #1?"
    )
    assert_base_samples(read_samples(path, PROFILE), 100)
    assert_base_samples(read_samples(find_data_file(path), PROFILE), 100)
    assert not caplog.records


@pytest.mark.parametrize(
    ("kind", "compression"), [*BAG_FORMATS[::3], ("mcap", "STORAGE"), BAG_FORMATS[8]]
)
def test_truncated_bag_is_read_partially_with_a_warning(tmp_path, caplog, kind, compression):
    file = find_data_file(write_bag(tmp_path / "run", make_base_messages(40), kind, compression))
    content = file.read_bytes()
    # The indexes after a compressed chunk are most of such a small file.
    file.write_bytes(content[: len(content) * (3 if compression else 5) // 10])
    samples = read_samples(file, PROFILE)
    assert 100 < len(samples) <= 800
    assert_base_samples(samples, len(samples))
    assert "cut short" in caplog.text


@pytest.mark.parametrize("kind", ["mcap", "sqlite3", "ros1"])
def test_random_corruption_gives_finite_samples_or_a_one_line_error(tmp_path, caplog, kind):
    caplog.set_level(logging.ERROR)
    file = find_data_file(write_bag(tmp_path / "run", make_base_messages(0.3), kind))
    content, rng, outcomes = file.read_bytes(), np.random.default_rng(0), set()
    content_offsets = np.flatnonzero(~np.isin(np.frombuffer(content, np.uint8), list(b"\0 ")))
    for position in rng.choice(content_offsets, 60):
        file.write_bytes(content[:position] + rng.bytes(6) + content[position + 6 :])
        try:
            outcomes.add(bool(np.isfinite(read_samples(file, PROFILE).rows).all()))
        except InputError as error:
            outcomes.add("\n" not in str(error))
    assert outcomes == {True}


def test_database_with_corrupt_root_page_is_read_from_leaf_pages(tmp_path, caplog):
    # Long frame names spill into overflow pages.
    messages = [
        (*message[:3], {**message[3], "header.frame_id": "x" * 50 * index})
        for index, message in enumerate(make_base_messages())
    ]
    file = find_data_file(write_bag(tmp_path / "run", messages, "sqlite3"))
    with closing(sqlite3.connect(file)) as database:
        (size,) = database.execute("PRAGMA page_size").fetchone()
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'messages'"
        (root,) = database.execute(query).fetchone()
    with file.open("r+b") as damaged:
        damaged.seek((root - 1) * size)
        damaged.write(bytes(size))
    assert_base_samples(read_samples(file, PROFILE), 100)
    assert "damaged" in caplog.text


def test_one_damaged_message_is_skipped_and_reported(tmp_path, caplog):
    file = find_data_file(write_bag(tmp_path / "run", make_base_messages(), "sqlite3"))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("UPDATE messages SET data = zeroblob(9) WHERE id = 51")
    assert len(read_samples(file, PROFILE)) == 99
    assert "1 damaged message(s) on /odom" in caplog.text


def test_split_files_are_read_in_numeric_order_without_metadata(tmp_path):
    (tmp_path / "split").mkdir()
    for number in range(11):
        part = find_data_file(
            write_bag(tmp_path / f"{number}", make_base_messages()[number * 10 : number * 10 + 10])
        )
        part.rename(tmp_path / "split" / f"run_{number}.mcap")
    assert_base_samples(read_samples(tmp_path / "split", PROFILE), 55)


def test_write_ahead_log_is_read_without_modifying_the_bag(tmp_path):
    file = find_data_file(write_bag(tmp_path / "run", make_base_messages(), "sqlite3"))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        wal_rows = database.execute("SELECT * FROM messages WHERE id > 100").fetchall()
        database.execute("DELETE FROM messages WHERE id > 100")
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", wal_rows)
        crashed = shutil.copytree(file.parent, tmp_path / "crashed")
    before = {path: path.read_bytes() for path in crashed.iterdir()}
    assert_base_samples(read_samples(crashed, PROFILE), 100)
    assert {path: path.read_bytes() for path in crashed.iterdir()} == before


def test_a_bag_written_topic_by_topic_is_merged(tmp_path, monkeypatch):
    monkeypatch.setattr(bag, "MAX_BATCH_MESSAGE_COUNT", 16)
    path = write_bag(tmp_path / "run", sorted(make_base_messages(), key=lambda message: message[1]))
    assert_base_samples(read_samples(path, PROFILE), 100)
    monkeypatch.setattr(ordering, "MAX_BUFFERED_ENTRY_COUNT", 64)
    with pytest.raises(InputError, match="time order"):
        read_samples(path, PROFILE)


@pytest.mark.parametrize("kind", ["mcap", "sqlite3"])
def test_messages_are_not_interleaved_across_a_backward_clock_jump(tmp_path, kind):
    path = write_bag(tmp_path / "run", make_base_messages(2) + make_base_messages(2), kind)
    first, second = read_samples(path, PROFILE).split_segments()
    assert first.state.tolist() == second.state.tolist() == [[index] for index in range(40)]
    assert [dropout.cause for dropout in read_dropouts(path)] == ["gap"]


@pytest.mark.parametrize(("position", "years"), [(0, -50), (0, 30), (51, -50), (50, 30)])
def test_outlier_timestamp_does_not_shift_or_drop_other_samples(tmp_path, position, years):
    messages = make_base_messages()
    messages[position] = (years * 3e7, *messages[position][1:])
    path = write_bag(tmp_path / "run", messages)
    samples = read_samples(path, PROFILE)
    assert len(samples) >= 98
    assert samples.time[-1] == pytest.approx(4.95, abs=0.06)
    assert {dropout.cause for dropout in read_dropouts(path)} <= {"gap"}


def test_samples_use_receive_time_instead_of_header_stamps(tmp_path):
    skewed = [
        (*message[:3], {**message[3], "header.stamp.sec": 999 - index})
        for index, message in enumerate(make_base_messages())
    ]
    assert_base_samples(read_samples(write_bag(tmp_path / "run", skewed), PROFILE), 100)


@pytest.mark.parametrize("kind", ["mcap", "ros1"])
def test_only_messages_with_a_selected_channel_have_stamps(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(bag, "MAX_BATCH_MESSAGE_COUNT", 16)
    messages = [
        (
            index + delay,
            topic,
            name,
            {"header.stamp.sec": 99 - index, "header.stamp.nanosec": 250_000_000},
        )
        for delay, topic, name in [
            (0, "/odom", ODOMETRY),
            (0.1, "/cmd_vel", TWIST),
            (0.2, "/unselected", ODOMETRY),
            (0.3, "/j", JOINTS),
        ]
        for index in range(20)
    ]
    recording = bag.Bag(write_bag(tmp_path / "run", messages, kind), Definitions())
    blocks = recording.read_arrivals([*PROFILE.state, *PROFILE.command, "/j/absent/position"])
    stamps = Arrivals.concatenate(list(blocks)).stamps
    assert stamps.reshape(20, 4).tolist() == [[99.25 - index, 0, 0, 0] for index in range(20)]


@pytest.mark.parametrize(
    ("kind", "compression", "little_endian"),
    [("mcap", None, True), ("mcap", None, False), ("sqlite3", "MESSAGE", True), ("ros1", None, 1)],
)
def test_strings_and_arrivals_share_a_time_origin(
    tmp_path, monkeypatch, kind, compression, little_endian
):
    monkeypatch.setattr(bag, "MAX_BATCH_MESSAGE_COUNT", 16)
    texts = [(0.25, "stale"), (0.26, ""), (0.27, "alarm"), (0.75, "50 °C\non the left")]
    messages = make_base_messages(1) + [
        (time, "/cause", "std_msgs/msg/String", {"data": text}) for time, text in texts
    ]
    messages.sort(key=lambda message: message[0])
    path = write_bag(tmp_path / "run", messages, kind, compression, None, little_endian)
    recording = bag.Bag(path, Definitions())
    assert recording.read_strings("/cause") == texts
    assert {time for time, _ in texts} <= set(
        Arrivals.concatenate(list(recording.read_arrivals([]))).times
    )
    assert recording.read_strings("/absent") == []
    with pytest.raises(InputError, match="not std_msgs/msg/String"):
        recording.read_strings("/odom")


def test_a_sensor_that_stops_before_other_topics_do_is_stale(tmp_path):
    logs = [(index / 10, "/log", "std_msgs/msg/String", {}) for index in range(50)]
    (dropout,) = read_dropouts(
        write_bag(
            tmp_path / "run", sorted(make_base_messages(2) + logs, key=lambda message: message[0])
        )
    )
    assert (dropout.cause, dropout.channels) == ("stale", tuple(PROFILE.state))


def test_joints_merge_by_name_across_orders_and_publishers(tmp_path):
    messages = []
    for step in range(20):
        names = ["a", "b"][:: 1 if step % 3 else -1]
        arm = {"name": names, "position": [step + (name == "b") / 2 for name in names]}
        messages += [(step / 20, "/j", JOINTS, {"name": ["c"], "position": [-step]})]
        messages += [(step / 20 + 0.01, "/j", JOINTS, arm)]
    profile = Profile(rate=20, state={f"/j/{joint}/position": {} for joint in "abc"})
    samples = read_samples(write_bag(tmp_path / "run", messages), profile)
    assert samples.state.tolist() == [[step, step + 0.5, -step] for step in range(20)]


@pytest.mark.parametrize(("kind", "little_endian"), [("mcap", True), ("mcap", False), ("ros1", 1)])
def test_every_numeric_type_is_read_at_any_alignment(tmp_path, kind, little_endian):
    base_types = ["bool", "float64", "int8", "int16", "uint8", "float32", "char", "int64", "byte"]
    base_types += ["uint32", "uint16", "uint64", "int32"]
    text = "".join(
        f"{base_type} f{index}\n{base_type}[] s{index}\nstring t{index}\n"
        for index, base_type in enumerate(base_types)
    )
    custom = {"my/msg/All": f"std_msgs/Empty nothing\n{text}geometry_msgs/Point[2] ends\n"}
    rng, messages = np.random.default_rng(0), []
    for step in range(30):
        fields = {"ends": [{}, {"z": step}]}
        for index, base_type in enumerate(base_types):
            fields[f"f{index}"] = {"b": step % 2, "u": step, "c": step}.get(base_type[0], -step)
            fields[f"s{index}"], fields[f"t{index}"] = [1] * rng.integers(3), "x" * rng.integers(4)
        messages.append((step / 20, "/all", "my/msg/All", fields))
    path = write_bag(tmp_path / "run", messages, kind, None, custom, little_endian)
    names = [f"/all/f{index}" for index in range(len(base_types))] + ["/all/ends/1/z"]
    samples = read_samples(path, Profile(rate=20, state={name: {} for name in names}))
    expected = [
        [message[3][f"f{index}"] for index in range(len(base_types))] + [step]
        for step, message in enumerate(messages)
    ]
    assert samples.state.tolist() == expected


@pytest.mark.parametrize(
    ("messages", "expected_error"),
    [
        ([], "is empty"),
        (make_base_messages()[::2], "no topic for '/cmd_vel/linear/x'"),
        (
            [(time, topic + "m", *rest) for time, topic, *rest in make_base_messages()],
            "nearest is '/odomm'",
        ),
        ([(0, "/odom", ODOMETRY, None), *make_base_messages()[1::2]], "no messages on /odom"),
        ([(0, "/odom", TWIST, {}), *make_base_messages()[1::2]], "no number at '/odom/twist"),
        (
            [(*message[:3], {"twist.twist.linear.x": np.nan}) for message in make_base_messages()],
            "is not finite",
        ),
        (make_base_messages()[::8] + make_base_messages()[1::2], "too slow"),
    ],
)
def test_bag_that_mismatches_the_profile_is_rejected_with_the_cause(
    tmp_path, messages, expected_error
):
    with pytest.raises(InputError, match=expected_error):
        read_samples(write_bag(tmp_path / "run", messages), PROFILE)


def test_an_idle_base_has_a_command_of_zero(tmp_path):
    path = write_bag(tmp_path / "run", [(0, "/cmd_vel", TWIST, None), *make_base_messages()[::2]])
    assert read_samples(path, PROFILE).applied.tolist() == [[0]] * 100


def test_recorded_gate_samples_are_read_without_realignment(tmp_path):
    rows = np.array(
        [[index, 50 + index / 20, 0, index % 2, index, 2, 1] for index in [7, 8, 9, 30, 31]]
    )
    messages = [
        (index, "/r/ood_monitor/samples", ARRAY, {"data": row}) for index, row in enumerate(rows)
    ]
    path = write_bag(tmp_path / "box", messages)
    rows[:, 1] -= rows[0, 1]
    rows[[0, 3], 2] = 1
    np.testing.assert_array_equal(read_samples(path, PROFILE).rows, rows)
    assert [dropout.cause for dropout in read_dropouts(path)] == ["gap"]
    with pytest.raises(InputError, match="aren't this profile's"):
        read_samples(path, Profile(**BASE_PROFILE | {"command": {}}))


def make_field_reader(name, definition, messages):
    """Return a function that decodes field paths from serialized `messages` of type `name`."""
    stream = Stream("/t", name, "cdr", definition)
    return lambda *paths: [
        values.tolist()
        for _, _, values, _ in Decoder(stream, Definitions(), dict(enumerate(paths))).decode(
            messages
        )
    ]


def test_rclpy_serialization_padding_is_accepted():
    serialization = pytest.importorskip("rclpy.serialization")
    from sensor_msgs.msg import JointState

    for name in ("a", "abcde"):
        for field in ("position", "velocity", "effort"):
            data = serialization.serialize_message(JointState(name=[name], **{field: [1.5]}))
            read = make_field_reader("sensor_msgs/msg/JointState", "", [data])
            assert read(f"{name}/{field}") == [[[1.5]]]


def test_idl_definition_with_includes_is_parsed():
    sections = {
        "shop/msg/Cart": '#include "shop/msg/Wheel.idl"\n#include <other.idl>\n'
        "module shop { module msg { struct Cart { shop::msg::Wheel left; }; }; };",
        "shop/msg/Wheel": "module shop { module msg { struct Wheel { double speed; }; }; };",
    }
    text = "".join(f"{'=' * 80}\nIDL: {name}\n{idl}\n" for name, idl in sections.items())
    data = b"\0\1\0\0" + np.float64(2.5).tobytes()
    assert make_field_reader("shop/msg/Cart", text, [data])("left/speed") == [[[2.5]]]


def test_undefined_type_names_its_package_and_resolves_from_a_workspace(tmp_path, monkeypatch):
    read = make_field_reader("shop/msg/Wheel", "", [b"\0\1\0\0" + np.float64(2.5).tobytes()])
    with pytest.raises(UndecodableError, match="source a workspace that has shop"):
        read("speed")
    (tmp_path / "share/shop/msg").mkdir(parents=True)
    (tmp_path / "share/shop/msg/Wheel.msg").write_text("float64 speed")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert read("speed") == [[[2.5]]]


def test_command_type_mismatch_is_rejected_before_any_sample(tmp_path):
    stamped = "geometry_msgs/msg/TwistStamped"
    messages = [
        (time, topic, stamped if topic == "/cmd_vel" else name, fields)
        for time, topic, name, fields in make_base_messages(300)
    ]
    items = stream_samples(write_bag(tmp_path / "bag", messages), Profile(**BASE_PROFILE))
    with pytest.raises(InputError, match=f"/cmd_vel as {stamped}, and the profile as"):
        next(items)
