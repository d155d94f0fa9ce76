"""Features of a window's Fourier and wavelet transforms."""

import math

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.features.settings import FeatureSettings, build_parameter_grid
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# Parameters of the calculators, from tsfresh's default settings.
WAVELET_WIDTHS = (2, 5, 10, 20)
MAX_WAVELET_POSITION_COUNT = 15
MAX_FREQUENCY_COUNT = 100


def build_settings(window_length: int) -> FeatureSettings:
    """Return this module's features as tsfresh settings, in the order of their columns."""
    frequencies = range(min(window_length // 2 + 1, MAX_FREQUENCY_COUNT))
    positions = range(min(window_length, MAX_WAVELET_POSITION_COUNT))
    return {
        "fft_coefficient": build_parameter_grid(
            coeff=frequencies, attr=["real", "imag", "abs", "angle"]
        ),
        "fft_aggregated": build_parameter_grid(
            aggtype=["centroid", "variance", "skew", "kurtosis"]
        ),
        "cwt_coefficients": build_parameter_grid(
            widths=[WAVELET_WIDTHS], w=WAVELET_WIDTHS, coeff=positions
        ),
    }


def compute_wavelet_matrix(window_length: int) -> FloatArray:
    """Return the continuous wavelet transform as a matrix of shape (window_length, coefficients).

    Models store the matrix, so a robot doesn't need PyWavelets.
    """
    import pywt

    responses, _ = pywt.cwt(np.eye(window_length), WAVELET_WIDTHS, "mexh")
    return np.ascontiguousarray(np.hstack(list(responses[:, :, :MAX_WAVELET_POSITION_COUNT])))


@jit_kernel()
def write_features(
    windows: FloatArray,
    spectra: NDArray[np.complex128],
    wavelet_matrix: FloatArray,
    table: FloatArray,
    first_column: int,
) -> None:
    """Fill `table` from `first_column` to its end with the features of `build_settings`.

    `windows` has shape (windows, samples), and `spectra` holds their real Fourier transforms.
    """
    for row in range(len(windows)):
        column = _write_fourier_features(spectra[row], table[row], first_column)
        coefficients = table[row, column:]
        for j in range(len(coefficients)):
            coefficients[j] = 0.0
        for i in range(windows.shape[1]):
            value = windows[row, i]
            for j in range(len(coefficients)):
                coefficients[j] += value * wavelet_matrix[i, j]


@jit_kernel()
def _write_fourier_features(
    spectrum: NDArray[np.complex128], features: FloatArray, column: int
) -> int:
    """Write features of `spectrum` to `features` from `column`; return the next free column.

    They are the real part, imaginary part, magnitude and angle of up to MAX_FREQUENCY_COUNT
    coefficients, then the magnitude spectrum's centroid, variance, skew and kurtosis.
    """
    total = moment1 = moment2 = moment3 = moment4 = 0.0
    for frequency in range(len(spectrum)):
        real, imaginary = spectrum[frequency].real, spectrum[frequency].imag
        magnitude = math.sqrt(real * real + imaginary * imaginary)
        if frequency < MAX_FREQUENCY_COUNT:
            features[column], features[column + 1], features[column + 2] = (
                real,
                imaginary,
                magnitude,
            )
            features[column + 3] = math.degrees(math.atan2(imaginary, real))
            column += 4
        total += magnitude
        moment1 += magnitude * frequency
        moment2 += magnitude * frequency**2
        moment3 += magnitude * frequency**3
        moment4 += magnitude * frequency**4
    centroid, moment2, moment3, moment4 = (
        moment1 / total,
        moment2 / total,
        moment3 / total,
        moment4 / total,
    )
    variance = moment2 - centroid**2
    skew = (moment3 - 3 * centroid * variance - centroid**3) / (variance * math.sqrt(variance))
    # The last term is that of tsfresh 0.21, and stored forests were fitted to it. The textbook and
    # later releases have the centroid's fourth power there.
    kurtosis = (
        moment4 - 4 * centroid * moment3 + 6 * moment2 * centroid**2 - 3 * centroid
    ) / variance**2
    features[column], features[column + 1] = centroid, variance
    features[column + 2] = math.nan if variance < 0.5 else skew
    features[column + 3] = math.nan if variance < 0.5 else kurtosis
    return column + 4
