"""The CSV output of pmu-tools' toplev (`toplev -x,`): one row for each top-down node or metric."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import polars as pl

from perfdive.loaders.formats.parsing.harness import MeasurementRow, create_dataset, create_value_row
from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import MEASUREMENTS, Dataset, Notice
lazy from perfdive.loaders.formats.parsing.run_labels import BlockContext, assign_run_names
lazy from perfdive.loaders.formats.perf_stat.aggregation import build_additive_rows

_HEADER_PATTERN = re.compile(
    r'(?im)^(?=[\w "]{1,20}([,;\t|:]))(?=.*\bArea\b)'
    r"(?:(?=.*\bValue\b)(?=.*\bUnit\b)(?=.*\b(?:Sample|Multiplex)\b)|(?=.*\bNode\b.*\bMultiplex\b))"
)
_VERSION_PATTERN = re.compile(r'"?# (\d\S*) on (.*?)[",;\t]*$')
_NUMBER_PATTERN = re.compile(r"-?\d+(?:\.\d+)?(?:[Ee][-+]?\d+)?")
_MULTILINE_ROW = re.compile(r'(?m)^[^"\n]*[,;\t|]"[^"\n]*+(?:\n[^"\n]*+){1,10}"[,;\t|].*')
_COUNT_UNITS = ("Count", "Clocks", "Core_Clocks", "Slots")


@dataclass
class _ToplevTable:
    line: int
    preamble: list[str]
    rows: list[MeasurementRow] = field(default_factory=list)


def sniff(prefix: SourcePrefix) -> bool:
    return ("Area" in prefix.text or "AREA" in prefix.text) and bool(_HEADER_PATTERN.search(prefix.text))


def load(source: Source) -> Dataset:
    blocks, notices = _parse_blocks(source)
    if not blocks:
        raise source.create_error("contains no toplev rows", notices[0].line if notices else None)
    contexts = [BlockContext(block.line, None, block.preamble, {}) for block in blocks]
    run_names, _ = assign_run_names(source, contexts)
    repetition_counts: Counter[str] = Counter()
    rows = []
    for run, block in zip(run_names, blocks, strict=True):
        labels = {"run": run, "benchmark": "", "repetition": repetition_counts[run]}
        rows += [row | labels for row in _drop_overlapping_rows(block.rows)]
        repetition_counts[run] += 1
    versions = (_VERSION_PATTERN.match(line) for line in source.text.split("\n"))
    version = next(filter(None, versions), None)
    settings = [
        {"run": run, "path": [key], "value": value}
        for run in repetition_counts
        for key, value in (zip(("model version", "CPU"), version.groups(), strict=True) if version else ())
    ]
    frame = build_additive_rows(pl.from_dicts(rows, {**MEASUREMENTS, "is_ratio": pl.Boolean}))
    return create_dataset(frame, settings, notices, repetition_counts, len(repetition_counts) > 1)


def _parse_blocks(source: Source) -> tuple[list[_ToplevTable], list[Notice]]:
    blocks: list[_ToplevTable] = []
    columns, preamble = list[str](), list[str]()
    delimiter, notices = ",", list[Notice]()
    lines = _join_quoted_lines(source.text).split("\n")
    has_decimal_commas = bool(re.search(r"[;\t|] *\"?\d+,\d\d?\"? *[;\t|]", source.text))
    for line_number, line in enumerate(lines, 1):
        if header := _HEADER_PATTERN.match(line):
            delimiter = header[1]
            columns = [cell.lower() for cell in _split_cells(line, delimiter)]
            if "node" in columns:
                raise source.create_error("toplev --columns omits the units; run without it", line_number)
            blocks.append(_ToplevTable(line_number, preamble))
            preamble = []
            continue
        if not line.strip(f'{delimiter} "') or _VERSION_PATTERN.match(line):
            continue
        cells = dict(zip(columns, _split_cells(line, delimiter), strict=False))
        if cells.get("area", "").lower() == "total":  # added in a spreadsheet
            continue
        is_last = line_number == len(lines)
        if (
            cells.keys() >= {"area", "value", "unit"}
            and (not is_last or len(cells) == len(columns))
            and (row := _parse_row(cells, has_decimal_commas))
        ):
            blocks[-1].rows.append(row)
            preamble = []
        elif blocks and not line.startswith("#") and (is_last or line.count(delimiter) > 1):
            notices.append(source.create_warning(f"truncated or malformed row: {line[:40]!r}", line_number))
        else:
            preamble.append(line)
    return [block for block in blocks if block.rows], notices[:1]


def _join_quoted_lines(text: str) -> str:
    """Move the line breaks of a quoted cell to the end of its row, which keeps the other rows' numbers."""
    return _MULTILINE_ROW.sub(lambda row: row[0].replace("\n", " ") + "\n" * row[0].count("\n"), text)


def _split_cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def _parse_number(cell: str, has_decimal_commas: bool) -> float | None:
    """Parse a number as toplev wrote it, or in the locale of a spreadsheet."""
    cell = unicodedata.normalize("NFKC", cell)
    group_mark = "." if has_decimal_commas else ","
    if re.fullmatch(rf"\d{{1,3}}(?:[\s{group_mark}]\d{{3}})+(?:[^{group_mark}\d]\d+)?", cell):
        cell = re.sub(rf"[\s{group_mark}]", "", cell)
    cell = cell.replace(",", ".")
    return float(cell) if _NUMBER_PATTERN.fullmatch(cell) else None


def _parse_row(cells: dict[str, str], has_decimal_commas: bool) -> MeasurementRow | None:
    value, timestamp = _parse_number(cells["value"], has_decimal_commas), cells.get("timestamp", "SUMMARY")
    time = _parse_number(timestamp, has_decimal_commas)
    if (value is None and cells["value"].lower() != "nan") or (time is None and timestamp != "SUMMARY"):
        return None
    if not re.match("[A-Za-z]", cells["area"]):
        return None
    label = cells["unit"].rstrip(" <?")  # a marker for a node below its threshold
    unit: str | None
    unit, factor = normalize_unit(label)
    if label.startswith("%"):
        unit = "%"
    elif label in _COUNT_UNITS:
        unit = ""
    elif unit not in ("s", "B/s"):
        unit, factor = None, 1.0  # a kind of metric, such as "CoreMetric"
    scope, metric = cells.get("cpus", ""), cells["area"]
    if core_type := re.search(r"\b(core|atom)\b", scope):
        scope, metric = scope.replace(core_type[0], "").strip(" -"), f"cpu_{core_type[0]}/{metric}/"
    running_percent = _parse_number(cells.get("multiplex", ""), has_decimal_commas) or 100
    return create_value_row(value, factor) | {
        "metric": metric,
        "unit": unit,
        "scope": scope or None,
        "time": time,
        "running_fraction": running_percent / 100 if running_percent < 100 else None,
        "is_ratio": unit is None,
        "is_idle": cells.get("idle") == "Y",
    }


def _drop_overlapping_rows(rows: list[MeasurementRow]) -> list[MeasurementRow]:
    """Keep only each metric's most aggregated rows, and the ratios of idle CPUs only if all are idle."""

    def get_rank(row: MeasurementRow) -> tuple[bool, int, bool]:
        scope = row["scope"] or ""
        level = 3 if re.search(r"T\d|CPU", scope) else 2 if "C" in scope else int(bool(scope))
        return row["time"] is not None, level, row["is_idle"] and row["unit"] in ("%", None)

    ranks = defaultdict(set)
    for row in rows:
        ranks[row["metric"]].add(get_rank(row))
    return [row for row in rows if get_rank(row) == min(ranks[row["metric"]])]
