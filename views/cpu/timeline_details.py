"""The timeline's detail panel: what ran in the cursor's time bucket, and which slices overlap it."""

from collections.abc import Sequence
from itertools import batched, zip_longest
from typing import NamedTuple

import polars as pl

from perfdive.analysis.cpu.findings import format_cpu_time
from perfdive.analysis.cpu.tasks import UNNAMED_TASK
from perfdive.analysis.cpu.usage import PROCESS, THREAD
from perfdive.analysis.formatting import format_percent
from perfdive.views.cells import Span, render_bar
from perfdive.views.cpu.columns import format_gigahertz
from perfdive.views.text import Line, OutputCharset, pad_line

_MAX_ITEMS = 8
_MIN_BLOCK_WIDTH, _MAX_BLOCK_WIDTH = 36, 76
_VALUE_WIDTH = 8


class DetailBlock(NamedTuple):
    heading: Line
    items: Sequence[tuple[str, str, float]]  # a name, its value, and the length of its bar from 0 to 1


def format_utilization(utilization: float) -> str:
    return "0%" if utilization < 1e-9 else "<0.1%" if utilization < 0.0005 else format_percent(utilization)


def build_usage_block(heading: Line, usage: pl.DataFrame, kind: str, duration_ns: int) -> DetailBlock:
    """List the largest parts of `usage`: the processes of the total, the cores of a thread, or threads."""
    if clocked_ns := float(usage["clocked_ns"].sum()):
        heading = [*heading, Span(f" at {format_gigahertz(float(usage['khz_ns'].sum()) / clocked_ns)} GHz")]
    process, thread = (
        pl.coalesce(name, pl.format(f"{id_name} {{}}", id_name), pl.lit(default))
        for name, id_name, default in ((PROCESS, "pid", UNNAMED_TASK), (THREAD, "tid", "[other]"))
    )
    label = {"total": process, THREAD: pl.format("core {}", "core")}.get(kind, thread)
    utilization = pl.col("runtime_ns").sum() / duration_ns
    parts = usage.group_by(label=label).agg(value=utilization).drop_nulls().filter(pl.col("value") > 0)
    largest = parts.sort("value", "label", descending=[True, False]).head(_MAX_ITEMS).rows()
    return DetailBlock(
        heading, [(name, format_utilization(value), value / max(largest[0][1], 1)) for name, value in largest]
    )


def build_slice_block(heading: Line, slices: pl.DataFrame, duration_ns: int) -> DetailBlock:
    """The value is a slice's whole duration, and the bar is the part of the bucket that it covers."""
    rows = slices.head(_MAX_ITEMS).select("name", pl.col("end_ns") - pl.col("start_ns"), "overlap_ns").rows()
    return DetailBlock(
        heading, [(name, format_cpu_time(total), overlap / duration_ns) for name, total, overlap in rows]
    )


def arrange_blocks(blocks: Sequence[DetailBlock], width: int) -> list[Line]:
    """Put as many `blocks` side by side as fit into `width`, and the others below."""
    column_count = max(min(len(blocks), width // _MIN_BLOCK_WIDTH), 1)
    column_width, charset = min(width // max(column_count, 2), _MAX_BLOCK_WIDTH), OutputCharset()
    bar_width = column_width // 6

    def render_block(block: DetailBlock) -> list[Line]:
        lines = [block.heading] + [
            [
                Span(f"{value:>{_VALUE_WIDTH}} "),
                Span(render_bar(fraction, bar_width), "accent"),
                Span(f" {name}"),
            ]
            for name, value, fraction in block.items
        ]
        # Three cells stay free, since an ellipsis is wider in ASCII.
        return [charset.truncate_line(charset.encode_line(line), column_width - 3) for line in lines]

    return [
        [*(span for cell in cells[:-1] for span in pad_line(cell or [], column_width)), *(cells[-1] or [])]
        for group in batched(blocks, column_count, strict=False)
        for cells in zip_longest(*map(render_block, group))
    ]
