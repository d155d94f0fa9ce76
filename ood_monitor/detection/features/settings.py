"""Feature settings and feature names, in tsfresh's format."""

from itertools import product
from typing import Any

# Each calculator's name with its parameter sets, or None if it has no parameters.
FeatureSettings = dict[str, list[dict[str, Any]] | None]
# A calculator's name with one parameter set.
Feature = tuple[str, dict[str, Any]]


def build_parameter_grid(**values: Any) -> list[dict[str, Any]]:
    """Return every combination of the keywords' values; the last keyword varies fastest."""
    return [
        dict(zip(values, combination, strict=True)) for combination in product(*values.values())
    ]


def flatten_settings(settings: FeatureSettings) -> list[Feature]:
    """Return a (calculator, parameters) pair per feature, with YAML's lists turned into tuples."""
    return [
        (
            calculator,
            {
                key: tuple(value) if isinstance(value, list) else value
                for key, value in parameters.items()
            },
        )
        for calculator, parameter_sets in settings.items()
        for parameters in parameter_sets or [{}]
    ]


def format_feature_name(feature: Feature) -> str:
    """Return tsfresh's column name for `feature`, such as `quantile__q_0.1`."""
    calculator, parameters = feature
    parameter_names = [
        f'{key}_"{value}"' if isinstance(value, str) else f"{key}_{value}"
        for key, value in sorted(parameters.items())
    ]
    return "__".join([calculator, *parameter_names])
