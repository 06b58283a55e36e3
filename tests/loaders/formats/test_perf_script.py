"""The text of perf script. The inline inputs are synthetic, with perf's padding."""

import pytest

from perfdive.loaders.formats import perf_script
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.formats.profiles import script
from perfdive.loaders.formats.profiles.names import normalize_event, normalize_events
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, get_corpus_path
from tests.support.profiles import check_mutations, get_costs, get_stack_costs, list_malformed_notices


def format_sample(period, *frames, event="cycles:P"):
    header = f"Web Content 12/13 [001]  99.000001: {period:10} {event}: \n"
    return header + "".join(f"\t{address:16x} {frame}\n" for address, frame in frames) + "\n"


MAIN = (0x401200, "main+0x20 (/opt/My App (beta)/app)")
CALL = (0x401100, "std::function<void (int)>::operator()+0x8 (/opt/My App (beta)/app)")
TEXT = format_sample(100, CALL, MAIN) + format_sample(20, MAIN) + format_sample(3, CALL, MAIN)


def load_script(text):
    assert perf_script.sniff(SourcePrefix(text.encode()))
    return perf_script.load(create_source(text))


def test_periods_add_up_at_the_leaf():
    (table,) = load_script(TEXT).symbol_tables
    assert (table.event, table.unit) == ("cycles", "cycles")
    assert get_costs(table) == {("app", "std::function<void (int)>::operator()"): 103, ("app", "main"): 20}
    assert table.values["samples"].to_list() == [2, 1]
    assert get_stack_costs(table) == {"main;std::function<void (int)>::operator()": 103, "main": 20}


def test_result_is_independent_of_block_size(monkeypatch):
    expected = load_script(TEXT * 3).symbol_tables[0]
    monkeypatch.setattr(script, "_BLOCK_BYTES", 70)
    actual = load_script(TEXT * 3)
    assert (get_stack_costs(actual.symbol_tables[0]), actual.notices) == (get_stack_costs(expected), ())


def test_events_are_not_merged():
    data = load_script(
        format_sample(5, MAIN)
        + format_sample(7, MAIN, event="cycles:u")
        + format_sample(9, MAIN, event="cycles:ppp")
    )
    totals = {table.event: table.values["cost"].sum() for table in data.symbol_tables}
    assert totals == {"cycles:P": 5, "cycles:u": 7, "cycles:ppp": 9}


def test_inlined_cost_belongs_to_the_containing_function():
    inner, alias = (MAIN[0], "helper+0x20 (inlined)"), (0x401300, "__GI_copy+0x4 (inlined)")
    (table,) = load_script(format_sample(5, inner, MAIN) + format_sample(7, alias, inner, MAIN)).symbol_tables
    assert get_costs(table) == {("app", "main"): 5, ("app", "__GI_copy"): 7}


def test_binaries_are_named_as_in_a_report():
    frames = [
        (0xFFFFFFFF81000010, "schedule+0x1 (/lib/modules/6.1/build/vmlinux)"),
        (0xFFFFFFFFC0000010, "ext4_map+0x1 (/lib/modules/6.1/ext4.ko.xz)"),
        (0x7F00, "LMain;::run+0x1 (/tmp/perf-77.map)"),
        (0x7F10, "[unknown] (/usr/lib/libz.so (deleted))"),
        (0x7F20, "[unknown] (/usr/lib/libz.so (deleted))"),
    ]
    (table,) = load_script(
        "".join(format_sample(1, frame) for frame in frames) + format_sample(1)
    ).symbol_tables
    assert get_costs(table, "kind") == {
        ("[kernel.kallsyms]", "schedule"): "kernel",
        ("[ext4]", "ext4_map"): "kernel",
        ("[JIT]", "LMain;::run"): None,
        ("libz.so", "[unresolved]"): None,
        ("[unknown]", "[unresolved]"): None,
    }
    assert table.values["cost"].sum() == 6


def test_data_address_is_not_parsed_as_frame():
    data_address = f"cycles:P: {0x7F0010:16x} table+0x10 (/bin/app)"
    flat = f"app 7  99.000001:          5 {data_address} {MAIN[0]:16x} {MAIN[1]}\n"
    for text in (flat, format_sample(5, MAIN).replace("cycles:P: ", data_address)):
        assert get_costs(load_script(text).symbol_tables[0]) == {("app", "main"): 5}


def test_pid_is_not_parsed_as_period():
    data = load_script(f"{'dd':>16} 4194000 cycles:  {0x401200:16x} main (/bin/dd)\n")
    assert (data.symbol_tables[0].unit, get_costs(data.symbol_tables[0])) == ("samples", {("dd", "main"): 1})
    assert [notice.kind for notice in data.notices] == ["assumed"]


def test_truncated_sample_is_skipped_with_a_warning():
    data = load_script(TEXT[:-9])
    assert data.symbol_tables[0].values["cost"].sum() == 120
    assert list_malformed_notices(data) == [(10, "the file is truncated; its last sample is skipped")]


def test_unparsed_line_is_reported_with_its_number():
    assert [
        line for line, _ in list_malformed_notices(load_script(TEXT + "Segmentation fault\n" + TEXT))
    ] == [12]


def test_samples_without_symbols_are_refused():
    with pytest.raises(InputError, match=r"-F \+ip"):
        load_script("app 12  99.000001:        100 cycles: \n")


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        ("cycles:ppp", "cycles"),
        ("cpu-cycles:Pu", "cycles:u"),
        ("cpu-clock:uhH", "cpu-clock:u"),
        ("cycles:uk", "cycles"),
        ("cycles:G", "cycles:G"),
        ("cpu/cycles/Pk", "cycles:k"),
        ("cpu_core/cycles/P", "cpu_core/cycles/"),
        ("cpu_atom/cycles:Pu/", "cpu_atom/cycles/u"),
        ("cpu-clock/period=1000/u", "cpu-clock:u"),
        ("cpu/event=0x3c,freq=99/", "cpu/event=0x3c/"),
        ("sched:sched_switch", "sched:sched_switch"),
    ],
)
def test_event_names(printed, name):
    assert normalize_event(printed) == normalize_events([printed, printed])[printed] == name


def test_corpus_file_without_periods_loads():
    data = perf_script.load(read_file(get_corpus_path("symbols/perf-script/cycles-instructions.txt"), "x"))
    totals = {table.event: table.values["cost"].sum() for table in data.symbol_tables}
    assert totals == {"instructions": 333, "cycles": 111}
    assert {"sleep 1", "4.13.0-rc1"} <= set(data.settings["value"])


def test_mutated_input_loads_or_raises_input_error():
    check_mutations(perf_script, TEXT)
