"""Parse the text of `perf script`: a large source block by block, and small ones as a single block."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import IO

import polars as pl

from perfdive.loaders.formats.parsing.source import Source
from perfdive.loaders.formats.profiles.batches import IS_SOURCE_START, read_batch_lines, split_frame
from perfdive.loaders.formats.profiles.header import (
    find_omitted_stack_scope,
    has_own_address_in_stacks,
    read_header,
)
from perfdive.loaders.formats.profiles.samples import SampleHeader, Samples, normalize_locations
from perfdive.loaders.formats.profiles.script_lines import FieldLayout, parse_locations, split_lines
from perfdive.loaders.formats.profiles.symbol_tables import factorize_rows, factorize_strings
from perfdive.model import Dataset, Notice

_BLOCK_BYTES = 16 << 20
_SOURCE_LINE = r"^  [^ ]"
_MAX_HEADER_BYTES = 1 << 16
_MULTILINE_COMMAND = re.compile(rb"(?ms)^# cmdline : .*?(?=\n# event : )")
# Mangled names match the symbol table and distinguish overloads.
SCRIPT_ARGUMENTS = (
    "script",
    "--header",
    "--no-demangle",
    "--no-inline",
    "-F",
    "period,event,ip,sym,symoff,dso",
)
_RECORDING_LAYOUT = FieldLayout(has_time=False, has_event=True, has_binary=True, may_have_other_fields=False)


@dataclass
class _ParserState:
    """The results of the blocks parsed so far. Frames index the concatenation of `locations`."""

    locations: list[pl.DataFrame] = field(default_factory=list)
    stacks: list[pl.DataFrame] = field(default_factory=list)
    unparsed_lines: list[pl.DataFrame] = field(default_factory=list)  # `source` and `line`
    # By source:
    comments: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    layouts: dict[int, FieldLayout] = field(default_factory=dict)
    truncated_lines: dict[int, int] = field(default_factory=dict)
    # Of a single source:
    line_count: int = 0
    sample_count: int = 0
    read_sampled_frames: Callable[[], pl.Series] | None = None


def read_scripts(sources: Sequence[Source]) -> list[Dataset]:
    if len(sources) == 1:
        samples = parse_samples(sources[0], io.BytesIO(sources[0].data))
    else:
        _read_blocks(state := _ParserState(), [source.data for source in sources])
        samples = _collect_samples(sources, state)
    tables = samples.build_tables(samples.locations.drop("offset"))
    return [
        Dataset(symbol_tables=tables[index], settings=header.settings, notices=header.notices)
        for index, header in enumerate(samples.headers)
    ]


def parse_samples(
    source: Source, stream: IO[bytes], read_sampled_frames: Callable[[], pl.Series] | None = None
) -> Samples:
    """Parse `stream`.

    For a recording printed with SCRIPT_ARGUMENTS, `read_sampled_frames` returns the frame at each sample's
    own address. It is called only if a stack might not start at that address.
    """
    state = _ParserState()
    if read_sampled_frames:
        state = _ParserState(layouts={0: _RECORDING_LAYOUT}, read_sampled_frames=cache(read_sampled_frames))
    for block in _iter_blocks(stream):
        _read_blocks(state, [block])
        if len(state.stacks) > 1:
            source.progress(f"reading samples: {state.line_count:,} lines")
    return _collect_samples([source], state)


def _collect_samples(sources: Sequence[Source], state: _ParserState) -> Samples:
    sampled_sources = {index for stacks in state.stacks for index in stacks["source"].unique()}
    for index, source in enumerate(sources):
        if "# contains stat data" in state.comments[index]:
            raise source.create_error("it contains counts, not samples; open the text of perf stat report")
        if index not in sampled_sources:
            is_truncated = index in state.truncated_lines
            raise source.create_error("the file is truncated" if is_truncated else "it contains no samples")
    locations, stacks = normalize_locations(pl.concat(state.locations)), pl.concat(state.stacks)
    return Samples(locations, stacks, list(_create_headers(sources, state, locations, stacks)))


def parse_sampled_frames(stream: IO[bytes]) -> tuple[pl.DataFrame, list[str]]:
    """Return each sample's `event`, `period` and `frame`, and the comments. `stream` has no stacks."""
    state, category = _ParserState(), pl.Categorical(pl.Categories.random())
    samples = pl.concat(
        split_lines(_read_sample_lines(state, [block]), _RECORDING_LAYOUT)
        .filter("start")
        .select(pl.col("event", "frame").cast(category), "period")
        for block in _iter_blocks(stream)
    )
    return samples, state.comments[0]


