"""The cache directory for example models and benchmark results."""

import hashlib
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

import ood_monitor
from ood_monitor.errors import InputError

SOURCE_SUFFIXES = (".py", ".yaml", ".urdf")
# The libraries whose versions are part of the cache key.
LIBRARIES = ("gymnasium", "numpy", "pybullet", "scipy", "tsfresh")


def get_cache_directory() -> Path:
    """Create and return the cache directory for the current code and library versions.

    Its name is a hash of both, so no entry in it can be stale.
    """
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = root / "ood_monitor" / _compute_installed_fingerprint()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"can't create the cache directory {directory}: {error.strerror}; set XDG_CACHE_HOME"
        ) from error
    return directory


@cache
def _compute_installed_fingerprint() -> str:
    """Return the fingerprint of both installed packages and the versions of `LIBRARIES`."""
    package_directories = Path(ood_monitor.__file__).parent, Path(__file__).parent
    return compute_fingerprint(package_directories, " ".join(map(version, LIBRARIES)))


def compute_fingerprint(directories: tuple[Path, ...], versions: str) -> str:
    """Return a 16-digit hex hash of `versions` and the source files under `directories`."""
    digest = hashlib.sha256(versions.encode())
    for directory in directories:
        for path in sorted(directory.rglob("*")):
            if path.suffix in SOURCE_SUFFIXES and path.is_file():
                digest.update(bytes(path.relative_to(directory)) + path.read_bytes())
    return digest.hexdigest()[:16]
