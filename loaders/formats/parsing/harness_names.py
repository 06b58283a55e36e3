"""Benchmark names that are qualified only where necessary, and that still pair across sources."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from perfdive.model import Dataset

type ScopedName = tuple[str, str]  # a package path, which may be empty, and a benchmark name


def qualify_names(scoped_names: Iterable[ScopedName], separator: str) -> dict[ScopedName, str]:
    """Prefix each name that several packages share with the package's last component, or its full path."""
    packages_by_name = defaultdict(set)
    for package, name in scoped_names:
        packages_by_name[name].add(package)
    qualified_names = {}
    for name, packages in packages_by_name.items():
        basenames = {package: package.rpartition("/")[2] for package in packages}
        are_basenames_unique = len(set(basenames.values())) == len(packages)
        for package, basename in basenames.items():
            prefix = basename if are_basenames_unique else package
            is_qualified = len(packages) > 1 and prefix
            qualified_names[package, name] = f"{prefix}{separator}{name}" if is_qualified else name
    return qualified_names


def unify_benchmark_names(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Return `datasets` with each benchmark under the most qualified name that any of them gives it."""
    unique_ids = [_drop_duplicate_ids(dataset.benchmark_ids) for dataset in datasets]
    names_by_id = defaultdict(set)
    for benchmark_ids in unique_ids:
        for name, benchmark_id in benchmark_ids.items():
            names_by_id[benchmark_id].add(name)
    full_names = {
        benchmark_id: full_name
        for benchmark_id, names in names_by_id.items()
        if len(names) > 1 and (full_name := _find_full_name(names))
    }
    return [
        _rename_benchmarks(dataset, {name: full_names[key] for name, key in ids.items() if key in full_names})
        for dataset, ids in zip(datasets, unique_ids, strict=True)
    ]


def _drop_duplicate_ids(benchmark_ids: Mapping[str, str]) -> dict[str, str]:
    counts = Counter(benchmark_ids.values())
    return {name: benchmark_id for name, benchmark_id in benchmark_ids.items() if counts[benchmark_id] == 1}


def _find_full_name(names: set[str]) -> str | None:
    """Return the name that is a qualified form of all the others, if there is one."""
    longest = max(names, key=len)
    is_common = all(re.search(rf"(?:^|[./:]){re.escape(name)}(?:/|$)", longest) for name in names)
    return longest if is_common else None


def _rename_benchmarks(dataset: Dataset, new_names: dict[str, str]) -> Dataset:
    new_names = {old: new for old, new in new_names.items() if new not in dataset.benchmark_ids}
    if not new_names:
        return dataset
    measurements = dataset.measurements.with_columns(pl.col("benchmark").replace(new_names))
    benchmark_ids = {new_names.get(name, name): key for name, key in dataset.benchmark_ids.items()}
    return replace(dataset, measurements=measurements, benchmark_ids=benchmark_ids)


def merge_benchmark_ids(datasets: Iterable[Dataset]) -> dict[str, str]:
    """Return the id of each benchmark name that has the same id in all of `datasets`."""
    pairs = sorted({pair for dataset in datasets for pair in dataset.benchmark_ids.items()})
    counts = Counter(name for name, _ in pairs)
    return {name: benchmark_id for name, benchmark_id in pairs if counts[name] == 1}
