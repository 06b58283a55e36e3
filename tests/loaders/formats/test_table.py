"""Tables of measurements. Every fixture here is synthetic, except those read from the corpus."""

import datetime
import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from perfdive.loaders.formats import table
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, get_corpus_path, get_report
from tests.support.tables import get_values, list_notices, load_table

EXPECTED_VALUES = {("a", "cycles"): 1200.5, ("a", "misses"): 7, ("b", "cycles"): 1100.25, ("b", "misses"): 9}
TABLE_SYNTAXES = {
    "markdown": "| counter | a | b |\n|---|--:|--:|\n| cycles | 1200.5 | 1100.25 |\n| misses | 7 | 9 |",
    "no outer bars": "counter | a | b\n--- | --- | ---\ncycles | 1200.5 | 1100.25\nmisses | 7 | 9\n",
    "prose and bold": "# Results\n\nOn one core, as before.\n\n| | a | b |\n|-|-|-|\n"
    "| `cycles` | 1,200.5 | **1,100.25** |\n| misses | 7 | 9 |\n\nTaken on May 3, 2024\n",
    "box": "┌─────────┬────────┬─────────┐\n│ counter │ a      │ b       │\n├─────────┼────────┼─────────┤\n"
    "│ cycles  │ 1200.5 │ 1100.25 │\n│ misses  │ 7      │ 9       │\n└─────────┴────────┴─────────┘\n",
    "ascii box": "+--+--+--+\n| event | a | b |\n+--+--+--+\n| cycles | 1200.5 | 1100.25 |\n+--+--+--+\n"
    "| misses | 7 | 9 |\n+--+--+--+\n",
    "csv": "counter,a,b\ncycles,1200.5,1100.25\nmisses,7,9\n",
    "quoted": '"counter","a","b"\n"cycles","1,200.5","1,100.25"\n"misses","7","9"\n',
    "tsv": "COUNTER\ta\tb\ncycles\t1200.5\t1100.25\nmisses\t7\t9\n",
    "semicolons": "sep=;\ncounter;a;b\ncycles;1.200,5;1 100,25\nmisses;7;9\n",
    "titles": "Results,,\nHost:,lab,\n,,\ncounter,a,b,\ncycles,1200.5,1100.25,\n,,,\n\nmisses,7,9,\nEnd,,\n",
    "aligned": "counter       a        b\n-------  ------  -------\n"
    "cycles   1200.5  1100.25\nmisses        7        9\n",
    "pandas": "             a        b\ncycles  1200.5  1100.25\nmisses     7.0     9.00\n",
    "gnuplot": "# run cycles misses\na 1200.5 7\nb 1100.25 9\n",
    "runs as rows": "build,cycles,misses\na,1200.5,7\nb,1100.25,9\n",
    "no corner": ",cycles,misses\na,1.2005e3,7\nb,1100.25,9\n",
    "pandas index": ",run,cycles,misses\n0,a,1200.5,7\n1,b,1100.25,9\n",
    "corner names the columns": "build,a,b\ncycles,1200.5,1100.25\nmisses,7,9\n",
    "long": "Run,Metric,Value\na,cycles,1200.5\na,misses,7\nb,cycles,1100.25\nb,misses,9\n",
    "merged cells": "run,metric,value\na,cycles,1200.5\n,misses,7\nb,cycles,1100.25\n,misses,9\n",
    "line break in a cell": 'run,note,cycles,misses\na,"cold,\nslow",1200.5,7\nb,,1100.25,9\n',
    "labels last": "a,b,counter\n1200.5,1100.25,cycles\n7,9,misses\n",
    "no units": "counter,a,b,meaning\n-,-,-,-\ncycles,1200.5,1100.25,ticks\nmisses,7,9,\n",
    "joined files": "run,cycles,misses\na,1200.5,7\nrun,cycles,misses\nb,1100.25,9\n",
    "two tables": "| counter | a | b |\n|-|-|-|\n| cycles | 1200.5 | 1100.25 |\n\nCaches\n\n"
    "| event | a | b |\n|-|-|-|\n| misses | 7 | 9 |\n",
    "group rows": "| counter | a | b |\n|-|-|-|\n| **Core** | | |\n| cycles | 1200.5 | 1100.25 |\n"
    "| **Caches** |\n| misses | 7 | 9 |\n",
}


@pytest.mark.parametrize("name", TABLE_SYNTAXES)
def test_every_syntax_gives_the_same_measurements(name):
    dataset = load_table(TABLE_SYNTAXES[name])
    assert (dataset.runs, get_values(dataset), dataset.notices) == (("a", "b"), EXPECTED_VALUES, ())
    assert dataset.measurements.select("benchmark", "unit", "repetition").unique().rows() == [("", None, 0)]


