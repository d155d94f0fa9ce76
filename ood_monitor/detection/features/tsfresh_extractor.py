"""Features outside the compiled set, from tsfresh's own calculators."""

import difflib
import warnings
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from ood_monitor.detection.features.settings import Feature, format_feature_name
from ood_monitor.errors import InputError
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.extras import require_extra


class TsfreshExtractor:
    """Computes `features` with tsfresh's calculators; `names` has their column names."""

    def __init__(self, features: list[Feature]) -> None:
        require_extra("train", "tsfresh")
        from tsfresh.feature_extraction import feature_calculators

        calculators = {
            name: function
            for name, function in vars(feature_calculators).items()
            # Calculators with an `index_type` need a datetime index, which a window lacks.
            if hasattr(function, "fctype") and not hasattr(function, "index_type")
        }
        self.names = [format_feature_name(feature) for feature in features]
        self._calls = []
        for name, group in groupby(features, key=lambda feature: feature[0]):
            if name not in calculators:
                nearest = difflib.get_close_matches(name, calculators, n=1, cutoff=0)[0]
                raise InputError(
                    f"detection.features: tsfresh has no calculator {name!r} for plain windows; "
                    f"the nearest is {nearest!r}"
                )
            self._calls.append((calculators[name], [parameters for _, parameters in group]))

    def __call__(self, windows: FloatArray) -> FloatArray:
        """Return a (windows, features) table for `windows` of shape (windows, samples)."""
        # Calculators warn of each feature that a window leaves undefined.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.array(
                [list(self._iter_feature_values(window)) for window in windows], dtype=np.float64
            )

    def _iter_feature_values(self, window: FloatArray) -> Iterator[Any]:
        """Yield one window's feature values, in the order of `names`."""
        for calculator, parameter_sets in self._calls:
            if calculator.fctype == "combiner":
                # `strict` catches a merged duplicate, which would shift every later column.
                results = calculator(window, param=parameter_sets)
                yield from (value for _, (_, value) in zip(parameter_sets, results, strict=True))
            else:
                yield from (calculator(window, **parameters) for parameters in parameter_sets)
