"""Loading, validating and saving the typed detection components."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ood_monitor.detection.statistics.dexter import Dexter
from ood_monitor.model import load_model, save_model
from ood_monitor.model.component import StoredComponent
from ood_monitor.model.detection import COMPONENT_TYPES, DetectionModel
from ood_monitor.model.migrations.format_1 import migrate_format_1
from ood_monitor.model.statistic_config import StatisticConfig
from ood_monitor.signals.samples import Samples
from ood_monitor.training.accept import accept_runs

STORED = Path(__file__).parents[1] / "stored"


def read_components(path):
    """Return a model file's components as stored, without migration or validation."""
    with np.load(path) as archive:
        header = json.loads(archive["model.json"])
        stored = {name: StoredComponent(settings) for name, settings in header["parts"].items()}
        for member in set(archive.files) - {"model.json"}:
            name, key = member.split("/", 1)
            stored[name].arrays[key] = archive[member]
    return stored


def assert_keys_preserved(original, saved):
    """Assert that `saved` has every detection setting and array of `original`, unchanged."""
    for name in COMPONENT_TYPES.keys() & original.keys():
        settings = {key: saved[name].settings[key] for key in original[name].settings}
        assert json.loads(json.dumps(settings)) == original[name].settings
        assert saved[name].arrays.keys() == original[name].arrays.keys()
        for key, array in original[name].arrays.items():
            np.testing.assert_array_equal(saved[name].arrays[key], array, strict=True)


@pytest.fixture(scope="module")
def profile():
    return load_model(STORED / "format2.model").profile


@pytest.fixture
def stored():
    return read_components(STORED / "format2.model")


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_is_saved_again_without_losing_a_key(version, tmp_path):
    model = load_model(STORED / f"format{version}.model")
    original = read_components(STORED / f"format{version}.model")
    if version == 1:
        original = migrate_format_1(model.profile, original)
    assert_keys_preserved(original, model.detection.to_stored())
    save_model(model, tmp_path / "model")
    assert_keys_preserved(original, load_model(tmp_path / "model").detection.to_stored())


@pytest.mark.parametrize("version", [1, 2])
def test_the_keys_that_accept_adds_survive_saving_and_loading(version, tmp_path):
    model = load_model(STORED / f"format{version}.model")
    run = Samples(np.load(STORED / f"format{version}.npz")["rows"], len(model.profile.state))
    save_model(accept_runs(model, [run], ["run"])[0], tmp_path / "model")
    saved = read_components(tmp_path / "model")
    assert "accepted" in saved["calibration"].arrays
    assert {"sensitivity", "first_sensitivity"} <= saved["calibration"].settings.keys()
    assert_keys_preserved(saved, load_model(tmp_path / "model").detection.to_stored())


def test_optional_keys_may_be_absent_and_unknown_keys_are_preserved(stored, profile):
    del stored["calibration"].settings["sensitivity"], stored["signals"].settings["notes"]
    for component in stored.values():
        component.settings["unknown_setting"] = [1, None]
        component.arrays["unknown_array"] = np.arange(3)
    detection = DetectionModel.from_stored(stored, profile)
    assert detection.calibration.sensitivity is None
    assert_keys_preserved(stored, detection.to_stored())


@pytest.mark.parametrize("name", COMPONENT_TYPES)
def test_an_array_with_a_shortened_last_axis_is_rejected(name, stored, profile):
    arrays = stored[name].arrays
    # Any number of trees or particles is valid, and a scalar has no axis.
    for key in arrays.keys() - {"roots", "draws", "hours"}:
        damaged = StoredComponent(stored[name].settings, arrays | {key: arrays[key][..., :-1]})
        with pytest.raises(ValueError, match=name):
            DetectionModel.from_stored(stored | {name: damaged}, profile)


@pytest.mark.parametrize(
    ("name", "key", "index", "value"),
    [
        ("signals", "forms", -1, 3),
        ("signals", "forms", -1, 2),
        ("signals", "forms", -1, 9),
        ("signals", "forms", 0, 4),
        ("signals", "signal_spread", 0, 0),
        ("dexter", "roots", (0, 0), 10**9),
        ("dexter", "child", 0, 10**9),
        ("dexter", "child", -1, 10**9),
        ("dexter", "feature", 0, 60_000),
        ("dexter", "feature", -1, 0),
        ("calibration", "thresholds", (1, 0), np.nan),
    ],
)
def test_an_invalid_index_or_scale_is_rejected(name, key, index, value, stored, profile):
    stored[name].arrays[key][index] = value
    with pytest.raises(ValueError, match=f"{name}: .*{key}"):
        DetectionModel.from_stored(stored, profile)


@pytest.mark.parametrize("name", sorted(COMPONENT_TYPES.keys() - {"sample"}))
def test_a_missing_component_is_rejected(name, stored, profile):
    del stored[name]
    with pytest.raises(ValueError, match=name):
        DetectionModel.from_stored(stored, profile)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lag": -1}, "lag"),
        ({"delay": -1}, "delay"),
        ({"source": "unknown"}, "source"),
        ({"kernel": "correlation", "pooled": True}, "pooled"),
        ({"unknown_key": 1}, "unknown_key"),
    ],
)
def test_an_invalid_statistic_is_rejected(changes, message, stored, profile):
    stored["statistics"].settings["rows"][0].update(changes)
    with pytest.raises(ValueError, match=message):
        DetectionModel.from_stored(stored, profile)


def test_a_statistic_config_takes_only_keywords():
    with pytest.raises(TypeError, match="positional"):
        StatisticConfig("jump", "jumped", "average", "surprise", 0, 2)


def test_forests_that_read_more_features_than_a_window_has_are_not_evaluated():
    dexter = load_model(STORED / "format2.model").detection.dexter
    detector = Dexter(replace(dexter, node_features=dexter.node_features + 1))
    with pytest.raises(ValueError, match="the forests read"):
        detector.score(np.zeros((1, len(dexter.center))), np.ones(1, bool))
