"""Folded stacks. The inline inputs are synthetic."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdive.loaders.detection import detect_format
from perfdive.loaders.formats import folded
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.formats.profiles.source_frames import parse_source_frames
from perfdive.loaders.reading import read_file
from tests.support import create_source, get_corpus_path, get_report
from tests.support.profiles import (
    check_batch,
    check_mutations,
    get_costs,
    get_stack_costs,
    list_malformed_notices,
)

TEXT = "app;main;parse(char const*, int) 5\napp;main 2\napp;main;read_[k] 3\napp;main 1\n"


def load_folded(text):
    return folded.load(create_source(text))


def test_self_cost_belongs_to_the_leaf_frame():
    (table,) = load_folded(TEXT).symbol_tables
    expected = {("", "app"): 0, ("", "main"): 3, ("", "parse(char const*, int)"): 5, ("", "read_[k]"): 3}
    assert get_costs(table) == get_costs(table, "samples") == expected
    assert get_stack_costs(table)["app;main"] == 3
    assert [name for (_, name), kind in get_costs(table, "kind").items() if kind] == ["read_[k]"]


def test_two_weights_are_two_runs():
    data = load_folded("a;b 1 2\na;c 0 4\na 3 0\n")
    assert data.runs == ("before", "after")
    assert [list(get_costs(table).values()) for table in data.symbol_tables] == [[3, 1, 0], [0, 2, 4]]


def test_trailing_number_in_frame_is_not_second_weight():
    (table,) = load_folded("app;Thread 1 7\napp;main 2\n").symbol_tables
    assert get_costs(table)["", "Thread 1"] == 7


def test_raw_addresses_are_one_symbol():
    (table,) = load_folded("a;0x7f12 1\na;[unknown] 2\na;[libc.so.6] 4\n 5\n").symbol_tables
    assert get_costs(table) == {("", "a"): 0, ("", "[unresolved]"): 8, ("", "[libc.so.6]"): 4}


@pytest.mark.parametrize(
    ("weights", "samples"),
    [([250000, 500000, 750000, 2500000], [1, 2, 3, 10]), ([1.5, 2], None), ([1, 987654321], None)],
)
def test_periods_and_durations_are_not_sample_counts(weights, samples):
    (table,) = load_folded("".join(f"f{n} {weight}\n" for n, weight in enumerate(weights))).symbol_tables
    assert table.unit == "weight"
    assert table.values.to_dict(as_series=False).get("samples") == samples


def test_truncation_is_reported():
    assert list_malformed_notices(load_folded(TEXT + "app;mai")) == [(5, "the file is truncated")]
    assert [(notice.kind, notice.line) for notice in load_folded(TEXT[:-1]).notices] == [("assumed", 4)]


@given(st.lists(st.tuples(st.lists(st.sampled_from("abc"), min_size=1), st.integers(0, 99)), min_size=1))
def test_costs_are_the_sums_by_last_frame(rows):
    (table,) = load_folded("".join(f"{';'.join(frames)} {weight}\n" for frames, weight in rows)).symbol_tables
    for (_, name), cost in get_costs(table).items():
        assert cost == sum(weight for frames, weight in rows if frames[-1] == name)


@pytest.mark.parametrize(
    "text", ["name;old;new\nsort;1,5;2\n", "cycles 12\nfaults 3\n", "x = 1; y = 2;\n", "run 1;2;size 4\n" * 9]
)
def test_other_text_is_not_detected(text):
    assert not folded.sniff(SourcePrefix(text.encode()))


def test_corpus_file_with_periods_loads():
    (table,) = folded.load(
        read_file(get_corpus_path("symbols/folded/codesign-serial.folded"), "x")
    ).symbol_tables
    assert table.values["cost"].sum() == 243639807572
    assert get_costs(table)["", "MoveParticlesSerial"] == 201586026186


def test_mutated_input_loads_or_raises_input_error():
    check_mutations(folded, TEXT)


@pytest.mark.parametrize(
    ("template", "symbol"),
    [
        ("parse (app.py:{})", "parse (app.py)"),
        (r"parse (C:\Program Files (x86)\app.py:{})", r"parse (C:\Program Files (x86)\app.py)"),
        ("call<void (int)>::operator() (functional:{})", "call<void (int)>::operator() (functional)"),
        ("app.py:Parser.parse:{}", "Parser.parse (app.py)"),
        ("<frozen runpy>:<module>:{}", "<module> (<frozen runpy>)"),
        ("/srv/my app/manage:run.<locals>.step:{}", "run.<locals>.step (/srv/my app/manage)"),
        ("block in each - /srv/app.rb:{}", "block in each (/srv/app.rb)"),
        ("app.py:{} - parse", "parse (app.py)"),
        ("json::parse:json.cpp:{}", "json::parse (json.cpp)"),
        ("org.App.parse(App.java:{})", "org.App.parse (App.java)"),
        ("java/util/HashMap.get:{}_[j]", "java/util/HashMap.get_[j]"),
    ],
)
def test_sampled_lines_belong_to_their_function(template, symbol):
    first, second = template.format(3), template.format(41)
    (table,) = load_folded(f"main;{first} 5\nmain;{second} 7\nmain;{first};{second} 1\n").symbol_tables
    assert get_costs(table) == {("", "main"): 0, ("", symbol): 13}
    assert parse_source_frames(pl.Series([first, second]))["line"].to_list() == [3, 41]


@pytest.mark.parametrize(
    "template",
    [
        "parse (module{}.py:3)",
        "module{}.py:parse:3",
        "(anonymous) (app.js:{}:9)",
        "(anonymous) (app.js:9:{})",
        "LazyCompile:~ /srv/app.js:{}",
        "App.js:{}",
        "kworker/u8:{}",
        "tid:{}",
    ],
)
def test_distinct_functions_are_not_merged(template):
    (table,) = load_folded(f"{template.format(1)} 5\n{template.format(2)} 7\n").symbol_tables
    assert table.values["cost"].to_list() == [5, 7]


def test_functions_pair_across_runs_after_their_lines_move(tmp_path):
    (tmp_path / "old").write_text("main (a.py:10);parse (a.py:3) 1000\nmain (a.py:11);parse (b.py:7) 200\n")
    (tmp_path / "new").write_text("main (a.py:12);parse (b.py:9) 600\nmain (a.py:13);parse (a.py:5) 1000\n")
    rows = get_report("symbols", tmp_path / "old", tmp_path / "new")["rows"]
    costs = {row["symbol"]: (row["base_cost"], row["cost"]) for row in rows if row["level"] == "symbol"}
    assert (costs["parse (a.py)"], costs["parse (b.py)"]) == ((1000, 1000), (200, 600))


def test_batch_equals_separate_loads():
    texts = [
        "main;parse 3\nmain;read 4\nmain;parse 1\n",
        "\n# comment\nread;main 5\nread;no_weight\nread;copy_[k] 2",
        "main (a.py:3);parse (a.py:9) 2\nmain (a.py:4) 7\n",
        "main;parse 3 4\nmain;read 4 9\n",
        "main;read 1 2\nmain;write 0 9\nmain;trunc",
        "main;parse 0.5\n",
        "main;a 2000\nmain;b 4000\nmain;c 6000\nmain;d 8000\n",
        "tid:7;main 6\n",
        "main (a.py:5);parse (a.py:8) 1\n",
    ]
    check_batch(folded, texts)


@pytest.mark.parametrize(("before", "after"), [("", ""), ("", "\n"), ("# comment\n", "\nmain;read 1\n")])
def test_stack_longer_than_the_sniffed_prefix_is_detected(before, after):
    stack = ";".join(f"function_{index}" for index in range(15_000))
    source = create_source(f"{before}{stack} 7{after}")
    assert detect_format(source) == "folded"
    assert get_stack_costs(folded.load(source).symbol_tables[0])[stack] == 7
