from tests.tui.scenes import Scene

TITLE, ORDER = "Overlays, prompts and errors", 90
SCENES = [
    Scene("palette", "`:` searches actions, runs, benchmarks and symbols", "demo", ":filter"),
    Scene("help", "`?` lists the keys", "demo", "2 ?", "160x40"),
    Scene("filter", "A filter keeps the ancestors of its matches", "demo", "4 /work"),
    Scene("filter-empty", "A filter without matches", "demo", "3 /zlib"),
    Scene("empty-pane", "A pane without data", "builds.md", "3"),
    Scene("choose-baseline", "`b` among several runs", "builds.md", "b down"),
    Scene("export", "`e` exports the view", "demo", "3 e"),
    Scene("formula-error", "An invalid derived metric", "builds.md", "= x=cycles/nope enter"),
    Scene("truncated", "A truncated file", "old.folded truncated.folded"),
    Scene("warnings", "`w` lists warnings and input files", "old.folded truncated.folded", "w"),
    Scene("input-picker", "`perfdive` without a path", "", "/old. enter space escape k space"),
]
