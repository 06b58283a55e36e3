"""Protobuf message classes built from a minimal schema, without generated code, and the wire format."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

lazy from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Message name to field name to (field number, type). A type is a scalar type or a message name,
# optionally after "repeated ". Fields that the schema omits are skipped when parsing.
type MessageSchema = Mapping[str, Mapping[str, tuple[int, str]]]

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
_MAX_VARINT_BYTES = 10


def build_message_classes(schema: MessageSchema) -> dict[str, Any]:
    """Return a proto2 class for each message of `schema`. Repeated scalars may be packed or not."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto2")
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declaration) in fields.items():
            type_name = declaration.removeprefix("repeated ")
            label = field_type.LABEL_OPTIONAL if type_name == declaration else field_type.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if type_name in schema:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_type, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}


class WireField(NamedTuple):
    number: int
    wire_type: int
    start: int  # the offset of the value, after any length prefix
    end: int  # exceeds the length of the data if the value is truncated


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the LEB128 integer at `offset` and its end offset. Raises IndexError or ValueError."""
    value = data[offset]
    if value < 0x80:
        return value, offset + 1
    value &= 0x7F
    for index in range(1, _MAX_VARINT_BYTES):
        byte = data[offset + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"a varint is longer than {_MAX_VARINT_BYTES} bytes")


def iterate_fields(data: bytes) -> Iterator[WireField]:
    """Yield the top-level fields of `data`, up to the first malformed or truncated tag."""
    offset = 0
    while offset < len(data):
        try:
            tag, start = read_varint(data, offset)
            wire_type = tag & 7
            if wire_type == VARINT:
                offset = read_varint(data, start)[1]
            elif wire_type == LENGTH_DELIMITED:
                length, start = read_varint(data, start)
                offset = start + length
            else:
                offset = start + _FIXED_SIZES[wire_type]
        except LookupError, ValueError:
            return
        yield WireField(tag >> 3, wire_type, start, offset)
