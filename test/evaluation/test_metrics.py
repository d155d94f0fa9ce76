import pytest

from ood_monitor.errors import InputError
from ood_monitor.evaluation.labels import LabeledFault
from ood_monitor.evaluation.metrics import evaluate_replay, pool_metrics
from ood_monitor.evaluation.replay import ReplayResult
from ood_monitor.protocol.alarm import Alarm
from ood_monitor.signals.arrivals import Dropout


def make_replay(*alarm_times, gaps=()):
    """Return the result of a 100 s recording with an alarm at each of `alarm_times`."""
    alarms = [
        Alarm(time, 0, "pedm", ("x",), "offset", time, "unknown", time) for time in alarm_times
    ]
    return ReplayResult("run", sample_count=1000, end_time=100.0, alarms=alarms, gaps=list(gaps))


def test_alarms_during_a_fault_detect_it_and_others_are_false():
    metrics = evaluate_replay(
        make_replay(5, 12, 14, 30), [LabeledFault(10, 20), LabeledFault(40, 50)]
    )
    assert metrics.delays == [2, None]
    assert (metrics.miss_count, metrics.false_alarm_count, metrics.healthy_seconds) == (1, 2, 80)
    assert metrics.false_alarms_per_hour == 90


def test_gaps_and_overlapping_faults_are_subtracted_from_healthy_time_once():
    replay = make_replay(gaps=[Dropout(15, 30, "gap")])
    assert (
        evaluate_replay(
            replay, [LabeledFault(10, 20), LabeledFault(12, 13), LabeledFault(90)]
        ).healthy_seconds
        == 70
    )


def test_an_alarm_at_the_onset_has_no_delay_despite_rounding():
    assert evaluate_replay(make_replay(0.3), [LabeledFault(0.1 + 0.2)]).delays == [0]


def test_no_healthy_time_gives_no_rate():
    assert evaluate_replay(make_replay(1), [LabeledFault(0)]).false_alarms_per_hour is None


def test_an_onset_after_the_end_is_rejected():
    with pytest.raises(InputError, match="seconds from the recording's start"):
        evaluate_replay(make_replay(), [LabeledFault(1.7e9)])


def test_pooling_weights_recordings_by_their_healthy_time():
    total = pool_metrics(
        [
            evaluate_replay(make_replay(1, 23), [LabeledFault(20)]),
            evaluate_replay(make_replay(), []),
        ]
    )
    assert str(total) == (
        "faults caught: 1 of 1, 0 missed; delay: 3.00 s; "
        "false alarms: 1 in 120.0 healthy s (30.0 per hour)"
    )
