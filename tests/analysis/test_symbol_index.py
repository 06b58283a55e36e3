"""Pairing of symbols and binaries across sources. The inputs are synthetic."""

import subprocess

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdive.analysis.session import Session
from perfdive.analysis.symbols.index import get_symbol_index
from perfdive.analysis.symbols.names import abbreviate_symbol, demangle_name, normalize_names
from tests.support import require_program
from tests.support.symbol_tables import (
    create_binary,
    create_dataset,
    create_profile,
    create_symbol_table,
    get_fields_by_name,
    get_nodes,
)


def test_missing_parents_are_added():
    old, new = (
        create_profile("old", {"f": 1, "libc.so.6`g": 2}),
        create_profile("new", {"libc.so.6`g": 3, "h": 4, "f": 5}),
    )
    index = get_symbol_index(Session(create_dataset(old, new)))
    assert index.nodes.height == 6
    for profile in (old, new):
        assert index.nodes[index.ids[profile]].select(profile.nodes.columns).equals(profile.nodes)
    g = index.find_node("", "libc.so.6", "g")
    assert index.links["parent"][g] == index.find_node("", "libc.so.6")
    assert (index.find_rows(old, g), index.find_rows(new, g)) == ([1], [0])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f.constprop.0", "f.constprop.1"),
        ("f", "f.isra.0"),
        ("f.part.0", "f.lto_priv.3"),
        ("f.constprop.0.cold", "f.cold"),
        ("f", "f.cold"),
        ("f.llvm.123", "f.llvm.456"),
        ("_Z4waveid.constprop.0", "_Z4waveid"),
        ("_ZN4demo3mix17h0123456789abcdefE", "_ZN4demo3mix17hfedcba9876543210E"),
        ("demo::mix::h0123456789abcdef", "demo::mix"),
        ("_RNvCs1234_4demo3mix", "_RNvCs5678_4demo3mix"),
        ("ring::grow::h3fa1c07be29d5a10.48", "ring::grow::h9b27e6d0c41f8873.113"),
        ("_ZN4ring4grow17h3fa1c07be29d5a10E.48", "_ZN4ring4grow17h9b27e6d0c41f8873E.llvm.113"),
        ("_RNvCs1234_4demo3mix.7.llvm.1", "_RNvCs5678_4demo3mix.9"),
        ("helper.12", "helper.34"),
        ("wave", "wave(int, double) [clone .constprop.0]"),
        ("_Z4waveid", "wave(int, double)"),
        ("_Z3fooILm3EEvv", "foo<3ul>"),
        ("_Z3maxIiET_S0_S0_", "int max<int>(int, int)"),
        ("_ZNK1AclEi", "A::operator()"),
        ("_ZN12_GLOBAL__N_13fooEv", "(anonymous namespace)::foo"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
    ],
)
def test_equivalent_names_are_paired(before, after):
    profiles = create_dataset(create_profile("old", {before: 1}), create_profile("new", {after: 2}))
    assert get_fields_by_name(profiles, "base_cost", "cost") == {after: (1, 2)}
    joined = create_dataset(create_binary("run", [(before, 16, "h")]), create_profile("run", {after: 2}))
    assert get_fields_by_name(joined, "size", "cost") == {before: (16, 2)}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f(int)", "f(long)"),
        ("_Z1fi", "_Z1fl"),
        ("f<int>", "f<long>"),
        ("strcmp", "strcmp@plt"),
        ("main._omp_fn.0", "main._omp_fn.1"),
        ("main (a.py:1)", "main (b.py:1)"),
        ("Object", "Object.clone"),
        ("main.run.func1.1", "main.run.func1.2"),
        ("0x00000000c0001000", "0x00000000c0002000"),
        ("libz.so+0x00012340", "libz.so+0x00056780"),
        ("<module> (/a/json/__init__.py)", "<module> (/a/re/__init__.py)"),
        ("A$$Lambda$1.0x0000000800c0a1f8.apply", "B$$Lambda$1.0x0000000800c0a1f8.apply"),
    ],
)
def test_different_functions_are_not_paired(before, after):
    assert (
        len(get_nodes(create_dataset(create_profile("old", {before: 1}), create_profile("new", {after: 2}))))
        == 2
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a/Router$$Lambda$31.0x0000000800c0a1f8.apply", "a/Router$$Lambda$31.0x0000000800c14e20.apply"),
        ("a.Router$$Lambda$31/1831932724.apply", "a.Router$$Lambda$32/142666848.apply"),
        ("Router$$Lambda/0x00007f3c4c001000.run_[j]", "Router$$Lambda/0x000071aa0c000a08.run_[j]"),
        ("LambdaForm$MH.0x0000000800c00400.invoke", "LambdaForm$MH.0x0000000800c08800.invoke"),
        ("jdk/proxy2/$Proxy12.get", "jdk/proxy2/$Proxy14.get"),
        ("thread (0x7F3C4C001740)", "thread (0x7A10AB002740)"),
        ("tid:21949", "tid:22007"),
        ("parse (/srv/app.js:12:5)", "parse (/srv/app.js:14:5)"),
        ("JS:*parse /old/app.js:12:5", "JS:*parse /new/app.js:14:5"),
        ("app.py:3(parse)", "app.py:5(parse)"),
        ("parse (/old/app.py)", "parse (/new/app.py)"),
        ("<module> (/old/json/__init__.py)", "<module> (/new/json/__init__.py)"),
    ],
)
def test_addresses_ids_and_source_positions_are_ignored(before, after):
    data = create_dataset(create_profile("old", {before: 1}), create_profile("new", {after: 2}))
    assert get_fields_by_name(data, "base_cost", "cost") == {after: (1, 2)}


