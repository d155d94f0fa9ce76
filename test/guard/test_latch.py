"""The latch file, and the marker that detects a crash."""

import io
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.gate import STOP, A, B, GateHarness, P, Q, make_profile

from ood_monitor.guard import latch
from ood_monitor.guard.events import Event
from ood_monitor.guard.latch import LatchStore, SavedLatch

REQUEST = [1, 1]


def start_gate(identity="0 / /cmd", profile=None, **options):
    """Return a harness with the latch store of `identity`, after one period with a request."""
    harness = GateHarness(profile, latch=LatchStore(identity), **options)
    harness.step(REQUEST)
    return harness


def make_unwritable(*paths):
    """Replace each path's directory by a file. Permissions would not restrict root."""
    for path in paths:
        if path.parent.exists():
            shutil.rmtree(path.parent)
        path.parent.touch()


def test_a_latch_survives_restarts_until_it_is_reset():
    start_gate().latch_with_alarm()
    for _ in range(2):
        harness = start_gate()
        assert harness.modes == ["latched"]
        assert harness.cause == "latched before the restart: alarm: something is off"
        assert harness.sent[0] == STOP and REQUEST not in harness.sent
        assert harness.side_call_count == 1
    assert harness.reset()[0] and harness.shut_down()
    assert start_gate().gate.mode == "active"


def test_restored_latch_resends_its_stop_at_the_controllers_first_command():
    start_gate().latch_with_alarm()
    harness = GateHarness(latch=LatchStore("0 / /cmd"))
    harness.run(2)
    assert harness.step(REQUEST)[0] == STOP


def test_restored_latch_keeps_the_alarms_channels_faulty():
    profile = make_profile(contingency={"kind": "hold", "measured": {A: P, B: Q}})
    start_gate(profile=profile).latch_with_alarm(P)
    assert start_gate(profile=profile).sent == []


@pytest.mark.parametrize("other_identity", ["1 / /cmd", "0 /b /cmd", "0 / /cmd_", "0 //cmd"])
def test_two_robots_do_not_share_a_latch(other_identity):
    start_gate().latch_with_alarm()
    assert start_gate(other_identity).gate.mode == "active"


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\x00", b"[]", b'{"cause": 1}', b"null", pytest.param(b"[" * 60000, id="deep")],
)
def test_a_damaged_file_is_a_latch(content):
    start_gate().latch_with_alarm()
    LatchStore("0 / /cmd").paths[0].write_bytes(content)
    harness = start_gate()
    assert "unreadable" in harness.cause
    assert harness.reset()[0]
    assert harness.step(REQUEST)[-1] is REQUEST


def test_read_only_home_uses_the_fallback_directory():
    make_unwritable(LatchStore("0 / /cmd").paths[0])
    start_gate().latch_with_alarm()
    assert start_gate().cause == "latched before the restart: alarm: something is off"


def test_without_a_writable_directory_the_gate_starts_latched_and_can_be_reset():
    make_unwritable(*LatchStore("0 / /cmd").paths)
    harness = start_gate()
    assert "set ROS_HOME" in harness.cause
    assert harness.reset()[0]
    assert harness.step(REQUEST)[-1] is REQUEST


def test_a_failed_save_is_reported_and_tried_again():
    harness, store = start_gate(), LatchStore("0 / /cmd")
    make_unwritable(*store.paths)
    assert harness.latch_with_alarm()[0] == STOP
    assert Event.LATCH_NOT_STORED in harness.active_events
    store.paths[0].parent.unlink()
    harness.run(1.1)
    assert store.load().cause == "alarm: something is off"


def test_shadow_neither_reads_nor_saves_a_latch():
    start_gate(shadow=True).latch_with_alarm()
    start_gate().latch_with_alarm()
    shadow = start_gate(shadow=True)
    assert shadow.gate.mode == "active"
    shadow.reset()
    assert start_gate().gate.mode == "latched"


