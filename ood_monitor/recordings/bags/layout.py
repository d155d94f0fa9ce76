"""The byte offsets of the numeric fields in a serialized message.

Messages of one type whose strings and arrays have equal lengths store every number at the same
offset. So one message is parsed in Python, and numpy reads all the others in a single operation.
"""

import struct
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_monitor.recordings.bags.definitions import FieldsByType, UndecodableError
from ood_monitor.signals.fields import NAMED_ELEMENT_ARRAYS
from ood_monitor.signals.samples import FloatArray

ByteArray = NDArray[np.uint8]

_DTYPE_BY_BASE_TYPE = {
    "bool": "u1",
    "byte": "u1",
    "octet": "u1",
    "char": "u1",
    **{f"int{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
    "float32": "f4",
    "float64": "f8",
}
_DTYPES = sorted(set(_DTYPE_BY_BASE_TYPE.values()))
# rosbags' field descriptor types. The fourth, not named here, is a variable-length sequence.
_BASE_NODE, _MESSAGE_NODE, _ARRAY_NODE = 1, 2, 3
_EMPTY_MESSAGE_FIELD = "structure_needs_at_least_one_member"
_CDR_HEADER_BYTES = 4
_NAME_FIELD_BY_TYPE = dict(NAMED_ELEMENT_ARRAYS.values())


class Layout:
    """The field offsets of one serialized message, and of all messages with the same signature.

    The signature is the bytes that determine offsets and their meaning: encoding, lengths and joint
    names. `address_tree` has the message's structure with an address in place of each number; an
    address encodes a byte offset and a dtype. Raises `UndecodableError` if `data` does not match
    the type's definition.
    """

    def __init__(self, data: bytes, type_name: str, types: FieldsByType, encoding: str) -> None:
        self._data, self._types, self._is_cdr = data, types, encoding == "cdr"
        self._byte_order = ">" if self._is_cdr and data[:2] == b"\0\0" else "<"
        if not self._try_parse(type_name) or (self._is_cdr and data[:2] not in (b"\0\0", b"\0\1")):
            raise UndecodableError(f"its messages don't fit the definition of {type_name}")
        self._signature_bytes = np.frombuffer(data, np.uint8)[self._signature_offsets]
        del self._data

    def _try_parse(self, type_name: str) -> bool:
        """Parse the message bytes as `type_name`, and return whether they match that type.

        Sets `address_tree` and `_signature_offsets`, the offsets of the bytes that identify the
        layout.
        """
        self._position = _CDR_HEADER_BYTES if self._is_cdr else 0
        self._signature_offsets = [0, 1] if self._is_cdr else []
        self._extra_padding = 0
        try:
            self.address_tree = self._parse_message(type_name)
        except (struct.error, KeyError, RecursionError):
            return False
        # CDR may pad the end to four bytes.
        return (
            0
            <= len(self._data) - self._position
            <= (3 + self._extra_padding if self._is_cdr else 0)
        )

    def match_messages(self, messages: ByteArray) -> NDArray[np.bool_]:
        """Return a mask of the rows of `messages` (messages, bytes) that have this layout."""
        return np.asarray(
            (messages[:, self._signature_offsets] == self._signature_bytes).all(axis=1)
        )

    def read_values(self, messages: ByteArray, addresses: Sequence[int]) -> FloatArray:
        """Return the numbers at `addresses` in each message, shape (messages, addresses)."""
        offsets, dtype_indices = np.divmod(np.array(addresses, dtype=np.int64), len(_DTYPES))
        values = np.empty((len(messages), len(addresses)))
        for dtype_index in set(dtype_indices.tolist()):
            dtype = np.dtype(self._byte_order + _DTYPES[dtype_index])
            byte_offsets = offsets[dtype_indices == dtype_index, None] + np.arange(dtype.itemsize)
            with np.errstate(invalid="ignore"):  # raised by widening a signaling NaN
                values[:, dtype_indices == dtype_index] = messages.take(
                    byte_offsets.ravel(), axis=1
                ).view(dtype)
        return values

    def _parse_message(self, type_name: str) -> SimpleNamespace:
        """Advance past a message of type `type_name`, and return its address tree.

        That is the message's structure, with each number replaced by its encoded offset and dtype.
        """
        fields = self._types[type_name]
        if not fields or fields[0][0] == _EMPTY_MESSAGE_FIELD:
            self._position += self._is_cdr
            return SimpleNamespace()
        # An element's name identifies its numbers, as joint names do, so it is in the signature.
        name_field = _NAME_FIELD_BY_TYPE.get(type_name)
        return SimpleNamespace(
            **{
                field: self._parse_string(in_signature=True)
                if field == name_field
                else self._parse_field(*descriptor)
                for field, descriptor in fields
            }
        )

    def _parse_field(self, node_type: int, detail: Any) -> Any:
        """Consume the field that a rosbags descriptor describes, and return its address tree."""
        if node_type == _MESSAGE_NODE:
            return self._parse_message(detail)
        if node_type == _BASE_NODE:
            return (
                self._parse_string(in_signature=False)
                if detail[0] == "string"
                else self._parse_numbers(detail[0], 1)[0]
            )
        (element_node_type, element), length = detail
        count = length if node_type == _ARRAY_NODE else self._parse_length()
        if element_node_type == _MESSAGE_NODE:
            return [self._parse_message(element) for _ in range(count)]
        if element[0] == "string":
            # Joint names identify the numbers, so they are in the signature.
            return [self._parse_string(in_signature=True) for _ in range(count)]
        return self._parse_numbers(element[0], count)

    def _parse_numbers(self, base_type: str, count: int) -> range:
        """Advance past `count` numbers of `base_type`; return each one's encoded offset and dtype.

        An empty array of 8-byte numbers increases `_extra_padding`, the trailing bytes allowed.
        """
        size = int(_DTYPE_BY_BASE_TYPE[base_type][1])
        if count:
            self._align_position(size)
        else:
            # rclpy's `serialize_message` appends padding for aligning an empty array.
            self._extra_padding += size * (size == 8)
        first_address = self._position * len(_DTYPES) + _DTYPES.index(
            _DTYPE_BY_BASE_TYPE[base_type]
        )
        step = size * len(_DTYPES)
        self._position += count * size
        return range(first_address, first_address + count * step, step)

    def _parse_string(self, in_signature: bool) -> str:
        """Advance past a string, and return its text if `in_signature`, or else "".

        With `in_signature`, its bytes are added to `_signature_offsets`, as its length always is.
        """
        length = self._parse_length()
        start, self._position = self._position, self._position + length
        if not in_signature:
            return ""
        self._signature_offsets += range(start, self._position)
        return self._data[start : self._position].rstrip(b"\0").decode(errors="replace")

    def _parse_length(self) -> int:
        """Advance past a 32-bit length, add its bytes to `_signature_offsets`, and return it."""
        self._align_position(4)
        (length,) = struct.unpack_from(self._byte_order + "I", self._data, self._position)
        if length > len(self._data):
            raise struct.error
        self._signature_offsets += range(self._position, self._position + 4)
        self._position += 4
        return int(length)

    def _align_position(self, size: int) -> None:
        """Skip CDR padding up to the next multiple of `size` bytes. ROS 1 has no padding."""
        if self._is_cdr:
            self._position += (_CDR_HEADER_BYTES - self._position) % size
