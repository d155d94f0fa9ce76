import numpy as np
from support.gate import PERIOD, make_profile

from ood_monitor.detection.scorer import Scorer, build_verdict, summarize_samples
from ood_monitor.guard.monitoring.verdict_watchdog import VerdictWatchdog
from ood_monitor.protocol.alarm import Alarm, Assessment
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import Samples

RUN = Samples.from_arrays(np.arange(10) * PERIOD, np.zeros((10, 1)))


class ScriptedMonitor:
    """Warns at sample 1, alarms at sample 2 and raises at sample 6."""

    def __init__(self):
        self.reset_count, self.restart_flags = 0, []

    def reset(self):
        self.reset_count += 1

    def assess(self, samples):
        if 6 in samples.number:
            raise ZeroDivisionError("oh")
        self.restart_flags += samples.restart.tolist()
        alarm = Alarm(0.04, 2, "pedm", ("p",), "offset", 0, "sensory", 0.04)
        alarms = [alarm] * (2 in samples.number)
        warning = Alarm(0.02, 1, "gain", ("q",), "noisier", 0, "unknown", 0.02)
        standing, scores = samples.number[:, None] >= [1, 2], samples.rows[:, :2] / 2
        return Assessment(scores, alarms, standing, [warning] * (1 in samples.number))


def test_every_later_verdict_repeats_the_alarm_until_the_epoch_changes():
    monitor = ScriptedMonitor()
    scorer = Scorer(monitor, "digest")
    verdicts = [
        scorer.score(RUN[index : index + 1], epoch=7 + (index == 4))[0] for index in range(5)
    ]
    assert [verdict.alarm_sample for verdict in verdicts] == [-1, -1, 2, 2, -1]
    assert verdicts[3][:4] == ("digest", 7, 3, 1.5)
    assert (verdicts[3].channels, verdicts[3].origin) == (("p",), "sensory")
    assert verdicts[3].alarm == "p: offset (pedm)"
    assert [verdict.standing for verdict in verdicts] == [False, False, True, True, True]
    assert [verdict.warning_sample for verdict in verdicts] == [-1, 1, 1, 1, -1]
    assert [verdict.warned for verdict in verdicts] == [False, True, True, True, True]
    assert (verdicts[3].suspects, verdicts[3].warning) == (("q",), "q: noisier (gain)")
    assert Verdict.decode(verdicts[3].encode()) == verdicts[3]
    assert monitor.reset_count == 2


def test_lost_samples_and_a_restarted_monitor_restart_windows():
    monitor = ScriptedMonitor()
    scorer = Scorer(monitor, "digest")
    for block in RUN[1:3], RUN[3:4], RUN[5:6]:
        scorer.score(block, 0)
    assert monitor.restart_flags == [True, False, False, True]
    assert RUN.restart.sum() == 1


def test_an_exception_is_repeated_until_the_epoch_changes():
    scorer = Scorer(ScriptedMonitor(), "digest")
    for sample in 6, 7:
        verdict, assessment = scorer.score(RUN[sample : sample + 1], 0)
        assert (verdict.sample, verdict.error, assessment) == (
            sample,
            "ZeroDivisionError: oh",
            None,
        )
    assert scorer.score(RUN[8:], 1)[0].error == ""


def test_unanswered_samples_take_bounded_memory_and_stay_late():
    watchdog = VerdictWatchdog(make_profile())
    for sample in range(5000):
        watchdog.record_sample(sample, sample * PERIOD)
    assert len(watchdog._unanswered) < 50
    watchdog.record_verdict(Verdict("", watchdog.epoch, 4000))
    assert watchdog.is_late(5000 * PERIOD)


def test_only_the_first_sample_of_an_epoch_restarts_windows():
    for first in 0, 2:
        monitor = ScriptedMonitor()
        scorer = Scorer(monitor, "digest")
        for sample in first, first + 1:
            scorer.score(RUN[sample : sample + 1], 1)
        assert (monitor.restart_flags, monitor.reset_count) == ([True, False], 1)


def test_summaries_of_a_block_give_the_same_verdicts_as_scoring_sample_by_sample():
    block, scorer = RUN[:6], Scorer(ScriptedMonitor(), "digest")
    summaries = list(summarize_samples(block, ScriptedMonitor().assess(block)))
    assert len(summaries) == len(block)
    verdict = Verdict("digest", epoch=-1, sample=-1)
    for index, summary in enumerate(summaries):
        verdict = build_verdict(verdict, 7, index, summary)
        assert verdict == scorer.score(RUN[index : index + 1], 7)[0]
