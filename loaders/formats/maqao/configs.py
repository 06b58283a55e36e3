"""ONE View's configuration and its description of the machine, as settings with roles."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.documents import create_json_error, iterate_setting_rows
from perfdive.loaders.formats.parsing.frequencies import format_frequency
from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source
from perfdive.model import COMMAND_PATH, SETTINGS

type Setting = dict[str, Any]

ENVIRONMENT = "environment_variables"
_COMMENT = re.compile(r'\s*"#"\s*:\s*"(?:[^"\\]|\\.)*"\s*,?\s*')
_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|,(?=\s*+[}\]])')  # group 1 preserves strings
_VOLATILE_CONFIG_KEYS = {"localbinary", "base_run_name", "base_run_index", "experiment_name"}
_MACHINE_VOLATILE = re.compile(r"timestamp|_date$|_hour$|^cur_frequency$|^pids$")
_MACHINE_INTERNAL = re.compile(
    r"_code$|_suffix$|_path$|_bucket$|_time$|_time_obj$|_filtered_|^(?:is|cqa|previous|analyzed|config|exp)_"
)
_KILOHERTZ = r"^_?frequencies\.|\.(?:max|cur)_frequency$"


def read_json_config(source: Source) -> dict[str, Any]:
    """MAQAO writes trailing commas, extra closing braces, and comment lines with no comma before."""
    lines = source.text.split("\n")
    last_character = "{"
    for line_index, line in enumerate(lines):
        # A JSON string cannot span lines, so a whole line of this shape is never inside one.
        if _COMMENT.fullmatch(line):
            lines[line_index] = line = "" if last_character in "{[," else ","
        last_character = line.rstrip()[-1:] or last_character
    text = _TRAILING_COMMA.sub(r"\1", "\n".join(lines)).rstrip()
    try:
        decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
        document, _ = decoder.raw_decode(text, len(text) - len(text.lstrip()))
    except RecursionError:
        raise source.create_error("nested too deeply") from None
    except json.JSONDecodeError as error:
        raise create_json_error(source, error) from None
    if not isinstance(document, dict) or not isinstance(document.get("config"), dict):
        raise source.create_error('expected an object named "config"')
    config: dict[str, Any] = document.pop("config")
    return config | document  # command-line fields may be siblings of "config"


def build_config_settings(source: Source, config: Mapping[str, Any]) -> list[Setting]:
    """A key that starts with `_` is disabled in a file, and is MAQAO's own state in a page."""
    rows = list(iterate_setting_rows(source, _normalize_config(source, dict(config), 0) or {}))
    for row in rows:
        if any(key.startswith("_") for key in row["path"]) and row["path"][0] != ENVIRONMENT:
            row["role"] = "internal"
        elif row["path"] and row["path"][0] in _VOLATILE_CONFIG_KEYS:
            row["role"] = "noise"
    return [row for row in rows if row["path"]]


def _normalize_config(source: Source, value: Any, depth: int) -> Any:
    """Convert a value from JSON, Lua or HTML to one representation, so that keys match across formats."""
    if depth > MAX_NESTING:
        raise source.create_nesting_error()
    if not isinstance(value, dict | list):
        return value
    if isinstance(value, list) or list(value) == [str(index + 1) for index in range(len(value))]:
        items = value if isinstance(value, list) else value.values()
        return [_normalize_config(source, item, depth + 1) for item in items] or "{}"
    table = {key: _normalize_config(source, item, depth + 1) for key, item in value.items() if key != "#"}
    variables = {key[5:]: table.pop(key) for key in list(table) if key.startswith("envv_")}
    declared_variables = table.get(ENVIRONMENT, "{}")
    if declared_variables == "{}" or (
        isinstance(declared_variables, list) and all(_is_variable(item) for item in declared_variables)
    ):
        variables = {
            str(item["name"]): item["value"] for item in declared_variables if declared_variables != "{}"
        } | variables
        return table | ({ENVIRONMENT: variables} if variables else {})
    return table | {f"envv_{name}": item for name, item in variables.items()}


def _is_variable(item: Any) -> bool:
    return isinstance(item, dict) and "name" in item and "value" in item


def build_command_settings(config: Mapping[str, Any]) -> list[Setting]:
    """Return the command setting, with the placeholders of the launch templates substituted."""
    program = config.get("executable") or config.get("binary")
    fields = {**config, "executable": program, "binary": program}
    template = f"{config.get('mpi_command') or ''} {config.get('run_command') or '<executable>'}".strip()
    command_line = re.sub(r"<(\w+)>", lambda match: str(fields.get(match[1], match[0])), template)
    return [{"path": COMMAND_PATH, "value": command_line}] if program else []


def build_machine_settings(source: Source, variables: Mapping[str, Any]) -> list[Setting]:
    rows = list(iterate_setting_rows(source, dict(variables), ["machine"]))
    for row in rows:
        if _MACHINE_VOLATILE.search(row["path"][1]):
            row["role"] = "noise"
        elif _MACHINE_INTERNAL.search(row["path"][1]):
            row["role"] = "internal"
    return rows


def read_environment_settings(source: Source) -> list[Setting]:
    """Parse the environment dump of a process. A value may span several lines."""
    variables: dict[str, str] = {}
    name = ""
    for line in re.split(r"[\n\0]", source.text.strip("\n\0")):
        if match := re.match(r"([A-Za-z_][\w%.-]*)=(.*)", line):
            name = match[1]
            variables[name] = match[2]
        elif name:
            variables[name] += f"\n{line}"
    return [
        {"path": ["environment", name], "value": text, "role": "internal"} for name, text in variables.items()
    ]


def build_settings_frame(rows: Iterable[Setting]) -> pl.DataFrame:
    hertz_factor = pl.when(pl.col("path").list.join(".").str.contains(_KILOHERTZ)).then(1e3)
    return cast_to_schema(rows, SETTINGS).with_columns(
        display_value=format_frequency(pl.col("value"), hertz_factor)
    )


def mark_choices(runs: Iterable[list[Setting]]) -> None:
    """Assign the role `choice` to the settings that differ between `runs`."""
    runs = list(runs)
    values = [{tuple(row["path"]): row["value"] for row in rows if "role" not in row} for rows in runs]
    paths: set[tuple[str, ...]] = set().union(*values)
    varying_paths = {path for path in paths if len({run.get(path) for run in values}) > 1}
    for row in (row for rows in runs for row in rows if tuple(row["path"]) in varying_paths):
        # Only the first run lists the others, and an empty table is not itself a choice.
        is_run_list = row["path"][0] == "multiruns_params"
        row["role"] = "internal" if is_run_list else "setting" if row["value"] == "{}" else "choice"


def make_unique_names(names: list[str]) -> list[str]:
    """Return `names`, each suffixed with its run directory if any is empty or duplicated."""
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{name.removeprefix(f'run_{index}')} run_{index}".strip() for index, name in enumerate(names)]
