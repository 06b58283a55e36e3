"""The `bench:` lines of `cargo bench`, on synthetic samples."""

import pytest
from pytest import approx

from tests.support.counter_formats import check_mutations, check_truncations, get_parse_warnings, load_text

SAMPLE = """running 5 tests
test unit ... ignored
test a::push   ... bench:       1,252.92 ns/iter (+/- 553.03) = 3271 MB/s
test bad ... FAILED
test group/with space ... the benchmark's output
bench:        1185 ns/iter (+/- 20)

failures:
thread 'main' (261) panicked at a.rs:4:40:

test result: FAILED. 0 passed; 1 failed; 1 ignored; 2 measured; 0 filtered out
error: bench failed, to rerun pass `--lib`
"""


def test_results_and_failures():
    dataset = load_text("libtest", SAMPLE)
    assert dataset.measurements.select("benchmark", "metric", "value", "failure").rows() == [
        ("a::push", "time", approx(1252.92e-9), None),
        ("a::push", "thrpt", 3271e6, None),
        ("bad", "time", None, "failed"),
        ("group/with space", "time", approx(1185e-9), None),
    ]
    assert not dataset.notices
    assert load_text("libtest", SAMPLE * 2).runs == ("",)
    check_mutations("libtest", SAMPLE)
    check_truncations("libtest", SAMPLE, 2)


@pytest.mark.parametrize("end", ["test b ... bench:  12", "test b ... ", "error: could not compile `b`"])
def test_incomplete_log_is_reported(end):
    dataset = load_text("libtest", f"test a ... bench: 5 ns/iter (+/- 1)\n{end}")
    assert get_parse_warnings(dataset)[0].line == 2


def test_name_shared_by_two_targets_is_qualified():
    block = "Running benches/{0}.rs (target/release/deps/{0}-0123abcd)\ntest a ... bench: 5 ns/iter (+/- 1)\n"
    dataset = load_text("libtest", block.format("map") + block.format("set"))
    assert dataset.measurements["benchmark"].to_list() == ["map::a", "set::a"]
