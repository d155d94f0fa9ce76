"""The recorded motion, and linear fits of its channels to the servos' outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.veto.chunks import compute_command_range, detect_jumps

# Over this long, motion stands out from sensor noise.
WINDOW_SECONDS = 0.25
# Before this, a servo's unknown output at the start of a chunk still matters.
WARM_UP_SECONDS = 1.0
# An axis is kept in a fit if it has this fraction of the strongest one's effect, and if omitting it
# would raise the squared error by this fraction.
MIN_EFFECT_FRACTION = 0.1
MIN_ERROR_REDUCTION = 0.03


class ChannelFit(NamedTuple):
    """A linear fit of one channel's change in each window to the servos' outputs."""

    # The change in each window.
    target: FloatArray
    # Whether the channel is proportional to the outputs, rather than to their integral.
    follows_output: bool
    # One for each command axis.
    weights: FloatArray
    mean_squared_error: float
    mean_squared_target: float

    @property
    def explained_fraction(self) -> float:
        """The fraction of the target's mean square that the fit explains."""
        return compute_explained_fraction([self])


def compute_explained_fraction(fits: Sequence[ChannelFit]) -> float:
    """Return the fraction of the targets' summed mean squares that the fits explain together."""
    total = sum(fit.mean_squared_target for fit in fits)
    return 1 - sum(fit.mean_squared_error for fit in fits) / total if total else 0.0


class RecordedMotion:
    """All chunks concatenated, with each channel's `steps` from the row before.

    `window_ends` has the last row of each usable window: one that follows its chunk's warm-up, and
    has no jump in `limited_columns`.
    """

    def __init__(
        self, profile: Profile, chunks: Sequence[Samples], limited_columns: Sequence[int]
    ) -> None:
        samples = Samples.concatenate(chunks)
        self.state, self.commands, self.rate = samples.state, samples.applied.copy(), profile.rate
        self.row_in_chunk = np.concatenate([np.arange(len(chunk)) for chunk in chunks])
        self.period = np.array([channel.period for channel in profile.state.values()])
        self.steps = self.compute_steps(self.state, self.period)
        self.command_low, self.command_high = compute_command_range(profile, chunks)
        self.command_span = self.command_high - self.command_low
        self.window_length = length = max(round(WINDOW_SECONDS * profile.rate), 1)
        warm_up_rows = min(max(WARM_UP_SECONDS * profile.rate, length + 1), len(chunks[0]) / 3)
        is_jump = detect_jumps(self.steps[:, limited_columns])
        has_jump = np.convolve(is_jump, np.ones(length))[: len(samples)] > 0
        is_warm = self.row_in_chunk >= max(warm_up_rows, length)
        self.window_ends = np.flatnonzero(is_warm & ~has_jump)

    def compute_steps(self, values: FloatArray, period: FloatArray | float = 0.0) -> FloatArray:
        """Return each row of `values` minus the one before, wrapped; 0 at the start of a chunk."""
        steps = wrap_differences(np.diff(values, axis=0, prepend=values[:1]), period)
        steps[self.row_in_chunk == 0] = 0
        return steps

    def sum_windows(self, values: FloatArray) -> FloatArray:
        """Return the sum of the rows of `values` over each usable window."""
        return self.build_design(values, follows_output=False)

    def build_design(self, outputs: FloatArray, follows_output: bool) -> FloatArray:
        """Return, per window, the change in `outputs` if `follows_output`, and else their sum."""
        totals = outputs if follows_output else np.cumsum(outputs, axis=0)
        return np.asarray(totals[self.window_ends] - totals[self.window_ends - self.window_length])


def fit_channel(
    target: FloatArray, design: FloatArray, follows_output: bool, reference_effect: float = 0
) -> ChannelFit:
    """Return the least-squares fit of `target`, (windows,), to `design`, (windows, axes).

    Axes whose effect is small beside the others', or beside `reference_effect`, get a weight of 0.
    """
    gram, moments, total = design.T @ design, design.T @ target, float(target @ target)
    amplitudes = np.abs(design).max(axis=0)
    kept, weights, error = list(np.flatnonzero(amplitudes)), np.zeros(len(amplitudes)), total
    while kept:
        kept_gram = gram[np.ix_(kept, kept)]
        inverse = np.linalg.inv(kept_gram + 1e-9 * np.diag(np.diag(kept_gram)))
        kept_weights = inverse @ moments[kept]
        residual = max(total - float(kept_weights @ moments[kept]), 1e-12 * total)
        effects = np.abs(kept_weights) * amplitudes[kept]
        min_effect = MIN_EFFECT_FRACTION * max(float(effects.max()), reference_effect)
        significance = np.minimum(
            effects / (min_effect + 1e-300),
            kept_weights**2 / np.diag(inverse) / (MIN_ERROR_REDUCTION * residual + 1e-300),
        )
        if significance.min() >= 1:
            weights[kept], error = kept_weights, residual
            break
        del kept[significance.argmin()]
    return ChannelFit(target, follows_output, weights, error / len(target), total / len(target))
