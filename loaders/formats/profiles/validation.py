"""Validation of the fields of a decoded profile."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from perfdive.loaders.formats.parsing.source import Source

MAX_LOST_SHARE = 0.01  # of the samples; a profile that lost more is malformed
_MAX_WEIGHT = 1e30


@contextmanager
def report_malformed_fields(source: Source, subject: str, line: int | None = None) -> Iterator[None]:
    """Convert the exceptions that a missing or mistyped field of `subject` causes to InputError."""
    try:
        yield
    except KeyError as error:
        raise source.create_error(f"malformed {subject}: {error} is missing", line) from None
    except UnicodeError:
        raise
    except ValueError as error:
        raise source.create_error(f"malformed {subject}: {error}", line) from None
    except (TypeError, AttributeError, IndexError, OverflowError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise source.create_error(
            f"malformed {subject}: a field has the wrong type ({cause})", line
        ) from None


def check_weights(weights: Sequence[float]) -> None:
    """Raise ValueError unless all `weights` are finite and not negative."""
    for weight in weights:
        if not 0 <= weight < _MAX_WEIGHT:
            raise ValueError(f"a weight, count or duration is {weight}")
