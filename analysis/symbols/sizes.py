"""The bytes of a binary in both runs, in memory and in the file, by section, compile unit or namespace."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import polars as pl

from perfdive.analysis.comparison import compare_runs
from perfdive.analysis.options import SizeGrouping
from perfdive.analysis.symbols.estimates import compare_sizes
from perfdive.analysis.symbols.pair import RunPair
from perfdive.analysis.symbols.tables import build_size_table
from perfdive.immutable import identity_class
from perfdive.model import SymbolTable
lazy from perfdive.analysis.symbols.namespaces import get_namespace_paths

OTHER, HEADERS = "[other]", "[headers and padding]"
_GLOBAL_NAMESPACE = "[global]"
_GO_SECTIONS = (".gopclntab", ".go.buildinfo")
_SIZE_COLUMNS = ("base_size", "size", "base_file_size", "file_size")


@identity_class
class BinaryPair:
    """One binary of a run pair."""

    pair: RunPair
    node: int
    tables: Mapping[str, SymbolTable]  # by the prefix of their columns; only the runs that have sections

    @property
    def separator(self) -> str:
        """The separator of namespaces: "." in a Go binary."""
        sections = (get_sections(table)["name"] for table in self.tables.values())
        return "." if any(names.is_in(_GO_SECTIONS).any() for names in sections) else "::"

    def get_total(self, prefix: str, metric: str) -> int | None:
        """`metric` is "size", "file_size", or "image_size": the loaded bytes that the file stores."""
        if prefix not in self.tables:
            return None
        sections = get_sections(self.tables[prefix])
        is_image = metric == "image_size"
        return int(
            (sections["size"].filter(sections["file_size"] > 0) if is_image else sections[metric]).sum()
        )

    def get_size_delta(self) -> int:
        return (self.get_total("", "size") or 0) - (self.get_total("base_", "size") or 0)


def get_sections(table: SymbolTable) -> pl.DataFrame:
    assert table.sections is not None
    return table.sections


def list_binaries(pair: RunPair) -> dict[int, BinaryPair]:
    """Return the binaries that have sections in either run, by node."""
    tables: dict[int, dict[str, SymbolTable]] = defaultdict(dict)
    for prefix, side in pair.sides.items():
        for table in side.symbol_tables:
            if table.sections is not None:
                tables[pair.index.ids[table][0]].setdefault(prefix, table)  # row 0 is the binary
    return {node: BinaryPair(pair, node, tables[node]) for node in sorted(tables)}


def measure_totals(pair: RunPair, totals: pl.DataFrame, metric: str) -> pl.DataFrame:
    """Return the `totals` that have sections, with their `metric` as `size` and `base_size`."""
    binaries = list_binaries(pair)
    rows = totals.filter(pl.col("id").is_in(list(binaries)))
    return rows.with_columns(
        pl.Series(
            f"{prefix}size", [binaries[node].get_total(prefix, metric) for node in rows["id"]], pl.Int64
        )
        for prefix in pair.sides
    )


def find_masked_changes(pair: RunPair, totals: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Return the image sizes of the `totals` whose significant change is masked by bss in memory size."""
    rows = measure_totals(pair, totals, "image_size")
    memory, image = (
        compare_sizes(pair, frame, threshold).frame["verdict"]
        for frame in (measure_totals(pair, totals, "size"), rows)
    )
    return rows.filter(image.is_in(["worse", "better"]) & (image != memory))


def list_allocations(binary: BinaryPair, *, with_units: bool = False) -> pl.DataFrame:
    """Return rows that cover each byte of `binary` once: its symbols, and the remainder of each section.

    The columns are `node` (null for a remainder), `section` (null outside all sections), `compile_unit`
    and the four sizes, which are null in a run that lacks the row.
    """
    frames = {
        prefix: _list_table_allocations(table, binary.pair.index.ids[table], with_units)
        for prefix, table in binary.tables.items()
    }
    if with_units and len(frames) == 2:
        renamed = _match_units(*(set(frame["compile_unit"].drop_nulls()) for frame in frames.values()))
        frames["base_"] = frames["base_"].with_columns(pl.col("compile_unit").replace(renamed))
    parts = [
        frame.rename({name: prefix + name for name in ("size", "file_size")})
        for prefix, frame in frames.items()
    ]
    rows = pl.concat([*parts, pl.DataFrame(schema=dict.fromkeys(_SIZE_COLUMNS, pl.Int64))], how="diagonal")
    return rows.group_by("node", "section", "compile_unit", maintain_order=True).agg(_sum_sizes())


