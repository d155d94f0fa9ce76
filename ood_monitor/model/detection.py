"""The components of a model that the monitor needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ood_monitor.model.calibration import CalibrationComponent, SampleComponent
from ood_monitor.model.component import ModelComponent, StoredComponent
from ood_monitor.model.predictor import HIDDEN_INPUT_BLOCK_COUNT, PredictorComponent
from ood_monitor.model.published import DexterComponent, PedmComponent
from ood_monitor.model.signals import SignalsComponent
from ood_monitor.model.statistic_config import Source
from ood_monitor.model.statistics import StatisticsComponent
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import get_row_width

# By stored name, which is also the name of the field in DetectionModel.
COMPONENT_TYPES: dict[str, type[ModelComponent]] = {
    "signals": SignalsComponent,
    "statistics": StatisticsComponent,
    "predictor": PredictorComponent,
    "dexter": DexterComponent,
    "pedm": PedmComponent,
    "calibration": CalibrationComponent,
    "sample": SampleComponent,
}
REQUIRED_COMPONENTS = ("signals", "statistics", "predictor", "calibration")


@dataclass(frozen=True, kw_only=True, eq=False)
class DetectorSet:
    """The components that compute the statistics, without thresholds."""

    signals: SignalsComponent
    predictor: PredictorComponent
    statistics: StatisticsComponent
    dexter: DexterComponent | None = None
    pedm: PedmComponent | None = None

    @property
    def published(self) -> dict[Source, DexterComponent | PedmComponent]:
        """Those of DEXTER and PEDM that are present, by the source that each computes."""
        components = (Source.DEXTER, self.dexter), (Source.PEDM, self.pedm)
        return {source: component for source, component in components if component}

    @property
    def notes(self) -> list[str]:
        """The training messages for the user, on glitching channels and tsfresh's run time."""
        return [*self.signals.notes, *(self.dexter.notes if self.dexter else [])]

    def drop_published(self) -> DetectorSet:
        """Return a copy without DEXTER and PEDM, which take most of the scoring time."""
        return replace(self, dexter=None, pedm=None)


@dataclass(frozen=True, kw_only=True, eq=False)
class DetectionModel(DetectorSet):
    """The detectors with their thresholds. A model from format 1 has no `sample`."""

    calibration: CalibrationComponent
    sample: SampleComponent | None = None
    # By component, the stored keys that no field holds. They are written back unchanged.
    unknown_keys: Mapping[str, StoredComponent] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: Mapping[str, StoredComponent], profile: Profile) -> DetectionModel:
        """Return the detection components among `stored`, validated against `profile`.

        Raises ValueError, naming the component and its key, if one is missing or damaged.
        """
        if missing := [name for name in REQUIRED_COMPONENTS if name not in stored]:
            raise ValueError(f"the model lacks the components {missing}")
        axis_lengths = _get_axis_lengths(profile)
        components, unknown_keys = {}, {}
        for name, component_type in COMPONENT_TYPES.items():
            if name in stored:
                try:
                    components[name] = component_type.from_stored(stored[name], axis_lengths)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from error
                unknown_keys[name] = _subtract_keys(stored[name], components[name].to_stored())
        model = cls(**components, unknown_keys=unknown_keys)  # type: ignore[arg-type]
        model._check_consistency(stored)
        return model

    def to_stored(self) -> dict[str, StoredComponent]:
        """Return the components to write, by stored name."""
        stored = {}
        for name in COMPONENT_TYPES:
            if (component := getattr(self, name)) is not None:
                known, unknown = component.to_stored(), self.unknown_keys.get(name)
                unknown = unknown or StoredComponent()
                stored[name] = StoredComponent(
                    unknown.settings | known.settings, unknown.arrays | known.arrays
                )
        return stored

    def _check_consistency(self, stored: Mapping[str, StoredComponent]) -> None:
        """Raise ValueError if the calibration and the statistics name different detectors.

        Also if a statistic needs a DEXTER or PEDM component, or its score moments, that is missing.
        """
        if self.calibration.detector_names != self.statistics.detector_names:
            raise ValueError(
                f"calibration: detectors is {self.calibration.detector_names}, "
                f"and the statistics are named {self.statistics.detector_names}"
            )
        sources = {config.source for config in self.statistics.configs}
        for source in sources & {Source.DEXTER, Source.PEDM}:
            if source not in self.published:
                raise ValueError(f"the model has a statistic of {source.value}, but no component")
            # The field's default would rescale the score without an error.
            if "healthy" not in stored[source.value].arrays:
                raise ValueError(f"{source.value}: healthy is missing")


def _get_axis_lengths(profile: Profile) -> dict[str, int]:
    """Return the lengths of the named array axes that the profile determines."""
    channel_count, command_count = len(profile.state), len(profile.command)
    return {
        "channels": channel_count,
        "commands": command_count,
        "inputs": channel_count + command_count,
        "hidden_rows": HIDDEN_INPUT_BLOCK_COUNT * (channel_count + command_count) + 1,
        "row_width": get_row_width(channel_count, command_count),
    }


def _subtract_keys(stored: StoredComponent, known: StoredComponent) -> StoredComponent:
    """Return the settings and arrays of `stored` whose keys `known` lacks."""
    return StoredComponent(
        {key: value for key, value in stored.settings.items() if key not in known.settings},
        {key: array for key, array in stored.arrays.items() if key not in known.arrays},
    )
