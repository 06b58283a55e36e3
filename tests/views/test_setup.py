"""The Setup pane: its comparison, findings and rows. Fixtures outside the corpus are synthetic."""

import pytest

from perfdive.analysis.finding import FindingKind
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.setup.findings import collect_findings
from perfdive.frames import cast_to_schema
from perfdive.loaders.formats.parsing.documents import iterate_setting_rows
from perfdive.model import SETTINGS, Dataset
from perfdive.views.cells import get_plain_text
from perfdive.views.projection import TableProjection
from perfdive.views.setup import open_view
from perfdive.views.table import CursorPosition
from perfdive.views.tree import SortOrder, TableQuery
from tests.support import create_source, find_row, get_corpus_path, get_report
from tests.support.details import run_action


def create_dataset(roles=None, display_values=None, **runs):
    rows = [
        row
        | {
            "run": run,
            "role": (roles or {}).get(row["path"][-1]),
            "display_value": (display_values or {}).get(row["value"]),
        }
        for run, document in runs.items()
        for row in iterate_setting_rows(create_source(""), document)
    ]
    return Dataset(tuple(runs), settings=cast_to_schema(rows, SETTINGS))


def render_rows(view, **query):
    projection = TableProjection(view, TableQuery(**query))
    return [
        [get_plain_text(column.render_cell(row)) for column in view.table_model.columns]
        for row in projection.get_rows(0, len(projection))
    ]


def open_setup_view(options=None, **runs):
    return open_view(Session(create_dataset(**runs)), options or ComparisonOptions())


def get_finding_texts(**runs):
    return [
        finding.text for finding in collect_findings(Session(create_dataset(**runs)), ComparisonOptions())
    ]


def test_equal_keys_are_hidden_by_default():
    view = open_setup_view(a={"cc": "gcc", "n": 1, "lto": "yes"}, b={"cc": "gcc", "n": 2})
    assert render_rows(view) == [["n", "1", "2"], ["lto", "yes", "not set"]]
    assert render_rows(run_action(view, "a"))[2:] == [
        ["(same in all runs)  1 key", "", ""],
        ["cc", "gcc", "gcc"],
    ]


def test_differences_ignore_hidden_runs():
    runs = {"a": {"n": 1, "m": 1}, "b": {"n": 2, "m": 1}, "c": {"n": 1, "m": 2, "own": 1}}
    assert render_rows(open_setup_view(ComparisonOptions(hidden=frozenset("c")), **runs)) == [["n", "1", "2"]]
    assert render_rows(open_setup_view(ComparisonOptions(("c",), hidden=frozenset("b")), **runs)) == [
        ["m", "2", "1"],
        ["own", "1", "not set"],
    ]


@pytest.mark.parametrize(
    ("key", "first_value", "second_value", "differs"),
    [
        ("n", "4", 4.0, False),
        ("n", "48.00", 48, False),
        ("tolerance", "1e-05", "0.00001", False),
        ("python", "3.10", "3.1", True),
        ("mask", "010", "10", True),
        ("commit", "12e345", "13e345", True),
        ("seed", "9007199254740993", "9007199254740992", True),
        ("name", "", "0", True),
    ],
)
def test_numbers_are_compared_by_value(key, first_value, second_value, differs):
    assert open_setup_view(a={key: first_value}, b={key: second_value}).has_differences == differs


def test_long_values_render_as_token_diff():
    flags = "-Wall -Wextra {} -march=native -funroll-loops -j {}"
    view = open_setup_view(
        a={"f": flags.format("-O2 -g", 4)},
        b={"f": flags.format("-O2", 4)},
        c={"f": flags.format("-O2 -g", 8)},
    )
    assert render_rows(view) == [["f", "… -g …", "… [no -g] …", "… -j 8"]]


def test_long_paths_omit_common_prefix():
    view = open_setup_view(
        a={"cc": "/opt/toolchains/gcc-12/bin/gcc"}, b={"cc": "/opt/toolchains/gcc-13/bin/gcc"}
    )
    assert render_rows(view) == [["cc", "…/gcc-12/bin/gcc", "…/gcc-13/bin/gcc"]]


def test_many_runs_add_value_count_column():
    assert render_rows(open_setup_view(**{run: {"n": run == "d"} for run in "abcd"}))[0][:3] == [
        "n",
        "2",
        "false",
    ]


def test_volatile_keys_sort_last_and_internal_keys_are_hidden():
    runs = {run: {"timestamp": run, "_state": run, "n": run} for run in "ab"}
    view = open_view(Session(create_dataset({"_state": "internal"}, **runs)), ComparisonOptions())
    assert [row[0] for row in render_rows(view)] == ["n", "(volatile)  1 key"]
    assert [row[0] for row in render_rows(view, sort=SortOrder("key"))] == ["n", "(volatile)  1 key"]
    assert [row[0] for row in render_rows(run_action(view, "u"))] == [
        "n",
        "(internal)  1 key",
        "_state",
        "(volatile)  1 key",
    ]


