"""Formats a replay's result as JSON and as text."""

from dataclasses import asdict
from typing import Any

from ood_monitor.evaluation.metrics import DetectionMetrics
from ood_monitor.evaluation.replay import ReplayResult


def format_replay_json(replay: ReplayResult, metrics: DetectionMetrics | None) -> dict[str, Any]:
    """Return the JSON object that `replay --json` prints for one recording."""
    result: dict[str, Any] = {
        "recording": replay.recording,
        "samples": replay.sample_count,
        "seconds": replay.end_time,
        "alarms": [asdict(alarm) for alarm in replay.alarms],
        "alarm_share": replay.seconds_in_alarm / replay.end_time if replay.end_time else 0.0,
        "warnings": [asdict(warning) for warning in replay.warnings],
        "gaps": [asdict(gap) for gap in replay.gaps],
        "vetoed": asdict(replay.vetoed),
        "limited": asdict(replay.limited),
    }
    if replay.damage:
        result["damage"] = [asdict(damage) for damage in replay.damage]
    if replay.black_box_cause:
        result["cause"] = asdict(replay.black_box_cause)
    if replay.error:
        result["error"] = replay.error
    if metrics:
        result |= {
            "delays": metrics.delays,
            "misses": metrics.miss_count,
            "false_alarms": metrics.false_alarm_count,
            "healthy_seconds": metrics.healthy_seconds,
            "false_alarms_per_hour": metrics.false_alarms_per_hour,
        }
    return result


def format_replay_text(replay: ReplayResult, metrics: DetectionMetrics | None) -> str:
    """Return a recording's headline, a line per event, and a line of `metrics` if given."""
    lines = [
        f"{time:10.2f} s  {kind}  {description}" for time, kind, description in list_events(replay)
    ]
    metrics_lines = [f"  {metrics}"] if metrics else []
    return "\n".join([f"{replay.recording}: {format_headline(replay)}", *lines, *metrics_lines])


def format_headline(replay: ReplayResult) -> str:
    """Return one line with the counts of alarms, warnings and changed commands, and any damage."""
    clauses = [f"{format_count(len(replay.alarms), 'alarm')} in {replay.sample_count:,} samples"]
    clauses[0] += f" ({replay.end_time:,.1f} s)"
    if seconds := replay.seconds_in_alarm:
        clauses.append(f"in alarm for {seconds:,.1f} s ({seconds / replay.end_time:.0%})")
    if replay.warnings:
        clauses.append(format_count(len(replay.warnings), "warning"))
    for changes, verb in ((replay.vetoed, "vetoed"), (replay.limited, "limited")):
        if changes.count:
            fraction = changes.count / replay.sample_count
            clauses.append(
                f"command {verb} at {format_count(changes.count, 'sample')} ({fraction:.1%})"
            )
    text = ", ".join(clauses) + (", then an error" if replay.error else "")
    return "; ".join([text, *map(str, replay.damage)])


def list_events(replay: ReplayResult) -> list[tuple[float, str, str]]:
    """Return sorted (seconds, kind, description) for alarms, warnings, gaps and a black box cause.

    A gap or cause that an alarm already reports is omitted.
    """
    rows = []
    for kind, alarms in (("alarm", replay.alarms), ("warning", replay.warnings)):
        for alarm in alarms:
            suffix = f", until {alarm.end:.2f} s" if alarm.end > alarm.time else ""
            rows.append((alarm.time, kind, f"{alarm}{suffix}"))
    for gap in replay.gaps:
        if not any(alarm.time <= gap.end and gap.time <= alarm.end for alarm in replay.alarms):
            rows.append((gap.time, "gap", f"no samples until {gap.end:.2f} s"))
    cause = replay.black_box_cause
    if cause and all(alarm.change != cause.text for alarm in replay.alarms):
        rows.append((cause.time, "saved", cause.text))
    return sorted(rows)


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as "1,200 samples"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
