"""Features of a window's values: moments, extremes, counts and quantiles.

Each `_write_*` kernel fills one window's `features` from index `column`; it returns the next index.
"""

import math

import numpy as np

from ood_monitor.detection.features.settings import FeatureSettings, build_parameter_grid
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# Parameters of the calculators, from tsfresh's default settings.
DECILES = (0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9)
CORRIDOR_QUANTILES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
SIGMA_MULTIPLES = (0.5, 1, 1.5, 2, 2.5, 3)
VALUE_RANGES = ((-1, 1), (-1e12, 0), (0, 1e12))
ABSOLUTE_MAXIMA_COUNT = 7

# numba can iterate only over a tuple whose elements have one type.
_FLOAT_SIGMA_MULTIPLES = tuple(map(float, SIGMA_MULTIPLES))
_FLOAT_VALUE_RANGES = tuple((float(low), float(high)) for low, high in VALUE_RANGES)


def build_settings() -> FeatureSettings:
    """Return this module's features as tsfresh settings, in the order of their columns."""
    return {
        "mean": None,
        "sum_values": None,
        "variance": None,
        "standard_deviation": None,
        "variance_larger_than_standard_deviation": None,
        "variation_coefficient": None,
        "abs_energy": None,
        "root_mean_square": None,
        "skewness": None,
        "kurtosis": None,
        "minimum": None,
        "maximum": None,
        "absolute_maximum": None,
        "median": None,
        "mean_n_absolute_max": build_parameter_grid(number_of_maxima=[ABSOLUTE_MAXIMA_COUNT]),
        "ratio_value_number_to_time_series_length": None,
        "symmetry_looking": build_parameter_grid(r=[step * 0.05 for step in range(1, 5)]),
        "large_standard_deviation": build_parameter_grid(r=[step * 0.05 for step in range(5, 9)]),
        "quantile": build_parameter_grid(q=DECILES),
        "count_above_mean": None,
        "count_below_mean": None,
        "count_above": build_parameter_grid(t=[0]),
        "count_below": build_parameter_grid(t=[0]),
        "ratio_beyond_r_sigma": build_parameter_grid(r=SIGMA_MULTIPLES),
        "range_count": [{"min": low, "max": high} for low, high in VALUE_RANGES],
        "change_quantiles": [
            parameters
            for parameters in build_parameter_grid(
                ql=CORRIDOR_QUANTILES,
                qh=CORRIDOR_QUANTILES,
                isabs=[False, True],
                f_agg=["mean", "var"],
            )
            if parameters["ql"] < parameters["qh"]
        ],
    }


@jit_kernel()
def write_features(
    windows: FloatArray,
    sorted_windows: FloatArray,
    means: FloatArray,
    variances: FloatArray,
    table: FloatArray,
) -> None:
    """Fill the first columns of `table` with the features of `build_settings`, a row per window.

    `windows` and `sorted_windows` have shape (windows, samples). The moments are per window.
    """
    scratch = np.empty(windows.shape[1])
    for row in range(len(windows)):
        window, sorted_window, features = windows[row], sorted_windows[row], table[row]
        std = math.sqrt(variances[row])
        column = _write_moments(
            window, means[row], variances[row], sorted_window[0] == sorted_window[-1], features
        )
        column = _write_order_statistics(sorted_window, means[row], std, features, column)
        column = _write_counts(window, means[row], std, features, column)
        for lower_index in range(len(CORRIDOR_QUANTILES) - 1):
            lower_bound = _compute_quantile(sorted_window, CORRIDOR_QUANTILES[lower_index])
            for upper_index in range(lower_index + 1, len(CORRIDOR_QUANTILES)):
                upper_bound = _compute_quantile(sorted_window, CORRIDOR_QUANTILES[upper_index])
                column = _write_change_quantiles(
                    window, lower_bound, upper_bound, scratch, features, column
                )


@jit_kernel()
def _write_moments(
    window: FloatArray, mean: float, variance: float, is_constant: bool, features: FloatArray
) -> int:
    """Write the mean, sum, variance, energy and related moments to `features[:10]`; return 10."""
    length = len(window)
    std = math.sqrt(variance)
    energy = skew = kurtosis = 0.0
    for i in range(length):
        energy += window[i] * window[i]
        z_score = (window[i] - mean) / std
        skew += z_score * z_score * z_score
        kurtosis += z_score * z_score * z_score * z_score
    features[0] = mean
    features[1] = mean * length
    features[2] = variance
    features[3] = std
    features[4] = variance > std
    features[5] = std / mean if mean != 0 else math.nan
    features[6] = energy
    features[7] = math.sqrt(energy / length)
    # The unbiased estimators, as in pandas.
    features[8] = (
        math.nan if is_constant else skew * math.sqrt((length - 1) / length) / (length - 2)
    )
    excess = (length + 1) * kurtosis / length - 3 * (length - 1)
    features[9] = math.nan if is_constant else excess * (length - 1) / ((length - 2) * (length - 3))
    return 10


