"""The output of `go test -bench`, with or without `-json`, including its failures."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby

from perfdive.loaders.formats.parsing import harness
from perfdive.loaders.formats.parsing.harness import MeasurementRow, Sample
from perfdive.loaders.formats.parsing.harness_captions import (
    PROSE_RANK,
    Captions,
    CaptionTracker,
    Occurrence,
    label_runs,
)
from perfdive.loaders.formats.parsing.harness_names import qualify_names
from perfdive.loaders.formats.parsing.source import DIGITS_TO_ZERO, Source, SourcePrefix
from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.model import HIGHER_IS_BETTER, LOWER_IS_BETTER, UNNAMED, Dataset, Notice

_NUMBER = r"[-+]?(?:\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?|NaN|Inf)"
_UNIT = r"(?:[\d.]++(?=\S)|[^\s\d])\S*+"  # may start with digits, as in 99th-ms
_VALUES = rf"\d++(?:[ \t]++{_NUMBER}[ \t]++(?!{_NUMBER}(?!\S)){_UNIT})++[ \t]*+$"
_VALUES_AFTER_OUTPUT = rf"\d\t *+{_NUMBER} ns/op"  # the program's output had no newline
_NAME = r"Benchmark(?![a-z])(\S*+)"
_PACKAGE_TRAILER = r"(ok|FAIL)\s++(\S++)(?:\s++(?:[\d.]++s|\(cached\)|\[[a-z ]++\])(?:\s.*)?)?$"
_HARNESS_OUTPUT = r"PASS$|FAIL$|exit status|=== |--- [A-Z]+:|\? |go: |coverage:|# [\w.-]+/"
_REVISION_LABEL = r"(?i)#+ .*|\W*(?:before|after|old|new)\W*"  # ends a pasted package that has no trailer
_DIRECTIONS = {
    **dict.fromkeys(("ns/op", "sec/op", "B/op", "allocs/op"), LOWER_IS_BETTER),
    **dict.fromkeys(("MB/s", "B/s"), HIGHER_IS_BETTER),
}
_DECLARED_DIRECTIONS = {"higher": HIGHER_IS_BETTER, "lower": LOWER_IS_BETTER}
_MAX_CONFIGURATION_KEYS = 100  # further keys are a program's log, and each would copy the dictionary
_VOLATILE_KEYS = ("date", "time", "timestamp", "runstamp", "seed")
_STANDARD_KEYS = ("goos", "goarch", "pkg", "cpu")


@dataclass(slots=True)
class _Result:
    name: str
    configuration: dict[str, str]  # shared by all results until a line changes it
    captions: Captions
    values: dict[str, float]  # by unit
    failure: str | None = None
    package: str = ""
    execution: int = 0  # the number of package trailers and `goos:` lines before it


@dataclass
class _Log:
    results: list[_Result] = field(default_factory=list)
    configuration: dict[str, str] = field(default_factory=dict)
    captions: CaptionTracker = field(default_factory=lambda: CaptionTracker(_HARNESS_OUTPUT))
    unit_metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # from `Unit` lines
    notices: list[Notice] = field(default_factory=list)
    pending: tuple[str, int] | None = None  # the name and line of a benchmark that has no values yet
    package_start: int = 0  # the index of the current package's first result
    execution: int = 0
    is_in_package: bool = False  # between `goos:` and the trailer, other text is the program's output
    keys_since_name: set[str] = field(default_factory=set)
    printed_keys: set[str] = field(default_factory=set)  # printed by a benchmark while it ran

    def add_result(self, name: str, values: dict[str, float], failure: str | None = None) -> None:
        captions = self.captions.get_captions()
        self.results.append(
            _Result(name, self.configuration, captions, values, failure, execution=self.execution)
        )
        self.pending = None


def sniff(prefix: SourcePrefix) -> bool:
    if prefix.text.startswith("goos: ") or _is_json(prefix.text):
        return "Benchmark" in prefix.text or len(prefix.lines) < 6  # otherwise it is benchstat's table
    text = prefix.text + harness.get_marker_context(prefix, " ns/op")
    result = rf"^[ \t]*+(?:{_NAME}[ \t]++{_VALUES}|--- FAIL: Benchmark)"
    result += (
        rf"|^{_NAME} *+\t.*\n(?:.*\n){{0,200}}? *+\d++\t *+{_NUMBER} ns/op"  # after the program's output
    )
    return "Benchmark" in text and bool(re.search(result, text, re.MULTILINE))


def load(source: Source) -> Dataset:
    log = _parse_log(source)
    results = _normalize_failures(log.results)
    if not results:
        raise source.create_empty_error(log.notices, "contains no benchmark results")
    names = qualify_names(dict.fromkeys((result.package, result.name) for result in results), ".")
    volatile_keys = log.printed_keys.difference(_STANDARD_KEYS).union(_VOLATILE_KEYS)
    varying_keys = [key for key in _find_varying_keys(results) if key not in volatile_keys]
    labeled_results = zip(_label_by_captions(results, varying_keys), results, strict=True)
    configurations: dict[str, defaultdict[str, dict[str, None]]] = {}
    counts: Counter[tuple[str, str]] = Counter()
    samples: list[Sample] = []
    for (caption, configuration), group in groupby(
        labeled_results, lambda pair: (pair[0], pair[1].configuration)
    ):
        run = f"{caption} {' '.join(configuration.get(key, '-') for key in varying_keys)}".strip()
        values_by_key = configurations.setdefault(run, defaultdict(dict))
        for key, value in configuration.items():
            values_by_key[key][value] = None
        for _, result in group:
            name = names[result.package, result.name]
            primary = "ns/op" if result.failure or "ns/op" in result.values else next(iter(result.values))
            row = {"run": run, "benchmark": name, "repetition": counts[run, name], "metric": primary}
            counts[run, name] += 1
            if result.failure:
                row |= {"missing": "failed", "failure": result.failure}
            samples.append((row, result.values or {primary: None}))
    rows = harness.expand_samples(
        samples, lambda unit: _describe_metric(unit, log.unit_metadata), lambda unit: _get_unit(unit)[1]
    )
    settings = [
        {
            "run": run,
            "path": [key],
            "value": ", ".join(values),
            "role": "noise" if key in volatile_keys else "setting",
        }
        for run, values_by_key in configurations.items()
        for key, values in values_by_key.items()
    ]
    benchmark_ids = {qualified: ".".join(scoped_name) for scoped_name, qualified in names.items()}
    return harness.create_dataset(rows, settings, log.notices, configurations, benchmark_ids=benchmark_ids)


def _label_by_captions(results: list[_Result], varying_keys: list[str]) -> list[str]:
    """Prose is ignored, since `TestMain` may print anything between two packages."""
    executions = {(result.package, result.execution) for result in results}
    has_repeated_package = len(executions) > len({package for package, _ in executions})
    if not has_repeated_package and all(result.captions == results[0].captions for result in results):
        return [UNNAMED] * len(results)
    return label_runs(
        [
            Occurrence(
                (result.package, result.name, *map(result.configuration.get, varying_keys)),
                tuple(caption for caption in result.captions if caption[0] < PROSE_RANK),
                [result.values["ns/op"]] if "ns/op" in result.values else (),
                result.execution,
            )
            for result in results
        ]
    )


def _is_json(text: str) -> bool:
    return text.startswith(('{"Time":', '{"Action":')) and '"Action":' in text[:100]


def _iterate_lines(source: Source, log: _Log) -> Iterator[tuple[int, str, bool]]:
    """Yield each line's number, text and whether it has a newline. `-json` holds the text in fragments."""
    lines = source.text.split("\n")
    if not _is_json(source.text[:4096].lstrip()):
        yield from ((number, line, number < len(lines)) for number, line in enumerate(lines, 1))
        return
    fragment = ""
    for line_number, line in enumerate(lines, 1):
        try:
            output = json.loads(line).get("Output", "") if line.startswith("{") else ""
            *complete_lines, fragment = (fragment + output).split("\n")
        except ValueError, TypeError, RecursionError:
            log.notices.append(source.create_warning("this event is truncated or malformed", line_number))
            continue
        yield from ((line_number, text, True) for text in complete_lines)
    yield len(lines), fragment, False


