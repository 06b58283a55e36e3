"""Convert the shares of report sections to costs, with one symbol table for each event."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.profiles.batches import split_frame
from perfdive.loaders.formats.profiles.names import KERNEL, UNRESOLVED, normalize_binaries, normalize_symbol
from perfdive.loaders.formats.profiles.report_sections import ReportSection
from perfdive.loaders.formats.profiles.symbol_tables import KIND, NODE_KEY
from perfdive.model import SYMBOL_NODES, Notice, SymbolTable

MIN_COMPLETE_SHARE = 0.9995  # above this sum of shares, the remainder is rounding error
_MAX_COMPLETE_SHARE = 1.005  # above this sum, the excess from rounding up is subtracted evenly from the rows
_SHARE_RESOLUTION = 0.00005  # of a share, printed to a hundredth of a percent
_MAX_FIXED_PERIOD_ERROR = 0.002  # between a share and that of the sample count


@dataclass
class _CostModel:
    """The conversion of one event's rows in one section to costs."""

    section: ReportSection
    event: str
    unit: str
    total: float | None
    uses_samples: bool = False  # as the costs; otherwise those are the periods, or shares of `total`
    excess: float = 0  # subtracted from each cost
    is_complete: bool = True

    @property
    def samples(self) -> int | None:
        """The sample count of a group is the sum over its events, so no event can use it."""
        return self.section.samples if len(self.section.events) <= 1 else None


def parse_number(column: str) -> pl.Expr:
    text = pl.col(column).str.strip_suffix("%").str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)


def add_tables(sections: Sequence[ReportSection], cells: pl.DataFrame) -> None:
    """Add their tables to the `sections` that `cells`, from `read_rows`, index."""
    line = pl.col("line")
    for index, first_row, last_row in cells.group_by("section").agg(line.first(), last=line.last()).rows():
        sections[index].first_row, sections[index].last_row = first_row, last_row
    cells = _normalize_names(sections, cells)
    for event_index in range(len(sections[cells["section"][0]].events) or 1):
        share = f"share{event_index}"
        # simpleperf --raw-period prints periods in place of percentages.
        is_raw = (
            pl.col(share).str.contains("^[0-9]+$").all().over("section") if share in cells else pl.lit(False)
        )
        for (has_raw_periods,), part in cells.group_by(is_raw=is_raw, maintain_order=True):
            members = [sections[index] for index in part["section"].unique(maintain_order=True)]
            rows = _parse_event_numbers(members, part, event_index, has_raw_periods=bool(has_raw_periods))
            for section, table in zip(members, _build_tables(members, rows, event_index), strict=True):
                section.tables.append(table)


def _normalize_names(sections: Sequence[ReportSection], cells: pl.DataFrame) -> pl.DataFrame:
    if "binary" not in cells:
        cells = cells.with_columns(binary=pl.Series([each.binary for each in sections])[cells["section"]])
    binary = pl.lit(normalize_binaries(cells["binary"]))
    symbol, marker = (
        pl.col(name) if name in cells else pl.lit(None, pl.String) for name in ("symbol", "marker")
    )
    return cells.with_columns(
        binary=binary,
        symbol=normalize_symbol(symbol.str.strip_suffix(" (inlined)")),
        inlined=symbol.str.ends_with(" (inlined)").fill_null(False),
        kernel=marker.eq_missing("[k] ") | (binary == KERNEL),
    )


def _broadcast_values(values: Sequence[float | None]) -> pl.Expr:
    """Return the element of `values` at each row's `table`."""
    floats = [None if value is None else float(value) for value in values]
    return pl.lit(pl.Series(floats, dtype=pl.Float64)).gather(pl.col("table"))


def _parse_event_numbers(
    sections: list[ReportSection], cells: pl.DataFrame, event_index: int, *, has_raw_periods: bool
) -> pl.DataFrame:
    """Return the names, the index into `sections` as `table`, and the numbers with shares as fractions."""
    numbers = {
        name: parse_number(column)
        for name in ("share", "children", "samples", "period")
        if (column := f"{name}{event_index}") in cells
    }
    denominator = pl.lit(100)
    if has_raw_periods:
        numbers["period"] = numbers["share"]
        denominator = _broadcast_values([section.total or 100 for section in sections])
    numbers |= {name: numbers[name] / denominator for name in ("share", "children") if name in numbers}
    rows = cells.with_columns(table=pl.col("section").rle_id())
    return rows.select("table", *NODE_KEY, "inlined", "kernel", **numbers)


def _select_cost_model(
    section: ReportSection, event: str, *, has_periods: bool, has_fixed_period: bool
) -> _CostModel:
    # The event count of a group is the sum over its events, so no event can use it.
    is_group = len(section.events) > 1
    total = None if is_group else section.total
    if has_periods or total is not None:
        return _CostModel(section, event, event, total)
    cause = f"a report of a group has no count for {event}" if is_group else "the report has no event count"
    if has_fixed_period:
        model = _CostModel(section, event, "samples", None, uses_samples=True)
        message = f"{cause}, so its costs are in samples"
    else:
        model = _CostModel(section, event, "%", 100)
        message = f"{cause}, so it contains only shares, not costs; --show-total-period adds those"
    section.notices.append(Notice(section.source.name, message, section.line or None, "assumed"))
    return model


