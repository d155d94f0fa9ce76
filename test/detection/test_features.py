import numpy as np
import pandas as pd
import pytest
from tsfresh import extract_features
from tsfresh.feature_extraction import EfficientFCParameters

from ood_monitor.detection.features import FeatureExtractor, default_settings
from ood_monitor.detection.features.settings import flatten_settings
from ood_monitor.detection.features.spectrum import compute_wavelet_matrix
from ood_monitor.errors import InputError


def extract_with_tsfresh(windows, settings):
    """Return tsfresh's own feature table, with a row per window."""
    count, length = windows.shape
    frame = pd.DataFrame({"id": np.repeat(np.arange(count), length), "x": windows.ravel()})
    table = extract_features(frame, settings, column_id="id", n_jobs=0, disable_progressbar=True)
    return table.rename(columns=lambda name: name.removeprefix("x__"))


def convert_spectral_kurtosis(table):
    """Give tsfresh's spectral kurtosis in `table` the last term that stored forests expect."""
    centroid, variance, kurtosis = (
        f'fft_aggregated__aggtype_"{name}"' for name in ("centroid", "variance", "kurtosis")
    )
    if kurtosis in table:
        table[kurtosis] += 3 * (table[centroid] ** 4 - table[centroid]) / table[variance] ** 2


def find_mismatched_features(windows, settings=None):
    """Return the names of the features that differ from tsfresh's on any window."""
    length = windows.shape[1]
    extractor = FeatureExtractor(settings, compute_wavelet_matrix(length))
    actual = extractor(windows)
    expected = extract_with_tsfresh(windows, settings or default_settings(length))
    assert sorted(expected.columns) == sorted(extractor.names)
    convert_spectral_kurtosis(expected)
    expected = expected[extractor.names].to_numpy()
    # A line through two points has no standard error, and SciPy may call that infinite.
    expected = np.where(
        np.isinf(expected) & ["stderr" in name for name in extractor.names], 0, expected
    )
    # The forests see an undefined feature as 0; libraries differ by version in which they give.
    actual, expected = np.nan_to_num(actual), np.nan_to_num(expected)
    # Where terms cancel, the remaining rounding error is proportional to their magnitude.
    magnitude = np.abs(windows).max(axis=1, keepdims=True)
    tolerance = 1e-11 * magnitude ** np.array([get_unit_exponent(name) for name in extractor.names])
    is_close = np.abs(actual - expected) <= 1e-7 * np.abs(expected) + tolerance
    return {
        name for name, column in zip(extractor.names, is_close.T, strict=True) if not column.all()
    }


def get_unit_exponent(name):
    """Return the power of the signal's unit in feature `name`, or 0 if its terms can't cancel."""
    if name.startswith(("c3", "time_reversal")):
        return 3
    if (
        name.startswith(("change_quantiles", "cwt", "agg_linear", "linear"))
        and "rvalue" not in name
    ):
        return 2 if '"var"' in name else 1
    return 0


@pytest.mark.parametrize("length", [4, 5, 7, 10, 11, 23, 64, 256])
def test_noise_and_random_walks_match_tsfresh_at_any_window_length(length):
    noise = np.random.default_rng(length).normal(size=(3, length))
    assert find_mismatched_features(np.vstack([noise, noise.cumsum(axis=1)])) == set()


@pytest.mark.parametrize("scale", [1e-30, 1e-5, 1e9, 1e50])
def test_tiny_and_huge_values_match_tsfresh(scale):
    windows = np.random.default_rng(0).normal(size=(4, 10)) * scale
    windows[0, 1:] /= 1e6
    mismatches = find_mismatched_features(windows)
    # pandas before 3 takes the moments of a tiny signal for rounding errors.
    assert mismatches <= ({"skewness", "kurtosis"} if scale < 1 else set())


@pytest.mark.parametrize("length", [10, 256])
def test_constant_windows_match_tsfresh(length):
    levels = np.array([0.0, 1.0, -1.0, 0.1, -2.7, 1e12])
    mismatches = find_mismatched_features(np.repeat(levels[:, None], length, axis=1))
    # Long chunks of one value differ by their sums' rounding, and tsfresh correlates that.
    ignored_prefix = 'agg_linear_trend__attr_"rvalue"'
    assert {
        name for name in mismatches if length == 10 or not name.startswith(ignored_prefix)
    } == set()


@pytest.mark.parametrize("step", [1.0, 0.1])
def test_windows_with_tied_values_match_tsfresh(step):
    rng = np.random.default_rng(1)
    shapes = [np.arange(10) >= 5, np.arange(10) == 3, np.arange(10) % 3]
    windows = np.vstack([rng.integers(-2, 3, (12, 10)), rng.integers(0, 2, (6, 10)), *shapes])
    assert find_mismatched_features(windows * step) == set()


def test_the_default_set_is_an_informative_subset_of_the_efficient_parameters():
    efficient = flatten_settings(dict(EfficientFCParameters()))
    assert all(feature in efficient for feature in flatten_settings(default_settings(10)))
    extractor = FeatureExtractor(None, compute_wavelet_matrix(10))
    table = extractor(np.random.default_rng(0).normal(size=(60, 10)))
    informative = np.isfinite(table).all(axis=0) & (table.std(axis=0) > 1e-9)
    assert informative.sum() >= 229
    assert extractor.tsfresh_extractor is None


def test_other_calculators_and_parameters_run_through_tsfresh():
    settings = {
        "binned_entropy": [{"max_bins": 4}],
        "quantile": [{"q": 0.25}, {"q": 0.9}],
        "linear_trend": [{"attr": "pvalue"}, {"attr": "slope"}],
        "benford_correlation": None,
        "mean": None,
    }
    assert (
        find_mismatched_features(np.random.default_rng(0).normal(size=(3, 10)), settings) == set()
    )
    assert len(FeatureExtractor(settings, compute_wavelet_matrix(10)).tsfresh_extractor.names) == 4


def test_parameters_given_as_yaml_lists_use_compiled_kernels():
    settings = {"cwt_coefficients": [{"coeff": 1, "w": 5, "widths": [2, 5, 10, 20]}]}
    extractor = FeatureExtractor(settings, compute_wavelet_matrix(10))
    assert extractor.names == ["cwt_coefficients__coeff_1__w_5__widths_(2, 5, 10, 20)"]
    assert extractor.tsfresh_extractor is None


def test_an_unknown_calculator_raises_with_the_closest_name():
    with pytest.raises(InputError, match=r"'skewnes'.*'skewness'"):
        FeatureExtractor({"skewnes": None}, compute_wavelet_matrix(10))
