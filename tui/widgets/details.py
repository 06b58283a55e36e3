"""The detail panel, which follows the cursor."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, zip_longest

from textual import work

from perfdive.tui.widgets.lines import ScrollingLines
from perfdive.views.cells import Span, StyledText, split_spans
from perfdive.views.table import ActionResult, CursorPosition, DetailSection, View
from perfdive.views.text import Line, get_line_width, pad_line

_DEBOUNCE_SECONDS = 0.08
_MIN_TITLE_WIDTH = 32
_MIN_HEIGHT_FOR_TALL_CHARTS = 15
_COLUMN_GAP = 4
_MIN_WIDTHS_FOR_MORE_COLUMNS = (104, 180)


@dataclass
class _RenderedSection:
    section: DetailSection
    heading: list[Line]
    body: list[Line]


class DetailPanel(ScrollingLines):
    def __init__(self, open_target: Callable[[ActionResult], None]) -> None:
        super().__init__()
        self.has_left_border = False
        self.is_expanded = False
        self._open_target = open_target
        self._subject: tuple[View, CursorPosition] | None = None
        self._last_request_time = 0.0

    def show_details(self, view: View, cursor: CursorPosition | None) -> None:
        self.workers.cancel_node(self)
        self._set_subject(view, cursor)

    def follow_cursor(self, view: View, get_cursor: Callable[[], CursorPosition | None]) -> None:
        """Update at once after a single key, and only after the last one of a held key."""
        previous_time, self._last_request_time = self._last_request_time, time.monotonic()
        if self._last_request_time - previous_time > _DEBOUNCE_SECONDS:
            self.show_details(view, get_cursor())
        else:
            self._update_after_delay(view, get_cursor)

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        sections: Iterator[DetailSection] = iter(())
        if self._subject:
            view, cursor = self._subject
            is_active = self.has_focus or self.is_expanded
            supplement = view.list_supplementary_sections(cursor) if is_active else ()
            sections = chain(view.list_detail_sections(cursor), supplement)
        # Each further column starts with a titled section, so there are no more columns than those.
        max_count = 1 + sum(width >= minimum for minimum in _MIN_WIDTHS_FOR_MORE_COLUMNS)
        leading, count = [], 1
        while count < max_count and (section := next(sections, None)):
            leading.append(section)
            count += bool(section.title)
        # Widths exclude the border on a column's left.
        column_width = (width - count) // count
        widths = [width - count - column_width * (count - 1), *[column_width] * (count - 1)]
        rule, caption = self._build_title_rule(widths[0] + (not self.has_left_border))
        columns = self._fill_columns(chain(leading, sections), widths, height - 1 - len(caption))
        if sum(map(len, columns)) == 1 and next(sections, None) is None:
            columns[0][0].body = _flow_into_columns(
                columns[0][0].body, widths[0] - 1, height - 1 - len(caption)
            )
        junction = Span(self.charset("┬"), "dim")
        rule = [junction, *rule] if self.has_left_border else rule
        for blocks, size in zip(columns[1:], widths[1:], strict=True):
            rule += [junction, *self._build_section_rule(blocks[0].section, size)]
        bodies = [[line for block in blocks for line in (*block.heading, *block.body)] for blocks in columns]
        bodies[0] = [*caption, *bodies[0]]
        bodies[0] += [[] for _ in range(height - 1 - len(bodies[0]))]
        body = [self._join_columns(row, widths) for row in zip_longest(*bodies, fillvalue=[])]
        lines = self.crop_lines([rule], body, height)
        self._add_section_targets(columns, widths, len(caption))
        return lines

    def _join_columns(self, cells: Sequence[Line], widths: Sequence[int]) -> Line:
        """Join the sections' rules to the borders. Unlike a rule, a line of text starts with a space."""
        are_rules = [False, *(bool(cell) and cell[0].text != " " for cell in cells)]
        line: Line = []
        for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            if index or self.has_left_border:
                line.append(Span(self.charset("│├┤┼"[2 * are_rules[index] + are_rules[index + 1]]), "dim"))
            elif not are_rules[1]:
                line.append(Span(" "))
            line += pad_line(cell, width)
        return line

    def _build_title_rule(self, width: int) -> tuple[Line, list[Line]]:
        """Return the rule, and the caption's lines if it does not fit into the rule."""
        title, caption, caption_lines = [], [], []
        if self._subject:
            view, cursor = self._subject
            spans = split_spans(view.get_details_title(cursor))
            title = self.charset.encode_line([Span(text, f"{style} bold") for text, style in spans])
            caption = self.charset.encode_line(view.get_details_caption(cursor))
            if (
                caption
                and get_line_width(caption) + min(get_line_width(title), _MIN_TITLE_WIDTH) + 10 > width
            ):
                caption, caption_lines = [], self._indent_text([caption], width - 1)
        rule = self.build_rule(title, caption, width, is_active=self.has_focus or self.is_expanded)
        return rule, caption_lines

    def _build_section_rule(self, section: DetailSection, width: int) -> Line:
        title, note = map(self.charset.encode_line, (Span(section.title, "bold"), Span(section.note, "dim")))
        does_fit = get_line_width([*title, *note]) + 10 <= width
        return self.build_rule(title, note if does_fit else [], width, is_active=False)

    def _indent_text(self, texts: Sequence[StyledText], width: int) -> list[Line]:
        return [[Span(" "), *line] for line in self.wrap_text(texts, width - 2)]

    def _render_section(self, section: DetailSection, width: int, height: int) -> list[Line]:
        return self._indent_text(section.render_lines(width - 3, height), width)

    def _fill_columns(
        self, sections: Iterator[DetailSection], widths: Sequence[int], height: int
    ) -> list[list[_RenderedSection]]:
        """Put each titled section into the shortest column, until all of them extend below the screen."""
        columns: list[list[_RenderedSection]] = [[] for _ in widths]
        heights = [0] * len(widths)
        chart_height = height // 3 if height >= _MIN_HEIGHT_FOR_TALL_CHARTS else 0
        # A line more or less does not move a section to another column, which would repaint both.
        tolerance = height // 10
        for section in sections:
            empty = (index for index, blocks in enumerate(columns) if index and not blocks)
            short = (i for i, used in enumerate(heights) if used <= min(heights) + tolerance)
            index = (
                next(empty, 0 if section.is_docked and heights[0] < height else next(short))
                if section.title
                else 0
            )
            heading = []
            if section.title and (columns[index] or not index):  # otherwise it is in the panel's rule
                rule = self._build_section_rule(
                    section, widths[index] + (not index and not self.has_left_border)
                )
                heading = [[], rule] if heights[index] else [rule]
            free_height = height - heights[index] - len(heading)
            body_height = min(chart_height, free_height) if free_height > 1 else chart_height
            block = _RenderedSection(
                section, heading, self._render_section(section, widths[index], body_height)
            )
            columns[index].append(block)
            heights[index] += len(block.heading) + len(block.body)
            if min(heights) > self.first_line + height:
                break
        for blocks, width, used_height in zip(columns, widths, heights, strict=True):
            elastic = [block for block in blocks if block.section.is_elastic]
            extra_height = (height - used_height) // max(len(elastic), 1)
            for block in elastic if extra_height > 0 else ():
                block.body = self._render_section(block.section, width, len(block.body) + extra_height)
        if len(columns) > 1:
            _dock_section(columns[0], height)
        return columns

    def _add_section_targets(
        self, columns: list[list[_RenderedSection]], widths: Sequence[int], offset: int
    ) -> None:
        x = 0
        for blocks, width in zip(columns, widths, strict=True):
            y = 1 - self.first_line + (0 if x else offset)
            for block in blocks:
                y += len(block.heading)
                for row in range(max(y, 1), y + len(block.body)) if block.section.target else ():
                    self.add_click_target(x, row, width, partial(self._open_target, block.section.target))
                y += len(block.body)
            x += width + 1

    @work(exclusive=True, description="update details")  # the default is the repr of every argument
    async def _update_after_delay(self, view: View, get_cursor: Callable[[], CursorPosition | None]) -> None:
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        self._set_subject(view, get_cursor())

    def _set_subject(self, view: View, cursor: CursorPosition | None) -> None:
        self._subject = (view, cursor) if cursor else None
        self.first_line = 0
        self.invalidate_lines()


def _dock_section(blocks: list[_RenderedSection], height: int) -> None:
    """Move the docked section of `blocks` to the bottom of `height` lines, unless they need scrolling."""
    free_height = height - sum(len(block.heading) + len(block.body) for block in blocks)
    if free_height >= 0 and any(block.section.is_docked for block in blocks):
        blocks.sort(key=lambda block: block.section.is_docked)
        blocks[-1].heading[:0] = [[] for _ in range(free_height)]


def _flow_into_columns(lines: list[Line], width: int, height: int) -> list[Line]:
    """Continue `lines` in further columns, if that displays all of them without scrolling."""
    if not 0 < height < len(lines):
        return lines
    columns = list(batched(lines, height, strict=False))
    widths = [max(map(get_line_width, column)) + _COLUMN_GAP for column in columns]
    if sum(widths) - _COLUMN_GAP > width:
        return lines
    widths[-1] -= _COLUMN_GAP
    return [
        [span for line, size in zip(row, widths, strict=True) for span in pad_line(line or [], size)]
        for row in zip_longest(*columns)
    ]
