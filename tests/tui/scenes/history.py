from pathlib import Path

from tests.support.histories import generate_series, write_history
from tests.tui.scenes import MEDIUM, Scene

_LEVELS = {
    "resize": ({0: 1848, 78: 2249}, 0.014),
    "rotate": ({0: 640, 78: 716}, 0.008),
    "sharpen": ({0: 912, 78: 985}, 0.006),
    "decode": ({0: 1246, 34: 1160}, 0.006),
    "encode": ({0: 1509, 51: 1890, 62: 1512}, 0.012),
    "crop": ({0: 84}, 0.01),
    "read_metadata": ({0: 12}, 0.02),
}
_SUBJECTS = {
    34: "Decode two blocks at a time",
    51: "Add progressive JPEG output",
    62: "Reuse the Huffman tables",
    78: "Update to gcc 14",
}


def write_inputs():
    series = {
        name: generate_series(levels, 120, noise, seed)
        for seed, (name, (levels, noise)) in enumerate(_LEVELS.items())
    }
    write_history(Path("history.csv"), series, subjects=_SUBJECTS)


TITLE, ORDER = "History", 60
SCENES = [
    Scene(
        "history",
        "Seven synthetic series over 120 commits",
        "history.csv",
        "",
        MEDIUM,
        write_inputs=write_inputs,
    ),
    Scene(
        "history-narrow", "A regression that was fixed", "history.csv", "j j j n", write_inputs=write_inputs
    ),
    Scene(
        "history-commits", "Change points by commit", "history.csv", "c", MEDIUM, write_inputs=write_inputs
    ),
    Scene(
        "history-sides", "The two sides of a change point", "history.csv", "enter", write_inputs=write_inputs
    ),
    Scene(
        "history-ascii",
        "In ASCII, without colour",
        "history.csv --ascii",
        "",
        has_color=False,
        write_inputs=write_inputs,
    ),
]
