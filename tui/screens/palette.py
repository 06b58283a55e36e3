"""The command palette, which searches actions, runs, and the rows of every pane."""

import asyncio
import re
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

import polars as pl
from rich.text import Text
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.types import IgnoreReturnCallbackType

from perfdive.analysis.search import find_matches
from perfdive.model import InputError
from perfdive.tui.actions import set_baseline
from perfdive.tui.key_table import format_key
from perfdive.tui.loading import run_in_daemon_thread
from perfdive.tui.screens.explorer import ExplorerScreen
from perfdive.tui.screens.overlay import OverlayScreen
from perfdive.tui.state import ExplorerState
from perfdive.tui.terminal_app import TerminalApp
from perfdive.views.cells import Span, get_plain_text
from perfdive.views.navigation import NavigationState
from perfdive.views.panes import list_available_panes
from perfdive.views.projection import TableProjection
from perfdive.views.table import PANE_TITLES, Row
from perfdive.views.text import get_line_width

_MAX_HITS_PER_SOURCE = 20
_MAX_CANDIDATES = 1000
_MAX_LINE_WIDTH = 74
_MIN_WORD_SCORE = 2


class _PaletteEntry(NamedTuple):
    name: str
    annotation: str  # the key, or the row's location
    callback: IgnoreReturnCallbackType


def score_match(query: str, name: str) -> float:
    """Return 0 for no match. Exact matches rank first, then prefixes, words, substrings and subsequences."""
    query, name = query.lower(), name.lower()
    length_score = 1 / (2 + len(name))
    if query == name:
        return 6
    if query in name:
        return length_score + (
            5 if name.startswith(query) else 4 if re.search(rf"\b{re.escape(query)}", name) else 3
        )
    if all(word in name for word in query.split()):
        return _MIN_WORD_SCORE + length_score
    remaining = iter(name)
    return 1 + length_score if all(char in remaining for char in query.replace(" ", "")) else 0


class ExplorerProvider(Provider):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._explorer = cast(ExplorerScreen, self.screen)
        self._commands = list(self._list_commands())
        self._projections: Future[dict[str, TableProjection]] | None = None

    async def discover(self) -> Hits:
        for entry in self._commands[: 4 * _MAX_HITS_PER_SOURCE]:
            yield DiscoveryHit(self._render_entry(entry, ""), entry.callback, text="")

    async def search(self, query: str) -> Hits:
        self._projections = self._projections or run_in_daemon_thread(
            partial(_open_panes, self._explorer.state)
        )
        rows = await asyncio.wrap_future(run_in_daemon_thread(partial(self._search_rows, query)))
        scored = [(score_match(query, entry.name), entry) for entry in self._commands]
        scored = sorted(scored, key=lambda item: -item[0])[:_MAX_HITS_PER_SOURCE]
        scored += [(score_match(query, row.name) or 1, row) for row in rows]
        # Subsequence matches are mostly noise, so list them only if there is nothing better.
        min_score = _MIN_WORD_SCORE if any(score >= _MIN_WORD_SCORE for score, _ in scored) else 1
        for score, entry in scored:
            if score >= min_score:
                yield Hit(score, self._render_entry(entry, query), entry.callback, text="")

    def _list_commands(self) -> Iterator[_PaletteEntry]:
        explorer = self._explorer
        bindings = [*explorer.list_view_bindings(), *explorer.list_common_bindings()]
        descriptions = set()
        # Cursor movement comes last: it is rarely what the user searches for.
        for node, binding in sorted(bindings, key=lambda item: item[1].action.startswith("move_")):
            if (
                binding.tooltip
                and binding.tooltip not in descriptions
                and binding.action != "app.open_palette"
            ):
                descriptions.add(binding.tooltip)
                yield _PaletteEntry(
                    binding.tooltip,
                    format_key(binding.key),
                    partial(self.app.run_action, binding.action, node),
                )
        for run in explorer.state.session.dataset.runs:
            callback = partial(explorer.pane.run_view_action, partial(set_baseline, explorer.state, run))
            yield _PaletteEntry(f"Set baseline: {run}", "run", callback)

    def _search_rows(self, query: str) -> list[_PaletteEntry]:
        assert self._projections
        entries = []
        for pane, projection in self._projections.result().items():
            for row in _find_rows(projection, query):
                name = get_plain_text(projection.columns[0].render_cell(row)).strip()
                location = " > ".join(filter(None, (PANE_TITLES[pane], projection.format_ancestors(row))))
                handler = partial(_reveal_row, self._explorer.state, pane, projection, row.id)
                entries.append(
                    _PaletteEntry(name, location, partial(self._explorer.pane.run_view_action, handler))
                )
        return entries

    def _render_entry(self, entry: _PaletteEntry, query: str) -> Text:
        app = cast(TerminalApp, self.app)
        charset, width = app.charset, min(_MAX_LINE_WIDTH, app.size.width - 6)
        annotation = charset.truncate_line(
            charset.encode_line(Span(entry.annotation)), width * 2 // 5, "middle"
        )
        name_width = width - get_line_width(annotation) - 2
        name = charset.truncate_line(charset.encode_line(entry.name), name_width, "symbol")
        text = Text(get_plain_text(name))
        if query:
            text.highlight_words(query.split(), "bold underline", case_sensitive=False)
        return text.append(" " * (name_width + 2 - text.cell_len)).append(get_plain_text(annotation), "dim")


class ExplorerPalette(CommandPalette, OverlayScreen):
    def __init__(self) -> None:
        super().__init__([ExplorerProvider], placeholder="Search actions, runs, benchmarks and symbols")

    def on_mount(self) -> None:
        container = self.query_one("#--container")
        container.border_title = "Commands"
        container.border_subtitle = "enter run  esc close"


def _open_panes(state: ExplorerState) -> dict[str, TableProjection]:
    projections = {}
    for pane in list_available_panes(state.session)[1:]:  # the Summary repeats the others' rows
        with suppress(InputError):  # reported when the user opens that pane
            projections[pane] = state.create_root_projection(pane)
    return projections


def _find_rows(projection: TableProjection, query: str) -> list[Row]:
    """Return the rows that contain `query`, or else its characters in order. Exact matches come first."""
    tree, query = projection.tree, query.lower()
    text = tree.search_text
    matches = find_matches(text, query, is_literal=True)
    if not matches.any():
        pattern = ".*".join(pl.escape_regex(char) for char in query.replace(" ", "")[:40])
        # A match across lines is three times faster to find, so only its rows are searched line by line.
        matches = find_matches(text, f"(?s){pattern}", is_literal=False)
        matches.scatter(matches.arg_true(), find_matches(text.filter(matches), pattern, is_literal=False))
    rows = pl.concat(
        tree.sort_by_default(mask, _MAX_CANDIDATES) for mask in (text.eq_missing(query), matches)
    )
    # A function is a row of every benchmark that runs its binary, so only the first of equal texts is listed.
    return projection.fetch_rows(
        rows.filter(text.gather(rows).is_first_distinct()).head(_MAX_HITS_PER_SOURCE)
    )


def _reveal_row(state: ExplorerState, pane: str, projection: TableProjection, row: int) -> None:
    navigation = NavigationState(projection, pane)
    navigation.move_to_row(row)
    state.reset_pane(pane, navigation)
