"""The TCWG format, on synthetic files and on the real comparison."""

import random

import pytest

from perfdive import loaders
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.analysis.symbols.domain import collect_findings, compare_totals
from perfdive.loaders.formats import tcwg
from perfdive.loaders.formats.parsing.source import SourcePrefix
from perfdive.loaders.paste import strip_paste_artifacts
from perfdive.loaders.reading import read_bytes, read_file
from perfdive.model import SYMBOL_NODES, InputError
from tests.support import create_source, get_corpus_path
from tests.support.symbol_tables import COMPARISON, HEADER, NEW, OLD


def load_tcwg(text):
    return tcwg.load(create_source(text))


def list_contents(dataset):
    return [
        (symbol_table.run, symbol_table.nodes.rows(), symbol_table.values.to_dicts())
        for symbol_table in dataset.symbol_tables
    ]


def test_symbols_belong_to_the_binary_above_them():
    x, y = load_tcwg(COMPARISON).symbol_tables
    assert x.nodes is y.nodes
    assert x.nodes.columns == SYMBOL_NODES.names()
    assert x.nodes.rows()[2:6] == [
        ("binary", "2.slower", "libm.so.6", None, None),
        ("symbol", "2.slower", "libm.so.6", "exp", None),
        ("binary", "2.slower", "slower_base", None, None),
        ("symbol", "2.slower", "slower_base", "_Z4blurPfi", None),
    ]
    columns = ("cost", "size", "vector_loops", "md5")
    assert [symbol_table.values.select(columns).row(5) for symbol_table in (x, y)] == [
        (3000, 400, 3, OLD),
        (4800, 1900, 0, NEW),
    ]
    assert x.values.select(*columns, "kind").row(8) == (None, None, None, None, "kernel")


def test_symbol_never_belongs_to_another_benchmarks_binary():
    (symbol_table,) = load_tcwg("benchmark,symbol,sample\na,app,9\nb,[.] f,5\na,[.] g,4\n").symbol_tables
    assert symbol_table.nodes["binary"].to_list() == ["app", "", "app"]


def test_single_run_has_no_suffixes():
    dataset = load_tcwg(
        'benchmark,symbol,sample,size\nb,app,10,-1\nb,"[.] f(int, ""x"")",7,64\nMean,Mean,1,1\n'
    )
    (symbol_table,) = dataset.symbol_tables
    assert (symbol_table.run, symbol_table.unit) == ("", "samples")
    assert symbol_table.nodes["symbol"].to_list() == [None, 'f(int, "x")']
    assert symbol_table.values["size"].to_list() == [None, 64]
    assert [notice.kind for notice in dataset.notices] == ["skipped"]


def test_sizes_without_samples_have_no_event():
    assert [
        symbol_table.event
        for symbol_table in load_tcwg("benchmark,symbol,size_x,size_y\nb,app,1,2\n").symbol_tables
    ] == [
        None,
        None,
    ]


def test_failure_codes_become_statuses():
    rows = "a,a,999999999,999999999,-1\nb,b,888888888,5,-1\nc,c,7,5,success\n"
    values = load_tcwg(f"benchmark,symbol,sample,size,status\n{rows}").symbol_tables[0].values
    assert values.select("cost", "status").rows() == [
        (None, "failed-to-build"),
        (None, "failed-to-run"),
        (7, None),
    ]


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", ";").replace("11000", "11.000").replace("4800", "4800,0"),
        lambda text: text.replace("11000", '"11,000"').replace("4800", "4800.0"),
        lambda text: text.replace(",-1", ","),
        lambda text: text.replace(",-1", ",NaN"),
        lambda text: text.replace(",-1", ",−1"),
        lambda text: text.replace(HEADER, HEADER.upper()),
        lambda text: f'Nightly "benchmark" results,,\n\n{text}',
        lambda text: text.replace("\n2.slower,lib", "\n\n,,,,\n2.slower,lib") + "\n\n",
        lambda text: text.replace("\n3.broken,[unk", f"\n{HEADER}\n3.broken,[unk"),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.rstrip("\n"),
    ],
)
def test_resaved_files_give_the_same_result(transform):
    transformed = load_tcwg(transform(COMPARISON))
    assert list_contents(transformed) == list_contents(load_tcwg(COMPARISON))
    assert not transformed.notices


def test_every_truncation_within_a_row_is_reported():
    start = COMPARISON.index("3.broken,[k]")
    for end in range(start, len(COMPARISON) - 1):
        if "\n" not in COMPARISON[end - 1 : end + 1]:
            dataset = load_tcwg(COMPARISON[:end])
            line = COMPARISON.count("\n", 0, end) + 1
            assert [(notice.kind, notice.line) for notice in dataset.notices] == [("damaged", line)], (
                COMPARISON[:end][-20:]
            )
            assert dataset.symbol_tables[0].nodes.height == line - 2


