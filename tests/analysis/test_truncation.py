"""A truncated file has a lower cost, which must not count as an improvement. Inputs are synthetic."""

import pytest

from tests.support import find_row, get_report, run_cli

FOLDED = "".join(f"main;caller{n};work 1000\n" for n in range(20))
SCRIPT = "".join(
    f"app 7 {n}.250000:     250000 cycles:u: \n\t    55d0c4a01f20 work+0x40 (/opt/app)\n\n"
    for n in range(400)
)
INTERVALS = "".join(
    f"     {n}.000000000,{count},{event},1000000000,100.00,,\n"
    for n in range(1, 21)
    for count, event in (("1000.00,msec", "task-clock"), ("3000000000,", "cycles"))
)
CASES = {"folded": (FOLDED, "symbols"), "script": (SCRIPT, "symbols"), "intervals": (INTERVALS, "counters")}


@pytest.mark.parametrize("baseline", ["complete", "partial"])
@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_truncated_file_is_neither_regression_nor_improvement(tmp_path, case, exported, baseline):
    text, view = CASES[case]
    paths = [tmp_path / "complete", tmp_path / "partial"]
    paths[0].write_text(text)
    paths[1].write_text(text[: text.index("work" if view == "symbols" else ",cycles", len(text) // 2) + 2])
    if exported:
        assert run_cli("export", *paths, "-o", tmp_path / "both.csv")[0] == 0
        paths = [tmp_path / "both.csv"]
    for pane in (view, "summary"):
        rows = get_report(pane, *paths, "--baseline", baseline)["rows"]
        assert rows
        assert not {row["verdict"] for row in rows} & {"worse", "better"}
    assert any("truncated" in row["text"] for row in rows)


def test_missing_final_newline_is_not_truncation(tmp_path):
    (tmp_path / "old").write_text(FOLDED)
    (tmp_path / "new").write_text(FOLDED.replace("1000", "500").rstrip())
    rows = get_report("symbols", tmp_path / "old", tmp_path / "new")["rows"]
    assert find_row(rows, symbol="work")["verdict"] == "better"
