"""Run the reinforcement-learning experiments, and print a table of each seed's metrics."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ood_monitor.errors import InputError
from ood_monitor.utils import extras
from ood_monitor.utils.files import write_atomically
from ood_monitor.utils.progress import track_progress

TASK_NAMES = ("cartpole", "cartpole+", "turf", "lake")
# The format of each metric in the table.
METRIC_FORMATS = {"steps": ".1f", "reward": ".2f", "mishaps": ".2f", "training_mishaps": ".0f"}

Results = dict[str, dict[str, float]]


def main(arguments: Sequence[str] | None = None) -> int:
    """Parse `arguments`, run the experiments, print their table, and return the exit code."""
    parser = argparse.ArgumentParser(prog="python -m ood_monitor_sim.rl", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASK_NAMES, default=TASK_NAMES)
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 101), metavar="1-100")
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="save each run here, and skip saved runs"
    )
    options = parser.parse_args(arguments)
    try:
        extras.require_extra("rl", "gymnasium", "torch", "stable_baselines3")
        print(run_experiments(options.tasks, range(options.seeds), options.results))
    except InputError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def run_experiments(tasks: Sequence[str], seeds: range, results_path: Path | None) -> str:
    """Run each task's methods with each seed, and return a Markdown table of the metrics.

    If `results_path` is given, each run is saved there, and runs already in it are skipped.
    """
    import torch

    from ood_monitor_sim.rl.experiments import EXPERIMENTS

    # Faster for networks this small, and the results don't depend on the number of cores.
    torch.set_num_threads(1)
    results = _load_results(results_path) if results_path and results_path.exists() else {}
    lines = [
        f"| task | method | {' | '.join(METRIC_FORMATS)} |",
        "| --- " * (2 + len(METRIC_FORMATS)) + "|",
    ]
    methods = [(task, method) for task in tasks for method in EXPERIMENTS[task]]
    for task, method in track_progress(methods, "experiments"):
        seed_by_key = {f"{task}: {method}: seed {seed}": seed for seed in seeds}
        for key, seed in seed_by_key.items():
            if key not in results:
                results[key] = EXPERIMENTS[task][method](seed)
                _save_results(results, results_path)
        cells = [
            " / ".join(
                format(results[key][name], format_spec)
                for key in seed_by_key
                if name in results[key]
            )
            for name, format_spec in METRIC_FORMATS.items()
        ]
        lines.append(f"| {task} | {method} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _load_results(path: Path) -> Results:
    """Return the metrics of each saved run. Raises `InputError` for any other file content."""
    try:
        runs: Any = json.loads(path.read_text())["runs"]
        return {key: {name: float(run[name]) for name in run} for key, run in runs.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} exists, and is not a --results file") from error


def _save_results(results: Results, path: Path | None) -> None:
    """Write `results` to `path` atomically, unless `path` is None."""
    if path:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps({"runs": results}, indent=1))


if __name__ == "__main__":
    sys.exit(main())
