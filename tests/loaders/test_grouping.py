"""How paths become runs, benchmarks and repetitions. All inputs are synthetic."""

import pytest

from perfdive.loaders import InputError, load
from perfdive.loaders.labels import find_shortest_unique_labels, sort_baseline_first
from tests.support import find_row, get_report, run_cli
from tests.support.results import get_elapsed, write_file, write_hyperfine, write_perf_stat, write_trace

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        ("a/before.txt a/after.txt.gz", "before after"),
        ("x/old/perf.data x/new/perf.data", "old new"),
        ("old/out/stat.txt new/out/stat.txt", "old new"),
        ("a/s.txt b/s.txt b/t.txt", "a/s b/s b/t"),
        ("r.txt r.csv", "r.txt r.csv"),
        ("perf.data perf.data.old", "perf perf.data.old"),
        ("one:r/s.txt two:r/s.txt", "one two"),
        ("s.txt s.txt", "s s#2"),
        ("s.txt old/s.txt", "s old/s"),
    ],
)
def test_labels_are_the_shortest_unique_path_components(paths, labels):
    assert find_shortest_unique_labels(paths.split()) == labels.split()


def test_baseline_is_guessed_by_name_then_natural_order():
    assert sort_baseline_first(["new", "gcc-old", "bold"]) == ["gcc-old", "bold", "new"]
    assert sort_baseline_first(["t10", "t9", "t100"]) == ["t9", "t10", "t100"]


def test_each_path_is_a_run_even_if_commands_differ():
    write_perf_stat("b.txt", 2, "./new")
    write_perf_stat("a.txt", 1, "./old")
    assert load("b.txt", "a.txt").runs == ("b", "a")
    assert get_elapsed("b.txt", "a.txt") == {("", "b"): (2, 1), ("", "a"): (1, 1)}


def test_labels_globs_and_series_pool_repetitions():
    for number, seconds in enumerate((20, 21, 25), 1):
        write_perf_stat(f"old-{number}.txt", seconds)
        write_perf_stat(f"new-{number}.txt", seconds + 1)
    pooled = {("", "old"): (21, 3), ("", "new"): (22, 3)}
    names = [f"{run}-{number}.txt" for run in ("old", "new") for number in (1, 2, 3)]
    assert get_elapsed(*names) == pooled
    assert get_elapsed("old-*.txt", "new-*.txt") == pooled
    assert get_elapsed(*(f"{name[:3]}={name}" for name in names)) == pooled
    assert get_elapsed(".") == pooled
    assert load(".").runs == ("old", "new")


@pytest.mark.parametrize(
    ("first", "second", "command"),
    [("v1", "v2", "./app"), ("a-O2", "a-O3", "./app"), ("t1", "t2", "./app -j2")],
)
def test_versions_and_different_commands_are_not_pooled(first, second, command):
    write_perf_stat(f"{first}.txt", 1)
    write_perf_stat(f"{second}.txt", 2, command)
    assert load(f"{first}.txt", f"{second}.txt").runs == (first, second)


def test_different_commands_under_one_label_are_benchmarks():
    for run_name in ("old", "new"):
        write_perf_stat(f"{run_name}/sort.txt", 1, f"./{run_name}/sort")
        write_perf_stat(f"{run_name}/hash.txt", 5, f"./{run_name}/hash")
    expected = {
        (name, run): (seconds, 1) for name, seconds in (("sort", 1), ("hash", 5)) for run in ("old", "new")
    }
    assert get_elapsed("old/*.txt", "new/*.txt") == expected
    assert get_elapsed("old", "new") == expected


