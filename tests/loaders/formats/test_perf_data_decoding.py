"""The stacks decoded from perf.data equal those that `perf script` prints for every sample."""

import random
import re
import struct
import subprocess
from collections import Counter
from compression import zstd
from functools import cache

import polars as pl
import pytest

from perfdive.loaders.formats import perf_data
from perfdive.loaders.formats.profiles import perf_samples, recording
from perfdive.loaders.formats.profiles.names import UNRESOLVED, normalize_binaries
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import binaries, create_source
from tests.support.profiles import list_malformed_notices, run_perf

# Synthetic: a thread, libraries that are loaded in turn at one address, the vDSO, fork and exec.
PROGRAM = """
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
void spin(void) { for (volatile int i = 0; i < 2000000; i++); }
void *read_clock(void *unused) {
    struct timespec time;
    for (int i = 0; i < 100000; i++) clock_gettime(CLOCK_MONOTONIC, &time);
}
void run_plugin(const char *path) {
    void *handle = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(handle, "run"))();
    dlclose(handle);
}
int main(int argc, char **argv) {
    pthread_t thread;
    spin();
    if (argc > 1) return 0;
    pthread_create(&thread, 0, read_clock, 0);
    run_plugin("./liba.so"), run_plugin("./libb.so"), pthread_join(thread, 0);
    if (!fork()) spin(), run_plugin("./liba.so"), execl(argv[0], argv[0], "child", NULL);
    wait(0);
}
"""
LIBRARY = """
void spin_NAME(void) { for (volatile int i = 0; i < 2000000; i++); }
void run(void) { spin_NAME(); }
"""
USER_MARKER, UNKNOWN_MARKER = 2**64 - 512, 2**64 - 1
USER_MODE, EXEC_FLAG = 2, 1 << 13


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home")
    binaries.compile_binary(directory / "app", PROGRAM, "-O0 -fPIE -pie -pthread")
    for name in "ab":
        binaries.compile_binary(
            directory / f"lib{name}.so", LIBRARY.replace("NAME", name), "-O0 -shared -fPIC"
        )
    return directory


