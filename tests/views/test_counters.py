"""The Counters pane's rows, columns, keys and details, on synthetic counters."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdive.analysis.counters.findings import collect_findings
from perfdive.analysis.gate import evaluate_gate
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.model import InputError
from perfdive.views import report
from perfdive.views.cells import get_plain_text
from perfdive.views.counters import open_matrix
from perfdive.views.projection import TableProjection, resolve_sort
from perfdive.views.table import CursorPosition, NavigationTarget, StatusMessage, View
from perfdive.views.text import OutputCharset
from tests.support.details import render_detail_lines, run_action
from tests.support.measurements import create_dataset, create_dataset_from_rows


def create_counters(elapsed, instructions, misses):
    counts = {"cycles": elapsed * 3e9, "instructions": instructions, "cache-misses": misses}
    low_counts = {"L1-icache-loads": 1e3 * elapsed**4, "iTLB-loads": 0, "cpu-migrations": elapsed}
    return {"elapsed": elapsed, **low_counts, **counts}


BUILDS = create_dataset(
    {
        "build-old": create_counters(2, 6e9, 1e7),
        "build-slow": create_counters(4, 6e9, 8e7),
        "build-fast": create_counters(1, 6e9, 1e7),
    }
)
SUITE = create_dataset(
    {
        run: {
            (name, metric): [value + n / 100 for n in range(6)]
            for name, value in times.items()
            for metric in ("time", "user")
        }
        for run, times in {
            "old": {"same": 5, "gain": 8, "loss": 2},
            "new": {"same": 5, "gain": 1, "loss": 3},
        }.items()
    }
)


def render_rows(view, sort=None):
    projection = TableProjection(view).replace_query(sort=resolve_sort(view, sort))
    return {
        row["name"]: [
            get_plain_text(column.render_cell(row)).strip()
            for column in projection.columns[1:]
            if not column.draw_chart
        ]
        for row in projection.get_rows(0, len(projection))
    }


def list_titles(view):
    return [column.title.strip() for column in view.table_model.columns if not column.draw_chart]


def get_cursor(view, name, column=0):
    projection = TableProjection(view)
    return CursorPosition(
        next(row for row in projection.get_rows(0, len(projection)) if row["name"] == name),
        view.table_model.columns[column],
    )


def press_key(view, key, name=None):
    return run_action(view, key, name and get_cursor(view, name))


def render_details(view, name, column=0):
    return "\n".join(render_detail_lines(view, get_cursor(view, name, column)))


@pytest.fixture
def matrix():
    return open_matrix(Session(BUILDS), ComparisonOptions())


def test_matrix_starts_with_time_and_ipc_and_ranks_by_priority(matrix):
    rows = render_rows(matrix)
    assert list(rows)[:7] == ["Time", "elapsed", "Derived", "IPC", "Pipeline", "cycles", "instructions"]
    assert list(rows).index("cache-misses") < list(rows).index("L1-icache-loads")
    assert list_titles(matrix) == [
        "metric",
        "old (base)",
        "slow",
        "delta",
        "fast (best)",
        "delta",
        "max delta",
    ]
    assert rows["elapsed"][:5] == ["2.000 s", "4.000 s", "+100%!", "1.000 s", "-50.0%✓"]
    assert rows["cpu-migrations"][2] == "n/a"
    assert matrix.table_model.caption == "build-…  baseline old"
    assert get_plain_text(matrix.table_model.headline).startswith("slow: elapsed +100% (IPC -50.0%)")


def test_display_mode_cycles(matrix):
    changes = press_key(matrix, "v")
    assert render_rows(changes)["elapsed"][:3] == ["2.000 s", "+100%!", "-50.0%✓"]
    assert render_rows(press_key(changes, "v"))["elapsed"][:3] == ["2.000 s", "4.000 s", "1.000 s"]


def test_columns_declare_roles_and_pin_extreme_runs():
    dataset = create_dataset(
        {run: {"elapsed": time} for run, time in zip("abcde", (4, 1, 2, 8, 6), strict=True)}
    )
    view = open_matrix(Session(dataset), ComparisonOptions())
    columns = view.table_model.columns
    assert {column.run for column in columns if column.is_pinned} == {"a", "b", "d"}
    assert [(column.title, column.role) for column in columns if column.group == "b"] == [
        ("b (best)", "value"),
        ("delta ", "delta"),
    ]


def test_quick_filters_select_rows_by_verdict():
    model = open_matrix(Session(SUITE), ComparisonOptions()).table_model
    assert model.frame.filter(model.quick_filters["regressions"])["name"].to_list() == ["loss"]
    assert model.frame.filter(model.quick_filters["improvements"])["name"].to_list() == ["gain", "geomean"]


def test_baseline_is_first_and_hidden_runs_are_omitted(matrix):
    view = replace(
        matrix, options=ComparisonOptions(baselines=("build-fast",), hidden=frozenset({"build-old"}))
    )
    assert render_rows(view)["elapsed"] == ["1.000 s", "4.000 s", "+300%!"]
    assert view.runs == BUILDS.runs


def test_run_order_cycles(matrix):
    orders = []
    for _ in range(3):
        matrix = press_key(matrix, "o", "elapsed")
        orders.append([title.split()[0] for title in list_titles(matrix)[1:-1] if title != "delta"])
    assert orders == [["fast", "old", "slow"], ["slow", "old", "fast"], ["old", "slow", "fast"]]
    assert isinstance(press_key(matrix, "o", "Time"), StatusMessage)


def test_transposed_runs_sort_by_metric(matrix):
    view = press_key(matrix, "t")
    assert list_titles(view)[:4] == ["run", "elapsed", "delta", "IPC"]
    assert list(render_rows(view, "elapsed")) == ["slow", "old", "fast"]
    assert view.get_run_at(get_cursor(view, "fast")) == "build-fast"
    assert view.get_details_title(get_cursor(view, "fast", 3)) == "IPC"


def test_normalization_toggles(matrix):
    view = press_key(matrix, "p", "instructions")
    assert render_rows(view)["cycles"][:3] == ["1", "2", "+100%"]
    assert "per instructions" in view.table_model.caption
    assert press_key(view, "p", "instructions").denominator is None
    assert isinstance(press_key(matrix, "p", "IPC"), StatusMessage)


def test_formula_is_validated_at_prompt(matrix):
    prompt = press_key(matrix, "=")
    rows = render_rows(replace(matrix, options=prompt.on_submit("cost=cycles/cache-misses")))
    assert (list(rows)[4], rows["cost"][:2]) == ("cost", ["600", "150"])
    with pytest.raises(InputError, match="no metric named"):
        prompt.on_submit("cost=nothing")


def test_details_rank_runs_and_show_formula(matrix):
    lines = render_details(matrix, "IPC", 2).splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["fast", "old", "slow"]
    fast, old, slow = (line.count("━") for line in lines[:3])
    assert (old, slow) == pytest.approx((fast / 2, fast / 4), abs=1)
    assert lines[3:5] == ["= instructions / cycles", "slow: cycles 12.00G, instructions 6.000G"]
    cursor = get_cursor(matrix, "elapsed", 2)
    assert matrix.get_details_title(cursor) == "elapsed, lower is better"
    assert matrix.get_details_caption(cursor) == "n=1: no CI"


def test_details_factor_change_in_time(matrix):
    assert "slow: elapsed 2.00x = CPI 2.00x" in render_details(matrix, "elapsed", 2)


def test_narrow_view_omits_common_benchmark_prefix():
    names = [f"org.example.codec.benchmarks.{name}.run" for name in ("Decode", "Encode")]
    view = replace(
        open_matrix(
            Session(create_dataset({"a": {(name, "time"): 1 for name in names}})), ComparisonOptions()
        ),
        is_narrow=True,
    )
    assert (
        get_plain_text(view.table_model.columns[0].render_cell(get_cursor(view, names[0]).row))
        == "…Decode.run"
    )


def test_transposed_table_reports_series_limit():
    view = press_key(
        open_matrix(
            Session(create_dataset({"a": {f"event{n}": n for n in range(600)}})), ComparisonOptions()
        ),
        "t",
    )
    assert (len(view.table_model.columns), view.table_model.caption) == (501, "first 500 of 600")


def test_benchmarks_start_with_geomean_and_regressions():
    view = open_matrix(Session(SUITE), ComparisonOptions())
    assert list(render_rows(view)) == ["geomean", "loss", "gain", "same"]
    assert list(render_rows(view, "change:reverse")) == ["geomean", "gain", "same", "loss"]
    assert render_rows(view)["loss"] == ["2.025 s", "±1%", "3.025 s", "±1%", "+49.4%!", "0.002", "6"]
    assert list_titles(press_key(view, "m").on_submit("user"))[0] == "benchmark: user"
    assert view.get_details_caption(get_cursor(view, "loss")) == "95% CI [+47.9%, +50.9%]  n=6"
    assert "new: regressed, threshold 3.0%, p=0.002" in render_details(view, "loss")


def test_benchmark_row_and_finding_open_matrix():
    view = open_matrix(Session(SUITE), ComparisonOptions())
    opened = view.open_row(get_cursor(view, "gain"))
    assert list(render_rows(opened.view)) == ["time", "user"]
    assert get_plain_text(opened.view.table_model.headline).startswith("gain: time -87.2% in new")
    target = view.locate_finding(collect_findings(Session(SUITE), ComparisonOptions())[0].location)
    assert (target.view.benchmark, target.path, target.column) == ("loss", ("time",), "change")


def test_report_has_every_cell_in_display_order():
    projection = report.build_expanded_table(open_matrix(Session(SUITE), ComparisonOptions()), "json")
    records = (
        projection.view.build_records(projection.visible_rows.rows)
        .select("metric", "benchmark", "run")
        .rows()
    )
    names = ("geomean", "loss", "gain", "same")
    assert records == [
        (metric, name, run) for metric in ("time", "user") for name in names for run in SUITE.runs
    ]


def test_intervals_render_sparkline_plot_and_cpu_breakdown():
    dataset = create_dataset_from_rows(
        {
            "run": "a",
            "metric": "cycles",
            "unit": "",
            "time": time,
            "scope": f"CPU{cpu}",
            "value": 100 * time * share,
        }
        for time in range(1, 5)
        for cpu, share in enumerate((1, 3))
    )
    view = open_matrix(Session(dataset), ComparisonOptions())
    assert render_rows(view)["cycles"] == ["4000", "▂▃▅▆"]
    text = render_details(view, "cycles")
    assert "a over 4.000 s" in text
    assert [line.split()[:3:2] for line in text.splitlines()[-2:]] == [["CPU1", "75%"], ["CPU0", "25%"]]


def test_multiplexed_missing_and_noted_values_are_marked():
    run = {"cycles": {"value": 5e3, "running_fraction": 0.4}, "branches": {"missing": "not counted"}}
    rows = render_rows(
        open_matrix(
            Session(create_dataset({"a": run | {"x": {"value": 7, "note": "a guess"}}})), ComparisonOptions()
        )
    )
    assert rows == {
        "cycles": ["~5000", "counted 40% of the time"],
        "events without values": ["", ""],
        "x": ["*7", "a guess"],
    }


def test_unsupported_events_collapse_into_one_row():
    unsupported = {name: {"missing": "not supported"} for name in ("cycles", "branches", "branch-misses")}
    view = open_matrix(
        Session(create_dataset({"a": unsupported | {"page-faults": 500}})), ComparisonOptions()
    )
    assert list(render_rows(view)) == ["page-faults", "unsupported events"]
    assert view.locate_finding({"metric": "cycles"}).path == ("unsupported events", "cycles")


ROWS = st.fixed_dictionaries(
    {
        "run": st.sampled_from(["old", "change", "^x$"]),
        "benchmark": st.sampled_from(["", "", "geomean", "{}"]),
        "metric": st.sampled_from(
            ["elapsed", "cycles", "instructions", "task-clock", "IPC", "run", "", "^.*$"]
        ),
        "value": st.sampled_from([None, 0, -1, 1, 2, 1e9, 1e308, 1e-300, float("nan"), float("inf")]),
    },
    optional={
        "unit": st.sampled_from(["", "s", "%", "B"]),
        "repetition": st.integers(0, 4),
        "time": st.sampled_from([0, 1, 2]),
        "scope": st.sampled_from(["CPU0", "CPU1"]),
        "failure": st.sampled_from([None, None, None, "crashed"]),
        "statistic": st.sampled_from([None, None, "mean"]),
        "n": st.sampled_from([0, 1, 9]),
        "stderr": st.sampled_from([0, 1]),
        "resolution": st.just(0.1),
        "primary": st.booleans(),
    },
)


@settings(max_examples=8)
@given(st.lists(ROWS, min_size=1, max_size=40))
def test_arbitrary_measurements_render_in_every_view(rows):
    dataset = create_dataset_from_rows(rows)
    start = open_matrix(Session(dataset), ComparisonOptions())
    assert set(evaluate_gate(Session(dataset), ComparisonOptions()).gates["run"]) <= set(dataset.runs[1:])
    views = [start, start.get_report_view(), replace(start, is_transposed=True)]
    views += [
        start.locate_finding(finding.location).view
        for finding in collect_findings(Session(dataset), ComparisonOptions())[:2]
    ]
    while views:
        view = views.pop()
        projection = TableProjection(view)
        assert "".join(report.render_table(projection, "text", OutputCharset()))
        assert "".join(report.render_table(projection, "json", OutputCharset()))
        for row in projection.get_rows(0, 3):
            cursor = CursorPosition(row, projection.columns[-1])
            assert all(isinstance(line, str) for line in render_detail_lines(view, cursor, 40))
            results = (
                [
                    view.open_row(cursor),
                    *(key.handler(view, cursor) for key in view.ACTIONS if key.is_available(view)),
                ]
                if view is start
                else []
            )
            views += [
                result.view if isinstance(result, NavigationTarget) else result
                for result in results
                if isinstance(result, NavigationTarget | View)
            ][::2]