def test_ambiguous_candidates_are_not_paired():
    old = create_profile("old", {"(anonymous) (a.js:1:1)": 1, "(anonymous) (a.js:5:1)": 2})
    new = create_profile("new", {"(anonymous) (a.js:2:1)": 3, "(anonymous) (a.js:6:1)": 4})
    assert len(get_nodes(create_dataset(old, new))) == 4


def test_lambdas_are_paired_across_repetitions_but_clones_are_not():
    profiles = [
        create_profile(
            run,
            {f"A$$Lambda${serial}.0x0000000{len(run)}00c0a1f{index}.run": 10 * serial for serial in (1, 2)}
            | {f"f.part.{index}": 4},
            repetition=index,
        )
        for run in ("base", "new")
        for index in range(2)
    ]
    costs = sorted((node["base_cost"], node["cost"]) for node in get_nodes(create_dataset(*profiles)))
    assert costs == [(2, 2), (2, 2), (10, 10), (20, 20)]


def test_static_functions_are_paired_by_origin_across_repetitions():
    repetitions = [[("a.c", 10), ("b.c", 90)], [("b.c", 90), ("a.c", 10)], [("b.c", 90)]]
    profiles = [
        create_symbol_table(
            "run",
            [{"symbol": "init", "origin": origin, "cost": cost} for origin, cost in rows],
            event="cycles",
            repetition=index,
        )
        for index, rows in enumerate(repetitions)
    ]
    assert sorted(node["cost"] for node in get_nodes(create_dataset(*profiles))) == [10, 90]


def test_clone_is_paired_separately_from_its_function():
    old = create_binary("old", [("f", 10, "a"), ("f.part.0", 20, "b"), ("f.cold", 5, "c")])
    new = create_binary("new", [("f", 10, "a"), ("f.isra.0", 24, "x"), ("f.cold", 5, "c"), ("g", 1, "g")])
    data = create_dataset(
        old, create_profile("old", {"f.part.0": 7}), new, create_profile("new", {"f.isra.0": 9})
    )
    assert get_fields_by_name(data, "base_size", "base_cost", "cost", "code") == {
        "f": (10, None, None, "same"),
        "f.isra.0": (20, 7, 9, "changed"),
        "f.cold": (5, None, None, "same"),
        "g": (None, None, None, "new"),
    }