@pytest.mark.parametrize(
    ("label", "cell", "value", "unit", "resolution"),
    [
        ("time (ms)", "12.50", 0.0125, "s", 1e-5),
        ("TIME [MS]", "12", 0.012, "s", 1e-3),
        ("latency_us", "3", 3e-6, "s", 1e-6),
        ("time/s", "3", 3, "s", 1),
        ("ns / add", "3", 3e-9, "s", 1e-9),
        ("ns_per_op", "3", 3e-9, "s", 1e-9),
        ("ops_per_sec", "3", 3, "ops/s", 1),
        ("read MB/s", "1.5", 1.5e6, "B/s", 1e5),
        ("peak_rss_kb", "3", 3000, "B", 1000),
        ("misses (%)", "4.99%", 4.99, "%", 0.01),
        ("time (s)", "250 µs", 250e-6, "s", 1e-6),
        ("time", "1m23.4s", 83.4, "s", 0.1),
        ("time", "1:02:03", 3723, "s", 1),
        ("time", "1.5 s (+3%)", 1.5, "s", 0.1),
        ("time", "1.5 s ✅", 1.5, "s", 0.1),
        ("memory", "1.5 GiB", 1.5 * 2**30, "B", 0.1 * 2**30),
        ("cycles", "1.2M", 1.2e6, None, 1e5),
        ("cycles (M)", "1.2", 1.2e6, None, 1e5),
        ("cycles", "12,34,567", 1234567, None, 1),
        ("cycles", "1'234'567", 1234567, None, 1),
        ("cycles", "2.5E+09", 2.5e9, None, 1e8),
        ("score", "−0,5", -0.5, None, 0.1),
        ("idq.ms_uops", "0.0002", 0.0002, None, 1e-4),
    ],
)
def test_units_and_resolution(label, cell, value, unit, resolution):
    for text in (f"| counter | a |\n|-|-|\n| {label} | {cell} |\n", f"run\t{label}\na\t{cell}\n"):
        (row,) = load_table(text).measurements.iter_rows(named=True)
        assert (row["metric"], row["unit"]) == (label, unit)
        assert (row["value"], row["resolution"]) == approx((value, resolution))


def test_row_of_units_belongs_to_the_header():
    dataset = load_table("run,time,memory\n,ms,MB\na,5,2\n")
    assert get_values(dataset) == {("", "time (ms)"): 0.005, ("", "memory (MB)"): 2e6}


def test_value_with_mismatched_unit_is_discarded():
    dataset = load_table("counter,a,b\ntime,12 ms,11\n")
    assert (get_values(dataset, "run"), list_notices(dataset)) == ({"a": 0.012, "b": None}, [("damaged", 2)])


def test_other_numbers_determine_the_decimal_mark():
    assert get_values(load_table("counter;a;b\ntime;1.234;2,5\n"), "run") == {"a": 1234, "b": 2.5}
    assert get_values(load_table("counter;a;b\ntime;1.234;2.5\n"), "run") == {"a": 1.234, "b": 2.5}
    assert get_values(load_table("counter\ta\tb\ntime\t1,234\t0,512\n"), "run") == {"a": 1.234, "b": 0.512}


def test_ambiguous_decimal_mark_is_reported_with_its_fix():
    dataset = load_table("| counter | a | b |\n|-|-|-|\n| cycles | 1,234 | 999 |\n")
    assert get_values(dataset, "run") == {"a": 1234, "b": 999}
    assert (
        str(dataset.notices[0])
        == "input:3: 1,234 is read as 1234, and others likewise; if it means 1.234, write 1.2340"
    )
    with pytest.raises(InputError, match=r"input:3: 1,234 may be 1234 or 1\.234.*same decimal mark"):
        load_table("counter;a;b\ntime;2.5;2,5\ncycles;1,234;7\n")


def test_parameters_name_the_runs_and_repeats_are_repetitions():
    rows = [
        f"{impl},{size},{rep},lab,{size + rep}.5" for rep in (1, 2) for impl in "xy" for size in (64, 128)
    ]
    dataset = load_table("\n".join(["impl,size,Iteration,host,time", *rows, ""]))
    assert dataset.runs == ("x size=64", "x size=128", "y size=64", "y size=128")
    assert get_values(dataset)["y size=128", "time"] == [129.5, 130.5]
    assert get_values(dataset, field="repetition")["y size=128", "time"] == [0, 1]
    run_settings = dataset.settings.filter(run="y size=128").select("path", "value", "role").rows()
    assert run_settings == [
        (["impl"], "y", "choice"),
        (["size"], "128", "choice"),
        (["host"], "lab", "setting"),
    ]
    assert dataset.runs_are_variants


