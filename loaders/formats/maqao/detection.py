"""Identify a ONE View file by its content."""

import re

_CSV_HEADERS = {
    "metric;help;value": "metrics",
    "function_id;module;function_name": "profile",
    "loop_id;module;function_name": "profile",
    "id;module;source location;source function": "profile",
    "name;time_p;time_s": "profile",
    "node;process;thread;": "categories",
    "run_index;run_name;nb_processes": "scalability",
}
_CONFIG_MARKERS = (
    "<executable>",
    "<binary>",
    "<number_processes>",
    "multiruns_params",
    "lprof_params",
    "cqa_params",
    "dataset_handler",
    "envv_",
    "file for oneview",
    "the key # is used as a single line comment",
)
_CONFIG_KEYS = "(?:executable|binary|run_command|multiruns_params|lprof_params|experiment_name)"
_TABLE_KEYS = "(?:lprof_params|decan_params|cqa_params|dataset_handler|basebinary|localbinary|profile_start)"


def detect_file_kind(text: str) -> str | None:
    """Return the kind of ONE View file that starts with `text`, or None."""
    text = text.lstrip()
    if text.startswith("<"):
        return "page" if "<title>OV - " in text else None
    if text.startswith("{"):
        is_config = '"config"' in text[:200] and any(marker in text for marker in _CONFIG_MARKERS)
        return "json" if is_config else None
    if table := find_csv_header(text):
        return table[0]
    if text.startswith(("_report = {", "oneview.local_vars.")):
        return "lua"
    if "1.1  -  Experiment Summary" in text or "ONE-View report generation" in text:
        return "report"
    if "_params" in text and len(re.findall(rf"(?m)^\|? ?{_TABLE_KEYS} *[|\t]", text)) > 1:
        return "pasted"
    if any(marker in text for marker in _CONFIG_MARKERS) and re.search(
        rf"""(?m)^(?:{_CONFIG_KEYS} *= *["'{{]|-- Template of configuration file for oneview)""", text
    ):
        return "lua"
    return None


def find_csv_header(text: str) -> tuple[str, int] | None:
    """Return the table's kind and the index of its header line, or None.

    A spreadsheet export may add a title, and change the delimiter, quoting and case.
    """
    for line_index, line in enumerate(text[:2000].split("\n")[:10]):
        if not line.lstrip('" \t')[:1].isalpha():
            continue
        columns = re.sub(r" ?[;,\t] ?", ";", line[:200].replace('"', "").strip().lower())
        if name := next((name for start, name in _CSV_HEADERS.items() if columns.startswith(start)), None):
            return name, line_index
        if columns.startswith("metric;value") and "maqao_version" in text:
            return "machine", line_index
    return None
