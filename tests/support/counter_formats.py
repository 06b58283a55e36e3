"""Load a counter or benchmark format in a test, and mutate or truncate its fixtures."""

import contextlib
import random

import polars as pl

from perfdive.loaders.formats import get_format
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import MEASUREMENTS, SETTINGS, InputError
from tests.support import create_source, get_corpus_path


def load_text(format_name, text):
    assert get_format(format_name).sniff(SourcePrefix(create_source(text).data))
    dataset = get_format(format_name).load(create_source(text))
    assert (dataset.measurements.schema, dataset.settings.schema) == (MEASUREMENTS, SETTINGS)
    return dataset


def load_corpus_file(format_name, relative_path):
    return load_text(format_name, read_file(get_corpus_path(relative_path), relative_path).data)


def get_rows(dataset, metric, **constraints):
    return dataset.measurements.filter(metric=metric, **constraints).to_dicts()


def get_values(dataset, metric, **constraints):
    return [row["value"] for row in get_rows(dataset, metric, **constraints)]


def sum_by_metric(dataset):
    summed = dataset.measurements.group_by("metric").agg(pl.col("value").sum())
    return dict(summed.iter_rows())


def get_settings(dataset, run=""):
    setting_rows = dataset.settings.filter(run=run).select("path", "value", "role").rows()
    return {".".join(path): (value, role) for path, value, role in setting_rows}


def get_parse_warnings(dataset):
    return [notice for notice in dataset.notices if notice.kind == "damaged"]


def generate_mutations(text, count, seed=0):
    rng = random.Random(seed)
    fragments = [*'09,.;:|-#%"{}[]() \n', "nan", "null", "9" * 400, "<not ", " " * 3000, "1," * 1500, "é"]
    for _ in range(count):
        mutated = text
        for _ in range(rng.randint(1, 3)):
            offset, lines = rng.randrange(len(mutated) + 1), mutated.split("\n")
            mutated = rng.choice(
                [
                    mutated[:offset],
                    mutated[offset:],
                    mutated[:offset] + rng.choice(fragments) + mutated[offset + rng.randint(0, 8) :],
                    mutated[:offset] + rng.choice(fragments) + mutated[offset + 1 :],
                    "\n".join(rng.choices(lines, k=len(lines))),
                ]
            )
        yield mutated


def check_mutations(format_name, text, count=80):
    """Assert that each of `count` mutations of `text` loads or raises `InputError`."""
    for mutated in generate_mutations(text, count):
        get_format(format_name).sniff(SourcePrefix(mutated.encode()))
        with contextlib.suppress(InputError):
            dataset = get_format(format_name).load(create_source(mutated))
            assert dataset.measurements.height
            assert set(dataset.measurements["run"]) <= set(dataset.runs)


def check_truncations(format_name, text, step=1):
    """Assert that some prefix of `text` loads, and that none has a measurement that `text` lacks."""

    def get_measurements(dataset):
        return set(dataset.measurements["metric", "unit", "value"].rows())

    expected = get_measurements(load_text(format_name, text))
    loaded_count = 0
    for end in range(1, len(text), step):
        try:
            dataset = get_format(format_name).load(create_source(text[:end]))
        except InputError:
            continue
        loaded_count += 1
        assert get_measurements(dataset) <= expected, text[:end]
    assert loaded_count, "every prefix was rejected"
