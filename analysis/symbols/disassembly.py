"""A function's instructions in two runs, aligned line by line, with the samples of each instruction.

A local branch is unchanged if its target is the same line of the alignment, whatever its offset.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import polars as pl
lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from rapidfuzz.distance import Editops, LCSseq, Levenshtein

from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.events import ProfileEvent, get_event, group_tables_by_run, select_event
from perfdive.analysis.symbols.index import SymbolIndex, get_symbol_index
from perfdive.immutable import identity_class
from perfdive.model import SymbolTable

SAME, CHANGED, ADDED, REMOVED = "same", "changed", "added", "removed"

# A symbol may have several parts, such as a function and its `.cold` part. `share` is of its self cost.
LINES = pl.Schema({"part": pl.String(), "offset": pl.UInt64(), "text": pl.String(), "share": pl.Float64()})

LOCAL_TARGET = r"<\+0x([0-9a-f]+)>"
# The longest common subsequence holds the GIL for a time that is proportional to the pairs of lines.
_MAX_LCS_PAIRS = 8_000**2
_MAX_UNCODED_PAIRS = 100**2  # below this, numbering the lines takes longer than comparing their hashes
_MAX_ANCHORS = 1000
_PART_STRIDE = 1 << 40  # exceeds every offset in a part

type _Indexes = list[int | None]
type _Block = tuple[int, int, int]  # the two starts and the length of a range of equal items


@identity_class
class FunctionCode:
    run: str
    lines: pl.DataFrame  # LINES
    has_binary: bool = False  # the run has the symbol's binary, which may not contain the symbol
    is_complete: bool = False  # that binary lists all of its symbols
    hashes: tuple[str | None, ...] = ()  # of each part
    duplicate_names_hashes: frozenset[str | None] = frozenset()


@identity_class
class Disassembly:
    base: FunctionCode | None
    new: FunctionCode
    event: ProfileEvent | None
    # LINES, the baseline's with the prefix `base_`; `status`; and `hunk`, which numbers each range of
    # differing lines. The last two are null unless `is_diff`.
    rows: pl.DataFrame
    is_preview: bool  # code hashes are pending, so constants are not compared

    @property
    def sides(self) -> dict[str, FunctionCode]:
        """The runs that have instructions, by the prefix of their columns."""
        sides = {"base_": self.base, "": self.new}
        return {prefix: code for prefix, code in sides.items() if code and len(code.lines)}

    @property
    def is_diff(self) -> bool:
        return len(self.sides) == 2


@cache_in_session
def disassemble_symbol(
    session: Session, path: tuple[str, str, str], baseline: str | None, run: str, event_name: str | None
) -> Disassembly:
    """Disassemble the node whose benchmark, binary and symbol are `path`."""
    event = select_event(session, [run] if baseline is None else [baseline, run], event_name)
    is_preview = any(table.compute_hashes for table in session.dataset.symbol_tables)
    base = None if baseline is None else _load_function(session, path, baseline, event, is_preview)
    new = _load_function(session, path, run, event, is_preview)
    rows = align_lines(base.lines if base else LINES.to_frame(), new.lines)
    return Disassembly(base, new, event, rows, is_preview)


def align_lines(base: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    if new.height and base.drop("share").equals(new.drop("share")):
        rows = base.select(pl.all().name.prefix("base_")).hstack(new)
        return rows.with_columns(status=pl.lit(SAME), hunk=pl.lit(None, pl.UInt32))
    base_texts, texts = (remove_local_targets(lines["text"]) for lines in (base, new))
    base_rows, new_rows = (
        pl.Series(rows, dtype=pl.UInt32) for rows in pair_lines(base_texts.to_list(), texts.to_list())
    )
    rows = base[base_rows].select(pl.all().name.prefix("base_")).hstack(new[new_rows])
    if base.is_empty() or new.is_empty():
        return rows.with_columns(status=pl.lit(None, pl.String), hunk=pl.lit(None, pl.UInt32))
    is_equal = (base_texts[base_rows] == texts[new_rows]).fill_null(False)
    rows = rows.with_row_index("row").with_columns(is_equal=is_equal)
    status = classify_lines(
        pl.col("is_equal") & ~pl.col("row").is_in(_find_retargeted_branches(rows).implode())
    )
    hunk = number_hunks(pl.col("status") != SAME)
    return rows.with_columns(status=status).with_columns(hunk=hunk).drop("row", "is_equal")


def classify_lines(is_same: pl.Expr) -> pl.Expr:
    """Return the status of each pair of `base_text` and `text`."""
    return (
        pl.when(pl.col("base_text").is_null())
        .then(pl.lit(ADDED))
        .when(pl.col("text").is_null())
        .then(pl.lit(REMOVED))
        .when(is_same)
        .then(pl.lit(SAME))
        .otherwise(pl.lit(CHANGED))
    )


def remove_local_targets(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(LOCAL_TARGET, "<>")


def number_hunks(differs: pl.Expr) -> pl.Expr:
    """Number each range of consecutive rows for which `differs` is true. Other rows are null."""
    return pl.when(differs).then((differs & ~differs.shift(fill_value=False)).cum_sum())


def pair_lines(base: Sequence[str], new: Sequence[str]) -> tuple[_Indexes, _Indexes]:
    """Return the index in `base` and in `new` of each pair, or None for an unpaired line.

    Equal lines are paired first, the lines between them by mnemonic, and the remaining ones by position.
    """
    base_rows: _Indexes = []
    new_rows: _Indexes = []
    base_end, new_end = 0, 0
    for base_start, new_start in _iter_block_starts(base, new):
        if surplus := (base_start - base_end) - (new_start - new_end):
            base_rows += chain(range(base_end, base_start), [None] * -surplus)
            new_rows += chain(range(new_end, new_start), [None] * surplus)
            base_end, new_end = base_start, new_start
    return [*base_rows, *range(base_end, len(base))], [*new_rows, *range(new_end, len(new))]


def _iter_block_starts(base: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the two starts of each block of equal lines or of equal mnemonics, and then the two lengths."""
    base_end, new_end = 0, 0
    for base_start, new_start, size in find_matching_blocks(base, new):
        if (base_start - base_end) * (new_start - new_end) > 1:
            base_mnemonics = [line.partition(" ")[0] for line in base[base_end:base_start]]
            new_mnemonics = [line.partition(" ")[0] for line in new[new_end:new_start]]
            for base_offset, new_offset, _ in find_matching_blocks(base_mnemonics, new_mnemonics):
                yield base_end + base_offset, new_end + new_offset
        yield base_start, new_start
        base_end, new_end = base_start + size, new_start + size


