"""Reads rosbag2's sqlite3 storage without modifying the bag or creating files beside it."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from ood_monitor.recordings.bags.records import (
    PARSE_ERRORS,
    Loss,
    Record,
    Stream,
    StreamSelector,
    is_corrupt_definition,
)
from ood_monitor.recordings.bags.sqlite_salvage import SqliteSalvager

MAGIC = b"SQLite format 3\0"
_DATABASE_ERRORS = (sqlite3.DatabaseError, TypeError, MemoryError, *PARSE_ERRORS)


def read_sqlite(path: Path, select_stream: StreamSelector, loss: Loss) -> Iterator[Record]:
    """Yield a .db3 file's messages in stored order, and add unreadable bytes to `loss`.

    If SQLite fails, the remaining messages are recovered by scanning the file's pages.
    """
    with ExitStack() as stack:
        uri = f"{path.absolute().as_uri()}?immutable=1"
        wal_path = path.with_name(f"{path.name}-wal")
        if wal_path.is_file() and wal_path.stat().st_size:
            # The newest messages are in the write-ahead log. Reading it modifies it, so use a copy.
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shutil.copyfile(wal_path, directory / wal_path.name)
            path = Path(shutil.copyfile(path, directory / path.name))
            uri = path.as_uri()
        streams: dict[int, Stream] = {}
        last_row_id = 0
        # Closing a copy checkpoints its log into the file, where the salvager finds those pages.
        with suppress(*_DATABASE_ERRORS), closing(sqlite3.connect(uri, uri=True)) as database:
            # This lets SQLite open a file that is shorter than its header states.
            database.execute("PRAGMA writable_schema = ON")
            database.execute("PRAGMA cell_size_check = ON")
            streams = _build_streams(*_query_metadata(database))
            selected_ids = [
                topic_id for topic_id, stream in streams.items() if select_stream(stream)
            ]
            for row_id, topic_id, time, data in database.execute(
                "SELECT id, topic_id, timestamp, CASE WHEN topic_id IN "
                f"({','.join(map(str, selected_ids))}) THEN CAST(IFNULL(data, '') AS BLOB) END "
                "FROM messages ORDER BY id"
            ):
                yield streams[topic_id], int(time), data
                last_row_id = row_id
            return
        salvager = SqliteSalvager(stack.enter_context(path.open("rb")), loss)
        if not streams:
            streams = _build_streams(salvager.topics, salvager.definitions)
            selected_ids = [
                topic_id for topic_id, stream in streams.items() if select_stream(stream)
            ]
        for topic_id, time, data in salvager.iter_messages(
            last_row_id, streams.keys(), selected_ids
        ):
            yield streams[topic_id], time, data


def _query_metadata(database: sqlite3.Connection) -> tuple[list[Any], dict[str, str]]:
    """Return the rows of the `topics` table, and the message definitions by type name."""
    definitions: dict[str, str] = {}
    if database.execute("PRAGMA table_info(message_definitions)").fetchall():
        query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
        definitions.update(database.execute(query))
    topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
    return topics.fetchall(), definitions


def _build_streams(topics: list[Any], definitions: dict[str, str]) -> dict[int, Stream]:
    """Return a stream per topic ID. A corrupt definition is replaced by an empty one."""
    intact_definitions = {
        name: text for name, text in definitions.items() if not is_corrupt_definition(str(text))
    }
    if not all(isinstance(column, str) for topic in topics for column in topic[1:]):
        raise ValueError("a row of the `topics` table has a column that is not text")
    return {
        int(topic_id): Stream(topic, name, encoding, str(intact_definitions.get(name) or ""))
        for topic_id, topic, name, encoding in topics
    }
