"""Renders a draft as commented YAML, and as a summary for the terminal."""

import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from ood_monitor.drafting.command_selection import infer_discrete_values
from ood_monitor.drafting.draft import Draft, summarize_topic_exclusions
from ood_monitor.profile.channels import WILDCARD_TOPIC
from ood_monitor.profile.guard import POSITION_PATTERN, VELOCITY_PATTERN

_UNQUOTED_SCALAR_PATTERN = re.compile(r"[A-Za-z_/][\w/.]*", re.ASCII)
_YAML_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
# Longer lists of names are truncated, to keep the summary and the comments readable.
MAX_LISTED_NAME_COUNT = 12


def render_profile(draft: Draft) -> str:
    """Return the profile's YAML text, with the reason for each choice as a comment."""
    sections = [
        _render_header(draft),
        _render_state_section(draft),
        _render_command_section(draft),
        _render_topics_section(draft),
        _render_guard_section(draft),
        _render_exclusions(draft),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


def summarize_draft(draft: Draft) -> str:
    """Return a few lines on the draft's rate, channels, limits and warnings."""
    state_sources = _format_sources(draft, list(draft.state))
    command_sources = _format_sources(draft, draft.command)
    lines = [
        f"rate:     {draft.rate:g} Hz, {draft.rate_reason}",
        f"state:    {len(draft.state)} channel(s): {state_sources}",
        f"command:  {command_sources or 'none, so the gate will watch but not guard'}",
    ]
    if draft.action:
        lines.append(f"guarded:  the goals of {_escape_unprintable(draft.action)}")
    elif draft.read_only_reason:
        lines.append(f"          watched and not guarded, since {draft.read_only_reason}")
    if draft.limits:
        exceeded = [name for name, limits in draft.limits.items() if not limits.settings]
        lines.append(f"limits:   {len(draft.limits) - len(exceeded)} channel(s), from the URDF")
        if exceeded:
            lines.append(f"no limit: {_format_names(exceeded)}, recorded past the URDF's")
    if count := len(draft.exclusions) + len(draft.inventory.unusable_reasons):
        lines.append(f"left out: {count} channel(s) and topic(s); the profile says why")
    lines += [f"warning:  {_escape_unprintable(warning)}" for warning in draft.warnings]
    if draft.command and not (draft.read_only_reason or _render_proposed_contingency(draft)):
        lines.append("to guard: choose a contingency under `guard`; train and replay need none")
    return "\n".join(lines)


def _render_header(draft: Draft) -> Iterator[str]:
    """Yield the lines of the opening comment, the warnings and `rate`."""
    yield "# Drafted by `ood-monitor init`. It trains as it is; see docs/reference/profile.md."
    for warning in draft.warnings:
        yield from _wrap_comment(f"Warning: {_escape_unprintable(warning)}", "# ")
    yield ""
    yield f"rate: {draft.rate:.10g}  # samples a second, {draft.rate_reason}"


def _render_state_section(draft: Draft) -> Iterator[str]:
    """Yield the YAML lines of `state`."""
    yield "# To get a veto, add the limits that the robot must stay within: {min: -0.2, max: 0.2}."
    yield "state:"
    for name, (kind, reason) in draft.state.items():
        yield _render_channel(draft, name, {} if kind == "value" else {"kind": kind}, reason)


def _render_command_section(draft: Draft) -> Iterator[str]:
    """Yield the YAML lines of `command`, or a comment if there is no command."""
    if not draft.command:
        yield "# No command was chosen, so the gate only watches. `init --command GLOB` names one."
        return
    if draft.read_only_reason:
        yield f"# The gate only reads these, since {draft.read_only_reason}."
    else:
        yield "# The gate publishes this topic, T; remap the controller to T_request."
    if draft.action or not draft.read_only_reason:
        yield "# Add hard limits such as {min: -1, max: 1, max_rate: 2}. None are guessed."
    yield "command:"
    for name in draft.command:
        values = not draft.read_only_reason and infer_discrete_values(
            name, draft.inventory, draft.statistics[name]
        )
        settings = {"values": [int(value) for value in values]} if values else {}
        yield _render_channel(draft, name, settings, "only ever these values" if values else "")


def _render_channel(draft: Draft, name: str, settings: Mapping[str, object], reason: str) -> str:
    """Return a channel's YAML line: `settings`, URDF limits, and a comment ending in `reason`."""
    limits, limits_comment = draft.limits.get(name, ({}, ""))
    entries = ", ".join(f"{key}: {value}" for key, value in {**settings, **limits}.items())
    comment = "; ".join(filter(None, (_format_recorded_range(draft, name), limits_comment, reason)))
    return f"  {_quote_yaml(name)}: {{{entries}}}  # {comment}"


def _render_topics_section(draft: Draft) -> Iterator[str]:
    """Yield the YAML lines of `topics`."""
    yield "# Recorded rates in Hz, and the seconds of silence after which a source is stale."
    yield "topics:"
    state_topics = {draft.inventory.topic_by_channel[name] for name in draft.state}
    for name, topic in draft.topics.items():
        comment = "  # every other column" if name == WILDCARD_TOPIC else ""
        yield f"  {_quote_yaml(name)}:{comment}"
        if topic.type:
            yield f"    type: {_quote_yaml(topic.type)}"
        if topic.rate:
            yield f"    rate: {topic.rate:g}"
        yield f"    timeout: {topic.timeout:g}"
        if not topic.stamps and name in state_topics:
            yield "    stamps: false  # the recorded stamps froze or lagged, as a simulator's do"
        if topic.definition:
            yield f"    definition: {_quote_yaml(topic.definition)}"


def _render_guard_section(draft: Draft) -> Iterator[str]:
    """Yield the YAML lines of `guard`; none if there is no command."""
    if not draft.command:
        return
    yield "guard:"
    if draft.action:
        action = _quote_yaml(draft.action)
        yield f"  action: {action}  # send goals to this name with _request added"
    elif draft.read_only_reason:
        yield "  watch_only: true  # add `cancel`, `calls` or `locks`, or a latch stops nothing"
        return
    if draft.unchecked_fields:
        yield "  # Fields of the command that are not channels, and pass with no check."
        yield f"  unchecked: [{', '.join(map(_quote_yaml, draft.unchecked_fields))}]"
    if proposal := _render_proposed_contingency(draft):
        yield f"  contingency: {proposal}"
        return
    yield "  # Zero is not always safe, so `run` guards only once you have chosen one of these:"
    for option, comment in _list_contingency_options(draft):
        yield f"  # contingency: {option}  # {comment}"


def _render_proposed_contingency(draft: Draft) -> str:
    """Return the commented YAML value of `contingency`, or "" if a command's kind is unknown."""
    if draft.inventory.is_twist_command(draft.command):
        return "stop  # the command is a velocity, so zero stops the robot"
    if "Ackermann" in draft.inventory.get_message_type(draft.command[0]):
        return "stop  # zero speed stops a car"
    models = draft.command_models
    # An unidentified channel that was always zero is unaffected by a stop.
    kinds = {model.kind for model in models if model.low or model.high or model.kind != "other"}
    if kinds == {"velocity"} and all(model.low <= 0 <= model.high for model in models):
        return "stop  # the recordings show that the commands are velocities"
    state = list(draft.state)
    measured_lines = [
        f"      {_quote_yaml(name)}: {_quote_yaml(state[model.feedback_index])}"
        for name, model in zip(draft.command, models, strict=False)
        if model.kind == "position" and model.feedback_index is not None
    ]
    if len(measured_lines) < len(draft.command):
        return ""
    comment = " # the recordings show that the commands are positions"
    return "\n".join([comment, "    kind: hold", "    measured:", *measured_lines])


def _list_contingency_options(draft: Draft) -> Iterator[tuple[str, str]]:
    """Yield the YAML value and a description of each contingency that suits the command.

    Words in capitals are placeholders for the user to fill in.
    """
    if hold := _render_measured_hold(draft):
        yield hold, "stay at the measured positions"
    kinds = {model.kind for model in draft.command_models}
    if not ("velocity" in kinds or any(map(VELOCITY_PATTERN.search, draft.command))):
        yield "hold", "keep the last command: for positions"
    if not (kinds == {"position"} or any(map(POSITION_PATTERN.search, draft.command))):
        yield "stop", "send zeros: for velocities"
        yield "{kind: damp, gain: GAIN, measured: {COMMAND: VELOCITY}}", "for efforts"
    values = ", ".join(f"{_quote_yaml(name)}: VALUE" for name in draft.command)
    yield f"{{kind: constant, values: {{{values}}}}}", "a known safe command"
    yield "{kind: backup, topic: TOPIC, last_resort: ONE_OF_THE_ABOVE}", "another controller"


def _render_measured_hold(draft: Draft) -> str:
    """Return the YAML of a `hold` at the measured positions, with zero for other commands.

    Returns "" unless there are position commands, and the state reports each of them.
    """
    measured, zeros = [], []
    for name in draft.command:
        suffix = draft.inventory.get_field_path(name).removesuffix("s")
        matches = [state for state in draft.state if state.endswith(suffix)]
        if not POSITION_PATTERN.search(name):
            zeros.append(f"{_quote_yaml(name)}: 0")
        elif matches:
            measured.append(f"{_quote_yaml(name)}: {_quote_yaml(matches[0])}")
        else:
            return ""
    values = f", values: {{{', '.join(zeros)}}}" if zeros else ""
    return f"{{kind: hold, measured: {{{', '.join(measured)}}}{values}}}" if measured else ""


def _render_exclusions(draft: Draft) -> Iterator[str]:
    """Yield comment lines that list the excluded topics and channels, grouped by reason."""
    inventory = draft.inventory
    excluded_topics = summarize_topic_exclusions(inventory, draft.exclusions)
    # The inner dictionaries are ordered sets.
    names_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for name in inventory.channels:
        if name in draft.exclusions and inventory.topic_by_channel[name] not in excluded_topics:
            glob = re.sub(r"/\d+(?=/|$)|\[.*\]$|(?<=/header)/.*", "/*", name)
            names_by_reason[draft.exclusions[name]][glob] = None
    for name, reason in (excluded_topics | inventory.unusable_reasons).items():
        names_by_reason[reason][name] = None
    if names_by_reason:
        yield "# Left out; `init --state GLOB` can choose any of them:"
    for reason, names in names_by_reason.items():
        yield from _wrap_comment(
            f"{_escape_unprintable(reason)}: {_format_names([*names])}", "# - "
        )


def _wrap_comment(text: str, prefix: str) -> list[str]:
    """Return `text` as YAML comment lines of up to 100 characters, starting with `prefix`."""
    return textwrap.wrap(
        text, 100, initial_indent=prefix, subsequent_indent="#     ", break_long_words=False
    )


def _format_sources(draft: Draft, channels: list[str]) -> str:
    """Return the topics of `channels` with their channel counts, followed by the plain columns."""
    topic_by_channel = draft.inventory.topic_by_channel
    counts = Counter(topic_by_channel[name] for name in channels)
    columns = [name for name in channels if topic_by_channel[name] == WILDCARD_TOPIC]
    del counts[WILDCARD_TOPIC]
    return _format_names([*(f"{topic} ({count})" for topic, count in counts.items()), *columns])


def _format_recorded_range(draft: Draft, name: str) -> str:
    """Return "recorded LOW to HIGH" for channel `name`, or "always VALUE" if it was constant."""
    # Adding zero turns -0.0 into 0.0.
    low, high = draft.statistics[name].low + 0.0, draft.statistics[name].high + 0.0
    return f"always {low:.4g}" if low == high else f"recorded {low:.4g} to {high:.4g}"


def _format_names(names: list[str]) -> str:
    """Return `names` separated by commas, truncated to MAX_LISTED_NAME_COUNT "and N more"."""
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    listed = ", ".join(map(_escape_unprintable, names[:MAX_LISTED_NAME_COUNT]))
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _escape_unprintable(text: str) -> str:
    """Return `text`, or its escaped ASCII literal if it has unprintable characters."""
    return text if text.isprintable() else ascii(text)


def _quote_yaml(text: str) -> str:
    """Return a YAML scalar that parses to exactly `text`, quoted only if necessary."""
    if _UNQUOTED_SCALAR_PATTERN.fullmatch(text) and text.lower() not in _YAML_KEYWORDS:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)
