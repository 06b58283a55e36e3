"""Skip the files of a directory that repeat another file's data: exports and converted profiles."""

import math
from collections import defaultdict
from collections.abc import Sequence
from posixpath import basename, dirname

import polars as pl

from perfdive.loaders.detection import LoadedSource
from perfdive.loaders.labels import strip_extension
from perfdive.model import Notice

_PROFILE_FORMATS = ("perf_data", "perf_script", "perf_report", "folded")  # the most detailed first
_TOTAL_TOLERANCE = 0.01


def skip_exports(sources: Sequence[LoadedSource], notices: list[Notice]) -> list[LoadedSource]:
    """Remove perfdive's exports from `sources` if there are other results, which may be more recent."""
    # `perfdive run` writes original results in the export format, which name no source files.
    exports = [source for source in sources if source.is_export and any(source.data.sources.values())]
    originals = (source for source in sources if source not in exports and source.kind != "settings")
    file_names = {basename(source.name) for source in originals} if exports else set()
    if not file_names:
        return list(sources)
    for export in exports:
        original_names = {basename(file) for files in export.data.sources.values() for file in files}
        if original_names & file_names:
            notices.append(Notice(export.name, "skipped, as an export of these results", kind="skipped"))
        else:
            text = "not read: it is an export of other files; name it as a path, or move it"
            notices.append(Notice(export.name, text, kind="unread"))
    return [source for source in sources if source not in exports]


def skip_converted_profiles(sources: Sequence[LoadedSource], notices: list[Notice]) -> list[LoadedSource]:
    """Remove each profile that has a more detailed form with the same stem, or is beside one perf.data."""
    profiles = sorted(
        (source for source in sources if source.format in _PROFILE_FORMATS),
        key=lambda source: _PROFILE_FORMATS.index(source.format),
    )
    recordings: dict[str, list[LoadedSource]] = defaultdict(list)
    originals: dict[str, LoadedSource] = {}
    skipped = set()
    for source in profiles:
        in_directory = recordings[dirname(source.relative_path)]
        original = originals.setdefault(strip_extension(source.relative_path.removesuffix(".script")), source)
        if source.format == "perf_data":
            in_directory.append(source)
            continue
        is_conversion = True
        if len(in_directory) == 1:
            is_conversion = original is in_directory[0] or _have_equal_totals(source, in_directory[0])
            original = in_directory[0]
        if original.format == source.format:
            continue
        skipped.add(source)
        if is_conversion:
            text = f"skipped, as an export of {basename(original.name)}"
        else:
            text = (
                f"not read: its total differs from {basename(original.name)}; name it as a path, or move it"
            )
        notices.append(Notice(source.name, text, kind="skipped" if is_conversion else "unread"))
    return [source for source in sources if source not in skipped]


def _have_equal_totals(first: LoadedSource, second: LoadedSource) -> bool:
    """A conversion counts either samples or periods, so any pair of totals may be the equal one."""
    second_totals = _list_totals(second)
    return any(
        math.isclose(total, other, rel_tol=_TOTAL_TOLERANCE)
        for total in _list_totals(first)
        for other in second_totals
    )


def _list_totals(source: LoadedSource) -> list[float]:
    """List the cost and the sample count of each event, at the benchmark level and over the leaves."""
    totals: list[float] = []
    for table in source.data.symbol_tables:
        values = table.values.select(pl.selectors.by_name("cost", "samples", require_all=False))
        for levels in (["benchmark"], ["symbol", "rest"]):
            sums = [float(column.filter(table.nodes["level"].is_in(levels)).sum()) for column in values]
            # The periods of a clock event are nanoseconds, which a text profile may leave unscaled.
            totals += [*sums, *(total * 1e9 for total in sums if table.unit == "s")]
    return [total for total in totals if total]
