"""Buffers the latest samples, and saves those around each alarm or warning as an MCAP file."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.profile.black_box import BlackBoxSettings
from ood_monitor.signals.samples import TIME_COLUMN, FloatArray

FILE_PATTERN = "black_box_*.mcap"
WARNING_SUFFIX = "_warning"
TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S.%f%z"
SAMPLE_TYPE = "std_msgs/msg/Float64MultiArray"
CAUSE_TYPE = "std_msgs/msg/String"
# Bounds the ring buffer, to keep the monitor within its memory budget on a robot.
MAX_BUFFER_BYTES = 8 * 2**20


class BlackBoxRecorder:
    """A ring buffer of sample rows that is saved on request. `now` is in monotonic seconds.

    Files are written on a separate thread, so that a slow or full disk never delays a verdict.
    """

    def __init__(
        self,
        settings: BlackBoxSettings,
        rate: float,
        row_width: int,
        default_directory: Path,
        topic: str,
    ) -> None:
        self._settings, self._topic = settings, topic
        self._directory = (
            Path(settings.folder).expanduser() if settings.folder else default_directory
        )
        requested_row_count = math.ceil((settings.before + settings.after) * rate) + 1
        self._ring_buffer = np.empty(
            (min(requested_row_count, MAX_BUFFER_BYTES // (8 * row_width)), row_width)
        )
        self._save_delay_seconds = settings.after * len(self._ring_buffer) / requested_row_count
        self._buffer_seconds, self._total_row_count = len(self._ring_buffer) / rate, 0
        self._save_time: float | None = None
        self._cause, self._is_warning = ("", 0), False
        self._writer = ThreadPoolExecutor(1)
        self._save_future: Future[Path] | None = None

    def append_rows(self, rows: FloatArray) -> None:
        """Append `rows`, of shape (samples, row width), overwriting the oldest in the buffer."""
        for row in rows:
            self._ring_buffer[self._total_row_count % len(self._ring_buffer)] = row
            self._total_row_count += 1

    def schedule_save(self, now: float, cause: str, is_warning: bool = False) -> None:
        """Schedule a save for when the samples after the event `cause` have been buffered.

        Further events before then share that file, except that an alarm replaces a pending warning.
        Does nothing if the buffer is empty or `megabytes` is 0.
        """
        is_escalation = self._is_warning and not is_warning
        if (
            (self._save_time is None or is_escalation)
            and self._total_row_count
            and self._settings.megabytes
        ):
            self._save_time = now + self._save_delay_seconds
            self._cause = (cause, self._total_row_count)
            self._is_warning = is_warning

    def poll_saves(self, now: float) -> Iterator[Path | InputError]:
        """Start a save that is due, and yield the path or the error of one that has finished."""
        if self._save_future and self._save_future.done():
            future, self._save_future = self._save_future, None
            if error := future.exception():
                yield InputError(f"can't save to {self._directory}: {error}")
            else:
                yield future.result()
        if self._save_time is not None and now >= self._save_time and not self._save_future:
            self._save_time = None
            row_numbers = np.arange(
                max(self._total_row_count - len(self._ring_buffer), 0), self._total_row_count
            )
            rows = self._ring_buffer[row_numbers % len(self._ring_buffer)]
            cause, trigger_row_count = self._cause
            self._save_future = self._writer.submit(
                self._save_file,
                rows,
                cause,
                max(trigger_row_count - 1 - row_numbers[0], 0),
                self._is_warning,
            )

    def flush_saves(self) -> Iterator[Path | InputError]:
        """Start any scheduled save now, wait for all saves, and yield each path or error."""
        while self._save_future or self._save_time is not None:
            yield from self.poll_saves(math.inf)
            time.sleep(0.01)

    def list_files(self) -> list[tuple[str, float, float]]:
        """Return (path, start, end) for each saved file, oldest first, in Unix seconds."""
        files = []
        for path in sorted(self._directory.glob(FILE_PATTERN)):
            with contextlib.suppress(ValueError):
                save_time = datetime.strptime(path.stem.split("_")[2], TIMESTAMP_FORMAT).timestamp()
                files.append((str(path), save_time - self._buffer_seconds, save_time))
        return files

    def _save_file(
        self, rows: FloatArray, cause: str, trigger_index: int, is_warning: bool
    ) -> Path:
        """Write `rows` atomically to a new file, evicting old files, and return its path."""
        self._directory.mkdir(parents=True, exist_ok=True)
        suffix = WARNING_SUFFIX if is_warning else ""
        name = FILE_PATTERN.replace("*", f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}{suffix}")
        with tempfile.TemporaryDirectory(prefix=".", dir=self._directory) as temporary_directory:
            bag_path = _write_bag(
                Path(temporary_directory) / "bag", self._topic, rows, cause, trigger_index
            )
            self._evict_old_files(bag_path.stat().st_size, is_warning)
            return bag_path.replace(self._directory / name)

    def _evict_old_files(self, needed_bytes: int, is_warning: bool) -> None:
        """Delete old files until `needed_bytes` fit in the size limit, or raise InputError."""
        free_bytes = self._settings.megabytes * 1e6 - needed_bytes
        if free_bytes < 0:
            raise InputError(
                f"one file takes {needed_bytes / 1e6:.2g} MB, more than guard.black_box.megabytes"
            )
        newest_first = sorted(self._directory.glob(FILE_PATTERN), reverse=True)
        # Warning files are evicted first, and never cause an alarm file's eviction.
        for path in sorted(newest_first, key=lambda path: path.stem.endswith(WARNING_SUFFIX)):
            free_bytes -= path.stat().st_size
            if free_bytes < 0 and is_warning and not path.stem.endswith(WARNING_SUFFIX):
                raise InputError("the files of alarms fill guard.black_box.megabytes")
            if free_bytes < 0:
                path.unlink()


def _write_bag(
    directory: Path, topic: str, rows: FloatArray, cause: str, trigger_index: int
) -> Path:
    """Write `rows` to a new bag in `directory`, and return the path of its MCAP file.

    `cause` is written on a sibling of `topic`, with the stamp of the row at `trigger_index`.
    """
    # Imported lazily: saves are rare, and the import would slow every start.
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS2_JAZZY)
    layout = store.types["std_msgs/msg/MultiArrayLayout"](dim=[], data_offset=0)
    with Writer(directory, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        sample_connection = writer.add_connection(topic, SAMPLE_TYPE, typestore=store)
        # The gate's clock may jump back, and a reader sorts by these stamps.
        elapsed = np.cumsum(
            np.clip(np.diff(rows[:, TIME_COLUMN], prepend=rows[0, TIME_COLUMN]), 1e-6, 3600)
        )
        stamps = time.time_ns() + ((elapsed - elapsed[-1]) * 1e9).astype(np.int64)
        for stamp, row in zip(stamps.tolist(), rows, strict=True):
            message = store.types[SAMPLE_TYPE](layout=layout, data=row)
            writer.write(sample_connection, stamp, store.serialize_cdr(message, SAMPLE_TYPE))
        cause_topic = f"{topic.rpartition('/')[0]}/cause"
        cause_connection = writer.add_connection(cause_topic, CAUSE_TYPE, typestore=store)
        message = store.types[CAUSE_TYPE](data=cause)
        writer.write(
            cause_connection, int(stamps[trigger_index]), store.serialize_cdr(message, CAUSE_TYPE)
        )
    return next(directory.glob("*.mcap"))
