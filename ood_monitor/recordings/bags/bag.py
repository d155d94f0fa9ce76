"""Reads a ROS 2 or ROS 1 bag as channels."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.profile.channels import expand_type_name, find_source_topic
from ood_monitor.profile.spelling import suggest_name
from ood_monitor.recordings.bags.decoder import Decoder, MessageGroup
from ood_monitor.recordings.bags.definitions import Definitions, UndecodableError
from ood_monitor.recordings.bags.files import list_bag_files, read_bag_file
from ood_monitor.recordings.bags.ordering import OutOfOrderError, sort_by_time
from ood_monitor.recordings.bags.records import Damage, Loss, Record, Stream, StreamSelector
from ood_monitor.recordings.catalog import Catalog
from ood_monitor.signals.arrivals import Arrivals, IndexArray
from ood_monitor.signals.fields import list_fields
from ood_monitor.signals.samples import FloatArray

log = logging.getLogger(__name__)

# Batches are large enough for vectorized decoding, and small enough to bound memory.
MAX_BATCH_MESSAGE_COUNT = 4096
MAX_BATCH_BYTES = 4 * 2**20
# Longer arrays, such as images, are not cataloged. A profile can still name an index in one.
MAX_LISTED_ARRAY_LENGTH = 2048
# Layouts cataloged per stream: enough for each publisher, without parsing every log line or plan.
MAX_LISTED_LAYOUT_COUNT = 24
STRING_TYPE = "std_msgs/msg/String"


class Bag:
    """A bag directory or a single bag file. Each reading method makes a new pass over the files.

    `declared_topics` holds the topics encountered so far, and `active_topics` those with messages.
    After a pass, `damage` has an entry for each file that could not be read completely.
    """

    def __init__(self, path: Path, definitions: Definitions) -> None:
        self.path = path
        self.declared_topics: set[str] = set()
        self.expected_types: Mapping[str, str] = {}  # the required type, by topic
        self.active_topics: set[str] = set()
        self.time_origin = 0.0  # the first message's receive time, in seconds
        self.damage: list[Damage] = []
        self._files = list_bag_files(path)
        self._logged_warnings: set[str] = set()
        bag_directories = [path] if path.is_dir() else []
        self._definitions = replace(
            definitions, msg_directories=[*definitions.msg_directories, *bag_directories]
        )

    def build_catalog(self) -> Catalog:
        """Return the bag's topics and numeric channels, from a full pass over its messages."""
        catalog = Catalog()
        decoders: dict[Stream, Decoder] = {}
        paths_by_topic: dict[str, dict[str, None]] = defaultdict(dict)
        layouts: dict[Stream, set[object]] = defaultdict(set)
        for batch in self._read_batches(lambda stream: True, decoders):
            for stream, (_, messages) in _group_by_stream(batch).items():
                catalog.types[stream.topic] = expand_type_name(stream.type)
                catalog.counts[stream.topic] += len(messages)
                if (
                    len(layouts[stream]) >= MAX_LISTED_LAYOUT_COUNT
                    or stream.topic in catalog.unusable
                ):
                    continue
                try:
                    if stream not in decoders:
                        decoders[stream] = Decoder(stream, self._definitions, {})
                        catalog.definitions[stream.topic] = decoders[stream].definition
                    for _, layout, _ in decoders[stream].group_by_layout(messages):
                        if layout not in layouts[stream]:
                            layouts[stream].add(layout)
                            paths = list_fields(layout.address_tree, MAX_LISTED_ARRAY_LENGTH)
                            paths_by_topic[stream.topic] |= dict.fromkeys(paths)
                        if len(layouts[stream]) >= MAX_LISTED_LAYOUT_COUNT:
                            break
                except UndecodableError as error:
                    catalog.unusable[stream.topic] = str(error)
        for topic in sorted(self.declared_topics - catalog.unusable.keys()):
            catalog.channels += [f"{topic}/{path}" for path in paths_by_topic[topic]]
            if not paths_by_topic[topic]:
                catalog.unusable[topic] = (
                    "no numbers" if topic in self.active_topics else "no messages"
                )
        return catalog

    def read_arrivals(self, channels: Sequence[str]) -> Iterator[Arrivals]:
        """Yield blocks of arrivals with the values of `channels`, sorted by receive time.

        Every message of every topic is an arrival. Times are in seconds since `time_origin`.
        """
        try:
            yield from sort_by_time(self._decode_batches(channels), len(channels))
        except OutOfOrderError:
            raise InputError(
                f"{self.path} is far from time order; rewrite it with `ros2 bag convert`"
            ) from None

    def read_strings(self, topic: str) -> list[tuple[float, str]]:
        """Return the (time, text) of a String topic's messages in stored order, if it has any.

        Times are on the same scale as those of `read_arrivals`.
        """
        decoders: dict[Stream, Decoder] = {}
        texts, origin = [], None
        for batch in self._read_batches(lambda stream: stream.topic == topic, decoders):
            origin = batch[0][1] if origin is None else origin
            text_by_index: dict[int, str] = {}
            for stream, (indices, messages) in _group_by_stream(batch).items():
                if not messages:
                    continue
                if expand_type_name(stream.type) != STRING_TYPE:
                    raise InputError(f"{self.path}: {topic} is {stream.type}, not {STRING_TYPE}")
                try:
                    if stream not in decoders:
                        decoders[stream] = Decoder(stream, self._definitions, {})
                    text_by_index |= {
                        indices[index]: text
                        for index, text in decoders[stream].decode_strings(messages)
                    }
                except UndecodableError as error:
                    raise InputError(f"{self.path}: can't decode {topic}: {error}") from error
            texts += [
                ((batch[index][1] - origin) / 1e9, text_by_index[index])
                for index in sorted(text_by_index)
            ]
        return texts

    def is_source_idle(self, channel: str) -> bool:
        """Return whether the channel's topic is declared but has no messages. Call after a read."""
        idle_topics = self.declared_topics - self.active_topics
        return find_source_topic(channel, self.declared_topics) in idle_topics

    def explain_missing_channel(self, channel: str) -> str:
        """Return an error message that says why the bag has no values for `channel`."""
        topic = find_source_topic(channel, self.declared_topics)
        if topic is None:
            suggestion = suggest_name(channel, self.declared_topics)
            return f"{self.path} has no topic for {channel!r}{suggestion}"
        if topic not in self.active_topics:
            return f"{self.path} has no messages on {topic}"
        topic_channels = [
            name for name in self.build_catalog().channels if name.startswith(f"{topic}/")
        ]
        if channel in topic_channels:
            return f"{self.path} has no finite value of {channel!r}"
        return f"{self.path} has no number at {channel!r}{suggest_name(channel, topic_channels)}"

    def _decode_batches(self, channels: Sequence[str]) -> Iterator[tuple[Arrivals, IndexArray]]:
        """Yield each batch's arrivals of `channels` in stored order, with each arrival's topic ID.

        Sets `time_origin`, and logs a warning per topic with corrupt messages. Raises `InputError`
        if a channel's topic is undecodable.
        """

        def get_field_paths(stream: Stream) -> dict[int, str]:
            """Return the field paths of the channels under the stream's topic, by channel index."""
            return {
                index: channel[len(stream.topic) + 1 :]
                for index, channel in enumerate(channels)
                if channel.startswith(f"{stream.topic}/")
            }

        decoders: dict[Stream, Decoder] = {}
        id_by_topic: dict[str, int] = {}
        origin = None
        for batch in self._read_batches(lambda stream: bool(get_field_paths(stream)), decoders):
            origin = batch[0][1] if origin is None else origin
            self.time_origin = origin / 1e9
            times = np.array([time - origin for _, time, _ in batch], dtype=np.float64) / 1e9
            topic_ids = np.empty(len(batch), dtype=np.int64)
            groups: list[MessageGroup] = []
            for stream, (indices, messages) in _group_by_stream(batch).items():
                topic_ids[indices] = id_by_topic.setdefault(stream.topic, len(id_by_topic))
                try:
                    if messages and stream not in decoders:
                        decoders[stream] = Decoder(
                            stream, self._definitions, get_field_paths(stream)
                        )
                    decoded = decoders[stream].decode(messages) if messages else ()
                    groups += [(np.take(indices, group[0]), *group[1:]) for group in decoded]
                except UndecodableError as error:
                    # An undecodable /camera is no error if all channels belong to /camera/imu.
                    source_topics = {
                        find_source_topic(channels[index], self.declared_topics)
                        for index in get_field_paths(stream)
                    }
                    if stream.topic in source_topics:
                        message = f"{self.path}: can't decode {stream.topic}: {error}"
                        raise InputError(message) from error
            yield _merge_groups(times, groups), topic_ids
        for stream, decoder in decoders.items():
            if decoder.skipped_count:
                self._warn_once(
                    f"{self.path}: {decoder.skipped_count} damaged message(s) on {stream.topic}"
                )

    def _read_batches(
        self, is_selected: StreamSelector, decoders: Mapping[Stream, Decoder]
    ) -> Iterator[list[Record]]:
        """Yield the records of all files in batches, then update and log `damage`.

        Only streams that pass `is_selected` carry data. Bytes that `decoders` skipped count as
        lost. Also fills `declared_topics` and `active_topics`. Raises `InputError` if the bag has
        no messages, or a topic's type contradicts `expected_types`.
        """
        losses = {file: Loss() for file in self._files}
        file_by_stream: dict[Stream, Path] = {}

        def register_stream(stream: Stream) -> bool:
            """Add the stream's topic to `declared_topics`, and return whether it is selected.

            Also stores the stream's file. Raises `InputError` if its type contradicts
            `expected_types`.
            """
            self.declared_topics.add(stream.topic)
            actual_type = expand_type_name(stream.type)
            if (expected_type := self.expected_types.get(stream.topic, actual_type)) != actual_type:
                raise InputError(
                    f"{self.path} has {stream.topic} as {actual_type}, "
                    f"and the profile as {expected_type}"
                )
            file_by_stream[stream] = file
            return is_selected(stream)

        batch: list[Record] = []
        batch_bytes = 0
        for file, loss in losses.items():
            for record in read_bag_file(file, register_stream, loss):
                batch.append(record)
                batch_bytes += len(record[2] or b"")
                if len(batch) >= MAX_BATCH_MESSAGE_COUNT or batch_bytes >= MAX_BATCH_BYTES:
                    yield self._record_active_topics(batch)
                    batch, batch_bytes = [], 0
        if batch:
            yield self._record_active_topics(batch)
        for stream, decoder in decoders.items():
            losses[file_by_stream[stream]].byte_count += decoder.skipped_bytes
        self._update_damage(losses)
        if not self.active_topics:
            cause = "is damaged or not a bag" if self.damage else "is empty"
            raise InputError(f"{self.path} {cause}: it has no messages")
        for damage in self.damage:
            self._warn_once(str(damage))

    def _update_damage(self, losses: Mapping[Path, Loss]) -> None:
        """Merge one pass's `losses` into `damage`, keeping each file's largest loss.

        Passes decode different topics, so they can find different amounts of damage.
        """
        damage_by_file = {damage.file: damage for damage in self.damage}
        for file, loss in losses.items():
            previous, total_bytes = damage_by_file.get(str(file)), file.stat().st_size
            if loss != Loss() and (previous is None or loss.byte_count > previous.lost_bytes):
                damage_by_file[str(file)] = Damage(
                    str(file), min(loss.byte_count, total_bytes), total_bytes, loss.is_truncated
                )
        self.damage = list(damage_by_file.values())

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            log.warning("%s", message)
        self._logged_warnings.add(message)

    def _record_active_topics(self, batch: list[Record]) -> list[Record]:
        """Add the topics in `batch` to `active_topics`, and return `batch`."""
        self.active_topics.update(stream.topic for stream in {record[0] for record in batch})
        return batch


def _group_by_stream(batch: list[Record]) -> dict[Stream, tuple[list[int], list[bytes]]]:
    """Return each stream's indices in `batch`, and its messages if the stream is selected."""
    streams: dict[Stream, tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
    for index, (stream, _, message) in enumerate(batch):
        indices, messages = streams[stream]
        indices.append(index)
        if message is not None:
            messages.append(message)
    return streams


def _merge_groups(times: FloatArray, groups: list[MessageGroup]) -> Arrivals:
    """Return one arrival per entry of `times`, filled with the values and stamps in `groups`."""
    stamps = np.zeros(len(times))
    starts = np.zeros(len(times) + 1, dtype=np.int64)
    for indices, channels, _, group_stamps in groups:
        starts[indices + 1], stamps[indices] = len(channels), group_stamps
    starts = np.cumsum(starts)
    arrivals = Arrivals(times, starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]), stamps)
    for indices, channels, values, _ in groups:
        entries = starts[indices, None] + np.arange(len(channels))
        arrivals.channels[entries], arrivals.values[entries] = channels, values
    return arrivals
