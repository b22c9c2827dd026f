"""NumPy arrays in protobuf messages, with no Python object per item.

Assigning to a repeated field visits every item, so arrays are appended to the serialised message
instead, as the wire format allows. `np.asarray` copies a repeated field whole, but both that and
parsing hold the interpreter, so `parse` leaves the arrays of a large message where they are.
"""

from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from numpy.typing import ArrayLike

from fairhose.errors import InputError

_ITEMS = {FieldDescriptor.TYPE_DOUBLE: "<f8", FieldDescriptor.TYPE_SFIXED32: "<i4"}
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_LARGE_BYTES = 2**20
_MOST_FIELDS = 2048  # that are worth visiting in Python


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


def parse(kind: type[Message], data: bytes | memoryview) -> Any:
    """For reading, as `kind.FromString`. Repeated numbers may be read-only arrays over `data`."""
    parts = _split(kind, memoryview(data)) if len(data) >= _LARGE_BYTES else None
    if parts is None:
        return kind.FromString(bytes(data))
    rest, apart = parts
    return _Parsed(kind.FromString(rest), apart)


class _Parsed:
    def __init__(self, rest: Message, apart: dict[str, Any]) -> None:
        self._rest = rest
        vars(self).update(apart)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rest, name)


def _split(kind: type[Message], data: memoryview) -> tuple[bytes, dict[str, Any]] | None:
    """The message with its arrays and inner messages emptied, and those by name.

    None if it is damaged or gives a field in pieces, which protobuf then reports or merges.
    """
    rest, apart, seen, at = bytearray(), dict[str, Any](), set(), 0
    for _ in range(_MOST_FIELDS):
        if at == len(data):
            return bytes(rest), apart
        if (bounds := _field_at(data, at)) is None:
            return None
        tag, start, stop = bounds
        field = kind.DESCRIPTOR.fields_by_number.get(tag >> 3)
        if field in seen and not (field and field.message_type and field.is_repeated):
            return None
        seen.add(field)
        whole, body, at = data[at:stop], data[start:stop], stop
        if field is None or tag & 7 != _LENGTH_DELIMITED:
            rest += whole
        elif field.message_type:
            inner = parse(GetMessageClass(field.message_type), body)  # type: ignore[arg-type]
            apart[field.name] = [*apart.get(field.name, []), inner] if field.is_repeated else inner
            rest += _varint(tag) + _varint(0)
        elif field.is_repeated and field.type in _ITEMS:
            if len(body) % np.dtype(_ITEMS[field.type]).itemsize:
                return None
            apart[field.name] = np.frombuffer(body, _ITEMS[field.type])
        else:
            rest += whole
    return None


def _field_at(data: memoryview, at: int) -> tuple[int, int, int] | None:
    """A field's tag, and where its value starts and stops."""
    try:
        tag, start = _read_varint(data, at)
        if tag & 7 == _VARINT:
            stop = _read_varint(data, start)[1]
        elif tag & 7 == _LENGTH_DELIMITED:
            length, start = _read_varint(data, start)
            stop = start + length
        else:
            stop = start + _FIXED_BYTES[tag & 7]
    except LookupError:
        return None
    return (tag, start, stop) if stop <= len(data) and tag < 2**32 else None


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """A number of at most five bytes, and where it ends."""
    number = 0
    for place, byte in enumerate(data[at : at + 5]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise IndexError(at)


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
