"""A profile gives the same dataset in a batch as alone: no state passes from one source to the next."""

import json

import pytest

from perfdive.loaders.detection import detect_format
from perfdive.loaders.formats import callgrind, get_format, perf_report, perf_script, speedscope
from perfdive.loaders.reading import read_file
from tests.support import get_corpus_path
from tests.support.profiles import check_batch


def format_sample(event, *frames):
    lines = [f"app 7 1.000000: 250 {event}: ", *(f"\t{address:16x} {text}" for address, text in frames)]
    return "\n".join(lines) + "\n\n"


def test_perf_script_sources_are_independent():
    main, work, inlined = (
        (0x1000, "main (/bin/app)"),
        (0x2000, "work (/bin/other)"),
        (0x2010, "mix (inlined)"),
    )
    cycles = format_sample("cycles:P", work, main)
    texts = [
        "# cmdline : perf record ./app\n" + cycles,
        cycles.partition("\n")[2] + cycles,  # starts within a stack
        format_sample("cycles:P", inlined, main),  # the nearest address with a binary is in another source
        format_sample("cycles:u", main) + format_sample("cycles:P", main),
        cycles + format_sample("cycles:ppp", main),  # the events keep their modifiers
        (cycles * 2)[:-8],
        f"\t{0x1000:16x} main (/bin/app)",
        f"\t{0x2000:16x} work (/bin/app)\n",
    ]
    check_batch(perf_script, texts)


def test_perf_report_sources_are_independent():
    heading = (
        "# Samples: 100 of event 'cycles'\n# Event count (approx.): {}\n# Overhead  Shared Object  Symbol\n"
    )
    rows = "    60.00%  app  [.] work\n    40.00%  app  [.] main\n"
    texts = [
        heading.format(1000) + rows,
        rows,
        heading.format(2000) + rows[:-6].replace("40", "30"),
        "# dso: libc.so\n# Overhead  Symbol\n    50.00%  [.] free\nunrelated\n",
        "# Overhead  Symbol\n    50.00%  [.] free\n",
        f"Before:\n{heading.format(3000)}{rows}After:\n{heading.format(4000)}{rows}",
    ]
    check_batch(perf_report, texts)


def test_callgrind_sources_are_independent():
    bodies = [
        "ob=(1) app\nfl=(1) a.c\nfn=(1) main\n10 5\ncfn=(2) visit\ncalls=1 3\n+1 7\nfn=(2)\n3 7\n",
        "fn=(1) visit\n+2 4\ncfn=(2) main\ncalls=1 3\n* 1\nfn=(2)\n3 1\ncfn=(1)\ncalls=1 2\n3 1\n",
        "fl=(1) x/a.c\nfn=(1) visit\n2 4\ncfn=(2) visit'2\ncalls=1 2\n2 1\nfn=(2)\n2 1\n",
        "fl=(1) y/a.c\nfn=(1) visit\n2 4\nfn=(2) run'main\n3 1\ncfn=(1)\ncalls=1 2\n3 4\ntotals: 6\n",
        "fl=a.c\nfn=main\n1 2\nfl=b.h\nfn=main\n1 3",
    ]
    check_batch(callgrind, [f"events: Ir\n{body}" for body in bodies])


def test_speedscope_sources_are_independent():
    def format_profile(files, unit, samples):
        profile = {"type": "sampled", "unit": unit, "samples": samples, "weights": [1, 2]}
        frames = [{"name": "run", "file": file} for file in files]
        return json.dumps({"shared": {"frames": frames}, "profiles": [profile]})

    texts = [
        format_profile(["x/a.py", "y/a.py"], "seconds", [[0, 1], [0, 1]]),
        format_profile(["z/a.py"], "seconds", [[0], [0]]),
        format_profile(["a.py", "b.py"], "seconds", [[0], [1]]),
        format_profile(["a.py"], "none", [[0], []]),
    ]
    check_batch(speedscope, texts)


@pytest.mark.parametrize(
    "pattern",
    [
        "callgrind/ca*",
        "captured/*",
        "cpuprofile/*",
        "perf-script/*s.txt",
        "python-sampling/*.jsonl",
        "speedscope/*",
    ],
)
def test_corpus_files_are_independent(pattern):
    sources = [read_file(path, path.name) for path in sorted(get_corpus_path("symbols").glob(pattern))]
    check_batch(get_format(detect_format(sources[0])), [source.text for source in sources] * 2)
