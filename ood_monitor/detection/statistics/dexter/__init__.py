"""DEXTER: isolation forests on each channel's window features (Nasvytis et al., AAMAS 2024)."""

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.features import FeatureExtractor
from ood_monitor.detection.statistics.dexter.forest import score_forests
from ood_monitor.model.published import DexterComponent
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.utils.threads import map_in_threads

# In standard deviations. Nothing is gained beyond it, and its cube still fits a float32.
MAX_STANDARDIZED_INPUT = 1e9
# Bounds the memory of the feature table, whatever the size of a block.
MAX_BATCH_WINDOW_COUNT = 1024


class Dexter:
    """Scores a stream of signals by how unusual each channel's latest window is."""

    def __init__(self, component: DexterComponent) -> None:
        self._component = component
        self._extract_features = FeatureExtractor(component.feature_settings, component.wavelets)
        self._latest_windows = np.zeros((len(component.center), component.window_length))
        self._age = np.zeros(1, np.int64)

    def score(self, signals: FloatArray, restart: BoolArray) -> FloatArray:
        """Return the anomaly score, from 0 to 1, of the window ending at each (sample, channel).

        Windows continue from the previous call. The score is NaN until the window has filled after
        the start or a `restart`.
        """
        if len(signals) > MAX_BATCH_WINDOW_COUNT:
            cuts = range(MAX_BATCH_WINDOW_COUNT, len(signals), MAX_BATCH_WINDOW_COUNT)
            return np.concatenate(
                [*map(self.score, np.split(signals, cuts), np.split(restart, cuts))]
            )
        # Copies have one memory layout, so no caller can cause another compilation.
        signals, component = np.array(signals, np.float64, order="C"), self._component
        mask = _mask_partial_windows(
            np.array(restart, np.bool_), component.window_length, self._age
        )
        # A few channels at a time, so that their forests stay in the cache.
        batch_size = MAX_BATCH_WINDOW_COUNT // max(len(signals), 1)

        def score_channels(first_channel: int) -> FloatArray:
            """Advance and score the windows of `batch_size` channels from `first_channel` on."""
            channels = slice(first_channel, first_channel + batch_size)
            latest = self._latest_windows[channels]
            windows = _slide_windows(
                signals, component.center, component.gain, latest, first_channel
            )
            return score_forests(component, self._extract_features(windows), channels)

        if batch_size >= signals.shape[1]:
            return score_channels(0) + mask
        batches = map_in_threads(score_channels, range(0, signals.shape[1], batch_size))
        return np.concatenate(batches, axis=1) + mask


@jit_kernel()
def _mask_partial_windows(
    restart: BoolArray, window_length: int, age: NDArray[np.int64]
) -> FloatArray:
    """Return a column with 0 for each sample whose window is full, otherwise NaN.

    `age[0]` carries the number of samples since the last restart from call to call.
    """
    mask = np.empty((len(restart), 1))
    for t in range(len(restart)):
        age[0] = 1 if restart[t] else age[0] + 1
        mask[t, 0] = 0.0 if age[0] >= window_length else np.nan
    return mask


@jit_kernel()
def _slide_windows(
    signals: FloatArray,
    center: FloatArray,
    gain: FloatArray,
    latest: FloatArray,
    first_channel: int,
) -> FloatArray:
    """Return the standardized window ending at each sample, for one channel after another.

    `latest` holds the last window of each channel from `first_channel` on; `signals` are shifted
    into it in place.
    """
    sample_count, length = len(signals), latest.shape[1]
    windows = np.empty((len(latest) * sample_count, length))
    for row in range(len(latest)):
        channel = first_channel + row
        for t in range(sample_count):
            for i in range(length - 1):
                latest[row, i] = latest[row, i + 1]
            value = (signals[t, channel] - center[channel]) * gain[channel]
            latest[row, -1] = min(max(value, -MAX_STANDARDIZED_INPUT), MAX_STANDARDIZED_INPUT)
            for i in range(length):
                windows[row * sample_count + t, i] = latest[row, i]
    return windows
