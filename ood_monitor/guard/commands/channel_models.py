"""Determines what each command channel is, from the profile and the recordings together."""

from collections.abc import Sequence
from dataclasses import replace

from ood_monitor.errors import InputError
from ood_monitor.model.envelope import CommandChannelModel, Envelope
from ood_monitor.profile import Profile
from ood_monitor.signals.sources import is_stopped_by_silence


def resolve_channel_models(profile: Profile, envelope: Envelope) -> list[CommandChannelModel]:
    """Return the recorded channel models, with each channel that `hold` holds as a position."""
    contingency = profile.guard.fallback
    if contingency is None or contingency.kind != "hold":
        return list(envelope.command_channels)
    models, state_names = [], list(profile.state)
    for name, model in zip(profile.command, envelope.command_channels, strict=True):
        if name not in contingency.values:
            measured = contingency.measured.get(name)
            index = state_names.index(measured) if measured else model.feedback_index
            model = replace(model, kind="position", feedback_index=index, position_index=index)
        models.append(model)
    return models


def is_zero_a_stop(profile: Profile) -> bool:
    """Return whether an all-zero command stops the robot: it is a twist, or `stop` is declared."""
    contingency = profile.guard.fallback
    return (contingency is not None and contingency.kind == "stop") or is_stopped_by_silence(
        profile
    )


def find_joint_indices(profile: Profile, models: Sequence[CommandChannelModel]) -> list[int]:
    """Return the indices of the position commands that get speed and acceleration limits.

    A vehicle's steering angle and a discrete command are not among them.
    """
    is_vehicle = is_zero_a_stop(profile) or (
        profile.guard.fallback is None and _may_be_a_vehicle(models)
    )
    return [
        index
        for index, (model, channel) in enumerate(zip(models, profile.command.values(), strict=True))
        if model.kind == "position" and not (is_vehicle or channel.values)
    ]


def check_command_settings(profile: Profile, envelope: Envelope) -> None:
    """Raise InputError for a setting that the recordings show would be unsafe or ineffective."""
    _check_contingency(profile, envelope)
    models, scale = resolve_channel_models(profile, envelope), profile.guard.cautious.scale
    joint_indices = find_joint_indices(profile, models)
    for index, (name, channel) in enumerate(profile.command.items()):
        if channel.max_acceleration and index not in joint_indices:
            raise InputError(
                f"command: {name} is not a joint's position, so it takes no max_acceleration; "
                "the acceleration limit of a velocity is its max_rate"
            )
        factor = scale.get(name, 1) if isinstance(scale, dict) else scale
        if factor not in (None, 1) and index in joint_indices:
            raise InputError(
                f"guard.cautious.scale: {name} is a position, so scaling it by {factor:g} would "
                "move the joint; remove its scale"
            )


def _may_be_a_vehicle(models: Sequence[CommandChannelModel]) -> bool:
    """Return whether position commands don't outnumber velocity ones, so may be steering angles."""
    kinds = [model.kind for model in models]
    return kinds.count("position") <= kinds.count("velocity")


def _check_contingency(profile: Profile, envelope: Envelope) -> None:
    """Raise InputError if the recordings show that the contingency would move the robot.

    Skips the channels that have an explicit value in the contingency's `values`.
    """
    if (contingency := profile.guard.fallback) is None:
        return
    state_names, kind = list(profile.state), contingency.kind
    # A vehicle that stops may straighten its wheels.
    is_vehicle = kind == "stop" and _may_be_a_vehicle(envelope.command_channels)
    for name, model in zip(profile.command, envelope.command_channels, strict=True):
        if name in contingency.values:
            continue
        feedback = None if model.feedback_index is None else state_names[model.feedback_index]
        measured = contingency.measured.get(name)
        is_steering = is_vehicle and model.low <= 0 <= model.high
        if kind == "hold" and model.kind == "velocity":
            problem = f"`hold` would keep {name} moving: the recordings show a velocity; use `stop`"
        elif kind != "hold" and model.kind == "position" and not is_steering:
            problem = (
                f"`{kind}` would drive {name} to 0: the recordings show a position; use `hold`"
            )
        elif kind == "hold" and measured and feedback and measured != feedback:
            problem = f"{name} is measured by {feedback} in the recordings, not by {measured}"
        else:
            continue
        raise InputError(f"guard.contingency: {problem}")
