"""Turns the monitor's assessments into verdicts for the gate."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ood_monitor.errors import describe_exception
from ood_monitor.protocol.alarm import Alarm, Assessment
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import RESTART_COLUMN, Samples


class SampleAssessor(Protocol):
    """The part of `Monitor` that a `Scorer` uses."""

    def assess(self, samples: Samples) -> Assessment:
        """Return the scores, warnings and alarms for the next block of samples."""

    def reset(self) -> None:
        """Clear all statistics, and any active warning or alarm."""


class AssessmentSummary(NamedTuple):
    """What one verdict reports about one or more consecutive samples.

    `score` is their maximum, the flags describe the last sample, and `new_warning` and `new_alarm`
    are the latest that began among them.
    """

    score: float
    is_warning_active: bool
    is_alarm_active: bool
    new_warning: Alarm | None
    new_alarm: Alarm | None


def summarize_block(assessment: Assessment) -> AssessmentSummary:
    """Return one summary of all the samples in `assessment`."""
    is_warning_active, is_alarm_active = assessment.standing[-1].tolist()
    return AssessmentSummary(
        float(assessment.scores.max()),
        is_warning_active,
        is_alarm_active,
        assessment.warnings[-1] if assessment.warnings else None,
        assessment.alarms[-1] if assessment.alarms else None,
    )


def summarize_samples(samples: Samples, assessment: Assessment) -> Iterator[AssessmentSummary]:
    """Return a summary for each of `samples`, as if it had been assessed in a block of its own."""
    sample_numbers = samples.number.tolist()
    warnings_by_sample = {warning.sample: warning for warning in assessment.warnings}
    alarms_by_sample = {alarm.sample: alarm for alarm in assessment.alarms}
    rows = zip(
        assessment.scores.max(axis=1).tolist(),
        *assessment.standing.T.tolist(),
        map(warnings_by_sample.get, sample_numbers),
        map(alarms_by_sample.get, sample_numbers),
        strict=True,
    )
    return map(AssessmentSummary._make, rows)


def build_verdict(
    previous: Verdict, epoch: int, sample_number: int, summary: AssessmentSummary | None
) -> Verdict:
    """Return the verdict that follows `previous`, for the samples up to `sample_number`.

    The score, the flags and any new warning or alarm come from `summary`, unless it is None. All
    other fields but `epoch` and `sample` are copied from `previous`.
    """
    if summary is None:
        return previous._replace(epoch=epoch, sample=sample_number)
    verdict = previous._replace(
        epoch=epoch,
        sample=sample_number,
        score=summary.score,
        warned=summary.is_warning_active,
        standing=summary.is_alarm_active,
    )
    if summary.new_warning:
        verdict = verdict.with_warning(summary.new_warning)
    if summary.new_alarm:
        verdict = verdict.with_alarm(summary.new_alarm)
    return verdict


class Scorer:
    """Runs `monitor` on the gate's samples, and resets it whenever the gate's epoch changes."""

    def __init__(self, monitor: SampleAssessor, model_digest: str) -> None:
        self._monitor = monitor
        self._verdict = Verdict(model_digest, epoch=-1, sample=-1)

    def score(self, samples: Samples, epoch: int) -> tuple[Verdict, Assessment | None]:
        """Run the monitor on `samples`, and return the verdict and the monitor's assessment.

        A new `epoch` first resets the monitor. If the monitor raises an exception, then for the
        rest of the epoch the verdict carries the error and the assessment is None.
        """
        last_sample_number = int(samples.number[-1])
        try:
            if epoch != self._verdict.epoch:
                self._verdict = Verdict(self._verdict.model, epoch, sample=-1)
                self._monitor.reset()
            if not self._verdict.error:
                assessment = self._monitor.assess(self._mark_restart_after_gap(samples))
                summary = summarize_block(assessment)
                self._verdict = build_verdict(self._verdict, epoch, last_sample_number, summary)
                return self._verdict, assessment
        except Exception as error:
            self._verdict = self._verdict._replace(error=describe_exception(error))
        self._verdict = build_verdict(self._verdict, epoch, last_sample_number, None)
        return self._verdict, None

    def _mark_restart_after_gap(self, samples: Samples) -> Samples:
        """Return `samples`, with a restart on the first unless it follows the last one scored.

        Otherwise the monitor would take lost samples for a jump in the robot's state.
        """
        if self._verdict.sample >= 0 and samples.number[0] == self._verdict.sample + 1:
            return samples
        samples = Samples(samples.rows.copy(), samples.state_count)
        samples.rows[0, RESTART_COLUMN] = 1
        return samples
