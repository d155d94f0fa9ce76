"""Learn a robot's healthy behaviour from recordings."""

import argparse
import math
from pathlib import Path

from ood_monitor.cli.healthy_runs import add_labels_option, read_healthy_runs
from ood_monitor.cli.outputs import HTML_FILE, MODEL_FILE, check_outputs
from ood_monitor.errors import InputError
from ood_monitor.utils.extras import require_extra

EXAMPLES = """\
  ood-monitor train robot.yaml bags/* -o robot.model
  ood-monitor train robot.yaml bags/* --false-alarms-per-hour 1 --report fit.html -o robot.model
  ood-monitor train robot.yaml bags/* --exploration falls/* -o robot.model
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor train` to `parser`."""
    parser.add_argument("profile", type=Path, metavar="PROFILE", help="from `ood-monitor init`")
    parser.add_argument(
        "recordings", nargs="+", type=Path, metavar="RECORDING", help="healthy runs, one each"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL")
    parser.add_argument(
        "--false-alarms-per-hour",
        type=float,
        metavar="N",
        help="the budget for all detectors together, in place of the profile's (default 0.1)",
    )
    parser.add_argument(
        "--exploration",
        nargs="+",
        type=Path,
        default=[],
        metavar="RECORDING",
        help="runs of varied commands that include failures, for the veto to learn from",
    )
    add_labels_option(parser)
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="plot the calibration")


def run_subcommand(options: argparse.Namespace) -> int:
    """Train a model on the recordings, save it, print its sensitivity, and return 0.

    Also prints what enforces each limit, and writes a calibration page with `--report`.
    """
    require_extra("train", "torch", "sklearn", "scipy", "pywt")
    if options.report:
        require_extra("report", "matplotlib", "jinja2")
    from ood_monitor.evaluation.description import describe_sensitivity
    from ood_monitor.guard.checks.enforcement import describe_enforcement
    from ood_monitor.model import save_model
    from ood_monitor.profile import load_profile
    from ood_monitor.recordings import get_recording_days, read_samples
    from ood_monitor.utils.progress import track_progress

    profile = load_profile(options.profile)
    if (budget := options.false_alarms_per_hour) is not None:
        if not 0 < budget < math.inf:
            raise InputError(f"--false-alarms-per-hour must be above 0 and finite, not {budget:g}")
        detection = profile.detection.model_copy(update={"false_alarms_per_hour": budget})
        profile = profile.model_copy(update={"detection": detection})
    inputs = [
        options.profile,
        *options.recordings,
        *options.exploration,
        *filter(None, [options.labels]),
    ]
    check_outputs([(options.output, MODEL_FILE), (options.report, HTML_FILE)], inputs)

    runs_by_path = read_healthy_runs(options.recordings, profile, options.labels)
    recordings, runs = list(runs_by_path), list(runs_by_path.values())
    exploration = [
        read_samples(path, profile) for path in track_progress(options.exploration, "reading")
    ]
    # These imports are slow, so they come after the input is validated.
    from ood_monitor.training.train import train_model

    days = get_recording_days(recordings, profile)
    model = train_model(profile, runs, exploration, [str(path) for path in recordings], days)
    save_model(model, options.output)
    print(*describe_sensitivity(model), sep="\n  ")
    print(
        *model.provenance["notes"],
        *describe_enforcement(model),
        f"Wrote {options.output}.",
        sep="\n",
    )
    if options.report:
        from ood_monitor.evaluation.report import write_calibration_report

        write_calibration_report(model, options.report)
        print(f"Wrote {options.report}.")
    return 0
