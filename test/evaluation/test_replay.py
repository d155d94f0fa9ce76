import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from support.replays import MARKUP, get_trained_model, make_table, to_samples, write_table

from ood_monitor.detection.monitor import Monitor
from ood_monitor.errors import InputError
from ood_monitor.evaluation.replay import replay_recording, replay_stream
from ood_monitor.model import apply_profile
from ood_monitor.profile import Profile
from ood_monitor.profile.guard import GuardSettings
from ood_monitor.recordings import BlackBoxCause, with_arrivals
from ood_monitor.signals.samples import Samples
from ood_monitor.utils import threads


def test_a_file_gives_the_alarms_of_a_live_monitor_fed_sample_by_sample(tmp_path):
    rows = make_table(8, 1, fault_at=5)
    samples, monitor = to_samples(rows), Monitor(get_trained_model())
    live_alarms = [
        alarm for row in range(len(rows)) for alarm in monitor.assess(samples[row : row + 1]).alarms
    ]
    replay = replay_recording(get_trained_model(), write_table(tmp_path / "run.csv", rows))
    detected = [alarm for alarm in replay.alarms if alarm.detector in monitor.detectors]
    assert [(alarm.sample, alarm.detector, alarm.channels) for alarm in detected] == [
        (alarm.sample, alarm.detector, alarm.channels) for alarm in live_alarms
    ]
    assert 5 <= replay.alarms[0].time < 6
    assert replay.alarms[0].channels[0] == MARKUP
    assert (replay.sample_count, replay.error) == (400, None)


def replay_rows(tmp_path, rows, **overrides):
    """Replay `rows` from a CSV file, with the model's profile keys replaced by `overrides`."""
    model = get_trained_model()
    profile = Profile.model_validate(model.profile.model_dump(exclude_unset=True) | overrides)
    return replay_recording(apply_profile(model, profile), write_table(tmp_path / "run.csv", rows))


def test_a_dropout_of_all_channels_is_an_alarm_for_its_duration(tmp_path):
    rows = make_table(9, 1)
    (alarm,) = replay_rows(tmp_path, rows[(rows[:, 0] < 2) | (rows[:, 0] >= 7)]).alarms
    assert (alarm.detector, alarm.channels) == ("stale", ("calm", MARKUP))
    assert (alarm.time, alarm.end) == approx((2.5, 7), abs=0.1)


@pytest.mark.parametrize(
    ("column", "value", "detector"),
    [(1, np.nan, "non-finite"), (3, np.inf, "non-finite"), (1, 1e3, "implausible")],
)
def test_each_fault_that_would_latch_is_listed_every_time(tmp_path, column, value, detector):
    rows = make_table(9, 1)
    rows[[100, 400], column] = value
    alarms = [alarm for alarm in replay_rows(tmp_path, rows).alarms if alarm.detector == detector]
    assert [alarm.time for alarm in alarms] == [2, 8]


def test_a_crossed_limit_is_an_alarm_with_the_measured_and_limit_values(tmp_path):
    rows = make_table(4, 1)
    row = rows[:, 1].argmax()
    limit = rows[row, 1] - 1e-6
    (alarm,) = replay_rows(tmp_path, rows, state={"calm": {"max": limit}, MARKUP: {}}).alarms
    assert (alarm.detector, alarm.time, alarm.end) == ("limit", rows[row, 0], rows[row, 0])
    assert (alarm.measured, alarm.expected) == (approx((rows[row, 1],)), (limit,))


def test_non_finite_state_before_the_first_sample_is_no_alarm(tmp_path):
    rows = make_table(2, 1)
    rows[:5, 1] = np.nan
    assert replay_rows(tmp_path, rows).alarms == []


def test_a_backward_clock_jump_is_a_gap_and_no_alarm(tmp_path):
    replay = replay_rows(tmp_path, np.vstack([make_table(3, 1), make_table(3, 2)]))
    assert (replay.alarms, [gap.cause for gap in replay.gaps]) == ([], ["gap"])


@pytest.mark.parametrize(
    ("last_command", "expected_times"), [(0.5, [approx(1.5, abs=0.03)]), (0.0, [])]
)
def test_a_timeout_that_stops_a_moving_robot_is_a_warning(tmp_path, last_command, expected_times):
    rows = make_table(4, 1)
    rows[49:150, 3], rows[50:151, 1] = (
        last_command,
        rows[50:151, 1] - make_table(4, 1)[49:150, 3] + last_command,
    )
    path = Path(write_table(tmp_path / "run.csv", rows))
    lines = path.read_text().splitlines()
    lines[51:151] = [line.rpartition(",")[0] + "," for line in lines[51:151]]
    path.write_text("\n".join(lines) + "\n")
    profile = get_trained_model().profile.model_copy(
        update={"guard": GuardSettings(contingency="stop")}
    )
    replay = replay_recording(apply_profile(get_trained_model(), profile), path)
    assert [
        warning.time for warning in replay.warnings if warning.detector == "stale"
    ] == expected_times


def test_limited_commands_are_counted_in_spans(tmp_path):
    rows = make_table(4, 1)
    rows[[50, 51, 55, 150], 3] = 9.5
    limited = replay_rows(tmp_path, rows).limited
    assert (limited.count, limited.spans) == (4, [(1.02, 1.12), (3.02, 3.02)])


@pytest.mark.parametrize(("time", "expected_causes"), [(1.0, ["verdict late"]), (3.2, [])])
def test_a_black_box_cause_is_added_unless_an_alarm_covers_its_time(time, expected_causes):
    items = [
        *with_arrivals(to_samples(make_table(4, 1, fault_at=3))),
        BlackBoxCause(time, "verdict late"),
    ]
    alarms = replay_stream(get_trained_model(), "box", items).alarms
    assert [alarm.change for alarm in alarms if alarm.detector == "black box"] == expected_causes


@pytest.mark.parametrize("error", [InputError("cut short"), RuntimeError("cut short")])
def test_an_error_during_the_stream_keeps_the_earlier_alarms(error):
    def iter_failing_stream():
        yield from with_arrivals(to_samples(make_table(4, 1, fault_at=2)))
        raise error

    replay = replay_stream(get_trained_model(), "run", iter_failing_stream())
    assert replay.error.endswith("cut short")
    assert replay.alarms


def test_no_samples_is_an_error_and_not_a_healthy_run():
    assert "no samples" in replay_stream(get_trained_model(), "run", []).error


def test_memory_does_not_grow_with_the_recording(monkeypatch):
    # The number of prefetched blocks is bounded but nondeterministic, so disable prefetching.
    monkeypatch.setattr(threads, "PREFETCH_ITEM_COUNT", 0)
    rows = make_table(10, 1)

    def measure_peak_bytes(block_count):
        runs = (to_samples(rows + np.array([10 * block, 0, 0, 0])) for block in range(block_count))
        stream = (item for run in runs for item in with_arrivals(run))
        tracemalloc.start()
        replay = replay_stream(get_trained_model(), "run", stream, traced=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert replay.sample_count == 500 * block_count
        return peak_bytes

    measure_peak_bytes(1)
    assert (
        measure_peak_bytes(30)
        < measure_peak_bytes(4) + Samples.concatenate([to_samples(rows)] * 10).rows.nbytes
    )
