"""tsfresh's window features: compiled kernels for the default set, and tsfresh for any others.

Each of `distribution`, `dynamics` and `spectrum` declares its features as tsfresh settings, and its
kernel writes them in that order. Sums, sorting and the Fourier transform are left to numpy: on
constant and tied windows the last bit decides a comparison, and numpy rounds as tsfresh does.
"""

import numpy as np

from ood_monitor.detection.features import distribution, dynamics, spectrum
from ood_monitor.detection.features.settings import (
    FeatureSettings,
    flatten_settings,
    format_feature_name,
)
from ood_monitor.detection.features.tsfresh_extractor import TsfreshExtractor
from ood_monitor.signals.samples import FloatArray


def default_settings(window: int) -> FeatureSettings:
    """Return the tsfresh settings of all compiled features, for windows of `window` samples."""
    return (
        distribution.build_settings()
        | dynamics.build_settings(window)
        | spectrum.build_settings(window)
    )


class CompiledExtractor:
    """Computes the default feature set with numba kernels; `features` lists its columns.

    `wavelet_matrix` comes from `spectrum.compute_wavelet_matrix`, and sets the window length.
    """

    def __init__(self, wavelet_matrix: FloatArray) -> None:
        window_length = len(wavelet_matrix)
        self.features = flatten_settings(default_settings(window_length))
        self._wavelet_matrix = wavelet_matrix
        self._dynamics_column = len(flatten_settings(distribution.build_settings()))
        dynamics_count = len(flatten_settings(dynamics.build_settings(window_length)))
        self._spectrum_column = self._dynamics_column + dynamics_count

    def __call__(self, windows: FloatArray) -> FloatArray:
        """Return a (windows, features) table for `windows` of shape (windows, samples)."""
        length = windows.shape[1]
        table = np.empty((len(windows), len(self.features)))
        means = np.add.reduce(windows, 1) / length
        variances = np.add.reduce(np.square(windows - means[:, None]), 1) / length
        absolute_sums = np.add.reduce(np.abs(windows), 1)
        distribution.write_features(windows, np.sort(windows), means, variances, table)
        dynamics.write_features(
            windows, means, variances, absolute_sums, table, self._dynamics_column
        )
        spectrum.write_features(
            windows, np.fft.rfft(windows), self._wavelet_matrix, table, self._spectrum_column
        )
        return table


class FeatureExtractor:
    """Computes the features that `settings` select, or the default set if that is None.

    `tsfresh_extractor` computes those that have no compiled kernel; it is None if all have one.
    """

    def __init__(self, settings: FeatureSettings | None, wavelet_matrix: FloatArray) -> None:
        self._compiled_extractor = CompiledExtractor(wavelet_matrix)
        self._features = compiled = self._compiled_extractor.features
        self._compiled_columns: list[int] | None = None
        self.tsfresh_extractor: TsfreshExtractor | None = None
        if settings is not None:
            requested = flatten_settings(settings)
            uncompiled = [feature for feature in requested if feature not in compiled]
            self._compiled_columns = [
                compiled.index(feature) for feature in requested if feature in compiled
            ]
            self._features = [compiled[column] for column in self._compiled_columns] + uncompiled
            self.tsfresh_extractor = TsfreshExtractor(uncompiled) if uncompiled else None

    @property
    def names(self) -> list[str]:
        """tsfresh's name for each column of the feature table."""
        return [format_feature_name(feature) for feature in self._features]

    def __call__(self, windows: FloatArray) -> FloatArray:
        """Return a (windows, features) table for `windows` of shape (windows, samples).

        Undefined features are NaN, as in tsfresh.
        """
        table = self._compiled_extractor(windows)
        if self._compiled_columns is not None:
            table = table.take(self._compiled_columns, axis=1)
        if self.tsfresh_extractor is None:
            return table
        return np.hstack([table, self.tsfresh_extractor(windows)])
