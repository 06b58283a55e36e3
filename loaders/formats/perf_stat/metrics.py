"""The units of counters, and the names and units of the metrics in perf's comments."""

import re
from functools import lru_cache
from typing import NamedTuple

from perfdive.loaders.formats.parsing.units import normalize_unit

CORE_GROUP_SUFFIX = "(cpu_core)"
# Printed as words, and in CSV without their percent sign.
SHARE_NAMES_PATTERN = (
    "retiring|bad speculation|frontend bound|backend bound|heavy operations|light operations|"
    "branch mispredict|machine clears|fetch latency|fetch bandwidth|memory bound|[Cc]ore bound|"
    "transactional cycles|aborted cycles"
)
# perf rounds these to one or two digits, so analysis recomputes them from the counters.
_RECOMPUTED_PATTERN = (
    r"GHz|IPC|CPI|CPUs(?:_utilized)?|insn_per_cycle|(?:cs|migrations|page_faults)_per_second|"
    r"(?:branch|cycles)_frequency|(?:front|back)end_cycles_idle|stalled_cycles_per_instruction"
)
# Recent versions print only one operand of each of these. They load under the names of the derived
# metrics, which replace them where both operands are counted.
_MISS_RATE_NAMES = {
    f"{name.lower()}_miss_rate": f"{name} miss rate"
    for name in ("branch", "L1d", "L1i", "LLC", "dTLB", "iTLB")
}
_CLOCK_PATTERN = r"(?:task|cpu)-clock(?:-msecs)?(?::\w+)?|(?:duration|user|system)_time(?::\w+)?"


class MetricDefinition(NamedTuple):
    name: str
    unit: str | None
    factor: float


@lru_cache(maxsize=1024)
def get_counter_unit(event: str, unit: str | None, resolution: float | None) -> tuple[str, float]:
    """Return the unit and factor. A clock without a unit is in ms if it has a fraction, otherwise in ns."""
    if unit:
        return normalize_unit(unit)
    has_fraction = resolution is not None and resolution < 1
    return normalize_unit("ms" if has_fraction else "ns") if is_clock(event) else ("", 1.0)


def is_clock(event: str) -> bool:
    return bool(re.fullmatch(_CLOCK_PATTERN, event))


@lru_cache(maxsize=1024)
def parse_comment_metric(comment: str, parent: str) -> MetricDefinition | None:
    """Return the metric in `comment`, or None if analysis recomputes it. `parent` is its event or group."""
    name_pattern = rf"(?:% )?(?:{SHARE_NAMES_PATTERN}|[A-Za-z][\w.]*)|\S+ (?=\w*[_A-Z])[\w.]+"
    if not _match_unit_and_name(comment) and not re.fullmatch(name_pattern, " ".join(comment.split())):
        return None
    metric = parse_metric_label(comment)
    if re.fullmatch(_RECOMPUTED_PATTERN, metric.name):
        return None
    pmu = re.search(r"\b(cpu_(?:core|atom|lowpower)|armv\d_\w+)[/)\]]", parent)
    if name := _MISS_RATE_NAMES.get(metric.name):
        return metric._replace(name=f"{name} ({pmu[1]})" if pmu else name)
    return MetricDefinition(f"{pmu[1]}/{metric.name}/", metric.unit, metric.factor) if pmu else metric


def _match_unit_and_name(label: str) -> re.Match[str] | None:
    """Two spaces end a unit, which may have several words. A paste may have collapsed them to one."""
    return re.fullmatch(r"(percent of \w++(?= )|\S++(?: \S++)*+(?=  )) ++([A-Za-z][\w.]*+)", label.strip())


def parse_metric_label(label: str) -> MetricDefinition:
    """Parse `label`: a phrase, or a name that may follow its unit."""
    if match := _match_unit_and_name(label):
        return MetricDefinition(
            match[2], *normalize_unit("%" if match[1].startswith(("%", "percent")) else match[1])
        )
    words = " ".join(label.split())
    phrase = words.removeprefix("% ")
    if phrase != words or re.fullmatch(rf"{SHARE_NAMES_PATTERN}|.*of all .*|.* cycles idle", phrase):
        return MetricDefinition(phrase, "%", 1.0)
    unit, _, name = words.partition(" ")
    if " " in name or name in ("", "utilized"):
        return MetricDefinition(words, None, 1.0)
    return MetricDefinition(name, *normalize_unit(unit))
