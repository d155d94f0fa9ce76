"""Decides the contents of a drafted profile, and records the reason for each decision."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ood_monitor.drafting.channel_kinds import (
    find_quaternion_channels,
    find_xyzw_channels,
    infer_channel_kind,
)
from ood_monitor.drafting.channel_statistics import ChannelStatistics, accumulate_run
from ood_monitor.drafting.command_identification import identify_command_channels
from ood_monitor.drafting.command_selection import (
    find_trajectory_action,
    get_read_only_reason,
    get_unused_field_reason,
    infer_command_channels,
    list_unselected_fields,
    select_unchecked_fields,
)
from ood_monitor.drafting.inventory import ChannelInventory
from ood_monitor.drafting.rates import choose_sampling_rate, derive_topic_settings
from ood_monitor.drafting.sample_analysis import (
    compute_command_correlation,
    find_leading_topic,
    list_ambiguous_topics,
    read_preview_samples,
)
from ood_monitor.drafting.sensor_checks import check_single_publisher, find_sensor_warnings
from ood_monitor.drafting.state_selection import (
    MAX_CANDIDATE_COUNT,
    find_exclusions_by_name,
    find_exclusions_by_statistics,
)
from ood_monitor.drafting.urdf import ChannelLimits, derive_channel_limits, read_joint_limits
from ood_monitor.drafting.vocabulary import CONSTANT_REASON, get_metadata_reason
from ood_monitor.errors import InputError
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import (
    MAX_COMMAND_CHANNELS,
    MAX_STATE_CHANNELS,
    WILDCARD_TOPIC,
    ChannelKind,
    TopicSettings,
)
from ood_monitor.recordings.bags.definitions import Definitions
from ood_monitor.recordings.opening import open_recording, read_from_start
from ood_monitor.signals.samples import Samples
from ood_monitor.utils.progress import track_progress

# A twist's timeout is extended only if holding the command, instead of timing out to zero, raises
# its correlation with the state by more than this.
MIN_HOLD_CORRELATION_GAIN = 0.1


@dataclass(frozen=True)
class DraftRequest:
    """The options of `ood-monitor init`. Empty globs and a `rate` of None mean automatic."""

    recordings: Sequence[Path]
    state_globs: Sequence[str] = ()
    command_globs: Sequence[str] = ()
    rate: float | None = None
    msg_directories: Sequence[Path] = ()
    urdf: Path | None = None


@dataclass(frozen=True)
class Draft:
    """The contents of a drafted profile, with the reasons that are written as its comments."""

    inventory: ChannelInventory
    statistics: dict[str, ChannelStatistics]
    rate: float
    rate_reason: str
    # Each state channel's kind, and the reason for that kind.
    state: dict[str, tuple[ChannelKind, str]]
    command: list[str]
    unchecked_fields: list[str]
    topics: dict[str, TopicSettings]
    # The reason for each excluded channel.
    exclusions: dict[str, str]
    warnings: Sequence[str] = ()
    # Why the gate can't publish the command; empty if it can.
    read_only_reason: str = ""
    # The trajectory action that the gate can guard in place of a read-only command.
    action: str = ""
    command_models: Sequence[CommandChannelModel] = ()
    limits: Mapping[str, ChannelLimits] = field(default_factory=dict)


def draft_profile(request: DraftRequest) -> Draft:
    """Read the recordings in `request`, and return the channels, rates and limits for a profile.

    Raises InputError if they have no usable state, or too many channels.
    """
    joints = read_joint_limits(request.urdf) if request.urdf else {}
    draft = _draft_channels(request)
    with np.errstate(all="ignore"):
        if draft.command:
            draft = _analyze_command(draft, request)
        elif topic := _find_command_topic_in_state(draft, request):
            return draft_profile(replace(request, command_globs=[topic]))
    if not joints:
        return draft
    is_guarded = draft.action or not draft.read_only_reason
    commands = dict(zip(draft.command, draft.command_models, strict=False)) if is_guarded else {}
    limits = derive_channel_limits(joints, list(draft.state), commands, draft.statistics)
    return replace(draft, limits=limits)


def summarize_topic_exclusions(
    inventory: ChannelInventory, exclusions: Mapping[str, str]
) -> dict[str, str]:
    """Return one reason for each topic whose channels are all in `exclusions`.

    It is the most common reason, preferring those of varying measurements to those of constants,
    and those of constants to those of metadata.
    """
    reason_by_topic = {}
    for topic, names in inventory.channels_by_topic.items():
        if topic != WILDCARD_TOPIC and all(name in exclusions for name in names):
            counts = Counter(exclusions[name] for name in names)
            metadata_reasons = {get_metadata_reason(name) for name in names}
            reason_by_topic[topic] = max(
                counts,
                key=lambda reason: (
                    reason not in metadata_reasons,
                    reason != CONSTANT_REASON,
                    counts[reason],
                ),
            )
    return reason_by_topic


def _draft_channels(request: DraftRequest) -> Draft:
    """Return a draft with the channels and rates that names and per-channel statistics indicate."""
    definitions = Definitions(msg_directories=request.msg_directories)
    inventory = _read_inventory(request, definitions)
    state, command, exclusions = _select_candidates(request, inventory)
    read_only_reason = get_read_only_reason(
        command, inventory, is_explicit=bool(request.command_globs)
    )
    unselected_fields = [] if read_only_reason else list_unselected_fields(command, inventory)
    quaternion_candidates = [
        component
        for name in state
        for component in find_xyzw_channels(name, inventory.topic_by_channel)
        if component not in inventory.partial_channels
    ]
    channels = list(dict.fromkeys([*state, *command, *unselected_fields, *quaternion_candidates]))
    statistics = _measure_channels(request, definitions, channels, command)

    for name in state:
        if not statistics[name].finite_count:
            exclusions[name] = "never a finite number"
    if not request.state_globs:
        finite = {name: statistics[name] for name in state if name not in exclusions}
        exclusions |= find_exclusions_by_statistics(finite, inventory)
    for name in command:
        reason = get_unused_field_reason(name, inventory, statistics[name], bool(read_only_reason))
        if reason and (name not in request.command_globs or not statistics[name].finite_count):
            exclusions[name] = reason
    command = [name for name in command if name not in exclusions]
    state = [name for name in state if name not in exclusions]
    _check_channel_counts(request, state, command, inventory, exclusions)
    check_single_publisher(state, statistics, inventory)

    non_commands = {name: stats for name, stats in statistics.items() if name not in command}
    kinds = _infer_state_kinds(state, inventory, non_commands)
    rate, reason = choose_sampling_rate({name: statistics[name] for name in kinds}, request.rate)
    return Draft(
        inventory=inventory,
        statistics=statistics,
        rate=rate,
        rate_reason=reason,
        state=kinds,
        command=command,
        unchecked_fields=select_unchecked_fields(
            {name: statistics[name] for name in unselected_fields}, inventory
        ),
        topics=derive_topic_settings(
            {name: statistics[name] for name in [*kinds, *command]}, command, inventory
        ),
        exclusions=exclusions,
        warnings=list(find_sensor_warnings(state, statistics, inventory, exclusions)),
        read_only_reason=read_only_reason if command else "",
    )


def _read_inventory(request: DraftRequest, definitions: Definitions) -> ChannelInventory:
    """Return the channels and topics of all the recordings in `request`."""
    catalogs = []
    for path in track_progress(request.recordings, "listing channels"):
        with open_recording(path, definitions, request.rate) as recording:
            catalogs.append(recording.build_catalog())
    return ChannelInventory(catalogs)


def _select_candidates(
    request: DraftRequest, inventory: ChannelInventory
) -> tuple[list[str], list[str], dict[str, str]]:
    """Return the state and command channels to measure, and the reasons for excluding others."""
    exclusions: dict[str, str] = {}
    state = _expand_globs(request.state_globs, inventory, exclusions)
    command = _expand_globs(request.command_globs, inventory, exclusions)
    if not request.command_globs:
        inferred = infer_command_channels(inventory, search_fields=not request.state_globs)
        # A user who selects a command's fields as state wants no command.
        command = [] if set(inferred) & set(state) else inferred
    if not request.state_globs:
        by_name = find_exclusions_by_name(inventory)
        exclusions |= {name: reason for name, reason in by_name.items() if name not in command}
        state = [name for name in inventory.channels if name not in exclusions]
    state = [name for name in state if name not in command]
    partial_channels = inventory.partial_channels.intersection(state)
    exclusions |= dict.fromkeys(partial_channels, "not in every recording")
    state = [name for name in state if name not in exclusions]
    if request.state_globs or not 0 < len(state) <= MAX_CANDIDATE_COUNT:
        _check_channel_counts(request, state, command, inventory, exclusions)
    return state, command, exclusions


def _expand_globs(
    globs: Sequence[str], inventory: ChannelInventory, exclusions: dict[str, str]
) -> list[str]:
    """Return the channels that match `globs`, in recorded order.

    Metadata such as stamps is added to `exclusions` instead, unless a glob matches nothing else.
    The returned channels are removed from `exclusions`.
    """
    selected: set[str] = set()
    for glob in globs:
        matches = inventory.match_glob(glob)
        kept = [name for name in matches if not get_metadata_reason(name)] or matches
        selected.update(kept)
        exclusions |= {name: get_metadata_reason(name) or "" for name in set(matches) - set(kept)}
    for name in selected:
        exclusions.pop(name, None)
    return [name for name in inventory.channels if name in selected]


def _measure_channels(
    request: DraftRequest, definitions: Definitions, channels: list[str], command: list[str]
) -> dict[str, ChannelStatistics]:
    """Return the statistics of `channels` over all the recordings.

    Raises InputError if a recording lacks a `command` channel, unless its topic is merely silent.
    """
    statistics = {name: ChannelStatistics() for name in channels}
    for path in track_progress(request.recordings, "measuring"):
        with open_recording(path, definitions, request.rate) as recording:
            previous_counts = [statistics[name].count for name in command]
            accumulate_run(
                list(statistics.values()),
                track_progress(read_from_start(recording, channels), path.name),
            )
            for name, count in zip(command, previous_counts, strict=True):
                if statistics[name].count == count and not recording.is_source_idle(name):
                    raise InputError(recording.explain_missing_channel(name))
    return statistics


def _check_channel_counts(
    request: DraftRequest,
    state: list[str],
    command: list[str],
    inventory: ChannelInventory,
    exclusions: dict[str, str],
) -> None:
    """Raise InputError if there are too many channels, or no state channel."""
    for role, names, limit in (
        ("state", state, MAX_STATE_CHANNELS),
        ("command", command, MAX_COMMAND_CHANNELS),
    ):
        if len(names) > limit:
            raise InputError(
                f"{len(names)} {role} channels are over the limit of {limit}: choose with --{role}"
            )
    if not state:
        reasons = summarize_topic_exclusions(inventory, exclusions) | inventory.unusable_reasons
        columns = inventory.get_topic_channels(WILDCARD_TOPIC)
        reasons |= {name: exclusions[name] for name in columns if name in exclusions}
        examples = list({reason: f"{name}: {reason}" for name, reason in reasons.items()}.values())
        source = request.recordings[0] if len(request.recordings) == 1 else "the recordings"
        detail = "; ".join(examples[:3]) or "all that matched is a command"
        raise InputError(f"no usable numeric state channel in {source} ({detail})")


def _infer_state_kinds(
    state: list[str], inventory: ChannelInventory, statistics: dict[str, ChannelStatistics]
) -> dict[str, tuple[ChannelKind, str]]:
    """Return each state channel's kind and the reason for it, with quaternions completed.

    Each topic's fastest channels come first, since its first channel can trigger the sampling.
    """
    max_rates: dict[str, float] = {}
    for name in state:
        topic = inventory.topic_by_channel[name]
        max_rates[topic] = max(max_rates.get(topic, 0), statistics[name].rate or 0)

    def is_slower_than_topic(name: str) -> bool:
        """Return whether channel `name` arrives clearly less often than its topic's fastest."""
        topic = inventory.topic_by_channel[name]
        return topic != WILDCARD_TOPIC and (statistics[name].rate or 0) < 0.8 * max_rates[topic]

    kinds: dict[str, tuple[ChannelKind, str]] = {}
    for name in sorted(state, key=is_slower_than_topic):
        if quaternion := find_quaternion_channels(name, statistics):
            kinds |= dict.fromkeys(quaternion, ("quaternion", "q and -q are the same"))
        else:
            message_type = inventory.get_message_type(name)
            kinds[name] = infer_channel_kind(name, message_type, statistics[name])
    return kinds


