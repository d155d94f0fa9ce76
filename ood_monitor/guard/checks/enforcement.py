"""Describes to the user which mechanism enforces each declared limit."""

import math

from ood_monitor.model import Model
from ood_monitor.profile.channels import CommandChannel
from ood_monitor.profile.regions import Region, list_regions


def describe_enforcement(model: Model) -> list[str]:
    """Return one sentence for each state limit and each limited command: what enforces it."""
    sentences = []
    for region in list_regions(model.profile):
        subject = region.name
        if not region.is_bound:
            subject = f"{region.name.capitalize()} ({', '.join(region.channels)})"
        sentences.append(f"{subject}: {_describe_mechanism(model, region)}.")
    for name, channel in model.profile.command.items():
        if limits := _format_limits(channel):
            sentences.append(f"{name} ({limits}): the gate limits every command.")
    return sentences


def _describe_mechanism(model: Model, region: Region) -> str:
    """Return a phrase that says what keeps the robot out of `region`."""
    profile = model.profile
    veto = None if profile.guard.is_command_read_only else model.veto
    if veto and model.is_enforced_by_veto(region.name):
        return "the veto, and a latch when it is crossed"
    hold, channel_name = profile.guard.fallback, region.channels[0]
    is_goal_joint = profile.guard.action and hold and channel_name in hold.measured.values()
    if region.is_bound and is_goal_joint and not profile.state[channel_name].period:
        return "a check of every trajectory, and a latch when it is crossed"
    if _is_braked_before(model, region):
        return "braking before it, and a latch when it is crossed"
    if veto and veto.kind == "rac":
        return "a latch when it is crossed; the RAC veto knows recorded failures, not limits"
    return "a latch when it is crossed; nothing stops the robot before that"


def _is_braked_before(model: Model, region: Region) -> bool:
    """Return whether `region` bounds a joint that follows a position command through the gate."""
    profile, channel_name = model.profile, region.channels[0]
    if not region.is_bound or profile.guard.is_command_read_only:
        return False
    state_index = list(profile.state).index(channel_name)
    return not profile.state[channel_name].period and any(
        (channel.kind, channel.feedback_index) == ("position", state_index)
        and channel.tolerance < math.inf
        for channel in model.envelope.command_channels
    )


def _format_limits(channel: CommandChannel) -> str:
    """Return the limits that `channel` sets, as in "max 1.0, max_rate 2.0"; empty if none."""
    settings = channel.model_dump(mode="json")
    return ", ".join(f"{key} {value}" for key, value in settings.items() if value is not None)
