"""Collective Knowledge. Fixtures are synthetic; corpus values are those of the files themselves."""

import json
import random

import polars as pl
import pytest

from perfdive.loaders.formats import ck
from perfdive.loaders.formats.parsing.source import SourceDirectory, SourcePrefix
from perfdive.loaders.reading import read_file
from perfdive.model import InputError
from tests.support import create_source, get_corpus_path


def create_directory(path):
    return SourceDirectory(path.name, path, lambda file: read_file(file, file.name))


def load_corpus_entry(name):
    return ck.load_directory(create_directory(get_corpus_path(f"setup/ck/{name}")))


def get_values(dataset, run, metric):
    return dataset.measurements.filter(run=run, metric=metric)["value"].to_list()


def get_primary_metrics(dataset):
    return dataset.measurements.filter("primary")["metric"].unique().to_list()


def get_setting(dataset, key):
    return dataset.settings.filter(pl.col("path").list.join(".") == key).row(0, named=True)


def write_point(path, uid, flag, *sub_points, **fields):
    setup = {"choices": {"compiler_flags": {"base_opt": flag}, "repeat": len(uid)}, "choices_order": []}
    (path / f"ckp-{uid}.features.json").write_text(json.dumps({**setup, "sub_points": len(sub_points)}))
    for number, sub_point in enumerate(sub_points, 1):
        document = {"characteristics_list": sub_point, **setup, **fields}
        (path / f"ckp-{uid}.{number:04}.json").write_text(json.dumps(document))


def create_repetitions(*seconds, **fields):
    return [{"run": {"execution_time": value, **fields}} for value in seconds]


def test_point_marks_duplicates_and_formats_frequencies():
    dataset = ck.load(read_file(get_corpus_path("core/ck-point.txt"), "point"))
    assert (dataset.settings.height, dataset.measurements.height) == (336, 0)
    duplicates = dataset.settings.filter(pl.col("path").list.get(1, null_on_oob=True) == "platform.cpu")
    assert duplicates["role"].to_list() == ["repeat"] * 142
    assert get_setting(dataset, "features.platform.cpu_misc.2.CPU part")["role"] == "repeat"
    assert get_setting(dataset, "features.platform.cpu_misc.3.Hardware")["role"] == "setting"
    assert get_setting(dataset, "features.platform.cpu_misc.0.BogoMIPS")["role"] == "noise"
    assert get_setting(dataset, "choices.env.CK_LWS_Y")["role"] == "choice"
    expected = {
        "cpu.current_freq.0": "1.9 GHz",
        "cpu.all_freqs.0.20": "300 MHz",
        "gpu.current_freq": "600 MHz",
    }
    assert {
        key: get_setting(dataset, f"features.platform.{key}")["display_value"] for key in expected
    } == expected


def test_point_labels_omit_ck_options():
    dataset = load_corpus_entry("rpi3-susan-gcc4")
    assert dataset.runs == ("-O0", "-O1", "-O2", "-O3", "-Os")
    assert dataset.runs_are_variants
    assert get_values(dataset, "-O3", "execution_time") == pytest.approx([0.04322597, 0.04281918, 0.04304555])
    assert get_values(dataset, "-O3", "binary_size") == [36360]
    assert get_primary_metrics(dataset) == ["execution_time"]


def test_throughput_is_primary_when_time_is_zero():
    dataset = load_corpus_entry("sgemm-mali-subset")
    best = "LWS_X=4 LWS_Y=16 GEMM_TYPE=1"
    assert get_primary_metrics(dataset) == ["EXECUTION#Gflops/s"]
    assert get_values(dataset, best, "EXECUTION#Gflops/s") == [39.483, 39.236, 39.279, 39.456]
    assert get_values(dataset, best, "execution_time") == [None] * 4
    assert get_values(dataset, best, "EXECUTION#ns")[0] == pytest.approx(297271296 / 39.483e9, rel=1e-4)
    assert not get_values(dataset, best, "EXECUTION#s")
    assert len(get_values(dataset, "LWS_X=16 LWS_Y=4 GEMM_TYPE=1 MINDEX=10", "EXECUTION#Gflops/s")) == 12


