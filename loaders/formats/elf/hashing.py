"""Compute a function's md5 from its bytes with addresses masked, and a label for each reference."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, pairwise

import numpy as np
import polars as pl

from perfdive.immutable import identity_class
from perfdive.loaders.formats.elf.duplicate_names import find_duplicate_names, hash_duplicate_names
from perfdive.loaders.formats.elf.image import ARM, X86_64
from perfdive.loaders.formats.elf.references import ADDRESS_TAKEN, END_OF, Batch, Program, iter_batches
from perfdive.loaders.formats.elf.symbols import NUMBER_PLACEHOLDER, Symbol
from perfdive.loaders.formats.elf.targets import TargetLabeler, compute_md5, label_by_name
lazy from perfdive.loaders.formats.elf.arm import pools, search
lazy from perfdive.loaders.formats.elf.x86 import fields

_STEP_SIZE = 2000  # the labels or variables between two progress reports


@identity_class
class SymbolHashes:
    by_symbol: pl.DataFrame  # the normalized name, md5 and duplicate_names_hash of each canonical symbol
    references: pl.DataFrame  # site, mask, form, label, function, target and width, in the order of sites


def hash_symbols(program: Program) -> SymbolHashes:
    symbols = program.symbols
    batches = list(iter_batches(program.image, symbols.list_functions()))
    references = _find_references(program, _report_progress(program, "decoding functions", batches))
    labeler = TargetLabeler(program, references["target"].drop_nulls().unique().sort().to_numpy())
    labeler.duplicates = find_duplicate_names(labeler)
    labeled = _label_references(
        labeler, _resolve_array_ends(program, _apply_local_labels(program, references))
    )
    labeled = labeled.rechunk()  # so that slicing it copies nothing
    hashes: dict[int, str | None] = {}
    for batch in _report_progress(program, "hashing functions", batches):
        hashes.update(_hash_functions(program, batch, labeled))
    variables = [symbol for symbol in symbols.by_address if not symbol.is_code]
    for part in _report_progress(program, "hashing data", list(batched(variables, _STEP_SIZE, strict=False))):
        hashes |= {symbol.address: labeler.hash_data(symbol.address, symbol.end, 0) for symbol in part}
    names = list(labeler.names.values())
    duplicate_hashes = hash_duplicate_names(labeler, labeled, hashes)
    columns = {
        "name": names,
        "md5": list(map(hashes.get, symbols.starts)),
        "duplicate_names_hash": list(map(duplicate_hashes.get, symbols.starts)),
    }
    return SymbolHashes(pl.DataFrame(columns, dict.fromkeys(columns, pl.String)), labeled)


def find_named_references(program: Program, functions: Sequence[Symbol]) -> pl.DataFrame:
    """Return the references of `functions` without hashing: a constant's label needs every reference."""
    references = _find_references(program, iter_batches(program.image, functions))
    references = references.filter(pl.col("function").is_in([function.address for function in functions]))
    targets = references["target"].drop_nulls().unique()
    labels = [label_by_name(program, target) for target in targets]
    label = pl.col("target").replace_strict(
        targets, labels, default=pl.col("name").fill_null(""), return_dtype=pl.String
    )
    return references.with_columns(pl.col("form").fill_null(""), label=label)


def combine_hashes(functions: pl.DataFrame, column: str) -> str:
    """Hash the names of `functions` with their non-null hashes in `column`, independently of their order."""
    entries = functions.select(
        pl.concat_str("name", column, separator=" ").drop_nulls().sort().str.join("\n")
    )
    return compute_md5(entries.item().encode())


def _report_progress[T](program: Program, stage: str, items: Sequence[T]) -> Iterator[T]:
    """The explorer may pause in each report, so that a key does not compete for the GIL."""
    for index, item in enumerate(items):
        program.image.source.progress(f"{stage}: {index / len(items):.0%}")
        yield item


def _find_references(program: Program, batches: Iterable[Batch]) -> pl.DataFrame:
    """Return the REFERENCES of `batches` in order, with their `function` and any relocation's `name`."""
    find_references = fields.find_references if program.image.machine == X86_64 else search.find_references
    # The unapplied relocations of code are authoritative.
    references = pl.concat([program.code_relocations, find_references(program, batches)], how="diagonal")
    functions = program.symbols.canonical.select("is_code", "end", function="address")
    return (
        references.sort("site", maintain_order=True)
        .join_asof(functions, left_on="site", right_on="function")
        .filter("is_code", pl.col("site") < pl.col("end"), pl.col("site").ne_missing(pl.col("site").shift()))
    )


