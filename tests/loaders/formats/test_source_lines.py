"""Source lines of real builds and recordings of a synthetic program."""

import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders import load
from perfdive.views.cells import get_plain_text
from perfdive.views.symbols.annotate import AnnotateView
from tests.support import get_report, require_program, run_cli
from tests.support.profiles import record_profile, run_perf
from tests.views.test_disassembly_view import get_cells, get_cursor, press_key

PROGRAM = """\
volatile unsigned long sink;
static inline __attribute__((always_inline)) void spin(void) {
    for (long i = 0; i < 30000000; i++) sink += i * i;
}
__attribute__((noinline)) void work(void) {
    spin();
    sink++;
}
int main(void) { work(); }
"""


def build_program(directory, *flags, compiler="gcc", text=PROGRAM):
    directory.mkdir(exist_ok=True)
    (directory / "app.c").write_text(text)
    subprocess.run(
        [require_program(compiler), "-O1", *flags, "app.c", "-o", "app"], cwd=directory, check=True
    )
    return directory / "app"


def symbolize_work(binary, max_debug_bytes=None):
    (table,) = load(binary).symbol_tables
    row = table.nodes["symbol"].index_of("work")
    instructions = table.disassemble(row).select("offset", node=pl.lit(row, pl.UInt32))
    return table.symbolize(instructions, max_debug_bytes)


def list_frames(binary):
    return set(symbolize_work(binary).frames.select("depth", "inlined", "file", "line").rows())


def restrict_path(monkeypatch, directory, *programs):
    (directory / "bin").mkdir()
    for program in programs:
        (directory / "bin" / program).symlink_to(require_program(program))
    monkeypatch.setenv("PATH", str(directory / "bin"))


def create_view(*paths, **state):
    return AnnotateView(Session(load(*paths)), ComparisonOptions(), binary="app", symbol="work", **state)


@pytest.fixture(autouse=True)
def _isolate_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize("program", ["llvm-symbolizer", "addr2line"])
@pytest.mark.parametrize("flags", [["-g"], ["-g", "-c"]])
def test_symbolizers_report_inlined_calls(tmp_path, monkeypatch, program, flags):
    binary, file = build_program(tmp_path, *flags), str(tmp_path / "app.c")
    restrict_path(monkeypatch, tmp_path, program)
    assert list_frames(binary) >= {(0, "spin", file, 3), (1, None, file, 6), (0, None, file, 7)}


@pytest.mark.parametrize(("compiler", "flag"), [("gcc", "-gdwarf-4"), ("gcc", "-gdwarf-5"), ("clang", "-g")])
def test_line_table_agrees_with_addr2line(tmp_path, monkeypatch, compiler, flag):
    binary = build_program(tmp_path, flag, compiler=compiler)
    expected = symbolize_work(binary).frames.filter(depth=0).drop_nulls("line").drop("inlined")
    restrict_path(monkeypatch, tmp_path)
    assert expected.height and symbolize_work(binary).frames.drop("inlined").rows() == expected.rows()


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_separate_debug_file_must_match(tmp_path, build_id):
    binary = build_program(tmp_path, "-g", f"-Wl,--build-id={build_id}")
    expected, objcopy = list_frames(binary), require_program("objcopy")
    subprocess.run([objcopy, "--only-keep-debug", binary, tmp_path / "app.dbg"], check=True)
    subprocess.run([objcopy, "-g", "--add-gnu-debuglink=app.dbg", binary], cwd=tmp_path, check=True)
    assert list_frames(binary) == expected
    shutil.copy(build_program(tmp_path / "other", "-g", text="\n" + PROGRAM), tmp_path / "app.dbg")
    assert "no debug information" in symbolize_work(binary).reason


def test_symbolizer_runs_without_debuginfod(tmp_path, monkeypatch):
    binary = build_program(tmp_path, "-g")
    restrict_path(monkeypatch, tmp_path)
    program = tmp_path / "bin/addr2line"
    program.write_text(f'#!/bin/sh\necho "[$DEBUGINFOD_URLS]" > {tmp_path}/urls\nexit 3\n')
    program.chmod(0o755)
    monkeypatch.setenv("DEBUGINFOD_URLS", f"file://{tmp_path}")
    assert symbolize_work(binary).reason == "app: addr2line failed (exit status 3)"
    assert (tmp_path / "urls").read_text() == "[]\n"


def test_large_debug_information_is_skipped_on_request(tmp_path):
    assert symbolize_work(build_program(tmp_path, "-g"), max_debug_bytes=10).frames.is_empty()


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_costs_equal_those_of_perf_and_survive_export(tmp_path, build_id):
    recording = record_profile(tmp_path, build_program(tmp_path / "run", "-g", f"-Wl,--build-id={build_id}"))
    output = run_perf(tmp_path, "script", "-i", recording, "-F", "period,ip,sym,srcline").decode()
    expected = Counter()
    for period, line in re.findall(r"(\d+) +[0-9a-f]+ work\n +app\.c:(\d+)", output):
        expected[int(line)] += int(period)
    assert run_cli("export", recording, "-o", tmp_path / "export.parquet")[0] == 0
    for path in (recording, tmp_path / "export.parquet"):
        rows = [row for row in get_report("lines", path)["rows"] if row["symbol"] == "work"]
        assert {row["line"]: row["cost"] for row in rows} == expected
        assert (rows[0]["line"], rows[0]["inlined"]) == (3, "spin")


def test_modes_keep_the_cursor_on_its_line(tmp_path):
    view = create_view(record_profile(tmp_path, build_program(tmp_path / "run", "-g")))
    row = view.table_model.frame["key"].index_of(view.locate_initial_row().path[-1])
    assert "inlined in work  app.c:6" in map(get_plain_text, view.render_details(get_cursor(view, row), 80))
    interleaved = press_key(view, "v", row)
    frame = interleaved.table_model.frame
    instructions = frame.filter(kind="instruction", position=3)
    assert instructions["cost"].sum() == pytest.approx(view.table_model.frame["cost"][row])
    assembly = press_key(interleaved, "v", frame["line"].index_of(3))
    row = assembly.view.table_model.frame["key"].index_of(assembly.path[-1])
    assert assembly.view.table_model.frame["share"][row] == assembly.view.table_model.frame["share"].max()
    assert press_key(assembly.view, "v", row).path == view.locate_initial_row().path


def test_without_debug_information_assembly_is_shown_with_the_reason(tmp_path):
    view = create_view(record_profile(tmp_path, build_program(tmp_path / "run")))
    assert view.mode == "assembly"
    assert "app: no debug information; build with -g" in get_plain_text(view.table_model.headline)
    assert "no debug information" in press_key(view, "v", 0).text


def test_binaries_without_samples_have_a_source_diff(tmp_path):
    old = build_program(tmp_path / "old", "-g")
    new = build_program(tmp_path / "new", "-g", text="\n" + PROGRAM.replace("sink++", "sink--"))
    view = create_view(old, new, is_narrow=True)
    assert view.mode == "assembly"
    rows = [
        (row[0], row[-1])
        for row in get_cells(replace(view, requested_mode="source"))
        if row[0].endswith(("+", "-"))
    ]
    assert rows == [("-", "sink++;"), ("8 +", "sink--;")]