def find_matching_blocks(base: Sequence[str], new: Sequence[str]) -> list[_Block]:
    """Return the blocks of equal items. The last block is empty."""
    end = len(base), len(new), 0
    if not base or not new:
        return [end]
    if base == new:
        return [(0, 0, len(base)), end]
    if len(base) * len(new) <= _MAX_UNCODED_PAIRS:
        return [*_list_blocks(LCSseq.editops(base, new)), end]
    # rapidfuzz has a lookup table for small integers, so the most frequent lines get those.
    codes = {text: code for code, (text, _) in enumerate(Counter([*base, *new]).most_common())}
    return [*_match_codes(*(list(map(codes.__getitem__, side)) for side in (base, new))), end]


def _match_codes(base: list[int], new: list[int]) -> list[_Block]:
    if len(base) * len(new) <= _MAX_LCS_PAIRS:
        edits = LCSseq.editops(base, new)
    elif anchor := _find_anchor(np.array(base), np.array(new)):
        base_split, new_split = anchor
        head = _match_codes(base[:base_split], new[:new_split])
        tail = _match_codes(base[base_split + 1 :], new[new_split + 1 :])
        shifted = [(first + base_split + 1, second + new_split + 1, size) for first, second, size in tail]
        return [*head, (base_split, new_split, 1), *shifted]
    else:  # edit distance needs almost no memory, but matches fewer lines
        edits = Levenshtein.editops(base, new, score_hint=64)
    return _list_blocks(edits)


def _list_blocks(edits: Editops) -> list[_Block]:
    return [(block.a, block.b, block.size) for block in edits.as_matching_blocks()[:-1]]


