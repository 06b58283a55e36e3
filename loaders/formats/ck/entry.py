"""A CK entry as a dataset: each point is a run, named by the choices that vary."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from perfdive.loaders.formats.ck.characteristics import (
    build_measurements,
    extract_metadata,
    get_failure_reason,
)
from perfdive.loaders.formats.ck.points import Point, read_point
from perfdive.loaders.formats.ck.setups import build_settings, extract_choices
from perfdive.loaders.formats.parsing.choices import label_by_choices
from perfdive.loaders.formats.parsing.source import Source, SourceDirectory
from perfdive.model import UNNAMED, Dataset, InputError, Notice

_POINT_FILE = re.compile(r"ckp-(\w+)\.(\w+)\.json(?:\.\w+)?")
_FLAT_SAMPLE_COUNT = re.compile(rb'#repeats": ?(\d{1,9})')
_ENTRY_FILES = ("desc.json", "pipeline.json")


def load_point(source: Source) -> Dataset:
    dataset = _build_dataset({UNNAMED: read_point(source)})
    if dataset.settings.is_empty() and dataset.measurements.is_empty():
        raise source.create_error("a CK point with no choices, features or characteristics")
    return dataset


def load_entry(directory: SourceDirectory) -> Dataset:
    notices: list[Notice] = []
    points = {
        f"{uid}-{index + 1}" if index else uid: point
        for uid, files in _group_point_files(directory, notices).items()
        for index, point in enumerate(_read_point_files(directory, files, notices))
    }
    if not points:
        warnings = (notice for notice in notices if notice.kind == "damaged")
        raise InputError.from_notice(next(warnings, Notice(directory.name, "a CK entry with no points")))
    points = {uid: Point(point.setup | {"point": uid}, point.repetitions) for uid, point in points.items()}
    return _build_dataset(_label_points(points), notices, runs_are_variants=True)


def _build_dataset(
    points: Mapping[str, Point], notices: Sequence[Notice] = (), runs_are_variants: bool = False
) -> Dataset:
    return Dataset(
        runs=tuple(points),
        measurements=build_measurements(points),
        settings=build_settings(
            {run: point.setup | extract_metadata(point) for run, point in points.items()}
        ),
        notices=tuple(notices),
        runs_are_variants=runs_are_variants,
    )


def _group_point_files(directory: SourceDirectory, notices: list[Notice]) -> dict[str, dict[str, str]]:
    """Return each uid's file names by kind ("features", "0001", "flat"). meta.json's count is unreliable."""
    try:
        names = sorted(os.listdir(directory.path))  # noqa: PTH208 (avoids thousands of Path objects)
    except OSError as error:
        raise InputError(directory.name, (error.strerror or str(error)).lower()) from None
    points: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _POINT_FILE.fullmatch(name):
            points.setdefault(match[1], {})[match[2]] = name
        elif name not in _ENTRY_FILES and not name.startswith("."):
            notices.append(Notice(f"{directory.name}/{name}", "not part of the CK entry", kind="skipped"))
    return points


def _read_point_files(
    directory: SourceDirectory, files: Mapping[str, str], notices: list[Notice]
) -> list[Point]:
    """Read samples from the sub-points, or from flat.json, which is ten times their size, if it has more."""

    def read_optional[T](kind: str, parse: Callable[[Source], T]) -> T | None:
        try:
            return parse(directory.read(directory.path / files[kind])) if kind in files else None
        except InputError as error:
            notices.append(error.notice)
            return None

    def read_flat_point(source: Source) -> Point | None:
        sample_count = max(map(int, _FLAT_SAMPLE_COUNT.findall(source.data)), default=0)
        has_more_samples = sample_count > sum(len(point.repetitions) for point in points)
        return read_point(source) if is_incomplete or has_more_samples else None

    sub_point_ids = [kind for kind in files if kind.isdigit()]
    features = read_optional("features", read_point)
    read_sub_point = partial(read_point, known_point=features)
    sub_points = [point for kind in sub_point_ids if (point := read_optional(kind, read_sub_point))]
    points = _merge_sub_points(sub_points, features)
    expected_count = features.setup.get("sub_points") if features else None
    has_missing_sub_points = isinstance(expected_count, int) and expected_count > len(sub_point_ids)
    is_incomplete = has_missing_sub_points or not sub_points or len(sub_points) < len(sub_point_ids)
    # flat.json pools every sub-point, whatever its choices.
    if len(points) < 2 and (flat_point := read_optional("flat", read_flat_point)):
        return [Point((features or next(iter(points), flat_point)).setup, flat_point.repetitions)]
    if has_missing_sub_points:
        text = f"only {len(sub_point_ids)} of the point's {expected_count} sub-points exist"
        notices.append(
            Notice(f"{directory.name}/{files['features']}", text, kind="damaged" if sub_point_ids else "note")
        )
    return points or list(filter(None, [features or read_optional("features_flat", read_point)]))


def _merge_sub_points(sub_points: Sequence[Point], features: Point | None) -> list[Point]:
    """Pool the repetitions of sub-points with equal choices. CK may match a point on only some of them."""
    points: dict[object, Point] = {}
    for sub_point in sub_points:
        choices = frozenset(extract_choices(sub_point.setup).items()) if len(sub_points) > 1 else None
        points.setdefault(choices, Point(sub_point.setup)).repetitions.extend(sub_point.repetitions)
    if features and len(points) == 1:
        return [Point(features.setup, point.repetitions) for point in points.values()]
    return list(points.values())


def _label_points(points: Mapping[str, Point]) -> dict[str, Point]:
    """Return `points` by label in natural order, with failed points last so that none is the baseline."""
    labels = label_by_choices([extract_choices(point.setup) for point in points.values()])
    label_counts = Counter(labels)
    are_prefixes_unique = len({uid[:8] for uid in points}) == len(points)
    points_by_label = {
        label
        if label_counts[label] == 1
        else f"{label} {uid[:8] if are_prefixes_unique else uid}".strip(): point
        for label, (uid, point) in zip(labels, points.items(), strict=True)
    }

    def get_sort_key(label: str) -> tuple[bool, str]:
        has_failed = any(map(get_failure_reason, points_by_label[label].repetitions))
        return has_failed, re.sub(r"\d+", lambda digits: digits[0].zfill(12), label)

    return {label: points_by_label[label] for label in sorted(points_by_label, key=get_sort_key)}