def test_duplicate_cores_collapse_and_lists_are_joined():
    cores = [{"processor": n, "model": "big" if n == 3 else "little", "l1": 32} for n in range(4)]
    rows = render_rows(
        open_setup_view(a={"cpu": cores, "steps": [3, 1, 2], "clock": [9] * 4, "x": {"n": 1}, "y": {"n": 1}})
    )
    assert [row for row in rows if row[0] not in ("processor", "l1", "cpu")] == [
        *(["0  same as 1 and 2", ""], ["model", "little"], ["3", ""], ["model", "big"]),
        *(["steps", "3, 1, 2"], ["clock", "9 ×4"], ["x.n", "1"], ["y.n", "1"], ["(duplicates)  6 keys", ""]),
    ]


def test_core_that_differs_in_one_run_is_not_duplicate():
    def create_cores(*governors):
        return {"cpu": [{"governor": governor} for governor in governors]}

    assert render_rows(open_setup_view(a=create_cores("fast", "fast"), b=create_cores("fast", "slow"))) == [
        ["cpu.1.governor", "fast", "slow"]
    ]


def test_cells_use_display_value_and_records_use_raw_value():
    dataset = create_dataset(
        display_values={"1900": "1.9 GHz", "1901": "1.9 GHz", "600": "600 MHz"},
        a={"f": 1900},
        b={"f": 600},
        c={"f": 1901},
    )
    view = open_view(Session(dataset), ComparisonOptions())
    assert render_rows(view) == [["f", "1.9 GHz", "600 MHz", "1901"]]
    projection = TableProjection(view, TableQuery())
    details = [
        get_plain_text(line)
        for line in view.render_details(
            CursorPosition(projection.get_rows(0, 1)[0], view.table_model.columns[0]), 80
        )
    ]
    assert details[:2] == ["a: 1900 (1.9 GHz)", "b: 600 (600 MHz)"]
    assert view.build_records(projection.visible_rows.rows)["value"].to_list() == ["1900", "600", "1901"]


def test_search_finds_keys_and_values_and_runs_sort_numbers_by_size():
    view = open_setup_view(a={"build": {"cc": "clang", "n": 10, "m": 9}, "other": 1})
    assert [row[0] for row in render_rows(view, filter="clang")] == ["build", "cc"]
    assert [row[0] for row in render_rows(view, filter="build.n")] == ["build", "n"]
    assert [row[0] for row in render_rows(view, sort=SortOrder("a")) if row[0] in "mn"] == ["m", "n"]


def test_records_hold_every_key_and_run():
    view = open_view(
        Session(create_dataset({"_x": "internal"}, a={"l": [1, 2], "_x": 0}, b={"l": [1], "_x": 0})),
        ComparisonOptions(),
    ).get_report_view()
    records = view.build_records(TableProjection(view, TableQuery(expand_all=True)).visible_rows.rows)
    assert records.select("key", "run", "value", "differs").rows() == [
        *(
            ("l.0", "a", "1", False),
            ("l.0", "b", "1", False),
            ("l.1", "a", "2", True),
            ("l.1", "b", None, True),
        ),
        *(("_x", "a", "0", False), ("_x", "b", "0", False)),
    ]


@pytest.mark.parametrize(
    ("key", "first_value", "second_value", "topic"),
    [
        ("cpu", "Zen 3", "Zen 4", "CPU"),
        ("Model name", "Zen 3", "Zen 4", "CPU"),
        ("scaling_governor", "performance", "powersave", "governor"),
        ("mhz_per_cpu", "2600", "1200", "clock"),
        ("mhz_per_cpu", "2600", "2601", None),
        ("CC", "gcc", "clang", "compiler"),
        ("kernel", "6.1.0", "6.8.0", "kernel"),
        ("kernel", "matmul", "stencil", None),
        ("cpu", "2", "3", None),
        ("model_name", "resnet", "bert", None),
        ("threads", "1", "2", None),
    ],
)
def test_confounding_settings_have_findings(key, first_value, second_value, topic):
    expected = f"{topic}: {first_value} → {second_value}" if topic else f"1 of 1 setting differs: {key}"
    assert get_finding_texts(old={key: first_value}, new={key: second_value}) == [expected]


def test_choice_or_missing_setting_is_not_confounder():
    assert get_finding_texts(
        roles={"compiler": "choice"}, a={"compiler": "gcc"}, b={"compiler": "clang"}
    ) == ["1 of 1 setting differs: compiler"]
    assert get_finding_texts(a={"compiler": "gcc", "n": 1}, b={"n": 1}) == [
        "1 of 2 settings differs: compiler"
    ]


def test_command_finding_ignores_executable():
    assert get_finding_texts(old={"command": "./old -n 10 in"}, new={"command": "./new -n 20 in"}) == [
        "arguments: -n 10 → -n 20"
    ]
    assert get_finding_texts(old={"command": "./old -n 10"}, new={"command": "./new -n 10"}) == [
        "1 of 1 setting differs: command"
    ]


