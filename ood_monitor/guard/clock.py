"""The gate's clock, derived from a ROS clock that may pause or jump and from a steady clock."""

import math

from ood_monitor.profile import Profile
from ood_monitor.signals.sources import get_topic_settings

# The default verdict timeout is the longer of these, so that a loaded computer does not trip it.
MIN_VERDICT_TIMEOUT_SECONDS = 0.75
VERDICT_TIMEOUT_PERIOD_COUNT = 5
# Each jump restarts the detectors. With this many in succession, each within the interval of the
# previous one, they would detect nothing.
ERRATIC_JUMP_COUNT = 5
ERRATIC_JUMP_INTERVAL_SECONDS = 2.0
# After this long without an input, the monitor or a driver may have stopped the robot.
MAX_INPUT_GAP_SECONDS = 0.4
# One corrupt timestamp must not make `time` too large to resolve a period.
MAX_STEP_SECONDS = 1e6
# The ROS clock counts as paused after this long without advancing, or the verdict timeout.
MIN_PAUSE_SECONDS = 1.0


def get_verdict_timeout(profile: Profile) -> float:
    """Return the seconds within which the monitor must answer: the profile's, or the default."""
    default = max(MIN_VERDICT_TIMEOUT_SECONDS, VERDICT_TIMEOUT_PERIOD_COUNT / profile.rate)
    return profile.guard.verdict_timeout or default


class FaultyClockError(Exception):
    """The time given to the gate is unusable, for the reason in the message."""


class Clock:
    """The gate's time bases, all in seconds.

    `time` follows the ROS clock without its jumps, and the steady clock while that is paused.
    `now` is the latest ROS time, ignoring small steps back, so that callers whose times differ
    slightly cause no jump. `steady_time` is the same for the steady clock.
    `running_time` is steady time as of the latest tick, less the gate's own stalls, during which
    the monitor received no samples to answer. `stalled_at` is the `time` at which the latest long
    gap between inputs began.
    """

    def __init__(self, profile: Profile) -> None:
        self.now = self.steady_time = math.nan
        self.time = self.running_time = 0.0
        self.is_paused = False
        self.stalled_at = -math.inf
        self._period = 1 / profile.rate
        self._max_input_gap = max(MAX_INPUT_GAP_SECONDS, 2 * self._period)
        timeouts = [get_topic_settings(profile, name).timeout for name in profile.state]
        self._jump_tolerance = min(timeouts) / 2
        self._max_tick_duration = get_verdict_timeout(profile) / 3
        self._pause_threshold = max(MIN_PAUSE_SECONDS, get_verdict_timeout(profile))
        self._running_time_at_last_step = self._seconds_since_tick = 0.0
        self._jump_count, self._last_jump_time = 0, -math.inf

    @property
    def is_erratic(self) -> bool:
        """Whether the ROS clock's latest series of rapid jumps has reached ERRATIC_JUMP_COUNT."""
        return self._jump_count >= ERRATIC_JUMP_COUNT

    def continue_from(self, predecessor: "Clock") -> None:
        """Copy `now` and `steady_time` from `predecessor`, the clock of a replaced gate."""
        self.now, self.steady_time = predecessor.now, predecessor.steady_time

    def advance(self, ros_time: float, steady_time: float) -> float:
        """Advance to the times of a new input. Return the ROS clock's jump in seconds, normally 0.

        Raises FaultyClockError if either time is not finite.
        """
        if not math.isfinite(ros_time + steady_time):
            # Time still advances, so that a ramp ends in a stop.
            self.time += self._period
            raise FaultyClockError(f"the time is {ros_time + steady_time}")
        ros_step, steady_step = ros_time - self.now, steady_time - self.steady_time
        if steady_step > 0:
            self._seconds_since_tick += steady_step
            if steady_step > self._max_input_gap:
                self.stalled_at = self.time
                if steady_step > MAX_STEP_SECONDS:
                    ros_step = min(ros_step, MAX_STEP_SECONDS)
        elif steady_step > -self._jump_tolerance:
            steady_time, steady_step = self.steady_time, 0.0
        self.steady_time = steady_time
        if -self._jump_tolerance < ros_step <= 0:
            if self.is_paused:
                self.time += max(steady_step, 0.0)
            return 0.0
        self.now, self.is_paused = ros_time, False
        self._running_time_at_last_step = self.running_time
        if 0 < ros_step <= steady_step + self._jump_tolerance:
            self.time += ros_step
            return 0.0
        if math.isnan(ros_step):  # the first input
            return 0.0
        is_rapid = self.time < self._last_jump_time + ERRATIC_JUMP_INTERVAL_SECONDS
        self._jump_count = self._jump_count + 1 if is_rapid else 1
        self._last_jump_time = self.time
        # A jump counts as one period, so timeouts expire even if the clock does nothing but jump.
        self.time += self._period
        return ros_step - self._period

    def handle_tick(self) -> None:
        """Update `running_time` and `is_paused`. Call it after `advance`, on each timer tick."""
        self.running_time += min(self._seconds_since_tick, self._max_tick_duration)
        self._seconds_since_tick = 0.0
        self.is_paused = self.running_time - self._running_time_at_last_step > self._pause_threshold
