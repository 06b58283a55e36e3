"""Background loading: the first load, reloads, and polling for `--watch`."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.deferral import add_pending_hashes, allow_deferral, has_verdicts_on_code
from perfdive.loaders.inputs import Inputs
from perfdive.model import Dataset, InputError
from perfdive.tui.state import ExplorerState

_LOCAL_POLL_SECONDS = 0.5
_REMOTE_POLL_SECONDS = 5.0
_PAUSE_SECONDS = 0.1
_MAX_UNSTABLE_POLLS = 3
_SLEEP_TO_SCAN_RATIO = 20


def run_in_daemon_thread[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` in a thread that does not delay exit, as a Textual thread worker would."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


class KeyPause:
    """Holds background threads for a moment after each key, which would compete with them for the GIL."""

    def __init__(self) -> None:
        self._end_time = 0.0

    def restart(self) -> None:
        self._end_time = time.monotonic() + _PAUSE_SECONDS

    def wait(self) -> None:
        while (delay := self._end_time - time.monotonic()) > 0:
            time.sleep(delay)


class DatasetLoader:
    """Loads `inputs` repeatedly. Its methods block, and one runs at a time."""

    def __init__(self, inputs: Inputs, *, is_watched: bool = False) -> None:
        self.is_watched = is_watched
        self.stage, self.progress = "Loading", ""
        self.partial_dataset: Dataset | None = None  # the first load, until its code hashes are added
        self.key_pause = KeyPause()  # applies at each progress report
        self._inputs = inputs
        self._lock = threading.Lock()
        self._loaded_stamp: object = None

    def load_dataset(self) -> Dataset:
        with self._lock:
            self.progress, self.partial_dataset = "", None
            self._loaded_stamp = self._inputs.get_stamp() if self.is_watched else None
            return self._inputs.load(self._set_progress)

    def _set_progress(self, text: str) -> None:
        self.progress = text
        self.key_pause.wait()

    def load_partial_dataset(self) -> Dataset:
        """Load without code hashes, unless a verdict depends on them. `complete_dataset` adds them."""
        with allow_deferral() as deferred_files:
            dataset = self.load_dataset()
        self.partial_dataset = dataset if deferred_files else None
        return self.complete_dataset(dataset) if has_verdicts_on_code(dataset) else dataset

    def complete_dataset(self, current: Dataset) -> Dataset:
        """Return `partial_dataset` with its code hashes, or `current` if a reload has replaced it."""
        dataset, self.partial_dataset = self.partial_dataset, None
        return add_pending_hashes(dataset) if dataset else current

    def reload_dataset(self, current: Dataset) -> Dataset:
        """Raise `InputError` if the new dataset has a parse warning and lacks a run of `current`."""
        reloaded = self.load_dataset()
        if set(current.runs) - set(reloaded.runs):
            for notice in reloaded.notices:
                if notice.kind in ("damaged", "unread"):
                    raise InputError(notice.file, notice.text, notice.line)
        return reloaded

    def wait_for_change(self) -> None:
        """Poll until the inputs differ from the last load. Raise `InputError` if polling fails."""
        previous_stamp, changed_poll_count = self._loaded_stamp, 0
        interval = _REMOTE_POLL_SECONDS if self._inputs.is_remote else _LOCAL_POLL_SECONDS
        while True:
            time.sleep(interval)
            with self._lock:
                start_time = time.thread_time()
                try:
                    stamp = self._inputs.get_stamp()
                except InputError:
                    self._loaded_stamp = None  # the next successful poll reloads, which clears the error
                    raise
                changed_poll_count = changed_poll_count + 1 if stamp != self._loaded_stamp else 0
            # Wait for a local writer to finish, unless it writes continuously, as `perf stat -I` does.
            is_stable = stamp == previous_stamp or changed_poll_count > _MAX_UNSTABLE_POLLS
            if changed_poll_count and (is_stable or self._inputs.is_remote):
                return
            previous_stamp = stamp
            if not self._inputs.is_remote:  # limit the scans of a large directory to 5% of one core
                interval = max(_LOCAL_POLL_SECONDS, _SLEEP_TO_SCAN_RATIO * (time.thread_time() - start_time))


@value_class
class LoadJob:
    """A running load. `loader` is None if the data cannot be reloaded."""

    state: Future[ExplorerState]
    loader: DatasetLoader | None = None
