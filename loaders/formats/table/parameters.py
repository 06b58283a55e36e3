"""Distinguish the numeric columns that are parameters from those that are measurements."""

from itertools import islice

import polars as pl

from perfdive.loaders.formats.table import vocabulary
from perfdive.loaders.formats.table.grid import Grid, count_distinct_rows
from perfdive.loaders.formats.table.headers import is_delta_header, is_statistic_header
from perfdive.loaders.formats.table.quantities import has_unit, is_metric_name, is_speed_metric
from perfdive.loaders.formats.table.sides import are_sides, find_side
from perfdive.loaders.formats.table.vocabulary import normalize_label, split_words

REPETITION_INDEX_HEADERS = (
    vocabulary.REPETITION_HEADERS - vocabulary.ITERATION_COUNT_HEADERS - {"runs", "cnt"}
) | {"run"}
MAX_DISPERSION = 3  # the largest ratio between repetitions that noise explains
_MAX_CANDIDATE_COUNT = 50


def is_long_form(grid: Grid, values: list[int]) -> bool:
    return any(normalize_label(grid.header[index]) in vocabulary.VALUE_HEADERS for index in values)


def is_dispersed(value: pl.Expr) -> pl.Expr:
    """Aggregate to whether the samples `value` disagree beyond noise and a minority of outliers."""
    value = value.filter(value > 0)
    is_typical = (value / value.median()).is_between(1 / 1.5, 1.5)
    return ((value.max() > MAX_DISPERSION * value.min()) & (is_typical.mean() <= 0.5)).fill_null(False)


def is_swept(grid: Grid, index: int, keys: list[int], is_parameter_name: bool = False) -> bool:
    """Return whether column `index` distinguishes more rows than `keys` do, and repeats or ascends."""
    column, rows = pl.col(str(index)), grid.select_columns([*keys, index])
    is_plausible = is_parameter_name or grid.decide(rows, 2 * column.n_unique() <= pl.len())
    if not keys:
        is_ascending = (pl.len() > 2) & column.cast(pl.Float64, strict=False).is_sorted()
        return is_plausible or grid.decide(rows, is_ascending)
    return is_plausible and grid.decide(rows, count_distinct_rows([*keys, index]) > count_distinct_rows(keys))


def is_iteration_parameter(grid: Grid, index: int, labels: list[int]) -> bool:
    """Return whether every case has the same few, widely spaced counts, unlike calibrated counts."""
    counts = pl.col(str(index))
    rows = grid.select_columns([*labels, index]).with_columns(counts.cast(pl.Int64, strict=False))
    level_count = counts.drop_nulls().n_unique()
    is_wide = (level_count > 1) & (counts.max() > pl.len()) & (counts.max() >= 2 * counts.min())
    is_crossed = count_distinct_rows([*labels, index]) == count_distinct_rows(labels) * level_count
    return grid.decide(rows, is_wide & is_crossed)


def find_positional_parameters(grid: Grid, labels: list[int], values: list[int]) -> list[int]:
    """Return the parameter columns identified by position: before a benchmark, a trial, or old and new."""
    header = grid.header
    for index in values[:-1]:
        # Columns without a unit before "baseline (ms)" describe the work.
        if normalize_label(header[index]) in vocabulary.BASELINE_WORDS and has_unit(header[index]):
            unitless = [other for other in values if other < index and not has_unit(header[other])]
            if unitless and not any(is_metric_name(header[other]) for other in unitless):
                return unitless
    side_indices = [index for index in values if find_side(header[index])]
    if are_sides(header[index] for index in side_indices):
        keywords = vocabulary.PARAMETER_WORDS | vocabulary.SIZE_WORDS
        preceding = (index for index in sorted(labels + values) if index < side_indices[0])
        return [index for index in preceding if _has_keyword(header[index], keywords)]
    last_index = max((index for index in values if not is_delta_header(header[index])), default=0)
    names = [normalize_label(name) for name in header[:last_index]]
    benchmark_indices = (index for index, name in enumerate(names) if name in vocabulary.BENCHMARK_HEADERS)
    benchmark_index = max((index for index in benchmark_indices if index in labels), default=0)
    repetition_index = next(
        (index for index, name in enumerate(names) if name in REPETITION_INDEX_HEADERS), 0
    )
    # Regardless of its header, a column that distinguishes rows of one repetition is a parameter.
    return [
        index
        for index in values
        if (index < benchmark_index and not is_metric_name(header[index]))
        or (index < repetition_index and is_swept(grid, index, [*labels, repetition_index]))
    ]