def _apply_local_labels(program: Program, references: pl.DataFrame) -> pl.DataFrame:
    rows = [(*key, label) for key, label in program.symbols.local_labels.items()]
    labels = pl.DataFrame(rows, {"function": pl.Int64, "target": pl.Int64, "name": pl.String}, orient="row")
    matches = references.select("function", "target").with_row_index().join(labels, on=["function", "target"])
    return references.with_columns(
        references["target"].scatter(matches["index"], None),
        references["name"].scatter(matches["index"], matches["name"]),
    )


def _resolve_array_ends(program: Program, references: pl.DataFrame) -> pl.DataFrame:
    """An array's end is the next one's start. Keep END_OF only if the function also uses the array."""
    arrays = program.symbols.canonical.filter(~pl.col("is_code")).select(array="address", target="end")
    ends = references.filter(width=END_OF).select("function", "site", "target").join(arrays, on="target")
    neighbors = references.select("function", other="target").join(ends, on="function", how="semi").unique()
    is_in_array = pl.col("other").is_between("array", "target", "left")
    confirmed_sites = ends.join(neighbors, on="function").filter(is_in_array)["site"]
    is_unconfirmed = (pl.col("width") == END_OF) & ~pl.col("site").is_in(confirmed_sites.implode())
    return references.with_columns(width=pl.when(is_unconfirmed).then(ADDRESS_TAKEN).otherwise("width"))


def _label_references(labeler: TargetLabeler, references: pl.DataFrame) -> pl.DataFrame:
    """Add each reference's `label`: empty for a partial address, null for an unresolved target."""
    keys = references.select("target", "width")
    # Address order keeps the labeler's lookups in the CPU cache.
    distinct = keys.drop_nulls().unique().sort("target", "width")
    rows = keys.join(distinct.with_row_index(), on=keys.columns, how="left", maintain_order="left")["index"]
    parts = [distinct.clear(), *distinct.iter_slices(_STEP_SIZE)]
    labels = pl.concat(
        pl.Series(labeler.list_labels(part["target"].to_numpy(), part["width"].to_numpy()), dtype=pl.String)
        for part in _report_progress(labeler.program, "resolving references", parts)
    )
    # Labels are selected by `gather`, because a join or `scatter` would copy their text for each reference.
    is_named = references["target"].is_null()
    labels = pl.concat([labels, references["name"].filter(is_named).fill_null("")], rechunk=True)
    rows = rows.scatter(is_named.arg_true(), np.arange(len(distinct), len(labels)))

    # Clones and local statics with the same name are numbered in order of first use.
    duplicates = (
        references.select("site", "function", "target", label_row=rows)
        .with_row_index()
        .filter(labels.str.contains(NUMBER_PLACEHOLDER, literal=True).gather(rows))
        .with_columns(label=pl.lit(labels).gather("label_row"))
        .with_columns(first_site=pl.col("site").min().over("function", "target"))
        .with_columns(ordinal=pl.col("first_site").rank("dense").over("function", "label"))
        .filter(pl.col("ordinal") > 1)
        .select("index", label=pl.format("{} ({})", "label", "ordinal"))
    )
    rows = rows.scatter(duplicates["index"], len(labels) + np.arange(len(duplicates)))
    return references.select(
        *("site", "mask", pl.col("form").fill_null(""), "function", "target", "width"),
        label=pl.concat([labels, duplicates["label"]]).gather(rows),
    )


def slice_references(references: pl.DataFrame, start: int, end: int) -> pl.DataFrame:
    first, last = np.searchsorted(references["site"].to_numpy(), (start, end)).tolist()
    return references[first:last]


def _hash_functions(
    program: Program, batch: Batch, labeled: pl.DataFrame
) -> Iterator[tuple[int, str | None]]:
    batch_references = slice_references(labeled, batch.address, batch.address + len(batch.data))
    offsets, masks = batch_references["site"].to_numpy() - batch.address, batch_references["mask"].to_numpy()
    code = batch.bytes.copy()
    for byte in range(4):
        code[offsets + byte] &= ~(masks >> 8 * byte).astype(np.uint8)
    ends = pools.remove_pool_padding(program, batch, code) if program.image.machine == ARM else {}
    forms, labels = batch_references["form"], batch_references["label"]
    texts = (labels if program.image.machine == X86_64 else forms + labels).cast(pl.Binary).to_list()
    masked, has_unresolved = code.tobytes(), labels.has_nulls()
    starts = batch.starts - batch.address
    bounds = pairwise([*np.searchsorted(offsets, starts).tolist(), len(offsets)])
    for function, start, (first, last) in zip(batch.functions, starts.tolist(), bounds, strict=True):
        end, function_texts = ends.get(function.address, function.end - batch.address), texts[first:last]
        if has_unresolved and None in function_texts:
            yield function.address, None
        else:
            yield function.address, compute_md5(masked[start:end] + b"\0".join(function_texts))
