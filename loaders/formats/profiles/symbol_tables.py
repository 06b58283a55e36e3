"""Aggregate sampled stacks into a symbol table: one row for each symbol, with its self cost."""

from collections.abc import Mapping

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.model import INSTRUCTION_SAMPLES, LINE_COSTS, STACKS, SYMBOL_NODES, SymbolTable

MAX_LINE = 2**31 - 1
NODE_KEY = ("binary", "symbol")
KIND = pl.when(pl.col("kernel")).then(pl.lit("kernel")).alias("kind")


def factorize_strings(strings: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the unique values of `strings`, and each element's index into them. Lists stay nested."""
    category = pl.Categorical(pl.Categories.random())
    is_list = strings.dtype == pl.List
    encoded = strings.cast(pl.List(category) if is_list else category)
    uniques = (encoded.explode() if is_list else encoded).unique()
    codes = uniques.to_physical()
    # Polars does not promise codes without gaps.
    names = pl.repeat("", codes.sort()[-1] + 1 if codes.len() else 0, eager=True).alias(strings.name)
    return names.scatter(codes, uniques.cast(pl.String)), encoded.to_physical()


def factorize_rows(rows: pl.DataFrame, *keys: str) -> tuple[pl.DataFrame, pl.Series]:
    """Return the first of the `rows` with each value of `keys`, and each row's index into them."""
    numbered_rows = rows.select(keys).with_row_index()
    first_rows = numbered_rows.select(pl.col("index").first().over(keys)).to_series()
    is_first = first_rows == numbered_rows["index"]
    return rows.filter(is_first), (is_first.cum_sum() - 1)[first_rows]


def build_symbol_tables(
    locations: pl.DataFrame, frames: pl.Series, weights: Mapping[tuple[str, str], pl.DataFrame]
) -> tuple[SymbolTable, ...]:
    """Return a table for each (event, unit) of `weights`, which has `cost` and `samples` for each stack.

    `frames` holds the stacks, as lists of row numbers in `locations`. That has the columns `binary`,
    `symbol` and `kernel` (a Boolean), and optionally `offset`; `origin`, which distinguishes functions with
    the same name; the sampled `file` and `line`, with `inlined`; and the `source` in a batch.
    """
    is_used = pl.repeat(False, locations.height, eager=True).scatter(frames.explode(), True)
    used_locations = locations.with_row_index("location").filter(is_used)
    qualifiers = [column for column in ("origin", "source") if column in locations]
    symbols = used_locations.group_by(*NODE_KEY, *qualifiers, maintain_order=True).agg(
        "location", pl.col("kernel").all()
    )
    mapping = symbols.with_row_index("node").explode("location")
    node_by_location = pl.zeros(locations.height, pl.UInt32, eager=True).scatter(
        mapping["location"], mapping["node"]
    )
    nodes = build_nodes(symbols)
    leaves = frames.list.last()
    has_calls = frames.list.len().gt(1).any()
    # All events are summed together, in columns that are named by their index.
    keys = [
        {
            f"{index} {name}": name
            for name in ("cost", "samples")
            if name == "cost" or not frame[name].has_nulls()
        }
        for index, frame in enumerate(weights.values())
    ]
    costs = pl.DataFrame(
        {
            key: frame[name]
            for frame, names in zip(weights.values(), keys, strict=True)
            for key, name in names.items()
        }
    )
    location_sums = sum_by_index(costs, leaves, locations.height)
    node_sums = sum_by_index(location_sums, node_by_location, nodes.height)
    if has_calls:
        node_frames = pl.select(pl.lit(node_by_location.implode()).list.gather(frames)).to_series()
        unique_stacks, stack_ids = factorize_rows(node_frames.to_frame("frames"), "frames")
        stack_sums = sum_by_index(costs, stack_ids, unique_stacks.height)

    tables, attributes = [], symbols.select(KIND, *qualifiers)
    for (event, unit), names in zip(weights, keys, strict=True):
        location_costs = _select_columns(location_sums, names)
        stacks = line_costs = instruction_samples = None
        if has_calls:
            stacks = cast_to_schema(_select_columns(stack_sums, names).hstack(unique_stacks), STACKS)
        if "line" in locations:
            line_costs = build_line_costs(locations.with_columns(*location_costs, node=node_by_location))
        if "offset" in locations:
            rows = locations.select("offset", node=node_by_location, cost=location_costs["cost"])
            instruction_samples = _sum_by_instruction(rows[leaves.unique()])
        tables.append(
            SymbolTable(
                nodes,
                attributes.hstack(_select_columns(node_sums, names)),
                event=event,
                unit=unit,
                stacks=stacks,
                line_costs=line_costs,
                instruction_samples=instruction_samples,
            )
        )
    return tuple(tables)


def _select_columns(frame: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    return pl.DataFrame({name: frame[key] for key, name in names.items()})


def build_nodes(symbols: pl.DataFrame) -> pl.DataFrame:
    return cast_to_schema(symbols.select(*NODE_KEY, level=pl.lit("symbol")), SYMBOL_NODES)


def build_line_costs(rows: pl.DataFrame) -> pl.DataFrame | None:
    """Return the `rows` that have a line and a cost, as LINE_COSTS, or None if there are none."""
    rows = rows.filter(pl.col("line").is_between(1, MAX_LINE), pl.col("cost") > 0)
    return None if rows.is_empty() else cast_to_schema(rows, LINE_COSTS)


def sum_by_index(values: pl.DataFrame, indexes: pl.Series, row_count: int) -> pl.DataFrame:
    """Return `row_count` rows, where row i is the sum of the `values` whose entry in `indexes` is i."""
    sums = values.group_by(indexes.alias("index")).sum()
    return pl.DataFrame(
        pl.zeros(row_count, pl.Float64, eager=True).scatter(sums["index"], sums[name]).alias(name)
        for name in values.columns
    )


def _sum_by_instruction(rows: pl.DataFrame) -> pl.DataFrame:
    totals = rows.drop_nulls().group_by("node", "offset").agg(pl.col("cost").sum())
    return cast_to_schema(totals.sort("node", "offset"), INSTRUCTION_SAMPLES)
