"""Compare each scene with its SVG file in screenshots/. --snapshot-update rewrites those files."""

import runpy
from pathlib import Path

import pytest

from tests.support import ROOT, run_cli

SECTIONS = sorted(
    (runpy.run_path(path) for path in map(str, Path(__file__).with_name("scenes").glob("[a-z]*.py"))),
    key=lambda section: section["ORDER"],
)
SCENES = [scene for section in SECTIONS for scene in section["SCENES"]]
GALLERY_INTRODUCTION = """\
# Screenshots

Each picture is a scene of `tests/tui/scenes/`, on synthetic data, and is that scene's snapshot. After a
change to a screen, this command rewrites the pictures and this page:

```sh
.venv/bin/pytest tests/tui/test_scenes.py --snapshot-update
```
"""


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_scene_matches_screenshot(scene, assert_snapshot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not scene.has_color:
        monkeypatch.setenv("NO_COLOR", "1")
    scene.write_inputs()
    status, _, error = run_cli(
        *scene.arguments.split(), f"--keys={scene.keys}", "--size", scene.size, "--screenshot", "scene.svg"
    )
    assert status == 0, error
    assert_snapshot(f"screenshots/{scene.name}.svg", Path("scene.svg").read_text())


def test_gallery_lists_exactly_the_scenes(assert_snapshot):
    page = GALLERY_INTRODUCTION
    for section in SECTIONS:
        page += f"\n## {section['TITLE']}\n"
        page += "".join(f"\n{s.caption}:\n\n![{s.name}]({s.name}.svg)\n" for s in section["SCENES"])
    assert_snapshot("screenshots/README.md", page)
    assert {path.stem for path in (ROOT / "screenshots").glob("*.svg")} <= {scene.name for scene in SCENES}
