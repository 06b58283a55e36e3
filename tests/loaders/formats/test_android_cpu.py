"""Fixtures are synthetic. The corpus's values are those of Perfetto's trace processor."""

import json
import re

import pytest

from perfdive.loaders.formats import android_cpu, perfetto_metrics
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, find_row, get_corpus_path
from tests.support.cpu_traces import (
    MS,
    build_metric,
    build_process_metric,
    count_loadable_mutations,
    format_text_proto,
    get_records,
    get_runtimes,
)

MESSAGE = build_metric(
    [
        ("app", [("main", {0: 3 * MS, 4: 1 * MS}), ("render {x}: #1", {4: 2 * MS}), ("asleep", {})]),
        ("daemon", [("daemon", {1: 5 * MS})]),
    ],
    seconds=2,
)
TEXT = format_text_proto(MESSAGE)


def load_metrics(text):
    assert android_cpu.sniff(SourcePrefix(create_source(text).data))
    return android_cpu.load(create_source(text))


def load_corpus_metrics(name):
    return android_cpu.load(read_file(get_corpus_path(name), name))


def get_settings(dataset):
    return {".".join(path): value for path, value in dataset.settings.select("path", "value").iter_rows()}


def test_each_level_keeps_its_stored_values():
    rows = get_records(load_metrics(TEXT))
    app = find_row(rows, level="process", process="app")
    assert (app["pid"], app["runtime_ns"], app["mcycles"], app["avg_freq_khz"]) == (100, 6 * MS, 9, 1_500_000)
    assert app["utilisation"] == pytest.approx(0.003)
    assert find_row(rows, level="core", thread="main", core=4)["runtime_ns"] == MS
    assert find_row(rows, thread="asleep")["mcycles"] is None


def to_camel_case(text):
    quoted = re.sub(r'(_ns|_khz|mcycles)": (\d+)', r'\1": "\2"', text)
    return re.sub(r"_([a-z])", lambda result: result[1].upper(), quoted)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MESSAGE, indent=2),
        to_camel_case(json.dumps(MESSAGE)),
        json.dumps({**MESSAGE, "__annotations": {"android_cpu": {"unit": "ms"}}}),
        re.sub(r'(_khz|id)": (\d+)', r'\1": \2.0', json.dumps(MESSAGE)),
        re.sub(r"\n *", " ", TEXT),
        TEXT.replace("  ", "\xa0\xa0"),
        re.sub(r"(?m)^ +", "", TEXT).replace(" {\n", "\n{\n").replace("runtime_ns: ", "runtime_ns :\n"),
        TEXT.replace(" {\n", ": {  # a comment }\n").replace("000\n", "000,\n"),
        f"metrics {{\n{TEXT}}}\n",
        f"$ trace_processor_shell --run-metrics android_cpu it's.pftrace\n[1.2] Loaded: 3 MB\n{TEXT}$ ",
        format_text_proto(dict(reversed(MESSAGE.items()))),
    ],
)
def test_all_encodings_give_equal_rows(text):
    dataset = load_metrics(text)
    assert get_records(dataset) == get_records(load_metrics(TEXT))
    assert get_settings(dataset) == {"trace_metadata.trace_duration_ns": "2000000000"}
    assert not dataset.notices


def test_2019_schema_totals_are_summed_from_cores():
    cores = "".join(
        f"cpu {{ id: {n} duration_ns: {ns} avg_freq_khz: {khz} }}"
        for n, ns, khz in [(0, 30, 1000), (1, 10, 5000)]
    )
    dataset = load_metrics(f'android_cpu {{ process_info {{ name: "a" threads {{ name: "t" {cores} }} }} }}')
    process = find_row(get_records(dataset), level="process")
    assert (process["runtime_ns"], process["avg_freq_khz"], process["mcycles"]) == (40, 2000, None)
    assert get_runtimes(dataset, "core", group_by="core") == {0: 30, 1: 10}


def test_escaped_and_truncated_utf8_names_are_decoded():
    text = (
        format_text_proto(build_process_metric(a=1, b=1))
        .replace('"a"', r'"caf\303\251 \"x\" \\"')
        .replace('"b"', r'"cut\346\227"')
    )
    assert list(get_runtimes(load_metrics(text), "process")) == ['café "x" \\', "cut\ufffd"]
    assert list(
        get_runtimes(load_metrics(json.dumps(build_process_metric(**{'a\\101 "é"': 1}))), "process")
    ) == ['a\\101 "é"']


