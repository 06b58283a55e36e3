"""V8 CPU profiles: a synthetic one, and a recording by Node.js."""

import json
import subprocess

import pytest

from perfdive.model import InputError
from tests.support import require_program
from tests.support.profile_readers import (
    check_byte_mutations,
    check_truncations,
    get_function_costs,
    get_line_costs,
    load_table,
)


def create_node(node_id, name, line=-1, **fields):
    url = "file:///my%20app/app.js" if line >= 0 else ""
    call_frame = {"functionName": name, "url": url, "lineNumber": line, "columnNumber": 0}
    return {"id": node_id, "callFrame": call_frame, **fields}


PROFILE = {
    "nodes": [
        create_node(1, "(root)", children=[2, 3]),
        create_node(2, "(idle)"),
        create_node(3, "main", 0, children=[4, 5]),
        create_node(4, "", 4, positionTicks=[{"line": 6, "ticks": 3}, {"line": 7, "ticks": 1}]),
        create_node(5, "", 9),
    ],
    "samples": [3, 4, 4, 2, 5, 3],
    "timeDeltas": [50, 10, -4, 44, 1000, 7],
}


def test_sample_lasts_until_the_next_and_lines_share_its_time():
    table = load_table(json.dumps(PROFILE))
    rows = zip(table.nodes["symbol"], table.values["origin"], table.values["cost"], strict=True)
    assert sorted(rows) == [
        ("(anonymous) (app.js)", "app.js:10:1", 7000),
        ("(anonymous) (app.js)", "app.js:5:1", 40_000),
        ("main (app.js)", "app.js:1:1", 10_000),
    ]
    assert get_line_costs(table) == {("/my app/app.js", 6): 30_000, ("/my app/app.js", 7): 10_000}


def test_url_loses_its_credentials_and_query():
    url = "https://user:password@example.com/app.js?token=a/b"
    table = load_table(json.dumps(PROFILE).replace("file:///my%20app/app.js", url))
    assert "main (app.js)" in table.nodes["symbol"]
    assert set(table.line_costs["file"]) == {"https://example.com/app.js"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"samples": [3]}, "1 samples, but 6 timeDeltas"),
        ({"samples": [9] * 6}, "node 9 is undefined"),
        ({"samples": [2] * 6}, "no samples"),
        ({"nodes": [*PROFILE["nodes"], create_node(6, "f", children=[6])]}, "do not form a tree"),
        ({"nodes": [*PROFILE["nodes"], create_node(None, "f")]}, "id is null"),
    ],
)
def test_malformed_profile_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        load_table(json.dumps(PROFILE | fields))


def test_truncation_and_mutation_are_reported():
    check_truncations(json.dumps(PROFILE).encode(), "cpuprofile", step=7)
    check_byte_mutations(json.dumps(PROFILE).encode(), "cpuprofile")


def test_node_recording_attributes_time_to_the_loop(tmp_path):
    (tmp_path / "app.js").write_text(
        "function spin() {\n  let x = 0;\n  for (let i = 0; i < 3e7; i++) x = (x * 31 + i) % 9973;\n"
        "  return x;\n}\nspin();\n"
    )
    command = [require_program("node"), "--cpu-prof", "--cpu-prof-name=app.cpuprofile", "app.js"]
    subprocess.run(command, cwd=tmp_path, check=True)
    table = load_table((tmp_path / "app.cpuprofile").read_bytes())
    costs, line_costs = get_function_costs(table), get_line_costs(table)
    assert costs["spin (app.js)"][0] > 0
    assert line_costs[str(tmp_path / "app.js"), 3] > 0


def test_key_order_does_not_matter():
    reversed_profile = json.loads(json.dumps(PROFILE), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    expected = get_function_costs(load_table(json.dumps(PROFILE)))
    assert get_function_costs(load_table(json.dumps(reversed_profile))) == expected
