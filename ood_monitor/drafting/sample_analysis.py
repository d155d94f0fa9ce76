"""Compares channels with each other, on time-aligned samples from the start of the recordings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from ood_monitor.drafting.command_identification import MAX_TRACKING_ERROR
from ood_monitor.drafting.inventory import ChannelInventory
from ood_monitor.errors import InputError
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import ChannelKind, CommandChannel, StateChannel, TopicSettings
from ood_monitor.recordings.reading import read_first_samples
from ood_monitor.signals.samples import FloatArray, Samples

# These bound the time and memory that reading takes, however many recordings there are.
MAX_RECORDING_COUNT = 8
MAX_SAMPLE_COUNT = 40_000
# The delays that are tried between a possible command and the state that follows it.
LAG_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8)
# Message types that are used both for commands and for measurements.
_GENERIC_TYPE_PATTERN = re.compile(r"/(Twist|Float32|Float64)")


def read_preview_samples(
    recordings: Sequence[Path],
    rate: float,
    state: Mapping[str, ChannelKind],
    command: Sequence[str],
    topics: Mapping[str, TopicSettings],
) -> tuple[Profile, Samples] | None:
    """Return a provisional profile, and the first samples of some `recordings` read with it.

    Returns None if they can't be read; `train` reports the cause later.
    """
    paths = recordings[:: len(recordings) // MAX_RECORDING_COUNT + 1]
    try:
        profile = Profile(
            rate=rate,
            state={name: StateChannel(kind=kind) for name, kind in state.items()},
            command=dict.fromkeys(command, CommandChannel()),
            topics=dict(topics),
        )
        count = MAX_SAMPLE_COUNT // len(paths)
        blocks = [block for path in paths for block in read_first_samples(path, profile, count)]
    except (InputError, ValidationError):
        return None
    return profile, Samples.concatenate(blocks)


def list_ambiguous_topics(state: Sequence[str], inventory: ChannelInventory) -> list[str]:
    """Return the topics of `state` whose type could also be a command; none if it has one topic."""
    topics = dict.fromkeys(inventory.topic_by_channel[name] for name in state)
    if len(topics) < 2:
        return []
    return [name for name in topics if _GENERIC_TYPE_PATTERN.search(inventory.get_topic_type(name))]


def find_leading_topic(
    profile: Profile, samples: Samples, inventory: ChannelInventory
) -> str | None:
    """Return a state topic that behaves like a command, or None.

    Each of its channels must be tracked, with a lag and more noise, by a channel of another topic.
    """
    names, values = list(profile.state), samples.state
    lags = sorted({max(2, round(seconds * profile.rate)) for seconds in LAG_SECONDS})
    if len(values) <= 2 * lags[-1]:
        return None
    noise = np.median(np.abs(np.diff(values, 2, axis=0)), axis=0)

    def has_follower(index: int, other_indices: list[int]) -> bool:
        """Return whether a noisier channel in `other_indices` is a delayed copy of `index`."""
        command, responses = values[:, index, None], values[:, other_indices]
        lagged_errors = np.min(
            [np.abs(responses[lag:] - command[:-lag]).mean(axis=0) for lag in lags], axis=0
        )
        is_close = lagged_errors < MAX_TRACKING_ERROR * np.abs(command - np.median(command)).mean()
        is_lagging = lagged_errors < 0.9 * np.abs(responses - command).mean(axis=0)
        return bool((is_close & is_lagging & (noise[index] <= noise[other_indices])).any())

    channel_topics = [inventory.topic_by_channel[name] for name in names]
    for topic in list_ambiguous_topics(names, inventory):
        own_indices = [index for index, source in enumerate(channel_topics) if source == topic]
        other_indices = [index for index, source in enumerate(channel_topics) if source != topic]
        if all(has_follower(index, other_indices) for index in own_indices):
            return topic
    return None


def compute_command_correlation(samples: Samples) -> float:
    """Return the sum, over the command channels, of each one's best correlation with the state.

    Magnitudes are compared: those of the commands with those of the state and of its steps.
    """
    steps = np.abs(np.diff(samples.state, axis=0, prepend=samples.state[:1]))
    state = _standardize_columns(np.abs(samples.state), steps)
    commands = _standardize_columns(np.abs(samples.applied))
    return float((commands.T @ state / len(state)).max(axis=1).sum())


def _standardize_columns(*arrays: FloatArray) -> FloatArray:
    """Return the columns of all `arrays` with zero mean and unit variance; 0 where constant."""
    values = np.concatenate(arrays, axis=1)
    return np.nan_to_num((values - values.mean(axis=0)) / values.std(axis=0))