def _find_fixed_periods(rows: pl.DataFrame) -> set[int]:
    """Return the tables whose sample counts are proportional to their shares."""
    if "samples" not in rows or "period" in rows:
        return set()
    share, samples = pl.col("share"), pl.col("samples")
    error = (samples / samples.sum() * share.sum() - share).abs()
    tables = rows.group_by("table").agg(is_fixed=(error <= _MAX_FIXED_PERIOD_ERROR).all())
    return set(tables.filter("is_fixed")["table"])


def _build_tables(sections: list[ReportSection], rows: pl.DataFrame, event_index: int) -> list[SymbolTable]:
    has_periods, fixed_tables = "period" in rows, _find_fixed_periods(rows)
    models = [
        _select_cost_model(
            section,
            section.get_event_name(event_index),
            has_periods=has_periods,
            has_fixed_period=index in fixed_tables,
        )
        for index, section in enumerate(sections)
    ]
    cost = (
        pl.col("period")
        if has_periods
        else pl.col("share") * _broadcast_values([each.total for each in models])
    )
    if fixed_tables:
        cost = (
            pl.when(_broadcast_values([each.uses_samples for each in models]) > 0)
            .then("samples")
            .otherwise(cost)
        )
    rows, cost = rows.with_columns(cost=cost.fill_null(0)), pl.col("cost")
    sums = rows.group_by("table", maintain_order=True).agg(
        cost.sum(),
        pl.len(),
        positive_count=(cost > 0).sum(),
        share=pl.col("share").sum() if "share" in rows else None,
    )
    for model, (_, listed_cost, row_count, positive_count, share) in zip(models, sums.rows(), strict=True):
        listed_share = share if share is not None else listed_cost / model.total if model.total else 1.0
        if listed_share > _MAX_COMPLETE_SHARE + _SHARE_RESOLUTION * row_count:
            cause = f"its shares sum to {listed_share:.0%}; if it contains several profiles, split the file"
            raise model.section.source.create_error(cause, model.section.first_row)
        model.total = model.total if model.total is not None else listed_cost / (listed_share or 1)
        if listed_share > _MAX_COMPLETE_SHARE and not has_periods and positive_count:
            model.excess = (listed_cost - model.total) / positive_count
        model.is_complete = round(listed_share, 6) >= MIN_COMPLETE_SHARE
    rows = rows.with_columns((cost - _broadcast_values([each.excess for each in models])).clip(0))
    return _split_tables(models, _merge_rows(models, rows), has_sample_column="samples" in rows)


def _merge_rows(models: list[_CostModel], rows: pl.DataFrame) -> pl.DataFrame:
    """Sum the rows of each symbol: perf prints one for each command and for each raw address."""
    cost, symbol = pl.col("cost"), pl.col("symbol")
    total = _broadcast_values([each.total for each in models])
    sums = [pl.col(name).sum() for name in ("cost", "samples", "children") if name in rows]
    # An inlined call without self cost is included in another row.
    merged = (
        rows.filter(~pl.col("inlined") | (cost > 0))
        .group_by("table", *NODE_KEY, maintain_order=True)
        .agg(*sums, pl.col("kernel").all(), pl.len())
    )
    estimated_samples = (cost / total * _broadcast_values([each.samples for each in models])).round()
    values = {"samples": pl.col("samples") if "samples" in rows else estimated_samples}
    if "children" in rows:
        # The raw addresses of one binary call each other, so their Children overlap.
        is_additive = (pl.col("len") == 1) | (symbol != UNRESOLVED)
        values["inclusive"] = pl.when(is_additive).then(pl.col("children").clip(upper_bound=1) * total)
    level = pl.when(symbol.is_null()).then(pl.lit("binary")).otherwise(pl.lit("symbol"))
    return merged.select("table", *NODE_KEY, cost, **values, kind=KIND, level=level)


def _split_tables(
    models: list[_CostModel], rows: pl.DataFrame, *, has_sample_column: bool
) -> list[SymbolTable]:
    """Return the table of each model. One that omits rows ends with its total."""
    totals = [
        {"table": index, "level": "benchmark", "cost": float(model.total or 0), "samples": model.samples}
        for index, model in enumerate(models)
        if not model.is_complete
    ]
    if totals:
        rows = pl.concat([rows, pl.from_dicts(totals, rows.schema)]).sort("table", maintain_order=True)
    nodes, values = cast_to_schema(rows, SYMBOL_NODES), rows.drop("table", "level", *NODE_KEY)
    node_parts, parts_with_samples, parts_without_samples = (
        split_frame(frame, rows["table"]) for frame in (nodes, values, values.drop("samples"))
    )
    tables = []
    for index, model in enumerate(models):
        parts = (
            parts_with_samples
            if has_sample_column or (model.samples and model.total)
            else parts_without_samples
        )
        tables.append(SymbolTable(node_parts[index], parts[index], event=model.event, unit=model.unit))
    return tables
