"""A trained model: the profile and the typed components that training produced for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ood_monitor.errors import InputError
from ood_monitor.model.component import StoredComponent
from ood_monitor.model.detection import COMPONENT_TYPES, DetectionModel
from ood_monitor.model.envelope import Envelope
from ood_monitor.model.veto import ReachBackComponent, VetoComponent, load_veto_component
from ood_monitor.profile import Profile


@dataclass(frozen=True, kw_only=True)
class Model:
    """Everything that the gate and the monitor need to guard one robot."""

    profile: Profile
    envelope: Envelope
    # None for a model that serves only a gate. Read it through `detection`.
    detectors: DetectionModel | None = None
    veto: VetoComponent | None = None
    # The recordings, the package version and the notes of the training run, as JSON.
    provenance: dict[str, Any] = field(default_factory=dict)
    # The SHA-256 of the file that the model was loaded from; empty for one that was not.
    digest: str = ""

    @property
    def detection(self) -> DetectionModel:
        """The detectors and their thresholds. Raises InputError if the model has none."""
        if self.detectors is None:
            raise InputError("the model has no detectors; train it again")
        return self.detectors

    @property
    def has_veto(self) -> bool:
        """Whether training produced a usable veto."""
        return self.veto is not None and self.veto.kind != "none"

    def is_enforced_by_veto(self, region_name: str) -> bool:
        """Return whether the veto keeps the robot out of the forbidden region `region_name`."""
        # A veto of format 1 lists no reserves, and enforces every limit.
        return isinstance(self.veto, ReachBackComponent) and (
            self.veto.reserves is None or region_name in self.veto.reserves
        )

    @classmethod
    def from_stored(
        cls,
        profile: Profile,
        stored: Mapping[str, StoredComponent],
        provenance: dict[str, Any],
        digest: str,
    ) -> Model:
        """Return the model with the `stored` components, or raise ValueError for a damaged one."""
        axis_lengths = {"states": len(profile.state), "commands": len(profile.command)}
        has_detectors = not stored.keys().isdisjoint(COMPONENT_TYPES)
        return cls(
            profile=profile,
            envelope=Envelope.from_stored(stored["envelope"], axis_lengths),
            detectors=DetectionModel.from_stored(stored, profile) if has_detectors else None,
            veto=load_veto_component(stored["veto"], profile) if "veto" in stored else None,
            provenance=provenance,
            digest=digest,
        )

    def to_stored(self) -> dict[str, StoredComponent]:
        """Return the components to write, by stored name."""
        stored = self.detectors.to_stored() if self.detectors else {}
        stored["envelope"] = self.envelope.to_stored()
        if self.veto:
            stored["veto"] = self.veto.to_stored()
        return stored
