import polars as pl
import pytest

from perfdive.analysis.symbols.namespaces import get_namespace_paths


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("main", None),
        ("_Z5parsePKc", None),
        ("_Z3useIiEii", "use"),
        ("_ZN3geo4GridIiE4fillEi.constprop.0", "geo Grid fill"),
        ("_ZNK3geo4GridIiEltERKS1_", "geo Grid operator<"),
        ("_ZN3geo4GridIiElsIlEEvT_", "geo Grid operator<<"),
        ("_ZN3geo4GridIiEclIlEEvT_", "geo Grid operator()"),
        ("_ZN3geo4GridIiEptEv", "geo Grid operator->"),
        ("_ZN3geo12_GLOBAL__N_16hiddenEi", "geo {anonymous} hidden"),
        ("_ZTVN3geo4GridIiEE", "geo Grid"),
        ("_ZTSN3geo4GridIiEE", "geo Grid"),
        ("_ZThn8_N3geo4GridIiE4fillEi", "geo Grid fill"),
        ("_ZGVZN3geo4GridIiE4fillEiE1n", "geo Grid fill n"),
        (
            "_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_",
            "std vector _M_realloc_insert",
        ),
        (
            "_ZN4core5slice4sort6stable5drift4sort17h0123456789abcdefE.llvm.42",
            "core slice sort stable drift sort",
        ),
        (
            "_ZN70_$LT$alloc..vec..Vec$LT$T$C$A$GT$$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE",
            "alloc vec Vec drop",
        ),
        ("_ZN42_$LT$$RF$T$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE", "core fmt Debug fmt"),
        ("_RNvMC4coreSNtC3app4Node4sort", "{primitive} sort"),
        ("_RINvNtC4core3ptr13drop_in_placeNtC3app4NodeE", "core ptr drop_in_place"),
    ],
)
def test_mangled_names(name, expected):
    assert get_namespace_paths(pl.Series([name]), is_go=False).to_list() == [expected and expected.split()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("crosscall2", None),
        ("fmt.(*pp).printValue", "fmt pp printValue"),
        ("runtime.memmove.abi0", "runtime memmove"),
        (
            "github.com/user/tool/cache.(*Map[go.shape.*example.com/a.T]).Get",
            "github.com/user/tool/cache Map Get",
        ),
        ("go:itab.*internal/poll.FD,io.Writer", "go itab"),
        ("type:.eq.[2]interface {}", "type eq"),
    ],
)
def test_go_names(name, expected):
    assert get_namespace_paths(pl.Series([name]), is_go=True).to_list() == [expected and expected.split()]


def test_repeated_and_unscoped_names_keep_their_rows():
    names = ["_ZN1a1fIiEEvv", "main", None, "_ZN1b1gEv", "_ZN1a1fIlEEvv", "_ZN1b1gEi"] * 2000
    expected = [["a", "f"], None, None, ["b", "g"], ["a", "f"], ["b", "g"]] * 2000
    assert get_namespace_paths(pl.Series(names), is_go=False).to_list() == expected
