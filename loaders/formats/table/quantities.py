"""Recognize the numbers in a table's cells, and the units and kinds of quantity that its labels state."""

import re
from functools import lru_cache

from perfdive.loaders.formats.parsing.units import normalize_unit
from perfdive.loaders.formats.table.vocabulary import (
    BRACKETED_TEXT,
    CENTER_STATISTICS,
    METRIC_WORDS,
    SPREAD_STATISTICS,
    THROUGHPUT_WORDS,
    TIME_WORDS,
    build_keywords,
    normalize_label,
    split_words,
)

type Unit = tuple[str | None, float]  # the base unit, and the factor that converts to it

_DIGITS = r"(?:\d{1,3}(?:[ '’_\u00a0\u202f\u2009]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)*\.?|[.,]\d+)"
_SUFFIX = r"(?:[kKMG] )?[A-Za-zµμ%×][A-Za-zµμ/]*"
_MARKS = r"*†‡☀-➿🌀-🫶\ufe0f'_"
_ARROWS = "←-⇿▲▼"  # before a number, an arrow marks a delta
# Valid in both Python and Polars. A parenthesized suffix such as "(+3%)" may follow, and emphasis
# marks or quotes may surround the number.
NUMBER_PATTERN = (
    rf"^[{_MARKS}]{{0,3}}[~≈]? ?"
    rf"(?P<sign>[-+−]?)(?:(?P<hours>\d+)[h:])??(?:(?P<minutes>\d+)[m:] ?)?(?P<digits>{_DIGITS})"
    rf"(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?(?:\s|&nbsp;)?(?P<suffix>{_SUFFIX})?"
    rf"(?:\s*\(?(?:±|\+/?-)\s*(?P<spread>{_DIGITS})\s?(?P<spread_suffix>{_SUFFIX})?\)?)?"
    r"(?:\s*\([^()]*\)|: [\d.]+x (?:faster|slower))?"
    rf" ?[{_MARKS}{_ARROWS}]{{0,3}}$"
)
_NUMBER = re.compile(NUMBER_PATTERN)
_MAX_NUMBER_LENGTH = 100
_PER = re.compile(r"[ _]?/[ _]?|[ _]per[ _]", re.IGNORECASE)
_COUNT_PER_ITEM = re.compile(rf"(?:allocs?|allocations|cycles)(?:{_PER.pattern})\w+", re.IGNORECASE)
_MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "bn": 1e9}
_MULTIPLIERS |= {"thousands": 1e3, "million": 1e6, "millions": 1e6, "billion": 1e9, "billions": 1e9}
_RATE_UNITS = build_keywords(
    "fps qps rps tps iops bps kbps mbps gbps flops mflops gflops tflops mips hz khz mhz ghz"
)
# As in "time/ms".
_QUANTITIES = build_keywords("time duration latency runtime elapsed walltime delay size energy")
_COST_UNITS = build_keywords("j joule w watt wh kwh cycle clock clk $ usd dollar")
_COUNT_UNITS = build_keywords("count cycles instructions events ops")
# "read_mb_s" and "rows_s" are rates, "query_s" is a time, and "load_rows_s" may be either.
_RATE_NUMERATORS = build_keywords(
    "ops kops mops gops req reqs tok toks tokens msg msgs txns img imgs flop mflop gflop tflop "
    "bytes kb mb gb tb kib mib gib mbit gbit"
)
_ITEM_NOUNS = build_keywords(
    "requests queries items elements rows records lines messages events packets transactions samples "
    "images frames iters iterations"
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z\d]{2})(?=[A-Z])")
_UNITS_BY_LOWERCASE = {
    unit.lower(): unit for unit in build_keywords("s ms us µs ns B KB MB GB KiB MiB GiB J")
}


def is_number(cell: str) -> bool:
    return len(cell) < _MAX_NUMBER_LENGTH and (cell.replace(".", "", 1).isdecimal() or _match_number(cell))


@lru_cache(maxsize=4096)
def _match_number(cell: str) -> bool:
    match = _NUMBER.match(cell)
    return match is not None and (not match["suffix"] or parse_unit(match["suffix"]) is not None)


@lru_cache(maxsize=4096)
def is_metric_name(label: str) -> bool:
    """Return whether `label` names a metric. A bracketed unit is no evidence: "gcc (ms)" is a run."""
    has_keyword = any(word in METRIC_WORDS or re.fullmatch(r"metric\d+", word) for word in split_words(label))
    return has_keyword or (has_unit(label) and not BRACKETED_TEXT.search(label))


def is_throughput(label: str) -> bool:
    """Return whether `label` names a rate, by its unit or else by a keyword."""
    unit = find_unit(label)
    if unit and unit[0]:
        return unit[0].endswith("/s") or (
            unit[0].lower() in _RATE_UNITS and not unit[0].lower().endswith("hz")
        )
    return not THROUGHPUT_WORDS.isdisjoint(split_words(label))


def is_speed_metric(label: str) -> bool:
    """Return whether `label` names a time, a cycle count or a throughput."""
    unit, words = find_unit(label), {*split_words(label)}
    return bool(unit and unit[0] == "s") or bool(words & (TIME_WORDS | {"cycles"})) or is_throughput(label)


def has_unit(label: str) -> bool:
    """Return whether `label` states a unit other than percent."""
    return find_unit(label) not in (None, ("%", 1.0))


