"""Limit the number of repeated warnings."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from perfdive.model import Notice

_MAX_SIMILAR = 10
_MAX_PER_FILE = 30
_VARIABLE_TEXT = re.compile(r"""'[^']*'|"[^"]*"|\d+""")


def limit_notices_per_file(notices: Sequence[Notice]) -> tuple[Notice, ...]:
    """Replace a file's excess notices with a count of the same kind, so that `check` is unaffected."""
    notices = _limit_per_key(notices, _MAX_SIMILAR, lambda notice: (notice.file, *_get_template(notice)))
    return _limit_per_key(notices, _MAX_PER_FILE, lambda notice: (notice.file, notice.kind))


def limit_similar_notices(notices: Sequence[Notice]) -> tuple[Notice, ...]:
    """Replace the excess of each message with a count, across all files."""
    return _limit_per_key(notices, _MAX_SIMILAR, _get_template)


def _get_template(notice: Notice) -> tuple[str, str]:
    return notice.kind, _VARIABLE_TEXT.sub("", notice.text)


def _limit_per_key(
    notices: Sequence[Notice], limit: int, get_key: Callable[[Notice], Hashable]
) -> tuple[Notice, ...]:
    """Return at most `limit` notices for each key. The last one counts those that follow it."""
    keys = list(map(get_key, notices))
    totals, counts = Counter(keys), Counter[Hashable]()
    limited = []
    for notice, key in zip(notices, keys, strict=True):
        counts[key] += 1
        if counts[key] < limit or totals[key] == limit:
            limited.append(notice)
        elif counts[key] == limit:
            limited.append(replace(notice, text=f"{notice.text} (and {totals[key] - limit:,} more warnings)"))
    return tuple(limited)
