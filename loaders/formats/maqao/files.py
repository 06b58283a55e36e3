"""One file of a ONE View experiment, opened by itself."""

from dataclasses import replace
from typing import Any

import perfdive.loaders.formats.maqao.configs as configs
import perfdive.loaders.formats.maqao.metrics as metrics
import perfdive.loaders.formats.maqao.profile as profile
from perfdive.loaders.formats.maqao.detection import detect_file_kind, find_csv_header
from perfdive.loaders.formats.maqao.tables import Record, read_table
from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, Source
from perfdive.model import UNNAMED, Dataset, Notice
lazy from perfdive.loaders.formats.maqao.lua import read_lua
lazy from perfdive.loaders.formats.maqao.pages import read_page, read_pasted
lazy from perfdive.loaders.formats.maqao.report import load_report


def load_file(source: Source) -> Dataset:
    notices: list[Notice] = []
    dataset = _load_by_kind(source, notices)
    if dataset.settings.is_empty() and dataset.measurements.is_empty() and not dataset.symbol_tables:
        raise source.create_empty_error(notices, "contains no rows")
    return replace(dataset, notices=(*dataset.notices, *notices))


def _load_by_kind(source: Source, notices: list[Notice]) -> Dataset:
    match detect_file_kind(source.text[:PREFIX_BYTES]):
        case "page":
            return _build_config_dataset(source, read_page(source, notices))
        case "pasted":
            return _build_config_dataset(source, read_pasted(source, notices))
        case "json":
            return _build_config_dataset(source, {UNNAMED: configs.read_json_config(source)})
        case "report":
            return load_report(source)
        case "metrics":
            return _build_metrics_dataset(read_metrics(source, notices))
        case "machine":
            return _load_machine(source, notices)
        case "profile":
            nodes = profile.build_nodes(profile.read_profile(source, notices))
            return Dataset(symbol_tables=profile.build_symbol_tables(nodes))
        case "categories":
            return Dataset(measurements=metrics.parse_categories(read_table(source, notices)))
        case "scalability":
            return _load_scalability(source, notices)
        case "lua" if source.text.lstrip().startswith("_report"):
            return _build_metrics_dataset(read_metrics(source, notices))
        case "lua" if source.text.lstrip().startswith("oneview."):
            return _load_machine(source, notices)
    return _build_config_dataset(source, {UNNAMED: read_config(source, notices)})


def read_config(source: Source, notices: list[Notice]) -> dict[str, Any]:
    return configs.read_json_config(source) if source.text.lstrip()[:1] == "{" else read_lua(source, notices)


def read_metrics(source: Source, notices: list[Notice]) -> list[Record]:
    if "_report" in source.text and not find_csv_header(source.text.lstrip()):
        return metrics.extract_lua_metrics(source, read_lua(source, notices))
    return read_table(source, notices, ("metric", "value"))


def read_machine(source: Source, notices: list[Notice]) -> list[configs.Setting]:
    """local_vars: Lua, or a CSV with a row for each variable, or (2.16) a column for each."""
    variables: Any
    if source.text.lstrip().startswith("oneview."):
        variables = read_lua(source, notices)
        for name in ("oneview", "local_vars"):
            variables = variables.get(name) if isinstance(variables.get(name), dict) else {}
    elif (rows := read_table(source, notices)) and {"metric", "value"} <= rows[0].keys():
        variables = {row["metric"]: row["value"] for row in rows}
    else:
        variables = {name: text for row in rows[:1] for name, text in row.items() if name}
    return configs.build_machine_settings(source, dict(sorted(variables.items())))


def _build_config_dataset(source: Source, configs_by_run: dict[str, dict[str, Any]]) -> Dataset:
    runs = {run: configs.build_config_settings(source, config) for run, config in configs_by_run.items()}
    configs.mark_choices(runs.values())
    rows = [row | {"run": run} for run, rows in runs.items() for row in rows]
    return Dataset(runs=tuple(runs), settings=configs.build_settings_frame(rows))


def _build_metrics_dataset(rows: list[Record]) -> Dataset:
    measurements, settings = metrics.split_metrics(rows)
    return Dataset(measurements=measurements, settings=configs.build_settings_frame(settings))


def _load_machine(source: Source, notices: list[Notice]) -> Dataset:
    return Dataset(settings=configs.build_settings_frame(read_machine(source, notices)))


def _load_scalability(source: Source, notices: list[Notice]) -> Dataset:
    """Load scala_app.csv. Its speed-up columns are omitted, since the sweep computes them from the times."""
    rows = read_table(source, notices, ("run_name", "nb_processes", "nb_threads", "time"))
    runs = dict(zip(configs.make_unique_names([row["run_name"] for row in rows]), rows, strict=True))
    observed = {
        run: [
            {"run": run, "path": ["observed", key], "value": row[f"nb_{key}"]}
            for key in ("threads", "processes")
        ]
        for run, row in runs.items()
    }
    configs.mark_choices(observed.values())
    times = {run: metrics.parse_measurement(metrics.TOTAL_TIME[0], row["time"]) for run, row in runs.items()}
    return Dataset(
        runs=tuple(runs),
        measurements=[time | {"run": run} for run, time in times.items() if time],
        settings=configs.build_settings_frame(row for rows in observed.values() for row in rows),
    )
