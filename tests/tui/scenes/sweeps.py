from tests.tui.scenes import MEDIUM, Scene

TITLE, ORDER = "Sweeps", 25
SCENES = [
    Scene("sweep", "Runs as rows, the best first", "tiles.csv"),
    Scene("sweep-heat", "A heat map over two parameters", "tiles.csv", "H", "120x32"),
    Scene("sweep-scaling", "Speed-up and efficiency", "threads.csv"),
    Scene("sweep-plot", "A metric against one parameter", "threads.csv", "p j", MEDIUM),
]
