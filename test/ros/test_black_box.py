from pathlib import Path

import numpy as np
import pytest

from ood_monitor.profile import Profile
from ood_monitor.profile.black_box import BlackBoxSettings
from ood_monitor.recordings import read_samples
from ood_monitor.ros.black_box import BlackBoxRecorder
from ood_monitor.signals.samples import Samples

PROFILE = Profile(rate=10, state={"a": {}, "b": {}})
RUN = Samples.from_arrays(np.arange(200) / 10, np.random.default_rng(0).normal(size=(200, 2)))


def make_recorder(directory, **settings):
    box_settings = BlackBoxSettings(before=3, after=1, **settings)
    return BlackBoxRecorder(
        box_settings, PROFILE.rate, RUN.rows.shape[1], directory, "/left/ood_monitor/samples"
    )


def record_and_save(recorder):
    """Buffer the whole run, save it at once, and return the resulting paths or errors."""
    recorder.append_rows(RUN.rows)
    recorder.schedule_save(0, "a test")
    return list(recorder.flush_saves())


def test_nearby_alarms_share_one_file_centered_on_the_first(tmp_path):
    recorder = make_recorder(tmp_path)
    for index, now in enumerate(RUN.time[:111]):
        recorder.append_rows(RUN.rows[index : index + 1])
        if index in (100, 105):
            recorder.schedule_save(now, "a test")
        assert not list(recorder.poll_saves(now))
    recorder.append_rows(RUN.rows[111:])
    [saved] = recorder.flush_saves()
    np.testing.assert_array_equal(read_samples(saved, PROFILE).state, RUN.state[70:111])
    assert list(tmp_path.iterdir()) == [saved]


def test_only_the_oldest_black_box_files_are_evicted(tmp_path):
    (tmp_path / "mine.mcap").write_bytes(bytes(100_000))
    size = record_and_save(make_recorder(tmp_path))[0].stat().st_size
    recorder = make_recorder(tmp_path, megabytes=2.5 * size / 1e6)
    saved = [record_and_save(recorder)[0] for _ in range(4)]
    assert sorted(tmp_path.iterdir()) == [*saved[-2:], tmp_path / "mine.mcap"]


@pytest.mark.parametrize("megabytes", [1e-6, 0])
def test_a_single_file_may_not_exceed_the_size_limit(tmp_path, megabytes):
    outcomes = record_and_save(make_recorder(tmp_path, megabytes=megabytes))
    assert ["megabytes" in str(outcome) for outcome in outcomes] == [True] * bool(megabytes)
    assert not list(tmp_path.iterdir())


def test_a_failed_save_is_reported_and_the_next_is_tried(tmp_path):
    blocking_file = tmp_path / "directory"
    blocking_file.touch()
    recorder = make_recorder(blocking_file)
    assert f"can't save to {blocking_file}" in str(record_and_save(recorder)[0])
    blocking_file.unlink()
    assert isinstance(record_and_save(recorder)[0], Path)
