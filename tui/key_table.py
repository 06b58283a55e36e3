"""Describe bindings for the help, the palette and the manual. A binding's `tooltip` is its description."""

import string
from collections.abc import Iterable

from textual.binding import Binding
from textual.keys import _character_to_key

_KEY_LABELS = {"escape": "esc", "pageup": "PgUp", "pagedown": "PgDn", "f1": "F1"} | {
    _character_to_key(character): character for character in string.punctuation
}


def format_key(key: str) -> str:
    return _KEY_LABELS.get(key, key.replace("ctrl+", "^"))


def list_key_descriptions(bindings: Iterable[Binding]) -> list[tuple[str, str]]:
    """Return the keys and the description of each documented action."""
    keys: dict[str, list[str]] = {}
    for binding in Binding.make_bindings(bindings):
        if binding.tooltip:
            keys.setdefault(binding.tooltip, []).append(format_key(binding.key))
    return [(" ".join(dict.fromkeys(names)), description) for description, names in keys.items()]
