import pytest

from ood_monitor.history.event_log import MAX_ENTRY_COUNT, EventLog, ShadowTally, load_local_tally


def save_log(event_log):
    event_log.save_snapshot(event_log.take_snapshot())


def test_entries_and_tallies_persist_across_restarts_per_robot():
    for robot, hours in ("0/left", 1), ("0/left", 2), ("0/right", 4):
        event_log = EventLog(robot)
        event_log.add_to_tally("model", hours, stops=1)
        event_log.open_entry("alarm", "alarm", "why", "model", shadow=True)
        event_log.close_inactive_entries([])
        save_log(event_log)
    left = EventLog("0/left")
    assert left.get_tally("model") == (3, 2) and left.get_tally("another") == ShadowTally()
    assert [entry.end >= entry.time for entry in left.entries] == [True, True]
    assert load_local_tally("model") == (7, 3)


def test_warnings_never_evict_an_alarm():
    event_log = EventLog("0/")
    for kind in ["alarm"] + ["warning"] * 2 * MAX_ENTRY_COUNT:
        event_log.open_entry(kind, kind, "why", "model", shadow=False)
    assert len(event_log.entries) == MAX_ENTRY_COUNT and event_log.entries[0].kind == "alarm"


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"tallies": {"a": 1}}', b"\xff"])
def test_a_corrupt_file_reads_as_empty(ros_home, content):
    save_log(EventLog("0/"))
    (path,) = ros_home.rglob("*.logbook")
    path.write_bytes(content)
    assert EventLog("0/").entries == []
