"""Misses, delays and false alarms in the DEXTER paper's scenarios, on the simulated robots."""

import argparse
import json
import logging
from fnmatch import fnmatchcase
from statistics import geometric_mean, mean
from typing import Any

from joblib import Parallel, delayed, parallel_config

from ood_monitor.errors import InputError
from ood_monitor.utils.files import write_atomically
from ood_monitor.utils.progress import track_progress
from ood_monitor_sim.benchmarks.markdown import format_markdown_table
from ood_monitor_sim.benchmarks.scenarios import plan
from ood_monitor_sim.cache import get_cache_directory

# The table heading of each detector, by its key in the results.
DETECTOR_HEADINGS = {
    "alarm": "alarms",
    "warning": "warnings",
    "matched": "monitor at 1%",
    "dexter": "DEXTER+C",
    "pedm": "PEDM+C",
    "ocd": "OCD",
    "chan": "Chan",
    "step": "step number",
}
# The detectors whose delay the monitor's is compared with.
BASELINE_DETECTORS = ("dexter", "pedm")
# The mean delay over a few chance detections is not informative.
MIN_COMPARED_DETECTION_RATE = 0.5
# Each row of the summary table: its title, its key in the results, and its format.
SUMMARY_ROWS = (
    ("caught", "caught", ".0%"),
    ("false alarms", "false_alarms", ".1%"),
    ("false alarms, worst model", "worst_false_alarms", ".1%"),
    ("AUROC", "auroc", ".2f"),
)
ScenarioResults = list[dict[str, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the scenario benchmark's options to `parser`."""
    parser.add_argument("--quick", action="store_true", help="fewer episodes, and one noise level")
    parser.add_argument(
        "--only", default="*", metavar="GLOB", help="only the models with a matching scenario"
    )
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="processes (default: 2)")


def run(options: argparse.Namespace) -> dict[str, Any]:
    """Measure and cache the selected scenario groups; return all their results as JSON data.

    Groups that are already cached are not measured again.
    """
    if options.jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {options.jobs}")
    episode_counts = plan.QUICK_COUNTS if options.quick else plan.FULL_COUNTS
    groups = [
        group
        for group in plan.build_groups(options.quick)
        if any(fnmatchcase(scenario.name, options.only) for scenario in group.scenarios)
    ]
    if not groups:
        raise InputError(
            f"no scenario matches {options.only}; an example is arno_cartpole_medium_lag1"
        )
    cache_directory = get_cache_directory()
    paths = {
        group: cache_directory
        / f"scenarios-{'quick' if options.quick else 'full'}-{group.name}.json"
        for group in groups
    }
    # The largest groups start first, so that the workers finish at about the same time.
    pending_groups = sorted(
        (group for group in groups if not paths[group].exists()),
        key=lambda group: -len(group.scenarios),
    )
    if len(pending_groups) < len(groups):
        logging.warning(
            "resuming: %d of %d done in %s",
            len(groups) - len(pending_groups),
            len(groups),
            cache_directory,
        )
    with parallel_config("loky", inner_max_num_threads=1):
        finished = Parallel(options.jobs, return_as="generator_unordered")(
            delayed(_run_group)(group, episode_counts) for group in pending_groups
        )
        for group, scenario_results in track_progress(finished, "scenarios", len(pending_groups)):
            with write_atomically(paths[group]) as temporary_path:
                temporary_path.write_text(json.dumps(scenario_results))
    scenario_results = [
        scenario_result
        for path in paths.values()
        for scenario_result in json.loads(path.read_text())
    ]
    return {
        "episodes": vars(episode_counts),
        "cells": scenario_results,
        **summarize_results(scenario_results),
    }


def _run_group(
    group: plan.ScenarioGroup, episode_counts: plan.EpisodeCounts
) -> tuple[plan.ScenarioGroup, ScenarioResults]:
    """Measure one group in a worker process, and return it with its scenarios' results."""
    # Only the workers need the training libraries.
    from ood_monitor_sim.benchmarks.scenarios.measure import measure_group

    return group, measure_group(group, episode_counts)


def summarize_results(scenario_results: ScenarioResults) -> dict[str, Any]:
    """Return each detector's metrics, and the monitor's speedup over DEXTER+C and PEDM+C.

    By detector, "caught" and "auroc" are means over scenarios; "false_alarms" and
    "worst_false_alarms" are the mean and maximum over models. "compared" counts the scenarios in
    which the monitor and a baseline both reach MIN_COMPARED_DETECTION_RATE. "speedup" is their
    geometric mean of the shortest such baseline delay divided by the monitor's, or None if there
    are none.
    """
    false_alarm_rates = {
        scenario_result["model"]: scenario_result["false_alarms"]
        for scenario_result in scenario_results
    }.values()
    speedups = [
        min(delays) / scenario_result["delay"]["matched"]
        for scenario_result in scenario_results
        if _has_comparable_delay(scenario_result, "matched")
        and (
            delays := [
                scenario_result["delay"][detector]
                for detector in BASELINE_DETECTORS
                if _has_comparable_delay(scenario_result, detector)
            ]
        )
    ]
    return {
        "caught": {
            detector: mean(
                scenario_result["caught"][detector] for scenario_result in scenario_results
            )
            for detector in DETECTOR_HEADINGS
        },
        "auroc": {
            detector: mean(
                scenario_result["auroc"][detector] for scenario_result in scenario_results
            )
            for detector in DETECTOR_HEADINGS
        },
        "false_alarms": {
            detector: mean(rate[detector] for rate in false_alarm_rates)
            for detector in DETECTOR_HEADINGS
        },
        "worst_false_alarms": {
            detector: max(rate[detector] for rate in false_alarm_rates)
            for detector in DETECTOR_HEADINGS
        },
        "compared": len(speedups),
        "speedup": geometric_mean(speedups) if speedups else None,
    }


def _has_comparable_delay(scenario_result: dict[str, Any], detector: str) -> bool:
    """Return whether `detector`'s detection rate is at least `MIN_COMPARED_DETECTION_RATE`."""
    return bool(scenario_result["caught"][detector] >= MIN_COMPARED_DETECTION_RATE)


def render(result: dict[str, Any]) -> str:
    """Return the result of `run` as Markdown tables."""
    summary_rows = [
        (title, *(format(result[key][detector], format_spec) for detector in DETECTOR_HEADINGS))
        for title, key, format_spec in SUMMARY_ROWS
    ]
    sections = [format_markdown_table(("all scenarios", *DETECTOR_HEADINGS.values()), summary_rows)]
    if result["compared"]:
        sections.append(
            f"In the {result['compared']} scenarios where both catch half the episodes, the "
            f"monitor is {result['speedup']:.1f} times as fast as the better of DEXTER+C and "
            "PEDM+C, in the geometric mean."
        )
    sections.append(
        "Each entry below is the fraction caught, then those episodes' mean delay in steps."
    )
    for table, title in plan.TABLE_TITLES.items():
        if rows := [
            _format_row(scenario_result)
            for scenario_result in result["cells"]
            if scenario_result["table"] == table
        ]:
            heading = ("scenario", *DETECTOR_HEADINGS.values())
            sections += [f"### {table}. {title}", format_markdown_table(heading, rows)]
    return "\n\n".join(sections)


def _format_row(scenario_result: dict[str, Any]) -> list[str]:
    """Return a scenario's table row: its name, then each detector's detection rate and delay."""
    caught, delay = scenario_result["caught"], scenario_result["delay"]
    entries = (
        f"{caught[detector]:.0%}, {delay[detector]:.1f}" if caught[detector] else "0%"
        for detector in DETECTOR_HEADINGS
    )
    return [scenario_result["scenario"], *entries]