def test_crash_while_active_restarts_latched_until_a_reset():
    assert start_gate().sent == [REQUEST]
    for _ in range(2):
        harness = start_gate()
        assert harness.cause == "latched before the restart: the gate crashed or was killed"
        assert REQUEST not in harness.sent and harness.shut_down()
    harness = start_gate()
    assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST
    assert start_gate().gate.mode == "latched"


def test_no_crash_marker_remains_after_a_clean_shutdown_or_without_activation():
    harness = start_gate()
    while not harness.gate.shutdown(*harness.times):
        harness.step(REQUEST)
    harness.run(0.1, REQUEST)
    GateHarness(latch=LatchStore("0 / /cmd")).step(REQUEST, monitor=False)
    start_gate(shadow=True)
    assert start_gate().sent == [REQUEST]


def test_kill_during_the_shutdown_ramp_counts_as_a_crash():
    harness = start_gate(profile=make_profile(contingency={"kind": "stop", "ramp": 1}))
    assert not harness.gate.shutdown(*harness.times)
    assert "crashed" in start_gate().cause


def test_crash_marker_from_an_earlier_boot_is_ignored(ros_home, monkeypatch):
    start_gate()
    monkeypatch.setattr(latch, "BOOT_ID_PATH", ros_home / "boot_id")
    assert start_gate().sent == [REQUEST]
    latch.BOOT_ID_PATH.write_text("another boot")
    assert start_gate().sent == [REQUEST]


def test_crash_marker_also_uses_the_fallback_directory():
    make_unwritable(LatchStore("0 / /cmd").paths[0])
    harness = start_gate()
    assert "crashed" in LatchStore("0 / /cmd").load().cause
    harness.shut_down()
    assert start_gate().sent == [REQUEST]


def test_crash_marker_is_kept_if_the_latch_could_not_be_saved(monkeypatch):
    harness = start_gate()
    monkeypatch.setattr(LatchStore, "save", lambda *_: Path("/").read_text())
    harness.latch_with_alarm()
    assert str(harness.notices[-1]).endswith("Is a directory: '/'; a restart would lose the latch")
    harness.shut_down()
    assert start_gate().gate.mode == "latched"


def test_a_latch_that_cannot_be_cleared_is_reported_and_tried_again_each_second():
    harness, path = start_gate(), LatchStore("0 / /cmd").paths[1]
    harness.latch_with_alarm()
    path.mkdir(parents=True)
    harness.reset()
    assert harness.step(REQUEST)[-1] is REQUEST
    assert str(harness.notices[-1]).endswith("; a restart would latch again")
    path.rmdir()
    path.touch()
    harness.run(0.9, REQUEST)
    assert path.exists()
    harness.run(0.2, REQUEST)
    assert not path.exists()
    harness.run(1.1, REQUEST)
    assert harness.active_events == []


def test_latch_file_has_a_readable_name_and_json_content(ros_home, monkeypatch):
    store = LatchStore("7 /Robot1 /cmd_vel")
    store.save(SavedLatch("why", ("p", "q"), ("q",)))
    assert store.paths[0] == ros_home / "ood_monitor/7_Robot1_cmd_vel-d18a83a95c1c.latch"
    assert json.loads(store.paths[0].read_text()) == {
        "cause": "why",
        "channels": ["p", "q"],
        "stuck_channels": ["q"],
    }
    assert store.load() == ("why", ("p", "q"), ("q",))
    store.paths[0].write_text('{"cause": "an older release", "channels": ["p"]}')
    assert store.load() == ("an older release", ("p",), ())
    store.write_running_marker()
    assert list(ros_home.parent.rglob("*.running")) == [store.paths[0].with_suffix(".running")]
    monkeypatch.delenv("ROS_HOME")
    other = LatchStore("x" * 300)
    assert other.paths[0].parent == Path.home() / ".ros/ood_monitor"
    assert other.paths[1].parent != store.paths[1].parent
    assert other.load() is None


