"""Builds a service's request from the profile's YAML."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from rosidl_parser import definition

from ood_monitor.errors import InputError
from ood_monitor.ros.topics import load_interface


def build_message(message_class: Any, fields: Any, error_path: str) -> Any:
    """Return a `message_class` instance with the nested mapping `fields` assigned.

    An invalid field raises InputError now, not when the message is sent. `error_path` names the
    message in that error.
    """
    if not isinstance(fields, Mapping):
        raise InputError(f"{error_path} must be a mapping of fields, not {fields!r}")
    message = message_class()
    if hasattr(message, "_check_fields"):
        # Since Jazzy, a value that doesn't fit is otherwise first detected in C, which aborts.
        message._check_fields = True
    slot_types = dict(zip(message.get_fields_and_field_types(), message.SLOT_TYPES, strict=True))
    for name, value in fields.items():
        if name not in slot_types:
            raise InputError(
                f"{error_path} has no field {name!r}; it has {', '.join(slot_types) or 'none'}"
            )
        try:
            setattr(
                message, name, _convert_field_value(slot_types[name], value, f"{error_path}.{name}")
            )
        except (AssertionError, OverflowError, TypeError, ValueError) as error:
            expected_type = message.get_fields_and_field_types()[name]
            raise InputError(
                f"{error_path}.{name} must be a {expected_type}, not {value!r}"
            ) from error
    return message


def _convert_field_value(slot_type: Any, value: Any, error_path: str) -> Any:
    """Return the YAML `value` converted to the Python type that the rosidl `slot_type` needs."""
    if isinstance(slot_type, definition.AbstractNestedType):
        items = TypeAdapter(list).validate_python(value)
        return [_convert_field_value(slot_type.value_type, item, error_path) for item in items]
    if isinstance(slot_type, definition.NamespacedType):
        return build_message(
            load_interface("/".join(slot_type.namespaced_name())), value, error_path
        )
    if isinstance(slot_type, definition.AbstractGenericString):
        return TypeAdapter(str).validate_python(value)
    if slot_type.typename == "boolean":
        return TypeAdapter(bool).validate_python(value)
    if slot_type.typename in definition.FLOATING_POINT_TYPES:
        return float(value)
    number = TypeAdapter(int).validate_python(value)
    return bytes([number]) if slot_type.typename == "octet" else number