def _read_preview(draft: Draft, request: DraftRequest) -> tuple[Profile, Samples] | None:
    """Return `draft` as a profile, and the first samples read with it; None if reading fails."""
    kinds = {name: kind for name, (kind, _) in draft.state.items()}
    return read_preview_samples(request.recordings, draft.rate, kinds, draft.command, draft.topics)


def _find_command_topic_in_state(draft: Draft, request: DraftRequest) -> str | None:
    """Return an automatically selected state topic that behaves like a command, or None."""
    if request.state_globs or request.command_globs:
        return None
    if not list_ambiguous_topics(list(draft.state), draft.inventory):
        return None
    preview = _read_preview(draft, request)
    return find_leading_topic(*preview, draft.inventory) if preview else None


def _analyze_command(draft: Draft, request: DraftRequest) -> Draft:
    """Return `draft` with fitted command models and, if there is one, the action to guard.

    A twist command gets neither, but a longer timeout if the base holds its last twist.
    """
    if draft.inventory.is_twist_command(draft.command):
        return _extend_timeout_if_twist_is_held(draft, request)
    preview = _read_preview(draft, request)
    models = identify_command_channels(*preview) if preview else []
    is_tracked = models and all(model.feedback_index is not None for model in models)
    action = find_trajectory_action(draft.command, draft.inventory) if is_tracked else ""
    return replace(draft, command_models=models, action=action)


def _extend_timeout_if_twist_is_held(draft: Draft, request: DraftRequest) -> Draft:
    """Return `draft` with a longer command timeout and a warning, if the base holds its twist.

    Most bases stop when their twist times out, but some are commanded only when it changes.
    """
    topic = draft.inventory.topic_by_channel[draft.command[0]]
    hold_seconds = max(draft.statistics[name].max_hold_seconds for name in draft.command)
    if topic not in draft.topics or hold_seconds <= draft.topics[topic].timeout:
        return draft
    settings = draft.topics[topic].model_copy(update={"timeout": math.ceil(1.5 * hold_seconds)})
    warning = (
        f"the base keeps moving while {topic} is silent, for up to {hold_seconds:.3g} s, so a dead "
        f"controller is noticed only after {settings.timeout:g} s; repeat the command at a steady "
        "rate instead"
    )
    extended = replace(
        draft, topics=draft.topics | {topic: settings}, warnings=[*draft.warnings, warning]
    )
    correlation, extended_correlation = (
        compute_command_correlation(preview[1])
        if (preview := _read_preview(option, request))
        else 0
        for option in (draft, extended)
    )
    return extended if extended_correlation > correlation + MIN_HOLD_CORRELATION_GAIN else draft