def find_parameters(grid: Grid, labels: list[int], values: list[int], metric_index: int | None) -> list[int]:
    """Return the parameter columns identified by a keyword, or swept before the first metric."""
    if metric_index is not None and not is_long_form(grid, values):
        keywords = vocabulary.PARAMETER_WORDS | vocabulary.SIZE_WORDS
        return [
            index
            for index in values
            if index < metric_index < values[-1]
            and (_has_keyword(grid.header[index], keywords) or is_swept(grid, index, [metric_index]))
        ]
    keys = labels if metric_index is None else [*labels, metric_index]
    parameters: list[int] = []
    is_leading, has_metric_header = True, any(is_metric_name(grid.header[index]) for index in values)
    for index in values:
        header = grid.header[index]
        name, words = normalize_label(header), set(split_words(header))
        is_size = bool(words & vocabulary.SIZE_WORDS) and not words & vocabulary.METRIC_WORDS
        is_input_size = is_size and bool(words & vocabulary.INPUT_WORDS)
        is_input = words & vocabulary.TARGET_WORDS or name in ("n", "m", "k")
        if is_leading and is_input and index != values[-1]:
            parameters.append(index)
        elif name in vocabulary.VALUE_HEADERS or (is_metric_name(header) and not is_size):
            is_leading = False
        elif (
            _has_keyword(header, vocabulary.PARAMETER_WORDS)
            or is_input_size
            or (is_leading and metric_index is not None)
        ):
            parameters.append(index)
        elif len(values) > len(parameters) + 1 and (is_size or (is_leading and has_metric_header)):
            if is_swept(grid, index, keys + parameters, is_size and is_leading):
                parameters.append(index)
        else:
            is_leading = False
    return parameters


def find_unnamed_parameters(
    grid: Grid, keys: list[int], values: list[int], repetition_index: int | None
) -> list[int]:
    """Return the columns whose values show that rows with equal `keys` did different work."""
    results = [index for index in values if _is_result_header(grid.header[index])]
    if not results:
        return []
    candidates = (index for index in values if index not in results and _may_be_parameter(grid.header[index]))
    keys = keys if repetition_index is None else [*keys, repetition_index]
    parameters: list[int] = []
    for index in islice(candidates, _MAX_CANDIDATE_COUNT):
        if grid.decide(
            grid.select_columns(keys + parameters), count_distinct_rows(keys + parameters) == pl.len()
        ):
            break
        if _has_parameter_values(grid, index, keys + parameters, results[0]):
            parameters.append(index)
    return parameters


def _has_keyword(header: str, keywords: frozenset[str]) -> bool:
    """Match "threads", but not "4 threads", which names a run."""
    words = split_words(header)
    return not keywords.isdisjoint(words) and not any(map(str.isdigit, words))


def _is_result_header(header: str) -> bool:
    """Match a time, a throughput or a value. With only a unit, "timeout_ms" may still be a parameter."""
    is_limit = not {"timeout", "interval", "delay", "limit"}.isdisjoint(split_words(header))
    name = normalize_label(header)
    return not is_limit and (is_speed_metric(header) or name in (*vocabulary.VALUE_HEADERS, "mean", "score"))


def _may_be_parameter(header: str) -> bool:
    return not (is_delta_header(header) or is_statistic_header(header) or find_side(header))


def _has_parameter_values(grid: Grid, index: int, keys: list[int], result_index: int) -> bool:
    """Return whether column `index` varies within groups of equal `keys` like a parameter, not like noise."""
    value, result = (
        pl.col(str(column)).str.extract(r"^([-\d.]+)").cast(pl.Float64, strict=False)
        for column in (index, result_index)
    )
    levels = value.unique(maintain_order=True)
    groups = (
        grid.group_columns([index, result_index], keys)
        .agg(
            levels=levels.sort(),
            sequence=value,
            is_balanced=value.unique_counts().n_unique() == 1,
            is_wide=(value.max() >= 2 * value.min()) & (value.max() - value.min() > 1),
            is_geometric=(levels.len() > 2) & (levels >= 1.5 * levels.shift()).all(),
            is_dispersed=is_dispersed(result),
            is_discrete=(value == value.round(2)).all(),
        )
        .filter(pl.col("levels").list.len() > 1)
    )
    is_geometric, is_wide = pl.col("is_geometric").all(), pl.col("is_wide").all()
    is_crossed = (pl.len() > 1) & (pl.col("levels").n_unique() == 1) & pl.col("is_balanced").all()
    # Two levels of a small count are often balanced by chance, but rarely in the same order too.
    is_crossed &= (pl.col("levels").list.len().first() > 2) | (pl.col("sequence").n_unique() == 1) | is_wide
    if not vocabulary.METRIC_WORDS.isdisjoint(split_words(grid.header[index])):
        return grid.decide(groups, is_crossed & is_geometric)  # a deterministic measurement is also crossed
    if has_unit(grid.header[index]):
        return grid.decide(groups, (is_crossed & is_wide) | is_geometric)
    explains_dispersion = pl.col("is_dispersed").any() & pl.col("is_discrete").all()
    return grid.decide(groups, is_crossed | is_geometric | explains_dispersion)
