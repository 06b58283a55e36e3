"""The main panel's top rule, with the breadcrumb and view tabs, and the headline below it."""

from collections.abc import Sequence
from functools import partial

from perfdive.tui.view_actions import list_tab_actions, open_tab
from perfdive.tui.widgets.bars import render_active_tab
from perfdive.tui.widgets.lines import LineWidget
from perfdive.tui.widgets.view_widget import ViewHost
from perfdive.views.cells import Span, get_plain_text, split_spans
from perfdive.views.table import PANE_TITLES, View
from perfdive.views.text import Line, get_line_width, wrap_line

_MIN_TITLE_WIDTH = 16
_MIN_HEIGHT_FOR_MARGIN = 34  # of the screen, for a blank line below the headline


class PaneHeader(LineWidget):
    def __init__(self, host: ViewHost) -> None:
        super().__init__()
        self.is_active = True
        self._host = host

    def measure_height(self, width: int) -> int:
        line_count = len(self._wrap_headline(width))
        return 1 + line_count + (line_count > 0 and self.app.size.height >= _MIN_HEIGHT_FOR_MARGIN)

    def build_lines(self, width: int, height: int) -> Sequence[Line]:
        tabs = self._build_tabs(width)
        title = self._build_title(width)
        caption = self.charset.encode_line(
            Span(self._host.state.navigation.projection.table_model.caption, "dim")
        )
        free_width = width - get_line_width([*title, *tabs]) - 11
        if caption and free_width >= min(get_line_width(caption), _MIN_TITLE_WIDTH):
            caption = self.charset.truncate_line(caption, free_width, "middle")
            title, tabs = ([*title, Span("  "), *caption], tabs) if tabs else (title, caption)
        rule = self.build_rule(title, tabs, width, is_active=self.is_active)
        return [rule, *([Span("  "), *line] for line in self._wrap_headline(width))]

    def _is_headline_in_rule(self, width: int) -> bool:
        model = self._host.state.navigation.projection.table_model
        length = len(get_plain_text(model.headline))
        return (
            not model.breadcrumb
            and 0 < length < width - len(model.caption) - 12
            and not list_tab_actions(self._host.state)
        )

    def _wrap_headline(self, width: int) -> list[Line]:
        headline = self.charset.encode_line(self._host.state.navigation.projection.table_model.headline)
        screen_height = self.app.size.height
        if not headline or screen_height < 8 or self._is_headline_in_rule(width):
            return []
        return wrap_line(headline, width - 2, 3 if screen_height > 15 else 1)

    def _build_title(self, width: int) -> Line:
        navigation = self._host.state.navigation
        model, query = navigation.projection.table_model, navigation.projection.query
        line: Line = [Span("   ")]  # the start of the rule, which offsets the click targets
        if self._is_headline_in_rule(width):
            line += self.charset.encode_line(
                [Span(text, f"{style} bold") for text, style in split_spans(model.headline)]
            )
        else:
            breadcrumb = model.breadcrumb or [PANE_TITLES[navigation.pane]]
            for depth, name in enumerate(breadcrumb, 1):
                line += self.charset.encode_line(Span(" › " if depth > 1 else "", "dim"))
                self.append_link(line, 0, Span(name, "bold"), partial(self._go_to_depth, depth))
        modes = (
            query.filter and f"/{query.filter}",
            query.quick_filter and f"only {query.quick_filter}",
            query.flat and "flat",
            query.top and f"top {query.top}",
        )
        return line[1:] + self.charset.encode_line([Span(f"  {mode}", "unsure") for mode in modes if mode])

    def _build_tabs(self, width: int) -> Line:
        """Return the view tabs, or only the active one if the others leave no room for the title."""
        state = self._host.state
        if not ((owner := state.find_tab_owner()) and (actions := list_tab_actions(state))):
            return []
        active_title = state.navigation.view.TAB
        tabs = {View.TAB: None} | {str(action.tab): action for action in actions}
        if width - sum(len(title) + 2 for title in tabs) < _MIN_TITLE_WIDTH + 8:
            tabs = {title: action for title, action in tabs.items() if title == active_title}
        x, line = width - 3 - sum(len(title) + 2 for title in tabs), []
        for title, action in tabs.items():
            if title == active_title:
                line += render_active_tab(title)
            else:
                line.append(
                    Span(f" {title} ", "dim" if action and not action.is_available(owner.view) else "")
                )
            select_tab = partial(self._host.run_view_action, partial(open_tab, state, action))
            self.add_click_target(x, 0, len(title) + 2, select_tab)
            x += len(title) + 2
        return line

    def _go_to_depth(self, depth: int) -> None:
        """Return to the last view on the stack whose breadcrumb has at most `depth` elements."""
        state = self._host.state
        depths = [len(navigation.projection.table_model.breadcrumb) for navigation in state.stack]
        index = max((index for index, count in enumerate(depths) if count <= depth), default=0)
        self._host.run_view_action(partial(state.pop_to, state.stack[index]))
