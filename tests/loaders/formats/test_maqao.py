"""MAQAO ONE View. Fixtures are synthetic; corpus values are those that MAQAO's own pages show."""

import random
import re

import polars as pl
import pytest

from perfdive.loaders.formats import maqao
from perfdive.loaders.formats.parsing.source import SourceDirectory, SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, get_corpus_path

JSON = r"""{ "config": {
"#": "a comment",
  "run_command": "<executable> --list [a,] \"#\": {x,}",
  "envv_OMP_NUM_THREADS": 4,
  "_frequencies": [4700000, ],
  "threshold": 0.010
"#": "*** Fields from the command line ***",
  "executable": "./app",
  }
}
}
"""
LUA = r"""executable = "./app"  -- the program
run_command = '<executable> "a\tb" \65'
dataset = os.getenv("HOME") .. "/in"
filter = { type = "number", ["value"] = -10; }
environment_variables = { {name = "B", value = "2"}, {name = "A", value = [[x\y]]} }
os.execute("touch ran")
"""
PASTED = """| lprof_params | |
| run_command | <executable> | tee log |
| cqa_params | { 1 = -a ; 2 = b ; c ; }, |
| excluded_areas | { { type = loop ; module = ; id = 7 ; }, }, |
| dataset | { not a table |
"""
PAGE = """<html><title>OV - app - Configs</title><table><tr><th></th><th>a</th><th>a</th></tr>
<tr><th>run_command</th><td>&lt;executable&gt; 1</td><td>&lt;executable&gt; 2</td></tr>
<tr><th>filter</th><td>{ type = all ; },<br></td><td>{ },<br></td></tr></table></html>"""
METRICS = """metric;help;value;color;details;
loops_time;"Percentage; of time";40;;;
application_time;"Seconds";12.5;;;
total_energy;"(kJ)";1.5;;;
total_dram_read;;"2.00 GB";;;
GFlops;;0;;;
something_new;"Higher is better.";3;;;
"""
LOOPS = """loop_id;module;function_name;source_info;inc_time_s;exc_time_s;
1;app;f;vector.h:9-9,f.c:10-12,f.c:14-20,f.c:900-901;9;3;
2;app;f;f.c:10-20;1;1;
3;app;g;;0.5;0.5;
"""
REPORT = """+    1.1  -  Experiment Summary    +
  Application:\t./app
+    1.2  -  Global Metrics    +
  Total Time:\t\t10.00 s
+    3.1  -  Top 10 Functions    +
   Function  | Module | Coverage (%) | Time (s) |
   operator| | app    | 60           | 6.00     |
   g         | app    | 40           | 4.00     |
+    4.1  -  Top 10 Loops    +
   Loop Id | Module | Source Location | Coverage (%) |
   6       | app    | a.c:1-2         | 50           |
   7       | app    | a.c:5-6         | 30           |
+    5  -  CQA    +
"""
SCALABILITY = "run_index;run_name;nb_processes;nb_threads;time;\n0;1T;1;1;8;\n1;2T;1;2;5;\n"
SAMPLES = (JSON, LUA, PASTED, PAGE, METRICS, LOOPS, REPORT, SCALABILITY)


def create_directory(path):
    return SourceDirectory(path.name, path, lambda file: read_file(file, file.name))


def load_corpus_input(relative_path):
    path = get_corpus_path(relative_path)
    return (
        maqao.load_directory(create_directory(path))
        if path.is_dir()
        else maqao.load(read_file(path, path.name))
    )


def get_settings(dataset, column="value", **constraints):
    rows = dataset.settings.filter(**constraints) if constraints else dataset.settings
    return dict(rows.select(pl.col("path").list.join("."), column).rows())


def get_metric(dataset, name):
    return dataset.measurements.filter(metric=name)["value", "unit", "direction"].row(0)


def get_nodes(dataset, level, *columns):
    symbol_table = dataset.symbol_tables[0]
    return symbol_table.nodes.hstack(symbol_table.values).filter(level=level).select(columns).rows()


def test_pasted_corpus_table_loads_nested_values():
    dataset = load_corpus_input("core/maqao-config.txt")
    actual = get_settings(dataset)
    assert dataset.settings["path"].list.first().n_unique() == 61
    assert (actual["frequencies.0"], actual["filter.ndecan"], actual["cqa_params"]) == ("0", "4", "{}")
    assert [actual[f"excluded_areas.0.{key}"] for key in ("type", "module", "id")] == ["loop", "", "16588"]
    assert {"_is_loaded", "__filter"} <= get_settings(dataset, role="internal").keys()


def test_json_repair_preserves_strings():
    dataset = maqao.load(create_source(JSON))
    assert get_settings(dataset) == {
        "run_command": '<executable> --list [a,] "#": {x,}',
        "environment_variables.OMP_NUM_THREADS": "4",
        "_frequencies.0": "4700000",
        "threshold": "0.010",
        "executable": "./app",
    }
    assert get_settings(dataset, "display_value", role="internal") == {"_frequencies.0": "4.7 GHz"}
    with pytest.raises(InputError, match="truncated"):
        maqao.load(create_source(JSON[:120]))


