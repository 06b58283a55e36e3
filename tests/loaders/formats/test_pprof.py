"""pprof. The fixtures are recordings of fixtures/profiles/g.go; the other profiles are synthetic."""

import gzip

import pytest

from perfdive.loaders.formats import pprof
from perfdive.model import InputError
from tests.support import ROOT, get_corpus_path, run_cli
from tests.support.profile_readers import (
    check_byte_mutations,
    check_truncations,
    get_function_costs,
    get_line_costs,
    load_profile,
    load_table,
)
from tests.support.profiles import check_batch, get_stack_costs

CPU_PROFILE = (ROOT / "tests/fixtures/profiles/go-cpu.pprof").read_bytes()
HEAP_PROFILE = (ROOT / "tests/fixtures/profiles/go-heap.pprof").read_bytes()


def encode_varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_fields(*fields):
    """Encode (number, value) pairs, where a value is an integer or bytes."""
    return b"".join(
        encode_varint(number << 3) + encode_varint(value)
        if isinstance(value, int)
        else encode_varint(number << 3 | 2) + encode_varint(len(value)) + value
        for number, value in fields
    )


def encode_profile(samples, *extra_fields, location_ids=(1, 2), extra_strings=()):
    """The first location is in `main`. The second is in `leaf`, inlined into `caller`."""
    strings = [b"", b"wall", b"milliseconds", b"main", b"caller", b"leaf", b"app.rs", *extra_strings]
    lines = [(4, encode_fields((1, function), (2, 10 * function))) for function in (1, 2, 3)]
    return encode_fields(
        *((6, text) for text in strings),
        (1, encode_fields((1, 1), (2, 2))),
        *((2, encode_fields(*((1, each) for each in stack), (2, value))) for stack, value in samples),
        (4, encode_fields((1, location_ids[0]), lines[0])),
        (4, encode_fields((1, location_ids[1]), lines[2], lines[1])),
        *((5, encode_fields((1, function), (2, function + 2), (4, 6))) for function in (1, 2, 3)),
        *extra_fields,
    )


def test_cpu_profile_equals_go_tool_pprof():
    table = load_table(CPU_PROFILE)
    costs = get_function_costs(table)
    assert (table.event, table.unit, table.values["samples"].sum()) == ("cpu", "ns", 44)
    assert costs["main.square"] == (170e6, 170e6)
    assert costs["main.sumSquares"] == (60e6, 230e6)
    assert costs["sort.partition_func"] == (60e6, 130e6)
    assert get_line_costs(table)["./g.go", 14] == 170e6


def test_batch_equals_separate_loads():
    unnamed_location = (4, encode_fields((1, 3)))
    profiles = [
        CPU_PROFILE,
        encode_profile([((2, 1), 5), ((1,), 2)]),
        HEAP_PROFILE,
        encode_profile([((1,), 7)]),
        encode_profile([((9, 4), 1), ((), 3)], location_ids=(4, 9)),
        encode_profile([((3,), 1)], unnamed_location),
        HEAP_PROFILE,
        CPU_PROFILE,
    ]
    check_batch(pprof, profiles)


def test_heap_profile_defaults_to_the_last_sample_type():
    tables = load_profile(HEAP_PROFILE).symbol_tables
    assert [table.event for table in tables] == [
        "inuse_space",
        "alloc_objects",
        "alloc_space",
        "inuse_objects",
    ]
    assert get_function_costs(tables[0])["encoding/json.Marshal"] == (17_943_554, 17_943_554)
    # Go samples one byte in 512 KiB.
    assert (tables[0].unit, tables[0].values["samples"].sum()) == ("B", 17_943_554 / 2**19)
    assert tables[3].values["samples"].sum() == 34


def test_larger_allocations_are_a_regression_although_their_count_is_unchanged():
    paths = [get_corpus_path(f"symbols/pprof/go-heap-{run}.pb.gz") for run in ("before", "after")]
    assert run_cli("check", *paths)[0] == 1


@pytest.mark.parametrize("location_ids", [(1, 2), (2**63 + 5, 7)])
def test_inline_chains_and_empty_stacks(location_ids):
    main, inlined = location_ids
    samples = [([], 1), ([inlined, main], 5), ([main], 2), ([], 1), ([inlined, main], 3)]
    table = load_table(encode_profile(samples, location_ids=location_ids))
    assert get_stack_costs(table) == {"main;caller;leaf": 8e6, "main": 2e6, "[unresolved]": 2e6}
    assert table.line_costs.select("line", "inlined", "cost").rows() == [(10, None, 2e6), (30, "leaf", 8e6)]


def test_omitted_fields_of_a_location_are_zero_and_the_last_of_a_repeated_one_counts():
    without_number, without_function = encode_fields((1, 3)), encode_fields((2, 7))
    locations = [
        encode_fields((1, 3), (4, without_number)),
        encode_fields((1, 4)),
        encode_fields((1, 5), (4, b""), (4, without_function)),
        encode_fields((4, encode_fields((1, 1), (1, 2), (2, 40))), (1, 99), (1, 6)),
    ]
    samples = [([3], 1), ([4, 3], 2), ([5], 4), ([6, 1], 8)]
    table = load_table(encode_profile(samples, *((4, location) for location in locations)))
    assert get_stack_costs(table) == {
        "leaf": 1e6,
        "leaf;[unresolved]": 2e6,
        "[unresolved];[unresolved]": 4e6,
        "main;caller": 8e6,
    }
    assert get_line_costs(table) == {("app.rs", 40): 8e6}


def test_profile_that_starts_with_long_strings_is_not_decoded_as_text():
    content = encode_profile([([1], 300)], extra_strings=[b"long/path/" * 30] * 5)
    assert get_function_costs(load_table(content)) == {"main": (300e6, None)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_profile([]), "has no samples"),
        (encode_profile([([3], 1)]), "location 3 is undefined"),
        (encode_profile([([1, 0], 1)]), "location id 0"),
        (encode_profile([([1], -1)]), "negative values"),
        (encode_profile([([1], 1)], (2, encode_fields((1, 1)))), "without exactly 1 values"),
        (encode_profile([([1], 1)], (14, 99)), "string 99 is undefined"),
        (encode_profile([([1], 1)], location_ids=(1, 1)), "two locations have the same id"),
        (encode_profile([([1], 1)], (4, encode_fields((1, 3)) + b"\x10")), "malformed location"),
        (encode_profile([([1], 1)], (4, encode_fields((1, 3), (4, b"\x08")))), "malformed location"),
        (gzip.decompress(CPU_PROFILE)[:-3], r"truncated: the field at byte [\d,]+"),
        (CPU_PROFILE[:-20], "cannot be decompressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_profile_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        load_profile(content)


def test_truncation_and_mutation_are_reported():
    check_truncations(gzip.decompress(HEAP_PROFILE), "pprof", step=7)
    check_byte_mutations(gzip.decompress(HEAP_PROFILE), "pprof")
