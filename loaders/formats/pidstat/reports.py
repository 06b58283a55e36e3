"""Parse the rows of pidstat's CPU tables from text or JSON."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO, Source
from perfdive.loaders.formats.pidstat.header import HEADER_PATTERN
from perfdive.model import Notice

# `recording` is the index of the pidstat invocation. A process row has no tid.
_ROW_SCHEMA = pl.Schema(
    {
        "line": pl.UInt32(),
        "recording": pl.UInt32(),
        "timestamp": pl.String(),
        "pid": pl.Int64(),
        "tid": pl.Int64(),
        "percent": pl.Float64(),
        "leader": pl.String(),
        "name": pl.String(),
    }
)
_BANNER_PATTERN = (
    r"^\s*Linux (?<kernel>\S+) \((?<host>[^)]*)\).*\s_(?<architecture>\w+)_\s+\((?<cpu_count>[0-9]+) CPU\)"
)
_TIMESTAMP_PATTERN = r"^[0-9]{2}[:.][0-9]{2}[:.]|^[0-9]{9}"
MAX_PERCENT = 1e6  # a counter that decreased wraps to about 2**64
# A process and its threads are sampled at slightly different times, and in clock ticks.
_TICK_TOLERANCE_PERCENT = 5
_SKEW_TOLERANCE = 1.25
_COMPONENT_COLUMNS = ("%usr", "%user", "%system", "%guest")
_JSON_MACHINE_KEYS = {
    "kernel": "release",
    "host": "nodename",
    "architecture": "machine",
    "cpu_count": "number-of-cpus",
}
_JSON_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError, pl.exceptions.PolarsError)


@value_class
class PidstatReports:
    rows: pl.DataFrame
    timestamps: pl.DataFrame  # recording and timestamp of each row and header, in order
    machine: dict[str, str]
    notices: list[Notice]


def read_reports(source: Source) -> PidstatReports:
    return _parse_json(source) if re.match(rb"\s*\{", source.data) else _parse_text(source)


def _parse_text(source: Source) -> PidstatReports:
    text, source = pl.col("text"), source.replace_invalid_utf8()
    # Lines that differ only in their digits have one layout, which is matched once.
    layouts = replace(source, data=source.data.translate(DIGITS_TO_ZERO)).read_lines()["text"]
    distinct = layouts.unique().to_frame()
    layout_index = layouts.replace_strict(distinct["text"], pl.int_range(len(distinct), eager=True))
    del layouts
    distinct = distinct.select(text.str.strip_chars()).with_columns(
        is_header=text.str.contains(HEADER_PATTERN) & text.str.ends_with(" Command"),
        is_banner=text.str.contains(_BANNER_PATTERN),
    )
    lines = source.read_lines().hstack(distinct.drop("text")[layout_index])
    lines = lines.with_columns(
        text.str.strip_chars(),
        layout=layout_index,
        recording=pl.col("is_banner").cum_sum(),
        columns=pl.when("is_header")
        .then(text)
        .str.extract(r"\s((?:UID|USER|PID|TGID)\s.*\S)", 1)
        .forward_fill(),
    )
    banner = lines.filter("is_banner").head(1)
    machine = banner.select(text.str.extract_groups(_BANNER_PATTERN)).unnest("text").to_dicts()
    tables = lines.filter(
        pl.col("columns").str.contains("%CPU", literal=True), text != "", ~pl.col("is_banner")
    )
    parsed_tables = [
        _parse_table(rows, str(columns).split(), distinct["text"])
        for (columns,), rows in tables.filter(~pl.col("is_header"))
        .partition_by("columns", as_dict=True)
        .items()
    ]
    rows = pl.concat([*parsed_tables, _ROW_SCHEMA.to_frame()], how="diagonal_relaxed").sort("line")
    rows, notices = _drop_malformed_rows(source, rows, lines)
    headers = tables.filter("is_header").select(
        "line", "recording", timestamp=text.str.extract(r"^(.*?)\s+(?:UID|USER|PID|TGID)\s")
    )
    timestamps = pl.concat([headers, rows.select(headers.columns)]).sort("line").drop("line")
    return PidstatReports(_assign_processes(rows), timestamps, machine[0] if machine else {}, notices)


def _parse_table(lines: pl.DataFrame, columns: list[str], layouts: pl.Series) -> pl.DataFrame:
    """Parse rows by their middle columns, since the timestamp and the command may each have several words."""
    if len(set(columns)) < len(columns):
        return lines.select("line", "recording")
    cells = " +".join(map(_get_cell_pattern, columns[:-1]))
    pattern = re.compile(rf"(?P<timestamp>\S+(?: [0-9]*[^\s0-9,.%-]\S*){{0,3}}) +{cells} +(?P<name>.+)")
    indices = lines["layout"].unique().sort()
    matches = list(map(pattern.fullmatch, layouts[indices]))
    match_index = indices.search_sorted(lines["layout"])

    def slice_group(name: str) -> pl.Expr:
        starts = pl.Series([match and match.start(name) for match in matches], dtype=pl.Int64)
        lengths = pl.Series([match and len(match[name]) for match in matches], dtype=pl.UInt64)
        return pl.col("text").str.slice(pl.lit(starts[match_index]), pl.lit(lengths[match_index])).alias(name)

    rows = lines.select("line", "recording", *map(slice_group, pattern.groupindex))
    has_decimal_comma = any(match and "," in match.string for match in matches)

    def parse_percent(name: str) -> pl.Expr:
        text = pl.col(name[1:])
        text = text.str.replace(",", ".", literal=True) if has_decimal_comma else text
        return text.cast(pl.Float64, strict=False)

    rows = rows.with_columns(parse_percent(name) for name in ("%CPU", *_COMPONENT_COLUMNS) if name in columns)
    component_sum = pl.sum_horizontal(0.0, *(name[1:] for name in _COMPONENT_COLUMNS if name in columns))
    return rows.select(
        "line",
        "recording",
        "timestamp",
        "name",
        pid=pl.col("TGID" if "TGID" in columns else "PID").cast(pl.Int64, strict=False),
        tid=(pl.col("TID") if "TID" in columns else pl.lit(None)).cast(pl.Int64, strict=False),
        percent=_normalize_to_one_core(pl.col("CPU"), component_sum) if "%CPU" in columns else None,
    )


def _get_cell_pattern(name: str) -> str:
    if name in ("%CPU", *_COMPONENT_COLUMNS):
        return rf"(?P<{name[1:]}>[0-9]+(?:[.,][0-9]+)?)%?"
    return rf"(?P<{name}>[0-9]+|-)" if name in ("PID", "TGID", "TID") else r"\S+"


def _normalize_to_one_core(total: pl.Expr, component_sum: pl.Expr) -> pl.Expr:
    """With -I, %CPU is divided by the number of CPUs, and its parts are not."""
    return pl.when(component_sum > 1.5 * total).then(component_sum).otherwise(total)


def _drop_malformed_rows(
    source: Source, rows: pl.DataFrame, lines: pl.DataFrame
) -> tuple[pl.DataFrame, list[Notice]]:
    """Drop and report malformed rows. Prompts and program output, which have no timestamp, are ignored."""
    notices = []
    if not source.data.rstrip(b" \t").endswith(b"\n") and _is_truncated(
        rows, last_line := lines.row(-1, named=True)
    ):
        notices.append(source.create_warning("the report is truncated", last_line["line"]))
        rows = rows.filter(pl.col("line") != last_line["line"])
    is_valid = pl.col("percent").is_not_null() & pl.col("name").is_not_null()
    malformed_lines = (
        rows.filter(~is_valid)
        .join(lines, "line")
        .filter(pl.col("text").str.contains(_TIMESTAMP_PATTERN))["line"]
        .sort()
    )
    if len(malformed_lines):
        notices.append(
            source.create_warning(f"malformed row; {len(malformed_lines):,} skipped", malformed_lines[0])
        )
    return rows.filter(is_valid), notices


def _is_truncated(rows: pl.DataFrame, last_line: dict[str, Any]) -> bool:
    """A paste may lack only its final newline. A complete row has every column and the task's full name."""
    if last_line["is_header"] or not re.match(r"[0-9#]|Average", last_line["text"]):
        return False
    last_row = rows.filter(line=last_line["line"]).drop_nulls("name")
    if last_row.is_empty():
        return (
            len(last_line["text"].split()) <= len((last_line["columns"] or "").split())
            or last_line["line"] in rows["line"]
        )
    name = pl.col("name")
    same_task = rows.join(last_row, ["pid", "tid"], "semi", nulls_equal=True)
    return not same_task.filter(
        name != last_row["name"][0], name.str.starts_with(last_row["name"][0])
    ).is_empty()


