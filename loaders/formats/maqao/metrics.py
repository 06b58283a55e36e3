"""ONE View's global metrics, with the units and directions that their names do not give."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from perfdive.loaders.formats.maqao.configs import Setting
from perfdive.loaders.formats.maqao.tables import MISSING_VALUES, Record, parse_number
from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, NO_DIRECTION

type Measurement = dict[str, Any]

TOTAL_TIME = ("application_time", "Total Time")
# By name, in the CSV and Lua files and then in the text report. The first match applies.
_METRIC_DEFINITIONS = (
    (r"(application|profiled)_time|(Total|Profiled) Time", "s", LOWER_IS_BETTER),
    (r"average_active_time", "s", NO_DIRECTION),
    (
        r"(loops|innerloops|user)_time|activity_ratio|affinity_stability|Time (spent )?in .*",
        "%",
        NO_DIRECTION,
    ),
    (
        r"array_access_efficiency|compilation_options|Array Access .*|Compilation Options.*",
        "%",
        HIGHER_IS_BETTER,
    ),
    # A potential speed-up is unrealized, so lower is better.
    (r"speedup_if_.*|flow_complexity|iterations_count|.*Potential Speedup|Perfect .*", "", LOWER_IS_BETTER),
    (r"GFlops|GFLOPS", "GFLOP/s", HIGHER_IS_BETTER),
    (r"GBs", "GB/s", HIGHER_IS_BETTER),
    (r"total_energy", "kJ", LOWER_IS_BETTER),
    (r"total_power", "W", NO_DIRECTION),
    (r"total_dram_\w+_throughput", "B/s", NO_DIRECTION),
    (r"total_dram_\w+", "B", NO_DIRECTION),
)
_DIRECTIONS = {"Lower is better": LOWER_IS_BETTER, "Higher is better": HIGHER_IS_BETTER}
_ZERO_IF_DISABLED = re.compile(r"GFlops|total_(?:dram_\w+|energy|power)|application_time|Total Time")
_OBSERVED = {
    "nb_threads": "threads",
    "nb_processes": "processes",
    "number_processes": "processes",
    "experiment_type": "experiment_type",
}


def extract_lua_metrics(source: Source, variables: Mapping[str, Any]) -> list[Record]:
    """Return the Lua table `_report` as rows with the CSV file's columns."""
    report = variables.get("_report")
    values, help_texts = (
        report.get(part) if isinstance(report, dict) else None for part in ("metrics", "help")
    )
    if not isinstance(values, dict):
        raise source.create_error("expected a table named _report.metrics")
    help_texts = help_texts if isinstance(help_texts, dict) else {}
    return [
        {"metric": name, "value": str(text), "help": str(help_texts.get(name))}
        for name, text in values.items()
    ]


def split_metrics(rows: Iterable[Record]) -> tuple[list[Measurement], list[Setting]]:
    """Split `rows` into measurements, the primary one first, and settings."""
    measurements: list[Measurement] = []
    settings: list[Setting] = []
    for row in rows:
        name, text = row["metric"], row["value"]
        if name in _OBSERVED:
            settings.append({"path": ["observed", _OBSERVED[name]], "value": text})
        elif name != "compilation_flags" and (
            measurement := parse_measurement(name, text, row.get("help", ""))
        ):
            measurements.append(measurement)
        elif text and not name.startswith("__"):
            settings.append({"path": [name], "value": text.replace("\\n", "\n").strip()})
    return sorted(measurements, key=lambda measurement: not measurement["primary"]), settings


def parse_measurement(name: str, text: str, help_text: str = "") -> Measurement | None:
    """Return None if `text` is neither a number nor one of `MISSING_VALUES`."""
    number_text, _, declared_unit = text.partition(" ")
    value = parse_number(number_text)
    if value is None and text not in MISSING_VALUES:
        return None
    declared_direction = sum(direction for phrase, direction in _DIRECTIONS.items() if phrase in help_text)
    unit, direction = next(
        (definition[1:] for definition in _METRIC_DEFINITIONS if re.fullmatch(definition[0], name)),
        ("", declared_direction),
    )
    unit, factor = normalize_unit(declared_unit if declared_unit and value is not None else unit)
    is_disabled = value is not None and value <= 0 and _ZERO_IF_DISABLED.fullmatch(name)
    return {
        "metric": name,
        "unit": unit,
        "value": None if value is None or is_disabled else value * factor,
        "direction": direction,
        "primary": name in TOTAL_TIME,
        "missing": "not measured" if is_disabled else _get_missing_reason(text) if value is None else None,
    }


def _get_missing_reason(text: str) -> str:
    return text.lower() if text.startswith("Not ") else "not available"


def parse_categories(rows: Iterable[Record]) -> list[Measurement]:
    """Return the application's percentage of time in each category: MPI, OpenMP, I/O and so on."""
    total = next((row for row in rows if row.get("node", "_ALL") == "_ALL"), {})
    return [
        {"metric": name, "unit": "%", "value": parse_number(text), "direction": NO_DIRECTION}
        for name, text in sorted(total.items())
        if name.endswith("(%)") and parse_number(text) is not None
    ]


def compute_sampling_rate(rows: Iterable[Record]) -> float | None:
    """Return samples per second, from the first per-thread row of the category table."""
    for row in rows:
        samples, seconds = parse_number(row.get("nb cycle events")), parse_number(row.get("time (s)"))
        if row.get("thread") != "_ALL" and samples and seconds:
            return samples / seconds
    return None
