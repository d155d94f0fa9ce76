"""Runs a recording through the monitor and the gate, a block at a time."""

import multiprocessing
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from ood_monitor.detection.monitor import Monitor
from ood_monitor.errors import InputError
from ood_monitor.evaluation.shadow import SampleSpans, ShadowRunner
from ood_monitor.evaluation.trace import PlotTrace
from ood_monitor.guard.clock import get_verdict_timeout
from ood_monitor.guard.events import Event
from ood_monitor.model import Model
from ood_monitor.protocol.alarm import Alarm, Assessment
from ood_monitor.recordings import BlackBoxCause, Damage, Dropout, StreamItem, stream_recording
from ood_monitor.signals.arrivals import Arrivals
from ood_monitor.signals.samples import Samples
from ood_monitor.utils.threads import map_with_prefetch


@dataclass
class ReplayResult:
    """What happened in one recording; with an `error`, only up to the point of failure.

    Times are seconds from the recording's start. `vetoed` and `limited` cover the samples whose
    command the gate would have changed.
    """

    recording: str
    sample_count: int = 0
    start_time: float = 0.0
    end_time: float = 0.0
    alarms: list[Alarm] = field(default_factory=list)
    warnings: list[Alarm] = field(default_factory=list)
    gaps: list[Dropout] = field(default_factory=list)
    vetoed: SampleSpans = field(default_factory=SampleSpans)
    limited: SampleSpans = field(default_factory=SampleSpans)
    damage: list[Damage] = field(default_factory=list)
    black_box_cause: BlackBoxCause | None = None
    trace: PlotTrace | None = None
    error: str | None = None

    @property
    def seconds_in_alarm(self) -> float:
        """The duration of the union of all alarms."""
        total_seconds, covered_until = 0.0, 0.0
        for alarm in self.alarms:
            total_seconds += max(alarm.end - max(alarm.time, covered_until), 0.0)
            covered_until = max(covered_until, alarm.end)
        return total_seconds


def replay_recording(model: Model, path: str | Path, traced: bool = False) -> ReplayResult:
    """Return what the monitor and gate would have done on the recording at `path`.

    With `traced`, the result also keeps the data that a report plots.
    """
    return replay_stream(model, str(path), stream_recording(path, model.profile), traced)


def replay_stream(
    model: Model, name: str, items: Iterable[StreamItem], traced: bool = False
) -> ReplayResult:
    """Return what the monitor and gate would have done on the stream `items`, labeled `name`.

    Each call uses a new monitor and gate. An exception while reading or scoring becomes the
    result's `error`. With `traced`, the result also keeps the data that a report plots.
    """
    monitor, shadow = Monitor(model, with_bands=traced), ShadowRunner(model)
    replay = ReplayResult(name, alarms=shadow.alarms, warnings=shadow.warnings)
    replay.vetoed, replay.limited = shadow.vetoed, shadow.limited
    if traced:
        replay.trace = PlotTrace(model.profile)
    # Worker processes share one terminal, where their progress bars would overwrite each other.
    disable_progress = True if multiprocessing.parent_process() else None

    def assess_item(item: StreamItem) -> Assessment | None:
        """Advance the monitor and return its assessment; None unless `item` has samples."""
        return monitor.assess(item) if isinstance(item, Samples) and len(item) else None

    try:
        with tqdm(
            desc=Path(name).name, unit=" samples", disable=disable_progress, leave=False, delay=2
        ) as progress_bar:
            for item, assessment in map_with_prefetch(assess_item, items):
                _dispatch_item(item, assessment, replay, shadow)
                progress_bar.update(replay.sample_count - progress_bar.n)
    except InputError as error:
        replay.error = str(error)
    except Exception as error:  # One recording's failure must not abort the others.
        replay.error = f"{name}: {type(error).__name__}: {error}".partition("\n")[0]
    shadow.finish_episodes()
    if replay.black_box_cause:
        _add_black_box_cause(replay, replay.black_box_cause, get_verdict_timeout(model.profile))
    if not replay.sample_count and not replay.error:
        replay.error = f"{name} gives no samples: its channels are never all fresh at once"
    if replay.trace:
        replay.trace.finish_excerpts()
    return replay


def _dispatch_item(
    item: StreamItem, assessment: Assessment | None, replay: ReplayResult, shadow: ShadowRunner
) -> None:
    """Play Arrivals through `shadow`, or record a Dropout, Damage or BlackBoxCause in `replay`.

    For Samples, queue their `assessment` in `shadow` and add them to `replay`'s totals and trace.
    Samples are ignored if `assessment` is None. A Dropout also extends `replay.end_time`.
    """
    if isinstance(item, Arrivals):
        shadow.play_arrivals(item)
    elif isinstance(item, Dropout):
        replay.gaps.append(item)
        replay.end_time = max(replay.end_time, item.end)
    elif isinstance(item, Damage):
        replay.damage.append(item)
    elif isinstance(item, BlackBoxCause):
        replay.black_box_cause = item
    elif assessment is not None:
        _record_samples(item, assessment, replay, shadow)


def _record_samples(
    samples: Samples, assessment: Assessment, replay: ReplayResult, shadow: ShadowRunner
) -> None:
    """Queue a block's assessment in `shadow`, and add the block to `replay`'s totals and trace."""
    shadow.queue_assessment(samples, assessment)
    if not replay.sample_count:
        replay.start_time = float(samples.time[0])
    replay.sample_count += len(samples)
    replay.end_time = max(replay.end_time, float(samples.time.max()))
    if replay.trace:
        replay.trace.add_block(samples, assessment)


def _add_black_box_cause(replay: ReplayResult, cause: BlackBoxCause, tolerance: float) -> None:
    """Add the event that made the gate save a black box to `replay`'s alarms or warnings.

    It is skipped if the replay reproduced one within `tolerance` seconds. Samples alone can't
    reproduce some events, such as a dead monitor or an invalid command.
    """
    target = replay.warnings if cause.text.startswith(Event.WARNING.value) else replay.alarms
    candidates, time = target + replay.alarms, cause.time
    if not any(alarm.time - tolerance <= time <= alarm.end + tolerance for alarm in candidates):
        target.append(
            Alarm(time, replay.sample_count, "black box", (), cause.text, time, "unknown", time)
        )
        target.sort(key=lambda alarm: alarm.time)