def _find_anchor(base: NDArray[np.int64], new: NDArray[np.int64]) -> tuple[int, int] | None:
    """Return the indexes of an item that occurs once in each, in order with others, and near the middle."""
    code_count = max(base.max(), new.max()) + 1
    is_unique = (np.bincount(base, minlength=code_count) == 1) & (np.bincount(new, minlength=code_count) == 1)
    base_rows = np.flatnonzero(is_unique[base])
    base_rows = base_rows[:: len(base_rows) // _MAX_ANCHORS + 1]
    rows_by_code = np.empty(code_count, np.intp)
    rows_by_code[new] = np.arange(len(new))
    new_rows = rows_by_code[base[base_rows]].tolist()
    pairs = list(zip(base_rows.tolist(), new_rows, strict=True))
    blocks = _match_codes(new_rows, sorted(new_rows))
    anchors = (pair for start, _, size in blocks for pair in pairs[start : start + size])
    return min(anchors, key=lambda anchor: abs(2 * sum(anchor) - len(base) - len(new)), default=None)


def _find_retargeted_branches(rows: pl.DataFrame) -> pl.Series:
    """Return the rows whose instructions differ only in their target.

    The target of a branch to a differing line is taken to be the next common line.
    """
    target = pl.when("is_equal").then("row").backward_fill().fill_null(rows.height)
    is_branch = rows["is_equal"] & rows["text"].str.contains("<+0x", literal=True)

    def resolve_targets(prefix: str) -> pl.DataFrame:
        part = rows[f"{prefix}part"].forward_fill().rle_id().cast(pl.Int64) * _PART_STRIDE
        lines = rows.select(target=target, address=part + pl.col(f"{prefix}offset").cast(pl.Int64))
        branches = pl.DataFrame({"row": rows["row"], "part": part, "text": rows[f"{prefix}text"]}).filter(
            is_branch
        )
        operands = branches.with_columns(pl.col("text").str.extract_all(LOCAL_TARGET)).explode("text")
        offset = (
            pl.col("text")
            .str.strip_prefix("<+0x")
            .str.strip_suffix(">")
            .str.to_integer(base=16, strict=False)
        )
        return operands.select("row", address=pl.col("part") + offset).join(
            lines.unique("address", keep="first"), on="address", how="left", maintain_order="left"
        )

    base, new = resolve_targets("base_"), resolve_targets("")
    return new["row"].filter(base["target"].ne_missing(new["target"]))


def _load_function(
    session: Session, path: tuple[str, str, str], run: str, event: ProfileEvent | None, is_preview: bool
) -> FunctionCode:
    index, tables = get_symbol_index(session), group_tables_by_run(session).get(run, [])
    binary_node, node = index.find_node(*path[:2]), index.find_node(*path)
    binaries = (
        table
        for table in tables
        if table.disassemble and binary_node is not None and index.find_rows(table, binary_node)
    )
    binary = next(binaries, None)
    if binary is None or binary.disassemble is None:
        return FunctionCode(run, LINES.to_frame())
    names, values = binary.nodes["symbol"], binary.values
    disassemble = (binary.preview_instructions if is_preview else None) or binary.disassemble
    rows = sorted(index.find_rows(binary, node), key=lambda row: names[row]) if node is not None else []
    parts = [disassemble(row).with_columns(part=pl.lit(names[row])) for row in rows]
    lines = pl.concat([LINES.to_frame(), *parts], how="diagonal")
    profiles = [
        table for table in tables if table.instruction_samples is not None and get_event(table) == event
    ]
    if node is not None and profiles and lines.height:
        lines = _add_shares(lines, pl.concat(_select_samples(index, profile, node) for profile in profiles))
    duplicates = values["duplicate_names_hash"].gather(rows) if "duplicate_names_hash" in values else ()
    return FunctionCode(
        run, lines, True, binary.complete, tuple(values["md5"].gather(rows)), frozenset(duplicates)
    )


def _select_samples(index: SymbolIndex, profile: SymbolTable, node: int) -> pl.DataFrame:
    assert profile.instruction_samples is not None
    samples = profile.instruction_samples.filter(pl.col("node").is_in(index.find_rows(profile, node)))
    return samples.select("offset", "cost", part=profile.nodes["symbol"].gather(samples["node"]))


def _add_shares(lines: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """Attribute each sample to the instruction that contains its offset."""
    if lines["part"].n_unique() == 1:  # perf may use an alias or the demangled name
        samples = samples.with_columns(part=pl.lit(lines["part"][0]))
    starts = lines.select("part", start="offset").sort("start")
    shares = (
        samples.sort("offset")
        .join_asof(starts, left_on="offset", right_on="start", by="part", check_sortedness=False)
        .group_by("part", offset="start")
        .agg(share=pl.col("cost").sum() / (samples["cost"].sum() or 1))
    )
    return lines.drop("share").join(shares, on=["part", "offset"], how="left", maintain_order="left")
