"""The gate's watchdog on the monitor, which must answer each sample within a timeout."""

import secrets
from collections import deque

from ood_monitor.guard.clock import get_verdict_timeout
from ood_monitor.profile import Profile
from ood_monitor.protocol.verdict import Verdict


class VerdictWatchdog:
    """Tracks unanswered samples. Only those can be late, so a paused simulation is no fault.

    `epoch` is sent with each sample and echoed in its verdict; the gate increments it at a reset.
    """

    def __init__(self, profile: Profile) -> None:
        self.timeout = get_verdict_timeout(profile)
        # Random, so that no verdict meant for an earlier gate counts.
        self.epoch = self._first_epoch = secrets.randbits(47)
        self.has_verdict = False
        self._last_sample_number = -1
        # The monitor was last known to be healthy a period before the first unanswered sample.
        self._max_latency = self.timeout - 1 / profile.rate
        # The number and the deadline of each sample, oldest first.
        self._unanswered: deque[tuple[int, float]] = deque()

    def record_sample(self, sample_number: int, time: float) -> None:
        """Start the timeout of a sample that was sent to the monitor at `time`, in seconds."""
        self._last_sample_number = sample_number
        unanswered = self._unanswered
        unanswered.append((sample_number, time + self._max_latency))
        # One overdue sample is enough for `is_late`. Dropping the rest bounds the queue.
        while len(unanswered) > 1 and unanswered[1][1] < time:
            unanswered.popleft()

    def record_verdict(self, verdict: Verdict) -> bool:
        """Mark the samples that `verdict` answers. Return whether it is from the current epoch.

        A verdict for another gate, or for a sample that was never sent, is ignored.
        """
        if (
            self._first_epoch <= verdict.epoch <= self.epoch
            and verdict.sample <= self._last_sample_number
        ):
            self.has_verdict = True
            while self._unanswered and self._unanswered[0][0] <= verdict.sample:
                self._unanswered.popleft()
            return verdict.epoch == self.epoch
        return False

    def is_late(self, time: float) -> bool:
        """Return whether an unanswered sample is past its deadline at `time`, in seconds."""
        return bool(self._unanswered) and time > self._unanswered[0][1]
