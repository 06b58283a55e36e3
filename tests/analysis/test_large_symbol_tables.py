"""The memory and time savings for large symbol tables, applied to a small synthetic one."""

import pytest

from perfdive import loaders, tui
from perfdive.analysis import concurrency, masks
from perfdive.analysis.symbols import index, pair, values

ROW_LIMITS = (
    (masks, "_MAX_IN_MEMORY_ROWS"),
    (index, "MIN_SHARED_ROWS"),
    (values, "MIN_SHARED_ROWS"),
    (values, "_MIN_ROWS_FOR_SLICE_SUMS"),
    (pair, "MIN_CONCURRENT_ROWS"),
    (concurrency, "MIN_CONCURRENT_ROWS"),
)
# The rows of `a` are not adjacent, and `libc.so` has no total of its own.
ROWS = """a,app,9000,9900,500,500
a,[.] hot,5000,5900,100,120
a,[k] fault,1000,-1,-1,-1
b,tool,4000,4000,-1,-1
b,[.] main,3000,{},50,50
a,libc.so,-1,-1,-1,-1
a,[.] memcpy,700,800,30,30
a,[.] a_name_of_over_twelve_bytes,20,10,40,40
"""


@pytest.mark.parametrize("cost", ["3100", "3100.5"])
def test_large_table_paths_change_neither_results_nor_dataset(tmp_path, monkeypatch, cost):
    path = tmp_path / "results.csv"
    path.write_text(f"benchmark,symbol,sample_x,sample_y,size_x,size_y\n{ROWS.format(cost)}")
    original = loaders.load(path)
    expected = tui.compare(original, "symbols")
    for module, name in ROW_LIMITS:
        monkeypatch.setattr(module, name, 0)
    data = loaders.load(path)
    rows = tui.compare(data, "symbols")
    assert rows.filter(level="benchmark", benchmark="a")["base_cost", "cost"].row(0) == (9720, 10710)
    assert rows.equals(expected)
    assert data.symbols.equals(original.symbols)
