"""Files of settings. The fixtures are synthetic."""

import random

import pytest

from perfdive.loaders.formats import settings
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.model import InputError
from tests.support import create_source

FILES = {
    "json": (
        '{"cc": "gcc", "n": 4, "opt": {"flags": ["-O2", "-g"], "lto": true}}',
        {"cc": "gcc", "n": "4", "opt/flags/0": "-O2", "opt/flags/1": "-g", "opt/lto": "true"},
    ),
    "records": ('[{"name": "fft", "scale": 1.5}]', {"0/name": "fft", "0/scale": "1.5"}),
    "pairs": (
        "# build\nCC=gcc\nCFLAGS = -O2 -DX=1\nexport V='a b'\nEMPTY=\npython=3.10\n",
        {"CC": "gcc", "CFLAGS": "-O2 -DX=1", "V": "a b", "EMPTY": "", "python": "3.10"},
    ),
    "one pair": ("threads=4\n", {"threads": "4"}),
    "colons": (
        "Model name:  Zen 3\nCPU(s):      8\nurl: http://host:80/\n",
        {"Model name": "Zen 3", "CPU(s)": "8", "url": "http://host:80/"},
    ),
    "indented": (
        "build:\n  cc: gcc\n  flags:\n  - -O2\n  - -g\nhosts:\n  - name: a\n    n: 1\nseed: 7\n",
        {"build/cc": "gcc", "build/flags/0": "-O2", "build/flags/1": "-g"}
        | {"hosts/0/name": "a", "hosts/0/n": "1", "seed": "7"},
    ),
    "environment": (
        "HOME=/home/me\nBASH_FUNC_ml%%=() {  eval x;\n y=1\n}\nPS1=$ \n",
        {"HOME": "/home/me", "BASH_FUNC_ml%%": "() {  eval x; y=1 }", "PS1": "$"},
    ),
    "key": (
        "A=1\nTLS=-----BEGIN PRIVATE KEY-----\nab/c\nde=\n-----END PRIVATE KEY-----\nB=2\n",
        {"A": "1", "TLS": "-----BEGIN PRIVATE KEY----- ab/c de= -----END PRIVATE KEY-----", "B": "2"},
    ),
    "environ": ("A=1\0B=2\0", {"A": "1", "B": "2"}),
    "toml": (
        'when = 2024-05-01\n[build]\nflags = [\n  "-O2",\n]\nratio = 1.50  # why\n[[run]]\non = true\n',
        {"when": "2024-05-01", "build/flags/0": "-O2", "build/ratio": "1.50", "run/0/on": "true"},
    ),
    "flat toml": ('cc = "gcc"  # the default\nn = 4 # cores\n', {"cc": "gcc", "n": "4"}),
    "ini": (
        "; lab\n[build]\ncc = gcc\nflags = -O2\n  -g\n[run]\ncc: none\n",
        {"build/cc": "gcc", "build/flags": "-O2 -g", "run/cc": "none"},
    ),
    "cpuinfo": (
        "processor\t: 0\nmodel name\t: Zen\n\nprocessor\t: 1\nmodel name\t: Zen\n",
        {"0/processor": "0", "0/model name": "Zen", "1/processor": "1", "1/model name": "Zen"},
    ),
    "repeated key": ("lib=a\nlib=b\ncc=gcc\nn=1\n", {"lib/0": "a", "lib/1": "b", "cc": "gcc", "n": "1"}),
}


@pytest.mark.parametrize("name", FILES)
def test_keys_and_values(name):
    text, expected = FILES[name]
    assert settings.sniff(SourcePrefix(text.encode()))
    dataset = settings.load(create_source(text))
    assert {
        "/".join(path): value for path, value in dataset.settings.select("path", "value").rows()
    } == expected
    assert dataset.notices == ()


