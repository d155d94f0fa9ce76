"""NumPy records whose fields are declared by a class, so that mypy can check their use.

A numba kernel takes a record by reference, which costs far less for each call than a tuple of many
arrays does. The declaring class is never instantiated: it is only the record's static type.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

Record = TypeVar("Record")
IntegerArray = NDArray[np.integer[Any]]

FLOAT, INTEGER, FLAG = "f8", "i8", "u1"
# Unsigned, which spares compiled code the test for a negative index.
INDEX = "u4"


class RecordField(NamedTuple):
    """One field of a record. `key` is its name in the model file, where that differs."""

    dtype: str | np.dtype[Any]
    shape: tuple[int, ...]
    key: str | None


def declare_field(dtype: str | np.dtype[Any], *shape: int, key: str | None = None) -> Any:
    """Return the declaration of a record's field; without a `shape` it is a scalar."""
    return RecordField(dtype, shape, key)


def get_fields(record_type: type) -> dict[str, RecordField]:
    """Return the fields that the class declares, by attribute name and in order."""
    attributes = vars(record_type).items()
    return {name: value for name, value in attributes if isinstance(value, RecordField)}


@cache
def get_dtype(record_type: type) -> np.dtype[Any]:
    """Return the aligned structured dtype that has the fields that the class declares."""
    layout = [(name, field.dtype, field.shape) for name, field in get_fields(record_type).items()]
    return np.dtype((np.record, np.dtype(layout, align=True)))


def make_record(record_type: type[Record], source: Record | None = None) -> Record:
    """Return a new record of that type: a copy of `source`, or all zeros."""
    declaring_class: type = record_type
    array = np.zeros(1, get_dtype(declaring_class))
    if source is not None:
        array[0] = source
    return cast(Record, array[0])


def get_base_array(record: Record) -> Sequence[Record]:
    """Return the one-element array that holds a record from `make_record`.

    Passing it from Python to a kernel is fifty times faster than passing the record.
    """
    return cast(Sequence[Record], cast(Any, record).base)


def fill_prefix(target: NDArray[Any], values: ArrayLike) -> None:
    """Copy `values` to the start of each axis of `target`, leaving the other elements unchanged."""
    target[tuple(slice(length) for length in np.shape(values))] = values
