from tests.tui.scenes import LARGE, MEDIUM, Scene

TITLE, ORDER = "Counters", 20
SCENES = [
    Scene(
        "counters", "Counters by builds. Deltas replace values if the runs would not fit", "builds.md", "j"
    ),
    Scene("counters-wide", "Values and deltas; the details rank the runs", "builds.md", "j", MEDIUM),
    Scene("counters-sorted", "Sorted by one build's delta", "builds.md", "l l s"),
    Scene("counters-collapsed", "All groups collapsed, and one expanded", "builds.md", "- j space"),
    Scene("counters-transposed", "`t` transposes the table", "builds.md", "t"),
    Scene("counters-benchmarks", "Several benchmarks, with repetitions", "demo", "2", "140x42"),
    Scene("counters-samples", "The samples behind a verdict", "demo", "2 /resize enter enter", LARGE),
    Scene("counters-intervals", "Intervals as sparklines, and as a plot", "intervals.csv", "j j j", MEDIUM),
    Scene("counters-ascii", "In ASCII, without colour", "builds.md --ascii", "j", has_color=False),
]
