"""The widgets that `View.list_widgets` may name. Import each new one lazily."""

from collections.abc import Callable

from perfdive.tui.widgets.tree_table import TreeTable
from perfdive.tui.widgets.view_widget import ViewWidget
lazy from perfdive.tui.widgets.flame import FlameGraph
lazy from perfdive.tui.widgets.history_chart import HistoryChart
lazy from perfdive.tui.widgets.timeline import Timeline

VIEW_WIDGETS: dict[str, Callable[[], type[ViewWidget]]] = {
    "table": lambda: TreeTable,
    "history": lambda: HistoryChart,
    "flame": lambda: FlameGraph,
    "timeline": lambda: Timeline,
}
