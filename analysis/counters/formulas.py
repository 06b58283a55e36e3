"""Parse and evaluate arithmetic over metrics. The text is never executed."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
lazy from difflib import get_close_matches

import polars as pl

from perfdive.analysis.counters.events import matches_event_alias
from perfdive.immutable import value_class
from perfdive.model import NO_DIRECTION, InputError

MAX_FORMULA_LENGTH = 500


def _wrap_expression(function: Callable[..., pl.Expr]) -> Callable[..., pl.Series]:
    return lambda *arguments: pl.select(function(*map(pl.lit, arguments))).to_series()


_OPERATORS: Mapping[type, Callable[..., pl.Series]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: _wrap_expression(operator.pow),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: Mapping[tuple[str, int], Callable[..., pl.Series]] = {
    ("abs", 1): pl.Series.abs,
    ("sqrt", 1): pl.Series.sqrt,
    ("log", 1): pl.Series.log,
    # Propagate null inputs, which Polars' min and max ignore.
    ("min", 2): _wrap_expression(lambda a, b: pl.min_horizontal(a, b) + 0 * (a + b)),
    ("max", 2): _wrap_expression(lambda a, b: pl.max_horizontal(a, b) + 0 * (a + b)),
}
_GRAMMAR = "use metrics, numbers, + - * / **, brackets, abs, sqrt, log, min and max"


@value_class
class Formula:
    name: str
    text: str  # for display
    tree: ast.expr
    inputs: Mapping[str, str]  # the metric of each name in `tree`
    unit: str | None = ""
    direction: int = NO_DIRECTION
    is_secondary: bool = False  # listed in the group of its first input
    clocks: tuple[str, ...] = ()  # the inputs that must be in seconds
    requires_inference: bool = False  # applies only to runs with inferred units

    def compute_values(self, columns: Mapping[str, pl.Series]) -> pl.Series:
        """Evaluate on `columns`, keyed by metric. A division by zero gives infinity or NaN."""
        return _evaluate_node(self.tree, {name: columns[metric] for name, metric in self.inputs.items()})


def _evaluate_node(node: ast.expr, columns: Mapping[str, pl.Series]) -> pl.Series:
    match node:
        case ast.Name(name):
            return columns[name]
        case ast.Constant(int(number) | float(number)):
            return pl.Series([float(number)], dtype=pl.Float64)
        case ast.UnaryOp(operation, operand) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)](_evaluate_node(operand, columns))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)](_evaluate_node(left, columns), _evaluate_node(right, columns))
        case ast.Call(ast.Name(name), arguments, []) if (name, len(arguments)) in _FUNCTIONS:
            return _FUNCTIONS[name, len(arguments)](
                *(_evaluate_node(argument, columns) for argument in arguments)
            )
    raise SyntaxError


def parse_formula(definition: str, metrics: Collection[str]) -> Formula:
    """Parse "name=expression". The longest matching metric name wins, so `a-b` may be one name."""
    name, _, text = (part.strip() for part in definition.partition("="))
    if not name or not text:
        raise InputError("", f"metric {definition!r}: write it as name=expression")
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError("", f"metric {name!r}: longer than the limit of {MAX_FORMULA_LENGTH} characters")
    metrics_by_name, inputs = _resolve_names(text, metrics), dict[str, str]()

    def substitute_name(match: re.Match[str]) -> str:
        token_text = match["quoted"] or match["known"] or match["word"]
        if token_text is None:
            return match[0]
        if token_text not in metrics_by_name:
            suggestions = [metric for metric in metrics if matches_event_alias(token_text, metric)]
            suggestions = suggestions or get_close_matches(token_text, list(metrics), n=1)
            hint = f"; did you mean {' or '.join(map(repr, suggestions[:3]))}?" if suggestions else ""
            raise InputError("", f"metric {name!r}: there is no metric named {token_text!r}{hint}")
        inputs[key := f"m{len(inputs)}"] = metrics_by_name[token_text]
        return f" {key} "

    names = "|".join(re.escape(metric) for metric in sorted(metrics_by_name, key=len, reverse=True)) or "(?!)"
    token = (
        r"""(["'`])(?P<quoted>.+?)\1|\b(?:abs|sqrt|log|min|max)(?=\s*\()"""
        rf"|(?P<known>{names})(?![\w.:])|[\d.]+(?:[eE][-+]?\d+)?(?![\w.])|(?P<word>\w[\w.:-]*)"
    )
    try:
        tree = ast.parse(re.sub(token, substitute_name, text).strip(), mode="eval").body
        _evaluate_node(tree, dict.fromkeys(inputs, pl.Series([1.0])))
    except SyntaxError, ValueError, KeyError, OverflowError, RecursionError, MemoryError:
        raise InputError("", f"metric {name!r}: cannot parse {text!r}; {_GRAMMAR}") from None
    if not inputs:
        raise InputError("", f"metric {name!r}: {text!r} names no metric")
    return Formula(name, text, tree, inputs, unit=None)


def _resolve_names(text: str, metrics: Collection[str]) -> dict[str, str]:
    """Map each name in `text` to its metric. `cycles` also matches a unique `cpu-cycles:u`."""
    words = set(re.findall(r"[A-Za-z][\w.:-]*", text))
    matches_by_word = {
        word: [metric for metric in metrics if matches_event_alias(word, metric)] for word in words
    }
    metrics_by_name = {word: matches[0] for word, matches in matches_by_word.items() if len(matches) == 1}
    return metrics_by_name | {metric: metric for metric in metrics if metric and metric in text}
