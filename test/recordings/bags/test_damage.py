"""Recovery from corrupt sectors, tested on bags in which each value identifies its message."""

import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from support.bags import ARRAY, make_base_messages, rewrite_chunks, write_bag

from ood_monitor.errors import InputError
from ood_monitor.recordings.bags.bag import Bag
from ood_monitor.recordings.bags.definitions import Definitions
from ood_monitor.recordings.bags.records import Damage, zstd
from ood_monitor.signals.arrivals import Arrivals

SECTOR_BYTES, CHUNK_BYTES, MESSAGE_COUNT, ARRAY_LENGTH = 4096, 2**14, 600, 24
# Random values, so that compressed files also span many sectors.
VALUES = np.column_stack(
    [np.arange(MESSAGE_COUNT), np.random.default_rng(0).random((MESSAGE_COUNT, ARRAY_LENGTH - 1))]
)
CHANNELS = [f"/{topic}/data/{index}" for topic in "ab" for index in range(ARRAY_LENGTH)]
MESSAGES_PER_SECTOR, MESSAGES_PER_TWO_CHUNKS = (
    SECTOR_BYTES // (8 * ARRAY_LENGTH) + 2,
    2 * CHUNK_BYTES // (8 * ARRAY_LENGTH),
)
# (container, compression, maximum number of messages lost to one bad sector)
BAG_FORMATS = {
    "mcap as rosbags writes it": ("mcap", None, MESSAGES_PER_SECTOR),
    "mcap unchunked": ("mcap", (None, False), MESSAGES_PER_SECTOR),
    "mcap plain": ("mcap", ("", False), MESSAGES_PER_SECTOR),
    "mcap plain crc": ("mcap", ("", True), MESSAGES_PER_TWO_CHUNKS),
    "mcap zstd crc": ("mcap", ("zstd", True), MESSAGES_PER_TWO_CHUNKS),
    "mcap lz4": ("mcap", ("lz4", False), MESSAGES_PER_TWO_CHUNKS),
    "ros1": ("ros1", None, MESSAGES_PER_SECTOR),
    "ros1 bz2": ("ros1", "BZ2", MESSAGES_PER_TWO_CHUNKS),
    "ros1 lz4": ("ros1", "LZ4", MESSAGES_PER_TWO_CHUNKS),
    "sqlite3": ("sqlite3", None, MESSAGES_PER_SECTOR),
}
SUFFIXES = {"mcap": "mcap", "ros1": "bag", "sqlite3": "db3"}


@pytest.fixture(scope="module")
def intact_bag(tmp_path_factory):
    """A function that returns the bytes of an undamaged bag, given its kind and compression."""
    messages = [
        (index / 64, "/" + "ab"[index % 2], ARRAY, {"data": row})
        for index, row in enumerate(VALUES)
    ]

    @cache
    def build_bag_bytes(kind, compression):
        if isinstance(compression, tuple):
            return rewrite_chunks(build_bag_bytes(kind, None), *compression, CHUNK_BYTES)
        path = tmp_path_factory.mktemp("intact") / "run"
        path = write_bag(path, messages, kind, compression, chunk_size=CHUNK_BYTES)
        return (path if path.is_file() else path / f"run.{SUFFIXES[kind]}").read_bytes()

    return build_bag_bytes


def overwrite_bytes(content, start, garbage):
    """Return `content` with `garbage` written at offset `start`, keeping its length."""
    return (content[:start] + garbage + content[start + len(garbage) :])[: len(content)]


def read_and_verify(path, content):
    """Write and read a bag, assert its values and times, and return it and its message indices."""
    path.write_bytes(content)
    bag = Bag(path, Definitions())
    arrivals = Arrivals.concatenate(list(bag.read_arrivals(CHANNELS)))
    rows = arrivals.values.reshape(-1, ARRAY_LENGTH)
    indices = rows[:, 0].astype(int)
    np.testing.assert_array_equal(rows, VALUES[indices])
    np.testing.assert_array_equal(arrivals.channels[::ARRAY_LENGTH], indices % 2 * ARRAY_LENGTH)
    times = arrivals.times[np.diff(arrivals.starts) > 0]
    np.testing.assert_array_equal(np.diff(times), np.diff(indices) / 64)
    assert (np.diff(indices) > 0).all()
    return bag, indices


