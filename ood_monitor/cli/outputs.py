"""Checks that a subcommand's output paths are safe to write.

`-o run*.csv`, with the output's name omitted, makes the first recording the output. So an existing
file is identified by its content, and may be replaced only by a file of the same type.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ood_monitor.errors import InputError
from ood_monitor.utils.files import check_output_path, is_same_file, resolve_link_paths

# Read from each end of a file to identify its type, so that large recordings are rejected quickly.
_SIGNATURE_BYTES = 2**16


@dataclass(frozen=True)
class FileType:
    """A type of output file: its name in error messages, and a test of an existing file."""

    description: str
    matches_file: Callable[[Path], bool]


def check_outputs(outputs: Sequence[tuple[Path | None, FileType]], inputs: Iterable[Path]) -> None:
    """Raise InputError if an output is unwritable, or would damage an input or another file.

    Outputs with a path of None are skipped. Call this before any slow work.
    """
    input_paths = list(inputs)
    checked_outputs: list[tuple[Path, FileType]] = []
    for path, file_type in outputs:
        if path is None:
            continue
        try:
            check_output_path(path, input_paths)
            conflict = _find_output_conflict(path, file_type, checked_outputs)
        except OSError as error:
            conflict = error.strerror
        if conflict:
            raise InputError(f"can't write {path}: {conflict}")
        checked_outputs.append((path, file_type))


def _find_output_conflict(
    path: Path, file_type: FileType, other_outputs: list[tuple[Path, FileType]]
) -> str | None:
    """Return how writing `path` conflicts with another output, a bag or an existing file, if so."""
    from ood_monitor.recordings.bags.files import would_join_bag

    for other_path, other_type in other_outputs:
        if is_same_file(path, other_path):
            return f"it can't be both {other_type.description} and {file_type.description}"
    for resolved_path in resolve_link_paths(path):
        if would_join_bag(resolved_path):
            return f"it would be read as part of the bag in {resolved_path.parent}"
    if path.exists() and path.stat().st_size and not file_type.matches_file(path):
        return f"it exists and is not {file_type.description}; is the output's name missing?"
    return None


def _read_head(path: Path) -> bytes:
    """Return up to _SIGNATURE_BYTES from the start of the file."""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def _is_model_file(path: Path) -> bool:
    """Return whether the file starts or ends like a model; a damaged one may be replaced too."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SIGNATURE_BYTES))
        has_digest = re.search(rb"(?s)PK\x05\x06.{18}[0-9a-f]{64}\Z", file.read())
    return bool(has_digest or re.match(rb"(?s)PK\x03\x04.{22}\n\0..model\.json", _read_head(path)))


def _is_html_file(path: Path) -> bool:
    """Return whether the file starts with an HTML doctype or tag, ignoring comments."""
    head = _read_head(path).decode("utf-8-sig", "replace")
    text = re.sub(r"(?s)<!--.*?-->|<\?xml.*?>", "", head)
    return bool(re.match(r"(?i)\s*<(!doctype\s+)?html\b", text))


def _is_profile_file(path: Path) -> bool:
    """Return whether the file is a profile, or other text that is neither HTML nor a recording.

    Such text may be a partly edited profile, and `init` keeps a backup of it.
    """
    from ood_monitor.recordings.opening import is_recording

    head = _read_head(path)
    if b"\0" in head or _is_html_file(path):
        return False
    return bool(re.search(rb"(?m)^state:\s*[{#\n]", head)) or not is_recording(path)


MODEL_FILE = FileType("a model", _is_model_file)
HTML_FILE = FileType("an HTML page", _is_html_file)
PROFILE_FILE = FileType("a profile", _is_profile_file)
