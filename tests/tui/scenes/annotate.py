from pathlib import Path

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.loaders.export import export
from perfdive.model import LINE_COSTS, SYMBOL_NODES, Dataset, SymbolTable
from tests.tui.scenes import Scene

SOURCE = """\
static inline int wrap_index(int x, int width) {
    %s
}

void filter_row(const uint8_t *src, float *dst, int width) {
    for (int x = 0; x < width; x++) {
        float sum = 0;
        for (int k = 0; k < TAPS; k++) {
            int i = wrap_index(x + k, width);
            sum += weights[k] * src[i];
        }
        dst[x] = sum;
    }
}
"""
# Synthetic: the text above the function, the body of `wrap_index`, and the samples of each line of SOURCE.
RUNS = {
    "before": ("", "return x < width ? x : x - width;", {2: 610, 6: 92, 8: 745, 9: 301, 10: 3480, 12: 188}),
    "after": (
        "#include <stdint.h>\n\n",
        "return x % width;",
        {2: 4390, 6: 88, 8: 760, 9: 295, 10: 3515, 12: 179},
    ),
}
PERIOD_NS = 250_000


def write_profile():
    tables = []
    for run, (preamble, statement, counts) in RUNS.items():
        file = Path(run, "scale.c")
        file.parent.mkdir(exist_ok=True)
        file.write_text(preamble + SOURCE % statement)
        rows = [
            {"node": 0, "file": str(file), "line": line + preamble.count("\n"), "samples": count}
            | {"cost": count * PERIOD_NS, "inlined": "wrap_index" if line == 2 else None}
            for line, count in counts.items()
        ]
        symbols = [
            {"level": "symbol", "binary": "thumbd", "symbol": name} for name in ("filter_row", "decode")
        ]
        samples = pl.Series([sum(counts.values()), 3100], dtype=pl.Float64)
        tables.append(
            SymbolTable(
                cast_to_schema(symbols, SYMBOL_NODES),
                pl.DataFrame({"cost": samples * PERIOD_NS, "samples": samples}),
                run=run,
                event="cpu",
                unit="ns",
                line_costs=cast_to_schema(rows, LINE_COSTS),
            )
        )
    export(Dataset(runs=tuple(RUNS), symbol_tables=tuple(tables)), "lines.parquet", overwrite=True)


TITLE, ORDER = "Annotate", 34
SCENES = [
    Scene(
        "annotate",
        "The line that regressed, in an inlined function",
        "lines.parquet",
        "a",
        write_inputs=write_profile,
    ),
    Scene(
        "annotate-wide", "Both runs side by side", "lines.parquet", "a", "140x30", write_inputs=write_profile
    ),
]