@jit_kernel()
def _write_order_statistics(
    sorted_window: FloatArray, mean: float, std: float, features: FloatArray, column: int
) -> int:
    """Write order statistics to `features` from `column`; return the next free column.

    They are the extremes, the median, the fraction of distinct values, tsfresh's `symmetry_looking`
    and `large_standard_deviation` tests, and the DECILES.
    """
    length = len(sorted_window)
    median = (sorted_window[(length - 1) // 2] + sorted_window[length // 2]) / 2
    value_range = sorted_window[-1] - sorted_window[0]
    distinct_count = 1
    for i in range(1, length):
        distinct_count += sorted_window[i] != sorted_window[i - 1]
    features[column] = sorted_window[0]
    features[column + 1] = sorted_window[-1]
    features[column + 2] = max(-sorted_window[0], sorted_window[-1])
    features[column + 3] = median
    features[column + 4] = (
        _compute_mean_absolute_maximum(sorted_window)
        if length >= ABSOLUTE_MAXIMA_COUNT
        else math.nan
    )
    features[column + 5] = distinct_count / length
    for step in range(4):
        features[column + 6 + step] = abs(mean - median) < (step + 1) * 0.05 * value_range
        features[column + 10 + step] = std > (step + 5) * 0.05 * value_range
    column += 14
    for quantile in DECILES:
        features[column] = _compute_quantile(sorted_window, quantile)
        column += 1
    return column


@jit_kernel()
def _compute_mean_absolute_maximum(sorted_window: FloatArray) -> float:
    """Return the mean of the `ABSOLUTE_MAXIMA_COUNT` largest absolute values."""
    low_index, high_index, total = 0, len(sorted_window) - 1, 0.0
    for _ in range(ABSOLUTE_MAXIMA_COUNT):
        total += max(-sorted_window[low_index], sorted_window[high_index])
        is_low_end_larger = -sorted_window[low_index] > sorted_window[high_index]
        low_index += is_low_end_larger
        high_index -= 1 - is_low_end_larger
    return total / ABSOLUTE_MAXIMA_COUNT


@jit_kernel()
def _compute_quantile(sorted_window: FloatArray, quantile: float) -> float:
    """Return the `quantile` (0 to 1) by linear interpolation, rounded as numpy rounds it."""
    position = (len(sorted_window) - 1) * quantile
    index = int(position)
    lower_value, upper_value = (
        sorted_window[index],
        sorted_window[min(index + 1, len(sorted_window) - 1)],
    )
    fraction = position - index
    if fraction < 0.5:
        return lower_value + (upper_value - lower_value) * fraction
    return upper_value - (upper_value - lower_value) * (1 - fraction)


@jit_kernel()
def _write_counts(
    window: FloatArray, mean: float, std: float, features: FloatArray, column: int
) -> int:
    """Write counts of `window`'s values to `features` from `column`; return the next free column.

    They are the counts above and below `mean`, the fractions >= 0, <= 0 and beyond each of
    SIGMA_MULTIPLES times `std`, and the count in each of VALUE_RANGES.
    """
    length = len(window)
    above_mean_count = below_mean_count = nonnegative_count = nonpositive_count = 0
    for i in range(length):
        above_mean_count += window[i] > mean
        below_mean_count += window[i] < mean
        nonnegative_count += window[i] >= 0
        nonpositive_count += window[i] <= 0
    features[column] = above_mean_count
    features[column + 1] = below_mean_count
    features[column + 2] = nonnegative_count / length
    features[column + 3] = nonpositive_count / length
    column += 4
    for multiple in _FLOAT_SIGMA_MULTIPLES:
        count = 0
        for i in range(length):
            count += abs(window[i] - mean) > multiple * std
        features[column] = count / length
        column += 1
    for low, high in _FLOAT_VALUE_RANGES:
        count = 0
        for i in range(length):
            count += (window[i] >= low) & (window[i] < high)
        features[column] = count
        column += 1
    return column


@jit_kernel()
def _write_change_quantiles(
    window: FloatArray,
    lower_bound: float,
    upper_bound: float,
    changes: FloatArray,
    features: FloatArray,
    column: int,
) -> int:
    """Write tsfresh's `change_quantiles` to `features[column : column + 4]`; return `column + 4`.

    They are the mean and variance of the signed, then the absolute, differences of consecutive
    values that both lie within the bounds. `changes` is scratch space.
    """
    count = 0
    for i in range(len(window) - 1):
        # Store unconditionally and advance conditionally: a branch here would be mispredicted.
        changes[count] = window[i + 1] - window[i]
        count += (min(window[i], window[i + 1]) >= lower_bound) & (
            max(window[i], window[i + 1]) <= upper_bound
        )
    divisor = max(count, 1)
    mean = absolute_mean = variance = absolute_variance = 0.0
    for i in range(count):
        mean += changes[i]
        absolute_mean += abs(changes[i])
    mean, absolute_mean = mean / divisor, absolute_mean / divisor
    for i in range(count):
        variance += (changes[i] - mean) ** 2
        absolute_variance += (abs(changes[i]) - absolute_mean) ** 2
    features[column] = mean
    features[column + 1] = variance / divisor
    features[column + 2] = absolute_mean
    features[column + 3] = absolute_variance / divisor
    return column + 4