def test_a_restored_latch_does_not_damp_by_a_sensor_that_an_alarm_named():
    profile = make_profile(contingency={"kind": "damp", "measured": {A: P, B: Q}, "gain": 1})
    start_gate(profile=profile).latch_with_alarm(P)
    harness = GateHarness(profile, latch=LatchStore("0 / /cmd"))
    harness.state = [2, 3]
    assert harness.step()[0] == [0, -3]


def test_the_disk_is_written_only_when_something_changes():
    store = mock.Mock(wraps=LatchStore("0 / /cmd"), is_saved=False)
    harness = GateHarness(latch=store)
    harness.run(0.1, REQUEST)
    harness.latch_with_alarm()
    harness.run(1.1)
    assert [call[0] for call in store.method_calls] == ["load", "write_running_marker", "save"]
    store = mock.Mock(wraps=LatchStore("0 / /cmd"), is_saved=True)
    GateHarness(latch=store).run(0.1)
    assert [call[0] for call in store.method_calls] == ["load"]


@pytest.mark.parametrize("method", ["load", "write_running_marker", "save"])
def test_missing_home_directory_is_created(ros_home, method):
    ros_home.rmdir()
    store = LatchStore("a" * 200)
    getattr(store, method)(*[SavedLatch("why")] * (method == "save"))
    assert store.paths[0].parent.is_dir() and not store.paths[1].parent.exists()
    assert store.paths[0].name.index("-") == 100


def test_directory_that_rejects_new_files_counts_as_unwritable(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: io.BytesIO(Path(dir).read_bytes()))
    store = LatchStore("0 / /cmd")
    assert (
        store.load().cause
        == f"no latch file can be written in {store.paths[0].parent}; set ROS_HOME"
    )


def test_a_huge_file_is_not_read_to_its_end():
    store = LatchStore("0 / /cmd")
    store.save(SavedLatch("x" * latch.MAX_LATCH_FILE_BYTES))
    assert "unreadable" in store.load().cause


def test_channel_found_faulty_after_the_latch_is_stored_at_once():
    profile = make_profile(contingency={"kind": "damp", "measured": {A: P, B: Q}, "gain": 1})
    harness = start_gate(profile=profile)
    harness.latch_with_alarm(P)
    harness.latch_with_alarm(Q)
    restarted = GateHarness(profile, latch=LatchStore("0 / /cmd"))
    restarted.state = [2, 3]
    assert restarted.step()[0] == [0, 0]


@pytest.mark.parametrize("is_latched_before", [False, True])
def test_stuck_stamps_refuse_a_reset_across_restarts_until_they_advance(is_latched_before):
    harness = start_gate()
    harness.get_stamp = lambda: min(harness.steady_time, 50.2)
    if is_latched_before:
        harness.latch_with_alarm()
    harness.run(1, REQUEST)
    for _ in range(2):
        harness = GateHarness(latch=LatchStore("0 / /cmd"))
        harness.get_stamp = lambda: 50.2
        assert REQUEST not in harness.run(1, REQUEST)
        assert harness.reset() == (
            False,
            f"refused: stamps stuck: {P}, {Q}: the stamp has not advanced since before the restart",
        )
    harness.get_stamp = lambda: harness.steady_time
    harness.run(0.3)
    assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST
    harness.latch_with_alarm()
    assert LatchStore("0 / /cmd").load().stuck_channels == ()


def test_a_restored_latch_blames_the_sensors_of_its_channels():
    start_gate().latch_with_alarm(P)
    assert start_gate().gate._state_validator.readings.faulty_sensors == {P}


def test_shadow_mode_neither_restores_nor_stores_a_latch():
    start_gate().latch_with_alarm()
    assert start_gate(shadow=True).gate.mode == "active"
    start_gate("other", shadow=True).latch_with_alarm()
    assert not LatchStore("other").is_saved


def test_the_latch_after_a_crash_is_stored_and_outlasts_a_reboot():
    start_gate()
    assert start_gate().gate.mode == "latched"
    assert LatchStore("0 / /cmd").is_saved
