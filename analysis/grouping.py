"""The counts of a dataset's runs, benchmarks and repetitions."""

from typing import cast

from perfdive.analysis.formatting import format_count
from perfdive.analysis.session import Session, cache_in_session
from perfdive.frames import list_distinct


@cache_in_session
def describe_grouping(session: Session) -> str:
    """Return how the sources were grouped: "4 runs, 1 benchmark, 100 repetitions"."""
    dataset = session.dataset
    benchmarks = set(dataset.measurements["benchmark"].unique())
    if not benchmarks:
        for nodes in {id(table.nodes): table.nodes for table in dataset.symbol_tables}.values():
            benchmarks.update(list_distinct(nodes["benchmark"]))
    last_repetitions = [
        cast(int, frame["repetition"].max() or 0) for frame in (dataset.measurements, dataset.cpu)
    ]
    repetition_count = max(last_repetitions + [table.repetition for table in dataset.symbol_tables]) + 1
    parts = [format_count(len(dataset.runs), "run")]
    if benchmarks - {""} or repetition_count > 1:
        parts.append(format_count(max(len(benchmarks), 1), "benchmark"))
    if repetition_count > 1:
        parts.append(format_count(repetition_count, "repetition"))
    return ", ".join(parts)