def test_last_number_without_newline_has_notice():
    assert [notice.kind for notice in load_tcwg("benchmark,symbol,sample\nb,app,12").notices] == ["assumed"]


@pytest.mark.parametrize(
    ("original", "replacement", "cause"),
    [
        ("9000,11000", "9000,1l000", 'cannot read "1l000" as sample_y'),
        ("9000,11000", "9000", "12 cells where the header has 13"),
        ("9000,11000", "9000,11,000", "14 cells where the header has 13"),
        ("9000,11000", "9000,inf", 'cannot read "inf" as sample_y'),
        ("9000,11000", "9000,-11000", 'cannot read "-11000" as sample_y'),
    ],
)
def test_malformed_row_loses_its_values_but_keeps_its_symbols(original, replacement, cause):
    dataset = load_tcwg(COMPARISON.replace(original, replacement))
    assert [(notice.kind, notice.line, notice.text) for notice in dataset.notices] == [("damaged", 6, cause)]
    x = dataset.symbol_tables[0]
    assert x.values["cost"][4:6].to_list() == [None, 3000]
    assert x.nodes["binary"][5] == "slower_base"


def test_duplicated_content_is_counted_once():
    dataset = load_tcwg(COMPARISON + COMPARISON)
    assert list_contents(dataset) == list_contents(load_tcwg(COMPARISON))
    assert [notice.kind for notice in dataset.notices] == ["damaged"]


@pytest.mark.parametrize(
    "text", [HEADER, HEADER + "\n", HEADER + "\n1.a,ap", "benchmark,symbol,sample_x\na,b,1\n"]
)
def test_file_without_valid_rows_is_an_error(text):
    with pytest.raises(InputError):
        load_tcwg(text)


def test_mutated_input_gives_findings_or_input_error():
    rng = random.Random(4)
    for _ in range(80):
        text = bytearray(COMPARISON.encode())
        for _ in range(rng.randint(1, 4)):
            index = rng.randrange(len(text))
            text[index : index + rng.choice([0, 1, 1, 9, 90])] = rng.choice(
                [b"", b",", b'"', b"\n", b"-", b"0", b"\xff", b"e99"]
            )
        try:
            dataset = tcwg.load(read_bytes(bytes(text), "input"))
        except InputError:
            continue
        assert all(
            symbol_table.nodes.height == symbol_table.values.height for symbol_table in dataset.symbol_tables
        )
        assert all(finding.text for finding in collect_findings(Session(dataset), ComparisonOptions()))
        compare_totals(Session(dataset), ComparisonOptions())


def test_table_with_binary_column_is_not_detected():
    assert not tcwg.sniff(SourcePrefix(b"level,benchmark,binary,symbol,run,size\nsymbol,b,app,f,new,8\n"))


def test_only_the_tcwg_file_of_the_corpus_is_detected():
    files = [path for path in get_corpus_path().rglob("*") if path.is_file() and path.stat().st_size]
    assert [
        path.name for path in files if tcwg.sniff(SourcePrefix(strip_paste_artifacts(path.read_bytes())))
    ] == ["tcwg-comparison.txt"]


def test_recomputed_ratios_match_linaro_output():
    real = read_file(get_corpus_path("core/tcwg-comparison.txt"), "real")
    x, y = (symbol_table.values["cost"] for symbol_table in tcwg.load(real).symbol_tables)
    printed = [line.split(",")[2] for line in real.text.strip().split("\n")[1:]]
    assert ["n/a" if ratio is None else str(round(ratio)) for ratio in y / x * 100] == printed


def test_aggregate_rows_are_skipped_at_any_position():
    dataset = load_tcwg("benchmark,symbol,sample\na,app,9\nMean,Mean,9\nb,app,5\nTotal,Total,14\n")
    assert dataset.symbol_tables[0].nodes["benchmark"].to_list() == ["a", "b"]


def test_short_last_number_without_a_newline_is_ambiguous():
    dataset = load_tcwg("benchmark,symbol,sample_x,sample_y\nb,app,9000,99")
    assert [notice.kind for notice in dataset.notices] == ["ambiguous"]


def test_paste_with_a_gutter_and_trailing_spaces_gives_the_same_result():
    gutter = "".join(f"{number}\n" for number in range(1, 31))
    paste = f"{gutter}|\n{COMPARISON}|\n".replace("\n", " \n")
    dataset = tcwg.load(read_bytes(paste.encode(), "input"))
    assert list_contents(dataset) == list_contents(load_tcwg(COMPARISON))
    assert not dataset.notices


def test_secret_in_benchmark_name_is_masked(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("benchmark,symbol,sample\nfetch --token=hunter2hunter2,app,10\n")
    assert loaders.load(path).symbols["benchmark"].to_list() == ["fetch --token=<secret 1>"]
