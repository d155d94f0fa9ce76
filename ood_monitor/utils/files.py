"""Checks output paths, and writes files so that a failure or Ctrl-C leaves the old one intact."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ood_monitor.errors import InputError


def check_output_path(path: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `path` can't be written, or if that would change one of `inputs`."""
    resolved_paths = resolve_link_paths(path)
    for source in inputs:
        real_source = os.path.realpath(source)
        is_inside = any(resolved.is_relative_to(real_source) for resolved in resolved_paths)
        if is_inside or is_same_file(path, source):
            raise InputError(f"can't write {path}: that would change {source}")
    if path.is_dir():
        raise InputError(f"can't write {path}: it is a directory")
    if path.exists() and not path.is_file():
        raise InputError(f"can't write {path}: it is a pipe or a device")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"can't write {path}: its directory is missing or read-only")


def resolve_link_paths(path: Path) -> tuple[Path, Path]:
    """Return the absolute location of `path` and of its target, which differ for a symlink."""
    # Unlike `resolve`, `realpath` doesn't raise on a loop of links.
    return Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether both paths name one file, through any link, even if it doesn't exist yet."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds."""
    temporary_path = path.parent / f".{path.name}.{os.getpid()}.part"
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def ensure_writable_directory(directory: Path) -> bool:
    """Create `directory` if it is missing, and return whether a file can be written in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def get_state_directory() -> Path:
    """Return the directory in which the nodes keep their latches, history and black boxes."""
    return Path(os.path.expanduser(os.environ.get("ROS_HOME") or "~/.ros"), "ood_monitor")  # noqa: PTH111