@pytest.mark.parametrize(
    ("text", "runs", "benchmarks", "metrics"),
    [
        ("threads,time\n1,8.0\n2,4.1\n", ["threads=1", "threads=2"], [""], ["time"]),
        ("build,size,time\na,100,1.5\nb,120,1.4\n", ["a", "b"], [""], ["size", "time"]),
        ("run,time\n1,8.0\n2,8.1\n", [""], [""], ["time"]),
        ("cycles,instructions\n100,200\n101,200\n", [""], [""], ["cycles", "instructions"]),
        ("widgets,time\n100,2.0\n100,2.1\n", [""], [""], ["time"]),
        ("version,time\n3.9,8.0\n3.10,8.1\n", ["3.9", "3.10"], [""], ["time"]),
        ("metric,value\ncycles,5\nmisses,3\n", [""], [""], ["cycles", "misses"]),
        ("counter,1,2,4\ncycles,5,6,7\n", ["1", "2", "4"], [""], ["cycles"]),
        ("counter,1 thread,2 threads\ncycles,5,6\n", ["1 thread", "2 threads"], [""], ["cycles"]),
        ("counter,real,fast\ncycles,5,6\n", ["real", "fast"], [""], ["cycles"]),
        ("counter,main,branch,version\ncycles,5,6,7\n", ["main", "branch", "version"], [""], ["cycles"]),
        ("benchmark,time\nfft,1\nlu,2\n", [""], ["fft", "lu"], ["time"]),
        ("benchmark,gcc,clang\nfft,1,2\nlu,2,3\n", ["gcc", "clang"], ["fft", "lu"], ["value"]),
        ("test,gcc (ms),clang (ms)\nfft,1,2\n", ["gcc", "clang"], ["fft"], ["time"]),
        ("test,gcc (ms),clang (s)\nfft,1,2\n", ["gcc", "clang"], ["fft"], ["time"]),
        ("test,parse_ms,link_ms\nfft,1,2\n", [""], ["fft"], ["parse_ms", "link_ms"]),
        ("group,counter,a,b,meaning\ncore,cycles,1,2,ticks\n", ["a", "b"], [""], ["cycles"]),
        (
            "impl,time,size\na,1,8\na,2,9\nb,1,8\nb,3,9\n",
            ["a size=8", "a size=9", "b size=8", "b size=9"],
            [""],
            ["time"],
        ),
        ("ex_ret_brn,cycles\n7,1\n5,2\n6,2\n", [""], [""], ["ex_ret_brn", "cycles"]),
        (
            "test,n,build,time\nfft,8,a,1\nfft,9,a,2\nfft,8,b,1\n",
            ["a", "b"],
            ["fft n=8", "fft n=9"],
            ["time"],
        ),
        ("round,time\ncold,9\nwarm,2\n", ["cold", "warm"], [""], ["time"]),
        ("alpha,metric,value\n0.1,time,9\n0.2,time,2\n", ["alpha=0.1", "alpha=0.2"], [""], ["time"]),
        ("test,gcc,clang\nfft,1 ms,2 ms\nlu,2 s,n/a\n", ["gcc", "clang"], ["fft", "lu"], ["time"]),
        ("name,before,after,speedup\nfft,1,2,0.5x\n", ["before", "after"], ["fft"], ["value"]),
        ("test,old time,new time,old rss,new rss\nfft,1,2,3,4\n", ["old", "new"], ["fft"], ["time", "rss"]),
        ("program,compiler,time\nfft,gcc,1\nfft,clang,2\n", ["gcc", "clang"], ["fft"], ["time"]),
        ("benchmark,metric,a,b\nfft,time,1,2\nlu,time,3,4\n", ["a", "b"], ["fft", "lu"], ["time"]),
        ("test,trial 1,trial 2\nfft,1 s,2 s\n", [""], ["fft"], ["time"]),
        ("size,gcc,clang\n64,1.5,2.5\n128,3.5,4.5\n", ["gcc", "clang"], ["size=64", "size=128"], ["value"]),
        (
            "test,size,build,time\nfft,8,a,1\nfft,8,b,2\nlu,9,a,3\nlu,9,b,4\n",
            ["a", "b"],
            ["fft", "lu"],
            ["size", "time"],
        ),
        ("run,time\na,1\nb,2\nTotal,3\n", ["a", "b"], [""], ["time"]),
        ("run,time,total\na,1,2\nb,2,3\n", ["a", "b"], [""], ["time", "total"]),
    ],
)
def test_columns_are_assigned_to_runs_benchmarks_and_metrics(text, runs, benchmarks, metrics):
    dataset = load_table(text)
    names = [
        dataset.measurements[name].unique(maintain_order=True).to_list() for name in ("benchmark", "metric")
    ]
    assert [list(dataset.runs), *names] == [runs, benchmarks, metrics]


