"""Reads the samples that a gate published, as stored in a black box. They need no alignment."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.profile import Profile
from ood_monitor.recordings.bags.bag import Bag
from ood_monitor.signals.arrivals import Arrivals, Dropout
from ood_monitor.signals.samples import RESTART_COLUMN, TIME_COLUMN, Samples, get_row_width

SAMPLES_TOPIC = "ood_monitor/samples"


@dataclass(frozen=True)
class BlackBoxCause:
    """The reason why a black box was saved, and its time in seconds since the first message."""

    time: float
    text: str


def with_arrivals(samples: Samples) -> tuple[Samples, Arrivals]:
    """Return `samples`, and arrivals that reproduce them: each one's command, then its state."""
    state_count, command_count = samples.state_count, samples.command_count
    channels = np.r_[state_count : state_count + command_count, :state_count]
    starts = np.r_[0, np.cumsum(np.tile([command_count, state_count], len(samples)))]
    values = np.hstack([samples.requested, samples.state]).ravel()
    return samples, Arrivals(
        samples.time.repeat(2), starts, np.tile(channels, len(samples)), values
    )


def find_samples_topic(bag: Bag) -> str | None:
    """Return the bag's topic of gate samples, or None. The bag must have been read already."""
    topics = sorted(
        topic for topic in bag.active_topics if f"/{topic}".endswith(f"/{SAMPLES_TOPIC}")
    )
    if len(topics) > 1:
        raise InputError(f"{bag.path} has the samples of several robots: {', '.join(topics)}")
    return topics[0] if topics else None


def read_recorded_samples(
    bag: Bag, profile: Profile
) -> Iterator[Samples | Dropout | Arrivals | BlackBoxCause]:
    """Yield the gate samples recorded in `bag`, their gaps and arrivals, then `BlackBoxCause`s.

    Times start at 0, and a sample after a skipped sequence number gets a restart flag. Raises
    `InputError` if there are no samples, or they don't match `profile`'s channels.
    """
    width = get_row_width(len(profile.state), len(profile.command))
    # Request one extra element, to detect rows that are too long.
    channels = [f"{find_samples_topic(bag)}/data/{index}" for index in range(width + 1)]
    previous: Samples | None = None
    for arrivals in bag.read_arrivals(channels):
        entry_counts = np.diff(arrivals.starts)
        if not np.isin(entry_counts, (0, width)).all() or not np.isfinite(arrivals.values).all():
            raise InputError(f"{bag.path} holds samples whose channels aren't this profile's")
        samples = Samples(arrivals.values.reshape(-1, width), len(profile.state))
        if not len(samples):
            continue
        if previous is None:
            origin = samples.time[0]
        samples.rows[:, TIME_COLUMN] -= origin
        previous_number = np.nan if previous is None else previous.number[-1]
        samples.rows[np.diff(samples.number, prepend=previous_number) != 1, RESTART_COLUMN] = 1
        for segment in samples.split_segments():
            if previous is not None and segment.restart[0]:
                start, end = float(previous.time[-1]), float(segment.time[0])
                if not 0 <= end - start <= 2 / profile.rate:
                    yield Dropout(start, end, "gap")
            yield from with_arrivals(segment)
            previous = segment
    if previous is None:
        raise InputError(f"{bag.path} holds no samples")
    for time, text in bag.read_strings(f"{str(find_samples_topic(bag)).rpartition('/')[0]}/cause"):
        yield BlackBoxCause(time, text)
