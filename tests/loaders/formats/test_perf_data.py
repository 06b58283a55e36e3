"""Real recordings, read as perf.data and as each text that perf makes of them."""

import gzip
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import polars as pl
import pytest
from pytest import approx

from perfdive.loaders.formats import perf_data, perf_report, perf_script
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.formats.profiles import script
from perfdive.loaders.formats.profiles.names import KERNEL
from perfdive.loaders.reading import read_bytes, read_file
from perfdive.model import InputError
from tests.support import binaries, create_source, find_row, get_report
from tests.support.profiles import (
    build_workload,
    get_costs,
    get_stack_costs,
    list_malformed_notices,
    record_profile,
    run_perf,
)

# Synthetic: spends time both in user space and in the kernel.
SYSCALL_PROGRAM = """
#include <fcntl.h>
#include <unistd.h>
char buffer[1 << 20];
__attribute__((noinline)) void spin(void) { for (volatile int i = 0; i < 20000000; i++); }
int main(void) {
    int descriptor = open("/dev/urandom", O_RDONLY);
    spin();
    for (int i = 0; i < 5; i++) read(descriptor, buffer, sizeof buffer);
}
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    binary = build_workload(home / "flat" / "app")
    (home / "stacks").mkdir()
    stacked = record_profile(home, shutil.copy(binary, home / "stacks" / "app"), "-g")
    return SimpleNamespace(home=home, binary=binary, flat=record_profile(home, binary), stacks=stacked)


@pytest.fixture(autouse=True)
def _isolate_build_id_cache(recorded, monkeypatch):
    monkeypatch.setenv("HOME", str(recorded.home))


def load_recording(path):
    source = read_file(path, "perf.data")
    assert perf_data.sniff(SourcePrefix(source.data))
    return perf_data.load(source)


def count_samples_with_perf(recorded, recording):
    """The samples of each of the program's symbols, from perf report's own column."""
    options = ["--stdio", "-q", "--no-children", "-g", "none", "-F", "sample,sym", "--dsos", "app"]
    rows = run_perf(recorded.home, "report", "-i", recording, *options).decode().split("\n")
    return {row.split()[2]: int(row.split()[0]) for row in rows if "[.] 0x" not in row and "[.]" in row}


def get_sample_counts(table):
    return {name: count for (_, name), count in get_costs(table, "samples").items() if count}


def test_samples_settings_and_the_binary(recorded):
    before = sorted(recorded.flat.parent.iterdir())
    data = load_recording(recorded.flat)
    profile, binary = data.symbol_tables
    assert (profile.event, profile.unit, data.notices) == ("cpu-clock:u", "cpu-clock:u", ())
    assert count_samples_with_perf(recorded, recorded.flat).items() <= get_sample_counts(profile).items()
    assert get_costs(profile)["app", "work"] == approx(
        get_sample_counts(profile)["work"] * 1e9 / 4000, rel=0.3
    )
    assert get_costs(binary, "md5")["app", "work"]
    settings = {".".join(path): value for path, value in data.settings.select("path", "value").rows()}
    assert settings["command"] == str(recorded.binary)
    assert settings["machine.kernel"] and settings["machine.hostname"]
    assert sorted(recorded.flat.parent.iterdir()) == before


def test_library_settings_are_keyed_by_name(tmp_path):
    spin = "(void) { for (volatile int i = 0; i < 50000000; i++); }"
    binaries.compile_binary(tmp_path / "libspin.so", f"void spin{spin}", "-g -O1 -shared -fPIC")
    text = f"void spin(void); void own{spin} int main(void) {{ own(); spin(); }}"
    flags = f"-g -O2 -Wl,--no-as-needed {tmp_path / 'libspin.so'}"
    data = load_recording(record_profile(tmp_path, binaries.compile_binary(tmp_path / "app", text, flags)))
    settings = {".".join(path): value for path, value in data.settings.select("path", "value").rows()}
    assert len(settings) == data.settings.height
    assert "-O2" in settings["binary.flags"] and "-O1" in settings["binaries.libspin.so.flags"]


@pytest.mark.parametrize("kind", ["flat", "stacks"])
def test_sample_offsets_are_instruction_boundaries(recorded, kind):
    profile, binary = load_recording(getattr(recorded, kind)).symbol_tables
    instruction_samples = profile.instruction_samples.filter(node=profile.nodes["symbol"].index_of("work"))
    assert set(instruction_samples["offset"]) <= set(
        binary.disassemble(binary.nodes["symbol"].index_of("work"))["offset"]
    )
    assert instruction_samples["cost"].sum() == approx(get_costs(profile)["app", "work"])


def test_recorded_stacks_contain_call_path(recorded):
    stack_costs = get_stack_costs(load_recording(recorded.stacks).symbol_tables[0])
    assert any("main;descend;descend" in stack and stack.endswith("work") for stack in stack_costs)


@pytest.mark.parametrize("kind", ["flat", "stacks"])
@pytest.mark.parametrize(
    "command",
    [
        "report --stdio",
        "report --stdio -n -t ; --header",
        "report --stdio --show-total-period --sort pid,sym,dso",
        "script",
        "script -F comm,pid,period,event,ip,sym,dso --show-mmap-events",
        "script -F +srcline,+misc --ns",
        "script -F ip,sym",
        "script -F comm,pid,ip,sym,dso",
    ],
)
def test_every_text_of_a_recording_agrees(recorded, kind, command):
    recording = getattr(recorded, kind)
    text = run_perf(recorded.home, *command.split(), "-i", recording)
    reader = perf_report if command.startswith("report") else perf_script
    assert reader.sniff(SourcePrefix(text))
    data = reader.load(create_source(text))
    expected = count_samples_with_perf(recorded, recording)
    assert {name: get_sample_counts(data.symbol_tables[0])[name] for name in expected} == approx(
        expected, abs=1
    )
    assert data.symbol_tables[0].event == (
        "samples" if "ip,sym" in command and "event" not in command else "cpu-clock:u"
    )
    assert not list_malformed_notices(data)


def test_compressed_recording_is_loaded(recorded):
    data = perf_data.load(read_bytes(gzip.compress(recorded.flat.read_bytes()), "perf.data.gz"))
    assert get_sample_counts(data.symbol_tables[0]) == get_sample_counts(
        load_recording(recorded.flat).symbol_tables[0]
    )


def test_rebuilt_binary_is_never_joined(recorded, tmp_path):
    binary = build_workload(tmp_path / "app", rounds=1_000_000)
    recording = record_profile(recorded.home, binary)
    original = get_costs(load_recording(recording).symbol_tables[1], "md5")
    build_workload(binary, rounds=7)
    assert get_costs(load_recording(recording).symbol_tables[1], "md5") == original  # from the build-id cache

    shutil.rmtree(recorded.home / ".debug" / binary.relative_to("/"))
    data = load_recording(recording)
    assert [table.event for table in data.symbol_tables] == ["cpu-clock:u"]
    assert "missing or rebuilt" in data.notices[0].text


def test_piped_recording_has_the_samples_of_perf_report(recorded, tmp_path):
    recording = tmp_path / "piped.data"
    recording.write_bytes(
        run_perf(recorded.home, "record", "-e", "cpu-clock:u", "-g", "-o", "-", recorded.binary)
    )
    actual = get_sample_counts(perf_data.load(create_source(recording.read_bytes())).symbol_tables[0])
    expected = count_samples_with_perf(recorded, recording)
    assert expected["work"] > 0 and expected.items() <= actual.items()


def test_binary_without_a_build_id_is_not_joined(recorded, tmp_path):
    binary = binaries.compile_binary(tmp_path / "app", SYSCALL_PROGRAM, "-O1 -Wl,--build-id=none")
    data = load_recording(record_profile(recorded.home, binary))
    assert [table.event for table in data.symbol_tables] == ["cpu-clock:u"]
    assert "no build id was recorded for app" in data.notices[0].text


@pytest.mark.parametrize("byte_count", [8, 16, 32])
def test_build_ids_of_any_length_match(recorded, tmp_path, byte_count):
    flags = f"-O1 -Wl,--build-id=0x{bytes(range(1, byte_count + 1)).hex()}"
    data = load_recording(
        record_profile(recorded.home, binaries.compile_binary(tmp_path / "app", SYSCALL_PROGRAM, flags))
    )
    assert data.notices == ()
    assert get_costs(data.symbol_tables[1], "md5")["app", "spin"]


@pytest.mark.parametrize(
    "options", ["-g", "-g --user-callchains", "-g --kernel-callchains", "--call-graph dwarf,512"]
)
def test_self_cost_is_at_the_sampled_address(recorded, tmp_path, monkeypatch, options):
    monkeypatch.setattr(script, "_BLOCK_BYTES", 8000)
    binary = binaries.compile_binary(tmp_path / "app", SYSCALL_PROGRAM, "-O0")
    recording = tmp_path / "perf.data"
    run_perf(recorded.home, "record", "-e", "cpu-clock", *options.split(), "-o", recording, binary)
    arguments = ["--stdio", "-q", "--no-children", "-g", "none", "-F", "sample,dso", "-i", recording]
    rows = map(str.split, run_perf(recorded.home, "report", *arguments).decode().splitlines())
    expected = {row[1].replace("vmlinux", "kallsyms"): int(row[0]) for row in rows if row}
    data = load_recording(recording)
    table = data.symbol_tables[0]
    actual = table.nodes.hstack(table.values).group_by("binary").agg(pl.col("samples").sum())
    assert dict(actual.filter(pl.col("samples") > 0).rows()) == expected
    assert not any(
        "spin;spin" in stack for stack in (get_stack_costs(table) if table.stacks is not None else ())
    )

    text = run_perf(recorded.home, "script", "--header", "-i", recording)
    is_ambiguous = any(notice.kind == "ambiguous" for notice in perf_script.load(create_source(text)).notices)
    assert is_ambiguous == ("callchains" in options and KERNEL in expected)


def test_threaded_recording_is_a_directory(recorded, tmp_path):
    recording = record_profile(recorded.home, shutil.copy(recorded.binary, tmp_path / "app"), "--threads")
    expected = count_samples_with_perf(recorded, recording)["work"]
    for path in (recording, recording / "data", tmp_path):
        assert find_row(get_report("symbols", path)["rows"], symbol="work")["samples"] == expected
    with pytest.raises(InputError, match="open the directory"):
        perf_data.load(create_source((recording / "data").read_bytes()))


@pytest.mark.parametrize("length", [12, 100, 2000])
def test_truncated_recording_is_rejected(recorded, length):
    with pytest.raises(InputError, match="truncated"):
        perf_data.load(create_source(recorded.flat.read_bytes()[:length]))


def test_recording_truncated_after_its_samples_has_a_warning(recorded):
    data = perf_data.load(create_source(recorded.flat.read_bytes()[:-100]))
    assert "truncated after its samples" in list_malformed_notices(data)[0][1]
    assert (
        count_samples_with_perf(recorded, recorded.flat).items()
        <= get_sample_counts(data.symbol_tables[0]).items()
    )


def test_missing_or_failing_perf_is_explained(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs perf, which is not on PATH"):
        load_recording(recorded.flat)

    monkeypatch.setenv("DEBUGINFOD_URLS", "set by the user")
    stub = tmp_path / "perf"
    stub.write_text('#!/bin/sh\necho "not found for this kernel [$DEBUGINFOD_URLS]" >&2\nexit 2\n')
    stub.chmod(0o755)
    with pytest.raises(InputError, match=r"perf script failed \(not found for this kernel \[\]\)"):
        load_recording(recorded.flat)


@pytest.mark.parametrize("options", [[], ["-g"]])
def test_static_functions_with_the_same_name_keep_their_rows(recorded, tmp_path, options):
    for name, iterations in (("light", 15_000_000), ("heavy", 45_000_000)):
        (tmp_path / f"{name}.c").write_text(
            f"static void parse(void) {{ for (volatile int i = 0; i < {iterations}; i++); }}"
            f"void {name}(void) {{ parse(); }}"
        )
    flags = f"-O0 {tmp_path}/light.c {tmp_path}/heavy.c"
    binary = binaries.compile_binary(
        tmp_path / "app", "void light(), heavy(); int main() { light(); heavy(); }", flags
    )
    recording = record_profile(recorded.home, binary, *options)
    table = load_recording(recording).symbol_tables[0]
    actual = dict(table.nodes.hstack(table.values).filter(symbol="parse").select("origin", "samples").rows())
    # light.c runs first, so the first start address is that of its function.
    lines = run_perf(recorded.home, "script", "-G", "-F", "ip,sym,symoff", "-i", recording).decode()
    frames = re.findall(r"(\w+) parse\+(\w+)", lines)
    counts = Counter(int(address, 16) - int(offset, 16) for address, offset in frames)
    assert actual == dict(zip(("light.c", "heavy.c"), counts.values(), strict=True))


def test_newline_in_recorded_command_is_not_malformed(recorded, tmp_path):
    run_perf(recorded.home, "record", "-o", tmp_path / "perf.data", recorded.binary, "first\nsecond")
    data = load_recording(tmp_path / "perf.data")
    assert list_malformed_notices(data) == []
    assert data.settings["value"].str.contains("first second").any()
