"""Resolve the specifications of a callgrind file to functions and calls."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.batches import IS_SOURCE_START
from perfdive.loaders.formats.profiles.callgrind_lines import CallgrindLines
from perfdive.loaders.formats.profiles.functions import compute_origins
from perfdive.loaders.formats.profiles.names import UNKNOWN_BINARY, UNRESOLVED, normalize_binaries
from perfdive.loaders.formats.profiles.symbol_tables import factorize_rows

# The keys of each kind share one table of compressed names.
_OBJECT_KEYS = ("ob", "cob")
_FILE_KEYS = ("fl", "fi", "fe", "cfi", "cfl", "jfi")
_FUNCTION_KEYS = ("fn", "cfn", "jfn")
_CONTEXT = ("source", "object", "function_file", "name")
_UNKNOWN = "???"
_UNRESOLVED_NAME = r"^(?:\?\?\?|0x[0-9a-fA-F]+|)$"


class ResolvedFunctions(NamedTuple):
    functions: pl.DataFrame  # `source`, `binary`, `symbol` and `origin` of each node
    blocks: pl.DataFrame  # `node`, `is_recursive`, `file`, `start` and `count` of consecutive cost lines
    # `caller`, `callee`, `is_recursive`, `is_callee_recursive`, `call_count`, and the cost line's row `start`
    calls: pl.DataFrame


def resolve_functions(lines: CallgrindLines) -> ResolvedFunctions:
    key, count = pl.col("key"), pl.col("count")
    sources, rows = lines.sources, lines.specifications
    objects, object_ids = _decompress_names(sources, rows, _OBJECT_KEYS)
    files, file_ids = _decompress_names(sources, rows, _FILE_KEYS)
    names, name_ids = _decompress_names(sources, rows, _FUNCTION_KEYS)
    rows = _apply_state(rows.with_columns(object=object_ids, file=file_ids, name=name_ids))
    is_call = key == "calls"
    is_invalid = is_call & ((count == 0) | (pl.col("callee_name") == 0) | (pl.col("name") == 0))
    is_last = IS_SOURCE_START.shift(-1, fill_value=True)
    for index, line in (
        rows.select("source", "line", is_error=is_invalid & ~is_last)
        .filter("is_error")
        .select("source", "line")
        .head(1)
        .rows()
    ):
        raise sources[index].create_error("`calls=` lacks its `cfn=` or its cost line", line)
    calls, blocks = rows.filter(is_call, ~is_invalid), rows.filter(count > 0)

    source = pl.col("source")
    has_objects = source.is_in(rows["source"].filter(object_ids.is_not_null()).unique().implode())
    # Cachegrind switches `fl=` for inlined code, so the file does not identify a function.
    has_files = has_objects | source.is_in(calls["source"].unique().implode())
    definitions = rows.filter(key == "fn").with_columns(pl.col("function_file") * has_files).select(_CONTEXT)
    contexts = definitions.unique(maintain_order=True)
    callees = _complete_callees(
        calls.select(source, *(pl.col(f"callee_{name}").alias(name) for name in _CONTEXT[1:])), contexts
    )
    contexts = pl.concat([contexts, callees.join(contexts, _CONTEXT, "anti").unique(maintain_order=True)])
    contexts = contexts.sort(source, maintain_order=True).with_columns(has_objects=has_objects)
    functions, contexts = _merge_contexts(contexts, objects, files, names)

    def find_nodes(references: pl.DataFrame) -> pl.DataFrame:
        return references.join(contexts, _CONTEXT, "left", maintain_order="left").select(
            "node", "is_recursive"
        )

    definition_nodes, callee_nodes = find_nodes(definitions), find_nodes(callees)
    callers = definition_nodes[calls["definition"]]
    call_counts = calls["value"].str.strip_chars_start().str.splitn(" ", 2).struct[0]
    return ResolvedFunctions(
        functions,
        definition_nodes[blocks["definition"]].with_columns(
            *blocks["start", "count"], file=files[blocks["file"]]
        ),
        calls.select(
            "start",
            caller=callers["node"],
            is_recursive=callers["is_recursive"],
            callee=callee_nodes["node"],
            is_callee_recursive=callee_nodes["is_recursive"],
            call_count=call_counts.cast(pl.UInt64, strict=False).cast(pl.Float64),
        ),
    )


def _decompress_names(
    sources: Sequence[Source], rows: pl.DataFrame, keys: Sequence[str]
) -> tuple[pl.Series, pl.Series]:
    """Return the distinct names of `keys`, after a null, and the index of each row's name among them.

    `(7) name` defines the id 7, and `(7)` refers to it.
    """
    value, name, name_id = pl.col("value"), pl.col("name"), pl.col("id")
    indexes = rows["key"].is_in(keys).arg_true()
    parts = value.str.strip_chars().str.splitn(")", 2).struct.rename_fields(["head", "name"]).struct.unnest()
    entries = rows.select("source", "line", "value")[indexes].with_columns(parts)
    head = pl.col("head")
    is_compressed = head.str.starts_with("(") & name.is_not_null()
    entries = entries.with_columns(
        id=pl.when(is_compressed).then(head.str.slice(1).cast(pl.UInt64, strict=False))
    )
    is_definition = name_id.is_null() | (name != "")
    definitions = entries.with_row_index().filter(is_definition)
    definitions = definitions.select(
        "index",
        "source",
        "line",
        "id",
        name=pl.when(name_id.is_null()).then(value).otherwise(name).str.strip_chars(),
    )
    distinct_names, codes = factorize_rows(definitions.select("name"), "name")
    names = pl.concat([pl.Series([None], dtype=pl.String), distinct_names["name"]])
    definitions = definitions.with_columns(code=codes + 1)

    key = ["source", "id"]
    compressed = definitions.drop_nulls("id").unique([*key, "code"], keep="first", maintain_order=True)
    for row in compressed.filter(~pl.struct(key).is_first_distinct()).head(1).iter_rows(named=True):
        cause = f"the id ({row['id']}) is defined again, with another name"
        raise sources[row["source"]].create_error(cause, row["line"])
    codes = entries.select(key).join(compressed.select(*key, "code"), key, "left", maintain_order="left")[
        "code"
    ]
    codes = codes.scatter(definitions["index"], definitions["code"])
    for row in entries.filter(codes.is_null()).head(1).iter_rows(named=True):
        raise sources[row["source"]].create_error(f"the id ({row['id']}) is undefined", row["line"])
    return names.replace(_UNKNOWN, None), codes.clear(rows.height).scatter(indexes, codes)


def _apply_state(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each row the object, files and function in effect, and those of the callee. 0 is for none."""
    key = pl.col("key")

    def get_latest(column: str, *keys: str) -> pl.Expr:
        return pl.when(key.is_in(keys)).then(column).when(IS_SOURCE_START).then(0).forward_fill()

    def get_callee(column: str, *keys: str) -> pl.Expr:
        """`cob=` and `cfi=` apply to the next call only; the default is the caller's current one."""
        is_reset = key.is_in(["calls", "fn"]).shift() | IS_SOURCE_START
        latest = pl.when(key.is_in(keys)).then(pl.col(column) + 1).when(is_reset).then(0).forward_fill()
        return pl.when(latest > 0).then(latest - 1).cast(pl.UInt32)

    rows = rows.with_columns(
        object=get_latest("object", "ob"),
        function_file=get_latest("file", "fl"),
        file=get_latest("file", "fl", "fi", "fe"),
        name=get_latest("name", "fn"),
        definition=(key == "fn").cum_sum().cast(pl.Int64) - 1,
        callee_object=get_callee("object", "cob"),
        callee_function_file=get_callee("file", "cfi", "cfl"),
        callee_name=get_latest("name", "cfn"),
    )
    return rows.with_columns(
        pl.col("callee_object").fill_null(pl.col("object")),
        pl.col("callee_function_file").fill_null(pl.col("file")),
    )