def test_lua_is_read_and_not_run():
    dataset = maqao.load(create_source(LUA))
    assert get_settings(dataset) == {
        "executable": "./app",
        "run_command": '<executable> "a\tb" A',
        "dataset": 'os.getenv("HOME") .. "/in"',
        "filter.type": "number",
        "filter.value": "-10",
        "environment_variables.B": "2",
        "environment_variables.A": "x\\y",
    }
    assert [(notice.line, notice.kind) for notice in dataset.notices] == [(6, "skipped")]


def test_pasted_rows_are_pipe_or_tab_delimited():
    expected = {
        "lprof_params": "",
        "run_command": "<executable> | tee log",
        "cqa_params.0": "-a",
        "cqa_params.1": "b ; c",
        "excluded_areas.0.type": "loop",
        "excluded_areas.0.module": "",
        "excluded_areas.0.id": "7",
        "dataset": "{ not a table",
    }
    assert get_settings(maqao.load(create_source(PASTED))) == expected
    tabbed = "".join(line[2:-1].replace(" | ", "\t", 1) + "\n" for line in PASTED.splitlines())
    assert get_settings(maqao.load(create_source(tabbed.replace("7 ; }, ", "7 ; },\n")))) == expected


def test_page_has_a_run_for_each_column():
    dataset = maqao.load(create_source(PAGE))
    assert dataset.runs == ("a run_0", "a run_1")
    assert get_settings(dataset, run="a run_1", role="choice") == {"run_command": "<executable> 2"}


def test_html_config_matches_lua_config():
    page, lua = (
        get_settings(load_corpus_input(f"setup/maqao-html/lbm-nested.config.{end}"))
        for end in ("html", "lua")
    )
    variants = {key: value for key, value in lua.items() if key.startswith("multiruns_params")}
    assert len(variants) == 18
    assert variants.items() <= page.items()


def test_unsupported_page_error_names_expected_input():
    with pytest.raises(InputError, match="open the experiment directory"):
        load_corpus_input("other/maqao-html/compare.index.html")


def test_units_are_normalized_and_disabled_counter_is_null():
    dataset = maqao.load(create_source(METRICS))
    assert get_metric(dataset, "total_energy") == (1500, "J", -1)
    assert get_metric(dataset, "total_dram_read") == (2e9, "B", 0)
    assert get_metric(dataset, "GFlops")[0] is None
    assert get_metric(dataset, "something_new") == (3, "", 1)
    assert dataset.measurements.filter("primary")["metric"].to_list() == ["application_time"]


def test_json_experiment_loads_metrics_loops_and_settings():
    dataset = load_corpus_input("setup/maqao-json/al-dense-pure-python")
    assert get_metric(dataset, "application_time") == (56.429515838623, "s", -1)
    assert get_metric(dataset, "loops_time") == (2.05, "%", 0)
    assert get_metric(dataset, "speedup_if_fully_vectorised") == (1.0094, "", -1)
    loops = get_nodes(dataset, "loop", "symbol", "loop", "cost", "vectorised", "vector_use")
    assert (len(loops), loops[0]) == (5, ("list_dealloc", "listobject.c:355-358", 0.57, 0, 0.1139))
    assert get_settings(dataset, "display_value")["machine.max_frequency"] == "4.7 GHz"
    assert get_settings(dataset)["command"].endswith("bin/python python_al_dense_code/al_dense.py")
    assert not dataset.notices


def test_scalability_experiment_has_the_thread_count_as_its_choice():
    dataset = load_corpus_input("setup/maqao-lua/sobel-scalability")
    assert dataset.runs == ("1T", "2T", "4T", "8T", "16T", "32T")
    times = dataset.measurements.filter("primary")["value"].to_list()
    assert times == pytest.approx([33.007, 19.593, 19.887, 15.522, 14.283, 13.480], abs=1e-3)
    assert get_settings(dataset, run="8T", role="choice") == {"environment_variables.OMP_NUM_THREADS": "8"}
    assert [symbol_table.run for symbol_table in dataset.symbol_tables] == list(dataset.runs)


def test_loop_versions_sum_self_time():
    actual = get_nodes(maqao.load(create_source(LOOPS)), "loop", "symbol", "loop", "cost")
    assert actual == [("f", "f.c:10-20", 4), ("g", "loop #1", 0.5)]


def test_table_with_title_and_uppercase_header_loads():
    header, rows = LOOPS.split("\n", 1)
    text = f"Loops, by time\n\n{header.upper()}\n{rows}"
    assert maqao.sniff(SourcePrefix(text.encode()))
    assert get_nodes(maqao.load(create_source(text)), "loop", "cost") == [(4,), (0.5,)]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_spreadsheet_export_loads(separator):
    text = LOOPS.replace("0.5", "0,5").replace(";", separator) + separator.join(
        ["Total", *[""] * 4, "4,5", "\n"]
    )
    dataset = maqao.load(create_source(text))
    assert get_nodes(dataset, "loop", "cost") == [(4,), (0.5,)]
    assert [notice.kind for notice in dataset.notices] == ["skipped"]


