"""Findings about settings: differences that could confound a comparison, and an overview of the rest."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from perfdive.analysis.finding import MAX_HEADLINE_LENGTH, Finding, FindingKind, build_headline
from perfdive.analysis.formatting import format_count, format_list
from perfdive.analysis.options import ComparisonOptions
from perfdive.analysis.session import Session, cache_in_session
from perfdive.analysis.setup.alignment import (
    Setting,
    SettingValue,
    align_settings,
    are_runs_disjoint,
    compare_settings,
    group_runs_by_value,
    list_setup_runs,
)
from perfdive.analysis.setup.tokens import diff_tokens, elide_common_prefix, split_tokens
from perfdive.analysis.setup.topics import CONFOUNDERS, DESCRIPTION_TOPICS, FLAGS

type ValueGroups = list[tuple[SettingValue, list[str]]]  # distinct values and their runs, baseline first

_CLOCK_TOLERANCE = 0.02  # a measured frequency varies between readings
_MAX_FLAG_FINDINGS = 3
_MAX_VALUE_LENGTH = 44
_GENERIC_KEYS = ("name", "str", "value", "raw", "version", "type", "id")
_ITEM_COUNT = re.compile(r" ×\d+$")


@cache_in_session
def collect_findings(session: Session, options: ComparisonOptions) -> list[Finding]:
    """Return the confounders, then one finding for the differences that they do not cover."""
    dataset, runs = session.dataset, options.select_visible_runs(list_setup_runs(session))
    has_results = not (
        dataset.measurements.is_empty() and dataset.cpu.is_empty() and not dataset.symbol_tables
    )
    findings, reported = _find_confounders(session, options)
    remaining = [
        setting
        for setting in compare_settings(session, runs)
        if setting.is_relevant and setting.differs and setting not in reported
    ]
    if has_results:
        remaining = [setting for setting in remaining if _is_uncontrolled(setting) and setting.has_conflict]
    location = {"key": remaining[0].key} if remaining else {}
    if len(remaining) == 1 and remaining[0].has_conflict and (findings or has_results):
        groups = _group_values(session, options, remaining[0])
        text = f"{_abbreviate_key(remaining[0])}: {_format_value_change(groups, len(runs))}"
    elif remaining and findings:
        text = f"{format_count(len(remaining), 'other difference')}: {_format_keys(remaining)}"
    elif not findings and (
        remaining or not has_results or (len(runs) == 1 and len(_describe_run(session, runs[0])) > 1)
    ):
        text = _build_overview(session, runs)
    else:
        return findings
    kind = FindingKind.SETUP if has_results or findings else FindingKind.OVERVIEW
    return [*findings, Finding(text, kind, "setup", location=location)]


def build_setup_headline(session: Session, options: ComparisonOptions) -> str:
    if findings := _find_confounders(session, options)[0]:
        return build_headline(findings)
    return _build_overview(session, options.select_visible_runs(list_setup_runs(session)))


@cache_in_session
def _find_confounders(session: Session, options: ComparisonOptions) -> tuple[list[Finding], set[Setting]]:
    """Return the findings, and the settings that they report. A choice is never a confounder."""
    runs = options.select_visible_runs(list_setup_runs(session))
    conflicting = [setting for setting in compare_settings(session, runs) if setting.has_conflict]
    settings = [setting for setting in conflicting if setting.role == "setting"]
    changes: list[tuple[str, str, Setting]] = []
    reported: set[Setting] = set()
    for topic in CONFOUNDERS:
        topic_change = None
        for setting in topic.select_settings(settings):
            groups = [group for group in _group_values(session, options, setting) if group[0].raw]
            is_match = len(groups) > 1 and all(topic.accepts_value(value.raw) for value, _ in groups[:2])
            if is_match and not (topic.name == "clock" and _is_within_clock_tolerance(groups)):
                text = _format_value_change(groups, len(runs))
                if topic_change is None:
                    topic_change = text
                    changes.append((topic.name, text, setting))
                elif text == topic_change:  # another key for the same fact
                    reported.add(setting)
    flag_changes: dict[str, Setting] = {}  # CFLAGS and CXXFLAGS often have the same change
    for setting in FLAGS.select_settings(settings):
        groups = _group_values(session, options, setting)
        if all(FLAGS.accepts_value(value.raw) for value, _ in groups[:2]):
            text = next(_iterate_token_changes(groups, len(runs)), "")
            if text and (text in flag_changes or len(flag_changes) < _MAX_FLAG_FINDINGS):
                flag_changes.setdefault(text, setting)
                reported.add(setting)
    changes += [(_abbreviate_key(setting), text, setting) for text, setting in flag_changes.items()]
    if not any(setting.role == "choice" for setting in conflicting):
        argument_changes = (
            ("arguments" if setting.key == "command" else f"{setting.key} arguments", text, setting)
            for setting in settings
            if setting.path[-1].endswith("command")
            for text in _iterate_token_changes(
                _group_values(session, options, setting), len(runs), is_command=True
            )
        )
        changes += islice(argument_changes, 1)
    findings = [
        Finding(f"{label}: {text}", FindingKind.SETUP, "setup", "changed", 1 / rank, {"key": setting.key})
        for rank, (label, text, setting) in enumerate(changes, 1)
    ]
    return findings, reported | {setting for *_, setting in changes}


def _is_uncontrolled(setting: Setting) -> bool:
    """A command is excluded, since it follows from the choices or names the compared program."""
    return setting.role != "choice" and setting.path[-1] != "command"


def _group_values(session: Session, options: ComparisonOptions, setting: Setting) -> ValueGroups:
    runs = options.select_visible_runs(list_setup_runs(session))
    baseline = options.select_baseline(runs)
    values = align_settings(session).get_values(setting.index)
    groups = group_runs_by_value(values, sorted(runs, key=lambda run: run != baseline))
    return [(value, value_runs) for value, value_runs in groups if value]


def _is_within_clock_tolerance(groups: ValueGroups) -> bool:
    try:
        clocks = [sum(map(float, value.normalized)) / len(value.normalized) for value, _ in groups]
    except ValueError:
        return False
    return min(clocks) <= 0 or max(clocks) < min(clocks) * (1 + _CLOCK_TOLERANCE)  # 0 means unknown


def _truncate_middle(text: str, max_length: int = _MAX_VALUE_LENGTH) -> str:
    text = " ".join(text.split())
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"


def _format_run_suffix(groups: ValueGroups, group_index: int, run_count: int) -> str:
    """Name the runs of the first group and of `group_index`, unless there are only two runs."""
    if run_count <= 2:
        return ""
    base_label, label = (
        _truncate_middle(runs[0], 32) if len(runs) == 1 else format_count(len(runs), "run")
        for _, runs in (groups[0], groups[group_index])
    )
    return f" ({base_label} → {label})" + (f", +{len(groups) - 2} more" if len(groups) > 2 else "")


def _format_replacement(base_text: str, text: str) -> str:
    if max(len(base_text), len(text)) > _MAX_VALUE_LENGTH:
        base_text, text = elide_common_prefix(base_text, text), elide_common_prefix(text, base_text)
    return " → ".join(_truncate_middle(side) or '""' for side in (base_text, text))


def _format_value_change(groups: ValueGroups, run_count: int) -> str:
    texts = [_ITEM_COUNT.sub("", value.display) for value, _ in groups[:2]]
    if texts[0] == texts[1]:
        texts = [value.raw for value, _ in groups[:2]]
    return _format_replacement(*texts) + _format_run_suffix(groups, 1, run_count)


def _iterate_token_changes(groups: ValueGroups, run_count: int, is_command: bool = False) -> Iterator[str]:
    """Yield each group's added and removed tokens. A command's executable is expected to differ."""
    groups = [(value, runs) for value, runs in groups if value.raw or not is_command]
    token_lists = (split_tokens(value.display)[int(is_command) :] for value, _ in groups)
    base_tokens = next(token_lists, [])
    for index, tokens in enumerate(token_lists, 1):
        value, runs = groups[index]
        if tokens == base_tokens or runs[0] == value.raw:  # a run named by its command
            continue
        diffs = [diff for diff in diff_tokens(tokens, base_tokens) if not diff.is_equal]
        added = " ".join(token for diff in diffs for token in diff.tokens)
        removed = " ".join(token for diff in diffs for token in diff.base_tokens)
        if all(diff.tokens and diff.base_tokens for diff in diffs):
            text = _format_replacement(removed, added)
        elif sorted(tokens) == sorted(base_tokens):
            text = f"reordered {_truncate_middle(added)}"
        else:
            sides = (("added", added), ("removed", removed))
            text = ", ".join(f"{label} {_truncate_middle(side)}" for label, side in sides if side)
        yield text + _format_run_suffix(groups, index, run_count)


def _build_overview(session: Session, runs: tuple[str, ...]) -> str:
    settings = [setting for setting in compare_settings(session, runs) if setting.is_relevant]
    setting_count = format_count(len(settings), "setting")
    if len(runs) == 1:
        choice_count = sum(setting.role == "choice" for setting in settings)
        label = setting_count + (f", {format_count(choice_count, 'parameter')}" if choice_count else "")
        descriptions = _describe_run(session, runs[0])
        while len(text := f"{label}: {'; '.join(descriptions)}") > MAX_HEADLINE_LENGTH:
            descriptions.pop()
        return text if descriptions else label
    differing = [setting for setting in settings if setting.differs]
    if not differing:
        has_volatile = any(setting.differs for setting in compare_settings(session, runs))
        return f"0 of {setting_count} differ" + (
            " (volatile and internal keys excluded)" if has_volatile else ""
        )
    if are_runs_disjoint(session, runs):
        return f"No common settings in {format_count(len(runs), 'run')}"
    text = f"{len(differing):,} of {setting_count} {'differs' if len(differing) == 1 else 'differ'}"
    uncontrolled = list(filter(_is_uncontrolled, differing))
    if uncontrolled and any(setting.role == "choice" for setting in differing):
        return f"{text}, {len(uncontrolled):,} uncontrolled: {_format_keys(uncontrolled)}"
    return f"{text}: {_format_keys(differing)}"


def _format_keys(settings: Sequence[Setting]) -> str:
    ordered = sorted(settings, key=lambda setting: not setting.has_conflict)
    return format_list(list(dict.fromkeys(map(_abbreviate_key, ordered))))


def _abbreviate_key(setting: Setting) -> str:
    is_generic = setting.path[-1] in _GENERIC_KEYS or setting.path[-1].isdigit()
    return _truncate_middle(".".join(setting.path[-2:]) if is_generic else setting.path[-1], 28)


def _describe_run(session: Session, run: str) -> list[str]:
    """Return the value of each of `DESCRIPTION_TOPICS` that `run` defines."""
    settings = [setting for setting in compare_settings(session, (run,)) if setting.is_relevant]
    descriptions = []
    for topic in DESCRIPTION_TOPICS:
        values = (
            value
            for setting in topic.select_settings(settings)
            if (value := align_settings(session).get_values(setting.index, run)[run].display)
            not in ("", "0", "nil", "max", "min")
            and topic.accepts_value(value)
        )
        text = _ITEM_COUNT.sub("", next(values, ""))
        if text and (topic.name != "clock" or text.endswith("Hz")):
            prefix = f"{topic.name} " if text[0].isdigit() and topic.name != "clock" else ""
            descriptions.append(prefix + _truncate_middle(text if " " in text else text.rpartition("/")[2]))
    return descriptions
