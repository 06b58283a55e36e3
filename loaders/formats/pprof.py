"""pprof's profile.proto, as Go, gperftools' converter, pprof-rs and continuous profilers write it."""

import re
from collections.abc import Sequence
from itertools import islice

from perfdive.loaders.formats.parsing.protobuf import LENGTH_DELIMITED, VARINT, iterate_fields
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.profiles.pprof_profile import read_pprof

_WIRE_TYPES = {
    *((number, LENGTH_DELIMITED) for number in (1, 2, 3, 4, 5, 6, 11, 13)),
    *((number, VARINT) for number in (7, 8, 9, 10, 12, 13, 14, 15)),
}
_VALUE_TYPE = re.compile(rb"\x08[\x80-\xff]*[\x01-\x7f](?:\x10[\x80-\xff]*[\x00-\x7f])?")
_MAX_SNIFFED_FIELDS = 100


def sniff(prefix: SourcePrefix) -> bool:
    """There is no magic number: match a sample type or the empty first string, or many valid fields."""
    numbers = []
    for field in islice(iterate_fields(prefix.data), _MAX_SNIFFED_FIELDS):
        if (field.number, field.wire_type) not in _WIRE_TYPES:
            return False
        if field.number in (1, 11):
            return bool(_VALUE_TYPE.fullmatch(prefix.data, field.start, min(field.end, len(prefix.data))))
        if field.number == 6 and 6 not in numbers and field.start != field.end:
            return False
        numbers.append(field.number)
    return len(numbers) == _MAX_SNIFFED_FIELDS and bool({2, 4, 5, 6} & set(numbers))


def load(source: Source) -> Dataset:
    return read_pprof([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    return read_pprof(sources)
