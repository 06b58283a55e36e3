"""Compare the vectorized tree with a recursive reference implementation."""

import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdive.analysis.search import match_filter
from perfdive.views.ordering import PartialSorter, SortKey, sort_masked_rows
from perfdive.views.table import Column, TableModel
from perfdive.views.tree import SortOrder, TableQuery, TableTree


@st.composite
def generate_forests(draw):
    size = draw(st.integers(0, 25))
    return [
        {
            "name": draw(st.sampled_from(["ant", "Bee", "cat", "bat"])),
            "parent": draw(st.none() | st.integers(0, row - 1)) if row else None,
            "value": draw(st.none() | st.integers(-3, 3)),
            "pin": draw(st.sampled_from([0, 0, 0, 1, -1])),
        }
        for row in range(size)
    ]


def create_tree(rows):
    frame = pl.DataFrame(
        rows, schema={"name": pl.String, "parent": pl.UInt32, "value": pl.Int64, "pin": pl.Int8}
    )
    return TableTree(TableModel(frame, [Column("value", "value", str, pl.col("value"))]))


def compute_reference_order(rows, query):
    def list_path_from_root(row):
        return [] if row is None else [row, *list_path_from_root(rows[row]["parent"])]

    matches = {row for row, fields in enumerate(rows) if query.filter in fields["name"].lower()}
    included = {row for row in range(len(rows)) if matches & set(list_path_from_root(row))} | {
        a for h in matches for a in list_path_from_root(h)
    }
    match_ancestors = (
        {ancestor for hit in matches for ancestor in list_path_from_root(hit)[1:]} if query.filter else set()
    )

    def sort_siblings(ids):
        sign = 1 if query.sort.reverse else -1
        key = lambda row: (rows[row]["pin"], rows[row]["value"] is None, sign * (rows[row]["value"] or 0))  # noqa: E731
        return sorted((row for row in ids if row in included), key=key)[: query.top]

    def walk_subtree(parent):
        for row in sort_siblings(row for row, fields in enumerate(rows) if fields["parent"] == parent):
            yield row
            start = row in match_ancestors if query.expand_all is None else query.expand_all
            if (start or row in query.expanded) and row not in query.collapsed:
                yield from walk_subtree(row)

    parents = {fields["parent"] for fields in rows}
    return (
        sort_siblings(row for row in range(len(rows)) if row not in parents)
        if query.flat
        else list(walk_subtree(None))
    )


@settings(max_examples=300)
@given(generate_forests(), st.data())
def test_query_matches_recursive_reference(rows, data):
    row_sets = st.frozensets(st.integers(0, len(rows) - 1), max_size=6) if rows else st.just(frozenset())
    queries = st.builds(
        TableQuery,
        sort=st.builds(SortOrder, st.just("value"), st.booleans()),
        filter=st.sampled_from(["", "", "b", "at", "none"]),
        flat=st.booleans(),
        expand_all=st.none() | st.booleans(),
        expanded=row_sets,
        collapsed=row_sets,
        top=st.none() | st.integers(1, 3),
    )
    tree = create_tree(rows)
    for query in (data.draw(queries), data.draw(queries)):
        visible, order, limit = (
            tree.run_query(query),
            compute_reference_order(rows, query),
            data.draw(st.integers(1, 9)),
        )
        assert (len(visible), visible.rows.to_list()) == (len(order), order)
        assert visible.get_slice(0, limit).to_list() == order[:limit]
        assert [visible.create_sorter().get_rank(row) for row in order] == list(range(len(order)))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_limited_sort_matches_full_sort(dtype, descending):
    rng = random.Random(1)
    values = pl.Series([rng.choice([None, *range(300)]) for _ in range(5000)]).cast(dtype)
    keys, rows = [SortKey(values, descending)], pl.int_range(5000, dtype=pl.UInt32, eager=True)
    full_order = sorted(
        rows.filter(values.is_not_null()), key=values.to_list().__getitem__, reverse=descending
    )
    assert sort_masked_rows(rows.is_not_null(), keys, 40).to_list() == full_order[:40]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([row * 7919 % 300 or None for row in range(6000)]),
        pl.Series([row % 97 for row in range(6000)], dtype=pl.Float32) / 3,  # every sampled row is 0
        pl.Series([-0.0, 0.0, float("inf")] * 2000),
        pl.Series([True, False, None] * 2000),
        pl.Series(["b", "é", None, "A"] * 1500),
        pl.Series(["b", "c", None, "a"] * 1500, dtype=pl.Categorical),
        pl.Series(["b", "c", None, "a"] * 1500, dtype=pl.Enum(["c", "a", "b"])),
        pl.Series([None] * 6000, dtype=pl.Float64),
    ],
    ids=lambda values: str(values.dtype.base_type()),
)
def test_sorted_window_matches_full_sort(values, descending):
    sorter = PartialSorter(pl.repeat(True, 6000, eager=True), [SortKey(values, descending)])
    full_order = sort_masked_rows(*sorter).to_list()
    for start in (0, 1500, 3000, 5990):
        first, rows = sorter.sort_window(start, start + 40)
        assert rows.slice(start - first, 40).to_list() == full_order[start : start + 40]
        assert sorter.get_rank(full_order[start]) == start


