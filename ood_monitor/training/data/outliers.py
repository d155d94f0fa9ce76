"""Removes values that no sensor measured, such as 3.4e38, which would ruin a channel's scale."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_opening

from ood_monitor.detection.signals import MAX_GLITCH_SAMPLES
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples

# A float of larger magnitude is an error code or uninitialized memory.
MAX_PLAUSIBLE_VALUE = 1e15
# Up to this fraction of a channel's values are outliers if a gap of this many times the range of
# the rest separates them from it.
MAX_OUTLIER_FRACTION = 0.01
MIN_GAP_RATIO = 100.0


def remove_outliers(
    profile: Profile, runs: Sequence[Samples], names: Sequence[str]
) -> tuple[list[Samples], list[str]]:
    """Return `runs` without the samples that hold an outlier, and notes for the user.

    There is a note for each run and channel that had any. `names` has each run's name.
    """
    removal_masks = [np.zeros(len(run), bool) for run in runs]
    notes = []
    for index, channel in enumerate([*profile.state, *profile.command]):
        is_state = channel in profile.state
        columns = [
            run.state[:, index] if is_state else run.applied[:, index - run.state_count]
            for run in runs
        ]
        if is_state and profile.state[channel].kind == "cumulative":  # each run has its own origin
            masks = [_find_outliers(column, MAX_GLITCH_SAMPLES) for column in columns]
        else:
            mask = _find_outliers(np.concatenate(columns), MAX_GLITCH_SAMPLES if is_state else 0)
            masks = np.split(mask, np.cumsum([len(run) for run in runs])[:-1])
        for run_index, mask in enumerate(masks):
            removal_masks[run_index] |= mask
            if mask.any():
                first = int(mask.argmax())
                notes.append(
                    f"{names[run_index]}: {channel} reads {columns[run_index][first]:.3g} at "
                    f"{runs[run_index].time[first]:.1f} s. {mask.sum()} such sample(s) were left "
                    "out; on the robot, such a value latches."
                )
    return [run.remove_rows(mask) for run, mask in zip(runs, removal_masks, strict=True)], notes


def _find_outliers(values: FloatArray, max_glitch_samples: int) -> BoolArray:
    """Return a mask of the `values` over MAX_PLAUSIBLE_VALUE, or beyond a wide gap in either tail.

    The latter aren't masked if they last at most `max_glitch_samples`: the model learns to skip
    those.
    """
    is_outlier = np.abs(values) > MAX_PLAUSIBLE_VALUE
    ascending = np.sort(values[~is_outlier])
    if not len(ascending):
        return is_outlier
    tail_count = int(MAX_OUTLIER_FRACTION * len(ascending)) + 1
    low = ascending[min(tail_count, len(ascending) // 2)]
    high = ascending[-min(tail_count + 1, len(ascending))]
    # Each tail is ordered from the inside outward.
    for sign, tail, opposite_end in (
        (1, ascending[-tail_count - 1 :], low),
        (-1, ascending[tail_count::-1], high),
    ):
        ranges = np.maximum(np.maximum(np.abs(tail - opposite_end), np.abs(tail)), 1.0)
        gap_starts = tail[:-1][np.abs(np.diff(tail)) > MIN_GAP_RATIO * ranges[:-1]]
        if len(gap_starts):
            is_beyond_gap = sign * values > sign * gap_starts[0]
            is_outlier |= binary_opening(is_beyond_gap, np.ones(max_glitch_samples + 1))
    return is_outlier
