"""Build the symbol tables of profiles whose frames and stacks were parsed in Python."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from perfdive.immutable import identity_class
from perfdive.loaders.formats.profiles.batches import process_groups, repeat_indexes, split_stack_tables
from perfdive.loaders.formats.profiles.functions import SourceFrame, build_locations
from perfdive.loaders.formats.profiles.symbol_tables import build_symbol_tables
from perfdive.model import SymbolTable


class Stack(NamedTuple):
    frames: Sequence[int]  # indexes into the profile's frames, from the root
    cost: float
    samples: float | None


@identity_class
class StackProfile:
    frames: Sequence[SourceFrame]
    stacks: Sequence[Stack]  # at least one, and none without frames
    event: str
    unit: str
    has_fractions: bool = False  # the shares of a divided sample add up only within rounding error


def build_stack_tables(profiles: Sequence[StackProfile]) -> list[SymbolTable]:
    layouts = (
        (
            profile.event,
            profile.unit,
            profile.has_fractions,
            all(stack.samples is not None for stack in profile.stacks),
        )
        for profile in profiles
    )
    return process_groups(profiles, layouts, lambda members, _: _build_tables(members))


def _build_tables(profiles: Sequence[StackProfile]) -> list[SymbolTable]:
    frame_counts = [len(profile.frames) for profile in profiles]
    frames = [frame for profile in profiles for frame in profile.frames]
    locations = build_locations(frames, repeat_indexes(frame_counts))

    stacks = [stack for profile in profiles for stack in profile.stacks]
    sources = repeat_indexes([len(profile.stacks) for profile in profiles])
    stack_indexes = repeat_indexes([len(stack.frames) for stack in stacks])
    flat_frames = array("I")
    for stack in stacks:
        flat_frames.extend(stack.frames)
    offsets = pl.Series(list(accumulate(frame_counts, initial=0)), dtype=pl.UInt32)[sources]
    frame_rows = (pl.Series("frames", flat_frames, pl.UInt32) + offsets[stack_indexes]).to_frame()
    rows = frame_rows.group_by(stack_indexes.set_sorted(), maintain_order=True).all()
    rows = rows.with_columns(
        cost=pl.Series([stack.cost for stack in stacks], dtype=pl.Float64),
        samples=pl.Series([stack.samples for stack in stacks], dtype=pl.Float64),
    )
    (table,) = build_symbol_tables(locations, rows["frames"], {(profiles[0].event, profiles[0].unit): rows})
    if profiles[0].has_fractions:
        table = replace(table, values=table.values.with_columns(pl.col("cost", "samples").round(3)))
    return [part for (part,) in split_stack_tables(table).values()]
