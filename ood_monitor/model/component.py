"""The base class of a model's typed components, and their untyped form in the model file."""

from __future__ import annotations

from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache
from typing import Any, TypeVar, get_type_hints

from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

Component = TypeVar("Component", bound="ModelComponent")
# One axis of an array: a fixed length, the name of a length that arrays share, or None for any.
Axis = int | str | None


@dataclass(frozen=True)
class StoredComponent:
    """A component as the model file holds it: JSON settings and numeric arrays, by stored key."""

    settings: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


def declare_array(*shape: Axis, key: str | None = None, **options: Any) -> Any:
    """Return a dataclass field that is stored as the array `key`, by default the field's name.

    `shape` is checked at loading. `options` are those of `dataclasses.field`.
    """
    return field(metadata={"key": key, "shape": shape}, **options)


def declare_setting(key: str, **options: Any) -> Any:
    """Return a dataclass field that is stored as the JSON setting `key`, not under its own name."""
    return field(metadata={"key": key}, **options)


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelComponent:
    """Trained values that load, validate and save themselves.

    A field made by `declare_array` is stored as an array, and any other as a JSON setting of its
    annotated type. A field with a default may be absent from the file, and None is not saved.
    """

    @classmethod
    def from_stored(
        cls: type[Component], stored: StoredComponent, axis_lengths: dict[str, int] | None = None
    ) -> Component:
        """Return the validated component, or raise ValueError naming the stored key at fault.

        `axis_lengths` holds the named axes' known lengths, and gains those first seen here.
        """
        values: dict[str, Any] = {}
        axis_lengths = {} if axis_lengths is None else axis_lengths
        for entry in fields(cls):
            key, shape = _get_stored_key(entry), entry.metadata.get("shape")
            if key not in (stored.settings if shape is None else stored.arrays):
                if entry.default is MISSING and entry.default_factory is MISSING:
                    raise ValueError(f"{key} is missing from {cls.__name__}")
            elif shape is None:
                values[entry.name] = _parse_setting(cls, entry, stored.settings[key])
            else:
                _check_shape(key, stored.arrays[key], shape, axis_lengths)
                values[entry.name] = stored.arrays[key]
        component = cls(**values)
        component.validate()
        return component

    def to_stored(self) -> StoredComponent:
        """Return the settings and arrays to write, under their stored keys.

        Fields whose value is None are omitted.
        """
        stored = StoredComponent()
        component_type: type = type(self)
        for entry in fields(self):
            if (value := getattr(self, entry.name)) is None:
                continue
            if "shape" in entry.metadata:
                stored.arrays[_get_stored_key(entry)] = value
            else:
                adapter = _get_adapter(component_type, entry.name)
                stored.settings[_get_stored_key(entry)] = adapter.dump_python(
                    value, exclude_defaults=True
                )
        return stored

    def validate(self) -> None:
        """Raise ValueError for a fault that types and shapes can't show, such as a bad index."""


def _get_stored_key(entry: Field[Any]) -> str:
    """Return the key of the dataclass field `entry` in the model file; by default its name."""
    return entry.metadata.get("key") or entry.name


@cache
def _get_adapter(component_type: type, field_name: str) -> TypeAdapter[Any]:
    """Return the cached pydantic adapter for the annotated type of a component's field."""
    return TypeAdapter(get_type_hints(component_type, include_extras=True)[field_name])


def _parse_setting(component_type: type, entry: Field[Any], value: Any) -> Any:
    """Return the JSON `value` as the type of field `entry`, or raise ValueError naming its key."""
    try:
        return _get_adapter(component_type, entry.name).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{_get_stored_key(entry)}: {error.errors()[0]['msg']}") from error


def _check_shape(
    key: str, array: NDArray[Any], shape: tuple[Axis, ...], axis_lengths: dict[str, int]
) -> None:
    """Raise ValueError, naming `key`, unless `array` is numeric and matches `shape`.

    A named axis must match its entry in `axis_lengths`, and is added there if it has none.
    """
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{key} has the non-numeric dtype {array.dtype}")
    if array.ndim != len(shape):
        raise ValueError(f"{key} has {array.ndim} axes, expected {len(shape)}")
    expected = tuple(
        axis_lengths.setdefault(axis, length) if isinstance(axis, str) else axis or length
        for axis, length in zip(shape, array.shape, strict=True)
    )
    if array.shape != expected:
        raise ValueError(f"{key} has the shape {array.shape}, expected {expected}")
