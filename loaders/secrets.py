"""Mask values that look like secrets, in every text column and notice of a dataset.

Each distinct secret becomes "<secret 1>", "<secret 2>" and so on, in order of appearance. That shows
whether two runs had the same one, and nothing else about it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from perfdive.frames import list_distinct
from perfdive.model import Dataset, Notice

_NAME_HINTS = (
    "pass",
    "pw",
    "secret",
    "token",
    "key",
    "credential",
    "auth",
    "bearer",
    "cookie",
    "webhook",
    "_pat",
)
_QUALIFIER = (
    r"_(?:value|prod|production|staging|dev|test|ci|admin|root|ro|rw|old|new|b64|base64|\d+\b|\d+(?=_))|\d+$"
)
_SECRET_NAME = (
    r"(?:^|_)(?:\w*passw(?:or)?ds?|passphrase|secrets?|credentials?|authorization)"
    rf"(?:_(?:key|base|hash)|{_QUALIFIER})*$"
    rf"|(?:token|(?:^|_)(?:cookie|auth|bearer|webhook|webhook_url))(?:{_QUALIFIER})*$|_(?:pwd|pat)$"
    r"|(?:api|access|private|secret|auth|license|licence|signing|encryption|master|account|app)"
    rf"_?keys?(?:_id|{_QUALIFIER})*$"
    r"|(?:^|_)(?:db|mysql|pg|redis|smtp|mail|ftp|ssh|proxy|user|admin|root)_?pass$"
)
_SECRET_VARIABLE = r"[A-Z0-9_]+_(?:KEY|PASS)|--pass|-pass(?:in|out)"
# A name with one of these words denotes a secret, unless its suffix makes it a property of the secret.
_SECRET_WORD = (
    r"passw(?:or)?ds?_|(?:^|_)(?:passphrase|secrets?|credentials?)_|(?:^|_)(?:db|admin|root|user)_?pw$"
)
# These also occur in the names of quantities.
_AMBIGUOUS_WORD = (
    r"token_|(?:^|_)pw(?:_|$)|_(?:pwd|pat)_"
    r"|(?:api|access|private|secret|auth|license|licence|signing|encryption|master)_?keys?_"
    r"|(?:^|_)(?:db|mysql|pg|redis|smtp|mail|ftp|ssh|proxy|user|admin|root)_?(?:pass|pw)(?:_|$)"
)
_AMBIGUOUS_VARIABLE_WORD = r"(?:^|_)PASS(?:_|$)|_KEY_"
_DESCRIPTIVE_SUFFIX = (
    r"_(?:files?|path|dir|directory|url|uri|endpoint|env|var|name|names|type|kind|format|mode|method|policy|"
    r"pattern|header|provider|backend|algorithm|algo|scheme|order|list|manager|pipeline|plugin|enabled|required|"
    r"count|len|length|size|bits|limit|budget|rate|ratio|ttl|timeout|expiry|time|latency|throughput|ms|sec)$"
)
_QUANTITY = r"[-+]?[\d.,]{1,7} ?(?:%|[nuµm]?s|[kKMG]i?B?)?"
_NON_SECRET_PHRASE = (
    r"(?:^|_)(?:per|first|next|last|max|min|num|[bep][oa][sd]|unk|sep|cls|mask|start|end|stop)_token(?:_|$)"
    r"|(?:^|_)(?:cmd|sort|cache|hash|public|pub|primary|partition|opt|llvm|gcc|first|second|num)_(?:key|pass)(?:_|$)"
)
_NON_SECRET_VALUES = frozenset(
    ["", "true", "false", "yes", "no", "on", "off", "none", "null", "nil", "0", "1"]
)
_COMMON_VALUE = r".{0,7}|[\d.]+|[A-Za-z][a-z_-]{0,14}"  # such as the password "postgres"
_MAX_SEARCH_LENGTH = 500  # the automaton for a longer secret is too slow to build
_NAME_KEYS, _VALUE_KEYS = ("name", "key", "variable", "var"), ("value", "val")

# An ampersand or a semicolon ends a value only before the next parameter or command.
_VALUE = r"""(?P<secret>"[^"]*"|'[^']*'|(?:[^\s"'&;]|[&;](?=\w)(?![\w.-]{1,100}=))+)"""
_ARGUMENTS = r"(?:[^\s|;]{1,200} ){0,20}?"
# A pattern is tried only on text that contains one of the hints in its key, so most are never compiled.
_SECRET_PATTERNS = {
    "-----begin": r"(?P<secret>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{0,30}-----|\Z))",
    # A password may contain "/" and "@". Digits before a "/" are a port, unless another port follows.
    "://": (
        r"://(?:[^\s/:@\[]{0,200}:(?:(?!\d{1,5}/)|(?=[^\s@]{1,500}@[\w.-]{1,200}:\d))|(?=[\w-]{20,500}@))"
        r"(?P<secret>(?:(?!://)\S){1,500}(?=@[A-Za-z][\w-]{0,63}(?:\.[A-Za-z]|:\d))"
        r"|[^\s/]{1,500}(?=@)|(?:(?!://)[^\s@]){1,500}(?=@))"
    ),
    "@tcp(": r"(?<![\w.-])[\w.-]{1,100}:(?P<secret>[^\s/]{1,500})@tcp\(",
    "hooks": r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<secret>[\w/-]+)",
    "key=|sig=|signature=": r"""(?i)[?&](?:key|sig|(?:x-\w{1,10}-)?signature)=(?P<secret>[^\s"'&]{16,})""",
    "pwd=": r"""(?i); ?pwd=(?P<secret>[^\s"';/][^\s"';]*)""",
    "authorization:|cookie:|key:|token:": (
        r"""(?i)\b(?:authorization|cookie|x-[\w-]{0,30}(?:key|token)|private-token|api-key): *"""
        r"""(?:(?:bearer|basic|token|digest) +)?(?P<secret>[^\s"']+(?:; [^\s"']+)*)"""
    ),
    "bearer ": r"\bBearer +(?P<secret>[\w.~+/=-]{8,})",
    "-u |--user": (
        r"""(?:^|\s)(?:-u|--user)[ =]["']?[^\s:"']{1,200}:(?P<secret>[A-Za-z][^\s"']*|\d+[^\d\s"'][^\s"']*)"""
    ),
    "sshpass|mysql": rf"\b(?:sshpass +-p *|mysql\w{{0,10}} {_ARGUMENTS}-p){_VALUE}",
    "login ": rf"\blogin {_ARGUMENTS}-p +{_VALUE}",
    "redis-": rf"\bredis-\w{{1,10}} {_ARGUMENTS}-a +{_VALUE}",
    "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_|glpat-|xox|sk-|k_live_|aiza|pypi-": (
        r"(?<![\w-])(?P<secret>(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|AIza|pypi-)"
        r"(?=[\w-]{0,60}[A-Z\d])[\w-]{20,})"
    ),
    "hf_|npm_|akia|asia|eyj": (
        r"(?<![\w-])(?P<secret>(?:hf|npm)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    ),
}
_HINTS = (*_NAME_HINTS, *"|".join(_SECRET_PATTERNS).split("|"))
# The text before the value in NAME=value, --name value and "name": "value".
_ASSIGNMENT = r"""(?<![\w.-])(?P<name>[\w.-]{1,100})(?:=|["']\s?:\s?|(?P<space> +)(?![ -]))"""