def test_static_functions_are_paired_by_origin():
    old = create_binary("old", [("init", 10, "a", "a.c"), ("init", 20, "b", "b.c")])
    new = create_binary("new", [("init", 24, "x", "b.c"), ("init", 10, "a", "a.c"), ("init", 10, "a", "c.c")])
    data = create_dataset(old, create_profile("old", {"init": 7}), new, create_profile("new", {"init": 9}))
    assert [(n["base_size"], n["size"], n["base_cost"], n["cost"], n["code"]) for n in get_nodes(data)] == [
        (20, 24, None, None, "changed"),
        (10, 10, None, None, "same"),
        (None, 10, None, None, "new"),
        (None, None, 7, 9, None),
    ]
    index, ids = get_symbol_index(Session(data)), [node["id"] for node in get_nodes(data)]
    assert [index.get_path(node)[-1] for node in ids] == ["init", "init #2", "init #3", "init #4"]
    assert [index.find_node(*index.get_path(node)) for node in ids] == ids


def test_rust_generic_instances_are_paired_by_hash():
    def create_run(run, instances):
        return create_binary(
            run, [(f"_ZN4core4drop17h{run[0] * 15}{n}E", *pair) for n, pair in enumerate(instances)]
        )

    data = create_dataset(
        create_run("a", [(1, "p"), (2, "q"), (3, "r")]), create_run("b", [(4, "z"), (2, "q"), (1, "p")])
    )
    assert {(n["base_size"], n["size"], n["code"]) for n in get_nodes(data)} == {
        (1, 1, "same"),
        (2, 2, "same"),
        (3, 4, "changed"),
    }


def test_overloaded_name_is_not_joined_to_a_function():
    symbols = [("_Z1fi", 1, "a"), ("_Z1fd", 2, "b"), ("_Z1gi", 3, "c"), ("_Z1gi.cold", 4, "d")]
    data = create_dataset(
        *(
            x
            for run in ("old", "new")
            for x in (create_binary(run, symbols), create_profile(run, {"f": 5, "g": 6}))
        )
    )
    rows = get_fields_by_name(data, "base_cost", "cost", "size", "code")
    assert rows["f"] == (5, 5, None, None)
    assert rows["_Z1gi"] == (6, 6, 3, "same")
    assert rows["_Z1fi"] == (None, None, 1, "same")


def test_folded_symbols_are_assigned_to_their_binary():
    data = create_dataset(
        create_binary("run", [("_Z4worki", 8, "a")]), create_profile("run", {"work": 5, "read": 2}, binary="")
    )
    assert get_fields_by_name(data, "binary", "cost", "size") == {
        "_Z4worki": ("app", 5, 8),
        "read": ("", 2, None),
    }


def test_binary_is_assigned_to_only_benchmark():
    data = create_dataset(
        create_binary("run", [("f", 8, "a")]), create_profile("run", {"f": 5}, benchmark="sort")
    )
    assert get_fields_by_name(data, "benchmark", "cost", "size") == {"f": ("sort", 5, 8)}


@pytest.mark.parametrize(
    ("before", "after", "binaries"),
    [
        ({"app-old`f": 1, "libc.so.6`g": 1}, {"app-new`h": 1, "libc.so.6`g": 1}, 2),
        ({"a`f": 1, "a`g": 1, "sh`x": 1}, {"b`f": 1, "b`g": 1, "ls`y": 1}, 3),
        ({"app`f": 1, "libz.so.1.2`a": 1}, {"app`f": 1, "libz.so.1.3`b": 1}, 2),
        ({"app`f": 1, "libm.so.6`[unresolved]": 1}, {"app`f": 1, "libz.so.1`[unresolved]": 1}, 3),
        ({"[vdso]`f": 1}, {"[kernel.kallsyms]`f": 1}, 2),
    ],
)
def test_renamed_binaries_are_paired(before, after, binaries):
    assert (
        len(get_nodes(create_dataset(create_profile("old", before), create_profile("new", after)), "binary"))
        == binaries
    )