def test_two_sweeps_are_compared_point_by_point(tmp_path):
    for name, slowest in (("old", "8.00"), ("new", "16.00")):
        (tmp_path / name).write_text(f"benchmark,size,time\nfft,10,1.00\nfft,100,{slowest}\n")
    rows = get_report("counters", tmp_path / "old", tmp_path / "new")["rows"]
    changes = {row["benchmark"]: row["change"] for row in rows if row["run"] == "new"}
    assert changes == {"size=10/fft": 0, "size=100/fft": 1, "geomean": approx(2**0.5 - 1)}


def test_long_form_uses_the_unit_column():
    dataset = load_table(
        "benchmark,run,metric,value,unit\nfft,a,time,12,ms\nfft,b,time,2,s\nfft,a,rate,3,Gflops/s\n"
    )
    assert get_values(dataset) == {("a", "time"): 0.012, ("b", "time"): 2, ("a", "rate"): 3}
    assert get_values(dataset, "metric", field="unit") == {"time": ["s", "s"], "rate": "Gflops/s"}


def test_summary_statistics_are_loaded():
    fields = ("metric", "value", "statistic", "stddev", "min", "max")
    dataset = load_table(
        "| Command | Mean [ms] | Min [ms] | Max [ms] |\n|:-|-:|-:|-:|\n"
        "| `a \\| b` | 10.2 ± 0.3 | 9.9 | 11.0 |\n"
    )
    assert dataset.settings["value"].to_list() == ["a | b"]
    assert dataset.measurements.select(fields).row(0) == approx(
        ("Mean [ms]", 0.0102, "mean", 0.0003, 0.0099, 0.011)
    )
    dataset = load_table("run,time_ms,time_stddev_us,max_rss\na,10,500,7\n")
    assert get_values(dataset, "metric", field="stddev") == {"time_ms": approx(0.0005), "max_rss": None}


def test_titles_distinguish_repeated_tables():
    block = "## {}\n\nSome words.\n\n| counter | a | b |\n|-|-|-|\n| cycles | {} | 2 |\n\n"
    dataset = load_table(block.format("fft", 1) + block.format("lu", 3))
    assert get_values(dataset, "benchmark", "run") == {
        ("fft", "a"): 1,
        ("fft", "b"): 2,
        ("lu", "a"): 3,
        ("lu", "b"): 2,
    }
    dataset = load_table(block.format("Run 1", 1) + block.format("Run 2", 3))
    assert get_values(dataset, "benchmark", "run") == {("", "a"): [1, 3], ("", "b"): [2, 2]}
    dataset = load_table("Before\nbenchmark,time\nfft,1\n\nAfter\nbenchmark,time\nfft,2\n")
    assert get_values(dataset, "run", "benchmark") == {("Before", "fft"): 1, ("After", "fft"): 2}


def test_text_rows_are_settings():
    dataset = load_table("counter,a,b\ncompiler,gcc,clang\ncycles,1,2\n")
    assert dataset.settings.select("run", "path", "value").rows() == [
        ("a", ["compiler"], "gcc"),
        ("b", ["compiler"], "clang"),
    ]
    assert get_values(dataset, "run") == {"a": 1, "b": 2}


def test_missing_and_failed_values_have_reasons():
    dataset = load_table("counter,a,b,c,d,e\ncycles,1,,<not counted>,TIMEOUT,1x2\n")
    assert dataset.measurements["missing"].to_list() == [
        None,
        "no value",
        "not counted",
        "no value",
        "not a number",
    ]
    assert dataset.measurements["failure"].to_list() == [None, None, None, "timeout", None]
    assert str(dataset.notices[0]).startswith("input:2: '1x2' is not a number")
    dataset = load_table("run,time,exit_code\na,5,0\nb,0.1,139\n")
    assert get_values(dataset, "run", field="failure") == {"a": None, "b": "exit_code 139"}


def test_status_beside_several_runs_fails_none_of_them():
    assert load_table("test,old,new,status\nfft,1,2,FAIL\n").measurements["failure"].null_count() == 2


