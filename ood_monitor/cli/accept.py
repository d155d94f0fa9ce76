"""Mark recordings or black boxes as healthy, so that similar data no longer raises alarms."""

import argparse
from pathlib import Path

from ood_monitor.cli.healthy_runs import add_labels_option, read_healthy_runs
from ood_monitor.cli.outputs import MODEL_FILE, check_outputs
from ood_monitor.errors import InputError
from ood_monitor.utils.extras import require_extra

EXAMPLES = """\
  ood-monitor accept robot.model ~/.ros/ood_monitor/black_box/black_box_*.mcap -o robot2.model
  ood-monitor accept fleet.model robot7/* -o robot7.model
  ood-monitor accept robot.model bags/monday --labels faults.csv -o robot2.model"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor accept` to `parser`."""
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument(
        "recordings", nargs="+", type=Path, metavar="RECORDING", help="healthy runs or black boxes"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL")
    add_labels_option(parser)
    parser.add_argument("--force", action="store_true", help="even if that hides a fault")


def run_subcommand(options: argparse.Namespace) -> int:
    """Write a model that accepts the recordings as healthy, and return 0.

    Prints the change in the smallest detectable fault. Raises InputError if the change would hide a
    fault, unless `--force` is given.
    """
    require_extra("train", "torch", "sklearn", "scipy")
    from ood_monitor.model import load_model, save_model

    model = load_model(options.model)
    check_outputs(
        [(options.output, MODEL_FILE)], filter(None, [*options.recordings, options.labels])
    )
    runs = read_healthy_runs(options.recordings, model.profile, options.labels)
    from ood_monitor.training.accept import accept_runs, find_tracking_failure

    accepted_model, costs = accept_runs(model, list(runs.values()), [str(path) for path in runs])
    print(
        "The smallest fault caught " + ("grows:" if costs else "stays the same in every channel.")
    )
    for channel, *sizes, hides_fault in costs:
        template = "a loss of {:.0%}" if channel in model.profile.command else "an offset of {:g}"
        before, after = (
            "undetectable" if size is None else template.format(size) for size in sizes
        )
        suffix = ", which hides a fault" if hides_fault else ""
        print(f"  {channel}: from {before} to {after}{suffix}")
    problems = [
        f"{path} shows a fault at {alarm.time:.1f} s ({alarm.sentence})"
        for path, run in runs.items()
        if (alarm := find_tracking_failure(model, run))
    ]
    problems += [
        f"that would hide a fault in {channel}" for channel, *_, hides_fault in costs if hides_fault
    ]
    if problems and not options.force:
        raise InputError(
            f"{problems[0]}, so nothing was written. Exclude the fault with --labels; or, if "
            "the robot was healthy, train again or use --force"
        )
    save_model(accepted_model, options.output)
    print(f"Wrote {options.output}.")
    return 0
