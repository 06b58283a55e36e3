"""The self cost of source lines, compared between a run and the baseline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Literal

import polars as pl

from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.breakdown import add_deltas, compare_parts
from perfdive.analysis.symbols.comparison import SymbolComparison
from perfdive.analysis.symbols.lines_costs import collect_line_costs, locate_instructions
from perfdive.analysis.symbols.lines_pairing import Positions, pair_by_shift, pair_by_text, pair_files
from perfdive.analysis.symbols.source_files import SourceFile, SourceFinder, get_source_finder
from perfdive.analysis.symbols.tables import combine_repetitions
from perfdive.analysis.symbols.values import sum_or_null
from perfdive.immutable import identity_class

# `file_pair` indexes `LineComparison.file_pairs`. It and `position` are null for cost without a line.
LINE_KEY = ("node", "file_pair", "inlined", "position")
_MIN_WEIGHT_SAMPLES = 3  # a line with fewer samples is no evidence of a shift
_MAX_DISASSEMBLED_BYTES = 32_000  # to estimate shifts; further functions use only their costs

type _Weights = dict[tuple[int, str | None], dict[int, float]]  # by node and file, then by line


@identity_class
class FilePair:
    """One source file of one function, in both runs."""

    node: int
    base_file: str | None
    file: str | None
    base_source: SourceFile | None = None
    source: SourceFile | None = None
    method: Literal["text", "number", "shift"] = "number"
    positions: Positions | None = None  # None if every line kept its number
    is_modified: bool = False  # the displayed text is newer than its run

    @property
    def path(self) -> str | None:
        return self.file or self.base_file

    def get_position(self, base_line: int) -> float:
        return base_line if self.positions is None else self.positions.get(base_line, base_line)

    def get_base_line(self, position: float) -> int | None:
        return int(position) if self.positions is None else self.positions.base_lines.get(position)

    def get_line_numbers(self, position: float) -> tuple[int | None, int | None]:
        """Return the number of the line at `position` in each run that has this file and line."""
        return (
            self.get_base_line(position) if self.base_file or not self.file else None,
            get_line_number(position) if self.file or not self.base_file else None,
        )

    def get_texts(self, position: float) -> tuple[str | None, str | None]:
        """Return the text at `position` in the baseline and in the compared run, where it is known."""
        return (
            self.base_source.get_line(self.get_base_line(position)) if self.base_source else None,
            self.source.get_line(get_line_number(position)) if self.source else None,
        )


@identity_class
class LineComparison:
    symbols: SymbolComparison
    file_pairs: Sequence[FilePair]
    costs: Mapping[str, pl.DataFrame]  # by column prefix: LINE_KEY, repetition, cost, samples
    reasons: Mapping[str, str]  # by run: why one of its binaries has no lines

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.compare_groups(LINE_KEY)

    @cached_property
    def blocks(self) -> pl.DataFrame:
        """The totals of each file and inlined function of a node."""
        return self.compare_groups(LINE_KEY[:-1])

    def locate_rows(self) -> pl.DataFrame:
        """Return the `file`, `line` and `base_line` of each of `rows`, as `FilePair` defines them."""
        pairs, rows = self.file_pairs, self.rows
        files = pl.DataFrame(
            [(pair.base_file, pair.file) for pair in pairs],
            {"base_file": pl.String, "file": pl.String},
            orient="row",
        )
        base_line = position = pl.col("position")
        if any(pair.positions for pair in pairs):
            keys = zip(rows["file_pair"].to_list(), rows["position"].to_list(), strict=True)
            base_line = pl.lit(
                pl.Series(
                    [key and pairs[index].get_base_line(key) for index, key in keys],
                    dtype=pl.Int32,
                    strict=False,
                )
            )
        has_base_file, has_file = pl.col("base_file").is_not_null(), pl.col("file").is_not_null()
        return (
            files[rows["file_pair"]]
            .with_columns(rows["position"])
            .select(
                file=pl.coalesce("file", "base_file"),
                line=pl.when(has_file | ~has_base_file, position % 1 == 0).then(position).cast(pl.Int32),
                base_line=pl.when(has_base_file | ~has_file).then(base_line).cast(pl.Int32),
            )
        )

    def compare_groups(self, key: Sequence[str]) -> pl.DataFrame:
        """Return a row for each value of the `key` columns, which are a prefix of LINE_KEY.

        It has cost and samples (the baseline's with the prefix `base_`), change, delta and verdict. A
        line without samples costs 0, but null in a run that has no lines for its function.
        """
        symbols = self.symbols
        rows = (
            pl.concat(costs.select(key) for costs in self.costs.values()).unique().sort(key, nulls_last=True)
        )
        nodes = rows["node"].unique(maintain_order=True)
        totals = symbols.frame[nodes]
        benchmarks = symbols.frame["benchmark_node"][pl.concat([rows["node"], nodes])]
        estimates = {}
        for prefix in symbols.sides:
            costs = self.combine_costs(prefix, rows.select(key))
            rows = rows.hstack(costs.select(pl.col("cost", "samples").name.prefix(prefix)))
            own_totals = totals.select(cost=f"{prefix}cost", samples=f"{prefix}samples")
            estimates[prefix] = pl.concat([costs, own_totals], how="diagonal")
        total_node = pl.concat([rows["node"].rle_id(), nodes.rle_id()]) + rows.height
        result = compare_parts(symbols, total_node.to_frame("total_node"), benchmarks, estimates)
        if symbols.base is None:
            rows = rows.with_columns(
                base_cost=pl.lit(None, pl.Float64), base_samples=pl.lit(None, pl.Float64)
            )
        return add_deltas(rows.hstack(result.head(rows.height)), "cost")

    def combine_costs(self, prefix: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the cost and samples of each of `rows`, which are keys, over one run's repetitions."""
        costs, key = self.costs[prefix], rows.columns
        nodes_with_lines = costs.drop_nulls("position")["node"].unique().implode()
        # A function that no run has lines for is a single row, which is still comparable.
        nodes_without_lines = ~pl.col("node").is_in(
            pl.concat(other.drop_nulls("position")["node"] for other in self.costs.values())
            .unique()
            .implode()
        )
        is_known = pl.col("node").is_in(nodes_with_lines) | (
            nodes_without_lines & pl.col("node").is_in(costs["node"].unique().implode())
        )
        benchmarks = self.symbols.frame["benchmark_node"]
        repetitions = costs["repetition"].unique(maintain_order=True).to_frame()
        repetitions = repetitions if repetitions.height else repetitions.clear(1)
        sums = costs.group_by("repetition", *key).agg(pl.col("cost").sum(), sum_or_null(pl.col("samples")))
        measured_benchmarks = costs.select(
            "repetition", benchmark=benchmarks[costs["node"]], is_measured=True
        ).unique()
        samples = pl.col("samples").fill_null(0) if costs["samples"].count() else pl.col("samples")
        aligned = (
            repetitions.join(
                rows.with_columns(is_known=is_known, benchmark=benchmarks[rows["node"]]),
                how="cross",
                maintain_order="left_right",
            )
            .join(sums, on=["repetition", *key], how="left", nulls_equal=True, maintain_order="left")
            .join(measured_benchmarks, on=["repetition", "benchmark"], how="left", maintain_order="left")
            .select(
                pl.when("is_known", "is_measured").then(value)
                for value in (pl.col("cost").fill_null(0), samples)
            )
        )
        if repetitions.height == 1:
            return aligned
        offsets = [index * rows.height for index in range(repetitions.height)]
        return combine_repetitions(
            *([column.slice(offset, rows.height) for offset in offsets] for column in aligned)
        )


def get_line_number(position: float | None) -> int | None:
    return int(position) if position is not None and position == int(position) else None


@cache_in_session
def compare_lines(
    session: Session,
    symbols: SymbolComparison,
    *nodes: int,
    max_debug_bytes: int | None = None,
    includes_code: bool = False,
) -> LineComparison:
    """Compare the lines of `nodes`, or of every symbol.

    With `includes_code`, the file pairs also cover the instructions of `nodes` that have no samples.
    """
    has_cost = pl.any_horizontal(pl.col("cost", "base_cost") > 0)
    functions = symbols.frame[list(nodes)] if nodes else symbols.frame.filter(has_cost, level="symbol")
    costs, reasons, weights = {}, {}, {}
    for prefix, side in symbols.sides.items():
        costs[prefix], reasons[side.run] = collect_line_costs(
            symbols.index, side, functions["id"], max_debug_bytes
        )
        weights[prefix] = _group_weights(costs[prefix], _get_cost_weight(costs[prefix]))

    @cache
    def count_instructions(prefix: str) -> _Weights:
        ranked = functions.sort(pl.coalesce("cost", "base_cost"), descending=True, nulls_last=True)
        size = pl.max_horizontal("size", "base_size").fill_null(0)
        is_within_limit = (size if nodes else size.cum_sum()) <= _MAX_DISASSEMBLED_BYTES
        selected = ranked.filter(includes_code | is_within_limit)["id"].to_list()
        frames, reason = locate_instructions(symbols.index, side := symbols.sides[prefix], selected)
        reasons[side.run] = reasons[side.run] or reason
        return _group_weights(frames.filter(depth=0), pl.len())

    if includes_code:
        weights = {prefix: count_instructions(prefix) | weights[prefix] for prefix in weights}
    finders = [get_source_finder(session, run) for run in (symbols.baseline, symbols.new.run)]
    file_pairs = [
        _pair_lines(pair, finders, weights, count_instructions)
        if symbols.base
        else _add_sources(pair, finders)
        for pair in _list_file_pairs(weights.get("base_", {}), weights[""])
    ]
    keyed_costs = {prefix: add_line_keys(frame, file_pairs, prefix) for prefix, frame in costs.items()}
    return LineComparison(
        symbols, file_pairs, keyed_costs, {run: reason for run, reason in reasons.items() if reason}
    )


def add_line_keys(rows: pl.DataFrame, file_pairs: Sequence[FilePair], prefix: str) -> pl.DataFrame:
    """Add `file_pair` and `position` to `rows`, which have the `node`, `file` and `line` of one run."""
    files = pl.DataFrame(
        [
            (index, pair.node, pair.base_file if prefix else pair.file)
            for index, pair in enumerate(file_pairs)
        ],
        {"file_pair": pl.UInt32, "node": pl.UInt32, "file": pl.String},
        orient="row",
    ).unique(["node", "file"], keep="first")
    rows = rows.join(files, on=["node", "file"], how="left", nulls_equal=True, maintain_order="left")
    positions = rows["line"].cast(pl.Float64)
    if prefix and any(pair.positions for pair in file_pairs):
        keys = zip(rows["file_pair"].to_list(), rows["line"].to_list(), strict=True)
        positions = pl.Series(
            [line and file_pairs[index].get_position(line) for index, line in keys],
            dtype=pl.Float64,
            strict=False,
        )
    has_line = pl.col("line").is_not_null()
    return rows.with_columns(
        pl.when(has_line).then(pl.col("file_pair", "inlined")).name.keep(), position=positions
    )


def _get_cost_weight(costs: pl.DataFrame) -> pl.Expr:
    is_reliable = pl.col("samples").sum() >= _MIN_WEIGHT_SAMPLES if costs["samples"].count() else pl.lit(True)
    return pl.when(is_reliable).then(pl.col("cost").sum()).otherwise(0)


def _group_weights(rows: pl.DataFrame, weight: pl.Expr) -> _Weights:
    sums = rows.drop_nulls("line").group_by("node", "file", "line", maintain_order=True).agg(weight=weight)
    files = sums.group_by("node", "file", maintain_order=True).all()
    return {
        (node, file): dict(zip(lines, weights, strict=True))
        for node, file, lines, weights in files.iter_rows()
    }


def _list_file_pairs(base_weights: _Weights, weights: _Weights) -> Iterator[FilePair]:
    """Yield the paired files of each node, then those of only one run."""
    files_by_node: dict[int, tuple[list[str | None], list[str | None]]] = {}
    for side, keys in enumerate((base_weights, weights)):
        for node, file in keys:
            files_by_node.setdefault(node, ([], []))[side].append(file)
    for node, (base_files, files) in files_by_node.items():
        pairs = dict(pair_files(base_files, files))
        yield from (FilePair(node, *pair) for pair in pairs.items())
        yield from (FilePair(node, None, file) for file in files if file not in pairs.values())
        yield from (FilePair(node, file, None) for file in base_files if file not in pairs)


def _add_sources(pair: FilePair, finders: Sequence[SourceFinder]) -> FilePair:
    base_source, source = (
        finder.find_file(file) for finder, file in zip(finders, (pair.base_file, pair.file), strict=True)
    )
    is_modified = (
        finders[1].is_modified(source)
        if source
        else bool(base_source and finders[0].is_modified(base_source))
    )
    return replace(pair, base_source=base_source, source=source, is_modified=is_modified)


def _pair_lines(
    pair: FilePair,
    finders: Sequence[SourceFinder],
    weights: Mapping[str, _Weights],
    count_instructions: Callable[[str], _Weights],
) -> FilePair:
    """Pair by text if each run has its own copy of the file. Otherwise estimate how far lines moved."""
    pair = _add_sources(pair, finders)
    base_source, source = pair.base_source, pair.source
    if base_source and source and base_source.path != source.path:
        positions = None if base_source.lines == source.lines else pair_by_text(base_source, source)
        return replace(pair, method="text", positions=positions)
    keys = {"base_": (pair.node, pair.base_file), "": (pair.node, pair.file)}
    if not all(key in weights[prefix] for prefix, key in keys.items()):
        return pair
    base_time, time = (finder.recorded_time for finder in finders)
    is_unmodified = source and base_time and time and source.modified_time <= min(base_time, time)
    is_same_source = is_unmodified and pair.base_file == pair.file
    line_weights = [count_instructions(prefix).get(key, {}) for prefix, key in keys.items()]
    if not all(line_weights):
        if is_same_source:  # a binary, however, may have been built before an edit and recorded after it
            return pair
        line_weights = [
            {line: cost for line, cost in weights[prefix][key].items() if cost}
            for prefix, key in keys.items()
        ]
    if positions := pair_by_shift(weights["base_"][keys["base_"]], *line_weights):
        pair = replace(pair, method="shift", positions=positions)
    if base_source and source and (positions or not is_same_source):  # the text is that of the later run
        if (base_time or 0) > (time or 0):
            return replace(pair, source=None, is_modified=finders[0].is_modified(base_source))
        return replace(pair, base_source=None)
    return pair
