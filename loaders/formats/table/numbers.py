"""Parse cells as numbers: decimal marks, thousands separators, units and spreads."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from perfdive.loaders.formats.table.grid import Grid
from perfdive.loaders.formats.table.quantities import NUMBER_PATTERN, Unit, parse_unit
from perfdive.model import InputError, Notice

_TEXT, _DIGITS = pl.col("text"), pl.col("digits")
_AMBIGUOUS_DIGITS = r"^[1-9]\d{0,2}[.,]\d{3}$"
_DECIMAL_POINT_DIGITS = r"^(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?$"
_DECIMAL_COMMA_DIGITS = r"^(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?$"
_GROUPING = r"[ '’_\u00a0\u202f\u2009]"


def parse_numbers(grid: Grid, cells: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """Parse `text` into the columns `value`, `resolution`, `cell_unit`, `cell_factor` and `spread`.

    `value` is unscaled, and null where `text` is not a number.
    """
    plain = _TEXT.cast(pl.Float64, strict=False)
    decimals = _TEXT.str.len_bytes() - _TEXT.str.find(".", literal=True) - 1
    resolution = pl.when(_TEXT != "").then(0.1 ** decimals.fill_null(0).cast(pl.Float64))
    cells = cells.with_columns(value=plain, resolution=resolution)
    # A cast parses most cells. Each distinct remaining text is parsed once, by regex.
    needs_parsing = ~pl.col("value").is_finite().fill_null(False) | _TEXT.str.contains("[eE]")
    row, texts = cells.select(pl.col("row", "text").filter(needs_parsing & (_TEXT != "")))
    may_be_ambiguous = grid.separator == ";" or (
        grid.separator
        and grid.decide(pl.DataFrame([grid.sources[row], texts]), _TEXT.str.contains(r"\d,\d|\.\d+\.").any())
    )
    if may_be_ambiguous:
        needs_parsing |= _TEXT.str.contains(".", literal=True)
        texts = cells.filter(needs_parsing)["text"]
    if texts.is_empty():
        null_columns = {"cell_unit": pl.String, "cell_factor": pl.Float64, "spread": pl.Float64}
        return pl.concat([cells, pl.DataFrame(schema=null_columns)], how="diagonal"), []
    parts = (
        texts.unique(maintain_order=True)
        .to_frame()
        .with_columns(_TEXT.str.extract_groups(NUMBER_PATTERN).alias("parts"))
    )
    parts = parts.unnest("parts").with_columns(pl.col("digits", "spread").str.replace_all(_GROUPING, ""))
    comma, notices = _detect_decimal_comma(grid, cells, parts) if may_be_ambiguous else (False, [])
    parsed = _compute_values(parts, comma)
    if notices:  # `analysis.counters.separators` tests whether the other reading fits better
        is_guessed = parts["digits"].str.contains(_AMBIGUOUS_DIGITS) & parts["exponent"].is_null()
        parsed = parsed.with_columns(resolution=pl.when(is_guessed).then(0.001).otherwise("resolution"))
    cells = cells.with_columns(needs_parsing=needs_parsing).join(
        parsed, on="text", how="left", maintain_order="left"
    )
    merged_columns = (
        pl.when("needs_parsing").then(f"{name}_right").otherwise(name).alias(name)
        for name in ("value", "resolution")
    )
    return cells.with_columns(merged_columns).drop(
        "needs_parsing", "value_right", "resolution_right"
    ), notices


def build_unit_columns(key: pl.Expr, units: Mapping[Any, Unit], prefix: str) -> list[pl.Expr]:
    """Return `{prefix}_unit` and `{prefix}_factor` for each `key`; null where `units` has no entry."""
    return [
        (
            key.replace_strict(
                {name: unit[part] for name, unit in units.items()}, default=None, return_dtype=dtype
            )
            if units
            else pl.lit(None, dtype)
        ).alias(f"{prefix}_{name}")
        for part, (name, dtype) in enumerate({"unit": pl.String, "factor": pl.Float64}.items())
    ]


def _detect_decimal_comma(grid: Grid, cells: pl.DataFrame, parts: pl.DataFrame) -> tuple[bool, list[Notice]]:
    """Return whether the comma in 1,234 is a decimal mark, based on the table's other numbers."""
    ambiguous = parts.filter(_DIGITS.str.contains(_AMBIGUOUS_DIGITS))
    if ambiguous.is_empty():
        return False, []
    grid.require_single_source()
    point, comma = _DIGITS.str.contains(_DECIMAL_POINT_DIGITS), _DIGITS.str.contains(_DECIMAL_COMMA_DIGITS)
    points, commas = parts.filter(point & ~comma)["text"], parts.filter(comma & ~point)["text"]
    if points.is_empty() != commas.is_empty():
        return points.is_empty(), []
    text, digits = ambiguous["text"][0], ambiguous["digits"][0]
    line = grid.lines[cells.filter(text=text)["row"][0]]
    integer, fraction = digits[:-4] + digits[-3:], f"{digits[:-4]}.{digits[-3:]}"
    if len(points):
        cause = f"{text} may be {integer} or {fraction}, since the table has both {points[0]} and {commas[0]}"
        raise InputError(grid.file, f"{cause}; write every number with the same decimal mark", line)
    decimal_comma = grid.separator == ";" and ambiguous["digits"].str.contains(",").any()
    assumed, alternative = (fraction, integer) if ("," in digits) == decimal_comma else (integer, fraction)
    replacement = f"{alternative}0" if "." in alternative else alternative
    cause = (
        f"{text} is read as {assumed}, and others likewise; if it means {alternative}, write {replacement}"
    )
    return decimal_comma, [Notice(grid.file, cause, line, "assumed")]


