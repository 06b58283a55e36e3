"""Decompression, decoding and paste wrappers. Inputs outside the corpus are synthetic."""

import gzip
import lzma
import subprocess

import pytest

from perfdive.loaders.reading import read_bytes
from perfdive.model import InputError
from tests.support import get_corpus_path, get_report, require_program

CLEAN = "name,größe,µs\nalpha | beta,1,2\n" + "".join(f"row{n},{n},3\n" for n in range(12))
LINES = CLEAN.splitlines()
GUTTER = "".join(f"{number}\n" for number in range(1, len(LINES) + 1))

WRAPPED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "latin-1": CLEAN.encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "colour": "".join(f"\x1b[1;32m{line}\x1b(B\x1b[m\n" for line in LINES).encode(),
    "fence": f"```csv\n{CLEAN}```\n".encode(),
    "fence in prose": f"From the board, after 3 tries:\n\n```\n{CLEAN}```\n\nAny idea why?\n".encode(),
    "ci log": "".join(f"2025-01-02T03:04:05.1234567Z {line}\n" for line in LINES).encode(),
    "quoted": "".join(f"> {line}\n" for line in ["```", *LINES, "```"]).encode(),
    "gutter above": f"{GUTTER}|\n{CLEAN}|".encode(),
    "gutter above, no bars": f"{GUTTER}{CLEAN}".encode(),
    "cat -n": "".join(f"{n:6}\t{line}\n" for n, line in enumerate(LINES, 1)).encode(),
    "pipes": "".join(f"| {line} | |\n" for line in LINES).encode(),
    "numbered pipes": "".join(f"| {n} | {line} |\n" for n, line in enumerate(LINES, 1)).encode(),
}


@pytest.mark.parametrize("wrapper", WRAPPED)
def test_wrapped_or_encoded_text_equals_the_original(wrapper):
    assert read_bytes(WRAPPED[wrapper], "input").text.strip() == CLEAN.strip()


@pytest.mark.parametrize(
    "surrounding_text", ["| run | time |\n| a | 1 |\n", "Higher is better\n", "   12  cycles\n"]
)
def test_results_outside_a_code_fence_are_kept(surrounding_text):
    assert surrounding_text in read_bytes(f"{surrounding_text}```\n{CLEAN}```\n".encode(), "input").text


@pytest.mark.parametrize("row_template", ["| {line} |\n", "| {number} | {line} |\n"])
def test_table_borders_are_removed_from_text_containing_pipes(row_template):
    lines = ["Report", " 1  main", " 2  |__worker", " 3  |__other"]
    wrapped = "".join(row_template.format(number=number, line=line) for number, line in enumerate(lines, 1))
    assert read_bytes(wrapped.encode(), "input").text.splitlines() == lines


@pytest.mark.parametrize(
    "wrapper", ["gutter above", "gutter above, no bars", "pipes", "numbered pipes", "cat -n"]
)
@pytest.mark.parametrize("blanks", [b" ", b"   ", b"\t"])
def test_wrapper_with_trailing_blanks_is_removed(wrapper, blanks):
    text = read_bytes(WRAPPED[wrapper].replace(b"\n", blanks + b"\n"), "input").text
    assert [line.rstrip() for line in text.strip().splitlines()] == LINES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("first_file", [CLEAN, CLEAN.rstrip()], ids=["newline", "no newline"])
def test_byte_order_marks_of_concatenated_files_are_removed(encoding, first_file):
    assert read_bytes(first_file.encode(encoding) + CLEAN.encode(encoding), "input").text == CLEAN * 2


def test_zstd_is_decompressed():
    compressed = subprocess.run(
        [require_program("zstd"), "-c"], input=CLEAN.encode(), capture_output=True, check=True
    )
    assert read_bytes(compressed.stdout, "input").text == CLEAN


def test_line_numbers_are_preserved():
    assert read_bytes(WRAPPED["gutter above"], "input").text.split("\n").index(LINES[0]) == len(LINES) + 1


@pytest.mark.parametrize(
    "text",
    [
        "| a | b |\n|---|---|\n| x | 1 |\n",
        "| key | |\n| other | 4 |\n| third | 5 |\n",
        "| 1 | 2.5 |\n| 2 | 1.4 |\n| 4 | 0.9 |\n",
        "1\t20\n2\t11\n4\t6\n",
    ],
)
def test_real_tables_are_unchanged(text):
    assert read_bytes(text.encode(), "input").text == text


@pytest.mark.parametrize(
    ("raw_bytes", "cause"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be decompressed"),
    ],
)
def test_empty_or_corrupt_input_reports_the_cause(raw_bytes, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(raw_bytes, "input")


def test_decompression_bomb_is_refused():
    member = lzma.compress(b"0" * (8 << 20))
    with pytest.raises(InputError, match="expands past the limit"):
        read_bytes(member * 1000, "input")


def test_line_over_length_limit_is_refused(monkeypatch):
    monkeypatch.setattr("perfdive.loaders.reading.MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="input:3: a line is longer"):
        read_bytes(b"a\nb\n" + b"c" * 300 + b"\n", "input")


def test_corpus_pastes_match_originals(tmp_path):
    pasted = get_corpus_path("core/tcwg-comparison.txt")
    (tmp_path / "clean").write_text("\n".join(pasted.read_text().splitlines()[38:-1]) + "\n")
    assert get_report("symbols", pasted)["rows"] == get_report("symbols", tmp_path / "clean")["rows"]
    original = get_corpus_path("cpu/android-cpu-text/upstream-2020.textproto")
    assert get_report("cpu", f"a={get_corpus_path('core/android-cpu.txt')}") == get_report(
        "cpu", f"a={original}"
    )
