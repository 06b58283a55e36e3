"""Support for the tests of profile readers: load by content, inspect tables, and mutate bytes."""

import random

import polars as pl

from perfdive.analysis.symbols.stacks import compute_inclusive_costs
from perfdive.loaders.detection import INTERNAL_ERROR_PREFIX, detect_format, load_source
from perfdive.loaders.reading import read_bytes
from perfdive.model import InputError


def load_profile(content, format_name=None):
    source = read_bytes(content.encode() if isinstance(content, str) else content, "profile")
    return load_source(source, format_name or detect_format(source)).data


def load_table(content):
    """Return the table of the default event."""
    return load_profile(content).symbol_tables[0]


def get_function_costs(table):
    """Return (self cost, inclusive cost) by symbol."""
    costs = zip(table.values["cost"], compute_inclusive_costs(table), strict=True)
    return dict(zip(table.nodes["symbol"], costs, strict=True))


def get_line_costs(table):
    """Return the non-zero costs by (file, line)."""
    totals = table.line_costs.group_by("file", "line").agg(pl.col("cost").sum())
    return {(file, line): cost for file, line, cost in totals.rows() if cost}


def get_edge_costs(table):
    names = table.nodes["symbol"]
    edges = table.call_edges.select("caller", "callee", "cost").rows()
    return {(names[caller], names[callee]): cost for caller, callee, cost in edges}


def check_truncations(content, format_name, step=1):
    """Assert that each prefix of `content` is refused, marked as truncated, or has the full total."""
    expected_total = load_table(content).values["cost"].sum()
    for length in range(1, len(content), step):
        try:
            data = load_profile(content[:length], format_name)
        except InputError as error:
            assert INTERNAL_ERROR_PREFIX not in str(error), length
            continue
        table = data.symbol_tables[0]
        is_reported = table.is_truncated and any(notice.kind == "damaged" for notice in data.notices)
        assert is_reported or table.values["cost"].sum() == expected_total, length


def check_byte_mutations(content, format_name, mutation_count=60, seed=1):
    """Assert that each mutation of `content` gives finite costs or an error that names the input."""
    generator = random.Random(seed)
    tokens = [b"", b"\n", b" ", b"0", b"-1", b"1e999", b"9" * 25, b"null", b"[]", b'""', b"\xff" * 4, b"\0"]
    for _ in range(mutation_count):
        mutant = bytearray(content)
        for _ in range(generator.randint(1, 2)):
            offset = generator.randrange(len(mutant))
            if generator.random() < 0.5:
                mutant[offset] = generator.choice([generator.randrange(256), generator.choice(content)])
            else:
                mutant[offset : offset + generator.choice([0, 1, 2, 8])] = generator.choice(tokens)
        try:
            tables = load_profile(bytes(mutant), format_name).symbol_tables
        except InputError as error:
            assert INTERNAL_ERROR_PREFIX not in str(error), bytes(mutant)
            continue
        for table in tables:
            assert table.nodes.height == table.values.height > 0
            assert table.values["cost"].is_finite().all() and table.values["cost"].min() >= 0
