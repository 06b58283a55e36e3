"""The search for a format's marker, compared with `bytes.find`."""

import pytest

from perfdive.loaders.formats.parsing.source import PREFIX_BYTES, find_marker

PADDING = b"0 1 2\n" * PREFIX_BYTES


@pytest.mark.parametrize("marker", [b"Score", b"erocS", b"e0", b"2\nS", b"absent"])
@pytest.mark.parametrize(
    "data",
    [b"Score" + PADDING, PADDING + b"Score", b"erocS" + PADDING + b"Score" + PADDING + b"Scor"],
    ids=["start", "end", "middle"],
)
def test_find_marker_equals_find(data, marker):
    for start, end in ((0, None), (1, None), (0, len(PADDING) + 4), (3, 10 * len(PADDING))):
        assert find_marker(data, marker, start, end) == data.find(marker, start, end)
