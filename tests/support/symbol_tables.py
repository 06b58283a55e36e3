"""Synthetic symbol tables and TCWG files, for the tests of the Symbols pane."""

import polars as pl

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols.comparison import compare_symbols
from perfdive.frames import cast_to_schema
from perfdive.model import SYMBOL_NODES, SYMBOL_VALUES, Dataset, SymbolTable

OLD, NEW = "a" * 32, "b" * 32
HEADER = (
    "benchmark,symbol,rel_sample,sample_x,sample_y,size_x,size_y,num_vect_loops_x,num_vect_loops_y,"
    "symbol_md5sum_x,symbol_md5sum_y,status_x,status_y"
)
COMPARISON = f"""{HEADER}
1.steady,steady_base,100,5000,5010,9000,9000,-1,-1,{OLD},{OLD},-1,-1
1.steady,[.] spin,100,4000,4005,100,100,-1,-1,{OLD},{OLD},-1,-1
2.slower,libm.so.6,100,1000,1000,-1,-1,-1,-1,-1,-1,-1,-1
2.slower,[.] exp,100,900,900,-1,-1,-1,-1,-1,-1,-1,-1
2.slower,slower_base,122,9000,11000,20000,22000,7,4,{OLD},{NEW},-1,-1
2.slower,[.] _Z4blurPfi,160,3000,4800,400,1900,3,0,{OLD},{NEW},-1,-1
2.slower,[.] copy,90,4000,3600,200,200,1,1,{OLD},{OLD},-1,-1
3.broken,[unknown],n/a,-1,1,-1,-1,-1,-1,-1,-1,-1,-1
3.broken,[k] 0xc0001000,n/a,-1,1,-1,-1,-1,-1,-1,-1,-1,-1
3.broken,broken_base,900,10,90,500,500,-1,-1,-1,-1,failed-to-run,failed-to-run
"""


def create_symbol_table(run, rows, binary="app", benchmark="", **fields):
    nodes = [{"level": "symbol", "benchmark": benchmark, "binary": binary, **row} for row in rows]
    rows = cast_to_schema(nodes, pl.Schema({**SYMBOL_NODES, **SYMBOL_VALUES}))
    values = [column for column in rows.drop(SYMBOL_NODES.names()) if column.count()]
    return SymbolTable(rows.select(SYMBOL_NODES.names()), pl.DataFrame(values), run, **fields)


def create_profile(run, costs, event="cycles", period=None, **fields):
    """`costs` are keyed by "symbol" or "binary`symbol". They are sample counts, scaled by `period`."""
    rows = []
    for name, cost in costs.items():
        binary, _, symbol = name.rpartition("`")
        row = {"symbol": symbol, "cost": cost * (period or 1), "samples": cost}
        rows.append(row | ({"binary": binary} if binary else {}))
    return create_symbol_table(
        run, rows, **{"event": event, "unit": event if period else "samples", **fields}
    )


def create_binary(run, symbols, padding=0, **fields):
    """Each of `symbols` is (name, size, md5) or (name, size, md5, origin)."""
    rows = [dict(zip(("symbol", "size", "md5", "origin"), symbol, strict=False)) for symbol in symbols]
    total = {"level": "binary", "size": sum(row["size"] for row in rows) + padding}
    return create_symbol_table(run, [total, *rows], **{"complete": True, "hash_source": "test", **fields})


def create_dataset(*listings):
    return Dataset(runs=tuple(dict.fromkeys(table.run for table in listings)), symbol_tables=listings)


def get_nodes(data, level="symbol", **options):
    """Return the compared nodes of `level` as dictionaries."""
    comparison = compare_symbols(Session(data), ComparisonOptions(**options))
    all_nodes = (comparison.get_node(node) for node in range(comparison.frame.height))
    return [node for node in all_nodes if node["level"] == level]


def get_fields_by_name(data, *fields, level="symbol", **options):
    rows = get_nodes(data, level, **options)
    values_by_name = {row["name"]: tuple(row[field] for field in fields) for row in rows}
    assert len(values_by_name) == len(rows)
    return values_by_name