def create_samples(
    frames: pl.Series, stacks: pl.DataFrame, comments: list[str], notices: tuple[Notice, ...]
) -> Samples:
    """`stacks` index `frames`, which are from `parse_sampled_frames`, and end with the sample's own."""
    locations = parse_locations(frames, _RECORDING_LAYOUT)
    functions = locations.select(pl.struct("symbol", "path").hash()).to_series()
    stack = pl.col("frames").list
    leaf_functions = [pl.lit(functions).gather(stack.get(index, null_on_oob=True)) for index in (-1, -2)]
    is_repeated_leaf = (leaf_functions[0] == leaf_functions[1]).fill_null(False)
    stacks = stacks.select(
        "event",
        "periods",
        "samples",
        period_count="samples",
        frames=stack.head(stack.len() - 1 - is_repeated_leaf).list.concat(stack.last()),
    )
    locations = normalize_locations(locations.with_columns(source=0))
    return Samples(locations, stacks.with_columns(source=0), [SampleHeader(read_header(comments), notices)])


def _iter_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of `stream` that end at a sample boundary."""
    block = stream.read(_BLOCK_BYTES)
    while next_block := stream.read(_BLOCK_BYTES):
        has_stack = b"\t" in block or b"\t" in next_block
        end = block.rfind(b"\n\n") + 1 or (0 if has_stack else block.rfind(b"\n") + 1)
        if end:
            yield block[:end]
        block = block[end:] + next_block
    yield block


def _read_sample_lines(state: _ParserState, blocks: Sequence[bytes]) -> pl.DataFrame:
    """Return the sample lines of `blocks`, one from each source, and add their comments to `state`."""
    text = pl.col("text")
    blocks = [block if block.isascii() else block.decode(errors="replace").encode() for block in blocks]
    lines = read_batch_lines(
        [Source("", block if state.line_count else _join_command_lines(block)) for block in blocks]
    )
    lines = lines.with_columns(pl.col("line") + state.line_count)
    state.line_count += lines.height
    is_comment = text.str.starts_with("#")
    for source, comment in lines.filter(is_comment).select("source", text).iter_rows():
        state.comments[source].append(comment)
    return lines.filter(
        ~is_comment, text.str.strip_chars() != "", ~text.str.contains("PERF_RECORD_", literal=True)
    )


def _join_command_lines(block: bytes) -> bytes:
    """Put the header's command on one line, since an argument may contain newlines. Keep the line count."""
    match = _MULTILINE_COMMAND.search(block, 0, _MAX_HEADER_BYTES)
    if not match or not (count := match[0].count(b"\n")):
        return block
    return block[: match.start()] + match[0].replace(b"\n", b" ") + b"\n" * count + block[match.end() :]


def _read_blocks(state: _ParserState, blocks: Sequence[bytes]) -> None:
    """Parse one block from each source."""
    previous_line_count, lines = state.line_count, _read_sample_lines(state, blocks)
    sources_by_layout = defaultdict(list)
    for source, source_lines in split_frame(lines, lines["source"]).items():
        if source not in state.layouts:
            state.layouts[source] = FieldLayout.detect_fields(source_lines["text"].head(200).to_list())
        layout, block = state.layouts[source], blocks[source]
        sources_by_layout[layout].append(source)
        if not block.endswith((b"\n", b")") if layout.has_binary else b"\n"):
            state.truncated_lines[source] = previous_line_count + block.count(b"\n") + 1
    for layout, sources in sources_by_layout.items():
        _read_lines(state, lines.filter(pl.col("source").is_in(sources)), layout, is_batch=len(sources) > 1)


def _read_lines(state: _ParserState, lines: pl.DataFrame, layout: FieldLayout, *, is_batch: bool) -> None:
    start, sample, source = pl.col("start"), pl.col("sample"), pl.col("source")
    # The lines before the first header of a source are in sample 0.
    sample_numbers = pl.when(start).then(start.cum_sum()).when(IS_SOURCE_START).then(0).forward_fill()
    rows = split_lines(lines, layout).with_columns(sample=sample_numbers)
    if state.truncated_lines:
        rows = rows.filter(~source.is_in(list(state.truncated_lines)) | (sample < sample.max().over(source)))
    if state.read_sampled_frames and not _has_sampled_frames(rows, state.comments[0]):
        rows = _insert_sampled_frames(rows, state.read_sampled_frames(), state.sample_count)
    state.sample_count += int(rows["start"].sum())

    frames, location_indexes = factorize_strings(rows["frame"].fill_null(""))
    locations = parse_locations(frames, layout)
    if is_batch:
        keys, location_indexes = factorize_rows(
            rows.select(source, frame=location_indexes), "source", "frame"
        )
        locations = locations[keys["frame"]].with_columns(keys["source"])
    else:
        locations = locations.with_columns(source=pl.lit(lines["source"][0], pl.UInt32))
    rows = rows.with_columns(
        address=locations["address"][location_indexes],
        inlined=(locations["path"] == "inlined")[location_indexes],
        location=location_indexes + sum(previous.height for previous in state.locations),
    )
    if state.read_sampled_frames:
        functions = locations.select(pl.struct("symbol", "path").hash()).to_series()[location_indexes]
        is_redundant = _is_repeated_leaf(pl.lit(functions))
    else:
        is_redundant = _is_header_field()
    state.locations.append(locations)
    state.stacks.append(_aggregate_stacks(rows.with_columns(is_redundant=is_redundant)))
    state.unparsed_lines.append(rows.filter(_is_unparsed()).select(source, "line"))