def _list_table_allocations(table: SymbolTable, nodes: pl.Series, with_units: bool) -> pl.DataFrame:
    sections = get_sections(table).rename({"name": "section"}).group_by("section", maintain_order=True).sum()
    stored_sections = sections.filter(pl.col("file_size") > 0)["section"].implode()
    values = table.read_values() if with_units else table.values
    null_text = pl.lit(None, pl.String)
    symbols = (
        values.select(
            "size",
            node=nodes,
            section="section" if "section" in values else null_text,
            compile_unit="compile_unit" if with_units and "compile_unit" in values else null_text,
        )
        .drop_nulls(["section", "size"])
        .with_columns(file_size=pl.col("size") * pl.col("section").is_in(stored_sections))
    )
    negated_symbols = symbols.select("section", -pl.col("size", "file_size"))
    remainders = pl.concat([sections, negated_symbols]).group_by("section", maintain_order=True).sum()
    remainders = remainders.filter((pl.col("size") != 0) | (pl.col("file_size") != 0))
    return pl.concat([symbols, remainders], how="diagonal")


def _match_units(base_units: Collection[str], units: Collection[str]) -> dict[str, str]:
    """Pair the units of two build directories by the longest path suffix that is unique in each run."""
    unpaired = [set(base_units) - set(units), set(units) - set(base_units)]
    matches = {}
    for length in range(max((name.count("/") + 1 for name in unpaired[0]), default=0), 0, -1):
        candidates: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate(unpaired):
            for name in names:
                candidates[tuple(name.split("/")[-length:])][side].append(name)
        for old, new in candidates.values():
            if len(old) == len(new) == 1:
                matches[old[0]] = new[0]
                unpaired[0].remove(old[0])
                unpaired[1].remove(new[0])
    return matches


def _sum_sizes() -> list[pl.Expr]:
    return [pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in _SIZE_COLUMNS]


def add_namespace_paths(binary: BinaryPair, allocations: pl.DataFrame) -> pl.DataFrame:
    """Add each symbol's `name`, and its `path` from `get_namespace_paths`."""
    names = binary.pair.index.names.gather(allocations["node"])
    paths = get_namespace_paths(names, is_go=binary.separator == ".")
    return allocations.with_columns(name=names, path=paths)


