"""The Size view: a binary's bytes in memory and in the file, by section, compile unit or namespace."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from perfdive.analysis.formatting import format_quantity
from perfdive.analysis.options import SIZE_GROUPINGS, ComparisonOptions, SizeGrouping
from perfdive.analysis.session import Session
from perfdive.analysis.symbols.messages import format_delta
from perfdive.analysis.symbols.names import (
    abbreviate_symbol,
    build_search_text,
    demangle_name,
    demangle_names,
)
from perfdive.analysis.symbols.pair import get_run_pair, select_runs
from perfdive.immutable import value_class
from perfdive.model import InputError
from perfdive.views.cells import Span, StyledText, highlight_status, render_bar, render_change
from perfdive.views.charts import DeltaBar, ValueBar, create_delta_section, create_value_section
from perfdive.views.symbols.base import NO_SECTIONS_MESSAGE, RunPairView, has_sections
from perfdive.views.table import (
    ActionResult,
    Column,
    CursorPosition,
    DetailSection,
    FindingTarget,
    NavigationTarget,
    Row,
    TableModel,
    View,
    ViewAction,
    build_verdict_filters,
)
lazy from perfdive.analysis.symbols.size_contributors import describe_totals
lazy from perfdive.analysis.symbols.sizes import HEADERS, OTHER, BinaryPair, build_size_tree, list_binaries

_GROUPING_LABELS = {"section": "section", "unit": "compile unit", "namespace": "namespace"}
_MEASURE_LABELS = {"": "memory", "file_": "file"}  # by the prefix of their columns
_BAR_WIDTH = 10
_MAX_CHARTED_ROWS = 12
_MAX_REPORTED_NAME_LENGTH = 100
_MIN_REPORTED_SHARE = 0.03  # of the binary's gross delta, or of its size, for a row below the top level


def open_size_view(session: Session, options: ComparisonOptions) -> View:
    if not has_sections(session):
        raise InputError("--view", "the input has no data for size, which needs an ELF binary")
    return SizeView(session, options, grouping=options.size_grouping)


@value_class
class SizeView(RunPairView):
    """Without a `run`, every compared run is listed."""

    path: tuple[str, ...] = ()  # a benchmark and a binary; by default, every binary
    grouping: SizeGrouping = "section"
    measure: str = ""  # a key of `_MEASURE_LABELS`
    is_report: bool = False  # omits the bars

    TAB = "Size"

    @cached_property
    def binaries(self) -> dict[str, BinaryPair]:
        """The binaries by label. One that several benchmarks share is listed once."""
        runs = [self.run] if self.run else select_runs(self.session, self.options)[1]
        binaries: dict[str, BinaryPair] = {}
        listed_builds = set()
        for run in runs:
            pair = get_run_pair(self.session, self.options, run)
            available = list_binaries(pair)
            paths = {node: pair.index.get_path(node) for node in available}
            selected = [node for node, path in paths.items() if path[: len(self.path)] == self.path]
            for node in selected or available:
                binary = available[node]
                build = run, paths[node][1], *(table.values.row(0) for table in binary.tables.values())
                if build not in listed_builds:
                    listed_builds.add(build)
                    label = " ".join(filter(None, paths[node])) + (f" in {run}" if len(runs) > 1 else "")
                    binaries[label] = binary
        return binaries

    def build_table_model(self) -> TableModel:
        title, render_name = _GROUPING_LABELS[self.grouping], partial(_render_name, self.is_report)
        name_column = Column("name", title, render_name, pl.col("name"), "left", "symbol")
        if not self.binaries:
            return TableModel(
                pl.DataFrame(schema={"name": pl.String}), [name_column], empty_message=NO_SECTIONS_MESSAGE
            )
        frame = self._build_frame()
        is_single, has_baseline = len(self.binaries) == 1, self._has_baseline
        runs = ", ".join(dict.fromkeys(binary.pair.new.run for binary in self.binaries.values()))
        caption = f"{self._first_binary.pair.baseline} → {runs}, " if has_baseline else ""
        verdict = pl.col(f"{self.measure}verdict")
        return TableModel(
            frame,
            [name_column, *self._build_columns()],
            headline=self._render_headline(frame),
            caption=f"{caption}{_MEASURE_LABELS[self.measure]} size",
            default_sort_key=pl.col("rank"),
            root=0 if is_single else None,
            get_search_text=lambda: build_search_text(frame["name"]),
            is_search_text_lowercase=True,
            empty_message="No sections.",
            breadcrumb=list(self.binaries) if is_single else (),
            quick_filters=build_verdict_filters(verdict) if has_baseline else {},
        )

    @property
    def _first_binary(self) -> BinaryPair:
        return next(iter(self.binaries.values()))

    @property
    def _has_baseline(self) -> bool:
        return self._first_binary.pair.base is not None

    @property
    def _other_measure(self) -> str:
        return "" if self.measure else "file_"

    def _get_trees(self, grouping: SizeGrouping) -> list[pl.DataFrame]:
        binaries, threshold = self.binaries.values(), self.options.get_threshold("size")
        return self.session.get_or_compute(
            build_size_tree,
            (grouping, threshold, *((binary.pair, binary.node) for binary in binaries)),
            lambda: [build_size_tree(binary, grouping, threshold) for binary in binaries],
        )

    def prefetch_results(self) -> None:
        for grouping in SIZE_GROUPINGS:
            with suppress(InputError):  # reported if that grouping is selected
                self._get_trees(grouping)

    def _build_frame(self) -> pl.DataFrame:
        measure, other, level = self.measure, self._other_measure, pl.col("level")
        size, other_size = (pl.coalesce(f"{name}size", f"base_{name}size") for name in (measure, other))
        delta, other_delta = (pl.col(f"{name}delta").abs().fill_null(0) for name in (measure, other))
        weight, other_weight = (delta, other_delta) if self._has_baseline else (size, other_size)
        is_top_level = pl.col("depth") == 1
        share, other_share = (
            (value / value.filter(is_top_level).sum()).fill_nan(0) for value in (weight, other_weight)
        )
        frames, row_count = [], 0
        for (label, binary), tree in zip(self.binaries.items(), self._get_trees(self.grouping), strict=True):
            benchmark, name = binary.pair.index.get_path(binary.node)
            is_identical = not tree.select(((weight > 0) | (other_weight > 0)).any()).item()
            is_listed = pl.when(is_top_level).then(
                (share > 0) | (other_share >= _MIN_REPORTED_SHARE) | is_identical
            )
            frames.append(
                tree.with_columns(
                    name=pl.when(level == "binary").then(pl.lit(label)).otherwise("name"),
                    parent=(pl.col("parent") + row_count).cast(pl.UInt32),
                    pin=(level == "rest").cast(pl.Int8),
                    open=level == "binary",
                    rank=weight + (weight == 0) * (other_weight * 1e-12 + size * 1e-24)
                    if self._has_baseline
                    else size + other_size * 1e-12,
                    share=pl.when(level != "binary").then(share),
                    is_negligible=~is_listed.otherwise((level == "binary") | (share >= _MIN_REPORTED_SHARE)),
                    benchmark=pl.lit(benchmark),
                    binary=pl.lit(name),
                    run=pl.lit(binary.pair.new.run),
                )
            )
            row_count += tree.height
        return pl.concat(frames, how="vertical_relaxed", rechunk=True)

    def _render_headline(self, frame: pl.DataFrame) -> StyledText:
        spans: list[str | Span] = []
        if len(self.binaries) == 1:
            for measure, label in _MEASURE_LABELS.items():
                verdict = frame[f"{measure}verdict"][0]
                style = verdict if verdict in ("worse", "better") else ""
                text = f"{label} {describe_totals(self._first_binary, f'{measure}size')}"
                spans += [*highlight_status(text, style), "; "]
        if self.grouping == "unit":
            units = frame.filter(level="unit")
            sides = self._first_binary.pair.sides
            if runs := [side.run for prefix, side in sides.items() if not units[f"{prefix}size"].count()]:
                location = f" in {runs[0]}" if len(runs) < len(sides) else ""
                spans += [Span(f"no compile units{location}: build with -g and do not strip", "unsure"), "; "]
        return spans[:-1]

    def _build_columns(self) -> Iterator[Column]:
        measure, other, pair = self.measure, self._other_measure, self._first_binary.pair
        is_one_run = len({binary.pair.new.run for binary in self.binaries.values()}) == 1
        run = pair.new.run if is_one_run else None

        def create_column(prefix: str, key: str, title: str, **fields: Any) -> Column:
            render_cell = {"delta": _render_delta, "change": _render_change}.get(key, _render_size)
            return Column(prefix + key, title, partial(render_cell, prefix), pl.col(prefix + key), **fields)

        if not self._has_baseline:
            for name in (measure, other):
                yield create_column(name, "size", f"{_MEASURE_LABELS[name]} size")
        else:
            yield create_column(f"base_{measure}", "size", pair.baseline, priority=4, run=pair.baseline)
            yield create_column(measure, "size", run or "size", run=run)
            yield create_column(measure, "delta", "size delta")
            yield create_column(measure, "change", "delta")
            yield create_column(other, "size", f"{_MEASURE_LABELS[other]} size", priority=1)
            yield create_column(other, "delta", f"{_MEASURE_LABELS[other]} delta", priority=5)
        yield Column("symbol_count", "symbols", _render_symbol_count, pl.col("symbol_count"), priority=2)
        if not self.is_report:
            yield Column("share", "", partial(_render_share, measure), pl.col("share"), "left", priority=0)

    def open_row(self, cursor: CursorPosition) -> ActionResult:
        """Show a symbol in the Symbols table, which has its code."""
        if cursor.row["node"] is None:
            return None
        path = self._first_binary.pair.index.get_path(cursor.row["node"])
        names = dict(zip(("benchmark", "binary", "symbol"), path, strict=True))
        return FindingTarget("symbols", {"run": cursor.row["run"], **names})

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        row, fields = cursor.row, []
        for measure, label in _MEASURE_LABELS.items():
            sizes = [row[f"{prefix}{measure}size"] for prefix in self._first_binary.pair.sides]
            text = " → ".join(dict.fromkeys("unknown" if size is None else f"{size:,} B" for size in sizes))
            delta = row[f"{measure}delta"]
            fields.append((f"{label} size", f"{text}  {delta:+,} B" if delta else text))
        if row["node"] is not None:
            fields.append(("section", row["section"]))
            fields += [("mangled name", row["name"])] if demangle_name(row["name"]) != row["name"] else []
        elif row["name"] == HEADERS:
            fields.append(("contents", "bytes outside every section"))
        elif row["level"] == "symbol":
            fields.append(("contents", f"bytes of {row['section']} without a symbol"))
        elif row["name"] == OTHER:
            fields.append(("contents", f"bytes without a {_GROUPING_LABELS[self.grouping]}"))
        elif row["symbol_count"]:
            fields.append(("symbols", f"{row['symbol_count']:,}"))
        return [[Span(label.ljust(14), "dim"), text] for label, text in fields]

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        yield from super().list_detail_sections(cursor)
        measure, frame = self.measure, self.table_model.frame
        children = (frame["parent"] == cursor.row.id).arg_true()
        ranks = pl.DataFrame({"index": children, "rank": frame["rank"].gather(children)})
        ranked = ranks.lazy().sort("rank", "index", descending=[True, False], nulls_last=True)
        top = frame[ranked.head(_MAX_CHARTED_ROWS).collect()["index"]]
        rows = [(abbreviate_symbol(row["name"]), row) for row in top.iter_rows(named=True)]
        deltas = [
            DeltaBar(name, row[f"{measure}delta"], row[f"{measure}change"], row[f"{measure}verdict"])
            for name, row in rows
            if row[f"{measure}delta"]
        ]
        sizes = [
            ValueBar(name, size, format_quantity(size, "B"))
            for name, row in rows
            if (size := row[f"{measure}size"])
        ]
        if deltas:
            yield create_delta_section("Contents", "bar: size delta", deltas)
        elif sizes:
            yield create_value_section("Contents", f"{_MEASURE_LABELS[measure]} size", sizes)

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return demangle_name(cursor.row["name"])

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        grouping: SizeGrouping = "namespace" if "namespace" in names else "section"
        view = replace(self, run=names["run"], path=(names["benchmark"], names["binary"]), grouping=grouping)
        frame, path = view.table_model.frame, []
        # A scope with a single child has no row, so the outermost row inside it is selected.
        name = pl.col("name")
        scope = names[grouping] + view._first_binary.separator
        is_match = (name == names[grouping]) | name.str.starts_with(scope)
        matches = frame.with_row_index().filter(is_match & bool(names[grouping]))
        row = next(iter(matches.sort(name != names[grouping], "index")["index"]), None)
        while row is not None:
            path.append(frame["name"][row])
            row = frame["parent"][row]
        return NavigationTarget(view, tuple(reversed(path)))

    def get_report_view(self) -> View:
        return replace(self, is_report=True)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        if (frame := self.table_model.frame).is_empty():
            return frame
        records = frame[rows].filter(pl.col("level") != "binary")
        return records.select(
            *("level", "benchmark", "binary", "run"),
            demangle_names(records["name"]).alias("name"),
            *("size", "base_size", "file_size", "base_file_size", "delta", "file_delta"),
            *("change", "verdict", "file_change", "file_verdict", "depth"),
            parent=pl.when(pl.col("depth") > 1).then(frame["name"].gather(records["parent"])),
            symbol=pl.when(pl.col("node").is_not_null()).then("name"),
            symbol_count="symbol_count",
        )

    ACTIONS = (
        ViewAction(
            "v",
            "group by",
            "Group by section, compile unit or namespace",
            lambda view, _: replace(
                view, grouping=SIZE_GROUPINGS[(SIZE_GROUPINGS.index(view.grouping) + 1) % len(SIZE_GROUPINGS)]
            ),
            needs_row=False,
        ),
        ViewAction(
            "m",
            "memory/file",
            "Compare the size in memory, or in the file",
            lambda view, _: replace(view, measure=view._other_measure),
            needs_row=False,
        ),
    )


def _render_name(is_report: bool, row: Row) -> StyledText:
    is_remainder = row["level"] == "rest" or (row["level"] == "symbol" and row["node"] is None)
    name = demangle_name(row["name"])
    if is_report and len(name) > _MAX_REPORTED_NAME_LENGTH:
        name = abbreviate_symbol(name, _MAX_REPORTED_NAME_LENGTH)
    return Span(name, "dim" if is_remainder else "")


def _render_size(prefix: str, row: Row) -> StyledText:
    return format_quantity(size, "B") if (size := row[f"{prefix}size"]) else ""


def _render_delta(measure: str, row: Row) -> StyledText:
    delta, verdict = row[f"{measure}delta"], row[f"{measure}verdict"]
    return Span(format_delta(delta, "B"), "dim" if verdict == "same" else "") if delta else ""


def _render_change(measure: str, row: Row) -> StyledText:
    change, verdict = row[f"{measure}change"], row[f"{measure}verdict"]
    if not row[f"{measure}delta"]:
        return ""
    if change in (None, -1):
        return Span("removed " if change else "new ", verdict or "")
    return render_change(change, verdict)


def _render_symbol_count(row: Row) -> StyledText:
    return Span(f"{row['symbol_count']:,}", "dim") if row["symbol_count"] and row["level"] != "symbol" else ""


def _render_share(measure: str, row: Row) -> StyledText:
    verdict = row[f"{measure}verdict"]
    return Span(render_bar(row["share"], _BAR_WIDTH), verdict if verdict in ("worse", "better") else "accent")
