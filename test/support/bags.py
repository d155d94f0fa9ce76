"""Small test bags, written by rosbags so that the readers are tested against another library."""

import struct
from itertools import groupby
from zlib import crc32

import lz4.frame
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ood_monitor.recordings.bags.records import zstd

START_NANOSECONDS = 1_700_000_000 * 10**9
ODOMETRY, TWIST = "nav_msgs/msg/Odometry", "geometry_msgs/msg/Twist"
JOINTS, ARRAY = "sensor_msgs/msg/JointState", "std_msgs/msg/Float64MultiArray"
_DTYPES = {"bool": "bool", "byte": "uint8", "char": "uint8"}


def build_message(store, name, fields):
    """Return a message of type `name` from dotted field names. Other fields are zero or empty."""
    values = {}
    for field, (node, detail) in store.fielddefs[name][1]:
        value = fields.get(field)
        if node == Nodetype.NAME:
            nested_fields = {
                key[len(field) + 1 :]: field_value
                for key, field_value in fields.items()
                if key.startswith(f"{field}.")
            }
            values[field] = build_message(store, detail, nested_fields)
        elif node == Nodetype.BASE:
            values[field] = value or ("" if detail[0] == "string" else 0)
        elif detail[0][0] == Nodetype.NAME:
            values[field] = [build_message(store, detail[0][1], element) for element in value or []]
        elif (base := detail[0][1][0]) == "string":
            values[field] = value or []
        else:
            default = [0] * detail[1] if node == Nodetype.ARRAY else []
            values[field] = np.array(default if value is None else value, _DTYPES.get(base, base))
    return store.types[name](**values)


def write_bag(
    path,
    messages,
    kind="mcap",
    compression=None,
    custom_definitions=None,
    little_endian=True,
    chunk_size=2**20,
):
    """Write `messages`, each (seconds, topic, type, fields), to a bag and return its path.

    `kind` is "mcap", "sqlite3" or "ros1". A message whose fields are None only declares its topic.
    `custom_definitions` maps additional type names to their definitions.
    """
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_JAZZY)
    for name, text in (custom_definitions or {}).items():
        store.register(get_types_from_msg(text, name))
    if kind == "ros1":
        path = path.with_suffix(".bag")
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = chunk_size
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for seconds, topic, name, fields in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store)
            if fields is None:
                continue
            message = build_message(store, name, fields)
            if kind == "ros1":
                data = store.serialize_ros1(message, name)
            else:
                data = store.serialize_cdr(message, name, little_endian=little_endian)
            writer.write(connections[topic], START_NANOSECONDS + round(seconds * 1e9), data)
    return path


def make_base_messages(seconds=5.0):
    """Return 20 Hz messages of a mobile base: speed is the step index, and command that + 0.5."""
    messages = []
    for step in range(round(seconds * 20)):
        odometry = {"child_frame_id": "base", "twist.twist.linear.x": step}
        messages.append((step / 20, "/odom", ODOMETRY, odometry))
        messages.append((step / 20 + 0.01, "/cmd_vel", TWIST, {"linear.x": step + 0.5}))
    return messages


BASE_PROFILE = {
    "rate": 20,
    "state": {"/odom/twist/twist/linear/x": {}},
    "command": {"/cmd_vel/linear/x": {}},
    "topics": {
        "/odom": {"type": ODOMETRY, "rate": 20, "timeout": 0.5},
        "/cmd_vel": {"type": TWIST, "rate": 20, "timeout": 0.5},
    },
}


def rewrite_chunks(content, compression=None, checksum=False, chunk_size=2**14):
    """Return an uncompressed rosbags MCAP file, rechunked in a form that rosbags cannot write.

    `compression` is "", "zstd" or "lz4", or None for a file without chunks.
    """

    def pack_record(kind, body):
        """Return an MCAP record with the opcode `kind` and the content `body`."""
        return struct.pack("<BQ", kind, len(body)) + body

    def split_records(data):
        """Yield each MCAP record in `data`, including its prefix."""
        position = 0
        while position < len(data):
            end = position + 9 + struct.unpack_from("<Q", data, position + 1)[0]
            yield data[position:end]
            position = end

    def pack_chunk(records):
        """Return an MCAP chunk record that contains `records`."""
        times = [
            struct.unpack_from("<Q", record, 15)[0] for record in records if record[0] == 5
        ] or [0]
        uncompressed = b"".join(records)
        compressed = {"": bytes, "zstd": zstd.compress, "lz4": lz4.frame.compress}[compression](
            uncompressed
        )
        chunk_header = struct.pack(
            "<QQQI", min(times), max(times), len(uncompressed), checksum * crc32(uncompressed)
        )
        name = struct.pack("<I", len(compression)) + compression.encode()
        return pack_record(6, chunk_header + name + struct.pack("<Q", len(compressed)) + compressed)

    header, *outer_records = split_records(content[8:-8])
    records = [
        inner for record in outer_records if record[0] == 6 for inner in split_records(record[49:])
    ]
    summary = b"".join(record for record in records if record[0] in (3, 4))
    if compression is not None:
        offsets = np.cumsum([len(record) for record in records]) // chunk_size
        groups = groupby(zip(offsets, records, strict=True), key=lambda pair: pair[0])
        records = [pack_chunk([record for _, record in group]) for _, group in groups]
    data = b"".join([content[:8], header, *records, pack_record(15, bytes(4))])
    summary += struct.pack("<BQQQ", 2, 20, len(data), 0)
    return data + summary + struct.pack("<I", checksum * crc32(summary)) + content[:8]
