"""The trained values of a reach-back veto."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.component import StoredComponent, declare_array, declare_setting
from ood_monitor.model.veto.base import CalibratedVetoComponent
from ood_monitor.model.veto.reach_back_parameters import ReachBackParameters
from ood_monitor.model.veto.reach_back_validation import check_parameters, check_profile_indices
from ood_monitor.model.veto.records import FLOAT, fill_prefix, get_fields, make_record
from ood_monitor.profile import Profile

_FIELDS = get_fields(ReachBackParameters)
_NAMES_BY_KEY = {field.key or name: name for name, field in _FIELDS.items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class ReachBackComponent(CalibratedVetoComponent):
    """The parameters that reach-back's kernels read, and a summary of them for the user."""

    kind: str = "reach_back"
    # Each of its fields is stored as an array of its own.
    parameters: ReachBackParameters = declare_array(
        default_factory=lambda: make_record(ReachBackParameters)
    )
    # The reserve of each enforced limit, by region name and in the units of its channels.
    # None in a veto of format 1, which enforces every limit.
    reserves: dict[str, float] | None = None
    # Of the general model only: the limits' mean reserve as a clearance, and the longest delay.
    mean_reserve: float | None = declare_setting("reserve", default=None)
    delay_samples: int | None = declare_setting("delay", default=None)

    @classmethod
    def from_stored(
        cls, stored: StoredComponent, axis_lengths: dict[str, int] | None = None
    ) -> ReachBackComponent:
        """Return the validated component, or raise ValueError naming the stored key at fault."""
        summary = super().from_stored(StoredComponent(stored.settings), axis_lengths)
        parameters = _parse_parameters(stored.arrays)
        check_parameters(parameters)
        return replace(summary, parameters=parameters)

    def to_stored(self) -> StoredComponent:
        """Return the settings, and one array for each field of `parameters`, by stored key."""
        arrays = {
            key: np.array(getattr(self.parameters, name), _FIELDS[name].dtype)
            for key, name in _NAMES_BY_KEY.items()
        }
        return StoredComponent(super().to_stored().settings, arrays)

    def check_profile(self, profile: Profile) -> None:
        """Raise ValueError if the parameters index a channel or a region that the profile lacks."""
        check_profile_indices(self.parameters, profile)


def _parse_parameters(arrays: Mapping[str, NDArray[Any]]) -> ReachBackParameters:
    """Return a record of the stored arrays, with zeros where format 1 has fewer or shorter ones."""
    parameters = make_record(ReachBackParameters)
    for key, array in arrays.items():
        if key not in _NAMES_BY_KEY:
            raise ValueError(f"{key} is not an array of a reach-back veto")
        name = _NAMES_BY_KEY[key]
        dtype, shape, _ = _FIELDS[name]
        if array.dtype.kind not in ("biuf" if dtype == FLOAT else "biu"):
            raise ValueError(f"{key} has the dtype {array.dtype}, expected {np.dtype(dtype)}")
        if array.ndim != len(shape) or np.greater(array.shape, shape).any():
            raise ValueError(f"{key} has the shape {array.shape}, expected at most {shape}")
        if shape:
            fill_prefix(getattr(parameters, name), array)
        else:
            setattr(parameters, name, array.astype(dtype))
    return parameters
