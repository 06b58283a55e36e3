"""A large TCWG file is parsed in blocks. The input is synthetic."""

import pytest

from perfdive import loaders
from perfdive.loaders import reading

ROWS = "".join(
    f"b{benchmark},app,900,990\n" + "".join(f"b{benchmark},[.] f{n},{n},{n + 1}\n" for n in range(30))
    for benchmark in range(3)
)


@pytest.mark.parametrize(
    ("ending", "is_read_whole"),
    [
        (b"", False),
        (b"b2,[.] crlf,1,2\r\n", False),
        (b"b2,[.] float,1.0,-1.0\n", False),
        ("b2,[.] größe,1,2\n".encode(), False),
        (b"b2,[.] \x1b[1mbold\x1b[0m,1,2\n", False),
        ("b2,[.] größe,1,2\n".encode("cp1252"), True),
        (b"b2,[.] bad,x,2\n", True),
        (b"b2,[.] truncated,1", True),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_blocks_equal_whole_file(tmp_path, monkeypatch, encoding, ending, is_read_whole):
    path = tmp_path / "results.csv"
    path.write_bytes(f"title\nbenchmark,symbol,sample_x,sample_y\n{ROWS}".encode(encoding) + ending)
    expected = loaders.load(path)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 400)
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 200)
    if not is_read_whole:
        monkeypatch.delattr(reading, "read_bytes")
    data = loaders.load(path)
    assert data.symbols.height >= 2 * 93
    assert data.symbols.equals(expected.symbols)
    assert data.notices == expected.notices


def test_columns_with_values_in_only_some_blocks_stay_aligned(tmp_path, monkeypatch):
    hashes = [(f"{n:032x}", f"{n + n % 2:032x}") for n in range(20)]
    hashes[:9] = [(None, None)] * 3 + [(None, "a" * 32)] * 3 + [("b" * 32, None)] * 3
    rows = "".join(f"b,[.] f{n},{n},{n},{x or -1},{y or -1}\n" for n, (x, y) in enumerate(hashes))
    path = tmp_path / "results.csv"
    path.write_text(f"benchmark,symbol,size_x,size_y,symbol_md5sum_x,symbol_md5sum_y\n{rows}")
    monkeypatch.setattr(reading, "BLOCK_BYTES", 60)
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 200)
    x, y = (table.values for table in loaders.load(path).symbol_tables)
    assert list(zip(x["md5"], y["md5"], strict=True)) == hashes
    assert x["size"].to_list() == list(range(20))


def test_results_after_a_megabyte_of_log_are_detected(tmp_path):
    path = tmp_path / "log"
    path.write_text("compiling another file\n" * 50_000 + "test parse ... bench:  1,200 ns/iter (+/- 30)\n")
    assert loaders.load(path).measurements["value"].to_list() == pytest.approx([1.2e-6])