def test_text_report_attributes_loops_with_unique_candidate():
    dataset = maqao.load(create_source(REPORT))
    assert get_nodes(dataset, "loop", "symbol", "loop", "cost") == [("operator|", "a.c:1-2", 5)]
    assert [notice.kind for notice in dataset.notices] == ["skipped"]
    real = load_corpus_input("setup/maqao-text/s13-O3.txt")
    assert get_metric(real, "Total Time") == (3.92, "s", -1)
    assert get_metric(real, "If Fully Vectorized: Potential Speedup") == (6.33, "", -1)


def test_directory_loads_counts_environment_and_unfinished_run(tmp_path):
    for index, count in enumerate((1, 4, 8)):
        run = tmp_path / "shared" / f"run_{index}"
        run.mkdir(parents=True)
        (run / "config.lua").write_text(f'executable = "./app"\nmpi_command = "mpirun -np {count}"\n')
        (run / "env_host-1.txt").write_text("TOKEN=a=b\nLINES=one\ntwo\n")
        if count < 8:
            (run / "global_metrics.csv").write_text(f"{METRICS}number_processes;;{count};;;\n")
    dataset = maqao.load_directory(create_directory(tmp_path))
    assert get_settings(dataset, run="run_1", role="choice") == {
        "mpi_command": "mpirun -np 4",
        "observed.processes": "4",
    }
    assert get_settings(dataset, run="run_1", role="internal") == {
        "environment.TOKEN": "a=b",
        "environment.LINES": "one\ntwo",
    }
    assert [(notice.kind, "run_2" in notice.text) for notice in dataset.notices] == [("damaged", True)]


@pytest.mark.parametrize(
    ("text", "last"),
    [(METRICS, "12."), (LOOPS, "0."), (REPORT, "10.0"), (PASTED, "id = "), (PAGE, "all"), (LUA, "-1")],
)
def test_truncated_file_gives_warning(text, last):
    dataset = maqao.load(create_source(text[: text.index(last) + len(last)]))
    assert "damaged" in [notice.kind for notice in dataset.notices]
    assert not {12.0, 10.0} & set(dataset.measurements["value"])


def test_sniff_accepts_only_maqao_files():
    for path in get_corpus_path().rglob("*"):
        if path.is_dir():
            assert maqao.sniff_directory(create_directory(path)) == (
                path.parent.name in ("maqao-json", "maqao-lua")
            ), path
        elif "maqao" not in str(path.relative_to(get_corpus_path())):
            assert not maqao.sniff(SourcePrefix(path.read_bytes())), path
        elif re.search(r"(?<!_)config\.|global_metrics|local_vars|s13|functions\.", path.name):
            assert maqao.sniff(SourcePrefix(path.read_bytes())), path
            assert not maqao.load(read_file(path, path.name)).notices, path


@pytest.mark.parametrize("start", ['{"config": {"lprof_params": ', "lprof_params = ", PASTED + "| a | "])
@pytest.mark.parametrize("opening", ["{", "[", "{ a = "])
def test_deep_nesting_loads_or_raises_input_error(start, opening):
    try:
        assert maqao.load(create_source(f"{start}{opening * 3000} |\n")).settings.height < 20
    except InputError as error:
        assert str(error).startswith("input")


@pytest.mark.parametrize("text", SAMPLES, ids=range(len(SAMPLES)))
def test_mutated_input_loads_or_raises_input_error(text):
    assert maqao.sniff(SourcePrefix(text.encode()))
    generator = random.Random(6)
    for _ in range(30):
        start = generator.randrange(len(text))
        rest = generator.choice(["", text[start + generator.randrange(12) :]])
        try:
            maqao.load(create_source(text[:start] + generator.choice(["", *'{}[];,|"\n<=\0', "nan"]) + rest))
        except InputError as error:
            assert str(error).startswith("input")


def test_functions_with_same_name_keep_separate_rows():
    text = "function_id;module;function_name;source_info;time_s;\n"
    text += "1;app;parse;a.c:1-9;3;\n2;app;parse;b.c:1-9;1;\n"
    assert get_nodes(maqao.load(create_source(text)), "symbol", "origin", "cost") == [("a.c", 3), ("b.c", 1)]


def test_invalid_time_gives_warning():
    dataset = maqao.load(create_source(LOOPS.replace("0.5;0.5", "0.5;0.5x")))
    assert "damaged" in [notice.kind for notice in dataset.notices]


def test_negative_application_time_is_null():
    dataset = maqao.load(create_source(METRICS.replace("12.5", "-1")))
    assert get_metric(dataset, "application_time")[0] is None
