"""speedscope's JSON, from py-spy, rbspy, pyinstrument, dotnet-trace and others."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset
lazy from perfdive.loaders.formats.parsing.documents import read_json
lazy from perfdive.loaders.formats.profiles.call_tree import ROOT, CallTreeBuilder
lazy from perfdive.loaders.formats.profiles.folded_stacks import infer_period
lazy from perfdive.loaders.formats.profiles.functions import SourceFrame
lazy from perfdive.loaders.formats.profiles.names import normalize_cost_unit
lazy from perfdive.loaders.formats.profiles.stack_profiles import Stack, StackProfile, build_stack_tables
lazy from perfdive.loaders.formats.profiles.validation import check_weights, report_malformed_fields

# Each starts with a literal, which is found many times faster than an alternation.
_MARKERS = (
    r"speedscope\.app\\?/file-format-schema",
    r'"shared"\s*:\s*\{\s*"frames"\s*:\s*\[',
    r'"profiles"\s*:\s*\[\s*\{[^\[\]]{0,400}?"type"\s*:\s*"(?:sampled|evented)"',
)
# These write a frame for each sampled line. Other exporters write the line of the definition.
_LINE_PROFILERS = ("py-spy", "rbspy", "austin")
# Leaves that represent the self time of their parent, in pyinstrument and dotnet-trace.
_SELF_FRAMES = ("[self]", "CPU_TIME")
_EVENTS_BY_UNIT = {"ns": "time", "B": "bytes"}


def sniff(prefix: SourcePrefix) -> bool:
    return prefix.text.lstrip().startswith("{") and any(re.search(marker, prefix.text) for marker in _MARKERS)


def load(source: Source) -> Dataset:
    return load_batch([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    documents = [_read_document(source) for source in sources]
    with report_malformed_fields(sources[0], "speedscope profile"):
        tables = iter(build_stack_tables([profile for profiles in documents for profile in profiles]))
    return [Dataset(symbol_tables=tuple(islice(tables, len(profiles)))) for profiles in documents]


def _read_document(source: Source) -> list[StackProfile]:
    """Return one profile for each unit."""
    document = read_json(source)
    with report_malformed_fields(source, "speedscope profile"):
        has_sampled_lines = (document.get("exporter") or "").lower().startswith(_LINE_PROFILERS)
        frames = [_parse_frame(frame, has_sampled_lines) for frame in document["shared"]["frames"]]
        profiles = list(document["profiles"])
    self_frames = {index for index, frame in enumerate(frames) if frame.function in _SELF_FRAMES}
    stacks_by_unit: dict[str, list[Stack]] = defaultdict(list)
    for index, profile in enumerate(profiles):
        with report_malformed_fields(source, f"speedscope profile, in profiles[{index}]"):
            unit, stacks = _read_profile(source, profile, len(frames), self_frames)
        if stacks:
            stacks_by_unit[unit] += stacks
    if not stacks_by_unit:
        raise source.create_error("the profile has no samples")
    return [
        StackProfile(frames, stacks, _EVENTS_BY_UNIT.get(unit, unit), unit)
        for unit, stacks in stacks_by_unit.items()
    ]


def _parse_frame(frame: dict[str, Any], has_sampled_lines: bool) -> SourceFrame:
    name, file, line = frame["name"] or "(anonymous)", frame.get("file"), frame.get("line")
    if has_sampled_lines:
        return SourceFrame(name, file, line)
    position = ":".join(str(part) for part in (line, frame.get("col")) if part is not None)
    return SourceFrame(name, file, definition=position or None)


def _read_profile(
    source: Source, profile: dict[str, Any], frame_count: int, self_frames: set[int]
) -> tuple[str, list[Stack]]:
    """Return the unit and the stacks of one entry of `profiles`. An empty stack is idle time."""
    unit, factor = normalize_cost_unit(profile["unit"])
    if profile["type"] == "sampled":
        stacks = _read_samples(profile["samples"], profile["weights"], frame_count)
    elif profile["type"] == "evented":
        stacks = _read_events(source, profile["events"], frame_count)
    else:
        raise ValueError(f"the type {profile['type']!r} is neither sampled nor evented")
    if unit == "none":
        costs = [stack.cost for stack in stacks]
        period = infer_period(set(costs), sum(costs)) if profile["type"] == "sampled" else None
        unit = "samples" if period == 1 else "weight"
        stacks = [Stack(frames, cost, period and cost / period) for frames, cost, _ in stacks]
    # Whole nanoseconds have the same sum in any order, so a parallel sum is deterministic.
    return unit, [
        Stack(
            frames[:-1] if frames[-1] in self_frames and len(frames) > 1 else frames,
            round(cost * factor, 0) if unit == "ns" else cost * factor,
            samples,
        )
        for frames, cost, samples in stacks
        if frames
    ]


def _read_samples(samples: list[list[int]], weights: list[float], frame_count: int) -> list[Stack]:
    if len(samples) != len(weights):
        raise ValueError(f"it has {len(samples):,} samples, but {len(weights):,} weights")
    check_weights(weights)
    counts = Counter(zip(map(tuple, samples), weights, strict=True))
    for frame in {frame for stack, _ in counts for frame in stack}:
        _check_frame(frame, frame_count)
    # An exporter that merges equal stacks leaves no sample counts.
    is_merged = len(set(weights)) > 1 and not any(left == right for left, right in pairwise(samples))
    return [
        Stack(stack, float(weight) * count, None if is_merged else float(count))
        for (stack, weight), count in counts.items()
    ]


def _read_events(source: Source, events: list[dict[str, Any]], frame_count: int) -> list[Stack]:
    tree, stack = CallTreeBuilder(), ROOT
    costs: dict[int, float] = defaultdict(float)
    previous_time = events[0]["at"] if events else 0
    for index, event in enumerate(events):
        frame, time = event["frame"], event["at"]
        _check_frame(frame, frame_count)
        if time < previous_time:
            raise ValueError(f"events[{index}] is earlier than its predecessor")
        if time != previous_time:
            costs[stack] += time - previous_time
        previous_time = time
        if event["type"] == "O":
            stack = tree.push_frame(stack, frame)
        elif event["type"] == "C" and stack != ROOT and tree.frames[stack] == frame:
            stack = tree.parents[stack]
        else:
            raise ValueError(f"events[{index}] neither opens a frame nor closes the innermost one")
    if stack != ROOT:
        raise ValueError(f"the events are truncated, with {tree.depths[stack]:,} frames open")
    check_weights(list(costs.values()))
    return tree.list_stacks(source, costs)


def _check_frame(frame: object, frame_count: int) -> None:
    if type(frame) is not int or not 0 <= frame < frame_count:
        raise ValueError(f"frame {frame!r} is undefined")
