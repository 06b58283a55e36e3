from contextlib import ExitStack

import pytest

from tests.support import ROOT
from tests.support.explorer import ExplorerDriver


@pytest.fixture
def open_explorer():
    """Return a function that takes the arguments of `ExplorerDriver`, and starts one."""
    with ExitStack() as cleanup:

        def start_driver(*arguments, **options):
            cleanup.close()
            return cleanup.enter_context(ExplorerDriver(*arguments, **options))

        yield start_driver


@pytest.fixture
def assert_snapshot(request):
    """Return a function that compares text with a committed file, which --snapshot-update rewrites."""

    def compare_with_file(relative_path, text):
        path = ROOT / relative_path
        if request.config.getoption("--snapshot-update"):
            path.write_text(text)
        is_current = path.read_text() == text
        assert is_current, f"{relative_path} differs; review the change, then run with --snapshot-update"

    return compare_with_file
