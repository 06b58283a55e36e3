"""The settings in which a history format describes each of its runs, and the parsing of dates."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
lazy from email.utils import parsedate_to_datetime

import polars as pl

from perfdive.frames import cast_to_schema
from perfdive.model import SETTINGS

MIN_HISTORY_COMMITS = 8  # fewer commits are compared as ordinary runs, unless an option requests a history

_EPOCH = re.compile(r"([1-4]\d{9}|[6-9]\d{8})(?:(?:\d{3}){0,3}|\.\d+)")
SERIAL_DATE = re.compile(r"[34]\d{4}(?:\.\d+)?")  # a spreadsheet's days since 1899-12-30
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)(?![\d:])"
_NAMED_MONTH_PATTERNS = (rf"(?i){_DAY}[- ]{_MONTH},?[- ]{_YEAR}", rf"(?i){_MONTH} {_DAY},? {_YEAR}")
_YEAR_FIRST = re.compile(r"(\d{4})[-./](\d\d?)[-./](\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-./])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_TIME_OF_DAY = re.compile(r"[T _,]+(\d\d?):(\d\d)((?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(?:UTC|GMT)?(.*)", re.I)


class CommitInfo(NamedTuple):
    """What a source states about one run. Times are spelled as in the source."""

    commit: str | None = None
    commit_time: str | None = None
    run_time: str | None = None
    subject: str | None = None
    host: str | None = None
    environment: str | None = None
    branch: str | None = None
    position: str | None = None  # in first-parent order
    is_dirty: str | None = None


_SETTING_PATHS = {
    "commit": (["commit", "id"], "noise"),
    "commit_time": (["commit", "time"], "noise"),
    "subject": (["commit", "subject"], "noise"),
    "run_time": (["date"], "noise"),
    "host": (["machine"], "setting"),
    "environment": (["environment"], "setting"),
    "branch": (["branch"], "setting"),
}


def build_commit_settings(
    runs: Mapping[str, CommitInfo], other_rows: Iterable[Mapping[str, Any]] = ()
) -> pl.DataFrame:
    """Return the SETTINGS that describe `runs`, followed by `other_rows`."""
    rows = [
        {"run": run, "path": path, "value": value, "role": role}
        for run, info in runs.items()
        for field, (path, role) in _SETTING_PATHS.items()
        if (value := getattr(info, field))
    ]
    return cast_to_schema([*rows, *other_rows], SETTINGS)


def parse_dates(texts: Iterable[str | None]) -> dict[str, datetime]:
    """Return the instant of each of `texts` that is a date. A time without a zone is taken as UTC.

    In 03/04/2026, the day is first or second as the other dates require, or else as keeps them closest.
    """
    distinct = [text for text in dict.fromkeys(texts) if text]
    orders = (True, False) if any(map(_YEAR_LAST.match, distinct)) else (True,)
    interpretations = [
        {text: date for text in distinct if (date := _parse_date(text.strip(), is_day_first))}
        for is_day_first in orders
    ]

    def rank_reading(dates: dict[str, datetime]) -> tuple[int, float]:
        seconds = [date.timestamp() for date in dates.values()]
        return -len(dates), max(seconds, default=0) - min(seconds, default=0)

    return min(interpretations, key=rank_reading)


def _parse_date(text: str, is_day_first: bool) -> datetime | None:
    if match := _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC)
    if SERIAL_DATE.fullmatch(text):
        return datetime(1899, 12, 30, tzinfo=UTC) + timedelta(seconds=round(float(text) * 86_400))
    if match := _YEAR_FIRST.match(text):
        text = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}{_normalize_time(text[match.end() :])}"
    elif match := _YEAR_LAST.match(text):
        day, month = (match[1], match[3]) if is_day_first else (match[3], match[1])
        year = match[4] if len(match[4]) == 4 else f"20{match[4]}"
        text = f"{year}-{month:0>2}-{day:0>2}{_normalize_time(text[match.end() :])}"
    elif match := next(filter(None, (re.match(pattern, text) for pattern in _NAMED_MONTH_PATTERNS)), None):
        year, month_number = (
            match["year"].rjust(3, "0").rjust(4, "2"),
            _MONTHS.index(match["month"].lower()) + 1,
        )
        text = f"{year}-{month_number:02}-{match['day']:0>2}{_normalize_time(text[match.end() :])}"
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            date = parse(text)
            if 1970 < date.year < 2200:
                return date if date.tzinfo else date.replace(tzinfo=UTC)
    return None


def _normalize_time(text: str) -> str:
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        return text
    hour = int(match[1]) % 12 + 12 * (match[4].upper() == "PM") if match[4] else int(match[1])
    return f"T{hour:02}:{match[2]}{match[3]}{match[5].strip()}"