@pytest.mark.parametrize("flat", [False, True])
def test_deep_slices_of_large_tree_match_reference(flat):
    rng = random.Random(2)
    rows = [
        {"name": "x", "parent": rng.randrange(min(row, 40)) if row > 9 else None, "pin": 0}
        | {"value": rng.choice([None, *range(50)])}
        for row in range(4000)
    ]
    query = TableQuery(SortOrder("value"), flat=flat, expand_all=True, collapsed=frozenset(range(3990, 4000)))
    visible, order = create_tree(rows).run_query(query), compute_reference_order(rows, query)
    for start in (len(order) - 5, 980, 2500, 2530, 1200, len(order)):
        assert visible.get_slice(start, 44).to_list() == order[start : start + 44]
    assert visible.get_display_index(order[3333]) == 3333


@pytest.mark.parametrize("text", ["", "ant"])
def test_deep_tree_matches_reference(text):
    rng = random.Random(3)
    rows = [
        {"name": "ant" if row % 150 == 149 else "bee", "value": rng.randrange(5), "pin": 0}
        | {"parent": rng.randrange(row - 3, row) if row > 2 else None}
        for row in range(500)
    ]
    query = TableQuery(SortOrder("value"), text, expand_all=True, collapsed=frozenset([480]))
    assert create_tree(rows).run_query(query).rows.to_list() == compute_reference_order(rows, query)


def test_find_row_falls_back_to_nearest_ancestor():
    tree = create_tree([{"name": "a"}, {"name": "b"}, {"name": "x", "parent": 0}, {"name": "x", "parent": 1}])
    assert (
        tree.get_path(3),
        tree.find_row(("b", "x")),
        tree.find_row(("b", "y")),
        tree.find_row(("c",)),
    ) == (
        ("b", "x"),
        3,
        1,
        None,
    )


def test_filter_prefers_literal_match_and_accepts_invalid_regex():
    names = pl.Series(["[k] schedule", "make", "operator()(int*)", "a" * 5000])

    def find_matches(text):
        return match_filter(names, text).arg_true().to_list()

    assert (find_matches("[K]"), find_matches("(int*"), find_matches("^ma|^op")) == ([0], [2], [1, 2])
    assert find_matches("([") == find_matches("(a*)*b$") == find_matches("((a{99}){99}){99}$") == []


def test_equal_row_is_found_at_the_same_or_another_index():
    old = create_tree([{"name": "a"}, {"name": "b"}, {"name": "x", "parent": 0}, {"name": "x", "parent": 1}])
    new = create_tree([{"name": "a"}, {"name": "b"}, {"name": "x", "parent": 1}])
    assert [new.find_equal_row(old, row) for row in range(4)] == [0, 1, 0, 2]
