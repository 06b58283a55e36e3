"""JSON documents, and the settings that a nested document holds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

lazy import jiter

from perfdive.loaders.formats.parsing.flat_keys import format_value
from perfdive.loaders.formats.parsing.source import MAX_NESTING, Source
from perfdive.model import InputError


def read_json(source: Source) -> Any:
    with suppress(ValueError):  # `json` is slower, but accepts more and locates the error
        return jiter.from_json(source.data)
    try:
        return json.loads(source.text)
    except json.JSONDecodeError as error:
        raise create_json_error(source, error) from None
    except ValueError:
        raise source.create_error("invalid JSON: a number has thousands of digits") from None
    except RecursionError:
        raise source.create_nesting_error() from None


def create_json_error(source: Source, error: json.JSONDecodeError) -> InputError:
    is_truncated = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    cause = "the JSON is truncated" if is_truncated else f"invalid JSON: {error.msg}"
    return source.create_error(cause, error.lineno)


def iterate_setting_rows(source: Source, value: Any, path: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Yield a SETTINGS row for each leaf of `value`. An empty container yields none."""
    if len(path) > MAX_NESTING:
        raise source.create_nesting_error()
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_setting_rows(source, child, [*path, str(key)])
    else:
        yield {"path": list(path), "value": format_value(value)}
