"""The code status of symbols while the hashes of their binaries are pending."""

from perfdive import loaders
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session
from perfdive.loaders.formats.parsing.deferral import add_pending_hashes, allow_deferral
from perfdive.views.cells import get_plain_text
from perfdive.views.symbols.disassembly import DisassemblyView
from tests.support.binaries import compile_binary
from tests.support.symbol_tables import get_fields_by_name

PROGRAM = """
int first(void) asm("scale.part.%d"), second(void) asm("scale.part.%d");
int first(void) { return 1; }
int second(void) { return 2; }
int %s(void) { return 3; }
int main(void) { __asm__(".fill 100000, 1, 0xb8"); }
"""


def test_clones_that_only_hashes_pair_are_not_new_or_gone(tmp_path):
    old = compile_binary(tmp_path / "old/app", PROGRAM % (1, 2, "removed"))
    new = compile_binary(tmp_path / "new/app", PROGRAM % (4, 3, "added"))
    with allow_deferral():
        dataset = loaders.load(old, new)
    pending = get_fields_by_name(dataset, "code")
    assert {name: code for name, (code,) in pending.items() if code} == {"removed": "gone", "added": "new"}
    completed = get_fields_by_name(add_pending_hashes(dataset), "code")
    assert [code for name, (code,) in completed.items() if name.startswith("scale")] == ["same", "same"]


def test_assembly_is_shown_without_waiting_for_hashes(tmp_path):
    source = """int puts(const char *); int total;
    int work(void) { return puts("%s") + total; }
    int main(void) { __asm__(".fill 100000, 1, 0xb8"); }"""
    paths = [compile_binary(tmp_path / run / "app", source % run) for run in ("old", "new")]
    with allow_deferral():
        dataset = loaders.load(*paths)

    def render_function(data):
        view = DisassemblyView(Session(data), ComparisonOptions(), binary="app", symbol="work")
        return get_plain_text(view.table_model.headline), "\n".join(view.disassembly.rows["text"])

    headline, text = render_function(dataset)
    assert headline.endswith("equal text; constants are not compared yet")
    assert all(label in text for label in ("<data>", "<puts>", "<total>"))
    headline, text = render_function(add_pending_hashes(dataset))
    assert headline.endswith("1 changed") and '<"new">' in text