_MASK = r"<secret (\d{1,9})>"
_EXPORTED_MASKS_WARNING = (
    "secrets that were masked in an export cannot be compared with those of another file"
)
_TEXT_COLUMNS = ("run", "benchmark", "metric", "failure", "note", "scope", "name", "value", "display_value")


def mask_secrets(data: Dataset) -> Dataset:
    """Return `data` with its secrets masked, or `data` itself if it has none."""
    masks = _MaskTable(data)
    nodes = {id(table.nodes): table.nodes for table in data.symbol_tables}
    trace_frames = (frame for trace in data.traces for frame in (trace.tasks, trace.slices))
    frames = (data.settings, data.measurements, data.cpu, *nodes.values(), *trace_frames)
    texts = pl.concat(
        [pl.Series(data.runs), *(column for frame in frames for column in _list_text_columns(frame))]
    )
    keys = data.settings["path"].explode()
    texts = pl.concat([texts, keys, pl.Series([notice.text for notice in data.notices], dtype=pl.String)])
    texts = texts.drop_nulls().unique(maintain_order=True)
    if not (candidates := _filter_containing(texts, _HINTS)):
        return data
    settings = _mask_settings_by_key(data.settings, candidates, masks)
    replacements = masks.build_replacements(texts, candidates)
    notices = [replace(notice, text=replacements.get(notice.text, notice.text)) for notice in data.notices]
    if masks.spans_several_files:
        notices.append(Notice("", _EXPORTED_MASKS_WARNING, kind="assumed"))
    elif not masks.numbers:
        return data

    def mask_frame(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            column.replace(replacements)
            for column in _list_text_columns(frame, keep_duplicates=True)
            if replacements
        )

    if replacements and keys.is_in(list(replacements)).any():
        settings = settings.with_columns(pl.col("path").list.eval(pl.element().replace(replacements)))
    nodes = {key: mask_frame(frame) for key, frame in nodes.items()}
    return replace(
        data,
        runs=tuple(replacements.get(run, run) for run in data.runs),
        measurements=mask_frame(data.measurements),
        symbol_tables=tuple(
            replace(table, run=replacements.get(table.run, table.run), nodes=nodes[id(table.nodes)])
            for table in data.symbol_tables
        ),
        cpu=mask_frame(data.cpu),
        traces=tuple(
            replace(
                trace,
                run=replacements.get(trace.run, trace.run),
                benchmark=replacements.get(trace.benchmark, trace.benchmark),
                tasks=mask_frame(trace.tasks),
                slices=mask_frame(trace.slices),
            )
            for trace in data.traces
        ),
        settings=mask_frame(settings),
        notices=tuple(notices),
        sources={replacements.get(run, run): files for run, files in data.sources.items()},
    )