def _compute_values(parts: pl.DataFrame, decimal_comma: bool) -> pl.DataFrame:
    def normalize_digits(digits: pl.Expr) -> pl.Expr:
        point, comma = digits.str.contains(_DECIMAL_POINT_DIGITS), digits.str.contains(_DECIMAL_COMMA_DIGITS)
        with_decimal_point = digits.str.replace_all(".", "", literal=True).str.replace(",", ".")
        is_comma = comma if decimal_comma else comma & ~point
        return pl.when(is_comma).then(with_decimal_point).when(point).then(digits.str.replace_all(",", ""))

    def cast_to_float(column: str) -> pl.Expr:
        return pl.col(column).cast(pl.Float64, strict=False)

    suffixes = pl.concat([parts["suffix"], parts["spread_suffix"]]).drop_nulls().unique()
    units = {suffix: unit for suffix in ("s", *suffixes) if (unit := parse_unit(suffix))}

    has_minutes = pl.col("minutes").is_not_null()
    parts = parts.with_columns(
        normalize_digits(_DIGITS).alias("digits"),
        normalize_digits(pl.col("spread")).alias("spread"),
        # In "10 ± 2 ms" the unit applies to both numbers.
        suffix=pl.coalesce(
            "suffix", pl.when(has_minutes).then(pl.lit("s")), pl.col("spread_suffix").replace("%", None)
        ),
    ).with_columns(*build_unit_columns(pl.col("suffix"), units, "cell"))
    scientific = pl.concat_str(_DIGITS, pl.lit("e"), pl.col("exponent").fill_null("0")).cast(
        pl.Float64, strict=False
    )
    magnitude = (
        scientific + 60 * cast_to_float("minutes").fill_null(0) + 3600 * cast_to_float("hours").fill_null(0)
    )
    is_valid = magnitude.is_finite() & (pl.col("suffix").is_null() | pl.col("cell_factor").is_not_null())
    is_valid &= pl.when(has_minutes).then(pl.col("suffix") == "s").otherwise(pl.col("hours").is_null())
    decimals = _DIGITS.str.extract(r"\.(\d*)").str.len_bytes().fill_null(0)
    is_relative = (pl.col("spread_suffix") == "%") & pl.col("suffix").ne_missing("%")
    spread_scale = (
        build_unit_columns(pl.col("spread_suffix"), units, "spread")[1] / pl.col("cell_factor")
    ).fill_null(1)
    return parts.select(
        "text",
        "cell_unit",
        "cell_factor",
        value=pl.when(is_valid).then(
            pl.when(pl.col("sign").is_in(["-", "−"])).then(-magnitude).otherwise(magnitude)
        ),
        resolution=10.0 ** (cast_to_float("exponent").fill_null(0) - decimals),
        spread=cast_to_float("spread") * pl.when(is_relative).then(magnitude / 100).otherwise(spread_scale),
    )
