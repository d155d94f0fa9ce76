"""Reads a recording as the samples that a live gate would have produced from it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import find_source_topic
from ood_monitor.recordings.bags.bag import Bag
from ood_monitor.recordings.bags.definitions import Definitions
from ood_monitor.recordings.bags.records import Damage
from ood_monitor.recordings.opening import Recording, open_recording, read_from_start
from ood_monitor.recordings.sample_stream import (
    BlackBoxCause,
    find_samples_topic,
    read_recorded_samples,
)
from ood_monitor.signals.aligner import Aligner
from ood_monitor.signals.arrivals import Arrivals, Dropout
from ood_monitor.signals.samples import Samples, get_row_width
from ood_monitor.signals.sources import is_stopped_by_silence

log = logging.getLogger(__name__)

# Recordings separated by a longer gap belong to different days.
MIN_DAY_GAP_SECONDS = 6 * 3600
# The year 2001. Smaller times are relative to a boot or to the start of a run.
MIN_UNIX_SECONDS = 1e9
# A recording is too slow below this fraction of the profile's rate, which leaves room for message
# loss. Fewer time steps than the count give no reliable estimate.
MIN_RATE_FRACTION = 0.6
MIN_RATE_STEP_COUNT = 20

StreamItem = Samples | Dropout | Arrivals | BlackBoxCause | Damage


def stream_recording(path: Path | str, profile: Profile) -> Iterator[StreamItem]:
    """Yield a recording's samples and dropouts, each block followed by its source arrivals.

    Damage reports and black box causes are yielded too. Times are in seconds since the recording's
    start. Logs a warning if the sample rate is far below the profile's.
    """
    rate_estimator = _RateEstimator()
    for item in _stream_items(Path(path), profile):
        if isinstance(item, Samples):
            rate_estimator.add_samples(item)
        yield item
    if message := rate_estimator.check_rate(path, profile.rate):
        log.warning("%s", message)


def stream_samples(path: Path | str, profile: Profile) -> Iterator[Samples | Dropout]:
    """Yield only the sample blocks and dropouts of `stream_recording`."""
    return (item for item in stream_recording(path, profile) if isinstance(item, Samples | Dropout))


def read_first_samples(path: Path, profile: Profile, sample_count: int) -> Iterator[Samples]:
    """Yield sample blocks from a recording's start, until they total `sample_count` or more."""
    for item in _stream_items(path, profile):
        if isinstance(item, Samples):
            yield item
            if (sample_count := sample_count - len(item)) <= 0:
                return


def read_samples(path: Path | str, profile: Profile) -> Samples:
    """Return all of a recording's samples.

    Training uses this, so a sample rate far below the profile's raises `InputError`.
    """
    # A bytearray grows in place, whereas concatenating the blocks would double peak memory.
    buffer = bytearray()
    for item in _stream_items(Path(path), profile):
        if isinstance(item, Samples):
            buffer += item.rows.tobytes()
    width = get_row_width(len(profile.state), len(profile.command))
    samples = Samples(np.frombuffer(buffer).reshape(-1, width), len(profile.state))
    rate_estimator = _RateEstimator()
    rate_estimator.add_samples(samples)
    if message := rate_estimator.check_rate(path, profile.rate):
        raise InputError(message)
    return samples


def get_recording_days(paths: Sequence[Path], profile: Profile) -> list[int | None]:
    """Return each recording's day as a group index, or None if its times are not Unix times.

    A new day begins where consecutive start times differ by more than `MIN_DAY_GAP_SECONDS`.
    """
    start_times = []
    for path in paths:
        with _open_for_profile(path, profile) as recording:
            times = next(recording.read_arrivals(list(profile.state)[:1])).times
            start_times.append(float(np.median(times)) + recording.time_origin)
    sorted_times = np.sort(start_times)
    # Midnight depends on the time zone, so days are separated by long gaps instead.
    day_starts = sorted_times[1:][np.diff(sorted_times) > MIN_DAY_GAP_SECONDS]
    return [
        int(np.sum(start >= day_starts)) if start > MIN_UNIX_SECONDS else None
        for start in start_times
    ]


def _open_for_profile(path: Path, profile: Profile) -> AbstractContextManager[Recording]:
    """Open a recording with the profile's message definitions and rate."""
    profile_definitions = {
        topic.type: topic.definition for topic in profile.topics.values() if topic.definition
    }
    return open_recording(path, Definitions(profile_definitions=profile_definitions), profile.rate)


def _stream_items(path: Path, profile: Profile) -> Iterator[StreamItem]:
    """Yield the recording's samples, dropouts, arrivals, damage reports and black box causes.

    A bag that aligns to no samples falls back on its recorded gate samples. Raises `InputError` if
    a required channel has no data, or there are no samples.
    """
    with _open_for_profile(path, profile) as recording:
        if isinstance(recording, Bag):
            topics = {find_source_topic(name, profile.topics) for name in profile.command}
            types = ((topic, profile.topics[topic].type) for topic in topics if topic)
            recording.expected_types = {topic: name for topic, name in types if name}
        aligner, has_samples = Aligner(profile), False
        for arrivals in read_from_start(recording, [*profile.state, *profile.command]):
            for item in aligner.process_arrivals(arrivals):
                has_samples = True
                yield item
            if len(arrivals.values) or has_samples:
                yield arrivals
        if isinstance(recording, Bag):
            yield from recording.damage
            if not has_samples and find_samples_topic(recording):
                yield from read_recorded_samples(recording, profile)
                return
        for channel in aligner.get_missing_channels():
            may_be_idle = channel in profile.command and is_stopped_by_silence(profile)
            if not (may_be_idle and recording.is_source_idle(channel)):
                raise InputError(recording.explain_missing_channel(channel))
        if not has_samples:
            non_finite_channels = aligner.get_channel_faults(np.inf).get("non-finite")
            if non_finite_channels:
                raise InputError(
                    f"{path} gives no samples: {non_finite_channels[0]!r} is not finite"
                )
            raise InputError(f"{path} gives no samples: its state is never all fresh at once")
        yield from aligner.flush_dropout()


class _RateEstimator:
    """Detects a sample rate far below the profile's, which would bias every prediction."""

    def __init__(self) -> None:
        self._step_count, self._total_seconds = 0, 0.0

    def add_samples(self, samples: Samples) -> None:
        """Add the intervals between `samples` to the count and total, except across a restart."""
        steps = np.diff(samples.time)[~samples.restart[1:]]
        self._step_count += len(steps)
        self._total_seconds += float(steps.sum())

    def check_rate(self, path: Path | str, rate: float) -> str | None:
        """Return an error message if the measured rate is below `MIN_RATE_FRACTION * rate` Hz.

        Returns None otherwise, and with fewer than `MIN_RATE_STEP_COUNT` sample intervals.
        """
        if (
            not MIN_RATE_STEP_COUNT
            <= self._step_count
            < MIN_RATE_FRACTION * rate * self._total_seconds
        ):
            return None
        measured_rate = self._step_count / self._total_seconds
        return f"{path} has state at {measured_rate:.3g} Hz, too slow for the profile's {rate:g} Hz"
