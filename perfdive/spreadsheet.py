"""Escaping that keeps the cells of a CSV file as text in a spreadsheet and in a terminal."""

import polars as pl

# The reader of exports applies this table in reverse.
ESCAPES = {"\\": "\\\\", **{chr(code): f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}}
_FORMULA_START = r"^\s*[=+\-@']"


def escape_csv_formulas(table: pl.DataFrame, *, reversible: bool = False) -> pl.DataFrame:
    """Escape control characters, and prefix `'` to cells that a spreadsheet would evaluate.

    With `reversible`, backslashes and leading apostrophes are escaped too.
    """
    escapes = {char: escape for char, escape in ESCAPES.items() if reversible or char != "\\"}
    start = _FORMULA_START if reversible else _FORMULA_START.replace("'", "")
    lists = pl.selectors.list().cast(pl.List(pl.String)).list.join(" ")
    table = table.with_columns(lists, (pl.selectors.enum() | pl.selectors.categorical()).cast(pl.String))
    unsafe_columns = [
        c.name
        for c in table
        if c.dtype == pl.String and c.str.contains(rf"{start}|[\x00-\x1f\x7f-\x9f\\]").any()
    ]
    text = pl.col(unsafe_columns).str.replace_many(list(escapes), list(escapes.values()))
    return table.with_columns(pl.when(text.str.contains(start)).then("'" + text).otherwise(text).name.keep())
