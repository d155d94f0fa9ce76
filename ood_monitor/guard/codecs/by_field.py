"""The codec for every message type except trajectories: each channel is one numeric field."""

import copy
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ood_monitor.guard.codecs.base import Codec, Request
from ood_monitor.guard.codecs.layout import (
    UNDECLARED_FIELD_MESSAGE,
    check_joint_names,
    create_number_reader,
    get_declared_paths,
    iter_numeric_fields,
)
from ood_monitor.guard.commands.values import InvalidCommandError, Values, check_finite
from ood_monitor.profile import Profile
from ood_monitor.signals.fields import NAME_LIST_FIELDS, write_fields

# Bounds the layout cache's memory when a publisher keeps changing its messages' shape.
MAX_CACHED_LAYOUT_COUNT = 64
# A field with a matching name keeps a robot moving, so the gate's own messages set it to zero.
_MOTION_FIELD_PATTERN = re.compile(
    r"vel|speed|rate|twist|linear|angular|acc|jerk|effort|torque|force|thrust|\b(dq|tau)\b"
)
# The exception: a field such as `max_speed` is a limit, and keeps the controller's value.
_LIMIT_FIELD_PATTERN = re.compile(r"max|limit")


class MessageLayout(NamedTuple):
    """The positions of the channels among the numbers of a message of one shape.

    `paths` has the path of every number, and `channel_indices` the index in it of each command
    channel. `absent` lists the channels that this shape omits. `extra_indices` are the non-channel
    numbers, which the controller may mark as unused with NaN. `undeclared_indices` are those that
    are neither channels nor under `guard.unchecked`, and so must stay unset.
    """

    paths: list[str]
    channel_indices: list[int]
    absent: tuple[int, ...]
    extra_indices: list[int]
    undeclared_indices: list[int]