def test_directory_merges_its_files_and_lists_skipped_ones(working_directory):
    for run_name, cost in (("old", 100), ("new", 400)):
        write_perf_stat(f"r/{run_name}/stat.txt", cost)
        write_file(f"r/{run_name}/cpu.folded", f"main;work {cost}\n")
        write_file(f"r/{run_name}/cpu.folded.old", "main;stale 7\n")
        write_file(f"r/{run_name}/build.env", f"CC=gcc\nOPT={run_name}\n")
        write_file(f"r/{run_name}/notes", "Remember to feed the cat.\n")
    (working_directory / "r/new/loop").symlink_to(working_directory / "r")
    data = load("r")
    assert data.runs == ("old", "new")
    assert find_row(get_report("symbols", "r")["rows"], symbol="work")["change"] == 3
    assert find_row(get_report("setup", "r")["rows"], key="OPT", run="new")["differs"]
    (skipped,) = [notice.text for notice in data.notices if notice.kind == "skipped"]
    assert "new/notes" in skipped and "old/cpu.folded.old" in skipped and "loop" in skipped


def test_check_does_not_guess_a_baseline():
    write_perf_stat("r/old/stat.txt", 1)
    write_perf_stat("r/new/stat.txt", 2)
    status, _, error = run_cli("check", "r")
    assert (status, "--baseline" in error) == (2, True)
    assert run_cli("check", "r", "--baseline", "old")[0] == 1
    assert run_cli("check", "r", "--baseline", "r/new")[0] == 0


def test_commands_are_runs_in_one_file_and_benchmarks_in_several():
    write_hyperfine("a.json", grep=1.0, sed=2.0)
    write_hyperfine("b.json", sed=3.0, grep=1.0)
    assert load("a.json").runs == ("grep", "sed")
    rows = [row for row in get_report("counters", "a.json", "b.json")["rows"] if row["run"] == "b"]
    assert {(row["benchmark"], row["change"]) for row in rows} >= {("grep", 0), ("sed", 0.5)}


def test_split_reads_paths_and_column_names():
    for run_name, seconds in (("new", 2), ("base", 1)):
        for rep in (1, 2):
            write_perf_stat(f"r/tree-sort-{run_name}-{rep}.txt", seconds, f"./{run_name}")
    template = "{benchmark}-{run}-{rep}"
    expected = {("tree-sort", "base"): (1, 2), ("tree-sort", "new"): (2, 2)}
    assert get_elapsed("r", "--split", template) == expected
    write_file(
        "t.csv",
        "counter,tree-sort-new-1,tree-sort-new-2,tree-sort-base-1,tree-sort-base-2\nelapsed,2,2,1,1\ncycles,5,5,4,4\n",
    )
    assert get_elapsed("t.csv", "--split", template) == expected
    assert load("t.csv", split=template).runs == ("base", "new")
    with pytest.raises(InputError, match="no path or column name matches"):
        load("t.csv", split="{run}@{rep}")


def test_malformed_file_warns_in_report_and_fails_check():
    write_perf_stat("a.txt", 1)
    write_perf_stat("b.txt", 1)
    write_file("c.txt", "")
    report = get_report("counters", "a.txt", "b.txt", "c.txt")
    assert (report["runs"], report["warnings"]) == (["a", "b"], ["c.txt: the file is empty"])
    assert run_cli("check", "a.txt", "b.txt", "c.txt")[0] == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("absent", None, "no such file"), ("empty", "", "empty"), ("prose", "Call me later.\n", "not a format")],
)
def test_unusable_input_prints_one_line_and_exits_2(name, text, message):
    if text is not None:
        write_file(name, text)
    status, out, error = run_cli("report", name)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert error.startswith(f"perfdive: {name}") and message in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "\\ud800"}', "no Unicode character"),
        ("_report = {" + "[" * 100_000, "nested more than"),
        ("".join(" " * depth + "a:\n" for depth in range(2000)), "nested more than"),
    ],
    ids=["surrogate", "lua", "settings"],
)
def test_pathological_text_is_refused(text, message):
    write_file("input", text)
    assert message in run_cli("report", "input")[2]


