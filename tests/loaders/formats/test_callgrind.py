"""callgrind and cachegrind. The text profiles are synthetic; the others are recorded with Valgrind."""

import re
import subprocess

import pytest

from perfdive.model import InputError
from tests.support import get_report, require_program, run_cli
from tests.support.profile_readers import (
    check_byte_mutations,
    check_truncations,
    get_edge_costs,
    get_function_costs,
    get_line_costs,
    load_profile,
    load_table,
)

PROFILE = """# callgrind format
version: 1
creator: callgrind-3.22.0
cmd: ./app
events: Ir Dr
ob=(1) /build/app
fl=(1) main.c
fn=(1) main
10 5 1
cfn=(2) walk
calls=1 20
+1 90 7
fi=(2) mix.h
3 5
fe=(1)
fn=(2)
20 30 3
cfn=(3) walk'2
calls=2 20
* 60 4
fn=(3)
+2 60 4
cfn=(3)
calls=4 20
* 45 2
totals: 100 8
"""
PROGRAM = """
volatile int sink;
int is_odd(int n);
int is_even(int n) { return n ? is_odd(n - 1) : 1; }
int is_odd(int n) { return n ? is_even(n - 1) : 0; }
void spin(void) {
    for (int i = 0; i < ROUNDS; i++)
        sink += is_even(i % 7);
}
int main(void) {
    sink = 1;
    spin();
    return 0;
}
"""


