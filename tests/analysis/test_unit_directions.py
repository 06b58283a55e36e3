"""The direction of a cost per item and of items per time, in each format that takes arbitrary units."""

import json

import pytest

from tests.support import run_cli

COST_UNITS = ("ms/frame", "s/it", "us/call", "KB/req", "B/op", "allocs/op", "ms per frame")
RATE_UNITS = ("it/s", "frames/s", "req/min", "fps", "frames per second")


def write_table(directory, value, unit):
    (directory / "result.csv").write_text(f"benchmark,value,unit\nrender,{value},{unit}\nload,5,{unit}\n")
    return directory / "result.csv"


def write_custom_json(directory, value, unit):
    (directory / "result.json").write_text(json.dumps([{"name": "render", "value": value, "unit": unit}]))
    return directory / "result.json"


def write_asv(directory, value, unit):
    (directory / "benchmarks.json").write_text(json.dumps({"track_render": {"unit": unit}}))
    (directory / "lab").mkdir()
    result = {"commit_hash": f"{value:040}", "params": {}, "results": {"track_render": value}}
    (directory / "lab/result.json").write_text(json.dumps(result))
    return directory / "lab/result.json"


@pytest.mark.parametrize("write_result", [write_table, write_custom_json, write_asv])
@pytest.mark.parametrize("unit", COST_UNITS + RATE_UNITS)
def test_doubled_value_is_a_regression_only_in_a_cost(tmp_path, write_result, unit):
    paths = []
    for name, value in (("old", 100), ("new", 200)):
        (tmp_path / name).mkdir()
        paths.append(write_result(tmp_path / name, value, unit))
    assert run_cli("check", *paths)[0] == (unit in COST_UNITS)