def test_secrets_are_masked_in_a_file_without_settings():
    write_file("t.csv", "counter,./old --password=hunter2hunter2,./new\ncycles,1,2\n")
    assert "hunter2" not in run_cli("report", "t.csv", "--format", "json")[1]
    assert "hunter2" in run_cli("report", "t.csv", "--format", "json", "--show-secrets")[1]


def test_sweep_json_is_filtered_by_metric():
    write_file("t.csv", "threads,time (s),cycles\n" + "".join(f"{n},{8 / n},{n}00\n" for n in (1, 2, 4, 8)))
    assert [row["value"] for row in get_report("counters", "t.csv", "--filter", "cycles")["rows"]] == [
        100,
        200,
        400,
        800,
    ]


def test_too_many_files_are_refused(monkeypatch):
    monkeypatch.setattr("perfdive.loaders.directories.MAX_FILES", 3)
    for number in range(5):
        write_perf_stat(f"r/{number}.txt", 1)
    with pytest.raises(InputError, match="more than the limit of 3 files"):
        load("r")


def test_results_in_working_directory_are_listed_without_a_path():
    write_perf_stat("old/stat.txt", 1)
    write_file("notes", "Call me later.\n")
    status, out, _ = run_cli()
    assert (status, out.splitlines()[1:]) == (0, ["  old/  (perf stat)"])


def write_series(template, seconds_by_number):
    paths = [template.format(number) for number in seconds_by_number]
    for path, seconds in zip(paths, seconds_by_number.values(), strict=True):
        write_perf_stat(path, seconds)
    return paths


@pytest.mark.parametrize(
    ("template", "numbers", "is_pooled"),
    [
        ("a-{}.txt", (1, 2, 3), True),
        ("a-{}.txt", ("00", "01", "02"), True),
        ("a-{}.txt", (1, 2, 4, 5), True),
        ("run{}.txt", (7, 9), True),
        ("threads-{}.txt", (1, 2, 4), False),
        ("gcc-{}.txt", (12, 13, 14), False),
        ("python3.{}.txt", (14, 15), False),
        ("{}.txt", (7937538, 8970544), False),
        ("run-{}.txt", (20260101, 20260102), False),
    ],
)
def test_only_repetition_indices_are_pooled(template, numbers, is_pooled):
    paths = write_series(template, dict.fromkeys(numbers, 1))
    assert len(load(*paths).runs) == (1 if is_pooled else len(paths))


@pytest.mark.parametrize(
    ("seconds", "is_pooled"),
    [
        ((1, 1.2, 1.1), True),
        ((3, 1, 1, 1, 1), True),
        ((0.001, 0.003), True),
        ((1, 2), False),
        ((1, 2, 3, 4, 5), False),
    ],
)
def test_series_that_disagrees_beyond_noise_is_not_pooled(seconds, is_pooled):
    paths = write_series("a-{}.txt", dict(enumerate(seconds, 1)))
    assert len(load(*paths).runs) == (1 if is_pooled else len(paths))


@pytest.mark.parametrize("numbers", [(1, 2, 3), (1, 2, 4)])
def test_check_fails_on_two_parameter_series_given_as_runs(numbers):
    old = write_series("old-{}.txt", dict(zip(numbers, (8, 4, 2), strict=True)))
    new = write_series("new-{}.txt", dict(zip(numbers, (8, 4, 4), strict=True)))
    status, output, _ = run_cli("check", *old, *new)
    assert status == 2
    assert "--split" in output
    assert run_cli("check", *old, *new, "--split", "{run}-{benchmark}", "--baseline", "old")[0] == 1


@pytest.mark.parametrize(
    ("numbers", "old", "new", "status"),
    [
        ((1, 2, 4), (1, 2, 4), (1, 2, 12), 1),
        ((1, 2, 3), (1, 2, 3), (1, 2, 9), 1),
        ((1, 2, 3), (1, 2, 3), (1, 2, 3), 0),
        ((100, 110, 120), (1, 1, 1), (1, 1, 1.3), 1),
        ((1, 2, 3), (1, 1, 1), (1, 1, 3), 1),
    ],
)
def test_parameter_series_in_a_directory_are_benchmarks(numbers, old, new, status):
    write_series("old/size-{}.txt", dict(zip(numbers, old, strict=True)))
    write_series("new/size-{}.txt", dict(zip(numbers, new, strict=True)))
    assert get_elapsed("old", "new")[f"size-{numbers[2]}", "new"] == (new[2], 1)
    assert run_cli("check", "old", "new")[0] == status


