"""Combines a trained model with settings that changed after training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ood_monitor.errors import InputError
from ood_monitor.model.model import Model
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import CommandChannel, StateChannel
from ood_monitor.profile.detection import DetectionSettings
from ood_monitor.profile.regions import list_regions
from ood_monitor.profile.veto import MAX_KEEP_OUT_ZONES, VetoSettings

Channel = TypeVar("Channel", StateChannel, CommandChannel)


def apply_profile(model: Model, profile: Profile) -> Model:
    """Return `model` with another `profile`; raise InputError if that needs retraining."""
    requested = _get_trained_settings(profile, model.has_veto)
    for name, value in _get_trained_settings(model.profile, model.has_veto).items():
        if requested[name] != value:
            raise InputError(
                f"the profile doesn't match the model's {name}: it has {requested[name]}, "
                f"the model {value}; retrain, or undo the change"
            )
    detection, budget = profile.detection, model.profile.detection.false_alarms_per_hour
    # `train` may have been given its budget on the command line.
    if "false_alarms_per_hour" not in detection.model_fields_set:
        detection = detection.model_copy(update={"false_alarms_per_hour": budget})
    _check_detection_tunable(model, detection)
    return replace(model, profile=profile.model_copy(update={"detection": detection}))


def inherit_running_settings(model: Model, running: Model) -> Model:
    """Return `model` merged with the settings of `running`; raise InputError on a conflict.

    It gets the topics, guard settings and false-alarm budget of `running`, the tighter of each
    limit, and the keep-out zones and muted channels of both.
    """
    new, old = model.profile, running.profile
    if new.rate != old.rate or [*new.state] != [*old.state] or [*new.command] != [*old.command]:
        raise InputError(
            "the new model has other channels or another rate; restart the nodes with it"
        )
    detection = {
        "false_alarms_per_hour": old.detection.false_alarms_per_hour,
        "mute": list(dict.fromkeys([*old.detection.mute, *new.detection.mute])),
    }
    inherited = {
        "topics": old.topics,
        "guard": old.guard,
        "state": {name: _intersect_limits(name, old.state, new.state) for name in old.state},
        "command": {
            name: _intersect_limits(name, old.command, new.command) for name in old.command
        },
        "detection": new.detection.model_copy(update=detection),
        "veto": _merge_regions(old.veto, new.veto),
    }
    profile = new.model_copy(update=inherited)
    _check_veto_coverage(model, running, profile)
    _check_detection_tunable(model, profile.detection)
    return replace(model, profile=profile)


def _intersect_limits(name: str, old: Mapping[str, Channel], new: Mapping[str, Channel]) -> Channel:
    """Return channel `name` with the tighter of each limit in `old` and `new`.

    Raises InputError if their ranges are disjoint.
    """
    running, channel = old[name], new[name]
    low = max((item.min for item in (running, channel) if item.min is not None), default=None)
    high = min((item.max for item in (running, channel) if item.max is not None), default=None)
    if low is not None and high is not None and low > high:
        raise InputError(
            f"the new model's limits on {name} exclude those in force; restart the nodes with it"
        )
    limits = {"min": low, "max": high}
    if isinstance(running, CommandChannel) and isinstance(channel, CommandChannel):
        limits = dict(running.intersect_limits(channel))
    return channel.model_copy(update=limits)


def _merge_regions(old: VetoSettings, new: VetoSettings) -> VetoSettings:
    """Return `new` with the fence and keep-out zones of both, and the larger base radius.

    Raises InputError if the fences or base positions differ, or there are too many zones.
    """
    if old.fence and new.fence and old.fence != new.fence:
        raise InputError(
            "the new model has another fence than the one in force; restart the nodes with it"
        )
    if old.base and new.base and old.base.position != new.base.position:
        raise InputError("the new model has another veto.base.position; restart the nodes with it")
    zones = [*new.keep_out, *(zone for zone in old.keep_out if zone not in new.keep_out)]
    if len(zones) > MAX_KEEP_OUT_ZONES:
        raise InputError(
            f"with those in force, the new model has over {MAX_KEEP_OUT_ZONES} keep-out zones; "
            "restart the nodes with it"
        )
    base = max(filter(None, (new.base, old.base)), key=lambda base: base.radius, default=None)
    return new.model_copy(update={"base": base, "fence": old.fence or new.fence, "keep_out": zones})


def _check_veto_coverage(model: Model, running: Model, profile: Profile) -> None:
    """Raise InputError if `profile` has a limit that the veto of `model` can't keep.

    A veto knows only the limits that it was trained with, and a latch comes only at the crossing.
    """
    regions, trained_regions = list_regions(profile), list_regions(model.profile)
    if not model.has_veto:
        if running.has_veto:
            names = [region.name for region in list_regions(running.profile)]
            raise InputError(
                f"the new model has no veto for {', '.join(names) or 'the recorded failures'}; "
                "restart the nodes with it"
            )
        return
    for region in regions:
        if region not in trained_regions:
            raise InputError(
                f"the new model's veto was trained without {region.name}, as it is in force now; "
                "retrain the model, or restart the nodes with it"
            )


def _check_detection_tunable(model: Model, detection: DetectionSettings) -> None:
    """Raise InputError if `detection` mutes or changes the budget of a format 1 `model`."""
    budget = model.profile.detection.false_alarms_per_hour
    if (detection.mute or detection.false_alarms_per_hour != budget) and not model.detection.sample:
        raise InputError(
            "a model of format 1 can't change its budget or mute a channel; retrain it"
        )


def _get_trained_settings(profile: Profile, has_veto: bool) -> dict[str, Any]:
    """Return the settings that can't change without retraining, by their name in messages."""
    settings = {
        "rate": profile.rate,
        "state channels": list(profile.state),
        "command channels": list(profile.command),
        "channel kinds": [channel.kind for channel in profile.state.values()],
        "detection settings": profile.detection.model_dump(include={"window", "features"}),
        "veto settings": profile.veto.model_dump(
            exclude=set() if has_veto else {"keep_out", "fence", "base"}
        ),
    }
    if has_veto:
        settings["state limits"] = [
            (channel.min, channel.max) for channel in profile.state.values()
        ]
    return settings
