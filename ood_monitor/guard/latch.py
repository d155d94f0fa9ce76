"""Persists a latch across restarts. The file's existence is the latch; its content is the cause."""

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ood_monitor.utils.files import ensure_writable_directory

# Bounds the read, so that a corrupt file cannot delay start-up or exhaust memory.
MAX_LATCH_FILE_BYTES = 2**16
# Unlike /tmp, this persists across a reboot.
FALLBACK_ROOT = Path("/var/tmp")
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class SavedLatch(NamedTuple):
    """A latch's cause, and the faults that a restarted gate can't detect by itself.

    `channels` are the state channels that alarms named, which no contingency may use.
    `stuck_channels` are those whose stamps were stuck.
    """

    cause: str
    channels: tuple[str, ...] = ()
    stuck_channels: tuple[str, ...] = ()


class LatchStore:
    """The latch file of one robot, which `identity` distinguishes from others on this computer.

    `paths` has the file under ROS_HOME, and a fallback for when that is read-only. A running gate
    also writes a marker file with the boot ID, which only a crash leaves behind. A marker from an
    earlier boot means that the robot was switched off, and is ignored.
    """

    def __init__(self, identity: str) -> None:
        slug = "_".join(re.findall(r"[A-Za-z0-9]+", identity))[:100]
        file_name = f"{slug}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}.latch"
        ros_home = os.path.expanduser(os.environ.get("ROS_HOME") or "~/.ros")  # noqa: PTH111
        home_hash = hashlib.sha256(ros_home.encode()).hexdigest()[:8]
        fallback_directory = FALLBACK_ROOT / f"ood_monitor-{os.getuid()}-{home_hash}"
        self.paths = (Path(ros_home, "ood_monitor", file_name), fallback_directory / file_name)
        self._marker_paths = [path.with_suffix(".running") for path in self.paths]

    @property
    def is_saved(self) -> bool:
        """Whether a latch file exists."""
        return any(map(os.path.lexists, self.paths))

    def load(self) -> SavedLatch | None:
        """Return the latch to start with, or None if there is none and one could have been saved.

        A crash during this boot counts as a latch, and so does the lack of a writable directory.
        """
        for path in self.paths:
            if os.path.lexists(path):
                return _read_latch_file(path)
        for marker_path in self._marker_paths:
            with contextlib.suppress(OSError):
                if marker_path.read_bytes() == BOOT_ID_PATH.read_bytes():
                    return SavedLatch("the gate crashed or was killed")
        if any(ensure_writable_directory(path.parent) for path in self.paths):
            return None
        return SavedLatch(f"no latch file can be written in {self.paths[0].parent}; set ROS_HOME")

    def save(self, latch: SavedLatch) -> None:
        """Write the latch file. Raises OSError if neither of `paths` is writable."""
        content = json.dumps(latch._asdict())
        try:
            _write_latch_file(self.paths[0], content)
        except OSError:
            _write_latch_file(self.paths[1], content)

    def clear(self) -> None:
        """Delete the latch file. Raises OSError if that fails."""
        for path in self.paths:
            if os.path.lexists(path):
                path.unlink()

    def write_running_marker(self) -> None:
        """Write the marker by which the next gate detects a crash. Errors are ignored."""
        # No fsync: the first command is waiting, and the marker need not outlast this boot.
        for marker_path in self._marker_paths:
            with contextlib.suppress(OSError):
                marker_path.parent.mkdir(parents=True, exist_ok=True)
                marker_path.write_bytes(BOOT_ID_PATH.read_bytes())
                return

    def remove_running_marker(self) -> None:
        """Delete the crash marker, at a clean shutdown. Errors are ignored."""
        for marker_path in self._marker_paths:
            with contextlib.suppress(OSError):
                marker_path.unlink()


def _read_latch_file(path: Path) -> SavedLatch:
    """Return the latch stored in `path`. An unreadable file is a latch too."""
    try:
        with path.open() as file:
            fields = json.loads(file.read(MAX_LATCH_FILE_BYTES))
        return SavedLatch(
            str(fields["cause"]),
            tuple(map(str, fields["channels"])),
            tuple(map(str, fields.get("stuck_channels", ()))),
        )
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return SavedLatch(f"the cause in {path} is unreadable")


def _write_latch_file(path: Path, content: str) -> None:
    """Write `content` to `path`, creating its directory, and flush it to disk."""
    # Not atomic on purpose: on a full disk or at a power loss, even an empty file keeps the latch.
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