def test_series_that_agrees_in_only_one_run_is_ambiguous():
    write_series("old/app-{}.txt", {1: 1, 2: 1, 3: 1})
    write_series("new/app-{}.txt", {1: 1, 2: 1, 3: 3})
    assert run_cli("check", "old", "new")[0] == 2


@pytest.mark.parametrize(
    ("old_numbers", "new_numbers"), [((1, 2, 3), (1, 3)), ((1, 2), (1,)), ((81234, 81290), (90011, 90077))]
)
def test_repetitions_in_a_directory_are_pooled(old_numbers, new_numbers):
    for run, numbers in (("old", old_numbers), ("new", new_numbers)):
        write_series(f"{run}/sort.{{}}.txt", dict.fromkeys(numbers, 1))
        write_perf_stat(f"{run}/hash.txt", 5, "./hash")
    elapsed = get_elapsed("old", "new")
    assert (elapsed["sort", "old"], elapsed["sort", "new"]) == ((1, len(old_numbers)), (1, len(new_numbers)))


def test_each_trace_of_a_directory_is_a_benchmark():
    for run, scroll_seconds in (("old", 1), ("new", 9)):
        for name, seconds in (("idle-1", 1), ("idle-2", 1.1), ("scroll", scroll_seconds)):
            write_trace(f"{run}/{name}.json", seconds)
    processes = load("old", "new").cpu.filter(level="process", run="new")
    assert processes["benchmark", "repetition", "runtime_ns"].rows() == [
        ("idle", 0, 1_000_000_000),
        ("idle", 1, 1_100_000_000),
        ("scroll", 0, 9_000_000_000),
    ]
    assert run_cli("check", "old", "new")[0] == 1


def test_check_needs_a_baseline_if_a_later_command_is_named_like_one():
    write_hyperfine("a.json", feature=2.0, main=1.0)
    assert run_cli("check", "a.json")[0] == 2
    assert run_cli("check", "a.json", "--baseline", "main")[0] == 1
    write_hyperfine("b.json", main=1.0, feature=2.0)
    assert run_cli("check", "b.json")[0] == 1


@pytest.mark.parametrize(("second_seconds", "benchmarks"), [(1.1, {""}), (9, {"trace-1", "trace-2"})])
def test_numbered_traces_are_pooled_only_if_they_agree(second_seconds, benchmarks):
    write_trace("r/trace-1.json", 1)
    write_trace("r/trace-2.json", second_seconds)
    assert set(load("a=r").cpu["benchmark"]) == benchmarks


@pytest.mark.parametrize(("factor", "benchmarks"), [(1.1, {"A"}), (4, {"go-1/A", "go-2/A"})])
def test_numbered_harness_files_are_pooled_only_if_they_agree(factor, benchmarks):
    write_file("r/go-1.txt", "BenchmarkA 1000 100 ns/op\n")
    write_file("r/go-2.txt", f"BenchmarkA 1000 {100 * factor:.0f} ns/op\n")
    assert set(load("a=r").measurements["benchmark"]) == benchmarks


def test_patterns_and_split_resolve_an_ambiguous_series():
    write_series("old/a-{}.txt", {1: 1, 2: 1, 3: 1})
    write_series("new/a-{}.txt", {1: 1, 2: 1, 3: 3})
    assert get_elapsed("old=old/a-*.txt", "new=new/a-*.txt")["", "new"] == (1, 3)
    assert run_cli("check", "old", "new", "--split", "{run}/{benchmark}", "--baseline", "old")[0] == 1
