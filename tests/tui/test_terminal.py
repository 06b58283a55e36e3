"""The explorer in a real pseudo-terminal. All inputs are synthetic."""

import base64
import os
import re
import shlex
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support import require_program, wait_until
from tests.support.terminal import DOWN, ENTER, ESCAPE, PAGE_DOWN, PERFDIVE, RIGHT, Terminal

RUN_MAIN = "from perfdive.cli.main import main; main()"
COLOR_SEQUENCE = re.compile(rb"\x1b\[(?:\d+;)*(?:3[0-8]|9[0-7]|4[0-8])[;m]")


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    require_program("setsid")
    monkeypatch.chdir(tmp_path)
    write_profile("old", alpha=1000, beta=900)
    write_profile("new", alpha=3000, beta=900)


def write_profile(name, **costs):
    Path(name).write_text("".join(f"main;{symbol} {cost}\n" for symbol, cost in costs.items()))


def start_shell(line, **options):
    return Terminal("bash", "-c", line.replace("perfdive", shlex.quote(PERFDIVE)), **options)


def assert_terminal_restored(terminal):
    assert terminal.get_modes() == terminal.initial_modes
    for on, off in ((b"?1049h", b"?1049l"), (b"?25l", b"?25h"), (b"?1000h", b"?1000l"), (b"?7l", b"?7h")):
        assert terminal.output.rfind(off) >= terminal.output.rfind(on)


def wait_for_process_exit(pid):
    for _ in range(100):
        try:
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return True
        except OSError:
            return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize(("key", "status"), [("q", 0), ("\x03", 130)])
def test_quit_restores_terminal(key, status):
    with Terminal(PERFDIVE, "old", "new") as terminal:
        assert terminal.wait_for_text("alpha").send_keys(key).wait_for_exit() == status
        assert_terminal_restored(terminal)


def test_sigterm_restores_the_terminal():
    with Terminal(PERFDIVE, "old", "new") as terminal:
        terminal.wait_for_text("alpha").process.send_signal(signal.SIGTERM)
        assert terminal.wait_for_exit() == 143
        assert_terminal_restored(terminal)


def test_crash_restores_terminal_and_prints_no_data():
    code = "import perfdive.tui.actions as a; a._SPREADSHEET_FORMULA = None; " + RUN_MAIN
    with Terminal(sys.executable, "-c", code, "old", "new") as terminal:
        assert terminal.wait_for_text("alpha").send_keys("y").wait_for_exit() == 2
        assert_terminal_restored(terminal)
        report = terminal.output.rpartition(b"?1049l")[2]
        assert b"AttributeError" in report and b"alpha" not in report


