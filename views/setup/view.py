"""The Setup pane's state, table, details and records."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import ClassVar

import polars as pl

from perfdive.analysis.formatting import format_count, format_list
from perfdive.analysis.setup import alignment
from perfdive.analysis.setup.alignment import Setting, SettingValue
from perfdive.analysis.setup.findings import build_setup_headline
from perfdive.immutable import value_class
from perfdive.views.cells import Span, StyledText, split_spans
from perfdive.views.setup.outline import OutlineSection, build_outline
from perfdive.views.setup.values import render_full_value, render_value_cell, render_word_diff
from perfdive.views.table import (
    Column,
    CursorPosition,
    DetailSection,
    NavigationTarget,
    Row,
    TableModel,
    View,
    ViewAction,
)

_MAX_RUNS_WITHOUT_COUNT = 3
_MAX_REPORT_RUNS = 12
_MAX_DETAIL_VALUES = 12
_MAX_CELL_VALUES = 5
_MAX_OVERVIEW_SETTINGS, _MAX_OVERVIEW_KEY_LENGTH = 24, 22
_ROLE_LABELS = {
    "choice": "parameter",
    "noise": "volatile",
    "internal": "internal or disabled",
    "repeat": "duplicate",
}


@value_class
class SetupView(View):
    shows_all_keys: bool = False  # including those that are equal in all runs
    shows_internal_keys: bool = False
    is_report: bool = False  # a report cannot scroll to further columns

    ACTIONS: ClassVar[tuple[ViewAction, ...]] = (
        ViewAction(
            "a",
            "all keys",
            "Show all keys, or only those that differ",
            lambda view, _: replace(view, shows_all_keys=not view.shows_all_keys),
            lambda view: view.has_differences,
            needs_row=False,
            unavailable_reason="All keys are already shown",
        ),
        ViewAction(
            "u",
            "internal",
            "Show or hide a tool's internal and disabled keys",
            lambda view, _: replace(view, shows_internal_keys=not view.shows_internal_keys),
            lambda view: any(setting.role == "internal" for setting in view.settings),
            needs_row=False,
            unavailable_reason="No internal or disabled keys",
        ),
    )

    @cached_property
    def runs(self) -> tuple[str, ...]:
        return alignment.list_setup_runs(self.session)

    @cached_property
    def visible_runs(self) -> tuple[str, ...]:
        return self.options.select_visible_runs(self.runs)

    @cached_property
    def baseline(self) -> str:
        return self.options.select_baseline(self.runs)

    @property
    def settings(self) -> list[Setting]:
        return alignment.compare_settings(self.session, self.visible_runs)

    @cached_property
    def _relevant_settings(self) -> tuple[list[Setting], list[Setting]]:
        """Those that are equal in all runs, and those that differ."""
        relevant = [setting for setting in self.settings if setting.is_relevant]
        return [item for item in relevant if not item.differs], [item for item in relevant if item.differs]

    @cached_property
    def has_differences(self) -> bool:
        return not self.has_disjoint_runs and bool(self._relevant_settings[1])

    @cached_property
    def has_disjoint_runs(self) -> bool:
        """If true, each run's keys are listed under its name, with a single value column."""
        return len(self.visible_runs) <= _MAX_REPORT_RUNS and alignment.are_runs_disjoint(
            self.session, self.visible_runs
        )

    @cached_property
    def _get_values(self) -> Callable[..., dict[str, SettingValue]]:
        return lru_cache(maxsize=512)(alignment.align_settings(self.session).get_values)

    def _get_outline(self) -> pl.DataFrame:
        def build_frame() -> pl.DataFrame:
            frame = build_outline(
                self._build_sections(), alignment.align_settings(self.session).duplicate_blocks
            )
            return frame.with_columns(leaf=pl.col("setting").is_not_null())

        key = self.visible_runs, self.shows_all_keys, self.shows_internal_keys
        return self.session.get_or_compute(build_outline, key, build_frame)

    def prefetch_results(self) -> None:
        if self.has_differences:
            replace(self, shows_all_keys=not self.shows_all_keys)._get_outline()

    def build_table_model(self) -> TableModel:
        frame = self._get_outline()
        columns = [
            Column("key", "key", _render_key_cell, pl.col("name"), "left", "middle"),
            *self._build_value_columns(),
        ]
        caption = ("all keys" if self.shows_all_keys else "differences") if self.has_differences else ""
        return TableModel(
            frame,
            columns,
            build_setup_headline(self.session, self.options),
            caption,
            get_search_text=partial(self._build_search_text, frame),
            empty_message="Only internal keys: press u to show them.",
            has_short_details=not self.has_differences,
        )

    def _build_sections(self) -> list[OutlineSection]:
        only_differences = self.has_differences and not self.shows_all_keys
        settings = [setting for setting in self.settings if setting.differs or not only_differences]
        equal_settings, listed_settings = self._relevant_settings
        if not self.has_differences:
            listed_settings = [setting for setting in settings if setting.is_relevant]
        if only_differences or not self.has_differences:
            equal_settings = []
        settings_by_role = {
            role: [setting for setting in settings if setting.role == role] for role in _ROLE_LABELS
        }
        return [
            *(
                self._build_run_sections(listed_settings)
                if self.has_disjoint_runs
                else [OutlineSection("", listed_settings)]
            ),
            OutlineSection("same in all runs", equal_settings),
            OutlineSection("internal", settings_by_role["internal"] if self.shows_internal_keys else []),
            OutlineSection("duplicates", settings_by_role["repeat"], is_expanded=False),
            OutlineSection("volatile", settings_by_role["noise"], is_expanded=False),
        ]

    def _build_run_sections(self, settings: list[Setting]) -> list[OutlineSection]:
        return [
            OutlineSection(
                run,
                [setting for setting in settings if run in self._get_values(setting.index)],
                collapses_blocks=True,
            )
            for run in self.visible_runs
        ]

    def _build_value_columns(self) -> list[Column]:
        ordered_runs = sorted(self.visible_runs, key=lambda run: run != self.baseline)
        render_values = partial(self._render_distinct_values, ordered_runs)
        if self.has_disjoint_runs:
            return [Column("value", "value", render_values, align="left", overflow="end")]
        if len(ordered_runs) <= _MAX_RUNS_WITHOUT_COUNT:
            return list(map(self._build_run_column, ordered_runs))
        count_column = Column("values", "values", _render_count_cell, pl.col("value_count"), priority=1)
        if not (self.is_report and len(ordered_runs) > _MAX_REPORT_RUNS):
            return [count_column, *map(self._build_run_column, ordered_runs)]
        title = f"in the {len(ordered_runs):,} runs"
        return [count_column, Column("value", title, render_values, align="left", overflow="end")]

    def _render_distinct_values(self, runs: Sequence[str], row: Row) -> StyledText:
        if row["setting"] is None:
            return ""
        if row["differs"]:
            groups = alignment.group_runs_by_value(self._get_values(row["setting"]), runs)
        else:
            groups = alignment.group_runs_by_value(self._get_values(row["setting"], runs[0]), runs[:1])
        cells = [
            render_value_cell(value, None, True) for value, _ in groups if value or not self.has_disjoint_runs
        ]
        cells[_MAX_CELL_VALUES:] = ["…"] if len(cells) > _MAX_CELL_VALUES else []
        return [span for cell in cells for span in (Span(" | "), *split_spans(cell))][1:]

    def _build_run_column(self, run: str) -> Column:
        title = run if len(self.runs) > 1 else "value"
        sort_key = partial(self._build_sort_key, run)
        key = f"run {run}" if run in ("key", "values") else run or "value"
        render_cell = partial(self._render_run_cell, run)
        return Column(key, title, render_cell, sort_key, "left", "end", run, is_pinned=run == self.baseline)

    def _render_run_cell(self, run: str, row: Row) -> StyledText:
        if row["setting"] is None:
            return ""
        values = self._get_values(row["setting"])
        if run != self.baseline:
            value, base = values.get(run), values.get(self.baseline)
            return render_value_cell(value, base or SettingValue("", "", ()), is_baseline=False)
        base_value = values.get(run)
        other_values = filter(None, map(values.get, self.visible_runs if row["differs"] else ()))
        differing = (
            value for value in other_values if base_value and value.normalized != base_value.normalized
        )
        return render_value_cell(base_value, next(differing, None), is_baseline=True)

    def _build_sort_key(self, run: str) -> pl.Expr:
        rows = (
            alignment.align_settings(self.session)
            .rows.filter(pl.col("run") == run)
            .unique("setting", keep="first")
        )
        # Numbers sort numerically, before other text.
        sorted_rows = rows.sort(pl.col("value").cast(pl.Float64, strict=False), "value", nulls_last=True)
        ranks = pl.int_range(len(sorted_rows), eager=True).cast(pl.String).str.zfill(9)
        return pl.col("setting").replace_strict(
            sorted_rows["setting"], ranks, default=None, return_dtype=pl.String
        )

    def _build_search_text(self, frame: pl.DataFrame) -> pl.Series:
        rows = alignment.align_settings(self.session).rows.filter(pl.col("run").is_in(self.visible_runs))
        values = rows.group_by("setting").agg(pl.col("value", "display_value").unique().str.join(" "))
        text = pl.concat_str("path", "value", "display_value", separator=" ", ignore_nulls=True)
        return frame.join(values, on="setting", how="left", maintain_order="left").select(text).to_series()

    def get_details_title(self, cursor: CursorPosition) -> StyledText:
        return str(cursor.row["path"] or cursor.row["name"])

    def get_details_caption(self, cursor: CursorPosition) -> StyledText:
        return _ROLE_LABELS.get(cursor.row["role"], "")

    def render_details(self, cursor: CursorPosition, width: int) -> Sequence[StyledText]:
        row = cursor.row
        if row["setting"] is None:
            return [row["annotation"] or self._summarize_block(row["path"])]
        values = self._get_values(row["setting"])
        runs = [run for run in self.visible_runs if run in values or not self.has_disjoint_runs]
        runs.sort(key=lambda run: (run != self.baseline, run != cursor.column.run))
        groups = alignment.group_runs_by_value(values, runs)
        lines: list[StyledText] = []
        for value, value_runs in groups[:_MAX_DETAIL_VALUES]:
            label = format_list(value_runs, 2) if len(groups) > 1 or self.has_disjoint_runs else "all runs"
            prefix = [Span(f"{label}: ", "accent")] if len(self.visible_runs) > 1 else []
            lines.append([*prefix, *render_full_value(value, groups[0][0])])
        if len(groups) > _MAX_DETAIL_VALUES:
            lines.append(Span(f"+{len(groups) - _MAX_DETAIL_VALUES} more", "dim"))
        return lines

    def list_detail_sections(self, cursor: CursorPosition) -> Iterator[DetailSection]:
        yield from super().list_detail_sections(cursor)
        if self.has_differences:
            yield from self.list_overview_sections(
                cursor.row["path"] if cursor.row["setting"] is None else None
            )

    def list_overview_sections(self, block: str | None = "") -> Iterator[DetailSection]:
        """List two runs' word diffs in `block`, unless it is None, and the settings that all runs share."""
        equal, differing = self._relevant_settings
        if block is not None and len(self.visible_runs) == 2:
            differing = [setting for setting in differing if setting.key.startswith(block and f"{block}.")]
            yield DetailSection("", partial(self._render_settings, differing))
        if equal and not self.shows_all_keys:
            yield DetailSection(
                "Same in all runs", partial(self._render_settings, equal), format_count(len(equal), "key")
            )

    def _render_settings(self, settings: Sequence[Setting], _width: int, _height: int) -> list[StyledText]:
        listed = settings[:_MAX_OVERVIEW_SETTINGS]
        keys = [setting.key for setting in listed]
        key_width = min(max(map(len, keys), default=0), _MAX_OVERVIEW_KEY_LENGTH)
        run = max(self.visible_runs, key=lambda run: run != self.baseline)
        lines: list[StyledText] = []
        for key, setting in zip(keys, listed, strict=True):
            values = self._get_values(setting.index, run) | self._get_values(setting.index, self.baseline)
            label = key if len(key) <= key_width else f"…{key[1 - key_width :]}"
            text = render_word_diff(values.get(run), values.get(self.baseline))
            lines.append([Span(f"{label:{key_width}}  ", "dim"), *text])
        if len(settings) > len(listed):
            lines.append(Span(f"+{len(settings) - len(listed):,} more", "dim"))
        return lines

    def _summarize_block(self, path: str) -> str:
        keys = self.table_model.frame.filter("leaf", pl.col("path").str.starts_with(f"{path}."))
        differing = f", {keys['differs'].sum():,} differing" if len(self.visible_runs) > 1 else ""
        return format_count(keys.height, "key") + differing

    def locate_finding(self, names: Mapping[str, str]) -> NavigationTarget:
        frame, path = self.table_model.frame, list[str]()
        row = frame["path"].index_of(names["key"]) if "key" in names else None
        while row is not None:
            path.insert(0, frame["name"][row])
            row = frame["parent"][row]
        return NavigationTarget(self, tuple(path))

    def get_report_view(self) -> View:
        return replace(self, shows_all_keys=True, shows_internal_keys=True, is_report=True)

    def build_records(self, rows: pl.Series) -> pl.DataFrame:
        return alignment.build_setting_records(
            self.session,
            self.visible_runs,
            self.table_model.frame[rows].select("setting", "role").drop_nulls(),
        )


def _render_key_cell(row: Row) -> StyledText:
    name = Span(row["name"], "dim" if not row["path"] else "bold" if row["setting"] is None else "")
    return [name, Span(f"  {row['annotation']}", "dim")] if row["annotation"] else name


def _render_count_cell(row: Row) -> StyledText:
    return Span(str(row["value_count"] or ""), "dim")
