"""Draft a commented profile from recordings of the healthy robot."""

import argparse
from itertools import count
from pathlib import Path

from ood_monitor.cli.outputs import PROFILE_FILE, check_outputs
from ood_monitor.errors import InputError
from ood_monitor.utils.files import write_atomically

EXAMPLES = """\
  ood-monitor init bags/* -o robot.yaml
  ood-monitor init bags/* --state '/odom/twist/*' --state '/imu/*' --command /cmd_vel -o robot.yaml
  ood-monitor init run*.csv --state 'joint*' --command 'torque*' --rate 50 -o arm.yaml
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ood-monitor init` to `parser`."""
    parser.add_argument(
        "recordings",
        nargs="+",
        type=Path,
        metavar="RECORDING",
        help="a bag, a table or a flight log",
    )
    for role in ("state", "command"):
        parser.add_argument(
            f"--{role}",
            action="append",
            default=[],
            metavar="GLOB",
            help=f"{role} channels: columns or /topic/field/path (repeatable; default: chosen)",
        )
    parser.add_argument(
        "--rate", type=float, metavar="HZ", help="samples a second (default: measured)"
    )
    parser.add_argument(
        "--msgs",
        action="append",
        default=[],
        type=Path,
        metavar="FOLDER",
        help="where to find .msg files for custom types that a bag doesn't embed (repeatable)",
    )
    parser.add_argument(
        "--urdf", type=Path, metavar="FILE", help="take joint and speed limits from this URDF"
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="PROFILE", help="the file to write"
    )


def run_subcommand(options: argparse.Namespace) -> int:
    """Write a profile drafted from the recordings, print its summary, and return 0.

    An existing, different profile is first copied to a `.bak` file.
    """
    from ood_monitor.drafting.draft import DraftRequest, draft_profile
    from ood_monitor.drafting.rendering import render_profile, summarize_draft
    from ood_monitor.profile.channels import MAX_RATE_HZ
    from ood_monitor.profile.loading import parse_profile

    if options.rate is not None and not 0 < options.rate <= MAX_RATE_HZ:
        raise InputError(f"--rate is {options.rate:g}; the limits are 0 and {MAX_RATE_HZ} Hz")
    for directory in options.msgs:
        if not directory.is_dir():
            raise InputError(f"--msgs: {directory} is not a directory")
    output: Path = options.output
    check_outputs([(output, PROFILE_FILE)], [*options.recordings, *filter(None, [options.urdf])])
    request = DraftRequest(
        recordings=options.recordings,
        state_globs=options.state,
        command_globs=options.command,
        rate=options.rate,
        msg_directories=options.msgs,
        urdf=options.urdf,
    )
    draft = draft_profile(request)
    text = render_profile(draft)
    parse_profile(text, "the drafted profile")
    with write_atomically(output) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
        backup = _save_backup(output, text)
    print(summarize_draft(draft))
    print(f"wrote {output}" + (f"; the previous version is now {backup}" if backup else ""))
    return 0


def _save_backup(path: Path, new_text: str) -> Path | None:
    """Copy the profile at `path` to a `.bak` file, since it may hold hand-tuned limits.

    Returns the copy's path, or None if the profile is missing, empty or equal to `new_text`.
    """
    content = path.read_bytes() if path.is_file() else b""
    if content in (b"", new_text.encode()):
        return None
    candidates = (path.with_name(f"{path.name}.bak{number or ''}") for number in count())
    backup_path = next(
        file
        for file in candidates
        if not file.is_symlink() and (not file.exists() or file.read_bytes() == content)
    )
    with write_atomically(backup_path) as temporary_path:
        temporary_path.write_bytes(content)
    return backup_path