def test_declared_direction_is_kept():
    dataset = load_table("Scores, higher is better\n\nbenchmark,a,b\nfft,1,2\n")
    assert dataset.measurements["direction"].to_list() == [1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "| counter | a | b |\n|-|-|-|\n| cycles | 1.50 | 2.50 |\n| misses | 3.50 | 4.5",
        "counter,a,b\n\ncycles,1.50,2.50\nmisses,3.50,4.5",
        "counter,a,b\n\ncycles,1.50,2.50\nmisses,3.50,",
        "counter,a,b\n\ncycles,1.50,2.50\nmisses,3.5",
        "counter,a,b\n\ncycles,1.50,2.50\nmis",
        "counter,a,b\n\ncycles,1.50,2.50\nmisses,3,50,4,50\n",
    ],
)
def test_malformed_row_is_skipped_with_its_line_number(text):
    dataset = load_table(text)
    assert (get_values(dataset, "run"), list_notices(dataset)) == ({"a": 1.5, "b": 2.5}, [("damaged", 4)])


def test_table_with_malformed_first_row_is_detected():
    assert list_notices(load_table("counter,a,b\ncycles,1\nmisses,3,4\n")) == [("damaged", 2)]
    for text in ("counter,a,b\n", "| counter | a | b |\n|-|-|-|\n| cycles | 1"):
        with pytest.raises(InputError, match="rows with numbers beneath"):
            load_table(text)


def test_rows_beyond_the_scanned_prefix_are_validated():
    rows = "".join(f"event_{number},1,2\n" for number in range(9000))
    dataset = load_table(f"counter,a,b\n{rows}counter,a,b\nlast,1,2\ncounter,c,d\nother,3,4\n")
    assert (dataset.measurements.height, list_notices(dataset)) == (18002, [("damaged", 9004)])


@pytest.mark.parametrize(
    "text",
    [
        "We ran it twice, and it was slow.\nThe time was 3, or maybe 4\n",
        "name,age,city\nAda,36,London\nBo,41,Oslo\n",
        "| option | meaning |\n|-|-|\n| -n | how many |\n",
        "int time = 1;\nint size = 2;\n",
        "time = 1\nsize = 2\nthreads = 3\n",
        "2024-01-01 12:00:01 INFO time 12\n2024-01-01 12:00:02 INFO time 13\n",
        '{"time": [\n1, 2,\n3, 4]}\n',
        "1,2,3\n4,5,6\n",
        "  THE RUNTIME LIBRARY TERMS\nRelease 2.0, 12 May 2020\n1. Scope of these terms.\n",
        "/* Offsets\n   field  bytes  time\n   name   100    0\n   mode   8      1\n*/\n#define N 2\n",
        "        total  used  free\nMem:    7900   810   300\nSwap:   0      0     0\n",
        "Filesystem  Size  Used Avail Use% Mounted\n/dev/sda1    20G   11G  8.1G  58% /\n",
    ],
)
def test_text_without_measurements_is_not_detected(text):
    assert not table.sniff(SourcePrefix(text.encode()))


def test_frame_loads_like_the_equivalent_csv():
    frame = pl.DataFrame(
        {
            "build": pl.Series(["a", "a", "b"], dtype=pl.Categorical),
            "cycles": [1.234, 1.5, None],
            "elapsed": [datetime.timedelta(milliseconds=ms) for ms in (5, 6, 7)],
        }
    )
    dataset = table.load_frame(frame, "frame")
    assert get_values(dataset, "run", "metric")["a", "cycles"] == [1.234, 1.5]
    assert get_values(dataset, "run", "metric")["b", "elapsed"] == approx(0.007)
    assert (dataset.measurements["resolution"].null_count(), dataset.notices) == (6, ())
    with pytest.raises(InputError, match="frame: no column"):
        table.load_frame(pl.DataFrame({"name": ["a"]}), "frame")


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=2, max_size=4),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_round_trip_in_every_locale(hundredths, marks):
    cells = [f"{number / 100:,.2f}".translate(str.maketrans(",.", marks)) for number in hundredths]
    dataset = load_table("time;cycles\n" + "".join(f"{cell};1\n" for cell in cells))
    assert dataset.measurements.filter(metric="time")["value"].to_list() == [n / 100 for n in hundredths]


def mutate_text(rng, text):
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text) + 1)
        filler = rng.choice(["", "", *'|,;\t\n"*.-0e(%±#', "ms", "\n\n", "run", "mean", "value"])
        text = (
            text[:index] if rng.random() < 0.15 else text[:index] + filler + text[index + rng.randint(0, 6) :]
        )
    return text


