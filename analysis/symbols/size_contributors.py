"""The namespaces, symbols and sections that account for the change of a binary's size."""

from dataclasses import replace

import polars as pl

from perfdive.analysis.finding import Finding
from perfdive.analysis.formatting import format_change, format_count, format_quantity
from perfdive.analysis.session import cache_per_owner
from perfdive.analysis.symbols.messages import CODE_LABELS, create_finding, format_delta, get_label
from perfdive.analysis.symbols.pair import Node, RunPair
from perfdive.analysis.symbols.sizes import (
    BinaryPair,
    add_namespace_paths,
    find_masked_changes,
    get_sections,
    list_allocations,
    list_binaries,
)

_GROUP_DEPTH = 3  # the path components that identify a contributor, as in core::slice::sort
_MIN_DOMINANT_SHARE = 0.9  # of a contributor's delta, for an inner scope to replace it
_CODE_SECTION = ".text"


def rank_contributors(binary: BinaryPair, total_delta: int) -> pl.DataFrame:
    """Return the groups whose size changed as the binary's did, the largest `delta` first.

    `members` lists the `node`, `section`, `path` and `delta` of each group's changed allocations.
    """
    return _rank_contributors(binary.pair, binary.node, 1 if total_delta > 0 else -1)


@cache_per_owner
def _rank_contributors(pair: RunPair, node: int, sign: int) -> pl.DataFrame:
    binary = list_binaries(pair)[node]
    rows = list_allocations(binary)
    delta = pl.col("size").fill_null(0) - pl.col("base_size").fill_null(0)
    file_delta = pl.col("file_size").fill_null(0) - pl.col("base_file_size").fill_null(0)
    if not all(table.complete for table in binary.tables.values()):
        # A stripped binary may have a symbol without listing it, so an unpaired one counts for its section.
        is_paired = pl.all_horizontal(pl.col("size", "base_size").is_not_null())
        rows = rows.with_columns(node=pl.when(is_paired).then("node"))
    rows = rows.select("node", "section", delta=delta, file_delta=file_delta).filter(pl.col("delta") != 0)
    rows = add_namespace_paths(binary, rows)
    key = pl.coalesce(
        pl.col("path").list.head(_GROUP_DEPTH).list.join("::"),
        pl.format("#{}", "node"),
        pl.format("[{}]", "section"),
    )
    return (
        rows.group_by(key.alias("key"))
        .agg(pl.col("delta").sum(), members=pl.struct("node", "section", "path", "delta", "file_delta"))
        .filter(pl.col("delta") * sign > 0)
        .sort(pl.col("delta").abs(), "key", descending=[True, False])
    )


def narrow_contributor(members: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return the members and the path of the innermost scope that has nearly all of their delta."""
    if members["path"].has_nulls():
        return members, []
    path, total = members["path"][0].to_list()[:_GROUP_DEPTH], members["delta"].sum()
    while True:
        scopes = members.with_columns(scope=pl.col("path").list.get(len(path), null_on_oob=True)).drop_nulls(
            "scope"
        )
        share = pl.col("delta").sum().over("scope") / total
        dominant = scopes.filter((share - 1).abs() <= 1 - _MIN_DOMINANT_SHARE).sort("scope")
        if dominant.is_empty():
            return members, path
        path.append(dominant["scope"][0])
        members = dominant.filter(scope=path[-1]).drop("scope")


def describe_contributor(
    binary: BinaryPair, members: pl.DataFrame, path: list[str]
) -> tuple[Finding, Node | None]:
    """Return the finding for a result of `narrow_contributor`, and its symbol if it is only one."""
    pair, nodes = binary.pair, members["node"].drop_nulls().unique()
    change, section = format_delta(int(members["delta"].sum()), "B"), members["section"][0]
    node, symbol = pair.get_node(binary.node), None
    if nodes.is_empty():
        subject, location = section, {"section": section}
    elif len(nodes) > 1:
        subject = binary.separator.join(path)
        is_generic = (members["path"].list.len() == len(path)).all()
        change += f" in {format_count(len(nodes), 'instance' if is_generic else 'symbol')}"
        location = {"namespace": subject}
    else:
        node = symbol = pair.get_node(nodes[0])
        subject, location = get_label(symbol), {}
        if symbol["code"] in ("new", "gone"):
            change = f"{CODE_LABELS[symbol['code']]} ({change})"
        change += "" if section.startswith(_CODE_SECTION) else f" in {section}"
    change += "" if (members["file_delta"] != 0).any() else " (memory only)"
    finding = create_finding(pair, node, f"{subject} {change}", subject=subject)
    return replace(finding, location={**finding.location, **location}), symbol


def describe_totals(binary: BinaryPair, metric: str) -> str:
    """Return "+1.2% (16.0 kB → 16.2 kB)" for a `metric` of `BinaryPair.get_total`."""
    base, new = (binary.get_total(prefix, metric) for prefix in ("base_", ""))
    if base is None or new is None or base == new:
        suffix = ", unchanged" if base == new else ""
        return f"{format_quantity(base if new is None else new, 'B')}{suffix}"
    change = format_change(new / base - 1) if base else "new"
    return f"{change} ({format_quantity(base, 'B')} → {format_quantity(new, 'B')})"


def describe_masked_change(pair: RunPair, node: int, threshold: float) -> str:
    """Return "; without bss +50.0% (2.00 kB → 3.00 kB)" if bss masks that change of `node`, or else ""."""
    binary = list_binaries(pair).get(node)
    if (
        not binary
        or len(binary.tables) < 2
        or find_masked_changes(pair, pair.aggregates.filter(id=node), threshold).is_empty()
    ):
        return ""
    return f"; without bss {describe_totals(binary, 'image_size')}"


def describe_file_size(binary: BinaryPair) -> Finding:
    """Return the change of the file's size, with the share of the sections that are not loaded."""
    text = f"file size {describe_totals(binary, 'file_size')}"
    base_size, size = (
        int(get_sections(table).filter(size=0)["file_size"].sum()) for table in binary.tables.values()
    )
    if abs(size - base_size) > abs(binary.get_size_delta()):
        text += f", {format_delta(size - base_size, 'B')} in debug information, symbol tables and padding"
    finding = create_finding(binary.pair, binary.pair.get_node(binary.node), text)
    return replace(finding, location={**finding.location, "section": ""})
