from tests.tui.scenes import Scene

TITLE, ORDER = "Summary", 10
SCENES = [
    Scene("summary-wide", "What regressed and where; `tab` adds more charts", "demo", "tab", size="140x42"),
    Scene("summary", "The same in 80 columns", "demo"),
    Scene("summary-evidence", "`enter` opens the pane with the evidence", "demo", "enter"),
    Scene("summary-light", "On a light terminal", "demo --light"),
    Scene("summary-unchanged", "No change", "a=old.folded b=old.folded", "1"),
]