def _parse_log(source: Source) -> _Log:
    log = _Log()
    name_pattern = re.compile(rf"[ \t]*+{_NAME}[ \t]*+")
    malformed_lines = []
    for line_number, line, is_terminated in _iterate_lines(source, log):
        name = name_pattern.match(line)
        rest = line[name.end() :] if name else line
        if name:
            # With -v, the name is printed alone first, and again with the values.
            if not log.pending or log.pending[0] not in (name[1], _strip_procs_suffix(name[1])):
                log.keys_since_name.clear()
            log.pending = name[1], line_number
        has_values = log.pending and _has_values(rest.encode(errors="replace").translate(DIGITS_TO_ZERO))
        if log.pending and not has_values and (match := re.search(_VALUES_AFTER_OUTPUT, rest)):
            rest = rest[match.start() :]
            has_values = _has_values(rest.encode(errors="replace"))
        if log.pending and has_values:
            words = rest.split()
            last_unit = words[-1]
            if is_terminated or last_unit in _DIRECTIONS or any(last_unit in r.values for r in log.results):
                log.add_result(
                    log.pending[0], {words[i + 1]: float(words[i]) for i in range(1, len(words), 2)}
                )
                log.printed_keys |= log.keys_since_name
        elif name and (re.match(r"\d+(?:\s+\d|\s*$)", rest) or re.search(r"\d ns/op", rest)):
            malformed_lines.append(line_number)
            log.pending = None
        elif not _parse_failure(log, rest) and not name:
            _parse_other_line(source, log, line, line_number)
    if log.pending and source.data.rstrip().count(b"\n") + 1 == log.pending[1]:
        malformed_lines.append(log.pending[1])
    if malformed_lines:
        log.notices.append(source.create_warning("this result is truncated or malformed", malformed_lines[0]))
    return log


