"""The namespace path of a C++, Rust or Go symbol, which is equal for all instances of a generic."""

from collections.abc import Callable

import polars as pl

from perfdive.analysis.symbols.names import demangle_names, map_batches

_MANGLED = r"^(?:_?_Z|_R)"
_SUFFIX = r"(?:\.(?:llvm|constprop|isra|part|cold|lto_priv|localalias|__uniq|\d+)\b|@).*$"
# C++ symbols that belong to a class or a function: "typeinfo for T", "{vtable(T)}".
_SPECIAL_NAME = r"^(?:[a-zA-Z][\w #-]* (?:for|to) |\{[\w -]+\((?:\{.*\}, )?)"
_OPERATOR = r"\boperator ?(<=>|<<=?|>>=?|<=?|>=?|->\*?|\(\)|\[\])"
# Full-width brackets keep an operator's name out of the bracket matching.
_BRACKETS, _ESCAPED_BRACKETS = "<>()", "＜＞（）"
_ESCAPE_BRACKETS = str.maketrans(_BRACKETS, _ESCAPED_BRACKETS)
_RUST_TYPE_PREFIX = r"(?:&|mut |\*const |\*mut |dyn )*"
_RUST_PATH = r"\w+(?:::[\w{}#:]+)+"
_RUST_PRIMITIVE_SCOPE = r"^(?:[\[&*].*\]|)::"  # what remains of a slice, an array or a tuple
# These match the innermost angle brackets.
_GENERIC_ARGUMENTS = r"(?:::|([\w}\]＜＞）=*] ?))<[^<>]*>", "${1}"
_QUALIFIED_PATHS = (
    rf"(^|[^\w:])<{_RUST_TYPE_PREFIX}({_RUST_PATH})[^<>]*>",  # a method belongs to its type
    r"(^|[^\w:])<(?:[^<>]* as )?([^<>]*)>",  # or, for a primitive type, to its trait
)
# Most generic arguments, to a depth of 8. A pattern without groups is several times faster.
_NESTED_ARGUMENTS = r"(?:::|(?-u:\b))" + "<(?:[^<>()]|" * 7 + "<[^<>()]*>" + ")*>" * 7
_MAX_NESTING = 64
_GO_METADATA = r"^((?:go|type):\.?[\w*]+).*"  # the linker's tables are grouped by kind, as in go:itab
_GO_SYMBOL = r"^(?<package>(?:go|type):|[^(]*/[^./]*|[^.]+)(?:\.|\b)(?<name>.+)$"


def get_namespace_paths(names: pl.Series, *, is_go: bool) -> pl.Series:
    """Return the scopes of each of `names`, outermost first, and then its name without generic arguments.

    The path is null for a name without scopes or arguments, such as a C function's.
    """
    if is_go:
        return map_batches(names, _parse_go_names)
    demangled = map_batches(names, _demangle_scoped_names)
    return _map_distinct(demangled, lambda distinct: map_batches(distinct, _parse_demangled_names))


def _map_distinct(text: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `convert` once to each distinct value of `text`. The instances of a generic repeat them."""
    frame = text.to_frame("text")
    distinct = frame.unique(maintain_order=True).with_row_index()
    rows = frame.join(distinct, on="text", how="left", maintain_order="left")["index"]
    return convert(distinct["text"]).gather(rows)


def _demangle_scoped_names(names: pl.Series) -> pl.Series:
    text = demangle_names(names.str.replace(_SUFFIX, ""), parameters=False, return_type=False)
    is_scoped = names.str.contains(_MANGLED) & text.str.contains("::|<")
    return pl.select(pl.when(is_scoped).then(text)).to_series()


def _parse_demangled_names(text: pl.Series) -> pl.Series:
    text = text.str.replace(_SPECIAL_NAME, "")
    text = text.str.replace_all("(anonymous namespace)", "{anonymous}", literal=True)
    operators = text.filter(text.str.contains("operator", literal=True)).str.extract_all(_OPERATOR)
    for operator in operators.explode().drop_nulls().unique().sort(descending=True):
        text = text.str.replace_all(operator, operator.translate(_ESCAPE_BRACKETS), literal=True)
    text = _remove_brackets(text.str.replace_all(r" -> |\[abi:\w+\]", ""))
    text = text.str.replace(r"\)\}$| +$", "").str.replace_many(list(_ESCAPED_BRACKETS), list(_BRACKETS))
    text = text.str.replace(_RUST_PRIMITIVE_SCOPE, "{primitive}::")
    return text.str.split("::")


def _remove_brackets(text: pl.Series) -> pl.Series:
    """Remove parameters and generic arguments, and replace each qualified path by its type or trait."""
    for _ in range(_MAX_NESTING):
        if (rows := text.str.contains(r"<[^<>]*>|\([^()]*\)").arg_true()).is_empty():
            break
        nested = text[rows].str.replace_all(r"\([^()]*\)(?: const| &+)*", "")
        nested = nested.str.replace_all(_NESTED_ARGUMENTS, "").str.replace_all(*_GENERIC_ARGUMENTS)
        text.scatter(rows, _map_distinct(nested, _replace_qualified_paths))
    return text


def _replace_qualified_paths(text: pl.Series) -> pl.Series:
    # Generic arguments go first, since they may be inside the type of a qualified path.
    is_qualified = ~text.str.contains(_GENERIC_ARGUMENTS[0])
    for pattern in _QUALIFIED_PATHS:
        paths = text.filter(is_qualified)
        indexes, replaced = is_qualified.arg_true(), paths.str.replace_all(pattern, "${1}${2}")
        text.scatter(indexes, replaced)
        is_qualified.scatter(indexes, replaced == paths)
    return text


def _parse_go_names(names: pl.Series) -> pl.Series:
    text = names.str.replace(r"\[.*\]|\.abi0$", "").str.replace(_GO_METADATA, "${1}")
    parts = text.str.extract_groups(_GO_SYMBOL).struct.unnest()
    package, name = pl.col("package"), pl.col("name").str.replace_all(r"[(*)]", "").str.strip_chars(".")
    path = pl.concat_list(package.str.strip_suffix(":"), name.str.split("."))
    return parts.select(
        pl.when(text.str.contains(r"^[^$]*[.:]"), package.is_not_null()).then(path)
    ).to_series()
