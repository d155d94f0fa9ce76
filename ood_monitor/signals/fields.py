"""Maps channel names to message fields, and reads and writes those fields.

A field path is the field names joined by slashes, with a number for an array index:
`twist/linear/x`, `data/2`. In a message that lists joint names, the path starts with the joint
name, which selects the index: `elbow/position`. In a trajectory, such a path refers to the last
point, the goal. In /tf, a transform's child frame serves as the joint name.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from ood_monitor.errors import InputError
from ood_monitor.profile.channels import find_source_topic

NAME_LIST_FIELDS = ("name", "joint_names", "names", "dof_names")
# Arrays whose elements contain their own name: the element type, and the field with the name.
NAMED_ELEMENT_ARRAYS = {
    "transforms": ("geometry_msgs/msg/TransformStamped", "child_frame_id"),
    "dof_states": ("control_msgs/msg/SingleDOFState", "name"),
}
PathKeys = tuple[str | int, ...]
# Bounds the cache of a `FieldReader`, in case a publisher keeps changing its joint names.
MAX_CACHED_READER_COUNT = 64
_INDEX_SUFFIX_PATTERN = re.compile(r"(?:\[(\d+)\]|\.(\d+))(?=/|$)")


def split_channel(name: str, topics: Iterable[str]) -> tuple[str, str]:
    """Return the topic that carries the channel `name`, and the field path in its messages.

    >>> split_channel("/odom/twist/twist/linear/x", ["/odom", "/imu"])
    ('/odom', 'twist/twist/linear/x')
    """
    topic = find_source_topic(name, topics)
    if topic is None or not name.startswith(f"{topic}/"):
        raise InputError(f"the channel {name!r} is not a field of any topic under `topics`")
    return topic, name[len(topic) + 1 :]


def normalize_field_path(path: str) -> str:
    """Return `path` with PlotJuggler's index notations, `data[2]` and `data.2`, as `data/2`."""
    return _INDEX_SUFFIX_PATTERN.sub(r"/\1\2", path)


class FieldReader:
    """A callable that returns a message's value at each of `paths`, or None where it has none."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = tuple(paths)
        self._readers_by_joints: dict[tuple[str, ...], Callable[[Any], Sequence[Any]]] = {}

    def __call__(self, message: Any) -> Sequence[Any]:
        """Return `message`'s value at each of `paths`, or None for a path that it lacks."""
        joints = get_joint_names(message)
        read = self._readers_by_joints.get(joints)
        if read is None:
            if len(self._readers_by_joints) > MAX_CACHED_READER_COUNT:
                self._readers_by_joints.clear()
            read = self._readers_by_joints[joints] = self._build_reader(message, joints)
        return read(message)

    def _build_reader(
        self, message: Any, joints: tuple[str, ...]
    ) -> Callable[[Any], Sequence[Any]]:
        """Return a function that reads `paths` from messages with these joint names."""
        if (
            len(self.paths) > 1
            and not joints
            and all(map(partial(_is_scalar_attribute, message), self.paths))
        ):
            return attrgetter(*(path.replace("/", ".") for path in self.paths))
        getters = [_build_getter(message, *_parse_path(path, joints)) for path in self.paths]
        return lambda message: [getter(message) for getter in getters]


def write_fields(message: Any, paths: Sequence[str], values: Iterable[float]) -> None:
    """Set the fields at `paths` to `values` in place, padding short arrays with zeros.

    The message must already contain its joint names and any nested messages.
    """
    joints = get_joint_names(message)
    for path, value in zip(paths, values, strict=True):
        *parent_keys, last_key = _insert_joint_index(message, *_parse_path(path, joints))
        parent = _resolve_keys(message, parent_keys)
        if isinstance(last_key, str):
            setattr(parent, last_key, _cast_like(getattr(parent, last_key), value))
            continue
        if last_key >= len(parent):
            parent.extend([0] * (max(last_key + 1, len(joints)) - len(parent)))
        parent[last_key] = _cast_like(parent[last_key], value)


def to_seconds(time: Any) -> float:
    """Return a ROS `Time` or `Duration` message in seconds."""
    return float(time.sec + time.nanosec / 1e9)


def get_joint_names(message: Any) -> tuple[str, ...]:
    """Return the names that label a message's array elements, or () if it has none."""
    for field in NAME_LIST_FIELDS:
        names = getattr(message, field, None)
        if isinstance(names, list) and names and isinstance(names[0], str):
            return tuple(names)
    for field, (_, key) in NAMED_ELEMENT_ARRAYS.items():
        if elements := getattr(message, field, None):
            return tuple(
                getattr(element, key).lstrip("/") for element in elements if hasattr(element, key)
            )
    return ()


