"""ONE View's text report: its summary, its global metrics, and its top functions and loops."""

import re
from collections.abc import Iterator, Sequence

import perfdive.loaders.formats.maqao.metrics as metrics
import perfdive.loaders.formats.maqao.profile as profile
from perfdive.loaders.formats.maqao.configs import Setting, build_settings_frame
from perfdive.loaders.formats.maqao.tables import Record, parse_number
from perfdive.loaders.formats.parsing.source import Source
from perfdive.model import COMMAND_PATH, Dataset, Notice

_HEADING = re.compile(r"\+ +[\d.]+ +- +(\S.*)\+")
_LAST_SECTION = "CQA"  # advice in prose, which is not read
_OBSERVED = {"Number of processes observed": "processes", "Number of threads observed": "threads"}


def load_report(source: Source) -> Dataset:
    notices: list[Notice] = []
    sections = _split_sections(source, notices)
    metric_rows = [
        {"metric": name, "value": text} for name, text in _iterate_fields(sections.get("Global Metrics", []))
    ]
    measurements, settings = metrics.split_metrics(metric_rows)
    settings += [
        _create_setting(name, text) for name, text in _iterate_fields(sections.get("Experiment Summary", []))
    ]
    if not measurements and not settings:
        raise source.create_error("a MAQAO report that ends before its first section")
    for row in _parse_table_rows(sections, "Categorization"):
        measurements += metrics.parse_categories([{f"{name} (%)": text for name, text in row.items()}])
    functions = [
        {"module": row["Module"], "function_name": row["Function"], "time_s": row["Time (s)"], **row}
        for row in _parse_table_rows(sections, "Functions")
        if {"Module", "Function", "Time (s)"} <= row.keys()
    ]
    total = _estimate_profiled_time(functions)
    loop_rows = _parse_table_rows(sections, "Loops")
    loops = [loop for row in loop_rows if (loop := _attribute_loop(row, functions, total))]
    if len(loops) < len(loop_rows):
        text = (
            f"the report names no function for {len(loop_rows) - len(loops)} of its loops; they are omitted"
        )
        notices.append(Notice(source.name, text, kind="skipped"))
    return Dataset(
        measurements=measurements,
        symbol_tables=profile.build_symbol_tables(profile.build_nodes([*functions, *loops]), total=total),
        settings=build_settings_frame(settings),
        notices=tuple(notices),
    )


def _split_sections(source: Source, notices: list[Notice]) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    *complete_lines, _ = source.text.split("\n")  # an unterminated last line may be truncated
    for line in complete_lines:
        if heading := _HEADING.fullmatch(line.strip()):
            if heading[1].strip() == _LAST_SECTION:
                return sections
            lines = sections.setdefault(re.sub(r"^Top \d+ ", "", heading[1].strip()), [])
        elif line.strip() and not line.lstrip().startswith(("+", "--")):
            lines.append(line)
    notices.append(source.create_warning("the report is truncated", len(complete_lines) + 1))
    return sections


def _iterate_fields(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield (name, value) pairs. A field under an "If ..." line takes that line as its prefix."""
    parent = ""
    for line in lines:
        name, colon, text = (part.strip() for part in line.partition(":"))
        if name.startswith("If ") and not text:
            parent = name
        elif colon:
            is_nested = name.startswith(("Potential Speedup", "Nb Loops"))
            yield f"{parent}: {name}" if is_nested and parent else name, text


def _create_setting(name: str, text: str) -> Setting:
    if name == "Application":
        return {"path": COMMAND_PATH, "value": text}
    path = ["observed", _OBSERVED[name]] if name in _OBSERVED else ["machine", name]
    return {"path": path, "value": text, "role": "noise" if "Timestamp" in name else "setting"}


def _parse_table_rows(sections: dict[str, list[str]], title: str) -> list[Record]:
    """Parse the section `title`. A delimiter has spaces around it, unlike the `|` of `operator|`."""
    table_lines = [line.rstrip() for line in sections.get(title, []) if line.rstrip().endswith("|")]
    header, *rows = [
        [cell.strip() for cell in re.split(r"(?<= )\|(?= |$)", line)] for line in table_lines
    ] or [[]]
    return [dict(zip(header, cells, strict=True)) for cells in rows if len(cells) == len(header)]


def _get_coverage(row: Record) -> float:
    return parse_number(row.get("Coverage (%)")) or 0


def _estimate_profiled_time(functions: Sequence[Record]) -> float | None:
    total_coverage = sum(map(_get_coverage, functions))
    listed_time = sum(parse_number(row["time_s"]) or 0 for row in functions)
    return listed_time * 100 / total_coverage if total_coverage else None


def _attribute_loop(loop: Record, functions: Sequence[Record], total: float | None) -> Record | None:
    """Return `loop` as a row of the only function with at least its coverage, or None if not unique."""
    coverage = _get_coverage(loop)
    candidates = [
        row for row in functions if row["module"] == loop.get("Module") and _get_coverage(row) >= coverage
    ]
    max_unlisted_coverage = min(
        100 - sum(map(_get_coverage, functions)), min(map(_get_coverage, functions), default=0)
    )
    if len(candidates) != 1 or coverage <= max_unlisted_coverage or total is None:
        return None
    location = {"loop_id": loop.get("Loop Id", ""), "source_info": loop.get("Source Location", "")}
    return {**candidates[0], **location, "time_s": str(total * coverage / 100)}
