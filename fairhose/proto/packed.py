"""NumPy arrays in protobuf messages, with no Python object per item.

Reading needs no help: `np.asarray` copies a repeated field whole. Assigning to one visits every
item, so arrays are appended to the serialised message instead, as the wire format allows.
"""

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from fairhose.errors import InputError

_ITEMS = {FieldDescriptor.TYPE_DOUBLE: "<f8", FieldDescriptor.TYPE_SFIXED32: "<i4"}
_LENGTH_DELIMITED = 2


def serialise(message: Message, **fields: ArrayLike | bytes | None) -> bytes:
    """`message`, with further fields: arrays of doubles or sfixed32, or serialised messages."""
    parts: list[bytes | memoryview] = [message.SerializeToString()]
    for name, value in fields.items():
        if value is None:
            continue
        field = message.DESCRIPTOR.fields_by_name[name]
        body = value if isinstance(value, bytes) else _items(name, value, _ITEMS[field.type])
        parts += [_varint(field.number << 3 | _LENGTH_DELIMITED), _varint(len(body)), body]
    return b"".join(parts)


def _items(name: str, values: ArrayLike, dtype: str) -> memoryview:
    given = np.ravel(values)
    items = given.astype(dtype, copy=False)
    if items is not given and items.dtype.kind == "i" and (items != given).any():
        raise InputError(f"{name} must hold 32-bit integers")
    return items.view(np.uint8).data


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