def get_root_page(path, table):
    """Return the number of the B-tree root page of `table` in a SQLite file."""
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        return database.execute(query, [table]).fetchone()[0]


@pytest.mark.parametrize("format_name", BAG_FORMATS)
def test_bad_sector_loses_only_adjacent_messages_and_is_reported(tmp_path, intact_bag, format_name):
    kind, compression, max_lost_count = BAG_FORMATS[format_name]
    content, path = intact_bag(kind, compression), tmp_path / f"run.{SUFFIXES[kind]}"
    bag, indices = read_and_verify(path, content)
    assert (bag.damage, len(indices)) == ([], MESSAGE_COUNT)
    rng, last_sector = np.random.default_rng(1), (len(content) - 1) // SECTOR_BYTES
    sectors = {0, 1, last_sector, *rng.choice(last_sector, 6).tolist()}
    if kind == "sqlite3":
        sectors -= {get_root_page(path, "topics") - 1}
    for sector in sectors:
        for garbage in [bytes(SECTOR_BYTES), rng.bytes(SECTOR_BYTES)]:
            bag, indices = read_and_verify(
                path, overwrite_bytes(content, sector * SECTOR_BYTES, garbage)
            )
            lost = MESSAGE_COUNT - len(indices)
            assert lost <= max_lost_count
            assert bag.damage or not lost
            for damage in bag.damage:
                assert (damage.file, damage.total_bytes) == (str(path), len(content))
                assert damage.lost_bytes / len(content) == pytest.approx(
                    lost / MESSAGE_COUNT, abs=0.15
                )
                assert damage.lost_bytes >= lost * ARRAY_LENGTH * 4


@pytest.mark.parametrize("format_name", ["mcap plain crc", "mcap zstd crc", "ros1 bz2"])
def test_checksum_rejects_a_chunk_with_one_corrupt_byte(tmp_path, intact_bag, format_name):
    content = intact_bag(*BAG_FORMATS[format_name][:2])
    for index in np.random.default_rng(2).integers(len(content) // 4, len(content) // 2, 4):
        bag, indices = read_and_verify(
            tmp_path / "run", overwrite_bytes(content, index, bytes([content[index] ^ 1]))
        )
        assert len(bag.damage) == 1
        assert MESSAGE_COUNT - MESSAGES_PER_TWO_CHUNKS <= len(indices) < MESSAGE_COUNT


@pytest.mark.parametrize(("offset", "garbage"), [(-22, b"??"), (-11, b"???"), (4, b"????")])
def test_corrupt_channel_time_or_payload_loses_one_message(tmp_path, intact_bag, offset, garbage):
    content = intact_bag("mcap", None)
    for number in (0, 301):
        payload = content.index(VALUES[number].tobytes()) - 20
        bag, indices = read_and_verify(
            tmp_path / "run", overwrite_bytes(content, payload + offset, garbage)
        )
        assert set(range(MESSAGE_COUNT)) - set(indices) == {number}
        assert len(bag.damage) == 1


@pytest.mark.parametrize("format_name", ["mcap plain", "mcap lz4", "ros1", "sqlite3"])
def test_bag_is_reported_as_both_damaged_and_truncated(tmp_path, intact_bag, format_name):
    kind, compression, max_lost_count = BAG_FORMATS[format_name]
    content = intact_bag(kind, compression)[: 25 * SECTOR_BYTES + 99]
    truncated_bag, before = read_and_verify(tmp_path / "run", content)
    damaged_bag, after = read_and_verify(
        tmp_path / "run", overwrite_bytes(content, 12 * SECTOR_BYTES, bytes(SECTOR_BYTES))
    )
    assert 0 < len(before) - len(after) <= max_lost_count
    assert [
        (damage.cut_short, damage.lost_bytes > 0)
        for damage in truncated_bag.damage + damaged_bag.damage
    ] == [
        (True, False),
        (True, True),
    ]


def test_a_compressed_file_is_read_up_to_its_damage(tmp_path, intact_bag):
    content = intact_bag("mcap", None)
    compressor, path = zstd.ZstdCompressor(), tmp_path / "run.mcap.zstd"
    blocks = [compressor.compress(content[:90_000], compressor.FLUSH_BLOCK)]
    blocks += [compressor.compress(content[90_000:] + bytes(2**18), compressor.FLUSH_BLOCK)]
    bag, indices = read_and_verify(path, b"".join(blocks) + b"\xff" * 2**17)
    assert len(indices) == MESSAGE_COUNT
    (damage,) = bag.damage
    assert not damage.cut_short
    assert 2**17 - 2**14 < damage.lost_bytes < damage.total_bytes


def test_reading_past_damage_inside_a_compressed_file_requires_a_checksum(tmp_path, intact_bag):
    content, path = (
        overwrite_bytes(intact_bag("mcap", None), 9 * SECTOR_BYTES, bytes(SECTOR_BYTES)),
        tmp_path / "run.zstd",
    )
    checked = zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})
    bag, indices = read_and_verify(path, checked)
    assert (len(bag.damage), indices[-1]) == (1, MESSAGE_COUNT - 1)
    with pytest.raises(InputError, match="is damaged"):
        read_and_verify(path, zstd.compress(content))


