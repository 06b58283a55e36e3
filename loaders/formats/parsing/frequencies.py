"""Display formatting for clock frequencies in settings."""

import polars as pl


def format_frequency(value: pl.Expr, hertz: pl.Expr) -> pl.Expr:
    """Format `value`, in units of `hertz`, as "1.9 GHz". Non-numeric text and 0 (unknown) give null."""
    megahertz = value.cast(pl.Float64, strict=False) * hertz / 1e6
    is_gigahertz = megahertz >= 1000
    number = pl.when(is_gigahertz).then(megahertz / 1000).otherwise(megahertz).round_sig_figs(3)
    valid_number = pl.when(megahertz.is_finite() & (megahertz > 0)).then(number)
    unit = pl.when(is_gigahertz).then(pl.lit(" GHz")).otherwise(pl.lit(" MHz"))
    return valid_number.cast(pl.String).str.strip_suffix(".0") + unit
