from dataclasses import dataclass

import numpy as np
import pytest

from ood_monitor.model.component import (
    ModelComponent,
    StoredComponent,
    declare_array,
    declare_setting,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer(ModelComponent):
    unit_count: int = declare_setting("units")
    label: str | None = None
    weights: np.ndarray = declare_array("inputs", 2, key="w")
    bias: np.ndarray = declare_array("inputs")


SETTINGS, ARRAYS = {"units": 2}, {"w": np.ones((3, 2)), "bias": np.arange(3)}


def test_a_component_is_saved_under_its_stored_keys_without_unset_fields():
    layer = Layer.from_stored(StoredComponent(SETTINGS, ARRAYS))
    assert (layer.unit_count, layer.label, layer.weights.shape) == (2, None, (3, 2))
    assert layer.to_stored() == StoredComponent(SETTINGS, ARRAYS)


@pytest.mark.parametrize(
    ("settings", "arrays", "message"),
    [
        ({}, {}, "units is missing from Layer"),
        ({"units": "many"}, {}, "units: Input should be a valid integer"),
        (SETTINGS, {"w": np.ones(3)}, "w has 1 axes, expected 2"),
        (SETTINGS, {"w": np.ones((3, 1))}, r"w has the shape \(3, 1\), expected \(3, 2\)"),
        (SETTINGS, {"bias": np.ones(4)}, r"bias has the shape \(4,\), expected \(3,\)"),
        (SETTINGS, {"bias": np.array(list("abc"))}, "bias has the non-numeric dtype"),
    ],
)
def test_a_damaged_component_is_rejected_with_its_key(settings, arrays, message):
    with pytest.raises(ValueError, match=message):
        Layer.from_stored(StoredComponent(settings, ARRAYS | arrays))