@lru_cache(maxsize=4096)
def parse_unit(text: str) -> Unit | None:
    """Return the unit that `text` spells, or None. A bare multiplier (the M of 1.2M) has no base unit."""
    multiplier, _, remainder = text.strip().partition(" ")
    scale = _MULTIPLIERS.get(multiplier) or _MULTIPLIERS.get(multiplier.lower())
    if scale and (unit := parse_unit(remainder)):
        return unit[0], unit[1] * scale
    spelling = re.sub(r"^([kKMG]i?B)ps$", r"\1/s", text.strip())
    numerator, _, denominator = _PER.sub("/", spelling).partition("/")
    if not denominator:
        if numerator in _MULTIPLIERS:
            return None, _MULTIPLIERS[numerator]
        if numerator in ("%", "x", "×", "W") or numerator.lower() in _RATE_UNITS:
            return numerator.replace("×", "x"), 1.0
        if numerator.lower() in _COUNT_UNITS:
            return "", 1.0
    # "Mb" differs from "MB", unless the header is entirely in one letter case.
    if numerator in (numerator.lower(), numerator.upper()):
        numerator = _UNITS_BY_LOWERCASE.get(numerator.lower(), numerator)
    # "MB/s per core", "MB/core/s" and "MB/s read" are all rates.
    for divisor in denominator.lower().split("/"):
        period = re.split(r"\W|_", divisor)[0]
        if normalize_unit(period)[0] == "s":
            return normalize_unit(f"{numerator}/{period}")
    base, factor = normalize_unit(numerator)
    if base == "B" and denominator.lower() in _COST_UNITS:  # bytes per joule is an efficiency, not a size
        return f"{numerator}/{denominator}", 1.0
    return (base, factor) if base in ("s", "B", "J") else None


def normalize_custom_unit(text: str) -> tuple[str, float]:
    """Return `normalize_unit` of a unit that a user chose: "ms/frame" and "ms per call" are also seconds."""
    unit, factor = (_PER.search(text) and parse_unit(text)) or (None, 1.0)
    return (unit, factor) if unit else normalize_unit(text)


def _parse_bracketed_unit(text: str) -> Unit | None:
    """Outside brackets, "allocs/op" is the name of a metric."""
    if _COUNT_PER_ITEM.fullmatch(text):
        return parse_unit(text) or (_PER.sub("/", text), 1.0)
    return parse_unit(text.removeprefix("in "))


@lru_cache(maxsize=4096)
def find_unit(label: str) -> Unit | None:
    """Return the unit in a label such as "time (ms)", "latency_us", "time/s", "ns per add" or "MB/s"."""
    for bracketed in BRACKETED_TEXT.findall(label):
        if not is_number(bracketed) and (unit := _parse_bracketed_unit(bracketed.split(",")[0])):
            return unit
    if "." in label:  # an event, such as idq.ms_uops or uops_issued.ms
        return None
    prefix, *denominator = _PER.split(
        _normalize_unit_suffix(BRACKETED_TEXT.sub("", label).strip()), maxsplit=1
    )
    *leading_words, last_word = re.split(r"[ _,]", prefix)
    if leading_words and is_number(leading_words[-1]) and prefix.endswith(f"{leading_words[-1]} {last_word}"):
        return None  # in "read 4 KB" and "latency at 100 req/s", the unit is that of a condition
    if denominator:
        divisor = re.split(r"[ _/]", denominator[0])[0]
        name = normalize_label(last_word)
        if name in _QUANTITIES:
            return parse_unit(divisor)
        if re.fullmatch(r"p\d+", name) or name in CENTER_STATISTICS | SPREAD_STATISTICS:
            # "mean/ms" is a time and "max/min" a ratio, but "mean/s" may be a time or a rate.
            return None if divisor.lower() in ("min", "s", "sec") else parse_unit(divisor)
        multiplier = [
            word for word in leading_words[-1:] if word in _MULTIPLIERS or word.lower().endswith("illion")
        ]
        return parse_unit(" ".join([*multiplier, f"{last_word}/{denominator[0]}"]))
    # A single letter is more often a name than a unit, and "min" more often a minimum.
    is_ambiguous = (
        last_word.lower() in ("min", "h", "b", "j", "x", "w", *_COUNT_UNITS) or last_word in _MULTIPLIERS
    )
    is_ambiguous |= last_word.endswith("%") and is_number(last_word)  # a percentile
    if is_ambiguous or prefix.lower() == "s":
        return None
    return parse_unit("%" if last_word.endswith("%") else last_word)


def _normalize_unit_suffix(label: str) -> str:
    """Convert "timeMs" to "time_ms" and "read_mb_s" to "read_mb/s". Return "" if the unit is ambiguous."""
    label_words = set(split_words(label))
    if label_words & METRIC_WORDS or label_words & SPREAD_STATISTICS.keys() or "per" in label_words:
        label = re.sub(r"[ _][MNU]s$", lambda unit: unit[0].lower(), _CAMEL_CASE_BOUNDARY.sub("_", label))
    *leading_words, period = re.split(r"[ _]", label)
    if not leading_words or period.lower() not in ("s", "sec", "second") or label_words & _QUANTITIES:
        return label
    numerator, follows_number = leading_words[-1].lower(), any(map(str.isdigit, leading_words[-2:-1]))
    is_rate = (numerator in _RATE_NUMERATORS and not follows_number) or (
        numerator in _ITEM_NOUNS and len(leading_words) == 1
    )
    if is_rate or label_words & {"throughput", "bandwidth"}:
        return f"{'_'.join(leading_words)}/{period}"
    return "" if numerator in _RATE_NUMERATORS | _ITEM_NOUNS else label


def strip_unit(label: str) -> str:
    stripped = BRACKETED_TEXT.sub(lambda match: "" if _parse_bracketed_unit(match[1]) else match[0], label)
    return stripped.strip() or label
