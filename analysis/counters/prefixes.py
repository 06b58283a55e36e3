"""The common prefix of run or benchmark names, which views display once."""

import re
from collections.abc import Sequence

from perfdive.analysis.formatting import find_common_prefix

_MIN_PREFIX_LENGTH = 4
_MAX_UNABBREVIATED_LENGTH = 30
_SEPARATORS = "/-_. ,"
_PARAMETER_CODE = re.compile(r"(?:[A-Za-z]\d+){2,}")  # v4w256


def find_run_prefix(runs: Sequence[str]) -> str:
    """Return the longest prefix whose removal leaves no bare number or partial word."""
    prefix = find_common_prefix(runs) if len(runs) > 1 else ""
    for length in range(len(prefix), _MIN_PREFIX_LENGTH - 1, -1):
        suffixes = [run[length:] for run in runs]
        is_boundary = prefix[length - 1] in _SEPARATORS and not prefix[:length].endswith((" -", " --"))
        is_boundary &= prefix[length - 1] != "." or not set(prefix[length:]) & set(
            _SEPARATORS
        )  # as in ./run.sh 8
        is_boundary &= prefix[length - 1] == " " or " " not in prefix[length:]  # as in -e cpu-cycles ./app
        if is_boundary and all(suffix.lstrip("-")[:1].isalpha() for suffix in suffixes):
            return prefix[:length]
        if prefix[length - 1].isalpha() and all(map(_PARAMETER_CODE.fullmatch, suffixes)):
            return prefix[:length]
    return ""


def find_benchmark_prefix(benchmarks: Sequence[str]) -> str:
    """Return the common prefix of long names, such as a Java package."""
    return (
        find_run_prefix(benchmarks)
        if max(map(len, benchmarks), default=0) > _MAX_UNABBREVIATED_LENGTH
        else ""
    )
