"""V8's .cpuprofile, from `node --cpu-prof`, Deno and Chrome's DevTools."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any
lazy from urllib.parse import unquote

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.parsing.documents import read_json
lazy from perfdive.loaders.formats.profiles.call_tree import ROOT, CallTreeBuilder
lazy from perfdive.loaders.formats.profiles.functions import SourceFrame
lazy from perfdive.loaders.formats.profiles.stack_profiles import StackProfile, build_stack_tables
lazy from perfdive.loaders.formats.profiles.validation import check_weights, report_malformed_fields

_ARRAY_KEY = re.compile(r'"(?:nodes|samples|timeDeltas)"\s*:\s*\[')
_OMITTED_FUNCTIONS = ("(root)", "(idle)")
_NANOSECONDS_PER_MICROSECOND = 1000


def sniff(prefix: SourcePrefix) -> bool:
    # A Chrome trace embeds the same nodes under "cpuProfile", and a heap profile has "selfSize".
    return (
        prefix.text.lstrip().startswith("{")
        and not any(key in prefix.text for key in ('"cpuProfile"', '"selfSize"'))
        and bool(_ARRAY_KEY.search(prefix.text))
        and b'"callFrame"' in prefix.data
    )


def load(source: Source) -> Dataset:
    return load_batch([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    with report_malformed_fields(sources[0], "V8 profile"):
        tables = build_stack_tables([_read_profile(source) for source in sources])
    return [Dataset(symbol_tables=(table,)) for table in tables]


def _read_profile(source: Source) -> StackProfile:
    document = read_json(source)
    profile = document.get("profile", document)
    nodes = {node["id"]: node for node in profile["nodes"]}
    if len(nodes) < len(profile["nodes"]):
        raise ValueError("two nodes have the same id")
    if None in nodes:  # None is the parent of the roots, so such a node would be its own descendant
        raise ValueError("a node's id is null")
    durations = _sum_durations(profile["samples"], profile["timeDeltas"])
    if undefined_ids := durations.keys() - nodes.keys():
        raise ValueError(f"the sampled node {min(undefined_ids)} is undefined")
    sample_counts = Counter(profile["samples"])
    parent_ids = {child: node["id"] for node in nodes.values() for child in node.get("children", ())}
    children = defaultdict(list)
    for node_id, node in nodes.items():
        children[parent_ids.get(node_id, node.get("parent"))].append(node_id)

    tree, frame_indexes = CallTreeBuilder(), dict[SourceFrame, int]()
    costs, samples = defaultdict[int, float](float), defaultdict[int, float](float)

    def push_frame(parent: int, frame: SourceFrame) -> int:
        return tree.push_frame(parent, frame_indexes.setdefault(frame, len(frame_indexes)))

    pending = [(node_id, ROOT) for node_id in children[None]]
    for node_id, parent in pending:
        frame = _parse_call_frame(nodes[node_id]["callFrame"])
        is_omitted = frame.function in _OMITTED_FUNCTIONS and not frame.file
        stack = parent if is_omitted else push_frame(parent, frame)
        pending += [(child, stack) for child in children[node_id]]
        if node_id in durations and not is_omitted:
            for line, fraction in _compute_line_fractions(nodes[node_id]).items():
                leaf = push_frame(parent, SourceFrame(frame.function, frame.file, line, frame.definition))
                costs[leaf] += durations[node_id] * fraction
                samples[leaf] += sample_counts[node_id] * fraction
    if len(pending) < len(nodes):
        raise ValueError("the nodes do not form a tree")
    if not costs:
        raise source.create_error("the profile has no samples, other than idle ones")
    stacks = tree.list_stacks(source, costs, samples)
    return StackProfile(list(frame_indexes), stacks, "time", "ns", has_fractions=True)


def _sum_durations(node_ids: list[int], time_deltas: list[float]) -> dict[int, float]:
    """Return nanoseconds by node. A sample lasts until the next one; a delta may be negative."""
    if len(node_ids) != len(time_deltas):
        raise ValueError(f"it has {len(node_ids):,} samples, but {len(time_deltas):,} timeDeltas")
    distinct_deltas = dict.fromkeys(time_deltas)
    check_weights(list(map(abs, distinct_deltas)))
    if min(distinct_deltas, default=0) < 0:
        times = list(accumulate(accumulate(time_deltas), max))
        time_deltas = [0, *(end - start for start, end in pairwise(times))]
    durations: dict[int, float] = defaultdict(float)
    for node_id, delta in zip(node_ids, [*time_deltas[1:], 0], strict=False):
        durations[node_id] += delta
    return {node_id: total * _NANOSECONDS_PER_MICROSECOND for node_id, total in durations.items()}


def _parse_call_frame(call_frame: dict[str, Any]) -> SourceFrame:
    position = call_frame.get("lineNumber", -1), call_frame.get("columnNumber", 0)
    return _create_frame(call_frame["functionName"], call_frame.get("url", ""), *position)


@lru_cache(maxsize=4096)
def _create_frame(function: str, url: str, line: int, column: int) -> SourceFrame:
    return SourceFrame(
        function or "(anonymous)",
        unquote(url.removeprefix("file://")) if url.startswith("file://") else url,
        definition=f"{line + 1}:{column + 1}" if line >= 0 else None,
    )


def _compute_line_fractions(node: dict[str, Any]) -> dict[int | None, float]:
    """Return each line's share of the self time of `node`. V8 records ticks, not time, by line."""
    if not (entries := node.get("positionTicks")):
        return {None: 1}
    ticks = defaultdict[int | None, float](int)
    for entry in entries:
        ticks[entry["line"]] += entry["ticks"]
    check_weights(list(ticks.values()))
    ticks[None] += max(node.get("hitCount", 0) - sum(ticks.values()), 0)
    total = sum(ticks.values())
    return {line: count / total for line, count in ticks.items() if count} or {None: 1}