def _has_sampled_frames(rows: pl.DataFrame, comments: list[str]) -> bool:
    """Return whether each sample's first frame is at its own address."""
    start = pl.col("start")
    has_frame = ~start | (pl.col("frame").str.strip_chars() != "")
    if has_own_address_in_stacks(comments):
        has_frame |= ~start.shift(-1, fill_value=True)
    return bool(rows.select(has_frame.all()).item())


def _insert_sampled_frames(rows: pl.DataFrame, sampled_frames: pl.Series, first_sample: int) -> pl.DataFrame:
    """Give the header row of each sample its own frame, which perf omits when it prints a stack."""
    header_indexes = rows["start"].arg_true()
    frames = sampled_frames.slice(first_sample, header_indexes.len()).cast(pl.String)
    frames = frames.extend_constant("", header_indexes.len() - frames.len())
    return rows.with_columns(rows["frame"].scatter(header_indexes, frames))


def _is_repeated_leaf(function: pl.Expr) -> pl.Expr:
    """Match the first frame of a stack if it is in the `function` of the sample's own frame."""
    start = pl.col("start")
    return (~start & start.shift() & (function == function.shift())).fill_null(False)


def _is_header_field() -> pl.Expr:
    """Match header rows that precede a stack, whose text is a data address or tracepoint fields."""
    start, is_stack_line = pl.col("start"), pl.col("frame").str.starts_with("\t")
    is_own_frame = is_stack_line & ~start & ~IS_SOURCE_START
    return start & ~is_stack_line & is_own_frame.shift(-1, fill_value=False)


def _is_unparsed() -> pl.Expr:
    frame, start = pl.col("frame"), pl.col("start")
    is_unexpected = (pl.col("address").is_null() & ~start) | (pl.col("sample") == 0)
    return is_unexpected & ~frame.str.contains(_SOURCE_LINE)


def _aggregate_stacks(rows: pl.DataFrame) -> pl.DataFrame:
    address, sample = pl.col("address"), pl.col("sample")
    # An inlined call precedes the function that contains its code, at the same address. The
    # cost belongs to that function, as in `perf report` and in the binary.
    is_inlined_call = pl.col("inlined") & (address == address.shift(-1)) & (sample == sample.shift(-1))
    frames = (
        rows.lazy()
        .filter(address.is_not_null() & ~pl.col("is_redundant"))
        .filter(~is_inlined_call.fill_null(False))
        .group_by("sample")
        .agg(frames=pl.col("location").reverse())
    )
    # A sample without a frame uses the location of its header line, which has no address.
    samples = rows.lazy().filter("start").join(frames, "sample", how="left", maintain_order="left")
    return (
        samples.group_by(
            "source", "event", pl.col("frames").fill_null(pl.concat_list("location")), maintain_order=True
        )
        .agg(periods=pl.col("period").sum(), period_count=pl.col("period").count(), samples=pl.len())
        .collect()
    )


def _create_headers(
    sources: Sequence[Source], state: _ParserState, locations: pl.DataFrame, stacks: pl.DataFrame
) -> Iterator[SampleHeader]:
    summaries = stacks.group_by("source").agg(
        has_stacks=(pl.col("frames").list.len() > 1).any(),
        lacks_periods=pl.col("period_count").sum() < pl.col("samples").sum(),
        lacks_event=pl.col("event").has_nulls(),
    )
    summary_by_source = summaries.rows_by_key("source", named=True, unique=True)
    sources_with_symbols = set(locations.drop_nulls("address")["source"].unique())
    unparsed_lines = pl.concat(state.unparsed_lines).group_by("source").agg(pl.len(), pl.col("line").min())
    unparsed_by_source = unparsed_lines.rows_by_key("source", unique=True)
    for index, source in enumerate(sources):
        if index not in sources_with_symbols:
            raise source.create_error("its samples name no symbols; use perf script -F +ip,+sym,+dso")
        summary, comments, notices = summary_by_source[index], state.comments[index], []
        if index in unparsed_by_source:
            count, line = unparsed_by_source[index]
            cause = f"skipped lines that are neither sample nor frame: {count:,}"
            notices.append(source.create_warning(cause, line))
        if line := state.truncated_lines.get(index):
            notices.append(source.create_warning("the file is truncated; its last sample is skipped", line))
        lacks_own_frames = summary["has_stacks"] and not state.read_sampled_frames
        if lacks_own_frames and (scope := find_omitted_stack_scope(comments)):
            message = f"the stacks omit sampled {scope} frames; open perf.data, or the text of perf script -G"
            notices.append(Notice(source.name, message, kind="ambiguous"))
        if summary["lacks_periods"]:
            message = "samples without a period count as 1 each; perf script -F +period gives their weights"
            notices.append(Notice(source.name, message, kind="assumed"))
        if summary["lacks_event"]:
            message = (
                "the samples name no event, and are assumed to be of one event; "
                "perf script -F +event names it"
            )
            notices.append(Notice(source.name, message, kind="assumed"))
        yield SampleHeader(read_header(comments), tuple(notices), index in state.truncated_lines)
