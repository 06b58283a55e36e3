"""Parse the source position that some profilers append to the name of a stack frame."""

import polars as pl

_EXTENSION = r"\.(?:c|cc|cpp|cxx|h|hh|hpp|S|f90|rs|go|java|kt|scala|[cm]?js|ts|php|pl|pyx?|rb|lua|jl)"
_LINE = r"(?<line>-?[0-9]{1,9})"
# flamegraph.pl's annotations, such as _[k] for the kernel and _[j] for JIT code.
_ANNOTATION = r"(?<annotation>(?:_\[[a-z0-9]\])?)"

# Tried in order. Each has the groups function, file and line.
_PATTERNS = (
    rf"(?<function>.+?) ?\((?<file>(?:[^()]|\([^()]*\))+):{_LINE}\)",  # py-spy, Java stack traces
    rf"(?<function>.+?) (?:-|at) (?<file>.+):{_LINE}",  # rbspy, gdb
    rf"(?<file>.+{_EXTENSION}):{_LINE} - (?<function>.+)",  # Pyroscope
    rf"(?<function>.*[^:]):(?<file>[^:\s]+{_EXTENSION}):{_LINE}",  # stackcollapse-perf.pl --srcline
    rf"(?<file>(?:[A-Za-z]:)?[^:]+):(?<function>[^\W\d][\w.<>]*|<[\w.<> ]+):{_LINE}",  # Python, Austin
    rf"(?<function>[\w$./]*[A-Z][\w$]*\.[\w$<>]+)(?<file>):{_LINE}",  # async-profiler --lines
)


def parse_source_frames(frames: pl.Series) -> pl.DataFrame:
    """Return the `symbol`, `file` and sampled `line` of each of `frames`.

    `symbol` is "function (file)", which is equal for all lines of one function. A frame without a
    sampled line is its own symbol, with a null `file` and `line`.
    """
    frame, function, file = pl.col("frame"), pl.col("function"), pl.col("file")
    rows = frames.to_frame("frame").with_row_index()
    remaining = rows.filter(frame.str.contains(":-?[0-9]"))
    if remaining.is_empty():
        return rows.select(symbol=frame, file=pl.lit(None, pl.String), line=pl.lit(None, pl.Int32))
    matches = []
    for pattern in _PATTERNS:
        groups = remaining.with_columns(frame.str.extract_groups(f"^{pattern}{_ANNOTATION}$").struct.unnest())
        # V8's file:line:column is the position of a definition, and identifies an anonymous function.
        is_definition = file.str.contains(":[0-9]+$")
        is_file_only = (file == "") & function.str.contains(f"{_EXTENSION}$")
        is_match = groups.select((~is_definition & ~is_file_only).fill_null(False)).to_series()
        matches.append(groups.filter(is_match).select("index", "function", "file", "line", "annotation"))
        remaining = remaining.filter(~is_match)
    name = pl.when(file == "").then(function).otherwise(pl.format("{} ({})", function, file))
    return rows.join(pl.concat(matches), on="index", how="left", maintain_order="left").select(
        symbol=pl.coalesce(name + pl.col("annotation"), frame),
        file=file.replace("", None),
        line=pl.col("line").cast(pl.Int32),
    )
