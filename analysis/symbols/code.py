"""The code status of each node: same, changed, new or gone. It is null if unknown."""

from functools import cache

import polars as pl

from perfdive.analysis.masks import is_present
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.symbols.binary_matching import is_executable
from perfdive.analysis.symbols.index import get_symbol_index
from perfdive.analysis.symbols.values import RunValues, get_cutoff
from perfdive.model import COMMAND_PATH
lazy from perfdive.analysis.symbols.names import normalize_signatures

CODE_STATUS = pl.Enum(["same", "changed", "new", "gone"])

_SAME, _CHANGED = pl.lit("same", CODE_STATUS), pl.lit("changed", CODE_STATUS)
_MIN_IDENTICAL_FRACTION = 0.99  # of a benchmark's cost, in identical binaries, for the status "same"
_MAX_COST = pl.max_horizontal("cost", "base_cost")


def compare_code(session: Session, frame: pl.DataFrame, base: RunValues, new: RunValues) -> pl.Series:
    """Return the status of each row of `frame`, which has the costs and sizes of both runs."""
    statuses = frame.with_columns(code=_compare_hashes(session, frozenset((base, new))))["code"]
    for status, present, absent, prefix in (("new", new, base, "base_"), ("gone", base, new, "")):
        if "size" not in present.columns:
            continue
        is_unpaired = ~is_present(frame[f"{prefix}size"]) & is_present(present.columns["size"])
        if (is_unpaired := is_unpaired & (frame["level"] == "symbol")).any():
            rows = _find_absent_symbols(frame.filter(is_unpaired), statuses, present, absent, prefix)
            statuses.scatter(rows, status)
    if any(table.compute_hashes for run in (base, new) for table in run.symbol_tables):
        statuses.scatter(_find_pairable_symbols(session, statuses), None)
    if not statuses.count():
        return statuses
    binaries = get_symbol_index(session).aggregates.filter(level="binary")["id"]
    is_same = (pl.col("code") == "same").fill_null(False)
    identical_fraction = (_MAX_COST.filter(is_same).sum() / _MAX_COST.sum()).fill_nan(0)
    benchmark_status = (
        pl.when((pl.col("code") == "changed").any())
        .then(_CHANGED)
        .when(is_same.all() | (identical_fraction >= _MIN_IDENTICAL_FRACTION))
        .then(_SAME)
    )
    benchmarks = (
        frame[binaries].with_columns(code=statuses[binaries]).group_by("parent").agg(benchmark_status)
    )
    return statuses.scatter(*benchmarks.get_columns())


def find_identical_benchmarks(session: Session, frame: pl.DataFrame, baseline: str, run: str) -> list[int]:
    """Return the benchmarks that ran an identical main binary, no changed one, and equal arguments.

    Two runs that both record no command have equal arguments.
    """
    names = get_symbol_index(session).aggregates.filter(level="binary")
    binaries = frame[names["id"]].hstack(names.select("benchmark", "name"))
    if not (binaries["code"] == "same").any():
        return []
    base_arguments, arguments = (_get_arguments(session, name) for name in (baseline, run))
    # The main binary is the highest-cost executable or, if there is none, the highest-cost library.
    binaries = binaries.with_columns(
        is_executable=pl.Series(map(cache(is_executable), binaries["name"].to_list()))
    )
    main = (
        binaries.filter(~(pl.col("code") == "changed").any().over("parent"), _MAX_COST.is_not_null())
        .sort("is_executable", _MAX_COST)
        .unique("parent", keep="last")
    )
    return [
        node
        for node, benchmark in main.filter(code="same").select("parent", "benchmark").iter_rows()
        if base_arguments.get(benchmark, base_arguments) == arguments.get(benchmark, arguments)
    ]


def _get_arguments(session: Session, run: str) -> dict[str, list[str]]:
    """Return the arguments of each command that `run` recorded, by benchmark. The program may be renamed."""
    settings = session.dataset.settings.filter(pl.col("path").list.last() == COMMAND_PATH[0], run=run)
    return {
        "/".join(path[:-1]): command.split()[1:]
        for path, command in settings.select("path", "value").drop_nulls().iter_rows()
    }


@cache_in_session
def _compare_hashes(_: Session, runs: frozenset[RunValues]) -> pl.Expr:
    """The result is symmetric, so a change of baseline reuses it."""
    first, second = (run.columns for run in runs)
    if "md5" not in first or "md5" not in second:
        return pl.lit(None, CODE_STATUS)
    is_equal = first["md5"] == second["md5"]
    is_comparable = first["hash_source"] == second["hash_source"]
    if "duplicate_names_hash" in first or "duplicate_names_hash" in second:
        nulls = is_equal.clear(len(is_equal)).cast(pl.String)
        first_hashes, second_hashes = (run.get("duplicate_names_hash", nulls) for run in (first, second))
        is_comparable &= ~is_equal | first_hashes.eq_missing(second_hashes)
    status = pl.when(is_equal.rechunk()).then(_SAME).otherwise(_CHANGED)
    is_known = (is_equal.is_not_null() & is_comparable).rechunk()
    return pl.lit(pl.select(pl.when(is_known).then(status)).to_series())


def _find_pairable_symbols(session: Session, statuses: pl.Series) -> pl.Series:
    """Return the ids of the new and gone symbols that pending hashes may pair with each other."""
    ids = statuses.is_in(["new", "gone"]).arg_true()
    signatures = normalize_signatures(get_symbol_index(session).nodes["symbol"].gather(ids))
    rows = pl.DataFrame({"id": ids, "code": statuses.gather(ids), "signature": signatures})
    return rows.filter(pl.col("code").n_unique().over("signature") > 1)["id"]


def _find_absent_symbols(
    rows: pl.DataFrame, statuses: pl.Series, present: RunValues, absent: RunValues, absent_prefix: str
) -> pl.Series:
    """Return the ids of the `rows`, which have a size only in `present`, that `absent` does not contain."""
    is_absent = pl.col("parent").is_in(list(absent.complete_binaries))
    if "md5" in present.columns and not absent.cutoffs.is_empty():
        # A list of hot symbols omits those under its cutoff, so only a higher cost is evidence.
        is_absent |= pl.all_horizontal(
            pl.col(f"{absent_prefix}cost").is_null(),
            get_cutoff(absent.cutoffs) < _MAX_COST,
            present.columns["md5"].gather(rows["id"]).is_not_null(),
            statuses.gather(rows["parent"]).ne_missing("same"),
            ~pl.col("is_failed"),
        )
    return rows.filter(is_absent)["id"]
