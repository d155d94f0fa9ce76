"""Fits DEXTER's isolation forests to the features of healthy windows."""

import time

import numpy as np

from ood_monitor.detection.features import FeatureExtractor
from ood_monitor.detection.features.spectrum import compute_wavelet_matrix
from ood_monitor.detection.features.tsfresh_extractor import TsfreshExtractor
from ood_monitor.detection.statistics.dexter.forest import WINDOWS_PER_TREE
from ood_monitor.errors import InputError
from ood_monitor.model.published import DexterComponent
from ood_monitor.profile.detection import DetectionSettings
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.data.standardization import compute_center_and_gain
from ood_monitor.training.detectors.forest import export_forests, fit_forest

# Each tree subsamples these windows, so more of them would change little.
MAX_WINDOW_COUNT = 4096
# tsfresh's cost is the fastest of this many calls, since the first one includes warm-up.
TIMING_REPEAT_COUNT = 3


def fit_dexter(
    segments: list[FloatArray], settings: DetectionSettings, period: float | None = None
) -> DexterComponent:
    """Return DEXTER's isolation forests, one per channel, fitted to windows from `segments`.

    Each segment is a gapless run of shape (samples, channels). If some features need tsfresh, a
    note gives their run time, and compares it with the sample `period` in seconds.
    """
    if settings.features == {}:
        raise InputError("detection.features is empty: name a calculator, or remove the key")
    wavelet_matrix = compute_wavelet_matrix(settings.window)
    extractor = FeatureExtractor(settings.features, wavelet_matrix)
    tsfresh_extractor = extractor.tsfresh_extractor
    # tsfresh is too slow for more windows than one tree needs.
    window_count = MAX_WINDOW_COUNT if tsfresh_extractor is None else WINDOWS_PER_TREE
    windows = draw_windows(segments, settings.window, window_count)
    center, gain = compute_center_and_gain(np.vstack(list(windows)))
    windows_by_channel = np.ascontiguousarray(((windows - center) * gain).transpose(2, 0, 1))
    notes = []
    if tsfresh_extractor is not None:
        seconds = _measure_tsfresh_seconds(tsfresh_extractor, windows_by_channel)
        notes.append(_describe_tsfresh_cost(len(tsfresh_extractor.names), seconds, period))
    forest_arrays = export_forests(
        fit_forest(extractor(channel_windows), seed=channel)
        for channel, channel_windows in enumerate(windows_by_channel)
    )
    return DexterComponent(
        window_length=settings.window,
        feature_settings=settings.features,
        notes=notes,
        center=center,
        gain=gain,
        wavelets=wavelet_matrix,
        **forest_arrays,
    )


def draw_windows(segments: list[FloatArray], length: int, max_count: int) -> FloatArray:
    """Return up to `max_count` distinct random windows, of shape (windows, length, channels).

    No window spans two segments. The same arguments always give the same windows.
    """
    counts = np.array([max(len(segment) - length + 1, 0) for segment in segments], np.int64)
    total_count = int(counts.sum())
    if total_count < 2:
        raise InputError(
            f"too little data: DEXTER needs over {length} samples in a row (detection.window), "
            f"and the longest unbroken stretch has {max(map(len, segments), default=0)}"
        )
    rng = np.random.default_rng(0)
    window_indices = rng.choice(total_count, min(max_count, total_count), replace=False)
    cumulative_counts = np.cumsum(counts)
    segment_indices = np.searchsorted(cumulative_counts, window_indices, side="right")
    starts = window_indices - (cumulative_counts - counts)[segment_indices]
    return np.array(
        [
            segments[segment_index][start : start + length]
            for segment_index, start in zip(segment_indices, starts, strict=True)
        ]
    )


def _measure_tsfresh_seconds(extractor: TsfreshExtractor, windows_by_channel: FloatArray) -> float:
    """Return the CPU seconds that tsfresh takes for one window of every channel.

    Raises InputError if a calculator rejects the profile's parameters.
    """
    durations = []
    for window_index in range(min(windows_by_channel.shape[1], TIMING_REPEAT_COUNT)):
        start_time = time.thread_time()
        try:
            extractor(windows_by_channel[:, window_index])
        except Exception as error:  # A calculator can raise any type for an invalid parameter.
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise InputError(f"detection.features: tsfresh refuses these ({cause})") from error
        durations.append(time.thread_time() - start_time)
    return min(durations)


def _describe_tsfresh_cost(feature_count: int, seconds: float, period: float | None) -> str:
    """Return a note on tsfresh's `seconds` per sample, and whether that fits in `period`."""
    note = (
        f"{feature_count} of DEXTER's features run through tsfresh, which the robot then "
        f"needs; they take {seconds * 1e3:.2g} ms a step on this machine"
    )
    if period is None:
        return f"{note}."
    if seconds < period:
        return f"{note}, which fits the period of {period * 1e3:g} ms."
    return (
        f"{note}, which does not fit the period of {period * 1e3:g} ms: the monitor would lag "
        "and the gate would latch. Ask for fewer features or a lower rate."
    )
