from tests.tui.scene_inputs import write_binaries
from tests.tui.scenes import Scene

TITLE, ORDER = "Symbols", 30
SCENES = [
    Scene("symbols", "Benchmarks, by impact", "demo", "3"),
    Scene("symbols-drilled", "The symbols of one benchmark", "demo", "3 enter", "160x42"),
    Scene("symbols-flat", "`f` lists the symbols of every benchmark", "demo", "3 f"),
    Scene("symbols-failed", "Failed benchmarks", "failures.csv"),
    Scene("symbols-profiles", "Two profiles", "old.folded new.folded"),
    Scene("symbols-calls", "A symbol's callers and callees", "old.folded new.folded", "c"),
    Scene("symbols-binaries", "Two binaries: size and code", "old.o new.o", write_inputs=write_binaries),
    Scene(
        "disassembly-wide",
        "The changed instructions of a function",
        "old.o new.o",
        "/dot enter enter",
        "120x24",
        write_inputs=write_binaries,
    ),
    Scene(
        "disassembly",
        "The same in 80 columns",
        "old.o new.o",
        "/dot enter enter",
        write_inputs=write_binaries,
    ),
    Scene("symbols-light", "On a light terminal", "demo --light", "3 enter"),
    Scene("symbols-ascii", "In ASCII, without colour", "demo --ascii", "3 +", has_color=False),
]
