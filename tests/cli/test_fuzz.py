"""Run the commands on corrupted copies of real files. Each gives consistent values or a one-line error.

Every case is seeded by its number. PERFDIVE_FUZZ=5000 runs that many, and `-k '[1234]'` repeats one.
"""

import json
import os
import random
import re
from functools import cache

import polars as pl
import pytest

from perfdive.analysis.session import Session
from perfdive.loaders import InputError, load
from perfdive.loaders.detection import INTERNAL_ERROR_PREFIX
from perfdive.views.panes import list_available_panes
from tests.support import ROOT, get_corpus_path, run_cli

CASE_COUNT = int(os.environ.get("PERFDIVE_FUZZ", 48))
MAX_FILE_BYTES = 64 << 10
VALUE_FIELDS = {"counters": "value", "symbols": "cost"}
NUMBERS = [
    b"0",
    b"-1",
    b"nan",
    b"inf",
    b"1e308",
    b"1e-320",
    b"9" * 20,
    b"9" * 400,
    b"0.0",
    b"1,5",
    b"",
    b"null",
]
SPECIAL_BYTES = [
    *(bytes([byte]) for byte in b"\0\t\n \"'(),:;<>[\\]{|}#%-./=\xff"),
    "é²٣漢".encode(),
    b"[/b]",
    b"\\ud800",
]


def truncate_bytes(data, rng):
    return data[: rng.randrange(len(data) + 1)]


def delete_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    return data[:start] + data[start + rng.choice([1, 10, 300]) :]


def insert_special_bytes(data, rng):
    offset = rng.randrange(len(data) + 1)
    return data[:offset] + rng.choice(SPECIAL_BYTES) + data[offset + rng.randrange(2) :]


def replace_numbers(data, rng):
    """Replace about two numbers, a tenth of them, or all, so that totals become zero or overflow."""
    numbers = re.findall(rb"\d[\d.]*", data)
    probability, number = rng.choice([2 / (len(numbers) + 1), 0.1, 1]), rng.choice(NUMBERS)
    return re.sub(rb"\d[\d.]*", lambda match: number if rng.random() < probability else match[0], data)


def scale_numbers(data, rng):
    """Change leading digits, which keeps the file valid and gives the analysis changes to explain."""
    return re.sub(rb"(?<=[\s,:])[1-9](?=[\d.,])", lambda _: b"%d" % rng.randint(1, 9), data)


def move_lines(data, rng):
    lines = data.splitlines(keepends=True)
    start, destination = rng.randrange(len(lines) + 1), rng.randrange(len(lines) + 1)
    block = lines[start : start + rng.choice([1, 3, 30])]
    if rng.random() < 0.6:
        del lines[start : start + len(block)]
    lines[destination:destination] = block * rng.randrange(3)
    return b"".join(lines)


MUTATIONS = [
    truncate_bytes,
    delete_bytes,
    insert_special_bytes,
    replace_numbers,
    replace_numbers,
    scale_numbers,
    move_lines,
]


@cache
def list_corpus_files():
    """Group the files by directory, so that a format with few files is tried as often as one with many."""
    files_by_directory = {}
    for root in (ROOT / "tests/fixtures/thumbd/before", get_corpus_path()):
        for path in sorted(root.rglob("*")):
            if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                files_by_directory.setdefault(path.relative_to(root).parts[:-1][:2], []).append(path)
    return list(files_by_directory.values())


def check_changes(view, paths):
    """Assert that the JSON is finite, and that each change and verdict agrees with its two values."""
    output = run_cli("report", *paths, "--view", view, "--format", "json")[1]
    for row in json.loads(output, parse_constant=pytest.fail)["rows"]:
        value, base_value = row.get(VALUE_FIELDS[view]), row.get(f"base_{VALUE_FIELDS[view]}")
        if value is None or base_value is None or row.get("benchmark") == "geomean":
            continue
        if value == base_value:
            assert row["verdict"] not in ("worse", "better"), row
        if row["change"] is not None and base_value > 0:
            assert row["change"] == pytest.approx(value / base_value - 1, rel=1e-3, abs=1e-6), row


def check_commands(paths, rng):
    try:
        views = list_available_panes(Session(load(*paths)))
    except InputError:
        status, out, err = run_cli("report", *paths)
        assert (status, out) == (2, "")
        assert re.fullmatch(r"perfdive: \S.*: .+\n", err), err
        return
    for view in views:
        status, out, err = run_cli(
            "report", *paths, "--view", view, "--format", rng.choice(["text", "md", "csv", "json"])
        )
        assert status == 0, err
        assert out
        if view in VALUE_FIELDS:
            check_changes(view, paths)
    status, out, err = run_cli("check", *paths)
    assert INTERNAL_ERROR_PREFIX not in err
    assert status in (0, 1) or (status == 2 and err)
    assert all(line.startswith("perfdive: ") for line in err.split("\n")[:-1]), err


@pytest.mark.parametrize("seed", range(CASE_COUNT))
def test_corrupt_input_loads_or_reports_single_line_error(seed, tmp_path):
    rng = random.Random(seed)
    original = rng.choice(rng.choice(list_corpus_files()))
    data = original.read_bytes()
    for mutate in rng.choices(MUTATIONS, k=rng.choice([1, 1, 2, 4])):
        data = mutate(data, rng)
    corrupt_path = tmp_path / f"corrupt{original.suffix}"
    corrupt_path.write_bytes(data)
    check_commands([corrupt_path], rng)
    check_commands(rng.sample([original, corrupt_path], 2), rng)


@pytest.mark.parametrize("seed", range(CASE_COUNT))
def test_truncated_input_has_no_value_that_the_original_lacks(seed, tmp_path):
    rng = random.Random(seed)
    original = rng.choice(
        rng.choice([files for files in list_corpus_files() if "counters" in files[0].parts])
    )
    lines = original.read_bytes().splitlines(keepends=True)
    truncated_path = tmp_path / original.name
    truncated_path.write_bytes(b"".join(lines[: rng.randint(len(lines) // 2, len(lines))]))
    assert load_values(truncated_path) <= load_values(original)


def load_values(path):
    """Return the measured values of `path`. A summary is excluded, since it depends on every sample."""
    try:
        measurements = load(path).measurements
    except InputError:
        return set()
    return set(measurements.filter(pl.col("statistic").is_null())["value"].drop_nulls())
