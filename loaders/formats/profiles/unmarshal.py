"""A decoder of the subset of Python's marshal format that pstats files use.

`marshal.loads` is unsafe on malformed input: a length can allocate gigabytes, and a reference to an
incomplete tuple can crash the interpreter.
"""

import struct
from typing import Any

_FLAG_REF = 0x80
_MAX_DEPTH = 4
_MAX_LENGTHS = {"tuple": 8, "string": 1 << 13, "float": 255, "long": 5}
_CONSTANTS = {"N": None, "T": True, "F": False}
_CONTAINER_TYPES = frozenset((tuple, dict))
# By type code: the kind of object, and the format of the number that follows the code.
_TYPES = {
    **{code: ("number", number_format) for code, number_format in zip("iIg", "iqd", strict=True)},
    **dict.fromkeys("rR", ("reference", "I")),
    **dict.fromkeys("zZ", ("string", "B")),
    **dict.fromkeys("aAstu", ("string", "I")),
    **dict.fromkeys(_CONSTANTS, ("constant", "0s")),
    ")": ("tuple", "B"),
    "(": ("tuple", "I"),
    "{": ("dict", "0s"),
    "l": ("long", "I"),
    "f": ("float", "B"),
}
_TYPES_BY_BYTE = {
    ord(code) | flag: (code, kind, struct.Struct(f"<x{number_format}"))
    for code, (kind, number_format) in _TYPES.items()
    for flag in (0, _FLAG_REF)
}


class Unmarshaller:
    """Raises ValueError for malformed `data` and EOFError for truncated `data`, at `offset`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0
        self._references: list[Any] = []
        self._interned_strings: list[str] = []  # of Python 2

    def read_object(self, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"objects are nested more than {_MAX_DEPTH} levels deep")
        try:
            byte = self.data[self.offset]
            code, kind, header = _TYPES_BY_BYTE[byte]
            (value,) = header.unpack_from(self.data, self.offset)
        except IndexError, struct.error:
            raise EOFError from None
        except KeyError:
            self.offset += 1
            raise ValueError(f"unexpected type code {chr(byte & ~_FLAG_REF)!r}") from None
        self.offset += header.size
        if is_shared := byte & _FLAG_REF:
            index = len(self._references)
            self._references.append(None)
        if kind == "reference":
            table = self._references if code == "r" else self._interned_strings
            if value >= len(table) or table[value] is None:
                raise ValueError(f"reference {value} is undefined")
            value = table[value]
        elif kind == "dict":
            value = self._read_dict(depth)
        elif kind != "number":
            value = _CONSTANTS[code] if kind == "constant" else self._read_sequence(code, kind, value, depth)
        if is_shared and _is_flat(value):  # sharing only flat values keeps the decoded size linear
            self._references[index] = value
        return value

    def _read_sequence(self, code: str, kind: str, length: int, depth: int) -> Any:
        if length > _MAX_LENGTHS[kind]:
            raise ValueError(f"a length of {length:,} exceeds the limit of {_MAX_LENGTHS[kind]:,}")
        if kind == "tuple":
            return tuple([self.read_object(depth + 1) for _ in range(length)])
        start, end = self.offset, self.offset + length * (2 if kind == "long" else 1)
        if end > len(self.data):
            raise EOFError
        self.offset = end
        if kind == "long":
            digits = struct.unpack_from(f"<{length}H", self.data, start)
            return sum(digit << 15 * index for index, digit in enumerate(digits))
        text = self.data[start:end].decode(errors="replace")
        if code == "t":
            self._interned_strings.append(text)
        return float(text) if kind == "float" else text

    def _read_dict(self, depth: int) -> dict[Any, Any]:
        entries = {}
        while not self.data.startswith(b"0", self.offset):
            key = self.read_object(depth + 1)
            if not _is_flat(key) or key in entries:
                raise ValueError("a key is nested or repeated")
            entries[key] = self.read_object(depth + 1)
        self.offset += 1
        return entries


def _is_flat(value: object) -> bool:
    return _CONTAINER_TYPES.isdisjoint(map(type, value)) if type(value) is tuple else type(value) is not dict