def test_truncated_file_keeps_complete_processes():
    truncated = TEXT[: TEXT.index("runtime_ns: 5000000") + len("runtime_ns: 50")]
    dataset = load_metrics(truncated)
    assert get_runtimes(dataset, "process") == {"app": 6 * MS}
    assert [(notice.kind, notice.line) for notice in dataset.notices] == [
        ("damaged", truncated.count("\n") + 1)
    ]


def test_truncated_duration_is_ignored():
    dataset = load_metrics(TEXT[: TEXT.rindex("0000")])
    assert get_records(dataset)[0]["utilisation"] is None
    assert "truncated" in dataset.notices[0].text


@pytest.mark.parametrize("field", ["runtime_ns: 12x", "runtime_ns: -4", "...", "runtime_ns"])
def test_invalid_number_is_reported_with_line(field):
    line = TEXT[: TEXT.index("runtime_ns: 3000000")].count("\n") + 1
    (notice,) = load_metrics(TEXT.replace("runtime_ns: 3000000", field, 1)).notices
    assert (notice.kind, notice.line) == ("damaged", line)


def test_missing_brace_raises_error():
    with pytest.raises(InputError, match="unexpected parent"):
        load_metrics(TEXT.replace("    }\n    threads {", "    threads {", 1))


def test_empty_metric_raises_error_with_cause():
    with pytest.raises(InputError, match=r"android_cpu is empty.*sched_switch"):
        load_metrics("android_cpu {\n}")


def test_appended_blocks_are_repetitions():
    dataset = load_metrics("".join(format_text_proto(build_process_metric(a=ms)) for ms in (1, 2, 9)))
    assert get_runtimes(dataset, "process") == {"a": 2 * MS}


def test_device_and_lost_data_are_reported():
    fingerprint = "acme/rocket_eu/rocket:14/AB1.2/345:userdebug/dev-keys"
    dataset = load_metrics(
        format_text_proto(
            {
                **build_process_metric(a=1),
                "trace_metadata": {"android_build_fingerprint": fingerprint, "data_loss_count": 2},
            }
        )
    )
    assert get_settings(dataset)["device.model"] == "acme rocket"
    assert get_settings(dataset)["device.android"] == "14"
    assert "lost data" in dataset.notices[0].text


def test_other_metrics_are_settings_keyed_by_item_name():
    processes = [{"process_name": "a", "rss": {"max": 1.5}}, {"process_name": "b", "flags": ["X", "Y"]}]
    message = {"android_mem": {"process_metrics": processes}}
    for text in (format_text_proto(message), json.dumps(message)):
        prefix = SourcePrefix(text.encode())
        assert perfetto_metrics.sniff(prefix) and not android_cpu.sniff(prefix)
        result = get_settings(perfetto_metrics.load(create_source(text)))
        assert result["android_mem.process_metrics.a.rss.max"] == "1.5"
        assert result["android_mem.process_metrics.b.flags.1"] == "Y"


@pytest.mark.parametrize("text", ["android {\n  compileSdk 34\n}\n", '{"android_sdk": 34}', "server {\n}\n"])
def test_other_brace_formats_are_not_detected(text):
    assert not perfetto_metrics.sniff(SourcePrefix(text.encode()))


def test_nesting_is_limited():
    with pytest.raises(InputError, match="nested"):
        load_metrics("android_cpu {" + "a {" * 5000 + "}" * 5001)


@pytest.mark.parametrize("text", [TEXT, json.dumps(MESSAGE)], ids=["text", "json"])
def test_corrupt_input_loads_or_raises_input_error(text):
    assert count_loadable_mutations(android_cpu.load, text) > 0


def test_corpus_text_and_json_give_equal_rows():
    rows = get_records(load_corpus_metrics("cpu/android-cpu-text/galaxy-j5.textproto"))
    assert rows == get_records(load_corpus_metrics("cpu/android-cpu-json/galaxy-j5.json"))
    threads = [row["runtime_ns"] for row in rows if row["level"] == "thread"]
    assert (len(threads), threads.count(0), sum(threads)) == (229, 29, 4_067_221_540)


def test_pasted_file_matches_original():
    pasted, clean = (
        load_corpus_metrics("core/android-cpu.txt"),
        load_corpus_metrics("cpu/android-cpu-text/upstream-2020.textproto"),
    )
    assert get_records(pasted) == get_records(clean)
    assert get_runtimes(pasted, "core_type", group_by="core_type", is_inverted=True) == {
        "little": 9 * MS,
        "big": 7 * MS,
    }
