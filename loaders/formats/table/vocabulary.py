"""Keyword sets and patterns that classify a table's headers and cells."""

import re
from functools import lru_cache


def build_keywords(text: str) -> frozenset[str]:
    return frozenset(word.replace("_", " ") for word in text.split())


# Whole headers.
METRIC_HEADERS = build_keywords(
    "counter counters metric metrics event events measure measurement stat statistic quantity variable "
    "event_name metric_name counter_name perf_counter perf_event"
)
VALUE_HEADERS = build_keywords("value values val count result reading counter_value metric_value")
UNIT_HEADERS = build_keywords("unit units time_unit measurement_unit")
BENCHMARK_HEADERS = build_keywords(
    "benchmark benchmarks bench test tests testcase test_case case workload scenario benchmark_name "
    "bench_name test_name suite"
)
# Different values of these are different work. Different programs may be alternatives for the same work.
TASK_HEADERS = build_keywords("query operation op task dataset input file endpoint")
WORK_HEADERS = TASK_HEADERS | build_keywords("program app application function")
# Benchmarks if another column names runs.
SUBJECT_HEADERS = WORK_HEADERS | build_keywords("name kernel method")
RUN_HEADERS = build_keywords(
    "run build version variant revision commit label branch run_name run_id experiment"
)
CONFIGURATION_HEADERS = build_keywords(
    "config configuration impl implementation compiler flags command algorithm algo mode library "
    "backend engine machine platform device language framework compressor codec allocator parser"
)
REPETITION_HEADERS = build_keywords(
    "iteration iterations iter iters repetition repetitions rep reps repeat repeats trial trials round "
    "rounds sample samples attempt replicate runs cnt seed index idx no unnamed_0 run_number run_no"
)
# Parameters if swept, else metadata.
ITERATION_COUNT_HEADERS = build_keywords("iterations iters repetitions reps repeats rounds samples")
METADATA_HEADERS = build_keywords("uuid pid")
NOTE_HEADERS = build_keywords("note notes comment comments remark remarks rank")
STATUS_HEADERS = build_keywords(
    "status state outcome result success successful succeeded passed ok valid correct verified "
    "verification validation correctness"
)
# Any value other than zero, false or empty is a failure.
EXIT_CODE_HEADERS = build_keywords(
    "exit exit_code exitcode exit_status returncode return_code retcode rc failed crashed timed_out "
    "error_code errno signal error_occurred"
)
# The same, but only in a text column: a numeric one is an error bar, a count or a limit.
ERROR_HEADERS = build_keywords(
    "error errors err exception failure timeout oom error_message error_msg failure_reason"
)

# Words within a label.
METRIC_WORDS = build_keywords(
    "time times duration elapsed latency runtime walltime wall clock seconds throughput bandwidth cycles "
    "cycle instructions insns ipc cpi branches misses miss mpki cache loads stores references faults "
    "switches migrations stalls stalled uops ops flops gflops mflops tflops mips fps qps rps tps iops "
    "score speedup efficiency memory mem rss maxrss heap allocs allocations allocated energy power "
    "utilized utilised utilization utilisation real user sys mean median avg average stddev p50 p90 p95 p99 "
    "accuracy ticks"
)
PARAMETER_WORDS = build_keywords(
    "threads thread nthreads procs nprocs np processes ranks nodes cores cpus gpus workers jobs clients "
    "connections concurrency batch tile unroll param parameter"
)
SIZE_WORDS = build_keywords(
    "size n m k length len width height depth dim elements items rows cols block level bytes"
)
# With these words, a size is a parameter.
INPUT_WORDS = build_keywords("input problem array matrix dataset buffer message payload")
TARGET_WORDS = build_keywords("target offered requested")  # as in "target_qps"
# In order of precedence: beside "old", "main" is the newer run.
BASELINE_PRECEDENCE = (
    build_keywords("baseline base ref reference control"),
    build_keywords("old before previous prev original orig unpatched stock vanilla"),
    build_keywords("main master trunk upstream"),
)
BASELINE_WORDS = frozenset().union(*BASELINE_PRECEDENCE)
CANDIDATE_WORDS = build_keywords(
    "new after patched patch optimized optimised pr candidate feature contender treatment proposed modified"
)
SIDE_WORDS = BASELINE_WORDS | CANDIDATE_WORDS | {"current", "head"}  # these two may be either side
TIME_WORDS = build_keywords("time times duration elapsed latency runtime walltime seconds")
THROUGHPUT_WORDS = build_keywords("throughput bandwidth fps qps rps tps iops flops gflops mflops tflops")
DELTA_WORDS = build_keywords(
    "change delta diff difference speedup ratio vs improvement relative gain slowdown δ"
)
CENTER_STATISTICS = {"mean": "mean", "avg": "mean", "average": "mean", "median": "median"}
SPREAD_STATISTICS = {
    **dict.fromkeys(("min", "minimum"), "min"),
    **dict.fromkeys(("max", "maximum"), "max"),
    **dict.fromkeys(("stderr", "sem"), "stderr"),
    **dict.fromkeys(("stddev", "stdev", "std", "sd"), "stddev"),
    **dict.fromkeys(("error", "err", "ci", "ci95", "cilow", "cihigh"), ""),
}

# Cells, in lower case.
MISSING_CELLS = frozenset({""}) | build_keywords(
    "- -- --- – — ? n/a na n.a. nan null none nil #n/a #div/0! tbd inf -inf skipped "
    "<not_counted> <not_supported> not_counted not_supported not_significant"
)
FAILURE_CELLS = build_keywords(
    "fail failed failure error crash crashed timeout timed_out oom dnf segfault killed aborted"
)
PLACEHOLDER_CELLS = MISSING_CELLS | FAILURE_CELLS
SUCCESS_CELLS = build_keywords(
    "ok okay pass passed success successful succeeded done complete completed finished true yes y valid "
    "correct verified good solved optimal sat unsat ✓ ✔ ✔️ ✅"
)

MARKUP_PATTERN = r"\*\*|`|</?(?:b|strong|em|i|code|sub)>|&#39;"
MARKUP = re.compile(MARKUP_PATTERN)
_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])|[^\W_]+")
BRACKETED_TEXT = re.compile(r"[(\[]([^()\[\]]{1,40})[)\]]")


def strip_markup(cell: str) -> str:
    return MARKUP.sub("", cell).strip()


@lru_cache(maxsize=4096)
def split_words(label: str) -> tuple[str, ...]:
    """Return the lowercase words of `label`, excluding bracketed text."""
    return tuple(word.lower() for word in _WORD.findall(BRACKETED_TEXT.sub(" ", label[:200])))


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    return " ".join(split_words(label))


def is_placeholder(cell: str) -> bool:
    return cell.lower() in PLACEHOLDER_CELLS
