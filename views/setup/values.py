"""Render a setting's value: as plain text where the runs agree, and otherwise as a token diff."""

from collections.abc import Sequence

from perfdive.analysis.setup.alignment import SettingValue
from perfdive.analysis.setup.tokens import TokenDiff, diff_tokens, elide_common_prefix, split_tokens
from perfdive.views.cells import Span, StyledText

NOT_SET = Span("not set", "dim")
_MIN_DIFF_TOKENS = 3
_MAX_PLAIN_LENGTH = 24  # a value up to this length is never abbreviated


def render_value_cell(
    value: SettingValue | None, other: SettingValue | None, is_baseline: bool
) -> StyledText:
    """Render `value` against `other`: the baseline's value or, for the baseline, the first that differs."""
    if value is None:
        return NOT_SET
    if other is None or other.normalized == value.normalized:
        return _render_plain_text(value.display, "" if is_baseline or other is None else "dim")
    # Rounding must not hide the difference.
    text, other_text = (
        (value.display, other.display) if value.display != other.display else (value.raw, other.raw)
    )
    style = "" if is_baseline else "changed"
    if len(text) <= _MAX_PLAIN_LENGTH and len(other_text) <= _MAX_PLAIN_LENGTH:
        return _render_plain_text(text, style)
    diffs = _diff_similar_texts(text, other_text)
    if not any(not diff.is_equal and (diff.tokens or not is_baseline) for diff in diffs):
        return _render_plain_text(elide_common_prefix(text, other_text), style)
    spans = []
    for diff in diffs:
        tokens, base_tokens = map(" ".join, diff)
        if diff.is_equal:
            spans.append(Span("…" if len(tokens) > 8 else tokens, "dim"))
        elif tokens:
            spans.append(Span(elide_common_prefix(tokens, base_tokens), f"{style} bold".strip()))
        elif not is_baseline:
            spans.append(Span(f"[no {base_tokens}]", style))
    return _join_spans(spans)


def render_full_value(value: SettingValue | None, base_value: SettingValue | None) -> list[Span]:
    """Render the raw value as a word diff against `base_value`, in the notation of `git diff`."""
    if value is None:
        return [NOT_SET]
    spans = []
    for diff in _diff_similar_texts(value.raw, base_value.raw) if base_value and base_value != value else ():
        tokens, base_tokens = map(" ".join, diff)
        if diff.is_equal:
            spans.append(Span(tokens))
        else:
            spans += [Span(f"[-{base_tokens}-]", "removed")] if base_tokens else []
            spans += [Span(f"{{+{tokens}+}}", "added")] if tokens else []
    spans = spans or [Span(value.raw or '""')]
    if value.display.replace(",", "") != value.raw.replace(",", ""):
        spans.append(Span(f"({value.display})", "dim"))
    return _join_spans(spans)


def render_word_diff(value: SettingValue | None, base_value: SettingValue | None) -> list[Span]:
    """Render both values on one line: as a word diff if they share words, and otherwise as "old → new"."""
    if value and base_value and value.normalized == base_value.normalized:
        return [_render_plain_text(value.display, "")]
    if value and base_value and _diff_similar_texts(value.raw, base_value.raw):
        return render_full_value(value, base_value)
    old, new = (
        Span(item.raw, style) if item else NOT_SET
        for item, style in ((base_value, "removed"), (value, "added"))
    )
    return [old, Span(" → ", "dim"), new]


def _render_plain_text(text: str, style: str) -> Span:
    return Span(" ".join(text.split("\n")), style) if text.strip() else Span('""', "dim")


def _diff_similar_texts(text: str, other_text: str) -> list[TokenDiff]:
    """Return no diffs if the texts have under `_MIN_DIFF_TOKENS` tokens, or share none."""
    tokens, base_tokens = split_tokens(text), split_tokens(other_text)
    diffs = diff_tokens(tokens, base_tokens) if max(len(tokens), len(base_tokens)) >= _MIN_DIFF_TOKENS else []
    return diffs if any(diff.is_equal for diff in diffs) else []


def _join_spans(spans: Sequence[Span]) -> list[Span]:
    return [part for span in spans for part in (Span(" "), span)][1:]
