"""The pstats files of cProfile, profile, yappi and Python's sampling profiler.

The file is a marshalled dict from (file, line, function) to (primitive calls, calls, self seconds,
inclusive seconds, callers). The sampler stores sample counts as calls, and has an entry for each line.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import CALL_EDGES, Dataset, SymbolTable
lazy from perfdive.loaders.formats.profiles.batches import process_groups, repeat_indexes, split_symbol_tables
lazy from perfdive.loaders.formats.profiles.call_graph import find_recursive_nodes
lazy from perfdive.loaders.formats.profiles.functions import SourceFrame, build_locations
lazy from perfdive.loaders.formats.profiles.symbol_tables import build_line_costs, build_nodes, sum_by_index
lazy from perfdive.loaders.formats.profiles.unmarshal import Unmarshaller
lazy from perfdive.loaders.formats.profiles.validation import check_weights, report_malformed_fields
lazy from perfdive.loaders.formats.python_sampler import get_event_name

# A dict whose first key is a 3-tuple, or the sampler's marker.
_MAGIC = re.compile(rb"[{\xfb](?:[)\xa9]\x03|[(\xa8]\x03\0\0\0|[)\xa9]\x01..__sampled__)", re.DOTALL)
_SAMPLED_KEY = ("__sampled__",)
_BUILTIN_FILE = "~"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>$)")
_NANOSECONDS_PER_SECOND = 1e9

type _Stats = dict[tuple[str, int, str], tuple[int, int, float, float, dict[Any, Any]]]


def sniff(prefix: SourcePrefix) -> bool:
    return bool(_MAGIC.match(prefix.data))


def load(source: Source) -> Dataset:
    return load_batch([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    profiles = list(map(_unmarshal_stats, sources))
    with report_malformed_fields(sources[0], "pstats profile"):
        sampled_flags = [bool(stats.pop(_SAMPLED_KEY, False)) for stats in profiles]
        for source, stats in zip(sources, profiles, strict=True):
            if not stats:
                raise source.create_error("the profile has no functions")
        tables = process_groups(
            profiles,
            sampled_flags,
            lambda members, is_sampled: (_build_sampled_tables if is_sampled else _build_traced_tables)(
                members
            ),
        )
    return [Dataset(symbol_tables=(table,)) for table in tables]


def _unmarshal_stats(source: Source) -> Any:
    decoder = Unmarshaller(source.data)
    try:
        stats = decoder.read_object()
        if decoder.offset < len(source.data):
            raise ValueError("data follows the end of the profile")
    except EOFError:
        raise source.create_error(f"the profile is truncated at byte {len(source.data):,}") from None
    except ValueError as error:
        raise source.create_error(f"malformed pstats profile at byte {decoder.offset:,}: {error}") from None
    return stats


def _index_functions(
    profiles: Sequence[_Stats], is_sampled: bool
) -> tuple[pl.DataFrame, pl.DataFrame, list[dict[Any, int]]]:
    """Return the functions, the location of each entry with its `node`, and each profile's nodes by key."""
    # A caller that was running before profiling started may have no entry.
    key_lists = [
        dict.fromkeys([*stats, *(caller for *_, callers in stats.values() for caller in callers)])
        for stats in profiles
    ]
    frames = []
    for file, line, name in chain.from_iterable(key_lists):
        if file == _BUILTIN_FILE:
            frames.append(SourceFrame(_ADDRESS.sub("", name)))
        else:
            frames.append(
                SourceFrame(name, file, line) if is_sampled else SourceFrame(name, file, None, str(line))
            )
    locations = build_locations(frames, repeat_indexes(list(map(len, key_lists))))
    functions = locations.select("source", "binary", "symbol", "origin").unique(maintain_order=True)
    locations = locations.join(
        functions.with_row_index("node"), functions.columns, nulls_equal=True, maintain_order="left"
    )
    nodes = iter(locations["node"].to_list())
    is_entry = [key in stats for stats, keys in zip(profiles, key_lists, strict=True) for key in keys]
    node_maps = [dict(zip(keys, nodes, strict=False)) for keys in key_lists]
    return functions, locations.filter(pl.Series(is_entry)), node_maps


