"""Loading, validating and saving the veto's model components."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.veto import UNIT_RANGE, make_profile, make_rac_component, make_servo_component

from ood_monitor.model import load_model
from ood_monitor.model.component import StoredComponent
from ood_monitor.model.veto import load_veto_component

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
PROFILE = make_profile(10, {"x": {"max": 1}}, {"u": UNIT_RANGE})


def load_stored_model(version):
    """Return the released model of that format: 1 has a general model, and 2 a servo model."""
    return load_model(STORED_DIRECTORY / f"format{version}.model")


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_veto_saves_every_setting_and_array_that_it_loaded(version):
    saved = load_stored_model(version).veto.to_stored()
    with zipfile.ZipFile(STORED_DIRECTORY / f"format{version}.model") as archive:
        settings = json.loads(archive.read("model.json"))["parts"]["veto"]
        assert settings.items() <= saved.settings.items()
        names = [name for name in archive.namelist() if name.startswith("veto/")]
        assert len(names) > 30
        for name in names:
            original, array = np.load(archive.open(name)), saved.arrays[Path(name).stem]
            assert array.dtype == original.dtype
            np.testing.assert_array_equal(array[tuple(map(slice, original.shape))], original)


@pytest.mark.parametrize(
    ("version", "key", "index", "value"),
    [
        *((1, key, (), 9000) for key in ("channels", "states", "variables", "factors", "nodes")),
        *((1, key, (), -1) for key in ("faces", "zones")),
        (1, "commands", (), 0),
        (1, "horizon", (), 0),
        (1, "source", 0, 4),
        (1, "left", 1, 5),
        (1, "right", 1, 5),
        (1, "first_term", 4, 2049),
        (1, "term_node", 0, 6),
        (1, "face_channel", 0, 4),
        (2, "source", 2, 7),
        (2, "term_node", 0, 7),
        (2, "zone_size", 0, 25),
        (2, "zone_channel", (0, 1), 3),
        (2, "corner_count", 0, 65),
        (2, "region", 0, 2),
        (2, "steering", 1, 2),
        (2, "posture_channel", 0, 3),
        (2, "joints", (), 13),
        (2, "joint_channel", 0, 3),
        (2, "tips", (), 4),
        *((2, "servo", (1, 0, 0), delay) for delay in (-1, 1, np.nan)),
    ],
)
def test_an_index_that_a_kernel_would_follow_out_of_bounds_is_rejected(version, key, index, value):
    model = load_stored_model(version)
    stored = model.veto.to_stored()
    stored.arrays[key][index] = value
    with pytest.raises(ValueError, match=f"{key} has the value"):
        load_veto_component(stored, model.profile)


@pytest.mark.parametrize(
    ("component", "settings", "arrays", "message"),
    [
        (make_servo_component(), {"kind": "other"}, {}, "kind is 'other'"),
        (make_servo_component(), {}, {"period": np.zeros(25)}, "period has the shape"),
        (make_servo_component(), {}, {"channels": np.ones(1, int)}, "channels has the shape"),
        (make_servo_component(), {}, {"source": np.zeros(1)}, "source has the dtype"),
        (make_servo_component(), {}, {"other": np.zeros(1)}, "other is not an array"),
        (make_rac_component([1, 1]), {"threshold": 0.5}, {}, "threshold is 0.5"),
        (make_rac_component([1, 1]), {"delay": -1}, {}, "delay is -1"),
        (make_rac_component([1, 1]), {"delay": 1}, {}, "first_weights has 2 rows, expected 3"),
        (make_rac_component([1, 1]), {}, {"first_bias": np.zeros(2)}, "first_bias has the shape"),
        (make_rac_component([1, 1], axis_count=2), {}, {}, "explored has 2 columns, expected 1"),
    ],
)
def test_an_invalid_setting_or_array_is_named(component, settings, arrays, message):
    stored = component.to_stored()
    stored = StoredComponent(stored.settings | settings, stored.arrays | arrays)
    with pytest.raises(ValueError, match=message):
        load_veto_component(stored, PROFILE)