@pytest.mark.parametrize(
    ("old_flags", "new_flags", "expected"),
    [
        ("-O3 -ffast-math -flto", "-O3 -flto", "cflags: removed -ffast-math"),
        ("-O2 -g", "-O3 -g", "cflags: -O2 → -O3"),
        ("", "-O2", "cflags: added -O2"),
        ("-g -O2", "-O2 -flto", "cflags: added -flto, removed -g"),
        ("-O2 -g -Wall", "-g -Wall -O2", "cflags: reordered -O2"),
        (["-O2", "-g"], ["-O2"], "cflags: removed -g"),
        ("fpu sse", "fpu avx", "1 of 1 setting differs: cflags"),
    ],
)
def test_flag_finding_lists_changed_tokens(old_flags, new_flags, expected):
    assert get_finding_texts(old={"cflags": old_flags}, new={"cflags": new_flags}) == [expected]


def test_each_difference_has_one_finding():
    old = {"cc": "gcc", "compiler": "gcc", "CFLAGS": "-O2", "CXXFLAGS": "-O2", "commit": "4f1c"}
    new = {"cc": "clang", "compiler": "clang", "CFLAGS": "-O3", "CXXFLAGS": "-O3", "commit": "d27e"}
    assert get_finding_texts(old=old, new=new) == [
        "compiler: gcc → clang",
        "CFLAGS: -O2 → -O3",
        "commit: 4f1c → d27e",
    ]


def test_finding_names_runs_if_there_are_more_than_two():
    texts = get_finding_texts(a={"cc": "gcc"}, b={"cc": "gcc"}, c={"cc": "clang"})
    assert texts == ["compiler: gcc → clang (2 runs → c)"]


def test_details_show_full_word_diff():
    view = open_setup_view(a={"build": {"flags": "-O2 -g -Wall"}}, b={"build": {"flags": "-O3 -g"}})
    cursor = CursorPosition(
        TableProjection(view, TableQuery()).get_rows(0, 1)[0], view.table_model.columns[0]
    )
    assert view.get_details_title(cursor) == "build.flags"
    assert list(map(get_plain_text, view.render_details(cursor, 80))) == [
        "a: -O2 -g -Wall",
        "b: [--O2-] {+-O3+} -g [--Wall-]",
    ]


def test_finding_locates_its_row():
    dataset = create_dataset(a={"host": {"cpu": "Zen 3", "n": 1}}, b={"host": {"cpu": "Zen 4", "n": 2}})
    finding = collect_findings(Session(dataset), ComparisonOptions())[0]
    assert finding.kind == FindingKind.SETUP
    assert open_view(Session(dataset), ComparisonOptions()).locate_finding(finding.location).path == (
        "host",
        "cpu",
    )


def test_overview_describes_single_equal_and_disjoint_runs():
    assert get_finding_texts(a={"cpu": "Zen 3", "compiler": "13.2", "n": 1}) == [
        "3 settings: Zen 3; compiler 13.2"
    ]
    assert get_finding_texts(a={"n": 1, "date": 1}, b={"n": 1, "date": 2}) == [
        "0 of 1 setting differ (volatile and internal keys excluded)"
    ]
    unrelated = open_setup_view(a={"n": 1}, b={"m": 1})
    assert get_plain_text(unrelated.table_model.headline).startswith("No common settings in 2 runs")
    assert [list(row) for row in render_rows(unrelated)] == [
        ["(a)  1 key", ""],
        ["n", "1"],
        ["(b)  1 key", ""],
        ["m", "1"],
    ]


def test_report_of_many_runs_lists_distinct_values():
    view = open_setup_view(**{f"r{n}": {"n": n % 7, "cc": "gcc"} for n in range(20)}).get_report_view()
    assert [column.title for column in view.table_model.columns] == ["key", "values", "in the 20 runs"]
    assert list(render_rows(view)[0]) == ["n", "7", "0 | 1 | 2 | 3 | 4 | …"]


def test_value_that_is_prefix_of_another_is_not_elided():
    assert (
        render_rows(open_setup_view(a={"v": "OpenCL 1.1 "}, b={"v": "OpenCL 1.1 v1.r6p0-02rel0.b77b"}))[0][
            1
        ].strip()
        == "OpenCL 1.1"
    )


def test_corpus_sweeps_differ_in_their_compiler():
    entries = [get_corpus_path(f"setup/ck/rpi3-susan-gcc{version}") for version in (4, 7)]
    assert find_row(
        get_report("setup", *entries)["rows"], key="features.compiler_version.str", value="7.1.0"
    )["differs"]
    assert any(
        "compiler: " in row["text"] and "4.9.2" in row["text"]
        for row in get_report("summary", *entries)["rows"]
    )