def test_slow_load_shows_progress_and_ctrl_c_terminates_child():
    Path("perf").write_text(f"#!/bin/sh\necho $$ > {Path.cwd()}/child\nexec sleep 60\n")
    Path("perf").chmod(0o755)
    Path("slow.data").write_bytes(b"2ELIFREP" + (16).to_bytes(8) + bytes(200))  # only perf reads big-endian
    with Terminal(PERFDIVE, "slow.data", env={"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}) as terminal:
        terminal.wait_for_text("Loading")
        wait_until(lambda: Path("child").exists() and Path("child").read_text())
        assert terminal.send_keys("\x03").wait_for_exit() == 130
        assert_terminal_restored(terminal)
        assert wait_for_process_exit(int(Path("child").read_text()))


@pytest.mark.parametrize("prelude", ["", "trap '' HUP;"])
def test_hangup_terminates_process(prelude):
    with start_shell(f"{prelude} perfdive old new </dev/tty & echo $! > pid; wait") as terminal:
        terminal.wait_for_text("alpha").hang_up()
        assert wait_for_process_exit(int(Path("pid").read_text()))


def test_load_error_prints_one_line():
    Path("empty").touch()
    with Terminal(PERFDIVE, "empty") as terminal:
        assert terminal.wait_for_exit() == 2
        assert terminal.screen.strip().endswith("perfdive: empty: the file is empty")
        assert_terminal_restored(terminal)


@pytest.mark.parametrize(
    "line",
    [
        "cat new | perfdive old -",
        "perfdive <(cat old) <(cat new)",
        "perfdive old new 2>/dev/null",
        "COLUMNS=20 LINES=4 perfdive old new",
    ],
)
def test_keys_work_with_redirected_streams(line):
    with start_shell(line) as terminal:
        terminal.wait_for_text(r"alpha.*\+200%").wait_for_text(r"\? help").send_keys("r").wait_for_text(
            "Reloaded"
        ).wait_for_text("alpha")
        assert terminal.send_keys("?").wait_for_text("Legend").send_keys("qq").wait_for_exit() == 0


def test_report_ignores_broken_pipe():
    write_profile("big", **{f"symbol{number}": number + 1 for number in range(20_000)})
    with start_shell("set -o pipefail; perfdive report big --format csv | head -1") as terminal:
        assert terminal.wait_for_exit() == 0
        assert terminal.screen.strip().startswith("level,") and "Error" not in terminal.screen


def test_prints_report_if_stdout_is_not_terminal():
    with start_shell("perfdive old new | cat") as terminal:
        assert terminal.wait_for_exit() == 0
        assert "alpha" in terminal.screen and b"\x1b" not in terminal.output


def test_control_characters_in_names_are_escaped():
    names = ["[/x]", "[k]", "a:100:b", "\x9b2J\u202eX", "\x1b_evil\x07", "漢字e\u0301"]
    write_profile("odd", **dict.fromkeys(names, 5))
    with Terminal(PERFDIVE, "odd") as terminal:
        terminal.wait_for_text(r"\? help").wait_until_quiet()
        for expected in ("[/x]", "[k]", "a:100:b", r"\x9b2J\u202eX", r"\x1b_evil\x07"):
            terminal.wait_for_text(re.escape(expected))
        assert b"\x07" not in terminal.output and "\u202e".encode() not in terminal.output
        cells_by_row = ([row[x].data or "_" for x in range(80)] for row in terminal.emulator.buffer.values())
        lines = ["".join(cell[0] for cell in cells) for cells in cells_by_row]
        assert max(Counter(line.index("16.7%") for line in lines if "16.7%" in line).values()) == len(names)
        terminal.send_keys("/[/x]").wait_for_text(r"/ \[/x\]")


def test_invalid_utf8_and_legacy_mouse_reports_are_ignored():
    with Terminal(PERFDIVE, "old", "new", size=(160, 48)) as terminal:
        terminal.wait_for_text("alpha").send_keys(b"\xff\xfe\x1b[M \xa0\xa0").wait_until_quiet()
        assert terminal.send_keys("?").wait_for_text("Legend").send_keys("qq").wait_for_exit() == 0


def test_click_switches_pane_without_motion_reports():
    with Terminal(PERFDIVE, "old", "new") as terminal:
        terminal.wait_for_text("alpha").send_keys("\x1b[<0;4;1M\x1b[<0;4;1m").wait_for_text(r"\[1 Summary\]")
        assert b"?1003h" not in terminal.output


def test_suspend_restores_terminal_and_resume_repaints():
    with Terminal("bash", "--norc", "-i", env={"PS1": "prompt> "}) as terminal:
        terminal.send_keys(f"{shlex.quote(PERFDIVE)} old new\n").wait_for_text(r"\? help")
        terminal.send_keys("\x1a").wait_for_text("Stopped").emulator.reset()
        terminal.send_keys("fg\n").wait_for_text(r"alpha[\s\S]*\? help").send_keys("q").wait_for_text(
            "prompt>"
        )


def test_resize_repaints():
    with Terminal(PERFDIVE, "old", "new") as terminal:
        for columns, lines in ((200, 60), (60, 12), (80, 24)):
            terminal.wait_for_text("alpha").resize(columns, lines)
            terminal.wait_for_text(rf"\A(.*\n){{{lines - 1}}}.*\? help.*\Z")


def test_idle_process_sends_nothing_and_uses_no_cpu():
    with Terminal(PERFDIVE, "old", "new") as terminal:
        terminal.wait_for_text("alpha")

        def is_idle_for_one_second():
            ticks = terminal.get_cpu_ticks()
            return terminal.wait_until_quiet(1) == 0 and terminal.get_cpu_ticks() - ticks <= 1

        assert any(is_idle_for_one_second() for _ in range(20))  # the background work ends first


def test_output_stays_within_byte_budgets():
    for run, step in (("old", 3), ("new", 7)):
        write_profile(run, **{f"namespace::symbol_{index}": 1000 + index * step for index in range(500)})
    with Terminal(PERFDIVE, "old", "new", size=(160, 48)) as terminal:
        terminal.wait_for_text("1/501").wait_until_quiet(1)

        def count_bytes(keys, expected):
            initial_size = len(terminal.output)
            terminal.send_keys(keys).wait_for_text(expected).wait_until_quiet(0.5)
            return len(terminal.output) - initial_size

        assert count_bytes(DOWN, " 2/501") < 700 + 1500
        assert count_bytes(PAGE_DOWN, r" \d\d/501") < 12_000
        count_bytes("gi", " 1/501")
        assert count_bytes(DOWN, " 2/501") < 700
        assert count_bytes("?", "Legend") < 25_000


def test_keys_typed_before_startup_are_not_lost():
    with Terminal(PERFDIVE, "old", "new") as terminal:
        assert (
            "alpha "
            not in terminal.send_keys("/beta" + ENTER)
            .wait_for_text(r"━━.*/beta[\s\S]*1/1")
            .screen.partition("symbol")[2]
        )


@pytest.mark.parametrize("term", ["xterm", "screen", "xterm-256color"])
def test_only_ansi_colors_are_used(term):
    with Terminal(PERFDIVE, "old", "new", env={"TERM": term, "COLORTERM": "truecolor"}) as terminal:
        terminal.wait_for_text("alpha").wait_until_quiet()
        assert COLOR_SEQUENCE.search(terminal.output) and not re.search(rb"[34]8;[25];", terminal.output)


def test_no_color_keeps_the_cursor_and_the_verdict():
    with Terminal(PERFDIVE, "old", "new", env={"NO_COLOR": "1"}) as terminal:
        terminal.wait_for_text(r"\+200%![\s\S]*\? help").wait_until_quiet()
        assert not COLOR_SEQUENCE.search(terminal.output)
        reverse = "".join(
            c.data for row in terminal.emulator.buffer.values() for c in row.values() if c.reverse
        )
        assert "alpha" in reverse


def test_latin_1_output_is_ascii():
    with Terminal(PERFDIVE, "demo", env={"PYTHONIOENCODING": "latin-1"}) as terminal:
        for keys, expected in (
            ("", "Summary"),
            ("2j" + ENTER + "j", "cycles"),
            ("4+", "worker"),
            ("?", "Legend"),
            ("q:", "Commands"),
        ):
            terminal.send_keys(keys).wait_for_text(expected).wait_until_quiet()
        assert terminal.output.isascii() and b"\\u" not in terminal.output


def test_copy_emits_osc52_sequence():
    with Terminal(PERFDIVE, "old", "new") as terminal:
        terminal.wait_for_text("alpha").send_keys("y").wait_for_text("Sent")
        assert b"\x1b]52;c;" + base64.b64encode(b"alpha") in terminal.output


def test_thread_pool_is_limited_on_256_cores():
    code = "import os; os.sched_getaffinity = lambda _: range(256); " + RUN_MAIN
    with Terminal(sys.executable, "-c", code, "old", "new") as terminal:
        terminal.wait_for_text("alpha")
        assert len(list(Path(f"/proc/{terminal.process.pid}/task").iterdir())) < 60


def test_watch_reloads_and_keeps_data_if_file_is_empty():
    with Terminal(PERFDIVE, "--watch", "old", "new") as terminal:
        terminal.wait_for_text("alpha").send_keys(DOWN + RIGHT + "s" + "/beta" + ENTER).wait_for_text(
            "━━.*/beta"
        )
        Path("new").write_text("")
        terminal.wait_for_text("Not reloaded: new: the file is empty").wait_for_text("beta .* 900 +900")
        write_profile("new", alpha=3000, beta=4500)
        terminal.wait_for_text("beta .* 900 +4500").wait_for_text("━━.*/beta").wait_for_text("▼")
        terminal.send_keys(ESCAPE).wait_for_text(r"\n. alpha")


def test_remote_watch_reports_errors_and_quit_removes_copies(tmp_path):
    Path("bin").mkdir()
    Path("temporary").mkdir()
    Path("bin/ssh").write_text(
        f"#!/bin/sh\ntest -e {tmp_path}/offline && echo 'Connection refused' >&2 && exit 255\n"
        'for command; do :; done; eval "exec $command"\n'
    )
    Path("bin/ssh").chmod(0o755)
    code = f"import perfdive.tui.loading as loading; loading._REMOTE_POLL_SECONDS = 0.2; {RUN_MAIN}"
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "TMPDIR": f"{tmp_path}/temporary"}
    with Terminal(sys.executable, "-c", code, "--watch", f"board:{tmp_path}/new", env=env) as terminal:
        terminal.wait_for_text("alpha .*3000")
        assert list(Path("temporary").iterdir())
        Path("offline").touch()
        terminal.wait_for_text("Not reloaded: .*refused")
        write_profile("new", alpha=77777)
        Path("offline").unlink()
        assert terminal.wait_for_text("alpha .*77777").send_keys("q").wait_for_exit() == 0
        assert not list(Path("temporary").iterdir())


def test_input_picker_opens_without_path():
    with Terminal(PERFDIVE) as terminal:
        terminal.wait_for_text("old +folded").send_keys(DOWN + " k ").wait_for_text("run 2").send_keys(
            ENTER
        ).wait_for_text(r"alpha.*\+200%")


def test_python_opens_the_explorer_on_a_pandas_table():
    code = (
        "import pandas; from perfdive.tui import explore\n"
        "explore(pandas.DataFrame({'old': [10.0, 5], 'new': [15.0, 5]}, index=['cycles', 'instructions']))"
    )
    with Terminal(sys.executable, "-c", code) as terminal:
        assert terminal.wait_for_text(r"cycles.*\+50\.0%").send_keys("q").wait_for_exit() == 0
