"""Support for profile tests: symbol tables as dicts, mutated inputs, and real perf recordings."""

import os
import random
import subprocess

import polars as pl

from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_bytes
from perfdive.model import InputError
from tests.support import require_program, require_resource

# Synthetic: `work` is called from `main` directly and through a recursion. The loops stay in registers,
# since the speed of a loop through memory varies severalfold between runs.
PROGRAM = """
volatile unsigned long sink;
#define NOINLINE __attribute__((noinline))
static inline void spin(long n) { unsigned long x = sink; while (n--) x = x * x + n; sink = x; }
NOINLINE void work(void) { spin(ROUNDS); sink++; }
NOINLINE void steady(void) { unsigned long x = sink; for (int i = 20000000; i--;) x *= x ^ i; sink = x; }
NOINLINE void descend(int depth) { if (depth) descend(depth - 1); else work(); sink++; }
int main(void) { work(); descend(3); steady(); return 0; }
"""


def get_costs(table, column="cost"):
    """A column of values by (binary, symbol)."""
    names = table.nodes.select("binary", "symbol").rows()
    return dict(zip(names, table.values[column], strict=True))


def get_stack_costs(table):
    names = table.nodes["symbol"]
    return {";".join(names[frames]): cost for frames, cost in table.stacks.select("frames", "cost").rows()}


def list_malformed_notices(data):
    return [(notice.line, notice.text) for notice in data.notices if notice.kind == "damaged"]


def check_mutations(reader, text, mutation_count=40):
    """Assert that `reader` returns valid tables or raises InputError for mutations of `text`."""
    generator = random.Random(4)
    loaded_count = 0
    for _ in range(mutation_count):
        data = bytearray(text.encode())
        for _ in range(generator.randrange(4)):
            offset = generator.randrange(len(data))
            data[offset : offset + generator.choice([0, 1, 1, 30])] = generator.choice(
                [b"", b"\n", b" ", b"\t", b":", b";", b"%", b"#", b"(", b"9" * 30, b"\xff", "é".encode()]
            )
        mutant = bytes(data[: generator.randrange(1, len(data))] if generator.random() < 0.5 else data)
        try:
            source = read_bytes(mutant, "mutant")
            reader.sniff(SourcePrefix(source.data))
            tables = reader.load(source).symbol_tables
        except InputError:
            continue
        loaded_count += 1
        for table in tables:
            assert table.nodes.height == table.values.height > 0
            assert table.values["cost"].is_finite().all()
    assert loaded_count


def check_batch(reader, texts):
    """Assert that `reader` gives the same datasets for `texts` together as for each alone."""

    def describe_dataset(data):
        tables = [
            [
                (value.schema, value.rows()) if isinstance(value, pl.DataFrame) else value
                for value in vars(table).values()
            ]
            for table in data.symbol_tables
        ]
        return data.runs, data.notices, data.settings.rows(), tables

    sources = [
        read_bytes(text if isinstance(text, bytes) else text.encode(), f"{index}.txt")
        for index, text in enumerate(texts)
    ]
    expected = [describe_dataset(reader.load(source)) for source in sources]
    assert [describe_dataset(data) for data in reader.load_batch(sources)] == expected


def build_workload(path, rounds=20_000_000):
    path.parent.mkdir(exist_ok=True)
    flags = ["-O1", "-g", "-fno-omit-frame-pointer", f"-DROUNDS={rounds}"]
    subprocess.run(
        [require_program("gcc"), *flags, "-x", "c", "-", "-o", path], input=PROGRAM.encode(), check=True
    )
    return path


def run_perf(home, *args):
    """perf's output, with its build-id cache under `home`."""
    environment = {**os.environ, "HOME": str(home), "DEBUGINFOD_URLS": "", "LC_ALL": "C"}
    if args[0] == "record" and os.geteuid() == 0:  # a busy machine then loses no samples
        args = ("record", "--mmap-pages", "4M", *args[1:])
    result = subprocess.run([require_program("perf"), *args], capture_output=True, env=environment, cwd=home)
    if args[0] == "record":
        require_resource(result.returncode == 0, "permission to run perf record")
    assert result.returncode == 0, result.stderr
    return result.stdout


def record_profile(home, binary, *options):
    recording = binary.with_name("perf.data")
    run_perf(home, "record", "-e", "cpu-clock:u", *options, "-o", recording, "--", binary)
    return recording
