"""Reads a PX4 ULog flight log, using the topic names that PX4's ROS 2 bridge publishes."""

import contextlib
import io
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.profile.spelling import suggest_name
from ood_monitor.recordings.catalog import Catalog
from ood_monitor.signals.arrivals import Arrivals
from ood_monitor.utils.extras import require_extra

log = logging.getLogger(__name__)

MAGIC = b"ULog"
# The duration of each block of arrivals, which bounds the memory needed for sorting.
BLOCK_SECONDS = 10.0


class FlightLog:
    """A PX4 flight log. It is loaded into memory completely, since pyulog cannot stream."""

    time_origin = 0.0  # arrival times are the log's own, with no offset

    def __init__(self, path: Path) -> None:
        require_extra("ulog", "pyulog")
        from pyulog import ULog

        self.path, self._catalog = path, Catalog()
        try:
            with path.open("rb") as file, contextlib.redirect_stdout(io.StringIO()):
                parsed_log = ULog(file)
        except Exception as error:  # pyulog raises many exception types on an invalid file
            raise InputError(f"{path} is a damaged flight log: {error}") from error
        if parsed_log.file_corruption:
            log.warning("%s is damaged; what can be read is used", path)
        self._topics: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []
        for dataset in parsed_log.data_list:
            if "timestamp" not in dataset.data:
                continue
            topic = f"/fmu/out/{dataset.name}{dataset.multi_id or ''}"
            fields = {
                f"{topic}/{name.replace('[', '/').replace(']', '').replace('.', '/')}": values
                for name, values in dataset.data.items()
                if "_padding" not in name
            }
            # A timestamp of 0 marks a message that was never published.
            stamps = dataset.data["timestamp"]
            order = np.argsort(stamps, kind="stable")[np.count_nonzero(stamps == 0) :]
            if len(order):
                self._topics.append(
                    (stamps[order] / 1e6, {name: values[order] for name, values in fields.items()})
                )
                self._catalog.channels += fields
                self._catalog.types[topic] = f"px4_msgs/msg/{dataset.name.title().replace('_', '')}"
                self._catalog.counts[topic] = len(order)
        if not self._topics:
            raise InputError(f"{path} is empty: it has no messages")

    def build_catalog(self) -> Catalog:
        """Return the log's topics and channels."""
        return self._catalog

    def read_arrivals(self, channels: Sequence[str]) -> Iterator[Arrivals]:
        """Yield blocks of time-ordered arrivals from the topics that contain `channels`."""
        for name in set(channels).difference(self._catalog.channels):
            raise InputError(
                f"{self.path} has no {name!r}{suggest_name(name, self._catalog.channels)}"
            )
        selected_topics = [
            (times, np.array(indices), [fields[channels[index]] for index in indices])
            for times, fields in self._topics
            if (indices := [index for index, name in enumerate(channels) if name in fields])
        ]
        for block_index in np.unique(
            np.concatenate([times // BLOCK_SECONDS for times, _, _ in selected_topics])
        ):
            topic_arrivals = []
            for times, channel_indices, fields in selected_topics:
                time_range = np.array([block_index, block_index + 1]) * BLOCK_SECONDS
                rows = slice(*np.searchsorted(times, time_range))
                cells = np.column_stack([field[rows] for field in fields]).astype(np.float64)
                starts = np.arange(len(cells) + 1) * len(channel_indices)
                topic_arrivals.append(
                    Arrivals(
                        times[rows], starts, np.tile(channel_indices, len(cells)), cells.ravel()
                    )
                )
            arrivals = Arrivals.concatenate(topic_arrivals)
            yield arrivals.select_rows(np.argsort(arrivals.times, kind="stable"))

    def is_source_idle(self, channel: str) -> bool:
        """Return False: a flight log lists only the topics that have messages."""
        return False

    def explain_missing_channel(self, channel: str) -> str:
        """Return an error message that says that `channel` has no finite value."""
        return f"{self.path} has no finite value of {channel!r}"
