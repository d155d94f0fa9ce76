import numpy as np
import pytest
from sklearn.ensemble import IsolationForest

from ood_monitor.detection.statistics.dexter.forest import score_forests
from ood_monitor.model.published import DexterComponent
from ood_monitor.training.detectors.forest import export_forests, fit_forest


def export_component(forests):
    """Return a component with `forests`, and placeholders in the fields that scoring ignores."""
    unused = dict.fromkeys(["window_length", "feature_settings", "center", "gain", "wavelets"])
    return DexterComponent(**unused, **export_forests(forests))


@pytest.mark.parametrize("row_count", [2, 3, 40, 1000])
@pytest.mark.parametrize("kind", ["noise", "binary", "mostly constant", "constant"])
def test_exported_forests_reproduce_scikit_learn_scores(row_count, kind):
    rng = np.random.default_rng(row_count)
    noise = rng.normal(size=(row_count, 6))
    table = {
        "noise": noise,
        "binary": 1.0 * (noise > 0),
        "mostly constant": noise * [1, 0, 0, 0, 1e-9, 0],
        "constant": 0 * noise,
    }[kind]
    queries = np.vstack([rng.normal(size=(30, 6)) * 2, table[:2], np.full((1, 6), 1e30)])
    forests = [fit_forest(table, seed) for seed in range(2)]
    expected = np.column_stack([-forest.score_samples(queries) for forest in forests])
    actual = score_forests(export_component(forests), np.vstack([queries] * len(forests)))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_forest_is_reproducible_and_statistically_equal_to_the_base_class():
    rng = np.random.default_rng(0)
    table, queries = rng.normal(size=(1000, 6)), rng.normal(size=(30, 6)) * 2
    scores = [fit_forest(table, seed).score_samples(queries) for seed in range(10)]
    np.testing.assert_array_equal(fit_forest(table, 0).score_samples(queries), scores[0])
    expected = IsolationForest(n_estimators=1000, random_state=0).fit(table).score_samples(queries)
    np.testing.assert_allclose(np.mean(scores, axis=0), expected, atol=0.03)


def test_adjacent_float32_values_are_separated():
    value = np.float32(1000)
    table = np.array([[value]] * 99 + [[np.nextafter(value, 2 * value)]], np.float64)
    inlier_score, outlier_score = score_forests(
        export_component([fit_forest(table, 0)]), table[-2:]
    )[:, 0]
    assert inlier_score < 0.5 < 0.9 < outlier_score


def test_nan_features_score_as_zero_and_infinite_ones_as_extreme():
    component = export_component([fit_forest(np.random.default_rng(0).normal(size=(300, 1)), 0)])
    scores = score_forests(component, np.array([[np.nan], [np.inf], [-np.inf]]))
    np.testing.assert_array_equal(
        scores, score_forests(component, np.array([[0.0], [99.0], [-99.0]]))
    )
