"""Changes to Textual's terminal driver. This is private API, so Textual's version is pinned."""

import codecs
import os
import select
import signal
import sys
from typing import Any

from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

# The successive timeouts after input, during which a single escape byte resolves to the escape key.
_ESCAPE_TIMEOUTS = (0.01, 0.02, 0.05, 0.1, 1.0)
_SET_POINTER_SHAPE = "\x1b]22;"


class TerminalDriver(LinuxDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = sys.__stdout__  # Textual's default, standard error, is often redirected
        self._stop_reader, self._stop_writer = os.pipe()

    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        self.write("\x1b[H Loading")  # on a busy machine, the first frame can take a second

    def write(self, data: str) -> None:
        if not data.startswith(_SET_POINTER_SHAPE):  # older terminals print this sequence
            super().write(data)

    def _enable_mouse_support(self) -> None:
        """Request clicks and the wheel only. Motion reports would saturate a slow link."""
        self.write("\x1b[?1000h\x1b[?1006h")

    def _query_in_band_window_resize(self) -> None:
        """Rely on SIGWINCH. A reply to this query would enable pixel-precise mouse reports."""

    def disable_input(self) -> None:
        os.write(self._stop_writer, b".")
        super().disable_input()

    def run_input_thread(self) -> None:
        """Unlike Textual's loop, accept invalid UTF-8, block while idle, and raise SIGHUP at end of input."""
        parser = XTermParser(self._debug)
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        timeouts = iter(_ESCAPE_TIMEOUTS)
        while True:
            readable = select.select([self.fileno, self._stop_reader], [], [], next(timeouts, None))[0]
            if self._stop_reader in readable:
                os.read(self._stop_reader, 64)
                return
            if readable:
                try:
                    data = os.read(self.fileno, 4096)
                except OSError:
                    data = b""
                if not data:
                    os.kill(os.getpid(), signal.SIGHUP)
                    return
                timeouts = iter(_ESCAPE_TIMEOUTS)
                for event in parser.feed(text) if (text := decode(data)) else ():
                    self.process_message(event)
            for event in parser.tick():
                self.process_message(event)