def _list_text_columns(frame: pl.DataFrame, keep_duplicates: bool = False) -> list[pl.Series]:
    dtypes = (pl.String, pl.Categorical)
    columns = [c for c in frame if c.name in _TEXT_COLUMNS and c.dtype in dtypes and c.count()]
    return [(c if keep_duplicates or len(c) <= 1000 else list_distinct(c)).cast(pl.String) for c in columns]


def _filter_containing(texts: pl.Series, parts: Sequence[str]) -> list[str]:
    return texts.filter(texts.str.contains_any(list(parts), ascii_case_insensitive=True)).to_list()


class _MaskTable:
    def __init__(self, data: Dataset) -> None:
        self.numbers: dict[str, int] = {}
        self._data = data

    @cached_property
    def _exported_masks(self) -> pl.DataFrame:
        """The masks that came from an export. A new secret must not reuse their numbers."""
        rows = self._data.settings.filter(pl.col("value").str.contains("<secret ", literal=True))
        return rows.select("run", pl.col("value").str.extract_all(_MASK)).explode("value").drop_nulls()

    @cached_property
    def _max_exported_number(self) -> int:
        return max((int(mask[8:-1]) for mask in self._exported_masks["value"].unique()), default=0)

    @property
    def spans_several_files(self) -> bool:
        files = {self._data.sources.get(run, ())[:1] for run in self._exported_masks["run"].unique()}
        return len(files) + bool(self.numbers) > 1

    def get_mask(self, secret: str) -> str:
        # $TOKEN is a variable reference, not a secret.
        if secret.lower() in _NON_SECRET_VALUES or re.fullmatch(r"<secret.*|\$\{?[A-Z_]+\}?", secret):
            return secret
        return (
            f"<secret {self.numbers.setdefault(secret, self._max_exported_number + len(self.numbers) + 1)}>"
        )

    def build_replacements(self, texts: pl.Series, candidates: Sequence[str]) -> dict[str, str]:
        """Map each of `texts` that contains a secret, complete or abbreviated, to its masked form."""
        masked = {text: self._mask_text(text) for text in candidates}
        known_secrets = [
            s for s in self.numbers if len(s) <= _MAX_SEARCH_LENGTH and not re.fullmatch(_COMMON_VALUE, s)
        ]
        if matching_texts := _filter_containing(texts, known_secrets) if known_secrets else []:
            known_secrets.sort(key=len, reverse=True)
            partly_masked = pl.Series([masked.get(text, text) for text in matching_texts])
            fully_masked = partly_masked.str.replace_many(
                known_secrets, list(map(self.get_mask, known_secrets)), leftmost=True
            )
            masked.update(zip(matching_texts, fully_masked, strict=True))
        secret_texts = [*self.numbers, *(text for text in masked if masked[text] != text)]
        for text in _filter_containing(texts, ["…"]) if secret_texts else ():
            masked[text] = re.sub(
                r"([^\s=…]{4,24})…(\S{4,24})",
                lambda match: self._mask_abbreviation(match, secret_texts),
                masked.get(text, text),
            )
        return {text: masked_text for text, masked_text in masked.items() if masked_text != text}

    def _mask_abbreviation(self, match: re.Match[str], secret_texts: Sequence[str]) -> str:
        """Mask `start…end`, the form that a long value has in a run label, if it abbreviates a secret."""
        is_secret = any(text.endswith(match[2]) and match[1] in text for text in secret_texts)
        return self.get_mask(match[0]) if is_secret else match[0]

    def _mask_text(self, text: str) -> str:
        patterns = (
            pattern for hints, pattern in _SECRET_PATTERNS.items() if _has_hint(text, hints.split("|"))
        )
        spans = [match.span("secret") for pattern in patterns for match in re.finditer(pattern, text)]
        parts, offset = [], 0
        for start, end in sorted(
            [*spans, *_find_assigned_secrets(text)], key=lambda span: (span[0], -span[1])
        ):
            if start >= offset:
                secret = text[start:end].strip("\"'")
                parts += [text[offset:start], text[start:end].replace(secret, self.get_mask(secret), 1)]
            offset = max(offset, end)
        return "".join([*parts, text[offset:]])


