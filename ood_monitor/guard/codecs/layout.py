"""Enumerates every number in a ROS message, so that none reaches the robot unchecked."""

import re
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ood_monitor.guard.commands.values import InvalidCommandError
from ood_monitor.profile import Profile
from ood_monitor.profile.guard import REFERENCE_PATTERN
from ood_monitor.signals.fields import normalize_field_path, split_channel

# Fields of these types are metadata, and command no motion.
METADATA_TYPE_PATTERN = re.compile(
    r"std_msgs/(Header|MultiArrayLayout)|builtin_interfaces/|\bw?string"
)
UNDECLARED_FIELD_MESSAGE = "is not under `command` or `guard.unchecked`"


class NumericField(NamedTuple):
    """A number in a message. `array` is the path of its variable-length array, or ""."""

    path: str
    value: float
    array: str


def get_declared_paths(profile: Profile) -> list[list[str]]:
    """Return two lists of field paths: the command channels' and those under `guard.unchecked`."""
    paths = [
        [normalize_field_path(split_channel(name, profile.topics)[1]) for name in names]
        for names in (profile.command, profile.guard.unchecked)
    ]
    if profile.guard.action:
        paths[0] = [REFERENCE_PATTERN.sub("/positions", path) for path in paths[0]]
    return paths


def check_joint_names(joints: Sequence[str], declared_joints: Sequence[str]) -> None:
    """Raise InvalidCommandError if a name in `joints` is repeated or not in `declared_joints`."""
    for joint in joints:
        if joint not in declared_joints:
            raise InvalidCommandError(f"the joint {joint} {UNDECLARED_FIELD_MESSAGE}")
        if joints.count(joint) > 1:
            raise InvalidCommandError(f"it names the joint {joint} twice")


def iter_numeric_fields(
    message: Any, joints: Sequence[str] = (), prefix: str = ""
) -> Iterator[NumericField]:
    """Yield every number in `message` with its path, in the order of `create_number_reader`.

    If `joints` is given, elements of variable-length arrays are addressed by joint name, not by
    index, and a non-empty array of another length raises InvalidCommandError.
    """
    for name, field_type in _iter_field_types(message):
        value, path = getattr(message, name), prefix + name
        is_variable_length = field_type.startswith("sequence")
        if not is_variable_length and not field_type.endswith("]"):
            yield from _iter_value_fields(value, path, "")
            continue
        element_paths = [f"{path}/{index}" for index in range(len(value))]
        if is_variable_length and joints:
            if len(value) not in (0, len(joints)):
                raise InvalidCommandError(
                    f"it names {len(joints)} joints, and {path} has {len(value)}"
                )
            element_paths = [f"{joint}/{path}" for joint in joints]
        for element_path, element in zip(element_paths, value, strict=False):
            yield from _iter_value_fields(element, element_path, path if is_variable_length else "")


def create_number_reader(template: Any) -> Callable[[Any], tuple[Sequence[float], tuple[Any, ...]]]:
    """Return a fast function that maps a message of `template`'s type to (numbers, shape key).

    In messages with equal shape keys, the numbers have the same paths.
    """
    leaves = list(_iter_leaf_types(template))
    paths = [path for path, _ in leaves]
    if len(leaves) > 1 and all(
        field_type.isalnum() and field_type != "octet" for _, field_type in leaves
    ):
        get_scalars = attrgetter(*paths)
        return lambda message: (get_scalars(message), ())
    if all(
        re.fullmatch(r"sequence<(double|float|u?int\d+)>", field_type) for _, field_type in leaves
    ):
        getters = [attrgetter(path) for path in paths]

        def read_arrays(message: Any) -> tuple[Sequence[float], tuple[Any, ...]]:
            """Return the concatenated arrays of `message`, and the end offset of each."""
            numbers: list[float] = []
            end_offsets: tuple[int, ...] = ()
            for get_array in getters:
                numbers += get_array(message)
                end_offsets += (len(numbers),)
            return numbers, end_offsets

        return read_arrays

    def read_any_message(message: Any) -> tuple[Sequence[float], tuple[Any, ...]]:
        """Return the numbers of `message` and their paths. This is the slow, general case."""
        fields = list(iter_numeric_fields(message))
        return [field.value for field in fields], tuple(field.path for field in fields)

    return read_any_message


def _iter_field_types(message: Any) -> Iterator[tuple[str, str]]:
    """Yield the name and ROS type of each top-level field that is not metadata."""
    for name, field_type in message.get_fields_and_field_types().items():
        if not METADATA_TYPE_PATTERN.search(field_type):
            yield name, field_type


def _iter_leaf_types(message: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted attribute path and ROS type of each field that is not a nested message."""
    for name, field_type in _iter_field_types(message):
        value = getattr(message, name)
        if _is_message(value):
            yield from _iter_leaf_types(value, f"{prefix}{name}.")
        else:
            yield prefix + name, field_type


def _iter_value_fields(value: Any, path: str, array: str) -> Iterator[NumericField]:
    """Yield the numbers in `value`, which is a scalar or a nested message at `path`."""
    if _is_message(value):
        for field in iter_numeric_fields(value, prefix=f"{path}/"):
            yield field._replace(array=field.array or array)
    else:
        # rclpy gives a `byte` field as bytes.
        yield NumericField(path, float(value[0] if isinstance(value, bytes) else value), array)


def _is_message(value: Any) -> bool:
    return hasattr(value, "get_fields_and_field_types")