def record_profile(directory, name, *options, rounds=3000):
    (directory / "app.c").write_text(PROGRAM)
    compiler = [require_program("gcc"), "-g", "-static", f"-DROUNDS={rounds}", "app.c", "-o", "app"]
    subprocess.run(compiler, cwd=directory, check=True)
    tool = "cachegrind" if name.startswith("cachegrind") else "callgrind"
    command = [require_program("valgrind"), f"--tool={tool}", f"--{tool}-out-file={name}", *options, "./app"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory / name


@pytest.fixture(scope="module")
def absolute_profile(tmp_path_factory):
    directory = tmp_path_factory.mktemp("callgrind")
    return record_profile(directory, "absolute", "--compress-pos=no", "--compress-strings=no")


def test_recursion_and_inlined_files_belong_to_one_function():
    instructions, reads = load_profile(PROFILE).symbol_tables
    assert (instructions.event, instructions.is_exact) == ("Ir", True)
    assert get_function_costs(instructions) == {"main": (10, 100), "walk": (90, 90)}
    assert get_function_costs(reads) == {"main": (1, 8), "walk": (7, 7)}
    assert get_edge_costs(instructions) == {("main", "walk"): 90}
    expected = {("main.c", 10): 5, ("mix.h", 3): 5, ("main.c", 20): 30, ("main.c", 22): 60}
    assert get_line_costs(instructions) == expected


def test_costs_equal_callgrind_annotate(absolute_profile):
    costs = get_function_costs(load_table(absolute_profile.read_bytes()))
    for index, option in enumerate(["--inclusive=no", "--inclusive=yes"]):
        command = [require_program("callgrind_annotate"), option, "--threshold=100", "--auto=no"]
        report = subprocess.check_output([*command, absolute_profile], text=True)
        expected = dict.fromkeys(["main", "spin", "is_even", "is_odd"], 0)
        for count, name, suffix in re.findall(r"(?m)^ *([\d,]+) .*app\.c:(\w+)('2)? \[", report):
            expected[name] += 0 if suffix and index else int(count.replace(",", ""))
        assert {name: costs[name][index] for name in expected} == expected


@pytest.mark.parametrize(
    "options",
    [
        "--dump-instr=yes --collect-jumps=yes --branch-sim=yes",
        "--separate-callers=2 --separate-recs=4",
        "--combine-dumps=yes --dump-every-bb=5000",
    ],
)
def test_output_options_do_not_change_costs(absolute_profile, options):
    expected = load_table(absolute_profile.read_bytes())
    data = load_profile(record_profile(absolute_profile.parent, "variant", *options.split()).read_bytes())
    assert data.notices == ()
    columns = ["binary", "symbol", "cost", "inclusive"]
    actual_rows, expected_rows = (
        set(table.nodes.hstack(table.values).select(columns).rows())
        for table in (data.symbol_tables[0], expected)
    )
    assert actual_rows == expected_rows
    assert get_line_costs(data.symbol_tables[0]) == get_line_costs(expected)


def test_cachegrind_has_the_line_costs_of_callgrind(absolute_profile):
    content = record_profile(absolute_profile.parent, "cachegrind.out").read_bytes()
    expected = get_line_costs(load_table(absolute_profile.read_bytes()))
    assert get_line_costs(load_table(content)) == expected
    assert load_table(content[: content.rindex(b"summary:")]).is_truncated


def test_relative_position_after_a_call_depends_on_the_creator():
    body = "events: Ir\nfl=a.c\nfn=f\n40 1\ncfn=g\ncalls=1 1\n-20 0\n+1 2\ntotals: 3\n"
    assert get_line_costs(load_table(body))["a.c", 21] == 2
    assert get_line_costs(load_table("creator: callgrind-3.19.0\n" + body))["a.c", 41] == 2


def test_static_functions_with_one_name_keep_their_rows():
    table = load_table(
        "events: Ir\nfl=a/util.c\nfn=parse\n1 3\ncfi=b/util.c\ncfn=parse\ncalls=1 1\n1 4\n"
        "fl=b/util.c\nfn=parse\n1 4\n"
    )
    assert table.values.select("origin", "cost", "inclusive").rows() == [
        ("a/util.c", 3, 7),
        ("b/util.c", 4, 4),
    ]


def test_inclusive_cost_is_null_in_a_cycle_without_recursion_suffixes():
    table = load_table(
        "events: Ir\nfn=main\n1 1\ncfn=a\ncalls=1 1\n1 20\nfn=a\n1 10\ncfn=b\ncalls=2 1\n1 25\n"
        "fn=b\n1 10\ncfn=a\ncalls=1 1\n1 10\n"
    )
    assert get_function_costs(table) == {"main": (1, 21), "a": (10, None), "b": (10, None)}
    assert get_edge_costs(table) == {("main", "a"): 20, ("a", "b"): 25, ("b", "a"): 10}


def test_xdebug_times_are_scaled_and_not_exact():
    data = load_profile(
        "version: 1\ncreator: xdebug 3.3.1 (PHP 8.3.2)\ncmd: /srv/index.php\npart: 1\npositions: line\n\n"
        "events: Time_(10ns) Memory_(bytes)\n\nfl=(1) php:internal\nfn=(1) php::usleep\n3 500 -32\n\n"
        "fl=(2) /srv/index.php\nfn=(2) {main}\n1 20 0\ncfl=(1)\ncfn=(1)\ncalls=1 0 0\n3 500 -32\n\n"
        "summary: 600 4096\n"
    )
    (table,) = data.symbol_tables
    assert (table.unit, table.is_exact) == ("ns", False)
    assert get_function_costs(table) == {"php::usleep": (5000, 5000), "{main}": (200, 5200)}
    assert [notice.kind for notice in data.notices] == ["skipped"]


def test_names_may_contain_apostrophes_and_costs_extra_whitespace():
    table = load_table("events: Ir Dr\nfn=<Parser<'a>>::next\n1  2\t3 \nfn=(anonymous namespace)::f\n2 4\n")
    assert list(get_function_costs(table).items()) == [
        ("<Parser<'a>>::next", (2, None)),
        ("(anonymous namespace)::f", (4, None)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("20 30 3", "20 3x 3", "profile:17: malformed cost line"),
        ("20 30 3", "20 30 3 1", "profile:17: malformed cost line"),
        ("20 30 3", "2o 30 3", "profile:17: malformed cost line"),
        ("fn=(2)\n", "fn=(9)\n", r"profile:16: the id \(9\) is undefined"),
        ("fn=(2)\n", "fn=(2) run\n", r"profile:16: the id \(2\) is defined again"),
        ("+1 90 7\n", "", "profile:11: `calls=` lacks"),
        ("fe=(1)", "Segmentation fault", "profile:15: malformed line"),
        ("20 30 3", "20 -300 3", "negative costs"),
        ("totals: 100 8\n", "totals: 100 8\n" + PROFILE, "profile:30: a second profile"),
    ],
)
def test_malformed_line_is_located(old, new, message):
    with pytest.raises(InputError, match=message):
        load_profile(PROFILE.replace(old, new))


def test_missing_cost_line_contradicts_the_totals():
    data = load_profile(PROFILE.replace("3 5\n", ""))
    assert str(*data.notices) == "profile:25: the costs of Ir add up to 95, but `totals:` states 100"
    assert data.symbol_tables[0].is_truncated


def test_truncation_and_mutation_are_reported():
    check_truncations(PROFILE.encode(), "callgrind", step=11)
    check_byte_mutations(PROFILE.encode(), "callgrind", 30)


def test_exact_counts_need_only_the_threshold(tmp_path):
    before = record_profile(tmp_path, "callgrind.out.4100")
    after = record_profile(tmp_path, "callgrind.out.4217", rounds=3200)
    assert run_cli("check", before, after, "--threshold", "5")[0] == 1
    assert run_cli("check", before, after, "--threshold", "10")[0] == 0
    rows = get_report("symbols", before, after)["rows"]
    assert next(row["verdict"] for row in rows if row["symbol"] == "spin") == "worse"
