"""Token-level differences between commands and flag strings."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from perfdive.analysis.formatting import find_common_prefix

_MIN_ELIDED_PREFIX_LENGTH = 8
_MAX_EXACT_MATCH_TOKENS = 300  # exact matching is quadratic, so longer values use difflib's heuristic


class TokenDiff(NamedTuple):
    """Consecutive tokens of a value, and the baseline tokens that they replace."""

    tokens: Sequence[str]
    base_tokens: Sequence[str]

    @property
    def is_equal(self) -> bool:
        return self.tokens == self.base_tokens


def split_tokens(text: str) -> list[str]:
    """Split `text` at whitespace, or a search path after each colon. A masked secret is one token."""
    is_path = " " not in text and text.count(":/") > 1
    return re.findall(r"(?:<secret \d+>|\S)+", text.replace(":/", ": /") if is_path else text)


def elide_common_prefix(text: str, other_text: str) -> str:
    """Replace a long prefix that `text` shares with `other_text`, such as a directory, with "…"."""
    prefix_length = len(find_common_prefix([text, other_text]))
    tokenizable_text = text.rstrip().replace("<secret ", "<secret_")
    start = max(tokenizable_text.rfind(delimiter, 0, prefix_length) for delimiter in "/ ,;:=")
    return f"…{text[start:]}" if start > _MIN_ELIDED_PREFIX_LENGTH else text


def diff_tokens(tokens: Sequence[str], base_tokens: Sequence[str]) -> list[TokenDiff]:
    """Diff `tokens` against `base_tokens`. A changed argument includes its option: "-n 2000"."""
    diffs: list[TokenDiff] = []
    for diff in _match_tokens(list(tokens), list(base_tokens)):
        is_argument_replaced = (
            not diff.is_equal and diff.tokens and diff.base_tokens and not diff.tokens[0].startswith("-")
        )
        if (
            is_argument_replaced
            and diffs
            and (option := diffs[-1].tokens[-1]).startswith("-")
            and "=" not in option
        ):
            diffs[-1] = TokenDiff(diffs[-1].tokens[:-1], diffs[-1].tokens[:-1])
            diff = TokenDiff([option, *diff.tokens], [option, *diff.base_tokens])
        diffs.append(diff)
    return [diff for diff in diffs if diff.tokens or diff.base_tokens]


def _match_tokens(tokens: list[str], base_tokens: list[str]) -> Iterator[TokenDiff]:
    matcher = SequenceMatcher(None, tokens, base_tokens, autojunk=len(base_tokens) > _MAX_EXACT_MATCH_TOKENS)
    for _, start, end, base_start, base_end in matcher.get_opcodes():
        yield TokenDiff(tokens[start:end], base_tokens[base_start:base_end])