def _iterate_calls(
    profiles: Sequence[_Stats], node_maps: list[dict[Any, int]]
) -> Iterator[tuple[int, int, Any]]:
    """Yield the nodes of each caller and callee, and what the profile stores about their calls."""
    for stats, nodes in zip(profiles, node_maps, strict=True):
        for callee, (*_, callers) in stats.items():
            yield from ((nodes[caller], nodes[callee], totals) for caller, totals in callers.items())


def _split_table(table: SymbolTable, sources: pl.Series, callers: list[int]) -> Iterator[SymbolTable]:
    """Split `table` by the `sources` of its nodes. A profile with none of `callers` has no call edges."""
    sources_with_calls = set(sources[pl.Series(callers, dtype=pl.UInt32)].unique())
    for source, (part,) in split_symbol_tables([table], sources).items():
        yield part if source in sources_with_calls else replace(part, call_edges=None)


def _build_edges(rows: list[tuple[int, int, float, float]], count_column: str) -> pl.DataFrame:
    check_weights([value for row in rows for value in row[2:]])
    edges = pl.DataFrame(
        rows, {name: CALL_EDGES[name] for name in ("caller", "callee", "cost", count_column)}, orient="row"
    )
    edges = edges.filter(pl.col("caller") != pl.col("callee"))
    return cast_to_schema(edges.group_by("caller", "callee", maintain_order=True).sum(), CALL_EDGES)


def _build_traced_tables(profiles: Sequence[_Stats]) -> Iterator[SymbolTable]:
    functions, locations, node_maps = _index_functions(profiles, is_sampled=False)
    entries = chain.from_iterable(stats.values() for stats in profiles)
    # A calibrated `profile` can subtract more overhead than a function took.
    seconds = [(max(own, 0.0), max(inclusive, 0.0)) for _, _, own, inclusive, _ in entries]
    check_weights([value for row in seconds for value in row])
    costs = pl.DataFrame(seconds, {"cost": pl.Float64, "inclusive": pl.Float64}, orient="row")
    costs = sum_by_index(costs * _NANOSECONDS_PER_SECOND, locations["node"], functions.height)
    # The pure-Python `profile` stores only a call count for each caller.
    edges = [
        (caller, callee, max(totals[3], 0.0) * _NANOSECONDS_PER_SECOND, totals[0])
        for caller, callee, totals in _iterate_calls(profiles, node_maps)
        if isinstance(totals, tuple)
    ]
    table = SymbolTable(
        build_nodes(functions),
        functions.select("origin").hstack(costs.select(pl.all().round(3))),
        event="time",
        unit="ns",
        call_edges=_build_edges(edges, "call_count"),
    )
    return _split_table(table, functions["source"], [edge[0] for edge in edges])


def _build_sampled_tables(profiles: Sequence[_Stats]) -> Iterator[SymbolTable]:
    functions, locations, node_maps = _index_functions(profiles, is_sampled=True)
    counts = [entry[0] for stats in profiles for entry in stats.values()]
    check_weights(counts)
    costs = pl.DataFrame({"cost": counts, "samples": counts}, {"cost": pl.Float64, "samples": pl.Float64})
    values = sum_by_index(costs, locations["node"], functions.height)
    edge_rows = [
        (caller, callee, count, count) for caller, callee, count in _iterate_calls(profiles, node_maps)
    ]
    edges = _build_edges(edge_rows, "samples")
    # The recorded inclusive counts are by line, and overlap under recursion.
    is_recursive = find_recursive_nodes(edges, functions.height)
    callee_costs = sum_by_index(edges.select("cost"), edges["caller"], functions.height)["cost"]
    inclusive = pl.when(~is_recursive).then(values["cost"] + callee_costs)
    table = SymbolTable(
        build_nodes(functions),
        values.with_columns(functions["origin"], inclusive=inclusive),
        unit="samples",
        call_edges=edges,
        line_costs=build_line_costs(locations.hstack(costs)),
    )
    parts = _split_table(table, functions["source"], [edge[0] for edge in edge_rows])
    for stats, part in zip(profiles, parts, strict=True):
        interval = next((own / count for count, _, own, _, _ in stats.values() if count), 0)
        yield replace(part, event=get_event_name(round(interval * 1e6)))
