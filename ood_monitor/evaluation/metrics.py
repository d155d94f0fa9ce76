"""Computes detection delays, misses and false alarms from labeled faults."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ood_monitor.errors import InputError
from ood_monitor.evaluation.labels import LabeledFault
from ood_monitor.evaluation.replay import ReplayResult

# Absorbs the rounding between a label's decimal time and a sample's floating-point time.
TIME_TOLERANCE_SECONDS = 1e-6


@dataclass(frozen=True)
class DetectionMetrics:
    """Detection results for one or more recordings.

    `delays` has, for each of `faults`, the seconds to its first alarm, or None if it was missed.
    """

    faults: list[LabeledFault]
    delays: list[float | None]
    false_alarm_count: int
    healthy_seconds: float

    @property
    def miss_count(self) -> int:
        """The number of faults with no alarm."""
        return self.delays.count(None)

    @property
    def false_alarms_per_hour(self) -> float | None:
        """The false-alarm rate over healthy time, or None if there was no healthy time."""
        return (
            self.false_alarm_count * 3600 / self.healthy_seconds if self.healthy_seconds else None
        )

    def __str__(self) -> str:
        """Return one line with the faults detected, the median delay and the false alarms."""
        clauses = []
        detected_delays = [delay for delay in self.delays if delay is not None]
        if self.faults:
            clauses.append(
                f"faults caught: {len(detected_delays)} of {len(self.faults)}, "
                f"{self.miss_count} missed"
            )
        if detected_delays:
            prefix = "median " if len(detected_delays) > 1 else ""
            clauses.append(f"{prefix}delay: {statistics.median(detected_delays):.2f} s")
        clauses.append(
            f"false alarms: {self.false_alarm_count} in {self.healthy_seconds:.1f} healthy s"
        )
        if self.false_alarms_per_hour is not None:
            clauses[-1] += f" ({self.false_alarms_per_hour:,.1f} per hour)"
        return "; ".join(clauses)


def evaluate_replay(replay: ReplayResult, faults: list[LabeledFault]) -> DetectionMetrics:
    """Return `replay`'s metrics: an alarm during a fault detects it, and any other is false.

    Raises InputError if a fault's onset is after the recording's end.
    """
    for fault in faults:
        if fault.onset > replay.end_time + TIME_TOLERANCE_SECONDS:
            raise InputError(
                f"{replay.recording} ends at {replay.end_time:g} s, before its labelled onset at "
                f"{fault.onset:g}: labels are in seconds from the recording's start"
            )
    alarm_times = [alarm.time for alarm in replay.alarms]
    delays: list[float | None] = []
    true_alarm_times: set[float] = set()
    for fault in faults:
        start, end = fault.onset - TIME_TOLERANCE_SECONDS, fault.end + TIME_TOLERANCE_SECONDS
        times = [time for time in alarm_times if start <= time <= end]
        delays.append(max(min(times) - fault.onset, 0.0) if times else None)
        true_alarm_times.update(times)
    false_alarm_count = sum(time not in true_alarm_times for time in alarm_times)
    excluded_spans = [*faults, *((gap.time, gap.end) for gap in replay.gaps)]
    healthy_seconds = _measure_uncovered_seconds(excluded_spans, replay.start_time, replay.end_time)
    return DetectionMetrics(faults, delays, false_alarm_count, healthy_seconds)


def pool_metrics(all_metrics: Sequence[DetectionMetrics]) -> DetectionMetrics:
    """Return the combined metrics of several recordings."""
    return DetectionMetrics(
        [fault for metrics in all_metrics for fault in metrics.faults],
        [delay for metrics in all_metrics for delay in metrics.delays],
        sum(metrics.false_alarm_count for metrics in all_metrics),
        sum(metrics.healthy_seconds for metrics in all_metrics),
    )


def _measure_uncovered_seconds(
    spans: Iterable[tuple[float, float]], start: float, end: float
) -> float:
    """Return how many seconds between `start` and `end` lie in none of `spans`."""
    seconds, covered_until = 0.0, start
    for span_start, span_end in sorted(spans):
        seconds += max(min(span_start, end) - covered_until, 0.0)
        covered_until = max(covered_until, span_end)
    return seconds + max(end - covered_until, 0.0)
