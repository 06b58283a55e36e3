from tests.tui.scenes import MEDIUM, Scene

TITLE, ORDER = "CPU", 40
SCENES = [
    Scene("cpu", "One trace, with a process expanded", "cpu.json", "space"),
    Scene("cpu-inverted", "Inverted: core type, process, thread", "cpu.json", "t v space"),
    Scene("cpu-comparison", "Two traces", "demo", "4 space"),
    Scene("cpu-details", "A process's time on each core, before and after", "demo", "4", MEDIUM),
    Scene("cpu-ascii", "In ASCII, without colour", "cpu.json --ascii", "+", has_color=False),
]
