"""Short names for the points of an experiment, made of the choices that vary between them."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence

ChoiceKey = tuple[str, ...]
ChoiceValues = Sequence[str | None]  # one value per point; None where it is unset

_MAX_LABEL_LENGTH = 32
_MAX_VALUE_LENGTH = 24
_MIN_DEFAULT_FRACTION = 0.8
_FLAG = re.compile(r"--?[A-Za-z]")


def label_by_choices(points: Sequence[Mapping[ChoiceKey, str]]) -> list[str]:
    """A label for each point, such as "-O3" or "LWS_X=4 LWS_Y=16"; "" when nothing varies.

    Two points have the same label exactly when they made the same choices.
    """
    choices = _select_varying_choices(points)
    if not choices:
        return [""] * len(points)
    names = _abbreviate_keys(list(choices))
    columns = [_format_tokens(names[key], values) for key, values in choices.items()]
    for shorten in (_drop_correlated_columns, _drop_default_values):
        lengths = (len(" ".join(filter(None, tokens))) for tokens in zip(*columns, strict=True))
        if max(lengths) > _MAX_LABEL_LENGTH:
            columns = shorten(columns)
    labels = [_join_tokens([token for token in tokens if token]) for tokens in zip(*columns, strict=True)]
    return _disambiguate_labels(labels, list(zip(*choices.values(), strict=True)))


def _select_varying_choices(points: Sequence[Mapping[ChoiceKey, str]]) -> dict[ChoiceKey, ChoiceValues]:
    """Return the choices that vary, most frequent key first: the -O level precedes optional flags."""
    key_counts = Counter(key for point in points for key in point)
    choices = {key: [point.get(key) for point in points] for key, _ in key_counts.most_common()}
    return {key: values for key, values in choices.items() if len(set(values)) > 1}


def _abbreviate_keys(keys: Sequence[ChoiceKey]) -> dict[ChoiceKey, str]:
    """Return each key's last component, or its last two if the last is an index or is not unique."""
    suffix_counts = Counter(key[-1] for key in keys)
    return {
        key: ".".join(key[-2:])
        if suffix_counts[key[-1]] > 1 or key[-1].isdigit()
        else key[-1].removeprefix("CK_")
        for key in keys
    }


def _format_tokens(name: str, values: ChoiceValues) -> list[str]:
    """Return "name=value" for each of `values`: the value alone for flags, and "" for None."""
    nonempty_values = {value for value in values if value}
    prefix = "" if all(_FLAG.match(value) for value in nonempty_values) else f"{name}="
    tokens: dict[str | None, str] = {value: prefix + _truncate_value(value) for value in nonempty_values}
    return [tokens.get(value, "") for value in values]


def _truncate_value(value: str) -> str:
    value = " ".join(value.split())
    half = _MAX_VALUE_LENGTH // 2
    return value if len(value) <= _MAX_VALUE_LENGTH else f"{value[: half - 1]}…{value[-half:]}"


def _drop_correlated_columns(columns: list[list[str]]) -> list[list[str]]:
    """Keep the first of columns that vary together, such as a matrix's index and its shape."""
    by_pattern: dict[tuple[int, ...], list[str]] = {}
    for tokens in columns:
        order = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
        by_pattern.setdefault(tuple(map(order.__getitem__, tokens)), tokens)
    return list(by_pattern.values())


def _drop_default_values(columns: list[list[str]]) -> list[list[str]]:
    """Clear each token that at least `_MIN_DEFAULT_FRACTION` of the points have."""

    def clear_default(tokens: list[str]) -> list[str]:
        default, count = Counter(tokens).most_common(1)[0]
        if count < _MIN_DEFAULT_FRACTION * len(tokens) or "" in tokens:
            return tokens
        return ["" if token == default else token for token in tokens]

    return [clear_default(tokens) for tokens in columns]


def _join_tokens(tokens: Sequence[str]) -> str:
    """Join as many `tokens` as fit, and append the count of the omitted ones."""
    selected_tokens = list(tokens[:1])
    for token in tokens[1:]:
        if len(" ".join([*selected_tokens, token])) > _MAX_LABEL_LENGTH + 8:
            return f"{' '.join(selected_tokens)} +{len(tokens) - len(selected_tokens)}"
        selected_tokens.append(token)
    return " ".join(selected_tokens) or "default"


def _disambiguate_labels(labels: Sequence[str], choices: Sequence[tuple[str | None, ...]]) -> list[str]:
    """Append a checksum of `choices` to each label that different choices share."""
    points_by_label: dict[str, dict[tuple[str | None, ...], str]] = {}
    for label, point_choices in zip(labels, choices, strict=True):
        points_by_label.setdefault(label, {})[point_choices] = label
    used_labels = set(labels)
    for label, points in points_by_label.items():
        for point_choices in points if len(points) > 1 else ():
            checksum = zlib.crc32(repr(point_choices).encode(errors="replace")) & 0xFFFF
            while (unique_label := f"{label} #{checksum:04x}") in used_labels:
                checksum += 1
            used_labels.add(unique_label)
            points[point_choices] = unique_label
    return [
        points_by_label[label][point_choices] for label, point_choices in zip(labels, choices, strict=True)
    ]
