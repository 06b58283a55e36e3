"""The text of perf report and simpleperf report. The inline inputs are synthetic."""

import pytest
from pytest import approx

from perfdive.loaders.formats import get_format, perf_report
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.formats.profiles.header import parse_workload_command
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, get_corpus_path
from tests.support.profiles import check_mutations, get_costs, list_malformed_notices

HEADING = """\
# Total Lost Samples: 0
#
# Samples: 2K of event 'cycles:P'
# Event count (approx.): 1000000
#
# Children      Self  Command      Shared Object      Symbol
# ........  ........  ...........  .................  ......
#
"""
ROWS = """\
    90.00%    40.00%  Web Content  app                [.] pair<int, long>::swap
            |
            |--50.00%--main
             --40.00%--0x401000

    30.00%    30.00%  app          [kernel.kallsyms]  [k] 0xffffffff81000010
    25.00%    20.00%  app          [kernel.kallsyms]  [k] 0xffffffff81000020
    20.00%     0.00%  app          app                [.] helper (inlined)
    10.00%    10.00%  app          app                [.] pair<int, long>::swap
"""
SWAP, RAW = ("app", "pair<int, long>::swap"), ("[kernel.kallsyms]", "[unresolved]")
SIMPLEPERF = """\
Cmdline: /system/bin/simpleperf record -e cpu-cycles:u --duration 5 ./game --fast
Arch: arm64
Event: cpu-cycles:u (type 0, config 0)
Samples: 40
Event count: 2000

"""
GROUP = """\
# Samples: 30  of events 'anon group { cycles, faults }'
# Event count (approx.): 5000
#         Overhead       Samples  Shared Object  Symbol
    75.00%  10.00%    15       9  app            [.] a
    25.00%  90.00%     5       1  app            [.] b
"""


def load_report(text):
    assert perf_report.sniff(SourcePrefix(text.encode()))
    return perf_report.load(create_source(text))


def test_cost_is_the_self_share_of_the_event_count():
    data = load_report(HEADING + ROWS)
    (table,) = data.symbol_tables
    assert (table.event, table.unit, data.notices) == ("cycles", "cycles", ())
    assert get_costs(table) == approx({SWAP: 500000, RAW: 500000})
    assert get_costs(table, "samples") == {SWAP: 1000, RAW: 1000}
    assert get_costs(table, "inclusive") == {SWAP: 1000000, RAW: None}


def test_total_is_kept_when_rows_are_missing():
    (table,) = load_report(HEADING + ROWS.splitlines(keepends=True)[0]).symbol_tables
    assert table.nodes["level"].to_list() == ["symbol", "benchmark"]
    assert table.values["cost"].to_list() == approx([400000, 1000000])


def test_many_rows_rounded_up_do_not_inflate_the_total():
    row = "{0:9.2f}% {0:8.2f}%  app  app  [.] f{1}\n".format
    (table,) = load_report(HEADING + row(88, "") + "".join(row(0.01, n) for n in range(2000))).symbol_tables
    assert table.values["cost"].sum() == approx(1000000)
    assert get_costs(table)["app", "f"] == approx(880000, abs=50)


def test_without_an_event_count_there_are_only_shares():
    data = load_report(ROWS.replace(".00%", ",00%"))
    assert (data.symbol_tables[0].unit, get_costs(data.symbol_tables[0])) == (
        "%",
        approx({SWAP: 50, RAW: 50}),
    )
    assert "only shares" in data.notices[0].text


def test_group_count_is_not_used_as_event_total():
    cycles, faults = load_report(GROUP).symbol_tables
    assert (cycles.unit, cycles.values["cost"].to_list()) == ("samples", [15, 5])
    assert (faults.unit, faults.values["cost"].to_list()) == ("%", approx([10, 90]))
    periods = load_report(GROUP.replace("Samples  ", "Period  ")).symbol_tables[1]
    assert (periods.unit, periods.values["cost"].to_list()) == ("page-faults", [9, 1])


