"""Gives each signal the name and the physical units that the robot's engineer would use."""

import re

import numpy as np

from ood_monitor.model import Model
from ood_monitor.model.signals import SignalForm
from ood_monitor.profile.channels import find_source_topic
from ood_monitor.signals.samples import FloatArray

# By the conventions of REP 103. The keys are patterns for the end of a channel's name.
FIELD_LABELS = {
    r"linear/x": "forward speed",
    r"linear/y": "sideways speed",
    r"linear/z": "vertical speed",
    r"angular(_velocity)?/x": "roll rate",
    r"angular(_velocity)?/y": "pitch rate",
    r"angular(_velocity)?/z": "turn rate",
    r"linear_acceleration/x": "forward acceleration",
    r"linear_acceleration/y": "sideways acceleration",
    r"linear_acceleration/z": "vertical acceleration",
}
# For each channel of a form that has several: its signal's label, and whether that is a change.
GROUP_LABELS = {
    SignalForm.ROTATION: (
        ("backward tilt", False),
        ("sideways tilt", False),
        ("turn rate", True),
        ("quaternion length", False),
    ),
    SignalForm.PLANAR_DISTANCE: (("speed over ground", True), ("speed over ground", True)),
}


class SignalLabels:
    """Each signal's label, physical scale and command, by channel index.

    `scales` has the size of one standardized unit in the channel's own units, per second if the
    signal is a change. `command_indices` has the command that sets the signal, or None.
    """

    def __init__(self, model: Model) -> None:
        profile, signals = model.profile, model.detection.signals
        forms, group_starts = signals.forms, signals.group_starts
        self.labels, change_flags = [], []
        for index, name in enumerate(profile.state):
            label, is_change = _label_channel(name, find_source_topic(name, profile.topics)), False
            if forms[index] == SignalForm.CHANGE:
                label, is_change = f"{label}, change a second", True
            elif forms[index] != SignalForm.LEVEL:
                start = group_starts[index]
                label, is_change = GROUP_LABELS[SignalForm(forms[start])][index - start]
            self.labels.append(label)
            change_flags.append(is_change)
        rate_factors = np.where(change_flags, profile.rate, 1.0)
        self.scales: FloatArray = signals.signal_std * rate_factors
        level_centers = signals.angle_centers * (forms == SignalForm.LEVEL)
        self._offsets = signals.signal_mean * rate_factors + level_centers
        commands_by_label = {
            self.labels[command.feedback_index]: index
            for index, command in enumerate(model.envelope.command_channels)
            if command.feedback_index is not None
            and forms[command.feedback_index] == SignalForm.LEVEL
        }
        commands_by_label |= {
            _label_channel(name, None): index for index, name in enumerate(profile.command)
        }
        self.command_indices = [commands_by_label.get(label) for label in self.labels]

    def convert_to_physical(self, signals: FloatArray) -> FloatArray:
        """Return standardized `signals` (..., channel) in the channels' own units."""
        return np.asarray(signals * self.scales + self._offsets)


def _label_channel(channel: str, topic: str | None) -> str:
    """Return a readable label for a standard field or a joint of `topic`, else `channel` itself.

    >>> _label_channel("/joint_states/elbow/velocity", "/joint_states")
    'elbow velocity'
    >>> _label_channel("/odom/linear/x", "/odom")
    'forward speed'
    """
    for pattern, label in FIELD_LABELS.items():
        if re.search(f"[/.]{pattern.replace('/', '[/.]')}$", channel):
            return label
    path = channel.removeprefix(f"{topic}/")
    is_joint = path != channel and re.fullmatch(r".+/(position|velocity|effort)", path)
    return " ".join(path.rsplit("/", 1)) if is_joint else channel
