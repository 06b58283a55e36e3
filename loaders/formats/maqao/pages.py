"""The configuration table of the HTML report, as a page or as text pasted from one."""

import re
from typing import Any

lazy from bs4 import BeautifulSoup, ParserRejectedMarkup

from perfdive.loaders.formats.maqao.configs import make_unique_names
from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source
from perfdive.model import UNNAMED, Notice

type Configs = dict[str, dict[str, Any]]  # by run

_SEPARATOR_ROW = re.compile(r"[-:| ]+")
_TABLE_START = re.compile(r"\s*\{")
_TABLE_END = re.compile(r"\s*\},?")
_FIELD_NAME = re.compile(r"\s*([^\s={};]+) =")
# Text is not quoted, so it ends at the first " ;" that another field or a brace follows.
_END_OF_TEXT = re.compile(r" ;(?=\s*+(?:[{}]|[^\s={};]++ =))")


def read_page(source: Source, notices: list[Notice]) -> Configs:
    is_complete = "</html>" in source.text  # some versions never close the table itself
    markup = source.text if is_complete else "".join(source.text.rpartition("</tr>")[:2])
    try:
        page = BeautifulSoup(re.sub(r"<br ?/?>", " ", markup), "html.parser")
    except ParserRejectedMarkup:
        raise source.create_error("invalid HTML") from None
    for table in page.find_all("table"):
        rows = [
            cells
            for row in table.find_all("tr")
            if (cells := [cell.get_text().strip() for cell in row.find_all(("td", "th"), recursive=False)])
        ]
        if any(row[0] in ("run_command", "batch_command", "external_libraries") for row in rows):
            if not is_complete:
                notices.append(source.create_warning("the page is truncated", source.text.count("\n") + 1))
            return _build_configs(source, rows, notices)
    if not is_complete:
        raise source.create_error("a MAQAO report page that is truncated")
    raise source.create_error(
        "a page of a MAQAO report; open the experiment directory (the parent of RESULTS and shared),"
        " or its config.html"
    )


def read_pasted(source: Source, notices: list[Notice]) -> Configs:
    """Parse pipe- or tab-delimited rows. A nested value may span several lines."""
    lines = [
        (line_number, line) for line_number, line in enumerate(source.text.split("\n"), 1) if line.strip()
    ]
    is_pipe_delimited = 2 * sum(line.startswith("|") for _, line in lines) > len(lines)
    rows: list[list[str]] = []
    for line_number, line in lines:
        if is_pipe_delimited and line.startswith("|"):
            if not line.rstrip().endswith("|") or line.count("|") <= 2:
                notices.append(source.create_warning("this row is truncated", line_number))
            elif not _SEPARATOR_ROW.fullmatch(line):
                rows.append(re.split(r"(?<!\\)\|", line.strip()[1:-1]))
        elif not is_pipe_delimited and rows and rows[-1][-1].count("{") > rows[-1][-1].count("}"):
            continuation, *cells = line.split("\t")
            rows[-1][-1:] = [f"{rows[-1][-1]} {continuation}", *cells]
        elif not is_pipe_delimited and re.fullmatch(r"\w*", line.split("\t")[0].strip()):
            rows.append(line.split("\t") if "\t" in line else [line, ""])
        else:
            notices.append(Notice(source.name, "not a row of the configuration", line_number, "skipped"))
    if rows and rows[0][0].strip():
        rows = [[key, "|".join(cells)] for key, *cells in rows]  # a command may hold a pipe
    unescaped_rows = [[cell.replace("\\|", "|").replace("<br>", " ").strip() for cell in row] for row in rows]
    return _build_configs(source, unescaped_rows, notices)


def _build_configs(source: Source, rows: list[list[str]], notices: list[Notice]) -> Configs:
    """Return each run's configuration. A multi-run table has a header row of run names."""
    if not rows:
        raise source.create_error("the configuration table has no complete row")
    has_run_names = not rows[0][0] and len(rows[0]) > 2
    configs: Configs = {run: {} for run in (make_unique_names(rows[0][1:]) if has_run_names else [UNNAMED])}
    for key, *cells in rows:
        if key and len(cells) != len(configs):
            notices.append(source.create_warning(f"{key} has {len(cells)} values for {len(configs)} runs"))
        elif key:
            for config, cell in zip(configs.values(), cells, strict=True):
                config[key] = _parse_cell(cell)
    if not any(configs.values()):
        raise source.create_error("the configuration table has no complete row")
    return configs


def _parse_cell(text: str) -> Any:
    """Parse `{ type = loop ; module = ; },` (not Lua) into nested dicts. Other text is returned as is."""
    try:
        table, end = _parse_table(text, 0, 0)
    except ValueError:
        return text
    return text if text[end:].strip() else table


def _parse_table(text: str, offset: int, depth: int) -> tuple[dict[str, Any], int]:
    start_match = _TABLE_START.match(text, offset)
    if not start_match or depth >= MAX_NESTING:
        raise ValueError(text)
    table: dict[str, Any] = {}
    offset, positional_count = start_match.end(), 0
    while not (end_match := _TABLE_END.match(text, offset)):
        name = _FIELD_NAME.match(text, offset)
        positional_count += name is None
        key, offset = (name[1], name.end()) if name else (str(positional_count), offset)
        if not name or _TABLE_START.match(text, offset):
            table[key], offset = _parse_table(text, offset, depth + 1)
        elif end := _END_OF_TEXT.search(text, offset):
            table[key], offset = text[offset : end.start()].strip(), end.end()
        else:
            raise ValueError(text)
    return table, end_match.end()