@pytest.mark.parametrize(
    "rows",
    [
        "Overhead  Command  Pid  Shared Object      Symbol\n"
        "75.00%    game     71   /data/libgame.so   draw(int, int)\n"
        "25.00%    game     71   /data/libgame.so   libgame.so[+1f00]\n",
        "Overhead,Shared Object,Symbol,EventCount,EventName\n"
        '75.00%,/data/libgame.so,"draw(int, int)",1500,cpu-cycles:u\n'
        "25.00%,/data/libgame.so,unknown,500,cpu-cycles:u\n",
        "Children  Self  Shared Object      Symbol\n"
        "2000      1500  /data/libgame.so   draw(int, int)\n"
        "       |\n       -- draw(int, int)\n"
        "500       500   /data/libgame.so   libgame.so[+1f00]\n",
    ],
    ids=["plain", "csv", "raw-period"],
)
def test_simpleperf_report_is_loaded(rows):
    data = load_report(SIMPLEPERF + rows)
    assert (data.symbol_tables[0].event, data.notices) == ("cycles:u", ())
    assert get_costs(data.symbol_tables[0]) == {
        ("libgame.so", "draw(int, int)"): 1500,
        ("libgame.so", "[unresolved]"): 500,
    }
    assert data.settings["value"][0] == "./game --fast"


def test_truncated_row_is_skipped():
    data = load_report(HEADING + ROWS[: ROWS.index("81000020")])
    assert list_malformed_notices(data) == [(15, "the file is truncated")]
    assert get_costs(data.symbol_tables[0]) == approx({SWAP: 400000, RAW: 300000, (None, None): 1000000})
    assert [(notice.kind, notice.line) for notice in load_report(HEADING + ROWS[:-1]).notices] == [
        ("assumed", 17)
    ]


def test_malformed_row_and_lost_samples_are_reported():
    data = load_report(
        HEADING.replace("Samples: 0", "Samples: 7") + ROWS.replace("20.00%  app", "2?.00%  app")
    )
    assert [line for line, _ in list_malformed_notices(data)] == [15]
    assert "lost 7 samples" in data.notices[-1].text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADING, "no rows"),
        (ROWS + ROWS, "several profiles"),
        (HEADING.replace("Command      Shared Object      Symbol", "Command") + ROWS, "--sort dso,symbol"),
        (HEADING.replace("      Shared Object      ", " / Shared Object / ") + ROWS, "--hierarchy"),
    ],
)
def test_unsupported_reports_are_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        load_report(text)


@pytest.mark.parametrize(
    ("cmdline", "command"),
    [
        ("/usr/bin/perf record -g -F 99 -o out ./app -e 3", "./app -e 3"),
        ("perf record -ae cycles --call-graph dwarf -- sleep 1", "sleep 1"),
        ("perf record -F99 --pid=7", ""),
        ("perf record -p 7", ""),
    ],
)
def test_workload_command_is_parsed(cmdline, command):
    assert parse_workload_command(cmdline) == command


def test_costs_are_independent_of_the_separator():
    plain, separated = (
        get_costs(
            perf_report.load(
                read_file(get_corpus_path(f"symbols/captured/report-n-{name}.txt"), name)
            ).symbol_tables[0]
        )
        for name in ("after", "comma-sep")
    )
    assert plain == separated


def test_only_corpus_profiles_are_detected():
    kinds = {"perf-report": "perf_report", "captured": "perf_report", "perf-script": "perf_script"}
    kinds["folded"] = "folded"
    for path in filter(lambda path: path.is_file() and path.stat().st_size, get_corpus_path().rglob("*")):
        source = read_file(path, path.name) if path.read_bytes().strip() else create_source("")
        claims = [name for name in set(kinds.values()) if get_format(name).sniff(SourcePrefix(source.data))]
        if path.parts[-3] == "symbols" and path.parent.name in kinds:
            assert claims == [kinds[path.parent.name]], path
            assert not list_malformed_notices(get_format(claims[0]).load(source)), path
        elif path.parent.name != "python-sampling":
            assert not claims, path


