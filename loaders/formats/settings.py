"""Settings files: JSON, TOML, INI, an environment dump, or lines of `key=value` or `key: value`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple
lazy import tomllib

import polars as pl

from perfdive.frames import RowSet, cast_to_schema
from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.flat_keys import KEY_SEPARATOR, flatten_document, format_value
from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source, SourcePrefix
from perfdive.loaders.formats.unsupported import is_json_data
from perfdive.model import SETTINGS, Dataset, Notice

MAX_SETTINGS = 200_000
_MAX_VALUE_LENGTH = 1 << 16

_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_SECTION = re.compile(r"\[\[?([^\[\]=]{1,200})\]\]?\s*(?:[#;].*)?")
_PAIR = re.compile(
    r"(?:export |declare -\w+ )?"
    r'(?P<key>"[^"]{1,200}"|[A-Za-z_][\w.%/()+@-]{0,200}(?: [\w.%/()+-]{1,40}){0,4})'
    r"[ \t]*(?:=(?!=)|(?P<colon>:)(?=\s|$))\s*(?P<value>.*)"
)
_CODE_VALUE = re.compile(r"[;{,]$|^[\w.]+\(.*\)$|^lambda\b|\$\(")
_CODE_STATEMENT = re.compile(
    r"(?:import|from|def|class|return|if|for|while|let|var|const|int|local|echo|set) |__\w+__|#!|#include"
)
_LOG_LEVELS = ("trace", "debug", "info", "notice", "note", "warn", "warning", "error", "fatal", "todo")
_MAX_UNPARSED_LINES = 10  # or a tenth of the number of values, whichever is larger
_RESULT_KEY = re.compile(
    r"(?i)(?:(?:total|real|wall|cpu|exec|execution|run|mean|median|avg|average|min|p\d\d)[ _-]?)?"
    r"(?:time|elapsed(?:[ _-]?time)?|duration|latency|throughput|took|median|stddev|p\d\d"
    r"|\w+(?:/|.?per.?)(?:s|op)\w*|(?:mean|avg)(?=.))(?:[ _(-]*(?:[mun]?s|sec|secs|seconds)\)?)?"
)
_NUMBER = re.compile(r"(\d{1,9})(\.\d+)? ?[a-zA-Zµ/]{0,8}")
# A statistic under a time, as in `request_duration.avg`.
_NESTED_RESULT_KEY = re.compile(
    rf"(?i)(?:time|duration|latency|elapsed)\w{{0,6}}{re.escape(KEY_SEPARATOR)}(?:avg|average|mean|med|p\(\d\d\))$"
)
# Keys and parents that name a measurement, even if its value is round.
_STATISTIC_KEY = re.compile(r"(?i)elapsed|took|throughput|median|mean|avg|average|stddev|p\d\d|per.?op|/op")
_RESULT_PARENT = re.compile(r"(?i)results|measurements|timings")
_TIME_OR_SCORE_KEY = re.compile(r"(?i)score|.+[ _-](?:time|[mun]s|secs?|seconds)")
CONFIGURED_WORD = re.compile(
    r"(?i)target|limit|slo\b|threshold|budget|expect|timeout|interval|delay|period|warm|ttl|deadline"
    r"|(?<![a-z])(?:min|max)(?![a-z])|window|wait|sleep|retry|backoff|config|option|setting|param"
)


class _Pair(NamedTuple):
    path: tuple[str, ...]
    value: str
    block: int  # the number of preceding blank lines


def sniff(prefix: SourcePrefix) -> bool:
    if _JSON.match(prefix.text):
        is_json_lines = re.match(r"\s*\{[^\n]*\}\s*\n\{", prefix.text)
        return not is_json_lines and not is_json_data(prefix)
    statements = list(islice(_iterate_statements(prefix.text), 400))
    lines = [line for *_, line in statements if not line.startswith("BASH_FUNC_")]
    pairs = [pair for line in lines if (pair := _PAIR.fullmatch(line.removeprefix("- ")))]
    if 8 * len(pairs) <= len(lines) or prefix.text.startswith("#!") or any(map(_CODE_STATEMENT.match, lines)):
        return False
    has_sections = any(_SECTION.fullmatch(line) for *_, indent, line in statements if not indent)
    # In an INI file, an indented line continues the previous value.
    top_level_lines = (line for *_, indent, line in statements if not (indent and has_sections))
    unparsed_count = sum(
        not (line.startswith("- ") or _SECTION.fullmatch(line) or _PAIR.fullmatch(line))
        for line in top_level_lines
    )
    suspicious_count = sum(bool(_CODE_VALUE.search(pair["value"])) or _is_message(pair) for pair in pairs)
    is_single_sentence = len(pairs) == 1 and (pairs[0]["colon"] or " " in pairs[0]["key"])
    is_structured = has_sections or any(block or indent for _, block, indent, _ in statements)
    has_distinct_keys = is_structured or 2 * len({pair["key"] for pair in pairs}) > len(pairs)
    is_mostly_parsed = 10 * unparsed_count <= len(lines) and 5 * suspicious_count <= len(pairs)
    return (
        is_mostly_parsed
        and has_distinct_keys
        and not (is_single_sentence or _is_log(statements) or _is_python(prefix.text, pairs))
    )


def _is_log(statements: list[tuple[int, int, int, str]]) -> bool:
    """Return whether every block of `statements` starts with a date."""
    first_by_block = {block: line for _, block, _, line in reversed(statements)}
    dated_count = sum(
        bool(re.match(r"[\w -]{1,40}: +\d{4}-\d\d-\d\d", line)) for line in first_by_block.values()
    )
    return dated_count == len(first_by_block) > 1


def _is_python(text: str, pairs: list[re.Match[str]]) -> bool:
    """Detect a Python module of constants by its docstring or by Python-only literals."""
    is_spaced = all(f"{pair['key']} = " in pair[0] for pair in pairs)
    literal = re.compile(r"""[-\d"'(\[{]|[rbf]["']|(?:True|False|None)\b""")
    python_only = re.compile(r"""(?:True|False|None)\b|\(|[rbf]["']""")
    values = [pair["value"] for pair in pairs]
    return (
        is_spaced
        and all(map(literal.match, values))
        and (text[:3] == '"""' or any(map(python_only.match, values)))
    )


def load(source: Source) -> Dataset:
    return load_batch([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    documents, notices = zip(*map(_read_values, sources), strict=True)
    rows = pl.DataFrame(
        {
            "path": [path for values in documents for path in values],
            "value": [format_value(value) for values in documents for value in values.values()],
        }
    )
    settings = cast_to_schema(rows.with_columns(pl.col("path").str.split(KEY_SEPARATOR)), SETTINGS)
    row_sets = RowSet.split_frame(settings, map(len, documents))
    return [Dataset(settings=rows, notices=each) for rows, each in zip(row_sets, notices, strict=True)]


def _read_values(source: Source) -> tuple[dict[str, Any], tuple[Notice, ...]]:
    notices: list[Notice] = []
    document = read_json(source) if _JSON.match(source.text) else _parse_toml(source.text)
    values = (
        dict(_index_duplicates(_parse_pairs(source, notices)))
        if document is None
        else flatten_document(source, document)
    )
    if len(values) > MAX_SETTINGS:
        raise source.create_error(f"unknown format: over the limit of {MAX_SETTINGS:,} values for settings")
    if len(notices) > max(_MAX_UNPARSED_LINES, len(values) // 10):
        cause = f"not a settings file: {len(notices):,} lines are not a key and a value"
        raise source.create_error(cause, notices[0].line)
    if not values:
        raise source.create_error("contains no settings")
    return values, (*notices[:1], *_report_results(source, values))


def _report_results(source: Source, values: dict[str, Any]) -> list[Notice]:
    """Return a notice if `values` contain a measurement, since `check` does not compare settings."""
    paths = list(filter(_may_be_result, values))
    key = _find_measured_key(values, paths) or _find_round_result_key(values, paths)
    cause = f"{key!r} looks like a result, but is loaded as a setting; write results as a CSV table"
    return [Notice(source.name, cause, kind="unread")] if key else []


@lru_cache(maxsize=1 << 14)  # the files of a sweep have the same paths
def _may_be_result(path: str) -> bool:
    return path.endswith("value") or _find_result_key(path) is not None or any(_classify_path(path)[1:])


def _find_measured_key(values: dict[str, Any], paths: list[str]) -> str | None:
    for path in paths:
        key = "value" if _has_unit(path, values) else _find_result_key(path)
        if key is not None and _is_measured(format_value(values[path])):
            return key
    return None


def _find_round_result_key(values: dict[str, Any], paths: list[str]) -> str | None:
    """Find a result by its key and the document's structure, since its value could be a configured one."""
    key_counts = Counter[str]()
    for path in paths:
        key, is_result, is_quantity = _classify_path(path)
        is_quantity |= _has_unit(path, values) and not CONFIGURED_WORD.search(path)
        if (is_result or is_quantity) and _NUMBER.fullmatch(format_value(values[path])):
            key_counts[key] += 1
            is_repeated = key_counts[key] > 1
            is_record = path != key and f"{path.removesuffix(key)}name" in values
            # The stages of a load test's configuration also have durations.
            is_listed = (is_repeated and is_record) if "duration" in key else (is_repeated or is_record)
            if is_result or is_listed or path == "value":
                return key
    is_all_quantities = key_counts.total() == len(values) > 1  # {"fft_ms": 120, "lu_ms": 30}
    return next(iter(key_counts)) if is_all_quantities else None


def _has_unit(path: str, values: dict[str, Any]) -> bool:
    return path.endswith("value") and f"{path.removesuffix('value')}unit" in values


@lru_cache(maxsize=1 << 14)
def _classify_path(path: str) -> tuple[str, bool, bool]:
    """Return the last key of `path`, whether it names a result, and whether it names a time or a score."""
    *parents, key = [part for part in path.split(KEY_SEPARATOR) if not part.isdigit()] or [""]
    is_result_key = _find_result_key(path) is not None
    is_quantity = is_result_key or (len(key) < 40 and _TIME_OR_SCORE_KEY.fullmatch(key) is not None)
    is_result = bool(is_result_key and _STATISTIC_KEY.search(key)) or any(
        map(_RESULT_PARENT.fullmatch, parents)
    )
    is_limit = (is_result or is_quantity) and CONFIGURED_WORD.search(path) is not None
    return key, is_result and not is_limit, is_quantity and not is_limit


@lru_cache(maxsize=1 << 14)
def _find_result_key(path: str) -> str | None:
    key = next((part for part in reversed(path.split(KEY_SEPARATOR)) if not part.isdigit()), "")
    is_result = (len(key) < 40 and _RESULT_KEY.fullmatch(key)) or _NESTED_RESULT_KEY.search(path[-40:])
    return key if is_result else None


def _is_measured(text: str) -> bool:
    """Return whether `text` is a number that is neither round, like a configured limit, nor a Unix time."""
    match = _NUMBER.fullmatch(text)
    if not match:
        return False
    significant_digits = "".join(match.groups("")).replace(".", "").strip("0")
    return len(significant_digits) >= (3 if match[2] else 4)


def _is_comment(line: str) -> bool:
    is_unset = line.startswith("declare -") and "=" not in line
    return not line or line == "---" or is_unset or (line[0] in "#;" and not line.startswith("#include"))


def _is_message(pair: re.Match[str]) -> bool:
    is_sentence = pair["value"].count(" ") > 3 and pair["value"].endswith((".", "?", "!"))
    return bool(pair["colon"]) and (is_sentence or pair["key"].lower() in _LOG_LEVELS)


def _parse_toml(text: str) -> dict[str, Any] | None:
    """Parse `text` as TOML if it has tables or arrays. Return None otherwise, or if it is invalid."""
    if not re.search(r"^\[|= *[\[{]", text, re.MULTILINE):
        return None

    try:
        return dict(_convert_scalars_to_text(tomllib.loads(text, parse_float=str)))
    except ValueError, RecursionError:
        return None


def _convert_scalars_to_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_scalars_to_text(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_convert_scalars_to_text, value))
    return value if isinstance(value, int) else str(value)


def _parse_pairs(source: Source, notices: list[Notice]) -> list[_Pair]:
    pairs: list[_Pair] = []
    section: tuple[str, ...] = ()
    parents: list[tuple[int, str]] = []  # (indent, key) of the enclosing keys and list items
    item_counts: Counter[tuple[str, ...]] = Counter()
    for number, block, indent, text in _iterate_statements(source.text):
        if match := _SECTION.fullmatch(text):
            section, parents = _split_key(match[1].strip()), []
            continue
        is_item = text.startswith("- ")
        while parents and parents[-1][0] >= indent + is_item:
            parents.pop()
        if is_item:
            parent_path = (*section, *(key for _, key in parents))
            parents.append((indent + 1, str(item_counts[parent_path])))
            item_counts[parent_path] += 1
            text, indent = text[2:], indent + 2
        if len(parents) > MAX_NESTING:
            raise source.create_nesting_error(number)
        path = (*section, *(key for _, key in parents))
        if pair := _PAIR.fullmatch(text):
            pairs.append(_Pair((*path, *_split_key(pair["key"])), _unquote_value(pair["value"]), block))
            parents += [(indent, pair["key"])] if pair["colon"] and not pair["value"] else []
        elif is_item:
            pairs.append(_Pair(path, _unquote_value(text), block))
        elif pairs and indent:
            pairs[-1] = pairs[-1]._replace(value=f"{pairs[-1].value} {text}".strip()[:_MAX_VALUE_LENGTH])
        else:
            notices.append(Notice(source.name, "this line is not a key and a value", number, "skipped"))
    parent_paths = {pair.path[:depth] for pair in pairs for depth in range(len(pair.path))}
    return [pair for pair in pairs if pair.value or pair.path not in parent_paths]


def _iterate_statements(text: str) -> Iterator[tuple[int, int, int, str]]:
    """Yield the line number, block index, indent and text of each line that is not blank or a comment.

    A multi-line value, such as a shell function or a TOML array, is joined into one statement.
    """
    lines = enumerate(text.replace("\0", "\n").split("\n"), 1)
    block = 0
    for number, line in lines:
        parts = [line.strip()]
        if _is_comment(parts[0]):
            block += not parts[0]
            continue
        for _, continuation in lines if (terminator := _get_terminator(parts[0])) else ():
            parts.append(continuation.strip())
            if re.search(terminator, continuation):
                break
        yield number, block, len(line) - len(line.lstrip()), " ".join(parts)


def _get_terminator(line: str) -> str:
    """Return a pattern for the last line of a multi-line value that starts on `line`, or ""."""
    if line.startswith("BASH_FUNC_") and not line.endswith("}"):
        return r"^\}"
    if "-----BEGIN " in line and "-----END " not in line:
        return "-----END "
    if "=" in line and line.endswith("["):
        return r"^\s*\]\s*$"
    return '"""' if "=" in line and line.count('"""') == 1 else ""


def _split_key(key: str) -> tuple[str, ...]:
    """Split `key` at dots as TOML does, so that paths do not depend on the file being valid TOML."""
    return tuple(key.split(".")) if re.fullmatch(r"[\w-]+(?:\.[\w-]+){1,20}", key) else (key.strip('"'),)


def _unquote_value(text: str) -> str:
    """Strip quotes, and a comment that follows a closing quote, a number or a boolean."""
    match = re.fullmatch(r"""(?:"([^"]*)"|'([^']*)'|([-+.\d]+|true|false))(?:\s+#.*)?""", text)
    return "".join(match.groups("")) if match else text


def _index_duplicates(pairs: list[_Pair]) -> Iterator[tuple[str, str]]:
    """Yield keys and values, indexing repeated keys and blocks with the same first key (/proc/cpuinfo)."""
    first_by_block = {pair.block: pair.path for pair in reversed(pairs)}
    record_blocks = [block for block in sorted(first_by_block) if first_by_block[block] == pairs[0].path]
    record_prefixes = {
        block: (str(number),) for number, block in enumerate(record_blocks) if len(record_blocks) > 1
    }
    paths = [(*record_prefixes.get(pair.block, ()), *pair.path) for pair in pairs]
    counts, seen = Counter(paths), Counter[tuple[str, ...]]()
    for path, pair in zip(paths, pairs, strict=True):
        yield KEY_SEPARATOR.join([*path, str(seen[path])] if counts[path] > 1 else path), pair.value
        seen[path] += 1