def _assign_processes(rows: pl.DataFrame) -> pl.DataFrame:
    """A thread follows its process, or else has both ids and `(leader)__` before its name."""
    name, pid, tid = pl.col("name"), pl.col("pid"), pl.col("tid")
    has_leader, report = name.str.starts_with("("), pl.col("recording", "timestamp")
    starts_section = pl.any_horizontal(pid.is_not_null(), report.ne_missing(report.shift()))
    # With -h, the id that does not apply is 0 in older versions.
    rows = rows.with_columns(pid.replace(0, None), tid.replace(0, None))
    rows = rows.filter(pid.is_not_null() | tid.is_not_null()).with_columns(
        leader=pl.when(tid.is_null())
        .then(name)
        .otherwise(pl.when(has_leader).then(name).str.extract(r"^\((.*?)\)__")),
        name=pl.coalesce(
            pl.when(has_leader).then(name).str.replace(r"^\(.*?\)__", ""), name.str.strip_prefix("|__")
        ),
        section_start=pl.when(starts_section).then(pl.int_range(pl.len())).forward_fill(),
    )
    # Older versions omit the row of a process that was not charged a tick, so its threads follow an
    # unrelated process. Threads beyond a process's own time cannot belong to it.
    percent = pl.when(pl.col("percent") < MAX_PERCENT).then("percent")
    thread_percent = pl.when(pid.is_null()).then(percent - _TICK_TOLERANCE_PERCENT).otherwise(0)
    start, total = pl.col("section_start"), thread_percent.fill_null(0).cum_sum()
    section_percent = (total - total.shift(fill_value=0).gather(start)).round(4)  # `over` is 10 times slower
    is_excess = percent.is_not_null() & (section_percent > _SKEW_TOLERANCE * percent.gather(start))
    rows = rows.with_columns(preceding_pid=pl.when(~is_excess.fill_null(False)).then(pid.gather(start)))
    # Processes are listed by ascending pid, so a thread's own is the greatest that ever precedes it.
    rows = rows.with_columns(pid.fill_null(pl.col("preceding_pid").max().over("recording", "tid", "name")))
    return rows.with_columns(
        leader=pl.when(pid.is_null()).then(pl.lit("(process unknown)")).otherwise("leader")
    )


