"""Which blocks of a file are repetitions. All fixtures are synthetic `perf stat` output."""

import pytest

from tests.support import run_cli
from tests.support.counter_formats import get_values, load_corpus_file, load_text


def format_block(seconds=1.0, command="./app"):
    return (
        f"\n Performance counter stats for '{command}':\n\n"
        f"   {seconds * 3e9:,.0f}      cycles\n\n   {seconds:.9f} seconds time elapsed\n\n"
    )


def get_block_runs(text):
    return load_text("perf_stat", text).measurements.filter(metric="cycles")["run"].to_list()


@pytest.mark.parametrize(
    ("preambles", "expected"),
    [
        (["Measured at night.\nBefore:", "After:"], ["Before", "After"]),
        (["Some prose.\nold", "new", "old", "new"], ["old", "new", "old", "new"]),
        (["=== gcc ===", "", "=== clang ===", ""], ["gcc", "gcc", "clang", "clang"]),
        (["## a\nRun 1", "Run 2", "## b\nRun 1", "Run 2"], ["a", "a", "b", "b"]),
        (["# a\n## x", "## y", "# b\n## x", "## y"], ["a / x", "a / y", "b / x", "b / y"]),
        (["threads=1\ndone", "threads=2\ndone"], ["threads=1", "threads=2"]),
        (["n=10 took 1.5 s", "n=10 took 1.4 s", "n=20 took 1.6 s"], ["n=10", "n=10", "n=20"]),
        (["fanout=2", "fanout=128"], ["fanout=2", "fanout=128"]),
        (["## 1", "## 2", "## 4"], ["1", "2", "4"]),
        (["gcc 12.2", "gcc 13.1"], ["gcc 12.2", "gcc 13.1"]),
        (["1st version", "2nd version"], ["1st version", "2nd version"]),
        (["N=1 perf stat ./app\nN=2 perf stat ./app", ""], ["./app #1", "./app #2"]),
        (["4 threads", "8 threads"], ["4 threads", "8 threads"]),
        (["With -O2\nCPU = 2.5 ms", "With -O3\nCPU = 2.4 ms"], ["With -O2", "With -O3"]),
        (["", "**Patched**"], ["untitled", "Patched"]),
        (["[10:00:01] baseline", "[10:00:09] patched"], ["baseline", "patched"]),
        (["$ perf stat ./app", "$ JOBS=4 perf stat ./app", ""], ["./app", "JOBS=4 ./app", "JOBS=4 ./app"]),
    ],
)
def test_labels_separate_runs(preambles, expected):
    assert get_block_runs("".join(f"{preamble}\n{format_block()}" for preamble in preambles)) == expected


@pytest.mark.parametrize(
    "preambles",
    [
        ["=== Run 1/3 ===", "=== Run 2/3 ===", "=== Run 3/3 ==="],
        ["#1", "#2", "#3"],
        ["threads=4 hits 1234", "threads=4 hits 1299"],
        ["# elapsed 1.234", "# elapsed 1.301"],
        ["918273", "55112"],
        ["Iteration 9:", "Iteration 10:"],
        ["# Results\nMeasured at night.", "", ""],
        ["checksum 123\ntook 1.5 s", "checksum 987\ntook 1.25 s"],
        ["Mon Jan  6 10:00:00 UTC 2031", "Tue Jan  7 09:00:00 UTC 2031"],
        ["done", "done", "retrying the connection\ndone"],
        ["$ perf stat -e cycles ./app", "$ sudo perf stat -d -e cycles,faults -- ./app 2>&1 | tee log"],
        ["$ make\ncc app.c\n$ for i in 1 2; do perf stat ./app; done", ""],
    ],
)
def test_counters_and_program_output_are_not_labels(preambles):
    dataset = load_text("perf_stat", "".join(f"{preamble}\n{format_block()}" for preamble in preambles))
    assert (dataset.runs, dataset.notices) == (("",), ())


def test_label_applies_to_every_command_below_it():
    blocks = format_block(command="./a") + format_block(command="./b")
    expected = ["./a: Before", "./b: Before", "./a: After", "./b: After"]
    assert get_block_runs(f"Before:{blocks}After:{blocks}") == expected


@pytest.mark.parametrize(
    "block",
    [
        "3000,,cycles,9,100.00,,\n",
        "     1.000100000,3000,,cycles,9,100.00,,\n     2.000100000,3000,,faults,9,100.00,,\n",
        '{"counter-value" : "3000", "event" : "cycles", "pcnt-running" : 100.00}\n',
        "   3,000  cycles:u\n   3,000  cycles\n 1.5 seconds time elapsed\n",
    ],
)
def test_labels_apply_to_every_syntax(block):
    assert get_block_runs(f"# first\n{block}# second\n{block}") == ["first", "second"]


@pytest.mark.parametrize(
    ("command", "times", "run_count"),
    [
        ("system wide", [6, 60], 2),
        ("system wide", [6, 7, 6, 6, 60], 1),
        ("./app", [1, 1, 40, 40], 2),
        ("./app", [1, 2, 40, 60], 4),
        ("./app", [4, 1, 1], 1),
        ("./app", [0.001, 0.03], 1),
    ],
)
def test_blocks_that_disagree_beyond_noise_are_not_pooled(command, times, run_count):
    dataset = load_text("perf_stat", "".join(format_block(seconds, command) for seconds in times))
    assert len(dataset.runs) == run_count
    assert [notice.kind for notice in dataset.notices] == (["ambiguous"] if run_count > 1 else [])


def test_summaries_that_disagree_beyond_their_errors_are_not_pooled():
    block = (
        " Performance counter stats for './a' (8 runs):\n 5,000 cycles\n {} +- 0.01 seconds time elapsed\n"
    )
    assert get_block_runs(block.format("12.40") + block.format("9.30")) == ["./a #1", "./a #2"]
    assert get_block_runs(block.format("12.40") + block.format("12.10")) == ["", ""]


def test_check_fails_on_regression_between_labelled_blocks(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text(f"Before:{format_block(1.0)}After:{format_block(2.0)}")
    assert run_cli("check", path)[0] == 1


def test_corpus_log_of_different_commands_is_not_pooled():
    dataset = load_corpus_file("perf_stat", "counters/perf-stat-text/24-runs-in-program-log.txt")
    assert len(get_values(dataset, "cs")) == 24
    for run in dataset.runs:
        times = get_values(dataset, "elapsed", run=run)
        assert max(times) < 1.1 * min(times)
