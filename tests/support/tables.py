"""Load a generic table in a test, and inspect the result."""

from perfdive.loaders.formats import table
from perfdive.loaders.formats.parsing.source import SourcePrefix
from tests.support import create_source


def load_table(text):
    assert table.sniff(SourcePrefix(text.encode()))
    return table.load(create_source(text))


def get_values(dataset, *keys, field="value"):
    grouped = {}
    for row in dataset.measurements.iter_rows(named=True):
        grouped.setdefault(tuple(row[key] for key in keys or ("run", "metric")), []).append(row[field])
    return {
        key if len(key) > 1 else key[0]: group if len(group) > 1 else group[0]
        for key, group in grouped.items()
    }


def list_notices(dataset):
    return [(notice.kind, notice.line) for notice in dataset.notices]
