"""The samples of perf, from a recording or from text, and their symbol tables."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import polars as pl

from perfdive.immutable import value_class
from perfdive.loaders.formats.profiles.batches import collect_by_source, split_stack_tables
from perfdive.loaders.formats.profiles.names import (
    KERNEL,
    UNKNOWN_BINARY,
    normalize_binaries,
    normalize_events,
    normalize_symbol,
)
from perfdive.loaders.formats.profiles.symbol_tables import build_symbol_tables
from perfdive.model import Notice, SymbolTable

_MIN_KERNEL_ADDRESS = 0xFFFF << 48
_MAX_BINARY_DISTANCE = 1 << 20


@value_class
class SampleHeader:
    settings: list[dict[str, Any]]
    notices: tuple[Notice, ...]
    is_truncated: bool = False


@value_class
class Samples:
    """The samples of a batch of sources."""

    locations: pl.DataFrame  # from `normalize_locations`
    # `source`, `event`, `periods` (a sum), `period_count`, `samples`, and `frames`, which index `locations`
    stacks: pl.DataFrame
    headers: list[SampleHeader]  # by source

    def build_tables(self, locations: pl.DataFrame) -> dict[int, tuple[SymbolTable, ...]]:
        """Return each source's table for each event. `locations` may differ from its own in the columns."""
        has_periods = pl.col("period_count").sum() == pl.col("samples").sum()
        events = self.stacks.group_by("source", "event", maintain_order=True).agg(has_periods=has_periods)
        events_by_source = collect_by_source(zip(events["source"], events["event"], strict=True))
        names = {source: normalize_events(filter(None, each)) for source, each in events_by_source.items()}
        sources_by_kind = defaultdict(list)
        for source, event, is_weighted in events.iter_rows():
            sources_by_kind[event, names[source].get(event), is_weighted].append(source)

        tables: dict[tuple[int, str | None], SymbolTable] = {}
        for (event, name, is_weighted), sources in sources_by_kind.items():
            stacks = self.stacks.filter(pl.col("event").eq_missing(event), pl.col("source").is_in(sources))
            samples = pl.col("samples").cast(pl.Float64)
            weights = stacks.select(samples, cost="periods" if is_weighted else samples)
            event_and_unit = (
                (name or "events", name or "events") if is_weighted else (name or "samples", "samples")
            )
            (table,) = build_symbol_tables(locations, stacks["frames"], {event_and_unit: weights})
            tables |= {(source, event): part for source, (part,) in split_stack_tables(table).items()}
        return {
            source: tuple(
                replace(tables[source, event], is_truncated=self.headers[source].is_truncated)
                for event in each
            )
            for source, each in events_by_source.items()
        }


def normalize_locations(locations: pl.DataFrame) -> pl.DataFrame:
    """Add `binary` and `kernel` to the result of `parse_locations`, which has gained `source`."""
    address, inlined = pl.col("address"), pl.col("path") == "inlined"
    locations = locations.with_row_index().with_columns(
        symbol=normalize_symbol(pl.when(address.is_not_null()).then("symbol").fill_null("")),
        binary=pl.when(address.is_not_null() & ~inlined).then(normalize_binaries(locations["path"])),
        kernel=(address >= pl.lit(_MIN_KERNEL_ADDRESS, pl.UInt64)).fill_null(False),
    )
    if locations.select(inlined.any()).item():
        # perf prints "inlined" instead of the binary, even for a function that only has another
        # name in the debug information. Use the binary of the nearest address.
        locations = locations.sort("address")
        known = locations.filter(pl.col("binary") != UNKNOWN_BINARY).select(
            "source", "address", nearest_binary="binary"
        )
        locations = (
            locations.join_asof(
                known,
                on="address",
                by="source",
                check_sortedness=False,
                strategy="nearest",
                tolerance=_MAX_BINARY_DISTANCE,
            )
            .with_columns(pl.col("binary").fill_null(pl.when(inlined).then("nearest_binary")))
            .sort("index")
        )
    binary = pl.col("binary").fill_null(UNKNOWN_BINARY)
    return locations.select(
        "source", binary, "symbol", "address", "offset", "path", kernel=pl.col("kernel") | (binary == KERNEL)
    )
