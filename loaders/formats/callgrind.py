"""The callgrind format, from Valgrind's callgrind and cachegrind, Xdebug and converters."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.profiles.callgrind_profile import read_callgrind

_HEADER = re.compile(r"(?:[a-z]+:.*\n|#.*\n|\s)*?events: *\w.*\n(?:[a-z]+:.*\n|#.*\n|\s)*+(?:f[ln]|ob)=")
_BANNER = re.compile(r"# callgrind format|version: 1\ncreator: (?:callgrind|xdebug)|desc: I1 cache:")
_DESCRIPTION_BYTES = 1024
_DUMP_HEADER = re.compile(
    rb"# callgrind format\nversion: 1\n(?P<process>creator: callgrind.*\npid: \d+\ncmd: .*\n)"
    rb"(?=part: (?P<part>\d{1,9})\n(?:thread: (?P<thread>\d{1,9})\n)?)"
)


def sniff(prefix: SourcePrefix) -> bool:
    return bool(_BANNER.match(prefix.text) or ("events:" in prefix.text and _HEADER.match(prefix.text)))


def load(source: Source) -> Dataset:
    return read_callgrind([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    return read_callgrind(sources)


def is_partial_dump(source: Source) -> bool:
    """Return whether `source` covers only one thread or one interval of its process."""
    if not (header := _DUMP_HEADER.match(source.data)):
        return False
    is_final = (
        b"Trigger: Program termination" in source.data[header.end() : header.end() + _DESCRIPTION_BYTES]
    )
    return bool(header["thread"]) or int(header["part"]) > 1 or not is_final


def combine_dumps(sources: Mapping[str, Source]) -> dict[str, Source]:
    """Concatenate the files PATH[.PART][-THREAD] of each process, as --combine-dumps does, by path."""
    dumps: dict[tuple[str, bytes], dict[str, tuple[int, int, int]]] = defaultdict(dict)
    for path, source in sources.items():
        if header := _DUMP_HEADER.match(source.data):
            part, thread = int(header["part"]), int(header["thread"] or 0)
            stem = path.removesuffix(f"-{thread:02}" if thread else "").removesuffix(f".{part}")
            dumps[stem, header["process"]][path] = part, thread, header.end()
    combined = dict(sources)
    for (stem, _), files in dumps.items():
        is_stem_free = stem in files or stem not in combined
        if is_stem_free and len({position[:2] for position in files.values()}) == len(files) > 1:
            first, *others = sorted(files, key=files.__getitem__)
            source = combined.pop(first)
            bodies = [source.data, *(combined.pop(path).data[files[path][2] :] for path in others)]
            combined[stem] = replace(
                source, name=source.name.removesuffix(first) + stem, data=b"\n".join(bodies)
            )
    return combined