def test_a_compressed_file_whose_checksum_is_wrong_is_refused(tmp_path, intact_bag):
    options = {zstd.CompressionParameter.checksum_flag: 1}
    compressed = zstd.compress(intact_bag("mcap", None) + bytes(2**19), options=options)
    with pytest.raises(InputError, match="is damaged"):
        read_and_verify(
            tmp_path / "run.mcap.zstd", overwrite_bytes(compressed, len(compressed) - 4, b"junk")
        )


def test_a_database_without_its_topics_is_refused(tmp_path, intact_bag):
    path, content = tmp_path / "run.db3", intact_bag("sqlite3", None)
    path.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        read_and_verify(
            path,
            overwrite_bytes(
                content, (get_root_page(path, "topics") - 1) * SECTOR_BYTES, bytes(SECTOR_BYTES)
            ),
        )


@pytest.mark.parametrize("kind", ["mcap", "ros1"])
def test_corrupt_definition_is_replaced_by_its_intact_copy(tmp_path, kind):
    path = write_bag(tmp_path / "run", make_base_messages(1), kind)
    file = path if path.is_file() else path / "run.mcap"
    content = file.read_bytes()
    for index in (content.index(b"child_frame_id"), content.rindex(b"child_frame_id")):
        file.write_bytes(overwrite_bytes(content, index, bytes(100)))
        (arrivals, *_) = Bag(file, Definitions()).read_arrivals(["/odom/twist/twist/linear/x"])
        assert arrivals.values.tolist() == list(range(20))


def test_each_damaged_part_is_listed_and_logged_once(tmp_path, intact_bag, caplog):
    content = intact_bag("mcap", None)
    corrupt_content = overwrite_bytes(content, 9 * SECTOR_BYTES, bytes(SECTOR_BYTES))
    for number, part in enumerate([corrupt_content, content, content[:50_000]]):
        (tmp_path / f"run_{number}.mcap").write_bytes(part)
    bag = Bag(tmp_path, Definitions())
    bag.build_catalog()
    list(bag.read_arrivals(CHANNELS))
    assert [damage.file for damage in bag.damage] == [
        str(tmp_path / f"run_{index}.mcap") for index in (0, 2)
    ]
    assert caplog.messages == [str(damage) for damage in bag.damage]


@pytest.mark.parametrize(
    ("lost", "cut_short", "expected_text"),
    [
        (1_800_000, False, "is damaged: 1.8 MB of 27 MB (7%) could not be read"),
        (4096, True, "is cut short, and 4.1 kB of 27 MB (under 1%) could not be read"),
        (0, True, "is cut short; it was read as far as it goes"),
    ],
)
def test_damage_is_formatted_as_one_sentence(lost, cut_short, expected_text):
    assert str(Damage("run_0.mcap", lost, 27_000_000, cut_short)) == f"run_0.mcap {expected_text}"
