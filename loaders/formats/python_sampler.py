"""The binary and JSONL output of Python's sampling profiler, `python -m profiling.sampling`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from perfdive.loaders.formats.parsing.source import Source, SourcePrefix
from perfdive.model import Dataset, SymbolTable
lazy from perfdive.loaders.formats.profiles.functions import SourceFrame
lazy from perfdive.loaders.formats.profiles.python_samples import SampleRecording, create_frame, read_binary
lazy from perfdive.loaders.formats.profiles.stack_profiles import Stack, StackProfile, build_stack_tables
lazy from perfdive.loaders.formats.profiles.validation import check_weights, report_malformed_fields

_BINARY_MAGIC = re.compile(rb"HCAT.\0\0\0|TACH\0\0\0.", re.DOTALL)  # little-endian, big-endian
_META_RECORD = re.compile(r'\s*\{(?=.*"type"\s*:\s*"meta").*"sample_interval_usec"')
_DEFAULT_INTERVAL_MICROSECONDS = 1000
_JSONL_VERSION = 0


def sniff(prefix: SourcePrefix) -> bool:
    return bool(_BINARY_MAGIC.match(prefix.data) or _META_RECORD.match(prefix.text[:1000]))


def load(source: Source) -> Dataset:
    return load_batch([source])[0]


def load_batch(sources: Sequence[Source]) -> list[Dataset]:
    recordings = [_read_recording(source) for source in sources]
    profiles = [
        StackProfile(recording.frames, recording.stacks, get_event_name(recording.interval), "samples")
        for recording in recordings
    ]
    with report_malformed_fields(sources[0], "profile"):
        tables = build_stack_tables(profiles)
    return list(map(_create_dataset, recordings, tables, strict=True))


def _read_recording(source: Source) -> SampleRecording:
    recording = read_binary(source) if _BINARY_MAGIC.match(source.data) else _read_jsonl(source)
    if not recording.stacks:
        raise source.create_error("the profile has no samples")
    return recording


def _create_dataset(recording: SampleRecording, table: SymbolTable) -> Dataset:
    settings = [{"path": ["profiler", "interval"], "value": f"{recording.interval} us"}]
    if recording.mode:
        settings.append({"path": ["profiler", "mode"], "value": recording.mode})
    table = replace(table, is_truncated=bool(recording.notices))
    return Dataset(symbol_tables=(table,), settings=settings, notices=recording.notices)


def get_event_name(interval_microseconds: int) -> str:
    """Sample counts at different intervals are not comparable, so each interval is an event of its own."""
    is_default = interval_microseconds == _DEFAULT_INTERVAL_MICROSECONDS
    return "samples" if is_default else f"samples:{interval_microseconds}us"


def _read_jsonl(source: Source) -> SampleRecording:
    """Read the self counts. The inclusive counts are by frame, and overlap within a function."""
    meta: dict[str, Any] = {}
    strings: dict[int, str] = {}
    frame_indexes: dict[int, int] = {}
    frames: list[SourceFrame] = []
    stacks: list[Stack] = []
    expected_total = None
    lines = [(number, text) for number, text in enumerate(source.text.split("\n"), 1) if text.strip()]
    for number, text in lines:
        try:
            record = json.loads(text)
        except ValueError, RecursionError:
            if number == lines[-1][0] and stacks and expected_total is None:
                break
            message = "the profile is truncated" if number == lines[-1][0] else "invalid JSON"
            raise source.create_error(message, number) from None
        with report_malformed_fields(source, "record", number):
            if record["v"] != _JSONL_VERSION:
                raise ValueError(f"its version is {record['v']}; expected {_JSONL_VERSION}")
            match record["type"]:
                case "meta" if meta:
                    raise source.create_error(
                        "a second profile starts here; save each in its own file", number
                    )
                case "meta":
                    meta = {
                        "interval": int(record["sample_interval_usec"]),
                        "mode": str(record.get("mode", "")),
                    }
                case "string_table":
                    strings |= {entry["str_id"]: entry["value"] for entry in record["strings"]}
                case "frame_table":
                    for entry in record["frames"]:
                        frame_indexes[entry["frame_id"]] = len(frames)
                        name, file = strings[entry["func_str_id"]], strings[entry["path_str_id"]]
                        frames.append(create_frame(name, file, entry["line"]))
                case "agg" if (record["kind"], record["scope"]) == ("frame", "final"):
                    check_weights([entry["self"] for entry in record["entries"]])
                    for entry in record["entries"]:
                        count = float(entry["self"])
                        stacks.append(Stack([frame_indexes[entry["frame_id"]]], count, count))
                case "end":
                    expected_total = int(record["samples_total"])
    if not meta:
        raise source.create_error("the profile has no meta record", lines[0][0])
    total = sum(stack.cost for stack in stacks)
    cause = None
    if expected_total is None:
        cause = "the profile is truncated: it has no end record"
    elif total != expected_total:
        cause = f"the profile has {total:,.0f} samples, but its end record states {expected_total:,}"
    if cause and not stacks:
        raise source.create_error(cause, lines[-1][0])
    notices = (source.create_warning(cause, lines[-1][0]),) if cause else ()
    return SampleRecording(frames, stacks, notices=notices, **meta)