def list_fields(message: Any, max_array_length: int) -> Iterator[str]:
    """Yield the path of each numeric field of a message whose nested messages support `vars`.

    Arrays longer than `max_array_length` are skipped, unless they have an element per joint.
    """
    joints = get_joint_names(message)

    def iter_numeric_paths(node: Any, path: tuple[str, ...], by_joint: bool) -> Iterator[str]:
        """Yield the path of each numeric field under `node`, prefixed by `path`.

        With `by_joint`, an array with an element for each joint is keyed by joint, only the last of
        `points` is read, and `time_from_start` is skipped. So is any other array that is longer
        than `max_array_length`.
        """
        if _is_array(node):
            if by_joint and path == ("points",) and len(node):
                yield from iter_numeric_paths(node[-1], (), True)
            elif by_joint and len(node) == len(joints):
                for joint, element in zip(joints, node, strict=True):
                    yield from iter_numeric_paths(element, (joint, *path), False)
            elif len(node) <= max_array_length:
                for index, element in enumerate(node):
                    yield from iter_numeric_paths(element, (*path, str(index)), False)
        elif hasattr(node, "__dict__"):
            for field, value in vars(node).items():
                if not (by_joint and field == "time_from_start"):
                    yield from iter_numeric_paths(value, (*path, field), by_joint)
        elif not isinstance(node, str):
            yield "/".join(path)

    return iter_numeric_paths(message, (), bool(joints))


@lru_cache(maxsize=4096)
def _parse_path(path: str, joints: tuple[str, ...]) -> tuple[PathKeys, int | None]:
    """Return a path's attribute names and indices, and the index of its joint, if it names one.

    Joint names may contain slashes, so the longest matching name is used.
    """
    matching_joints = [joint for joint in joints if path.startswith(f"{joint}/")]
    joint = max(matching_joints, key=len, default=None)
    if joint is not None:
        path = path[len(joint) + 1 :]
    segments = normalize_field_path(path).split("/")
    keys = tuple(int(segment) if segment.isdecimal() else segment for segment in segments)
    return keys, None if joint is None else joints.index(joint)


def _insert_joint_index(message: Any, keys: PathKeys, joint_index: int | None) -> PathKeys:
    """Return `keys` with `joint_index` inserted after the key of the first array.

    For a trajectory, keys to its last point are prepended. A None index returns `keys` unchanged.
    """
    if joint_index is None:
        return keys
    prefix: PathKeys = ("points", -1) if hasattr(message, "points") else ()
    for key_count in range(1, len(keys)):
        if _is_array(_resolve_keys(message, prefix + keys[:key_count])):
            return (*prefix, *keys[:key_count], joint_index, *keys[key_count:])
    return (*prefix, *keys, joint_index)


def _build_getter(message: Any, keys: PathKeys, joint_index: int | None) -> Callable[[Any], Any]:
    """Return a function that reads one number, or None, from messages laid out like `message`."""
    full_keys = _insert_joint_index(message, keys, joint_index)
    if len(full_keys) == 2 and isinstance(full_keys[0], str) and isinstance(full_keys[1], int):
        field, index = full_keys[0], full_keys[1]
        array: Any = getattr(message, field, None)
        if _is_array(array) and len(array) and hasattr(array[0], "__float__"):
            # Fast path for an element of a top-level numeric array.
            return lambda message: (
                values[index] if index < len(values := getattr(message, field)) else None
            )
    return lambda message: _to_number(_resolve_keys(message, full_keys))


def _resolve_keys(node: Any, keys: Iterable[str | int]) -> Any:
    """Return the value reached from `node` by attribute names and indices, or None if absent."""
    try:
        for key in keys:
            node = getattr(node, key) if isinstance(key, str) else node[key]
    except (AttributeError, IndexError, TypeError):
        return None
    return node


def _is_scalar_attribute(message: Any, path: str) -> bool:
    """Return whether `path` reaches an int or a float by attribute access alone."""
    return isinstance(_resolve_keys(message, path.split("/")), int | float)


def _is_array(node: Any) -> bool:
    """Return whether `node` has a length and is neither `str` nor `bytes`."""
    return hasattr(node, "__len__") and not isinstance(node, str | bytes)


def _to_number(leaf: Any) -> Any:
    """Return a field's numeric value, or None if the field is not a numeric scalar."""
    if isinstance(leaf, bytes):  # how rclpy represents a `byte` field
        return leaf[0]
    return leaf if hasattr(leaf, "__float__") and not _is_array(leaf) else None


def _cast_like(template: Any, value: float) -> Any:
    """Return `value` as the Python type of `template`, since rclpy rejects any other type."""
    if isinstance(template, bytes):
        return bytes([round(value)])
    return type(template)(round(value)) if isinstance(template, int) else float(value)
