"""Run a program in a pseudo-terminal, and read its screen through an emulator."""

import contextlib
import fcntl
import os
import queue
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import pyte

PERFDIVE = str(Path(sys.executable).with_name("perfdive"))
DOWN, RIGHT, PAGE_DOWN, ENTER, ESCAPE = "\x1b[B", "\x1b[C", "\x1b[6~", "\r", "\x1b"

_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>=?][\d;]*(?:u|\$p)")
_SET_CONTROLLING_TERMINAL = ["setsid", "--ctty", "--wait"]


class Terminal:
    def __init__(self, *command, size=(80, 24), env=None, cwd=None):
        self.output = bytearray()
        self.emulator = pyte.Screen(*size)
        self._feed = pyte.ByteStream(self.emulator).feed
        self._chunks = queue.SimpleQueue()
        self._master, self._slave = os.openpty()
        self.resize(*size)
        self.initial_modes = self.get_modes()
        inherited = {
            name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "LC_ALL")
        }
        self.input_time = self.output_time = time.perf_counter()
        self.process = subprocess.Popen(
            [*_SET_CONTROLLING_TERMINAL, *map(str, command)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            cwd=cwd,
            env={**inherited, "TERM": "xterm-256color", "LANG": "C.UTF-8", **(env or {})},
        )
        self._is_reading = True
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.hang_up()

    def _read_output(self):
        # Record the time on arrival, so that `latency` excludes the emulator.
        while self._is_reading:
            if select.select([self._master], [], [], 0.05)[0]:
                self._chunks.put((time.perf_counter(), os.read(self._master, 1 << 16)))

    def hang_up(self):
        if self._is_reading:
            self._is_reading = False
            self._reader.join()
            os.close(self._slave)
            os.close(self._master)

    def resize(self, columns, lines):
        self.emulator.resize(lines, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def get_modes(self):
        return termios.tcgetattr(self._slave)

    @property
    def screen(self):
        return "\n".join(line.rstrip() for line in self.emulator.display)

    @property
    def latency(self):
        """The seconds from the start or the last key to the last output that was consumed."""
        return self.output_time - self.input_time

    def send_keys(self, keys):
        self.input_time = time.perf_counter()
        os.write(self._master, keys if isinstance(keys, bytes) else keys.encode())
        return self

    def _consume_chunk(self, timeout):
        try:
            self.output_time, chunk = self._chunks.get(timeout=timeout)
        except queue.Empty:
            return False
        self.output += chunk
        self._feed(_UNKNOWN_TO_PYTE.sub(b"", chunk))
        return True

    def wait_for_text(self, pattern, timeout=60):
        deadline = time.monotonic() + timeout
        while not re.search(pattern, self.screen):
            assert time.monotonic() < deadline, f"{pattern!r} is not on the screen:\n{self.screen}"
            self._consume_chunk(0.1)
        return self

    def wait_until_quiet(self, seconds=0.3):
        """Consume output until there is none for `seconds`, and return its size in bytes."""
        initial_size = len(self.output)
        while self._consume_chunk(seconds):
            pass
        return len(self.output) - initial_size

    def wait_for_exit(self, timeout=60):
        """Return the exit status, with all output consumed: a marker that is written last arrives last."""
        code = self.process.wait(timeout)
        os.write(self._slave, b"\0")
        while not self.output.endswith(b"\0"):
            assert self._consume_chunk(timeout)
        self.output.pop()
        return code

    def get_peak_megabytes(self):
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
        )

    def get_cpu_ticks(self):
        return sum(
            map(int, Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13])
        )
