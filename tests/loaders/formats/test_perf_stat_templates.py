"""Files that share a template must load as each does alone. All fixtures are synthetic."""

import random
import re

import pytest
from pytest import approx

from perfdive.loaders.formats import perf_stat
from perfdive.loaders.formats.perf_stat.templates import match_template
from perfdive.model import InputError
from tests.support import create_source
from tests.support.counter_formats import get_rows, get_values

TEXT = """# started on Sat Jan  9 00:17:28 2027

 Performance counter stats for './app' (4 runs):

            200.00 msec task-clock         #    0.990 CPUs utilized  ( +-  1.00% )
       600,000,000      cycles             #    3.000 GHz            ( +-  2.00% )  (50.00%)
                                           #     25.0 %  tma_retiring
             4,000      L1-dcache-loads    #   20.000 K/sec
   <not supported>      branches

           0.20200 +- 0.00100 seconds time elapsed  ( +-  0.50% )
"""
CSV = """200.00,msec,task-clock,1.00%,200000000,100.00,0.990,CPUs utilized
600000000,,cycles,2.00%,100000000,50.00,3.000,GHz
4000,,r01c2,0.00%,200000000,100.00,20.000,K/sec
"""
JSON = (
    '{"counter-value" : "200.000000", "unit" : "msec", "event" : "task-clock", "pcnt-running" : 100.00}\n'
    '{"counter-value" : "70.000000", "unit" : "", "event" : "r01c2", "pcnt-running" : 62.50}\n'
)
DECIMAL_COMMA_TEXT = TEXT.translate(str.maketrans(".,", ",."))
LAYOUTS = [TEXT, CSV, JSON, DECIMAL_COMMA_TEXT, f"checksum 17\n{TEXT.partition('\n')[2]}"]


def load_after(first_text, text):
    return perf_stat.load_batch([create_source(first_text), create_source(text)])[1]


def describe_result(result):
    if isinstance(result, InputError):
        return str(result)
    return result.runs, result.measurements.rows(), result.settings.rows(), result.notices


@pytest.mark.parametrize("text", LAYOUTS)
def test_ordinary_layouts_have_a_template(text):
    assert match_template(create_source(text))


def test_numbers_command_and_date_come_from_each_file():
    text = TEXT.replace("600,000,000", "1,200,000,000").replace("3.000", "6.000").replace("50.00", "25.00")
    dataset = load_after(TEXT, text.replace("./app", "./other 2").replace("Sat", "Sun"))
    (cycles,) = get_rows(dataset, "cycles")
    assert [cycles[name] for name in ("value", "running_fraction", "stderr", "stddev", "n")] == approx(
        [1.2e9, 0.25, 2.4e7, 4.8e7, 4]
    )
    assert dataset.settings["value"].to_list() == ["./other 2", "Sun Jan  9 00:17:28 2027"]


def test_digits_in_names_and_run_counts_are_not_shared():
    assert get_values(load_after(CSV, CSV.replace("r01c2", "r01c4")), "r01c4") == [4000]
    assert get_rows(load_after(TEXT, TEXT.replace("4 runs", "9 runs")), "cycles")[0]["stddev"] == approx(
        3.6e7
    )


def test_correction_applies_only_to_the_file_that_contradicts_its_rates():
    sources = [create_source(text) for text in (TEXT.replace("200.00", "220.00"), TEXT)]
    rows = [get_rows(dataset, "cycles")[0] for dataset in perf_stat.load_batch(sources)]
    assert [(row["statistic"], row["stderr"]) for row in rows] == [("last run", 2.4e7), ("mean", 1.2e7)]


@pytest.mark.parametrize(("output", "failure"), [("./app: Killed", "Killed"), ("./child: Killed", None)])
def test_program_output_is_checked_for_a_signal(output, failure):
    block = TEXT.partition("\n")[2]
    dataset = load_after(f"done\n{block}", f"{output}\n{block}")
    assert dataset.measurements["failure"].unique().to_list() == [failure]


@pytest.mark.parametrize("text", LAYOUTS)
def test_mutated_files_load_as_each_does_alone(text):
    generator = random.Random(1)

    def mutate_number(match):
        replacements = ["0", "100", "1,234", "1.234", "1.5E+03", "1.5E+04", str(generator.randrange(10**9))]
        return generator.choice(replacements) if generator.random() < 0.04 else match[0]

    sources = [create_source(re.sub(r"\d+", mutate_number, text)) for _ in range(80)]
    assert [describe_result(result) for result in perf_stat.load_batch(sources)] == [
        describe_result(perf_stat.load_batch([source])[0]) for source in sources
    ]


def test_blocks_of_one_file_keep_their_own_names_and_resolutions():
    rows = ["1.5E+03,,r01,1,100.00,,", "1.5E+04,,r01,1,100.00,,", "15,,r01,1,100.00,,", "16,,r02,1,100.00,,"]
    dataset = perf_stat.load(create_source("".join(f"# started on Monday\n{row}\n" for row in rows)))
    assert dataset.measurements["metric", "value", "resolution"].rows() == [
        ("r01", 1500, 100),
        ("r01", 15000, 1000),
        ("r01", 15, None),
        ("r02", 16, None),
    ]
