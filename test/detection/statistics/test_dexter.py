import numpy as np
import pytest

from ood_monitor.detection.statistics.dexter import Dexter
from ood_monitor.errors import InputError
from ood_monitor.profile.detection import DetectionSettings
from ood_monitor.training.detectors.dexter import MAX_WINDOW_COUNT, draw_windows, fit_dexter


def generate_signals(sample_count, seed):
    """Return three signals: Gaussian noise, a random switch and a constant."""
    random = np.random.default_rng(seed)
    return np.column_stack(
        [random.normal(size=sample_count), random.random(sample_count) < 0.3, np.ones(sample_count)]
    )


def score_run(component, values):
    """Return the scores of a new detector over one unbroken run."""
    return Dexter(component).score(values, np.arange(len(values)) == 0)


@pytest.fixture(scope="module")
def component():
    return fit_dexter([generate_signals(1500, 0), generate_signals(3, 1)], DetectionSettings())


def test_any_block_size_gives_the_same_scores(component):
    values, restart = generate_signals(1500, 2), np.isin(np.arange(1500), [0, 100, 104, 681])
    whole = Dexter(component).score(values, restart)
    for block_size in (1, 7, 700):
        dexter = Dexter(component)
        rows = [slice(start, start + block_size) for start in range(0, 1500, block_size)]
        blocks = [dexter.score(values[block], restart[block]) for block in rows]
        np.testing.assert_array_equal(np.vstack(blocks), whole)


def test_a_window_never_spans_a_restart(component):
    values = generate_signals(60, 2)
    scores = Dexter(component).score(values, np.arange(60) == 30)
    assert np.flatnonzero(np.isnan(scores).any(axis=1)).tolist() == [*range(9), *range(30, 39)]
    np.testing.assert_array_equal(scores[30:], score_run(component, values[30:]))


def test_correlated_noise_of_the_same_variance_scores_higher_in_its_channel(component):
    healthy = generate_signals(600, 3)
    faulty = healthy.copy()
    for t in range(1, 600):
        faulty[t, 0] = 0.95 * faulty[t - 1, 0] + np.sqrt(1 - 0.95**2) * healthy[t, 0]
    rise = np.nanmean(score_run(component, faulty) - score_run(component, healthy), axis=0)
    assert rise[0] > 0.02
    assert not rise[1:].any()


def test_huge_values_score_high_and_finite(component):
    values = generate_signals(40, 4)
    values[20:] *= 1e307
    scores = score_run(component, values)[9:]
    assert np.isfinite(scores).all()
    assert scores[-1, 0] > scores[:11, 0].max()


def test_scores_are_independent_of_the_units(component):
    small = fit_dexter(
        [generate_signals(1500, 0) / 2**40, generate_signals(3, 1) / 2**40], DetectionSettings()
    )
    np.testing.assert_array_equal(
        score_run(small, generate_signals(50, 5) / 2**40),
        score_run(component, generate_signals(50, 5)),
    )


def test_the_longest_window_trains_and_scores():
    component = fit_dexter([generate_signals(300, 0)[:, :1]], DetectionSettings(window=256))
    assert np.isfinite(score_run(component, generate_signals(260, 1)[:, :1])).sum() == 5


def test_training_draws_a_bounded_number_of_unbroken_windows():
    segments = [np.arange(length)[:, None] + 1e6 * length for length in (5000, 3, 0, 10, 400)]
    windows = draw_windows(segments, 10, MAX_WINDOW_COUNT)
    assert len(np.unique(windows[:, 0])) == MAX_WINDOW_COUNT
    assert (np.diff(windows, axis=1) == 1).all()


def test_segments_shorter_than_the_window_are_too_little_data():
    with pytest.raises(InputError, match=r"too little data.*has 9"):
        fit_dexter([generate_signals(9, seed) for seed in range(50)], DetectionSettings())


@pytest.mark.parametrize(
    ("period", "expected_text"), [(10.0, "which fits"), (1e-7, "does not fit")]
)
def test_training_reports_whether_tsfresh_fits_the_period(period, expected_text):
    settings = DetectionSettings(features={"mean": None, "binned_entropy": [{"max_bins": 3}]})
    component = fit_dexter([generate_signals(40, 0)[:, :1]], settings, period)
    assert expected_text in component.notes[0]
    assert np.isfinite(score_run(component, generate_signals(12, 1)[:, :1])[9:]).all()


@pytest.mark.parametrize("features", [{}, {"quantile": [{"p": 1}]}, {"linear_trend": None}])
def test_features_that_cannot_be_computed_are_refused(features):
    with pytest.raises(InputError, match=r"detection\.features"):
        fit_dexter([generate_signals(40, 0)], DetectionSettings(features=features))