def test_mutated_input_loads_or_raises_input_error():
    rng, loaded_count = random.Random(1), 0
    for _ in range(150):
        text = mutate_text(rng, rng.choice(list(TABLE_SYNTAXES.values())))
        try:
            loaded_count += bool(table.load(create_source(text)).measurements.height)
        except InputError as error:
            assert str(error).startswith("input")
    assert loaded_count > 50


def test_corpus_tables():
    def load_corpus_table(name):
        return table.load(read_file(get_corpus_path(name), name))

    core = load_corpus_table("core/lu-counters.txt")
    assert (len(core.runs), core.measurements.height, core.notices) == (6, 38 * 6, ())
    assert get_values(core)["LUsmallv4w1", "cycles"] == 102.311
    bold = get_values(load_corpus_table("counters/tables/bold-friendly-names.md"))
    assert len(bold) == 15 * 3
    assert bold["Implementation C", "Instructions"] / bold["Implementation C", "Cycles"] == approx(
        1.047, abs=5e-4
    )
    assert (
        len(get_values(load_corpus_table("counters/tables/runs-as-rows-empty-cols.csv"))["life_v1", "cycles"])
        == 5
    )
    assert len(load_corpus_table("counters/tables/runs-as-rows-params.csv").runs) == 3 * 4 * 4


def test_iterations_that_were_swept_are_not_repetitions():
    swept = load_table("function,iterations,time\nf,1000,1\nf,100000,100\ng,1000,2\ng,100000,200\n")
    assert get_values(swept, "run")["g iterations=100000"] == 200
    calibrated = load_table("function,iterations,time\nf,1000,1\nf,2000,1.5\ng,500,2\ng,1000,2.5\n")
    assert get_values(calibrated, "run") == {"f": [1, 1.5], "g": [2, 2.5]}


@pytest.mark.parametrize("word", ["run", "trial "])
def test_numbered_columns_beside_their_mean_are_repetitions(word):
    dataset = load_table(f"benchmark,{word}1,{word}2,mean\na,1,3,2\nb,4,6,5\n")
    assert (get_values(dataset, "benchmark"), list_notices(dataset)) == (
        {"a": [1, 3], "b": [4, 6]},
        [("skipped", 1)],
    )


def test_comparison_suffix_in_a_cell_is_ignored():
    dataset = load_table(
        "| test | base | new |\n|-|-|-|\n| a | 2 s | 1 s: 2.00x faster |\n| b | 3 s | not significant |\n"
    )
    assert get_values(dataset, "run") == {"base": [2, 3], "new": [1, None]}


def test_one_column_holds_repetitions():
    assert get_values(load_table("time (ms)\n1000\n3000\n"), "metric") == {"time (ms)": [1, 3]}
    assert not table.sniff(SourcePrefix(b"chapter\n1\n2\n"))


def test_numeric_headers_after_a_parameter_are_runs():
    assert get_values(load_table("threads,1,2\ntime,10,6\ncycles,7,8\n"))["2", "time"] == 6


def test_input_size_is_a_setting():
    assert get_values(load_table("file,input_size,time\na,10,1\nb,20,2\n"), "metric") == {"time": [1, 2]}


def test_too_many_columns_are_refused(monkeypatch):
    for module in ("layout", "grid"):
        monkeypatch.setattr(f"perfdive.loaders.formats.table.{module}.MAX_COLUMNS", 3)
    with pytest.raises(InputError, match="limit of 3 columns"):
        load_table("counter,a,b,c,d\ncycles,1,2,3,4\n")


def test_first_row_of_rates_is_not_a_units_row():
    dataset = load_table("benchmark,old,new\nread,10 MB/s,20 MB/s\nping,1.5M req/s,900K req/s\n")
    assert get_values(dataset, "benchmark") == {"read": [1e7, 2e7], "ping": [1.5e6, 9e5]}
    assert list_notices(dataset) == []


