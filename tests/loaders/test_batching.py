"""Many small files load as each would alone. All inputs are synthetic."""

import json
from itertools import product

import pytest

from perfdive.frames import RowSet
from perfdive.loaders import batching, detection, load
from perfdive.loaders.detection import create_caching_detector
from perfdive.loaders.formats import settings, table
from perfdive.model import MEASUREMENTS, Dataset
from tests.support import create_source
from tests.support.results import write_file, write_perf_stat


def write_hyperfine(path, command, seconds):
    result = {"command": command, "times": [seconds], "exit_codes": [0]}
    write_file(path, json.dumps({"results": [result]}))


@pytest.mark.parametrize("max_batch_bytes", [300, 1 << 20])
@pytest.mark.parametrize("is_directory", [False, True])
def test_each_file_keeps_its_values_and_errors(working_directory, monkeypatch, max_batch_bytes, is_directory):
    monkeypatch.setattr(batching, "_MAX_BATCH_BYTES", max_batch_bytes)
    write_perf_stat("results/a.txt", 1)
    write_hyperfine("results/b.json", "./b", 2)
    write_hyperfine("results/c.json", "\ud800", 3)
    write_file("results/d.txt", "BenchmarkD-8 \t 10\t 4000000000 ns/op\n")
    write_file("results/e.txt", "# started on Monday\n")
    write_perf_stat("results/f.txt", 6)
    paths = ["results"] if is_directory else sorted((working_directory / "results").iterdir())
    data = load(*paths)
    assert data.measurements.filter("primary")["run", "value"].rows() == [
        ("a", 1),
        ("b", 2),
        ("d", 4),
        ("f", 6),
    ]
    assert data.settings.filter(run="b")["value"].to_list() == ["./b"]
    assert [notice.file[-6:] for notice in data.notices] == ["c.json", "/e.txt"]
    assert "no Unicode character" in data.notices[0].text


def test_shared_frame_is_sliced_and_concatenated_in_any_order():
    datasets = [
        Dataset(measurements=[{"value": value} for value in values]) for values in ([1, 2], [], [3], [4])
    ]
    row_sets = [data.get_row_set("measurements") for data in datasets]
    RowSet.build_shared_frame(row_sets)
    assert [data.measurements["value"].to_list() for data in datasets] == [[1, 2], [], [3], [4]]
    assert [rows.list_values("value") for rows in row_sets] == [[1, 2], [], [3], [4]]
    assert all(data.measurements.schema == MEASUREMENTS for data in datasets)
    assert RowSet.concat_frames([row_sets[i] for i in (3, 0, 1, 2, 2)])["value"].to_list() == [4, 1, 2, 3, 3]


def test_malformed_source_does_not_prevent_its_batch_from_loading(working_directory):
    for index in range(7):
        write_file(
            f"profiles/{'abcdefg'[index]}.folded", "main\n" if index == 4 else f"main;parse {index + 1}\n"
        )
    data = load("profiles", format="folded")
    assert [symbols.values["cost"].sum() for symbols in data.symbol_tables] == [1, 2, 3, 4, 6, 7]
    assert [notice.file for notice in data.notices] == ["profiles/e.folded"]


@pytest.mark.parametrize(
    ("header", "bodies"),
    [
        ("benchmark,time (ms),ratio", ["a,1.5,2", "b,2.5,3 / b,3.5,4", "c,,FAIL", "d,x,1"]),
        ("time", ["1.5 / 2.5", "3.5 / 4.5 / 5.5"]),
        ("metric,value", ["cycles,5 / cc,gcc", "cycles,6 / cc,7", "cycles,7 / status,crashed", "cycles,8"]),
        (
            "name,size,time",
            ["a,1,5 / a,2,6", "a,1,5 / b,1,6", "a,1,5 / a,1,60", "a,1,5 / b,2,6 / total,3,11"],
        ),
        ("build,threads,time", ["old,1,5 / new,1,6", "x,1,5 / x,2,3", "new,1,6 / old,1,5", "x,1,5 / ,2,3"]),
        ("name,depth,time", ["a,1,5 / a,2,6 / a,4,7", "a,1,5 / a,1,6 / a,1,7", "a,1,5 / # cold / a,1,9"]),
        ("test;time", ["a;1,234 / b;1,5", "a;1,234 / b;1.5", "a;1,234", "a;2 ms / a;3"]),
        ("test,old,new,change", ["a,1,2,+100%", "b,2,1,-50%", "c,1", "d,1,1,0%"]),
    ],
)
def test_concatenated_tables_load_as_each_would_alone(header, bodies):
    def describe_dataset(data):
        return data.runs, data.measurements.rows(), data.settings.rows(), data.notices, data.runs_are_variants

    texts = [f"{header} / {body} / ".replace(" / ", "\n") for body in bodies * 2]
    sources = [create_source(text, f"file{index}") for index, text in enumerate(texts)]
    batched = {source: data for source, data in zip(sources, table.load_batch(sources), strict=True) if data}
    assert batched or "test" in header or "depth" in header
    for source, data in batched.items():
        assert describe_dataset(data) == describe_dataset(table.load(source))


def test_small_tables_share_one_grid(working_directory, monkeypatch):
    monkeypatch.setattr(table, "load", None)
    for run, name in product(("old", "new"), "abc"):
        write_file(f"{run}/{name}.csv", f"metric,value\ntime (ms),{ord(name)}\n")
    rows = load("old", "new").measurements.filter(run="new")["benchmark", "value"].rows()
    assert rows == [("a", 0.097), ("b", 0.098), ("c", 0.099)]


def test_history_tables_are_not_batched(working_directory):
    for name in "ab":
        rows = "".join(f"{name},abcdef{day:02},2026-01-{day:02},{day}\n" for day in range(1, 13))
        write_file(f"results/{name}.csv", f"benchmark,commit,date,value\n{rows}")
    assert load("results", history=True).history.runs.height == 12


@pytest.mark.parametrize("key_count", [2, 600])
def test_settings_files_share_one_frame(key_count):
    documents = [{"a.b": {f"key{n}": n + offset for n in range(key_count)}} for offset in (0, 1)]
    documents[1]["command"] = "./app"
    first, second = settings.load_batch([create_source(json.dumps(document)) for document in documents])
    paths = [("a.b", f"key{n}") for n in range(key_count)]
    assert first.get_row_set("settings").list_values("path") == paths
    assert second.get_row_set("settings").list_values("path") == [*paths, ("command",)]
    assert second.settings["value"].to_list() == [*map(str, range(1, key_count + 1)), "./app"]


def test_cached_settings_format_is_checked_against_the_values():
    detect = create_caching_detector()
    texts = [json.dumps({"sizes": list(range(count))}) for count in (2, 3, 500)]
    assert [detect(create_source(text)) for text in texts] == ["settings", "settings", None]


def test_format_is_detected_once_for_perf_stat_files_of_different_commands(monkeypatch):
    sniffed_sources, detect_format = [], detection.detect_format
    monkeypatch.setattr(detection, "detect_format", lambda s: sniffed_sources.append(s) or detect_format(s))
    detect = create_caching_detector()
    texts = [
        f" Performance counter stats for '{command}':\n 5 cycles\n" for command in ("ls", "grep # tracer: x")
    ]
    assert [detect(create_source(text)) for text in texts] == ["perf_stat", "perf_stat"]
    assert len(sniffed_sources) == 1
