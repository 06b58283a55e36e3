"""The actions that work in every view and need no widget: runs, copy and export."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from perfdive.tui.state import ExplorerState
from perfdive.views.cells import get_plain_text
from perfdive.views.projection import TableProjection
from perfdive.views.table import ActionResult, CursorPosition, PromptRequest, StatusMessage
from perfdive.views.text import OutputCharset, escape_control_characters
lazy from perfdive.loaders.export import write_atomically
lazy from perfdive.views.report import Format, render_table

_SPREADSHEET_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?![\d.,]+ ?[\w%µ/]*[!?✓]?$))")
_EXPORT_FORMATS: dict[str, Format] = {".csv": "csv", ".md": "md", ".json": "json", ".txt": "text"}


def select_run(
    state: ExplorerState, cursor: CursorPosition | None, prompt: str, on_select: Callable[[str], ActionResult]
) -> ActionResult:
    """Call `on_select` with the run under `cursor`, the only run but the baseline, or the user's choice."""
    view, options = state.navigation.view, state.options
    runs = options.select_visible_runs(view.runs)
    if len(runs) < 2:
        return StatusMessage("This view has only one run.")
    baseline = options.select_baseline(runs)
    candidates = [run for run in runs if run != baseline]
    if cursor and (run := view.get_run_at(cursor)) in candidates:
        return on_select(str(run))
    return on_select(candidates[0]) if len(candidates) == 1 else PromptRequest(prompt, on_select, candidates)


def set_baseline(state: ExplorerState, run: str) -> ActionResult:
    state.options = replace(state.options.with_baseline(run), hidden=state.options.hidden - {run})
    return StatusMessage(f"Baseline: {run}")


def hide_run(state: ExplorerState, run: str) -> ActionResult:
    return state.options.with_hidden_run(run)


def format_for_clipboard(projection: TableProjection, cursor: CursorPosition, *, whole_row: bool) -> str:
    """Return tab-separated cells, none of which a spreadsheet would evaluate as a formula."""
    row = cursor.row
    if (spanning_cell := projection.render_spanning_cell(row)) is not None:
        texts = [projection.columns[0].render_cell(row), spanning_cell] if whole_row else [spanning_cell]
    else:
        columns = projection.columns if whole_row else [cursor.column]
        texts = [column.render_cell(row) for column in columns if not column.draw_chart]
    cells = (escape_control_characters(get_plain_text(text)).strip() for text in texts)
    return "\t".join(
        f"'{cell}" if len(cell) > 1 and _SPREADSHEET_FORMULA.match(cell) else cell for cell in cells
    )


def prompt_for_export(state: ExplorerState) -> ActionResult:
    def export_view(name: str) -> ActionResult:
        projection = state.navigation.projection
        if (view := projection.view.get_export_view()) is not projection.view:
            projection = TableProjection(view, replace(projection.query, expand_all=True))
        return _export_table(projection, name)

    return PromptRequest(
        f"Export to ({' '.join(_EXPORT_FORMATS)})",
        export_view,
        initial_text=f"{state.navigation.pane}.csv",
    )


def _export_table(projection: TableProjection, name: str) -> ActionResult:
    target = Path(name.strip())
    output_format = _EXPORT_FORMATS.get(target.suffix.lower())
    if not output_format or "\0" in name:
        return StatusMessage("The file name must end in .csv, .md, .json or .txt.")
    if target.parts[0] == "~":
        target = target.expanduser()
    # Rendering precedes the temporary file, which an exit during it would otherwise leave behind.
    content = "".join(render_table(projection, output_format, OutputCharset()))

    def write_file(*, overwrite: bool) -> ActionResult:
        dataset = projection.view.session.dataset
        write_atomically(target, lambda file: file.write_text(content, "utf-8"), dataset, overwrite=overwrite)
        return StatusMessage(f"Wrote {name}.")

    try:
        return write_file(overwrite=False)
    except FileExistsError:
        return PromptRequest(
            f"{name} exists. Overwrite it?",
            lambda choice: write_file(overwrite=True) if choice == "yes" else None,
            ("no", "yes"),
        )
