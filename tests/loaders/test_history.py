"""Which input is a history, and the order and machines of its commits."""

import json
import os
import subprocess

import pytest

from perfdive.loaders import load
from perfdive.tui import compare
from tests.support import get_report, require_program, run_cli
from tests.support.histories import (
    generate_series,
    get_date,
    get_hash,
    get_history_rows,
    list_changes,
    write_google_benchmark,
    write_history,
)

STEP = generate_series({0: 10, 6: 13}, count=12)


def write_commits(directory, get_name=get_hash, get_context=lambda index: {"date": get_date(index)}):
    for index, value in enumerate(STEP):
        write_google_benchmark(directory / f"{get_name(index)}.json", {"sort": [value]}, **get_context(index))
    return directory


@pytest.mark.parametrize(
    ("get_name", "get_context", "commit", "order"),
    [
        (get_hash, lambda i: {"date": get_date(i)}, get_hash(6), "run time"),
        (get_hash, lambda i: {"date": get_date(-i), "gitdate": get_date(i)}, get_hash(6), "commit time"),
        (lambda i: f"{i}-{get_hash(i)[:8]}", lambda _: {}, get_hash(6)[:8], "name"),
        (lambda i: f"build-{i}", lambda i: {"date": get_date(i)}, "build-6", "run time"),
        (lambda i: f"commit-{i}", lambda _: {}, "commit-6", "name"),
        (lambda i: f"nightly_{get_date(i)[:10]}", lambda _: {}, "nightly_2026-01-07", "run time"),
        (
            lambda i: f"job{i * 7 % 12}",
            lambda i: {"GIT_COMMIT_HASH": get_hash(i), "date": get_date(i)},
            get_hash(6),
            "run time",
        ),
    ],
)
def test_directory_of_commits_opens_as_history(tmp_path, get_name, get_context, commit, order):
    write_commits(tmp_path, get_name, get_context)
    assert load(tmp_path).history.order == order
    assert list_changes(tmp_path) == [(commit, "worse")]
    assert f"12 commits by {order}" in run_cli("report", tmp_path)[1]


def test_hashes_without_dates_are_never_ordered_by_name(tmp_path):
    write_commits(tmp_path, get_context=lambda _: {})
    assert load(tmp_path).history is None
    status, _, stderr = run_cli("report", tmp_path, "--view", "history")
    assert status == 2
    assert "--repository" in stderr
    paths = [tmp_path / f"{get_hash(index)}.json" for index in range(12)]
    assert list_changes(*paths) == [(get_hash(6), "worse")]


def test_few_commits_and_variants_are_not_histories(tmp_path):
    write_history(tmp_path / "few.csv", {"sort": STEP[:4]})
    write_commits(tmp_path / "variants", lambda index: f"threads-{index}")
    write_commits(tmp_path / "one-day", lambda index: f"20260101_{index + 10}0000")
    assert [load(tmp_path / name).history for name in ("few.csv", "variants", "one-day")] == [None] * 3
    assert get_history_rows("series", tmp_path / "few.csv")[0]["n"] == 4
    assert list_changes(tmp_path / "variants") == [("threads-6", "worse")]


def test_json_without_view_and_other_views_compare_every_run(tmp_path):
    path = write_history(tmp_path / "history.csv", {"sort": STEP})
    report = json.loads(run_cli("report", path, "--format", "json")[1])
    assert len(report["runs"]) == 12
    assert report["rows"] == get_report("counters", path)["rows"]
    assert compare(load(path)).to_dicts() == compare(load(path, format="table"), "counters").to_dicts()


def test_unreadable_file_is_a_warning_and_a_gap(tmp_path):
    malformed_input = write_commits(tmp_path) / f"{get_hash(3)}.json"
    malformed_input.write_text(malformed_input.read_text()[:150])
    report = get_report("history", tmp_path)
    assert [(row["level"], row["n"]) for row in report["rows"][:2]] == [("series", 11), ("change_point", 6)]
    assert get_hash(3) in report["warnings"][0]


def test_machines_stay_apart_but_container_names_are_one(tmp_path):
    for host in ("arm", "x86"):
        write_commits(tmp_path / "lab" / host)
    assert [
        (row["machine"], row["n"]) for row in get_history_rows("series", tmp_path / "lab", "--filter", "real")
    ] == [
        ("arm", 12),
        ("x86", 12),
    ]
    write_commits(tmp_path / "ci", get_context=lambda i: {"date": get_date(i), "host_name": f"runner-{i}"})
    report = get_report("history", tmp_path / "ci")
    assert report["warnings"] == ["12 host names in 12 commits are treated as one machine"]
    assert report["rows"][0]["n"] == 12


def test_repository_orders_commits_and_counts_unmeasured_ones(tmp_path):
    # A fixed date fixes the hashes. One with only digits would be taken for a number, and not abbreviated.
    fields = {"NAME": "test", "EMAIL": "test", "DATE": "2026-01-01T00:00:00Z"}
    identity = {f"GIT_{role}_{key}": fields[key] for role in ("AUTHOR", "COMMITTER") for key in fields}
    environment = os.environ | identity | {"GIT_CONFIG_GLOBAL": os.devnull}

    def run_git(*args):
        command = [require_program("git"), "-C", tmp_path, *args]
        return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout

    run_git("init")
    for index in range(14):
        run_git("commit", "--allow-empty", "-m", f"Change {index}")
    hashes = run_git("rev-list", "--reverse", "HEAD").split()
    measured = [*hashes[:6], *hashes[8:]]
    results = write_commits(tmp_path / "results", lambda i: measured[i][:9], lambda i: {"date": get_date(-i)})
    write_google_benchmark(results / f"{get_hash(0)}.json", {"sort": [99]})
    change = get_history_rows("change_point", results, "--repository", tmp_path)[0]
    assert (change["previous_commit"], change["commit"]) == (hashes[5][:9], hashes[8][:9])
    assert (change["subject"], change["verdict"]) == ("Change 8", "worse")
    _, stdout, stderr = run_cli("report", results, "--repository", tmp_path)
    assert f"{hashes[5][:7]}..{hashes[8][:7]}" in stdout
    assert "skipped 1 of 13 commits" in stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_history_survives_export(tmp_path, suffix):
    source, target = write_commits(tmp_path / "results"), tmp_path / f"export.{suffix}"
    assert run_cli("export", source, "-o", target)[0] == 0
    for view in ("history", "counters"):
        assert get_report(view, target)["rows"] == get_report(view, source)["rows"]
    assert compare(load(target), "history").to_dicts() == get_report("history", source)["rows"]
    assert run_cli("report", target)[1] == run_cli("report", source)[1]


def test_directories_of_profiles_give_series_of_totals(tmp_path):
    for index, value in enumerate(STEP):
        (directory := tmp_path / f"{index:04}-{get_hash(index)[:7]}").mkdir()
        (directory / "app.folded").write_text(f"main;sort {value * 1000:.0f}\nmain;read 2000\n")
    (change,) = get_history_rows("change_point", tmp_path)
    assert change["commit"] == get_hash(6)[:7]
    assert (change["base_value"], change["value"]) == pytest.approx((12000, 15000), rel=0.01)