def _parse_json(source: Source) -> PidstatReports:
    try:
        (host, *_) = read_json(source)["sysstat"]["hosts"]
        reports = host["statistics"]
        tasks = [
            _create_json_row(report, task) for report in reports for task in report.get("task-cpu-load", [])
        ]
        timestamps = [{"recording": 0, "timestamp": str(report["timestamp"])} for report in reports]
        machine = {name: str(host[key]) for name, key in _JSON_MACHINE_KEYS.items() if key in host}
        rows = pl.DataFrame(tasks, {**_ROW_SCHEMA, "component_sum": pl.Float64})
    except _JSON_ERRORS as error:
        raise source.create_error(f"invalid pidstat JSON: {error}") from None
    rows = rows.with_columns(percent=_normalize_to_one_core(pl.col("percent"), pl.col("component_sum")))
    return PidstatReports(
        rows, pl.DataFrame(timestamps, {"recording": pl.UInt32, "timestamp": pl.String}), machine, []
    )


def _create_json_row(report: dict[str, Any], task: dict[str, Any]) -> dict[str, Any]:
    return {
        "recording": 0,
        "timestamp": str(report["timestamp"]),
        "pid": int(task["TGID"] if "TGID" in task else task["PID"]),
        "tid": int(task["TID"]) if task.get("TID") else None,
        "percent": float(task["cpu"]),
        "component_sum": sum(float(task.get(component, 0)) for component in ("usr", "system", "guest")),
        "leader": str(task.get("leader") or task["cmd"]),
        "name": str(task["cmd"]),
    }