@pytest.mark.parametrize(
    ("header", "value", "unit"),
    [
        ("MB/s per core", 3e6, "B/s"),
        ("MB/J", 3, "MB/J"),
        ("MB/core/s", 3e6, "B/s"),
        ("MB/s read", 3e6, "B/s"),
        ("GB/s ↑", 3e9, "B/s"),
        ("GB/h", 3e9 / 3600, "B/s"),
        ("M rows/s", 3e6, "rows/s"),
        ("speed (Million ops/s)", 3e6, "ops/s"),
        ("runtime/ms", 3e-3, "s"),
        ("elapsed/s", 3, "s"),
        ("p99/us", 3e-6, "s"),
        ("max/min", 3, None),
        ("read 4 KB", 3, None),
        ("latency at 100 req/s", 3, None),
        ("latency (100 req/s)", 3, None),
        ("write (4 MB/s) ms", 3e-3, "s"),
        ("p_99_ms", 3e-3, "s"),
    ],
)
def test_unit_is_parsed_from_header(header, value, unit):
    row = load_table(f"build,{header},cycles\na,3,100\n").measurements.row(0, named=True)
    assert (row["value"], row["unit"]) == (approx(value), unit)


@pytest.mark.parametrize(
    "cell", ["'12 ms'", "*12 ms*", "_12 ms_", "12&nbsp;ms", "🚀 12 ms", "12 ms (± 1)", "12<sub>±1</sub> ms"]
)
def test_markup_around_a_number_is_ignored(cell):
    dataset = load_table(f"| build | time |\n|-|-|\n| a | {cell} |\n")
    assert get_values(dataset, "metric") == {"time": approx(0.012)}
    assert dataset.measurements["stddev"][0] == (approx(0.001) if "±" in cell else None)


@pytest.mark.parametrize(
    ("phrase", "direction"),
    [
        ("higher score is better", 1),
        ("greater is better", 1),
        ("higher = better", 1),
        ("the lower the better", -1),
        ("faster is better", None),
    ],
)
def test_direction_phrases(phrase, direction):
    assert load_table(f"build,score ({phrase}),cycles\na,3,100\n").measurements["direction"][0] == direction


DOTNET = """\
| Method | Count | Mean | Error | StdDev | Median | Allocated |
|---|---|--:|--:|--:|--:|--:|
| &#39;a b&#39; | 10 | 4.0 ns | 0.2 ns | 0.5 ns | 3.9 ns | - |
| &#39;a b&#39; | 500 | 90.0 ns | 0.2 ns | 0.7 ns | 89.0 ns | 1.5 KB |
| c | 10 | NA | NA | NA | NA | - |
"""


def test_benchmarkdotnet_parameters_and_allocations():
    dataset = load_table(DOTNET)
    assert dataset.runs == ("a b Count=10", "a b Count=500", "c Count=10")
    assert get_values(dataset, "metric")["Allocated"] == [0, 1536, None]
    assert get_values(dataset, "metric", field="stddev")["Median"][:2] == approx([0.5e-9, 0.7e-9])


def test_numeric_columns_before_the_benchmark_are_parameters():
    dataset = load_table(
        "| model | size | params | ngl | test | t/s |\n|-|-|-|-|-|-|\n"
        "| m | 2.0 GiB | 3.1 B | 0 | pp64 | 100.0 ± 1.0 |\n| m | 2.0 GiB | 3.1 B | 8 | pp64 | 150.0 ± 1.0 |\n"
    )
    assert get_values(dataset) == {("ngl=0", "t/s"): 100, ("ngl=8", "t/s"): 150}


@pytest.mark.parametrize(
    "text",
    [
        "case,file size,before,after\na,5 MB,4 s,2 s\n",
        "metric,size,before,after\ntime,64×48,4 s,2 s\n",
        "metric,threads,before,after\ntime,8,4 s,2 s\n",
        "benchmark,main,PR,result\na,4 s,2 s,2.0x\n",
        "benchmark,after,before\na,2 s,4 s\n",
        "benchmark,Current: 1a2b,Previous: 3c4d\na,2 s,4 s\n",
        "test,t/s master,t/s PR\na,4,2\n",
    ],
)
def test_two_sides_are_the_only_runs_and_baseline_is_first(text):
    dataset = load_table(text)
    assert [get_values(dataset, "run")[run] for run in dataset.runs] == [4, 2]


