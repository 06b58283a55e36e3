"""Formatting of numbers and lists for display: three or four digits, with a scaled unit."""

import math
from collections.abc import Sequence

Scale = tuple[float, str]  # what to divide by, and the suffix

_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_FRACTION_PREFIXES = ((1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))
_MIN_SCALED_VALUE = 1e5  # 19980 is as short as 19.98k, and exact


def select_scale(value: float, unit: str | None) -> Scale:
    """Return the scale for `value`. Passing it to `format_quantity` gives a whole row one scale."""
    magnitude = abs(value) * 1.00005  # what would round up to 1000 takes the next prefix
    if unit in ("s", "J") and 0 < magnitude < 1:
        factor, prefix = next(
            (step for step in _FRACTION_PREFIXES if magnitude >= step[0]), _FRACTION_PREFIXES[-1]
        )
        return factor, f" {prefix}{unit}"
    if unit == "%":
        return 1.0, "%"
    if unit == "s":
        return 1.0, " s"
    has_si_prefix = unit in ("B", "B/s", "J", "Hz")
    is_scaled = magnitude >= (1e4 if has_si_prefix else _MIN_SCALED_VALUE)
    factor, prefix = next(step for step in _PREFIXES if magnitude >= step[0]) if is_scaled else (1.0, "")
    if has_si_prefix:
        return factor, f" {prefix}{unit}"
    return factor, f"{prefix} {unit}" if unit else prefix


def format_quantity(value: float | None, unit: str | None = "", scale: Scale | None = None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    if unit == "ns" and scale is None:
        return format_quantity(value / 1e9, "s")
    factor, suffix = scale or select_scale(value, unit)
    scaled = value / factor
    if scaled == int(scaled) and factor == 1 and unit != "s":
        return f"{int(scaled)}{suffix}"
    return f"{format_number(scaled)}{suffix}"


def format_number(value: float) -> str:
    magnitude = abs(value)
    if magnitude == 0:
        return "0"
    if magnitude < 1e-4 or magnitude >= 1e9:
        return f"{value:.2e}"
    if magnitude < 0.1:
        return f"{value:.3g}"
    precision = sum(magnitude < limit for limit in (999.95, 99.995, 9.9995))
    return f"{value:.{precision}f}"


def format_change(change: float | None) -> str:
    """Return "+15.8%" or "+122%", and from a factor of ten a ratio such as "12.5x"."""
    if change is None:
        return ""
    if change >= 9:
        return format_ratio(change + 1)
    text = f"{change:+.{0 if abs(change) >= 0.9995 else 1}%}"
    return "0.0%" if text[1:] == "0.0%" else text


def format_ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 100 else 0}f}x" if ratio < 1e6 else f"{ratio:.0e}x"


def format_percent(fraction: float) -> str:
    """Return the magnitude of `fraction` as "46%" or "3.2%"."""
    return f"{abs(fraction):.{0 if 0.1 <= abs(fraction) < 0.99 or abs(fraction) >= 1 else 1}%}"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_list(names: Sequence[str], max_count: int = 3) -> str:
    """Return "a, b and c", or beyond `max_count` names "a, b, c and 4 more"."""
    parts = (
        [*names[:max_count], f"{len(names) - max_count:,} more"] if len(names) > max_count else list(names)
    )
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def find_common_prefix(names: Sequence[str]) -> str:
    """Return the longest string with which each of `names` starts."""
    first, last = min(names, default=""), max(names, default="")
    return next((first[:index] for index, char in enumerate(first) if char != last[index]), first)
