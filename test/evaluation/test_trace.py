import pickle

import numpy as np
import pytest

from ood_monitor.evaluation.trace import PlotTrace
from ood_monitor.profile import Profile
from ood_monitor.protocol.alarm import PREDICTION_BASES, Alarm, Assessment
from ood_monitor.signals.samples import Samples

PROFILE = Profile(rate=10, state={"x": {}, "y": {}})


def build_trace(time, alarm_rows, block_size):
    """Return a trace where `y` is the time and is predicted 1 higher; each alarm scores 5."""
    samples = Samples.from_arrays(time, np.column_stack([-time, time]))
    trace = PlotTrace(PROFILE)
    for start in range(0, len(time), block_size):
        block = samples[start : start + block_size]
        is_alarm = np.isin(block.number, alarm_rows)
        alarms = [
            Alarm(
                alarm_time,
                0,
                "only",
                ("y",),
                "offset",
                alarm_time,
                "unknown",
                alarm_time,
                basis=PREDICTION_BASES[0],
            )
            for alarm_time in block.time[is_alarm]
        ]
        bands = block.state[:, None] + np.arange(1 + 2 * len(PREDICTION_BASES))[:, None]
        trace.add_block(block, Assessment(5.0 * is_alarm[:, None], alarms, is_alarm, [], bands))
    trace.finish_excerpts()
    return trace


@pytest.mark.parametrize("block_size", [1, 33, 1000])
def test_excerpts_surround_each_alarm_whatever_the_block_size(block_size):
    excerpts = build_trace(np.arange(500) / 10, [3, 200, 499], block_size).excerpts
    assert [(excerpt.time[0], excerpt.time[-1]) for excerpt in excerpts] == [
        (0, 2.3),
        (12, 22),
        (41.9, 49.9),
    ]
    for excerpt in excerpts:
        np.testing.assert_array_equal(excerpt.measured, excerpt.time)
        np.testing.assert_array_equal(excerpt.expected, excerpt.time + 1)


def test_a_long_recording_keeps_its_peak_without_using_more_memory():
    short, long = (build_trace(np.arange(count) / 10, [777], 4096) for count in (1000, 300_000))
    assert np.flatnonzero(long.peak_scores == 5).tolist() == [int(77.7 / long.bin_seconds)]
    assert len(pickle.dumps(long)) < 1.01 * len(pickle.dumps(short))


def test_a_clock_jump_of_years_leaves_empty_bins_and_truncates_the_excerpt():
    trace = build_trace(np.concatenate([np.arange(50) / 10, 1e8 + np.arange(50) / 10]), [60], 100)
    assert np.isfinite(trace.peak_scores).sum() == 2
    assert trace.excerpts[0].time[0] == 1e8
