"""Conversion of unit spellings to base units."""

from functools import cache

_SECONDS = {
    1e-12: "ps",
    1e-9: "ns nsec nsecs nanos nanosecond nanoseconds",
    1e-6: "us µs μs usec usecs micros microsecond microseconds",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
}
_BYTES = {
    1.0: "B byte bytes",
    1e3: "kB KB kbyte kbytes kilobytes",
    1e6: "MB mbyte mbytes megabytes",
    1e9: "GB gbyte gbytes gigabytes",
    1e12: "TB",
    2.0**10: "KiB",
    2.0**20: "MiB",
    2.0**30: "GiB",
    2.0**40: "TiB",
}
_JOULES = {1e-6: "uJ µJ μJ", 1e-3: "mJ", 1.0: "J joule joules", 1e3: "kJ"}

_UNITS_BY_SPELLING = {
    spelling: (base, factor)
    for base, table in (("s", _SECONDS), ("B", _BYTES), ("J", _JOULES))
    for factor, spellings in table.items()
    for spelling in spellings.split()
}


@cache
def normalize_unit(unit: str) -> tuple[str, float]:
    """Return the base unit of `unit` and the conversion factor. An unknown unit is returned as is.

    "ns/op" is seconds, "MB/s" is B/s, "ops/ms" is ops/s and "Gflops/s" stays.
    """
    numerator, _, denominator = unit.strip().partition("/")
    # Case distinguishes "Mb" from "MB", but is insignificant in longer spellings.
    conversion = _UNITS_BY_SPELLING.get(numerator) or (
        _UNITS_BY_SPELLING.get(numerator.lower()) if len(numerator) > 2 else None
    )
    base, factor = conversion or (numerator, 1.0)
    if conversion and denominator in ("", "op", "iter"):
        return base, factor
    denominator_base, denominator_factor = _UNITS_BY_SPELLING.get(denominator, (denominator, 1.0))
    if denominator_base == "s":
        return f"{base}/s", factor / denominator_factor
    return unit.strip(), 1.0
