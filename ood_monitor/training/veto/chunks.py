"""Splits runs into chunks of consecutive samples, which are the unit of fitting and holding out."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import MAX_TAP_COUNT
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples

# A chunk's first rows only fill the command history.
WARM_UP_ROW_COUNT = MAX_TAP_COUNT
# In samples: long enough to be mostly usable, and short enough to spread the chunks over the runs.
MIN_CHUNK_LENGTH = 3 * WARM_UP_ROW_COUNT
TARGET_CHUNK_LENGTH = 500
# Enough for a held-out third, and for several chunks in each ensemble member.
MIN_CHUNK_COUNT = 12
# Bounds the time that training takes.
MAX_ROW_COUNT = 24_000
# One chunk in this many is held out.
HELD_OUT_STRIDE = 3
# A step is a jump if it exceeds this multiple of the 95th percentile of its channel's steps.
JUMP_STEP_RATIO = 10


def split_into_chunks(
    runs: Sequence[Samples],
    target_length: int = TARGET_CHUNK_LENGTH,
    min_count: int = MIN_CHUNK_COUNT,
) -> list[Samples]:
    """Return shuffled chunks, varying commands first, up to about `MAX_ROW_COUNT` rows in all.

    `target_length` is reduced to give twice `min_count` chunks, but is at least MIN_CHUNK_LENGTH.
    Each segment is split evenly, so a chunk may be almost twice that long, or a whole shorter
    segment. Segments shorter than MIN_CHUNK_LENGTH are dropped.
    """
    segments = [segment for run in runs for segment in run.split_segments()]
    length = sum(map(len, segments)) // (2 * min_count)
    length = int(np.clip(length, MIN_CHUNK_LENGTH, max(target_length, MIN_CHUNK_LENGTH)))
    chunks = [
        Samples(np.ascontiguousarray(rows), segment.state_count)
        for segment in segments
        if len(segment) >= MIN_CHUNK_LENGTH
        for rows in np.array_split(segment.rows, max(len(segment) // length, 1))
    ]
    np.random.default_rng(0).shuffle(chunks)
    chunks.sort(key=lambda chunk: not np.ptp(chunk.applied, axis=0).any())
    return take_leading_chunks(chunks, MAX_ROW_COUNT)


def split_held_out(chunks: Sequence[Samples]) -> tuple[list[Samples], list[Samples]]:
    """Return two thirds of the chunks to fit, and the remaining third to hold out."""
    training = [chunk for index, chunk in enumerate(chunks) if index % HELD_OUT_STRIDE]
    return training, list(chunks[::HELD_OUT_STRIDE])


def take_leading_chunks(chunks: Sequence[Samples], row_count: int) -> list[Samples]:
    """Return the shortest prefix of `chunks` that has `row_count` rows, or else all of them."""
    return list(chunks[: bisect_left(list(accumulate(map(len, chunks))), row_count) + 1])


def compute_command_range(
    profile: Profile, runs: Sequence[Samples]
) -> tuple[FloatArray, FloatArray]:
    """Return each command axis's minimum and maximum: the profile's, or else the recorded ones."""
    applied = np.concatenate([run.applied for run in runs])
    low, high = applied.min(axis=0), applied.max(axis=0)
    for axis, channel in enumerate(profile.command.values()):
        if channel.values:
            low[axis], high[axis] = min(channel.values), max(channel.values)
        else:
            low[axis] = low[axis] if channel.min is None else channel.min
            high[axis] = high[axis] if channel.max is None else channel.max
    return np.minimum(low, high), np.maximum(low, high)


def detect_jumps(steps: FloatArray) -> BoolArray:
    """Return which rows of `steps`, (rows, channels), are jumps, such as odometry resets."""
    sizes = np.abs(steps)
    large_steps = [
        np.quantile(column[column > 0], 0.95) if column.any() else 0 for column in sizes.T
    ]
    return np.asarray((sizes > JUMP_STEP_RATIO * np.array(large_steps)).any(axis=1))


def stack_lagged(series: Sequence[FloatArray], lag: int) -> FloatArray:
    """Return the rows after each chunk's warm-up, concatenated, as they were `lag` rows earlier."""
    return np.concatenate([rows[WARM_UP_ROW_COUNT - lag : len(rows) - lag] for rows in series])
