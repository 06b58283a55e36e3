"""Time the keys of every pane and view of a running explorer."""

import re
import time
from typing import NamedTuple

from perfdive.tui.action_runner import BUSY_MESSAGE
from tests.support.terminal import ENTER, ESCAPE

_KEY_SEQUENCES = {"enter": ENTER, "esc": ESCAPE}
# By the footer's hint for the first key. Each script returns to the view in which it starts.
_VIEW_SCRIPTS = {
    "F flame graph": {
        "flame graph": "F j j l enter esc G g H t t d d d",
        "call tree": "v j + G s f f t t esc esc",
    },
    "c callers": {"callers": "c j s esc"},
    "a annotate": {"annotate": "a j G H v v v"},
    "t transpose": {"matrix": "v v v t t o o o"},
    "p normalize": {"matrix": "j p p"},
    "a all keys": {"all keys": "a G a"},
    "m merge": {"tree": "v v v t t m m n n"},
    "T timeline": {"timeline": "T + + + l L H j - T"},
    "c commits": {"History": "j n l + - G g c j esc"},
}
_TABLE_SCRIPT = "j G g s + f f - g R R I I C C / a b esc : a b esc ? esc"
_PREFETCHED_KEYS = ("p", "x", "v", "t", "m")  # for the cursor's position
_QUIET_SECONDS = 0.15


class KeySample(NamedTuple):
    milliseconds: float  # until the output is complete; 0 if there is none
    byte_count: int
    is_acknowledged: bool  # the status bar displayed BUSY_MESSAGE first


def wait_until_idle(terminal):
    """Wait for the background work, which starts 0.3 s after a key."""
    previous_ticks = None
    while previous_ticks != (previous_ticks := terminal.get_cpu_ticks()) or terminal.wait_until_quiet(0):
        time.sleep(0.4)


def measure_key(terminal, keys):
    start = len(terminal.output)
    if not terminal.send_keys(keys).wait_until_quiet(_QUIET_SECONDS):
        wait_until_idle(terminal)
    while BUSY_MESSAGE in terminal.screen:
        terminal.wait_until_quiet(_QUIET_SECONDS)
    output = terminal.output[start:]
    return KeySample(terminal.latency * 1e3 if output else 0, len(output), BUSY_MESSAGE.encode() in output)


def iterate_key_samples(terminal):
    """Yield the view, key and sample of each key, in each pane that has data."""

    def run_script(view, script):
        for key in script.split():
            if key in _PREFETCHED_KEYS:
                wait_until_idle(terminal)
            yield view, key, measure_key(terminal, _KEY_SEQUENCES.get(key, key))
            if key in ("enter", "F", "v", "T", "t", "b", number):
                wait_until_idle(terminal)

    wait_until_idle(terminal)
    for number, pane in re.findall(r"\b(\d) ([A-Z]\w+)", terminal.screen.partition("\n")[0]):
        yield from run_script(pane, number)
        if "? help" not in terminal.screen or "/ filter" not in terminal.screen:
            continue
        footer = terminal.screen.rpartition("\n")[2]
        for hint, scripts in _VIEW_SCRIPTS.items():
            if hint in footer:
                for view, script in scripts.items():
                    yield from run_script(view, script)
                yield from run_script(pane, number)
        for script in (f"{_TABLE_SCRIPT} enter {number} b", "l l l x", "X"):
            yield from run_script(pane, script)
            if "esc cancel" in terminal.screen:  # `b` or `x` lists the runs
                yield from run_script(pane, "enter")


def describe_slowest_keys(samples):
    """Return the slowest key without an acknowledgement, and the slowest with one."""
    slowest = {}
    for view, key, sample in sorted(samples, key=lambda item: item[2]):
        slowest[sample.is_acknowledged] = f"{sample.milliseconds:,.0f} ({view}, {key})"
    return [slowest.get(False, ""), slowest.get(True, "")]