@pytest.mark.parametrize("name", ["rpi3-susan-gcc7", "susan-mingw-oall", "filter-variation"])
def test_flat_files_hold_the_same_samples_as_the_sub_points(name):
    dataset = load_corpus_entry(name)
    for run, uid in dataset.settings.filter(pl.col("path").list.first() == "point")["run", "value"].rows():
        flat = ck.load(read_file(get_corpus_path(f"setup/ck/{name}/ckp-{uid}.flat.json"), uid))
        expected = dataset.measurements.filter(run=run)["metric", "repetition", "value"].rows()
        assert sorted(flat.measurements["metric", "repetition", "value"].rows()) == sorted(expected)


def test_sniff_accepts_only_ck_files():
    for path in get_corpus_path().rglob("*"):
        if path.is_dir():
            assert ck.sniff_directory(create_directory(path)) == (path.parent.name == "ck"), path
        elif path.name.startswith("ckp-"):
            assert ck.sniff(SourcePrefix(path.read_bytes())), path
        elif "ck" not in path.parts and path.name != "ck-point.txt":
            assert not ck.sniff(SourcePrefix(path.read_bytes())), path


def test_failed_points_have_reasons_and_sort_last(tmp_path):
    write_point(tmp_path, "a", "-O0", [{"compile": {"compilation_success": "no"}}])
    write_point(tmp_path, "b", "-O1", create_repetitions(0.1, output_check_failed="yes"))
    write_point(tmp_path, "c", "-O2", create_repetitions(0.1, return_code=139))
    write_point(tmp_path, "d", "-O3", [], pipeline_state={"fail": "yes", "fail_reason": "timeout"})
    write_point(tmp_path, "e", "-Os", create_repetitions(2.0, return_code=1, run_success="yes"))
    dataset = ck.load_directory(create_directory(tmp_path))
    assert dataset.runs[0] == "-Os"
    assert dict(dataset.measurements.filter("primary")["run", "failure"].rows()) == {
        "-O0": "did not compile",
        "-O1": "wrong output",
        "-O2": "exit status 139",
        "-O3": "timeout",
        "-Os": None,
    }


def test_points_with_the_same_choices_keep_their_uids(tmp_path):
    for uid, flag in (("aa", "-O2"), ("b", "-O2"), ("c", "-O3")):
        write_point(tmp_path, uid, flag, create_repetitions(1.0))
    assert ck.load_directory(create_directory(tmp_path)).runs == ("-O2 aa", "-O2 b", "-O3")


def test_series_gives_a_sample_for_each_element():
    dataset = ck.load(create_source(json.dumps({"characteristics_list": create_repetitions("@@1.5,2.5", 3)})))
    assert dataset.measurements["repetition", "value"].rows() == [(0, 1.5), (1, 2.5), (2, 3.0)]


def test_numeric_string_is_metric_if_name_has_unit():
    repetitions = create_repetitions(
        "1.5", return_code="0", run_time_state={"driver": "1.1", "kernel_ms": "2"}
    )
    dataset = ck.load(create_source(json.dumps({"characteristics_list": repetitions})))
    expected = [("execution_time", 1.5, None), ("kernel_ms", 0.002, None)]
    assert dataset.measurements["metric", "value", "failure"].rows() == expected


def test_missing_or_truncated_sub_point_gives_warning(tmp_path):
    write_point(tmp_path, "a", "-O2", create_repetitions(1.0), create_repetitions(2.0))
    write_point(tmp_path, "b", "-O3", create_repetitions(3.0), create_repetitions(4.0))
    (tmp_path / "ckp-a.0002.json").unlink()
    (tmp_path / "ckp-b.0001.json").write_text('{"characteristics_list": [{"run": {"execution_time": 3')
    dataset = ck.load_directory(create_directory(tmp_path))
    assert dataset.measurements["run", "value"].rows() == [("-O2", 1.0), ("-O3", 4.0)]
    assert [notice.kind for notice in dataset.notices] == ["damaged", "damaged"]