@pytest.mark.parametrize("text", [HEADING + ROWS, GROUP, ROWS], ids=["whole", "group", "bare"])
def test_mutated_input_loads_or_raises_input_error(text):
    check_mutations(perf_report, text)


def test_indented_report_is_loaded():
    data = load_report(
        "".join(f"  {line}" for line in ("[me@lab ~]# perf report\n" + HEADING + ROWS).splitlines(True))
    )
    assert get_costs(data.symbol_tables[0]) == approx({SWAP: 500000, RAW: 500000})


TOTALS = "# Samples: 4K of event 'cycles'\n# Event count (approx.): 1000\n"


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("    Pid:Command  Overhead  Symbol", "  1000:Worker 2 x    {share}%  [.] {symbol}"),
        (" Latency  Overhead  Command  Symbol", "    50.00%    {share}%  app  [.] {symbol}"),
        ("Overhead   Latency  Symbol", "    {share}%    50.00%  [.] {symbol}"),
        ("      Period  Symbol", "           {period}  [.] {symbol}"),
        ("Symbol size        Period  Symbol", "           47           {period}  [.] {symbol}"),
        ("CPU;Overhead;Symbol", "  001; {share}% ;[.] {symbol}"),
    ],
)
def test_any_column_can_be_first(heading, row):
    rows = [row.format(share=f"{cost / 10:.2f}", period=cost, symbol=f"f{cost}") for cost in (750, 250)]
    data = load_report(f"{TOTALS}# {heading}\n# ........\n" + "\n".join(rows))
    assert get_costs(data.symbol_tables[0]) == {("", "f750"): 750, ("", "f250"): 250}
    assert "inclusive" not in data.symbol_tables[0].values
    assert not list_malformed_notices(data)


def test_latency_is_ignored_beside_children():
    heading = "#  Latency  Children   Latency      Self  Symbol\n# ........\n"
    (table,) = load_report(f"{TOTALS}{heading}  10.00%  90.00%  5.00%  40.00%  [.] f\n").symbol_tables
    assert (get_costs(table)["", "f"], get_costs(table, "inclusive")["", "f"]) == (400, 900)


def test_two_percentages_without_a_heading_must_be_children_and_self():
    with pytest.raises(InputError, match="column heading"):
        load_report("  80.00%  20.00%  app  app  [.] serial\n  20.00%  80.00%  app  app  [.] parallel\n")


@pytest.mark.parametrize(
    ("preambles", "expected", "is_ambiguous"),
    [
        (["Before:", "After:"], [("Before", 0), ("After", 0)], False),
        (["=== gcc ===", "# clang", "=== gcc ==="], [("gcc", 0), ("clang", 0), ("gcc", 1)], False),
        ([f"# cmdline : perf record ./app {n}" for n in (1, 2)], [("./app 1", 0), ("./app 2", 0)], False),
        ([f"# cmdline : perf record -o {n} ./app" for n in (1, 2)], [("", 0), ("", 1)], False),
        (["", ""], [("", 0), ("", 1)], True),
    ],
)
def test_concatenated_reports_are_pooled_only_with_evidence(preambles, expected, is_ambiguous):
    report = HEADING + ROWS + HEADING.replace("cycles:P", "instructions") + ROWS
    data = load_report("".join(f"{preamble}\n{report}" for preamble in preambles))
    for event in ("cycles", "instructions"):
        assert [
            (table.run, table.repetition) for table in data.symbol_tables if table.event == event
        ] == expected
    assert any(notice.kind == "ambiguous" for notice in data.notices) == is_ambiguous


@pytest.mark.parametrize(("lost_count", "kind"), [(7, "note"), (700, "damaged")])
def test_many_lost_samples_give_damaged_notice(lost_count, kind):
    data = load_report(HEADING.replace("Samples: 0", f"Samples: {lost_count}") + ROWS)
    assert [notice.kind for notice in data.notices] == [kind]
