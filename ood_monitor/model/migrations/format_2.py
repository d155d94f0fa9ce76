"""Adds what format 2 lacks: the recorded acceleration of each position command."""

from dataclasses import replace

from ood_monitor.model.model import Model
from ood_monitor.model.motion import measure_accelerations
from ood_monitor.signals.samples import Samples


def migrate_format_2(model: Model) -> Model:
    """Return `model` with accelerations measured in its stored sample of the training data.

    Without a sample they stay unknown, and the gate derives its limits from the recorded speeds.
    """
    if model.detectors is None or model.detectors.sample is None:
        return model
    samples = Samples(model.detectors.sample.rows, len(model.profile.state))
    channels = measure_accelerations(model.profile, model.envelope.command_channels, samples)
    return replace(model, envelope=replace(model.envelope, command_channels=channels))