def test_flat_json_fallback_ignores_stored_minimum(tmp_path):
    write_point(tmp_path, "a", "-O2")
    key = "##characteristics#run#execution_time"
    (tmp_path / "ckp-a.flat.json").write_text(json.dumps({f"{key}#all": [3, 1, 2], f"{key}#min": 3}))
    assert ck.load_directory(create_directory(tmp_path)).measurements["value"].to_list() == [3, 1, 2]


def test_mutated_input_loads_or_raises_input_error():
    generator = random.Random(6)
    replacements = [None, [], {}, "", "@@x", 1e999, 10**400, True, [[1]], {"all": 1}, "no"]

    def mutate_node(node):
        if generator.random() < 0.1:
            return generator.choice(replacements)
        if isinstance(node, dict):
            return {key: mutate_node(value) for key, value in node.items()}
        return [mutate_node(value) for value in node] if isinstance(node, list) else node

    state = {"run_time_state": {"K#ns": 5, "K#GB/s": 2.0}, "return_code": 0}
    nested = {"characteristics_list": create_repetitions(1, 2, **state), "choices": {"cpu_freq": 1700000}}
    flat = {"##characteristics#run#execution_time#all": [1, 2], "##choices#a@0#all": ["x"]}
    loaded_count = 0
    for _ in range(80):
        text = json.dumps(mutate_node(generator.choice([nested, flat])))
        try:
            loaded_count += bool(
                ck.load(create_source(text[: generator.choice([None, None, generator.randrange(200)])]))
            )
        except InputError as error:
            assert str(error).startswith("input")
    assert loaded_count > 10


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"run_success": "timeout"}, "the run failed"),
        ({"run_success_bool": False}, "the run failed"),
        ({"run_success": "yes", "return_code": 139}, "exit status 139"),
        ({"run_success": "yes", "return_code": -11}, "exit status -11"),
        ({"run_success": "yes", "run_success_bool": True, "return_code": 0}, None),
    ],
)
def test_signal_or_unknown_status_is_failure(fields, expected):
    dataset = ck.load(create_source(json.dumps({"characteristics_list": create_repetitions(1.0, **fields)})))
    assert dataset.measurements["failure"].to_list() == [expected]


@pytest.mark.parametrize("metric", ["execution_time", "kernel_s"])
def test_nonpositive_primary_time_is_null(metric):
    repetitions = [{"run": {metric: seconds}} for seconds in (2.0, 0, -1)]
    dataset = ck.load(create_source(json.dumps({"characteristics_list": repetitions})))
    assert dataset.measurements.filter("primary")["value"].to_list() == [2.0, None, None]


def test_samples_that_only_flat_json_has_are_loaded(tmp_path):
    write_point(tmp_path, "a", "-O2", create_repetitions(1.0))
    key = "##characteristics#run#execution_time"
    (tmp_path / "ckp-a.flat.json").write_text(json.dumps({f"{key}#all": [1, 5, 6], f"{key}#repeats": 3}))
    assert ck.load_directory(create_directory(tmp_path)).measurements["value"].to_list() == [1, 5, 6]


def test_sub_points_with_different_choices_are_separate_runs(tmp_path):
    write_point(
        tmp_path, "a", "-O2", create_repetitions(1.0), create_repetitions(2.0), create_repetitions(3.0)
    )
    path = tmp_path / "ckp-a.0002.json"
    path.write_text(path.read_text().replace("-O2", "-O3"))
    dataset = ck.load_directory(create_directory(tmp_path))
    assert dataset.measurements["run", "value"].rows() == [("-O2", 1.0), ("-O2", 3.0), ("-O3", 2.0)]