class MessageCodec(Codec):
    """Maps each command channel to one numeric field of a ROS message.

    An undeclared number has no limits and no detector, so it must stay unset. Zero may be a real
    target, so the gate's own messages fill non-channel fields as the controller does.
    """

    def __init__(self, profile: Profile, message_type: type, get_stamp: Callable[[], Any]) -> None:
        self._message_type, self._get_stamp = message_type, get_stamp
        self._channel_paths, self._unchecked_paths = get_declared_paths(profile)
        template = message_type()
        self._is_twist = message_type.__name__ in ("Twist", "TwistStamped")
        self._has_header = hasattr(template, "header")
        self._joint_names_field = next(
            (name for name in NAME_LIST_FIELDS if getattr(template, name, 0) == []), ""
        )
        split_paths = (
            path.rpartition("/") for path in [*self._channel_paths, *self._unchecked_paths]
        )
        joint_names = [parent for parent, _, leaf in split_paths if parent and not leaf.isdecimal()]
        self._joints = list(dict.fromkeys(joint_names)) if self._joint_names_field else []
        self._read_numbers = create_number_reader(template)
        self._type_defaults = {field.path: field.value for field in iter_numeric_fields(template)}
        self._layouts: dict[tuple[Any, ...], MessageLayout] = {}
        # Zero is known to be safe only in a twist. Other types must learn their extra fields first.
        has_extra_fields = bool(
            {*self._type_defaults, *self._unchecked_paths} - {*self._channel_paths}
        )
        self.message_defaults: dict[str, Any] = (
            {} if has_extra_fields and not self._is_twist else {"fields": {}}
        )
        self._is_marked_unused: dict[str, bool] = {}
        self._channel_arrays = {_get_array_path(path) for path in self._channel_paths} - {""}
        self._contingency_is_hold = bool(
            profile.guard.fallback and profile.guard.fallback.kind == "hold"
        )

    def decode_message(self, message: Any) -> Request:
        """Validate `message`, update `message_defaults` from it and return it as a Request.

        Raises InvalidCommandError if it is malformed, is not finite or sets an undeclared field. A
        twist that sets one is accepted, with a `rewrite_reason`.
        """
        joints = tuple(getattr(message, self._joint_names_field)) if self._joint_names_field else ()
        numbers, shape_key = self._read_numbers(message)
        layout = self._layouts.get((joints, shape_key)) or self._compute_layout(
            message, joints, shape_key
        )
        if self._has_header:
            self.message_defaults["frame"] = message.header.frame_id
        if layout.extra_indices:
            self._validate_and_learn_extra_fields(layout, numbers)
        else:
            check_finite(numbers, layout.paths)
        request = Request(
            message, [numbers[index] for index in layout.channel_indices], layout.absent
        )
        if self._is_twist:
            request.rewrite_reason = self._describe_undeclared_field(layout, numbers)
        return request

    def rewrite_message(self, request: Request, values: Values) -> Any:
        """Return a copy of the request's message, with the same header, that carries `values`."""
        if self._is_twist or request.absent:
            message = self.build_message(values)
            if self._has_header:
                message.header = request.message.header
            return message
        message = copy.deepcopy(request.message)
        write_fields(message, self._channel_paths, values)
        return message

    def build_message(self, values: Values) -> Any:
        """Return a new message that carries `values`, or None until the defaults are learned.

        Non-channel fields repeat the controller's latest values, except that motion fields are
        zero.
        """
        if (learned_values := self.message_defaults.get("fields")) is None:
            return None
        message = self._message_type()
        if self._has_header:
            message.header.stamp = self._get_stamp()
            message.header.frame_id = self.message_defaults.get("frame", "")
        if self._joints:
            setattr(message, self._joint_names_field, self._joints[:])
        fields = dict.fromkeys(filter(_get_array_path, self._unchecked_paths), 0.0)
        for path, value in learned_values.items():
            if math.isnan(value) or not self._is_motion_field(path):
                fields[path] = value
            elif path in self._type_defaults:
                fields[path] = 0.0
        write_fields(message, [*fields, *self._channel_paths], [*fields.values(), *values])
        return message

    def _validate_and_learn_extra_fields(
        self, layout: MessageLayout, numbers: Sequence[float]
    ) -> None:
        """Validate a message's `numbers`, and store the non-channel ones in `message_defaults`.

        Raises InvalidCommandError if an undeclared field is set or a number is not finite. NaN is
        allowed, as "unused", in a non-channel field that was NaN when first seen.
        """
        checked_numbers = list(numbers)
        for index in layout.extra_indices:
            if math.isnan(numbers[index]) and self._is_marked_unused.get(layout.paths[index], True):
                checked_numbers[index] = 0.0
        check_finite(checked_numbers, layout.paths)
        if problem := self._describe_undeclared_field(layout, numbers):
            raise InvalidCommandError(problem)
        learned_values = self.message_defaults.setdefault("fields", {})
        for index in layout.extra_indices:
            path, value = layout.paths[index], numbers[index]
            self._is_marked_unused.setdefault(path, math.isnan(value))
            # Zeros in a variable-length array are not stored: an empty array is equivalent.
            if value or path in self._type_defaults or path in self._unchecked_paths:
                learned_values[path] = float(value)

    def _describe_undeclared_field(self, layout: MessageLayout, numbers: Sequence[float]) -> str:
        """Return an error text for the first undeclared field that is set, or "" if none is."""
        for index in layout.undeclared_indices:
            path, value = layout.paths[index], numbers[index]
            # In a field that marks "unused" with NaN, zero is a real target.
            unset_values = (
                () if self._is_marked_unused.get(path) else (0, self._type_defaults.get(path))
            )
            if value not in unset_values and not math.isnan(value):
                return f"{path} is {value:g} and {UNDECLARED_FIELD_MESSAGE}"
        return ""

    def _is_motion_field(self, path: str) -> bool:
        """Return whether the non-channel field at `path` must be zero for the robot to stop."""
        if _get_array_path(path) in self._channel_arrays:
            return not self._contingency_is_hold
        field = path.rpartition("/")[2] if self._joints else path
        return bool(_MOTION_FIELD_PATTERN.search(field) and not _LIMIT_FIELD_PATTERN.search(field))

    def _compute_layout(
        self, message: Any, joints: tuple[str, ...], shape_key: tuple[Any, ...]
    ) -> MessageLayout:
        """Compute, cache and return the layout for messages with these joints and this shape.

        Raises InvalidCommandError if the shape does not match the profile's channels.
        """
        check_joint_names(joints, self._joints)
        fields = list(iter_numeric_fields(message, joints))
        index_by_path = {field.path: index for index, field in enumerate(fields)}
        absent = tuple(
            index for index, path in enumerate(self._channel_paths) if path not in index_by_path
        )
        declared_paths = {*self._channel_paths, *self._unchecked_paths}
        if len(absent) == len(self._channel_paths):
            raise InvalidCommandError(f"it has no {self._channel_paths[0]}")
        if not joints and not declared_paths <= index_by_path.keys():
            raise InvalidCommandError(
                f"it is too short: it has no {min(declared_paths - index_by_path.keys())}"
            )
        undeclared_indices = [
            index for path, index in index_by_path.items() if path not in declared_paths
        ]
        guarded_arrays = {field.array for field in fields if field.path in declared_paths}
        for path, _, array in (fields[index] for index in undeclared_indices):
            # Even at zero, a joint position or an extra array element commands a motion.
            if array == "position" or (array and array in guarded_arrays and not joints):
                raise InvalidCommandError(f"it is too long: {path} {UNDECLARED_FIELD_MESSAGE}")
        if len(self._layouts) >= MAX_CACHED_LAYOUT_COUNT:
            self._layouts.clear()
        channel_indices = [index_by_path.get(path, 0) for path in self._channel_paths]
        extra_indices = (
            []
            if self._is_twist
            else [index_by_path[path] for path in index_by_path if path not in self._channel_paths]
        )
        if not extra_indices:
            self.message_defaults.setdefault("fields", {})
        layout = self._layouts[joints, shape_key] = MessageLayout(
            list(index_by_path), channel_indices, absent, extra_indices, undeclared_indices
        )
        return layout


def _get_array_path(path: str) -> str:
    """Return the path of the array that `path` is an element of, or "" if it is not one."""
    array, _, leaf = path.rpartition("/")
    return array if leaf.isdecimal() else ""