def _find_assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    offset = 0
    for assignment in re.finditer(_ASSIGNMENT, text):
        name = assignment["name"]
        if assignment.start() < offset or (assignment["space"] and not name.startswith("-")):
            continue
        value = re.compile(_VALUE).match(text, assignment.end()) if _is_secret_name(name) else None
        if value and _is_secret_name(name, value[0]):
            offset = value.end()
            yield value.span()


def _has_hint(text: str, hints: Sequence[str]) -> bool:
    lowercase_text = text.lower()
    return any(hint in lowercase_text for hint in hints)


def _is_secret_name(name: str, value: str = "") -> bool:
    """Return whether `name` denotes a secret. An ambiguous name does not if `value` is a quantity."""
    if not _has_hint(name, _NAME_HINTS):
        return False
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name[-200:]).lower().strip("_")
    if (remainder := re.sub(_NON_SECRET_PHRASE, "_", snake_case)) != snake_case:
        return _is_secret_name(remainder, value)
    if re.search(_SECRET_NAME, snake_case) or re.fullmatch(_SECRET_VARIABLE, name):
        return True
    if re.search(_DESCRIPTIVE_SUFFIX, snake_case):
        return False
    is_ambiguous = re.search(_AMBIGUOUS_WORD, snake_case) or re.search(_AMBIGUOUS_VARIABLE_WORD, name)
    return bool(re.search(_SECRET_WORD, snake_case) or (is_ambiguous and not re.fullmatch(_QUANTITY, value)))


def _is_secret_setting(path: list[str], value: str) -> bool:
    names = [name for name in path if not name.isdigit() and name.lower() not in _VALUE_KEYS] or [""]
    if any(name.lower() in ("secrets", "credentials", "passwords") for name in names):
        return True
    return _is_secret_name("_".join(names[-2:]) if names[-1] == "pass" else names[-1], value)


def _mask_settings_by_key(
    settings: pl.DataFrame, candidates: Sequence[str], masks: _MaskTable
) -> pl.DataFrame:
    """Mask each value whose key, sibling `name` or preceding argument is the name of a secret."""
    names = [text for text in candidates if len(text) < 200 and (text == "pass" or _is_secret_name(text))]
    if settings.is_empty() or not names:
        return settings
    rows = settings.with_row_index().with_columns(key=pl.col("path").list.join("\0")).drop_nulls("value")
    name_rows = rows.filter(
        pl.col("value").is_in([name for name in names if re.fullmatch(r"(?!pass$)[\w.-]+", name)])
    )
    value_keys = [
        f"{run}\0{key}"
        for run, *row in name_rows["run", "key", "value"].rows()
        for key in _list_value_keys(*row)
    ]
    is_named = pl.concat_str("run", "key", separator="\0").is_in(value_keys)
    rows = rows.filter(is_named | pl.col("key").str.contains_any(names)).select(
        "index", "path", "value", is_named
    )
    masked = {
        index: masks.get_mask(value)
        for index, path, value, has_name in rows.iter_rows()
        if has_name or _is_secret_setting(path, value)
    }
    if not masked:
        return settings
    return settings.with_columns(
        settings["value"].clone().scatter(list(masked), list(masked.values())),
        settings["display_value"].clone().scatter(list(masked), None),
    )


def _list_value_keys(key: str, value: str) -> list[str]:
    """Return the keys that the setting `key` names: the `value` beside a `name`, or the next argument."""
    parent, separator, last = key.rpartition("\0")
    if last.lower() in _NAME_KEYS:
        return [
            parent + separator + spelling
            for name in _VALUE_KEYS
            for spelling in (name, name.title(), name.upper())
        ]
    return [f"{parent}{separator}{int(last) + 1}"] if last.isdecimal() and value.startswith("-") else []