@pytest.fixture(autouse=True)
def _require_decoding(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(recording, "parse_samples", lambda *_: pytest.fail("perf script read every sample"))
    monkeypatch.setattr(recording, "load_binaries", lambda *_: [])
    monkeypatch.setattr(perf_samples, "_BLOCK_BYTES", 20_000)
    monkeypatch.setattr(perf_samples, "_CHUNK_BYTES", 6000)


def parse_frame(line):
    return re.search(r"[0-9a-f]+ (\S+) \((.*)\)$", line).groups()


@cache
def normalize_frame(symbol, path):
    return normalize_binaries(pl.Series([path])).item(), UNRESOLVED if symbol == "[unknown]" else symbol


def sum_stacks_with_perf(home, path):
    """The periods by event and stack, whose first frame is that of the sample's own address."""
    arguments = ["script", "--no-demangle", "-F", "event,period,ip,sym,dso", "-i", path]
    own_lines = run_perf(home, *arguments, "-G").decode().splitlines()
    samples = re.findall(r"(?m)^ *\d+ .*\n((?:\t.*\n)*)", run_perf(home, *arguments).decode())
    periods = Counter()
    for line, callchain in zip(own_lines, samples, strict=True):
        period, event = re.match(r" *(\d+) +([\w-]+)", line).groups()
        leaf, frames = parse_frame(line), list(map(parse_frame, callchain.splitlines()))
        frames = frames if frames[:1] == [leaf] else [leaf, *frames]
        periods[event, *(normalize_frame(*frame) for frame in frames)] += int(period)
    return periods


def sum_stacks(data):
    periods = Counter()
    for table in data.symbol_tables:
        names, event = table.nodes.select("binary", "symbol").rows(), table.event.partition(":")[0]
        if table.stacks is None:
            stacks = [([node], cost) for node, cost in enumerate(table.values["cost"])]
        else:
            stacks = table.stacks.select("frames", "cost").rows()
        periods.update(
            {(event, *(names[node] for node in reversed(frames))): cost for frames, cost in stacks}
        )
    return periods


@pytest.mark.parametrize(
    "options",
    [
        "-e cpu-clock:u",
        "-e cpu-clock -g",
        "-e cpu-clock:u -g -z",
        "-e cpu-clock:u -g -o -",
        "-e cpu-clock:u -g -z --threads",
        "-e cpu-clock:u -g --per-thread --no-timestamp",
        "-e cpu-clock:u -e page-faults:u -g -c 200000 -d --sample-cpu --buildid-mmap",
        "-e cpu-clock:u -e page-faults/period=1,call-graph=no/u -g",
    ],
)
def test_recording_has_the_stacks_of_perf_script(home, tmp_path, options):
    path = tmp_path / "perf.data"
    output = run_perf(home, "record", "--no-bpf-event", "-o", path, *options.split(), home / "app")
    if options.endswith("-o -"):
        path.write_bytes(output)
    data = perf_data.load(read_file(path / "data" if path.is_dir() else path, "perf.data"))
    assert sum_stacks(data) == sum_stacks_with_perf(home, path)


def pack_record(record_type, body, flags=USER_MODE):
    return struct.pack("<IHH", record_type, flags, 8 + len(body)) + body


def pack_metadata(record_type, body, pid, time, flags=USER_MODE):
    return pack_record(record_type, body + struct.pack("<IIQ", pid, pid, time), flags)


def pack_sample(pid, time, address, callchain, period=1):
    fields = (address, pid, pid, time, period, len(callchain), *callchain)
    return pack_record(9, struct.pack(f"<QIIQQQ{len(callchain)}Q", *fields))


def pack_recording(records):
    """A synthetic recording in pipe mode, of cpu-clock with IP, TID, TIME, CALLCHAIN and PERIOD."""
    attributes = struct.pack("<IIQQQQQ", 1, 128, 0, 1, 0x127, 0, 1 << 18).ljust(128, b"\0")
    return b"".join([b"PERFILE2", struct.pack("<Q", 16), pack_record(64, attributes + bytes(8)), *records])


def generate_records(home, seed):
    """Yield records whose mappings overlap, are inherited and are replaced, in processes that reuse pids."""
    generator = random.Random(seed)
    symbols = subprocess.check_output(["nm", "--defined-only", home / "liba.so"], text=True)
    offsets = [int(address, 16) + 4 for address in re.findall(r"(\w+) T ", symbols)]
    bases, pids = range(0x10000, 0x30000, 0x4000), range(5_000_001, 5_000_005)

    def choose_address():
        return generator.choice(bases) + generator.choice(offsets)

    for time in range(1, 1500):
        pid, parent = generator.sample(pids, 2)
        choice = generator.random()
        if choice < 0.01:
            yield pack_metadata(7, struct.pack("<IIIIQ", pid, parent, pid, parent, time), pid, time)
        elif choice < 0.03:
            yield pack_metadata(3, struct.pack("<II8s", pid, pid, b"app"), pid, time, USER_MODE | EXEC_FLAG)
        elif choice < 0.1:
            path = generator.choice([bytes(home / "liba.so"), bytes(home / "libb.so"), b"//anon"])
            extent = generator.choice(bases), generator.choice([0x4000, 0x4000, 0x8000]), 0
            yield pack_metadata(1, struct.pack("<IIQQQ512s", pid, pid, *extent, path), pid, time)
        else:
            callchain = [USER_MARKER, *(choose_address() for _ in range(generator.randrange(4)))]
            callchain += [UNKNOWN_MARKER] if choice > 0.97 else []
            yield pack_sample(pid, time, choose_address(), callchain, generator.randrange(1, 1000))


@pytest.mark.parametrize("seed", range(3))
def test_changing_address_spaces_resolve_as_in_perf_script(home, tmp_path, seed):
    records = list(generate_records(home, seed))
    path = tmp_path / "perf.data"
    path.write_bytes(pack_recording(records[::2] + records[1::2]))  # as from the buffers of two CPUs
    expected = sum_stacks_with_perf(home, path)
    assert {("liba.so", "spin_a"), ("libb.so", "spin_b")} <= {stack[1] for stack in expected}
    assert sum_stacks(perf_data.load(read_file(path, "perf.data"))) == expected


def test_record_may_span_compressed_records(home):
    records = b"".join(generate_records(home, 0))
    stream = zstd.compress(records)
    parts = [stream[start : start + 1001] for start in range(0, len(stream), 1001)]
    compressed = [pack_record(83, struct.pack("<Q1008s", len(part), part)) for part in parts]
    actual, expected = (
        perf_data.load(create_source(pack_recording(body))) for body in (compressed, [records])
    )
    assert sum_stacks(actual) == sum_stacks(expected)


def test_runs_of_equal_sized_records_are_indexed():
    lengths = [31, 32, 33, 34, 1, 2048 + 32, 2048 + 33, 5000]
    records = [
        pack_sample(1, 1, 0x1000, [USER_MARKER] * (index % 2), period=index + 1)
        for index, length in enumerate(lengths)
        for _ in range(length)
    ]
    (table,) = perf_data.load(create_source(pack_recording(records))).symbol_tables
    expected_cost = sum(length * (index + 1) for index, length in enumerate(lengths))
    assert table.values["samples", "cost"].rows() == [(sum(lengths), expected_cost)]


@pytest.mark.parametrize(
    ("record_type", "counts", "expected"),
    [
        (13, [1], []),
        (13, [6], ["perf record lost 6 of 106 samples"]),
        (2, [0, 3], ["perf record lost 3 records, because its buffer was full"]),
    ],
)
def test_lost_samples_are_reported(record_type, counts, expected):
    records = [pack_sample(1, time, 0x1000, []) for time in range(1, 101)]
    records.append(pack_metadata(record_type, struct.pack(f"<{len(counts)}Q", *counts), 1, 101))
    data = perf_data.load(create_source(pack_recording(records)))
    assert [text for _, text in list_malformed_notices(data)] == expected


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (pack_sample(1, 2, 0x1000, [])[:-3], "is truncated at byte 208"),
        (b"\x09\0\0", "is truncated at byte 208"),
        (bytes(16), "has a malformed record at byte 208"),
    ],
)
def test_malformed_record_is_located(suffix, message):
    with pytest.raises(InputError, match=message):
        perf_data.load(create_source(pack_recording([pack_sample(1, 1, 0x1000, []), suffix])))