def build_size_tree(binary: BinaryPair, grouping: SizeGrouping, threshold: float) -> pl.DataFrame:
    """Return the binary as row 0, and below it the groups and their symbols. Children sum to their parent.

    level, name, parent, depth, node, section, symbol_count
    size, base_size, delta, change, verdict   and the same with the prefix `file_`
    """
    leaves = _list_leaves(binary, grouping)
    sums = [*_sum_sizes(), pl.col("node").count().alias("symbol_count")]
    name = binary.pair.index.names[binary.node]
    parts = [leaves.select(*sums, level=pl.lit("binary"), name=pl.lit(name), depth=0)]
    row_count, group = 1, pl.col("group")
    leaves = leaves.with_columns(parent=pl.lit(0, pl.UInt32), depth=1)
    # `members` are the leaves whose path has at least `length` elements. `group` joins those.
    members, length = leaves.drop("name").with_row_index().with_columns(group=pl.col("path").list.first()), 0
    parents, depths = leaves["parent"].clone(), leaves["depth"].clone()
    while (members := members.drop_nulls("group")).height:
        length += 1
        subgroup = group + binary.separator + pl.col("path").list.get(length, null_on_oob=True)
        members = members.with_columns(subgroup=subgroup)
        # An inner scope with a single child is omitted.
        child_count = pl.col("subgroup").drop_nulls().n_unique() + pl.col("subgroup").null_count()
        level = pl.when(group.is_in([OTHER, HEADERS])).then(pl.lit("rest")).otherwise(pl.lit(grouping))
        groups = (
            members.group_by("group", maintain_order=True)
            .agg(*sums, pl.col("parent", "depth").first(), child_count=child_count)
            .filter((pl.col("child_count") > 1) | (length == 1))
            .with_row_index("row", row_count)
        )
        parts.append(
            groups.select(
                pl.exclude("row", "group", "child_count"),
                name=group,
                level=level if length == 1 else pl.lit("scope"),
            )
        )
        row_count += groups.height
        members = members.join(groups.select("group", "row"), on="group", how="left", maintain_order="left")
        members = members.with_columns(
            parent=pl.coalesce("row", "parent"),
            depth=pl.col("depth") + pl.col("row").is_not_null(),
            group="subgroup",
        ).drop("row")
        parents.scatter(members["index"], members["parent"])
        depths.scatter(members["index"], members["depth"])
    leaves = leaves.with_columns(parents, depths)
    if grouping == "section":  # a section without symbols is not expanded
        leaves = leaves.filter(pl.col("node").count().over("parent") > 0)
    columns = ("name", "parent", "depth", "node", "section", *_SIZE_COLUMNS)
    parts.append(
        leaves.select(
            *columns, level=pl.lit("symbol"), symbol_count=pl.col("node").is_not_null().cast(pl.UInt32)
        )
    )
    return _compare_sizes(binary, pl.concat(parts, how="diagonal_relaxed", rechunk=True), grouping, threshold)


def _list_leaves(binary: BinaryPair, grouping: SizeGrouping) -> pl.DataFrame:
    """Return the allocations, each with its `name` and the `path` of its groups."""
    rows = list_allocations(binary, with_units=grouping == "unit")
    is_symbol, section = pl.col("node").is_not_null(), pl.col("section")
    if grouping == "namespace":
        rows = add_namespace_paths(binary, rows)
        unscoped = pl.when(is_symbol).then(pl.lit(_GLOBAL_NAMESPACE)).otherwise(pl.lit(OTHER))
        path = pl.coalesce("path", pl.concat_list(unscoped))
    else:
        rows = rows.with_columns(name=binary.pair.index.names.gather(rows["node"]))
        path = pl.concat_list(
            section.fill_null(HEADERS) if grouping == "section" else pl.col("compile_unit").fill_null(OTHER)
        )
    remainder = (
        pl.lit(OTHER) if grouping == "section" else pl.format("[section {}]", section).fill_null(HEADERS)
    )
    return rows.with_columns(path=path, name=pl.coalesce("name", remainder))


def _compare_sizes(
    binary: BinaryPair, rows: pl.DataFrame, grouping: SizeGrouping, threshold: float
) -> pl.DataFrame:
    pair, level = binary.pair, pl.col("level")
    for prefix, table in binary.tables.items():
        # What a run lacks has the size 0, unless that run is stripped of the names.
        has_names = table.complete and (
            grouping != "unit" or rows.filter(level="unit")[f"{prefix}size"].count() > 0
        )
        is_known = level.is_in(["section", "rest"]) | has_names
        is_absent = is_known & pl.col(f"{prefix}size").is_null()
        rows = rows.with_columns(
            pl.when(is_absent).then(0).otherwise(name).alias(name)
            for name in (f"{prefix}size", f"{prefix}file_size")
        )
    for measure in ("", "file_"):
        sizes = {side.run: rows.select(size=f"{prefix}{measure}size") for prefix, side in pair.sides.items()}
        comparison = compare_runs(
            build_size_table(pl.DataFrame(), sizes), pair.baseline, [pair.new.run], threshold
        )
        delta = pl.col(f"{measure}size") - pl.col(f"base_{measure}size")
        rows = rows.with_columns(
            delta.alias(f"{measure}delta"),
            *comparison.frame.select(pl.col("change", "verdict").name.prefix(measure)),
        )
    return rows
