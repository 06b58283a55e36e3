"""Check the manual's examples, links, options, JSON fields and limits against the code."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from perfdive.cli.arguments import COMMANDS, VIEWS, build_parser, parse_arguments
from perfdive.loaders import directories, reading
from perfdive.loaders.formats.parsing.source import MAX_NESTING
from tests.support import ROOT, create_source, find_row, get_report, require_program, run_cli
from tests.support.durations import use_declared_durations

PAGES = [ROOT / "README.md", ROOT / "screenshots/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_page(path):
    return (ROOT / path).read_text()


def extract_code_blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(path), re.DOTALL)


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of the page at `path`."""
    headings = re.findall(r"(?m)^#+ (.*)$", read_page(path))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def run_script(script, working_directory):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(working_directory),
    }
    result = subprocess.run(
        ["bash", "-ec", script], cwd=working_directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_tutorial_ci_and_python_examples_run(tmp_path):
    require_program("gcc"), require_program("perf")
    for path in ("docs/first-investigation.md", "docs/ci.md"):
        run_script("\n".join(extract_code_blocks(path, "sh")), tmp_path)
    runs = tmp_path / "results/old", tmp_path / "results/new"
    symbol_rows = get_report("symbols", *runs)["rows"]
    assert find_row(symbol_rows, symbol="scale")["code"] == "changed"
    assert find_row(symbol_rows, symbol="mix")["code"] == "same"
    setting_rows = get_report("setup", *runs)["rows"]
    assert any(row["differs"] and "no-tree-vectorize" in row["value"] for row in setting_rows)
    (tmp_path / "example.py").write_text(extract_code_blocks("docs/python.md", "python")[0])
    assert "scale" in run_script("python example.py", tmp_path)


def test_workflow_reports_regression(working_directory, monkeypatch):
    require_program("git"), require_program("make")
    (command,) = re.findall(r"run: perfdive (.*) > report.md", extract_code_blocks("docs/ci.md", "yaml")[0])
    script = r"""
        git init -q && git config user.name test && git config user.email test@example.com
        for seconds in 1 2; do
            printf 'app:\n\tprintf "#!/bin/sh\\necho %s >&2\\n" > app; chmod +x app\n' $seconds > Makefile
            git add Makefile && git commit -qm "Declare $seconds s"
        done
    """
    run_script(script, working_directory)
    use_declared_durations(monkeypatch)
    status, report, _ = run_cli(*shlex.split(command), "--runs", 5, "--no-profile")
    assert status == 1 and "**regressed**" in report


def test_screenshot_example_runs(tmp_path):
    run_script(extract_code_blocks("docs/keys.md", "sh")[0], tmp_path)
    assert "filter_row" in next(tmp_path.glob("*.svg")).read_text()


def test_format_example_loads_values():
    namespace = {}
    exec(extract_code_blocks("docs/architecture.md", "python")[0], namespace)
    data = namespace["load"](create_source("stopwatch: 1.5 2.5"))
    assert data.measurements["value"].to_list() == [1.5, 2.5]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_resolve_and_command_lines_parse(path):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", read_page(path)):
        target_path = path.parent / target if target else path
        assert target_path.exists(), target
        assert not anchor or anchor in list_anchors(target_path), f"{target}#{anchor}"
    for line in re.findall(r"(?m)^(?:    )?perfdive ([^<|\n]*)$", "\n".join(extract_code_blocks(path, "sh"))):
        assert parse_arguments(shlex.split(line, comments=True))


@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_every_option_is_documented(command):
    pattern = r"--[a-z][a-z-]*"
    documented_options = {option for path in PAGES for option in re.findall(pattern, read_page(path))}
    assert set(re.findall(pattern, build_parser(command).format_help())) - documented_options == {"--help"}


def test_ci_runs_readme_test_command():
    assert extract_code_blocks("README.md", "sh")[1] in read_page(".ci/run")


@pytest.mark.parametrize("view", VIEWS)
def test_documented_json_fields_exist(view):
    section = read_page("docs/json.md").split(f"\n## {view}\n")[1].split("\n## ")[0]
    documented_fields = set(" ".join(re.findall(r"(?m)^\| `([\w ]+)` \|", section)).split())
    rows = get_report(view, *parse_arguments(["demo"]).paths)["rows"]
    assert documented_fields and documented_fields <= set(rows[0])


def test_documented_limits_match_constants():
    text = read_page("docs/limits.md")
    for limit in (
        f"| {reading.MAX_FILE_BYTES >> 30} GiB",
        f"| {reading.MAX_STREAM_BYTES >> 30} GiB",
        f"| {reading.MAX_EXPANSION} times, once past {reading.MIN_BOMB_BYTES >> 20} MiB",
        f"| {reading.MAX_LINE_BYTES >> 20} MiB",
        f"| {MAX_NESTING} levels",
        f"| {directories.MAX_FILES:,} |",
        f"| {directories.MAX_BINARIES} |",
        f"| {directories.MAX_DEPTH} levels",
    ):
        assert limit in text
