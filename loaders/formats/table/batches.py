"""Load the small tables of many sources together, as one grid for each distinct header."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.table.grid import SourceMismatchError, assign_subgroups, read_grid
from perfdive.loaders.formats.table.layout import (
    TableRegion,
    add_index_column,
    find_tables,
    join_multiline_cells,
)
from perfdive.loaders.formats.table.unpivot import build_datasets
from perfdive.model import Dataset, InputError


class _Member(NamedTuple):
    source: Source
    table: TableRegion
    head: bytes  # the lines up to the header and its units
    body: bytes


def load_batch(sources: Sequence[Source]) -> list[Dataset | None]:
    """Return the dataset of each of `sources`, or None if that source must be loaded alone."""
    groups: dict[Hashable, list[_Member]] = defaultdict(list)
    for member in filter(None, map(_create_member, sources)):
        groups[member.head, member.table.separator, *member.table.header].append(member)
    datasets = {source: dataset for members in groups.values() for source, dataset in _load_group(members)}
    return list(map(datasets.get, sources))


def _create_member(source: Source) -> _Member | None:
    """Return None unless `source` is one table whose last row cannot be truncated."""
    data = add_index_column(source).data
    tables = find_tables(data)
    if len(tables) != 1 or not tables[0].has_measurements or not data.endswith(b"\n"):
        return None
    data = join_multiline_cells(data)
    body = data.split(b"\n", tables[0].units_line or tables[0].line)[-1]
    return _Member(source, tables[0], data.removesuffix(body), body)


def _load_group(members: list[_Member]) -> Iterator[tuple[Source, Dataset]]:
    if len(members) == 1:
        return
    try:
        datasets = _load_concatenated(members)
    except (SourceMismatchError, InputError) as error:
        keys = error.keys if isinstance(error, SourceMismatchError) else assign_subgroups(len(members))
        subgroups: dict[Hashable, list[_Member]] = defaultdict(list)
        for key, member in zip(keys, members, strict=True):
            subgroups[key].append(member)
        for subgroup in subgroups.values():
            yield from _load_group(subgroup)
        return
    for (source, *_), dataset in zip(members, datasets, strict=True):
        yield source, dataset


def _load_concatenated(members: list[_Member]) -> list[Dataset]:
    first_source, table, head, _ = members[0]
    bodies = [member.body for member in members]
    source = Source(first_source.name, head + b"".join(bodies))
    starts = list(accumulate((body.count(b"\n") for body in bodies[:-1]), initial=head.count(b"\n") + 1))
    grid = replace(read_grid(source, source.read_lines(), table), source_starts=starts)
    has_inner_titles = any(line > table.line for line, _ in grid.titles)
    if grid.notices or has_inner_titles or grid.sources.n_unique() < len(members):
        grid.require_single_source()
    return build_datasets([grid], [member.source.name for member in members])
