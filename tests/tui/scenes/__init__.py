"""The scenes of the gallery, which are also the snapshots.

Each module is one section. It defines `TITLE`, `ORDER` (its position in the gallery) and `SCENES`.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.tui.scene_inputs import write_text_inputs

SMALL, MEDIUM, LARGE = "80x24", "120x36", "160x36"


class Scene(NamedTuple):
    name: str
    caption: str
    arguments: str
    keys: str = ""
    size: str = SMALL
    has_color: bool = True
    write_inputs: Callable[[], None] = write_text_inputs  # into the current directory