@lru_cache(maxsize=1024)
def _has_values(shape: bytes) -> bool:
    """`shape` is the text after a name. Its digits may be replaced by 0, so that the result is cached."""
    return bool(re.match(rf"[ \t]*+{_VALUES}", shape.decode()))


def _parse_failure(log: _Log, line: str) -> bool:
    if "--- FAIL" in line and (failure := re.match(rf"\s*--- FAIL: {_NAME}", line)):
        pending_name = log.pending[0] if log.pending else ""
        is_pending = pending_name and _strip_procs_suffix(pending_name) == failure[1]
        log.add_result(pending_name if is_pending else failure[1], {}, "failed")
        return True
    is_crash = line.startswith(("panic: ", "fatal error: ", "signal: ", "*** Test killed"))
    if is_crash and log.pending:
        log.add_result(log.pending[0], {}, line.strip()[:200])
    return is_crash


def _parse_other_line(source: Source, log: _Log, line: str, line_number: int) -> None:
    trailer = re.match(_PACKAGE_TRAILER, line)
    # A benchmark may print `ok WORD`. Go's own trailer has a tab, or a duration in a paste.
    if trailer and ("\t" in line or len(line.split()) > 2):
        results = log.results[log.package_start :]
        for result in results:
            result.package = trailer[2]
        if trailer[1] == "FAIL" and not any(result.failure for result in results):
            cause = f"{trailer[2]} failed, so its benchmarks may be missing"
            log.notices.append(source.create_warning(cause, line_number))
        log.package_start, log.pending, log.is_in_package = len(log.results), None, False
        log.execution += 1
    elif line.startswith("Unit ") and len(words := line.split()) > 2:
        metadata = log.unit_metadata.setdefault(_get_unit_key(words[1]), {})
        metadata.update(word.partition("=")[::2] for word in words[2:])
    elif (setting := re.fullmatch(r"([a-z][^\sA-Z:]*+):(?:[ \t]++(.*))?", line)) and (
        setting[2] or setting[1] in log.configuration
    ):
        configuration = log.configuration | {setting[1]: (setting[2] or "").strip()}
        log.is_in_package |= setting[1] == "goos"
        log.execution += setting[1] == "goos"
        if len(configuration) <= _MAX_CONFIGURATION_KEYS:
            log.configuration = {key: value for key, value in configuration.items() if value}
            log.keys_since_name.add(setting[1])
    elif line == "PASS":
        log.is_in_package = False
    elif not log.pending and (not log.is_in_package or re.fullmatch(_REVISION_LABEL, line)):
        log.captions.add_line(line)


def _get_unit(unit: str) -> tuple[str, float]:
    """A custom unit may name what it measures before its time or size unit, as in `p99-ns`."""
    numerator, slash, denominator = unit.partition("/")
    suffix = numerator.rpartition("-")[2]
    if suffix != numerator and suffix not in ("min", "h", "s") and denominator in ("", "op"):
        base_unit, factor = normalize_unit(suffix + slash + denominator)
        if base_unit == "s" or (base_unit == "B" and factor != 1):
            return base_unit, factor
    return normalize_unit(unit)


def _get_unit_key(unit: str) -> str:
    """A `Unit` line for sec/op also applies to ns/op."""
    numerator, _, denominator = unit.partition("/")
    label = numerator.rpartition("-")[0]
    return f"{label} {_get_unit(unit)[0]} {denominator}"


def _strip_procs_suffix(name: str) -> str:
    return re.sub(r"-\d+$", "", name)


def _normalize_failures(results: list[_Result]) -> list[_Result]:
    """A failure in the first trial lacks the GOMAXPROCS suffix, and is reported for its parents too."""
    parents = {
        result.name[: slash.start()]
        for result in results
        if result.failure
        for slash in re.finditer("/", result.name)
    }
    has_failures = any(result.failure for result in results)
    measured = {result.name for result in results if result.values} if has_failures else ()
    suffixes = {name.removeprefix(_strip_procs_suffix(name)) for name in measured}
    suffix = suffixes.pop() if len(suffixes) == 1 else ""
    leaves = [result for result in results if not (result.failure and result.name in parents)]
    for result in leaves:
        result.package = result.configuration.get("pkg") or result.package
        if result.failure and not result.name.endswith(suffix):
            result.name += suffix
    return leaves


def _find_varying_keys(results: list[_Result]) -> list[str]:
    """Return the configuration keys that have several values for one benchmark. They identify runs."""
    first_configurations: dict[tuple[str, str], dict[str, str]] = {}
    keys: dict[str, None] = {}
    for result in results:
        first = first_configurations.setdefault((result.package, result.name), result.configuration)
        if first is not result.configuration:
            keys |= {
                key: None for key, value in result.configuration.items() if first.get(key, value) != value
            }
    return list(keys)


def _describe_metric(unit: str, unit_metadata: dict[str, dict[str, str]]) -> MeasurementRow:
    metadata = unit_metadata.get(_get_unit_key(unit), {})
    return {
        "unit": _get_unit(unit)[0],
        "direction": _DECLARED_DIRECTIONS.get(metadata.get("better", ""), _DIRECTIONS.get(unit)),
        "exact": metadata.get("assume") == "exact" or None,
    }
