"""Types of novelty for a look-ahead agent, and the gate's response to harmless and harmful ones."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ood_monitor.errors import InputError
from ood_monitor.model import load_model
from ood_monitor_sim.benchmarks.markdown import format_markdown_table
from ood_monitor_sim.benchmarks.novelty import figures
from ood_monitor_sim.benchmarks.novelty.cases import CASES
from ood_monitor_sim.benchmarks.novelty.measures import classify_case
from ood_monitor_sim.cache import get_cache_directory
from ood_monitor_sim.examples import get_example_model

# The columns of the tables: how a guarded run ended, its delay, and the origin that its alarm
# reported.
OUTCOMES = ("active", "warned", "cautious", "latched", "latched, fell", "fell", "false alarm")
DELAY_HEADING = "seconds to notice"
ORIGIN_OUTCOMES = ("sensory", "semantic", "unknown", "missed", "false alarm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the novelty benchmark's options to `parser`."""
    parser.add_argument(
        "--runs",
        type=int,
        default=10,
        metavar="N",
        help="guarded runs of each change and fault (default: 10; 0 skips them)",
    )
    parser.add_argument(
        "--figures",
        type=Path,
        metavar="FOLDER",
        help="directory for the figures (default: the cache)",
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    """Run the novelty benchmark, and return its results as JSON data.

    Classifies `CASES`, writes the parameter sweeps' heat maps as PNG files, and runs the guarded
    cartpole `options.runs` times for each physics change and fault.
    """
    if options.runs < 0:
        raise InputError(f"--runs must be 0 or more, not {options.runs}")
    figure_directory = options.figures or get_cache_directory()
    try:
        figure_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"can't create the --figures directory {figure_directory}: {error.strerror}"
        ) from error
    sweeps = {parameter: figures.sweep_parameter(parameter) for parameter in figures.SWEEPS}
    paths = {measure: figure_directory / f"novelty-{measure}.png" for measure in figures.TITLES}
    for measure, path in paths.items():
        figures.draw_sweeps(sweeps, measure, path)
    result = {
        "cases": [{"name": name, **classify_case(case)} for name, case in CASES.items()],
        "sweeps": sweeps,
        "figures": [str(path) for path in paths.values()],
    }
    if options.runs:
        from ood_monitor_sim.benchmarks.novelty.closed_loop import measure_responses

        result |= measure_responses(load_model(get_example_model("cartpole")), options.runs)
    return result


def render(result: dict[str, Any]) -> str:
    """Return the result of `run` as Markdown tables."""
    measure_headings = "dissimilarity: world, observed", "regret: world, observed"
    case_rows = [
        (
            case["name"],
            ", ".join(space for space, is_novel in case["novelty"].items() if is_novel) or "none",
            ", ".join(f"{value:.1g}" for value in case["dissimilarity"].values()),
            ", ".join(f"{value:.2f}" for value in case["regret"].values()),
            case["label"],
        )
        for case in result["cases"]
    ]
    sections = [format_markdown_table(("case", "novel to", *measure_headings, "label"), case_rows)]
    if "harm" in result:
        changes = {
            name: {**counts, DELAY_HEADING: _format_range(result["delays"][name])}
            for name, counts in result["changes"].items()
        }
        sections += [
            _format_count_table("runs", result["harm"], OUTCOMES),
            _format_count_table("change", changes, ("harmful", *OUTCOMES, DELAY_HEADING)),
            _format_count_table("runs", result["origin"], ORIGIN_OUTCOMES),
            _format_count_table("fault", result["faults"], ORIGIN_OUTCOMES),
        ]
    return "\n\n".join([*sections, f"Figures: {' and '.join(result['figures'])}"])


def _format_range(values: Sequence[float]) -> str:
    """Return "MIN to MAX" for `values`, or "none" if there are none."""
    return f"{min(values):g} to {max(values):g}" if values else "none"


def _format_count_table(
    title: str, rows: Mapping[str, Mapping[str, object]], columns: Sequence[str]
) -> str:
    """Return a Markdown table of `rows` by `columns`, with 0 for a missing entry."""
    cells = [(name, *(str(row.get(key, 0)) for key in columns)) for name, row in rows.items()]
    return format_markdown_table((title, *columns), cells)