@pytest.mark.parametrize(
    "text",
    [
        "int n = 4;\nint m = 5;\n",
        "import os\nx = 1\n",
        "x = load(1)\ny = x.mean()\n",
        "#!/bin/sh\nN=4\nM=5\n",
        "CC = gcc\nall: main.o\n\t$(CC) -o main main.o\nmain.o: main.c\n\t$(CC) -c main.c\n",
        "INFO: starting\nWARNING: slow\n",
        "loss=0.5\nloss=0.4\nloss=0.3\n",
        "main.c:3: error: expected a name\nmain.c:9: error: no such type\n",
        "Note: see the other folder\n",
        "Summary: it was slow on the first day.\nPlan: we will run it again next week.\n",
        "It ran twice.\nThe result: slow\n",
        '{"level": "info"}\n{"level": "warn"}\n',
        "{ return 1; }\n",
        "tool run -R1 output=reports/a --replace\n",
        "Start-Date: 2024-05-01  10:00\nInstall: a\n\nStart-Date: 2024-05-02  11:00\nRemove: a\n",
        "DEBUG = False\nSIZES = (1, 2)\nNAME = 'x'\n",
    ],
)
def test_code_logs_and_prose_are_not_detected(text):
    assert not settings.sniff(SourcePrefix(text.encode()))


def test_unparsed_line_and_truncated_json_report_line_numbers():
    dataset = settings.load(create_source("a=1\nwhat is this\nb=2\n"))
    assert [(notice.kind, notice.line) for notice in dataset.notices] == [("skipped", 2)]
    with pytest.raises(InputError, match="input:2: the JSON is "):
        settings.load(create_source('{"a": 1,\n"b": 2'))


def test_mutated_input_loads_or_raises_input_error():
    rng, loaded_count = random.Random(2), 0
    for _ in range(400):
        text, _ = rng.choice(list(FILES.values()))
        index = rng.randrange(len(text))
        text = text[:index] + rng.choice(["", *'=:[]{}"\n -']) + text[index + rng.choice([0, 1, 5, 500]) :]
        settings.sniff(SourcePrefix(text.encode()))
        try:
            rows = settings.load(create_source(text)).settings
        except InputError:
            continue
        assert rows["path"].list.len().min() > 0
        loaded_count += 1
    assert loaded_count > 200


@pytest.mark.parametrize(
    ("text", "notice_kinds"),
    [
        ('[{"name": "fft", "mean_ms": 12.34}]', ["unread"]),
        ('{"fft": {"time": [1.234, 1.251]}}', ["unread"]),
        ("Threads: 4\nElapsed time: 3.21 s\n", ["unread"]),
        ("Threads: 4\nRequests/sec: 48211\n", ["unread"]),
        ('{"fft": {"mean_ms": 12}}', ["unread"]),
        ('[{"name": "fft", "time": 12}]', ["unread"]),
        ('[{"name": "fft", "took": 1.5}]', ["unread"]),
        ('[{"name": "fft", "duration": 12}, {"name": "lu", "duration": 30}]', ["unread"]),
        ('{"fft": {"score": 100}, "lu": {"score": 200}}', ["unread"]),
        ('{"timings": {"fft": 12}}', ["unread"]),
        ('{"fft_ms": 120, "lu_ms": 30}', ["unread"]),
        ('{"name": "fft", "value": 100, "unit": "ms"}', ["unread"]),
        ("Threads: 4\nElapsed time: 3 s\n", ["unread"]),
        ('{"name": "soak", "duration": 30, "latency_ms": 50, "threads": 4}', []),
        ('{"stages": [{"duration": "30s", "users": 10}, {"duration": "60s", "users": 50}]}', []),
        ('{"timeout_ms": 500, "warmup_time": 3, "thresholds": {"p99": 200}}', []),
        ("duration=30s\ntime=1767225601\nlatency_ms=2.5\nmean=0.485\nbuild_time=20260131\n", []),
    ],
)
def test_results_among_settings_are_reported_as_unread(text, notice_kinds):
    assert [notice.kind for notice in settings.load(create_source(text)).notices] == notice_kinds


def test_file_that_only_starts_like_settings_is_refused():
    text = "".join(f"key{index}=1\n" for index in range(400)) + "12 34 56\n" * 400
    with pytest.raises(InputError, match="input:401: not a settings file: 400 lines"):
        settings.load(create_source(text))