def test_unlisted_loop_parent_is_added():
    def create_run(run, cost):
        loops = [{"level": "loop", "symbol": name, "loop": "a.c:1", "cost": cost} for name in "fg"]
        return create_symbol_table(run, [{"symbol": "f", "cost": 10.0}, *loops], event="time", unit="s")

    data = create_dataset(create_run("old", 4.0), create_run("new", 6.0))
    assert get_fields_by_name(data, "base_cost", "cost") == {"f": (10, 10), "g": (4, 6)}
    assert [(n["symbol"], n["base_cost"], n["cost"]) for n in get_nodes(data, "loop")] == [
        ("f", 4, 6),
        ("g", 4, 6),
    ]
    assert [(n["base_cost"], n["cost"]) for n in get_nodes(data, "rest") if n["symbol"] == "f"] == [(6, 4)]
    assert get_fields_by_name(data, "base_cost", "cost", level="benchmark") == {"": (14, 16)}


NAMES = st.sampled_from(["f", "f.cold", "f.part.0", "f.part.1", "_Z1fi", "_Z1fd", "f(int)", "g", "g.isra.0"])
TABLES = st.lists(st.tuples(NAMES, st.integers(1, 99), st.sampled_from("pq"), st.sampled_from([None, "a.c"])))
PROFILES = st.dictionaries(NAMES, st.integers(1, 99), min_size=1)


@given(TABLES, TABLES, PROFILES, PROFILES)
def test_matching_preserves_all_values(old, new, before, after):
    data = create_dataset(
        create_binary("old", old),
        create_profile("old", before),
        create_binary("new", new),
        create_profile("new", after),
    )
    rows = get_nodes(data)
    expected_sizes = {"base_size": [s[1] for s in old], "size": [s[1] for s in new]}
    for field, values in (expected_sizes | {"base_cost": before.values(), "cost": after.values()}).items():
        assert sorted(row[field] for row in rows if row[field] is not None) == sorted(values)


@given(TABLES, PROFILES)
def test_identical_runs_have_no_change(symbols, costs):
    data = create_dataset(
        *(x for run in ("old", "new") for x in (create_binary(run, symbols), create_profile(run, costs)))
    )
    for row in get_nodes(data):
        assert (row["base_size"], row["base_cost"]) == (row["size"], row["cost"])
        assert row["code"] in ("same", None)


def test_normalized_names_match_cxxfilt():
    mangled = [
        "_ZNSt6vectorIiSaIiEE9push_backERKi",
        "_ZNKSt3mapIidSt4lessIiESaISt4pairIKidEEE4findERS3_",
        "_Z1fILm3ELb1ELin2EEvv",
        "_ZZ4mainENKUliE_clEi",
        "_ZN1AltERKS_",
        "_ZN1AD2Ev",
        "_Z3fooB5cxx11v",
        "_Z5applyIPFviEEvT_",
    ]
    for flags in (["-p"], []):
        printed = subprocess.run(
            [require_program("c++filt"), *flags, *mangled], capture_output=True, text=True
        )
        assert (
            normalize_names(pl.Series(printed.stdout.splitlines())).to_list()
            == normalize_names(pl.Series(mangled)).to_list()
        )


def test_names_are_demangled_and_abbreviated():
    assert demangle_name("_Z3fooi@plt") == "foo(int)@plt"
    assert demangle_name("_Zinvalid") == "_Zinvalid"
    assert (
        abbreviate_symbol("_ZNSt6vectorISt4pairIidESaIS1_EE9push_backERKS1_") == "std::vector<…>::push_back"
    )
    assert len(abbreviate_symbol("x" * 10_000)) == 40
