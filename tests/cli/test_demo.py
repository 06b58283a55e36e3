"""The demo: its packaged export, and the data that each screen shows."""

import os
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from perfdive.cli.arguments import DEMO_PATH
from perfdive.loaders import load
from perfdive.loaders.export import build_export_table
from scripts.make_demo import build_dataset
from tests.support import run_cli


def capture_screen(tmp_path, keys, size):
    path = tmp_path / "screen.txt"
    assert run_cli("demo", "--keys", keys, "--size", size, "--screenshot", path)[0] == 0
    return path.read_text()


def test_packaged_export_matches_generator():
    """If this fails, run `python -m scripts.make_demo`."""
    assert_frame_equal(
        pl.read_parquet(DEMO_PATH),
        build_export_table(build_dataset()),
        check_row_order=False,
        check_column_order=False,
    )


def test_spans_add_up_to_cpu_time_and_never_overlap():
    data = load(DEMO_PATH)
    for trace, expected_ms in zip(data.traces, (3029, 3438), strict=True):
        assert (trace.spans["end_ns"] - trace.spans["start_ns"]).sum() == expected_ms * 10**6
        assert trace.spans["end_ns"].max() <= trace.duration_ns
        for key in ("core", "thread_id"):
            assert trace.spans.filter(pl.col("start_ns") < pl.col("end_ns").shift().over(key)).is_empty()


def test_report_prints_the_synthetic_data_notice_as_a_note():
    status, stdout, stderr = run_cli("report", DEMO_PATH, "--view", "setup", "--format", "md")
    text = "these results are generated, and describe no real program"
    assert (status, stderr) == (0, f"perfdive: note: {text}\n")
    assert stdout.startswith(f"> Note: {text}")


@pytest.mark.parametrize("size", ["80x24", "120x24"])
def test_first_screen_shows_the_regression_and_its_cause(tmp_path, size):
    screen = capture_screen(tmp_path, "", size)
    for expected in ("[1 Summary]", "synthetic data", "+21.7%", "filter_row +51.8%", "removed -ffast-math"):
        assert expected in screen


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("3 F", "filter_row +51.8%"),
        ("3 enter enter", "sum += kernel[tap] * pixels[tap];"),
        ("3 S", "+5276 B"),
        ("4 T", "core 0"),
        ("4 S", "resize_image"),
        ("6", "d27e305 Update to gcc 14 and drop -ffast-math: resize +21.7%"),
        ("6 enter", "4f1c9ab"),
    ],
)
def test_screen_has_data_in_any_directory(tmp_path, monkeypatch, keys, expected):
    monkeypatch.chdir(tmp_path)
    screen = capture_screen(tmp_path, keys, "80x24")
    assert expected in screen
    assert "synthetic data" in screen


@pytest.mark.parametrize(("delay_seconds", "has_source_text"), [(1, True), (60, False)])
def test_source_that_is_copied_just_after_its_export_is_unmodified(tmp_path, delay_seconds, has_source_text):
    directory = shutil.copytree(DEMO_PATH.parent, tmp_path / "copy")
    modified_time = DEMO_PATH.stat().st_mtime + delay_seconds
    os.utime(directory / "scale.cc", (modified_time, modified_time))
    report = run_cli("report", directory / DEMO_PATH.name, "--view", "summary")[1]
    assert "scale.cc:19" in report
    assert ("sum += kernel[tap]" in report) == has_source_text
