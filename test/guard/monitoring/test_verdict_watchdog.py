from support.gate import make_profile

from ood_monitor.guard.monitoring.verdict_watchdog import VerdictWatchdog
from ood_monitor.protocol.verdict import Verdict


def test_verdict_deadline_is_the_timeout_less_one_period_after_its_sample():
    watchdog = VerdictWatchdog(make_profile().model_copy(update={"rate": 8}))
    assert not watchdog.record_verdict(Verdict("", watchdog.epoch, 0))
    watchdog.record_sample(0, 10)
    assert [watchdog.is_late(time) for time in (10.625, 10.63)] == [False, True]


def test_a_verdict_answers_its_own_sample_and_no_later_one():
    watchdog = VerdictWatchdog(make_profile())
    assert watchdog.has_verdict is False
    watchdog.record_sample(100, 10)
    watchdog.record_sample(101, 10.1)
    assert watchdog.record_verdict(Verdict("", watchdog.epoch, 100))
    assert watchdog.is_late(99)
    watchdog.record_verdict(Verdict("", watchdog.epoch, 101))
    assert not watchdog.is_late(99)