def _complete_callees(callees: pl.DataFrame, contexts: pl.DataFrame) -> pl.DataFrame:
    """Take the object and file from the definition of a unique name; converters omit `cob=` and `cfi=`."""
    unique_contexts = contexts.unique(["source", "name"], keep="none")
    joined = callees.join(unique_contexts, ["source", "name"], "left", maintain_order="left")
    return joined.select(
        "source", *(pl.coalesce(f"{column}_right", column).alias(column) for column in _CONTEXT[1:3]), "name"
    )


def _merge_contexts(
    contexts: pl.DataFrame, objects: pl.Series, files: pl.Series, names: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the functions, and `contexts` with the `node` of each and whether it `is_recursive`."""
    symbols, is_recursive = _strip_context_suffixes(
        names[contexts["name"]].fill_null(_UNKNOWN), contexts["source"]
    )
    is_unresolved = symbols.str.contains(_UNRESOLVED_NAME)
    default_binary = pl.when("has_objects").then(pl.lit(UNKNOWN_BINARY)).otherwise(pl.lit(""))
    rows = contexts.select(
        "source",
        binary=pl.lit(normalize_binaries(objects)[contexts["object"]]).fill_null(default_binary),
        symbol=pl.when(is_unresolved).then(pl.lit(UNRESOLVED)).otherwise(symbols),
        file=pl.when(~is_unresolved).then(files[contexts["function_file"]]),
    )
    functions, nodes = factorize_rows(rows, *rows.columns)
    return (
        functions.select("source", "binary", "symbol", compute_origins(functions)),
        contexts.with_columns(node=nodes, is_recursive=is_recursive),
    )


def _strip_context_suffixes(names: pl.Series, sources: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return `names` without the recursion depth (`f'2`) or callers (`f'g`), and which had a depth."""
    is_recursive = pl.repeat(False, names.len(), eager=True)
    indexes = names.str.contains("'", literal=True).arg_true()
    if indexes.is_empty():
        return names, is_recursive
    first_parts = names.str.splitn("'", 2).struct[0].replace("", None)
    known_names = set(zip(sources.to_list(), first_parts.to_list(), strict=True))
    symbols, flags = [], []
    for source, name in zip(sources[indexes], names[indexes], strict=True):
        # An apostrophe may also belong to the name, as in a Rust lifetime.
        parts = name.split("'")
        end = next(
            (
                index
                for index in range(1, len(parts))
                if parts[index].isdigit() or (source, parts[index]) in known_names
            ),
            len(parts),
        )
        symbols.append("'".join(parts[:end]))
        flags.append(end < len(parts) and parts[end].isdigit())
    return names.clone().scatter(indexes, symbols), is_recursive.scatter(indexes, flags)
