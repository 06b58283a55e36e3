from tests.tui.scenes import Scene

TITLE, ORDER = "Setup", 50
SCENES = [
    Scene("setup", "The settings that differ", "demo", "5"),
    Scene(
        "setup-all",
        "`a` shows every key; the details have a word diff",
        "demo",
        "5 a /cfl enter escape",
        "120x24",
    ),
    Scene("setup-secrets", "Secrets are masked, and still differ", "old.env new.env"),
]
