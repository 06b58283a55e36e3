"""`perfdive report`: escaping, sorting, row limits and write errors."""

import csv
import io
import re
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support import get_report, run_cli
from tests.support.results import DEMO, SPECIAL_NAMES, write_special_names
from tests.support.terminal import PERFDIVE


@pytest.fixture(autouse=True)
def special_names_profile(working_directory):
    write_special_names("names")


def test_names_are_escaped_in_markdown():
    tokens = MarkdownIt("gfm-like").parse(run_cli("report", "names", "--format", "md")[1])
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text"}
    rendered_texts = {child.content.replace("\u200b", "").strip("\u2003") for child in inline}
    assert {name.replace("\x9b", r"\x9b") for name in SPECIAL_NAMES} <= rendered_texts


def test_names_are_escaped_in_csv_json_and_text():
    cells = [
        row["symbol"] for row in csv.DictReader(io.StringIO(run_cli("report", "names", "--format", "csv")[1]))
    ]
    assert "'=cmd()" in cells and not any(cell.startswith(("=", "+", "@")) for cell in cells)
    assert set(SPECIAL_NAMES) <= {row["symbol"] for row in get_report("symbols", "names")["rows"]}
    for format_name in ("text", "md", "csv", "json"):
        assert "\x9b" not in run_cli("report", "names", "--format", format_name)[1]


def test_sort_filter_and_top():
    Path("t.csv").write_text("counter,a,b\nfoo,1,9\nfob,5,6\nbar,3,30\n")

    def list_metrics(*options):
        return list(dict.fromkeys(row["metric"] for row in get_report("counters", "t.csv", *options)["rows"]))

    assert list_metrics("--sort", "a") == ["fob", "bar", "foo"]
    assert list_metrics("--sort", "a:reverse", "--filter", "fo", "--top", "1") == ["foo"]
    assert "no column is named z" in run_cli("report", "t.csv", "--sort", "z")[2]


@pytest.mark.parametrize(
    ("view", "title", "key"),
    [
        ("symbols", "of total", "impact"),
        ("symbols", "growth", "size_change"),
        ("symbols", "vect loops", "vector_loops"),
        ("cpu", "moved to", "moved"),
    ],
)
def test_sort_accepts_renamed_title(view, title, key):
    assert get_report(view, *DEMO, "--sort", title) == get_report(view, *DEMO, "--sort", key)


def test_long_text_report_counts_omitted_rows():
    Path("big").write_text("".join(f"m;symbol{number} {number + 1}\n" for number in range(600)))
    report = run_cli("report", "big")[1]
    omitted_count = 601 - len(re.findall(r"(?m)^(?:symbol\d+|m) ", report))
    assert omitted_count > 100 and f"{omitted_count} more rows; --top 0 prints them all." in report
    assert run_cli("report", "big", "--top", "0")[1].count("symbol") >= 600


@pytest.mark.parametrize(
    "arguments", [["check", "names", "names"], ["report", "names"], ["completion", "bash"]]
)
def test_full_standard_output_prints_one_line(arguments):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([PERFDIVE, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
    message = "perfdive: standard output: cannot be written: no space left on device\n"
    assert (result.returncode, result.stderr) == (2, message)
