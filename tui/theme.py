"""The theme, which uses the 16 ANSI colours on the terminal's own background."""

from dataclasses import replace
from functools import cache

from rich.style import Style
from textual.theme import BUILTIN_THEMES

_BASE_THEME = BUILTIN_THEMES["ansi-dark"]
THEME = replace(
    _BASE_THEME,
    name="perfdive",
    accent="ansi_bright_blue",
    variables=_BASE_THEME.variables
    | {
        "block-cursor-foreground": "ansi_bright_white",
        "block-cursor-background": "ansi_blue",
    },
)

# Red and cyan stay distinct for colour-blind readers; red and green do not.
_SPAN_STYLES = {
    "worse": "red",
    "failed": "red",
    "better": "cyan",
    "unsure": "yellow",
    "same": "dim",
    "changed": "magenta",
    "removed": "red",
    "added": "green",
    "accent": "bright_blue",
    "cursor": "bright_white on blue",
    "cursor-cell": "reverse",
    "header": "bright_blue",
    "tab": "bright_white on blue",
    "tab-bracket": "blue on blue",  # marks the active tab in text, and without colour
}
# From the worst value of a heat map to the best. Without these colours, a glyph carries the level.
_HEAT_SHADES = (237, 60, 61, 25, 31, 37, 43, 86)
_MIN_LIGHT_HEAT_LEVEL = 5
_HEAT_STYLES = {
    name: style
    for level, shade in enumerate(_HEAT_SHADES)
    for name, style in (
        (f"heat-{level}", f"color({16 if level >= _MIN_LIGHT_HEAT_LEVEL else 231}) on color({shade})"),
        (f"heat-glyph-{level}", f"color({shade}) on color({shade})"),
    )
}
_GLYPH_HEAT_STYLES = {name: "bright_blue" if "glyph" in name else "" for name in _HEAT_STYLES}
_MONOCHROME_STYLES = dict.fromkeys(("changed", "accent", "header", "tab", "tab-bracket"), "bold") | {
    "cursor": "reverse",
    "cursor-cell": "underline",
}
_STYLES_BY_COLOR_COUNT = {
    0: _SPAN_STYLES | _GLYPH_HEAT_STYLES | _MONOCHROME_STYLES,
    16: _SPAN_STYLES | _GLYPH_HEAT_STYLES,
    256: _SPAN_STYLES | _HEAT_STYLES,
}


@cache
def resolve_span_style(names: str, color_count: int) -> Style:
    """Return the style of a `Span`. Each of `names` is a role, or else a word of a Rich style."""
    styles = _STYLES_BY_COLOR_COUNT[color_count]
    return Style.parse(" ".join(styles.get(name, name) for name in names.split()))
