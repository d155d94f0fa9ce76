"""Tracks one publisher's header stamps relative to its messages' arrival times."""

import math

# The maximum drift between two healthy clocks, in seconds per second: 4 times NTP's slew rate.
MAX_CLOCK_DRIFT = 2e-3


class StampClock:
    """Detects frozen stamps and delayed messages, without needing synchronized clocks.

    `lag` is arrival time minus stamp for the least delayed messages, in seconds, including the
    offset between the clocks. It is NaN until the stamps have advanced.
    """

    def __init__(self, timeout: float) -> None:
        self.lag = math.nan
        self._timeout = timeout
        self._newest_stamp = self._last_arrival_time = math.nan
        self._last_advance_time = math.inf

    def record_stamp(self, stamp: float, now: float) -> tuple[float, float]:
        """Record a message's header `stamp` and arrival time `now`, and update the `lag` estimate.

        Returns (seconds since the stamps last advanced, `now - stamp - lag`). Both are 0 until the
        stamps first advance.
        """
        # A stamp older than reordering can explain means that the sender's clock was set back.
        clock_was_reset = stamp < self._newest_stamp - self._timeout
        if clock_was_reset or stamp > self._newest_stamp:
            self._last_advance_time = now
            self._newest_stamp = stamp
        elif self._last_advance_time == math.inf:
            self._newest_stamp = stamp
            return 0.0, 0.0
        max_lag = self.lag + MAX_CLOCK_DRIFT * (now - self._last_arrival_time)
        self.lag = max_lag if max_lag < now - stamp and not clock_was_reset else now - stamp
        self._last_arrival_time = now
        return now - self._last_advance_time, now - stamp - self.lag

    def reset_lag(self, jump_seconds: float) -> None:
        """Set `lag` to NaN after a local clock jump, so that the next message re-estimates it.

        The time at which stamps last advanced is shifted by `jump_seconds`, so a freeze persists.
        """
        self.lag = math.nan
        self._last_advance_time += jump_seconds
