"""Describes a model's channels, calibration and training data, for `inspect` and the reports."""

import textwrap
from typing import Any

from ood_monitor.evaluation.summary import format_count
from ood_monitor.guard.checks.enforcement import describe_enforcement
from ood_monitor.model import Model
from ood_monitor.profile.channels import CommandChannel, StateChannel

# Keeps the description of a model that was trained on a whole fleet short.
MAX_LISTED_RECORDING_COUNT = 20


def describe_model(model: Model) -> dict[str, list[str]]:
    """Return the model's description as lines of text by heading, without empty sections."""
    profile, provenance = model.profile, model.provenance
    calibration = model.detection.calibration
    recordings = provenance["recordings"]
    recording_lines = [
        f"{recording['name']}: {recording['samples']:,} samples, {recording['seconds']:,.1f} s"
        for recording in recordings[:MAX_LISTED_RECORDING_COUNT]
    ]
    if len(recordings) > len(recording_lines):
        recording_lines.append(f"and {len(recordings) - len(recording_lines):,} more")
    total_seconds = sum(recording["seconds"] for recording in recordings)
    training_heading = (
        f"Trained on {format_count(len(recordings), 'recording')}, {total_seconds:,.1f} s"
    )
    origin_line = f"trained {provenance['trained']} by ood_monitor {provenance['version']}"
    sections = {
        "Model": [origin_line, *([f"SHA-256 {model.digest}"] if model.digest else [])],
        f"State, at {profile.rate:g} Hz": [
            _format_channel(*item) for item in profile.state.items()
        ],
        "Commands": [_format_channel(*item) for item in profile.command.items()] or ["none"],
        "Limits": describe_enforcement(model),
        "Detectors": [", ".join(calibration.detector_names)],
        "Muted": list(profile.detection.mute),
        "False alarms": [calibration.summary],
        "Smallest faults caught": describe_sensitivity(model),
        "Veto": [model.veto.kind.replace("_", "-") if model.veto else "none"],
        training_heading: recording_lines,
        "Accepted since": provenance.get("accepted", []),
        "Notes": [note for note in provenance["notes"] if note != calibration.summary],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def describe_sensitivity(model: Model) -> list[str]:
    """Return a heading and a line per channel on its smallest detected fault; [] if unmeasured."""
    sensitivity = model.detection.calibration.sensitivity
    if sensitivity is None:
        return []
    lines = [f"An alarm comes within {sensitivity.seconds:.2g} s of:"]
    for name, offset in sensitivity.offsets.items():
        unit = " a second" if name in sensitivity.per_second else ""
        size = "no offset that was tried" if offset is None else f"an offset of {offset:g}{unit}"
        suffix = " (nearly blind)" if name in sensitivity.nearly_blind else ""
        lines.append(f"{name}: {size}{suffix}")
    for name, loss in sensitivity.losses.items():
        size = "not even a total loss" if loss is None else f"a loss of {loss:.0%}"
        suffix = " (nearly blind)" if loss is None else ""
        lines.append(f"{name}: {size} of its effect{suffix}")
    return lines


def describe_as_text(model: Model, verdict: str) -> str:
    """Return the model's description as wrapped text, with `verdict` as its last section."""
    wrapper = textwrap.TextWrapper(
        width=100,
        initial_indent="  ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(
        "\n".join([heading, *map(wrapper.fill, lines)])
        for heading, lines in (describe_model(model) | {"Verdict": [verdict]}).items()
    )


def describe_as_json(model: Model) -> dict[str, Any]:
    """Return the model's digest, profile, provenance and stored settings, ready for JSON."""
    return {
        "digest": model.digest,
        "profile": model.profile.model_dump(mode="json"),
        "provenance": model.provenance,
        "parts": {name: stored.settings for name, stored in model.to_stored().items()},
    }


def _format_channel(name: str, channel: StateChannel | CommandChannel) -> str:
    """Return the channel's name, followed by its non-default settings in parentheses."""
    settings = channel.model_dump(mode="json", exclude_defaults=True)
    details = ", ".join(f"{key} {value}" for key, value in settings.items())
    return f"{name} ({details})" if details else name
