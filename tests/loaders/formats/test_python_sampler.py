"""Python's sampling profiler. Each output of one recording must give the same sample counts."""

import struct
from compression import zstd
from profiling.sampling.binary_reader import convert_binary_to_format

import pytest

from perfdive.loaders.formats.profiles import python_samples
from perfdive.model import InputError
from tests.support import ROOT
from tests.support.profile_readers import (
    check_byte_mutations,
    check_truncations,
    get_function_costs,
    get_line_costs,
    load_table,
)
from tests.support.profiles import get_stack_costs

RECORDING = ROOT / "tests/fixtures/profiles/python-sampler.bin"  # of fixtures/profiles/app.py


def convert_recording(directory, output_format, interval=None):
    convert_binary_to_format(str(RECORDING), str(directory / "output"), output_format, interval)
    return (directory / "output").read_bytes()


def decompress_recording():
    content = RECORDING.read_bytes()
    strings_offset, frames_offset = struct.unpack_from("<QQ", content, 40)
    records = zstd.decompress(content[64:strings_offset])
    growth = len(records) - (strings_offset - 64)
    result = bytearray(content[:64] + records + content[strings_offset:])
    struct.pack_into("<QQI", result, 40, strings_offset + growth, frames_offset + growth, 0)
    struct.pack_into("<Q", result, len(result) - 24, len(result))
    return bytes(result)


def test_binary_stacks_equal_the_standard_library_replay(tmp_path):
    expected = load_table(convert_recording(tmp_path, "collapsed"))
    for content in (RECORDING.read_bytes(), decompress_recording()):
        assert get_stack_costs(load_table(content)) == get_stack_costs(expected)
    assert not expected.nodes["symbol"].str.starts_with("tid:").any()
    assert sum(get_line_costs(expected).values()) == sum(get_line_costs(load_table(content)).values())


@pytest.mark.parametrize("output_format", ["jsonl", "pstats"])
def test_aggregated_outputs_equal_the_binary(tmp_path, output_format):
    table, expected = (
        load_table(convert_recording(tmp_path, output_format)),
        load_table(RECORDING.read_bytes()),
    )
    assert (table.event, get_line_costs(table)) == ("samples", get_line_costs(expected))
    costs = get_function_costs(table)
    for name, (cost, inclusive) in get_function_costs(expected).items():
        assert costs[name] in [(cost, inclusive), (cost, None)]
    assert (costs["descend (app.py)"][1] is None) == (output_format == "jsonl")


@pytest.mark.parametrize("output_format", ["jsonl", "pstats"])
def test_another_interval_is_another_event(tmp_path, output_format):
    assert load_table(convert_recording(tmp_path, output_format, 100)).event == "samples:100us"


def test_decompression_has_a_limit(monkeypatch):
    monkeypatch.setattr(python_samples, "_MAX_SAMPLE_BYTES", 100)
    with pytest.raises(InputError, match="expand past the limit"):
        load_table(RECORDING.read_bytes())


def test_truncation_and_mutation_are_reported(tmp_path):
    for content in (RECORDING.read_bytes(), decompress_recording(), convert_recording(tmp_path, "jsonl")):
        check_truncations(content, "python_sampler", step=37)
        check_byte_mutations(content, "python_sampler", 30)
