import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from perfdive.views.cells import Span, get_plain_text
from perfdive.views.text import (
    OutputCharset,
    elide_shared_text,
    escape_control_characters,
    pad_line,
    wrap_line,
)

SPECIAL_CHARACTER_TEXT = st.text(alphabet="ab :<>()漢字é\u0301\x1b\x00\x9b\u202e", max_size=60)


def test_control_characters_are_escaped():
    assert escape_control_characters("a\x1b[2J\x00\x9b\u202eb\n") == r"a\x1b[2J\x00\x9b\u202eb\n"


@given(
    SPECIAL_CHARACTER_TEXT, st.integers(1, 30), st.sampled_from(["end", "middle", "symbol"]), st.booleans()
)
def test_truncated_and_padded_text_has_exact_width(text, width, overflow, is_ascii):
    charset = OutputCharset(is_ascii)
    cell = get_plain_text(
        pad_line(charset.truncate_line(charset.encode_line(f"x{text}"), width, overflow), width)
    )
    assert wcswidth(f" {cell}") == width + 1
    assert cell.isprintable() and (cell.isascii() or not is_ascii)


@given(st.text(alphabet="abc 漢", max_size=80), st.integers(2, 30))
def test_wrap_line_removes_only_spaces(text, width):
    lines = [get_plain_text(line) for line in wrap_line([Span(text)], width)]
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(wcswidth(line) <= width for line in lines)


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (60, "geo::mesh::Grid<…>::relax(double const*, unsigned long)"),
        (40, "geo::mesh::Grid<…>::relax(…)"),
        (20, "…Grid<…>::relax"),
        (10, "…relax"),
    ],
)
def test_symbol_abbreviation_keeps_function_name(width, expected):
    name = "geo::mesh::Grid<std::vector<float, std::allocator<float> > >::relax(double const*, unsigned long)"
    assert get_plain_text(OutputCharset().truncate_line([Span(name)], width, "symbol")) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "<rustc_lint::late::LateContext as rustc_hir::intravisit::Visitor>::visit_body",
            "…LateContext::visit_body",
        ),
        ("<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop", "alloc::vec::Vec<T,A>::drop"),
        ("<regex_automata::dfa::Automaton>::next_state", "…dfa::Automaton::next_state"),
        ("iter::fold::<f64, <f64 as core::ops::Add>::add::{closure#0}>", "iter::fold::<…>"),
        ("<built-in method builtins.sorted_items>", "<built-in met…sorted_items>"),
    ],
)
def test_symbol_abbreviation_keeps_brackets_that_are_not_template_arguments(name, expected):
    assert get_plain_text(OutputCharset().truncate_line([Span(name)], 27, "symbol")) == expected


def test_elide_shared_text_keeps_difference_and_its_context():
    names = [f"benchmarks.RadiusSuite.track_{kind}_query_duration" for kind in ("min", "avg")]
    assert elide_shared_text(names, 14) == ["…track_min_qu…", "…track_avg_qu…"]