def test_column_of_ranges_is_reported():
    dataset = load_table("framework,time,memory,commit\na,4 s,10-20 MB,1a2b3c4d\nb,2 s,30-40 MB,5e6f7a8b\n")
    assert list_notices(dataset) == [("skipped", 1)]
    assert "'memory'" in dataset.notices[0].text


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [
        ("throughput_mb_s", 3e6, "B/s"),
        ("bandwidth_GiB_s", 3 * 2**30, "B/s"),
        ("ThroughputMBps", 3e6, "B/s"),
        ("ops_sec", 3, "ops/s"),
        ("decode_tok_s", 3, "tok/s"),
        ("throughput_docs_s", 3, "docs/s"),
        ("RequestsPerSecond", 3, "Requests/s"),
        ("query_s", 3, "s"),
        ("time_all_rows_s", 3, "s"),
        ("load_rows_s", 3, None),
        ("insert_500_ops_s", 3, None),
        ("fp16_tok_s", 3, "tok/s"),
        ("latency 99%", 3, None),
        ("Time Ms", 0.003, "s"),
        ("timeMs", 0.003, "s"),
        ("peakMemoryMiB", 3 * 2**20, "B"),
        ("heap (megabytes)", 3e6, "B"),
    ],
)
def test_unit_is_parsed_from_identifier(name, value, unit):
    for text in (f"build,{name}\na,3\n", f"metric,a,b\n{name},3,3\n"):
        row = table.load(create_source(text)).measurements.row(0, named=True)
        assert (row["value"], row["unit"]) == (approx(value), unit)


def test_confidence_bounds_are_not_metrics():
    dataset = load_table("build,MeanMs,CILowMs,CIHighMs,minimum_ms\na,5,4,6,3\nb,8,7,9,6\n")
    assert get_values(dataset) == approx({("a", "MeanMs"): 0.005, ("b", "MeanMs"): 0.008})


def test_sweep_named_like_a_metric_is_not_pooled():
    dataset = load_table("heap_MiB,trial,time\n2,1,10\n2,2,11\n16,1,70\n16,2,71\n")
    assert get_values(dataset) == {("heap_MiB=2", "time"): [10, 11], ("heap_MiB=16", "time"): [70, 71]}
    dataset = load_table("target_qps,latency\n100,2\n900,7\n")
    assert get_values(dataset) == {("target_qps=100", "latency"): 2, ("target_qps=900", "latency"): 7}
    dataset = load_table("rss,trial,time\n2,1,10\n2,2,11\n3,3,12\n3,4,13\n")
    assert get_values(dataset, "metric") == {"rss": [2, 2, 3, 3], "time": [10, 11, 12, 13]}


@pytest.mark.parametrize("header", ["system,query", "Method,Function", "tool,op_name"])
def test_one_query_is_not_compared_with_another(header):
    dataset = load_table(f"{header},time\na,x,1\na,y,50\nb,x,2\nb,y,40\n")
    assert get_values(dataset, "run", "benchmark") == {
        ("a", "x"): 1,
        ("a", "y"): 50,
        ("b", "x"): 2,
        ("b", "y"): 40,
    }


def test_every_column_of_work_names_the_benchmark():
    dataset = load_table("impl,op,dataset,time\na,get,x,1\na,get,y,50\nb,get,x,2\nb,get,y,40\n")
    assert get_values(dataset, "benchmark") == {"get x": [1, 2], "get y": [50, 40]}


def test_short_failure_row_is_not_a_title():
    dataset = load_table("rep,build,cycles,time\n1,a,10,1\n1,b,it failed to start\n2,a,12,2\n")
    assert get_values(dataset, "benchmark", "metric")["", "cycles"] == [10, 12]
    assert list_notices(dataset) == [("damaged", 3)]


def test_header_width_mismatch_is_reported():
    with pytest.raises(InputError, match="the row has 4 cells, but the header has 3"):
        load_table("n,swaps,time\n10,4,0,25\n20,9,1,75\n")


def test_percentile_headers():
    dataset = load_table(
        "Type,Name,Requests/s,50%,99%\nGET,/a,4,10,30\nGET,/b,5,20,60\n,Aggregated,9,15,55\n"
    )
    assert get_values(dataset, "metric") == {"Requests/s": [4, 5], "50%": [10, 20], "99%": [30, 60]}


def test_input_size_column_is_not_a_run():
    assert load_table("benchmark,n,gcc,clang\nfft,64,4,3\nlu,900,8,7\n").runs == ("gcc", "clang")


@pytest.mark.parametrize(
    "text",
    [
        "time_ms,benchmark,build\n5,fft,a\n7,fft,b\n",
        "benchmark,build,time\n,,ms\nfft,a,5\nfft,b,7\n",
        "value,unit,benchmark,build\n5,ms,fft,a\n7,ms,fft,b\n",
    ],
)
def test_only_value_column_may_be_first_or_have_a_units_row(text):
    dataset = load_table(text)
    assert get_values(dataset, "run", "benchmark") == approx({("a", "fft"): 0.005, ("b", "fft"): 0.007})
    assert dataset.notices == ()


def test_log_with_a_leading_timestamp_is_not_a_table():
    assert not table.sniff(SourcePrefix(b"time,level,message\n0.5,info,started\n1.5,info,stopped\n"))
