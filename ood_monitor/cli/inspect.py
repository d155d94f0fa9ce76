"""Say what a model watches, what it was trained on, and whether it is ready to arm."""

import argparse
import json
from pathlib import Path

EXAMPLES = """\
  ood-monitor inspect robot.model
  ood-monitor inspect robot.model --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor inspect` to `parser`."""
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument(
        "--json", action="store_true", help="print the profile, provenance and all settings"
    )


def run_subcommand(options: argparse.Namespace) -> int:
    """Print a description of the model and its readiness to arm, and return 0."""
    from ood_monitor.evaluation.description import describe_as_json, describe_as_text
    from ood_monitor.history.event_log import load_local_tally
    from ood_monitor.history.readiness import describe_arming_readiness
    from ood_monitor.model import load_model

    model = load_model(options.model)
    tally = load_local_tally(model.digest)
    readiness = describe_arming_readiness(model.profile, model.detection.calibration, tally)
    if options.json:
        print(
            json.dumps(describe_as_json(model) | {"shadow": tally._asdict(), "verdict": readiness})
        )
    else:
        print(describe_as_text(model, readiness))
    return 0
