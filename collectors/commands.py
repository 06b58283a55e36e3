"""Parse `[LABEL=]COMMAND` arguments into the targets to measure."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import field
from pathlib import Path

from perfdive.collectors.machine import is_performance_variable, read_initial_environment
from perfdive.immutable import identity_class
from perfdive.model import InputError

# Plain characters, and quoted strings in which the shell expands nothing.
_SIMPLE_COMMAND = re.compile(r"""(?:[^|&;<>()$`*?\[#~{!\\\n'"]|'[^']*'|"[^"$`\\]*")*+""")
_SHELL_BUILTINS = frozenset(
    {"cd", "exec", "exit", "export", "eval", "set", "ulimit", "umask", "for", "while", "if", "case", ".", ":"}
)
_WRAPPERS = frozenset({"env", "exec", "nice", "taskset", "numactl", "chrt", "setarch", "timeout", "mpirun"})
_SYSTEM_DIRECTORIES = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/libexec/")
_LABELED_COMMAND = re.compile(r"(\w[\w.+@-]*)=(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Z_][A-Z0-9_]*)=(\S*)\s+\S")
_MAX_LABEL_LENGTH = 60


@identity_class
class Target:
    """One command in one working directory. Its results form the run `label`."""

    label: str
    command: str
    working_directory: Path = Path()
    environment: dict[str, str] = field(default_factory=read_initial_environment)
    revision: dict[str, str] = field(default_factory=dict)  # the commit's hash, date and subject

    def build_argv(self) -> list[str]:
        """Return the words of a simple command, and otherwise an invocation of `sh`."""
        words = shlex.split(self.command) if _SIMPLE_COMMAND.fullmatch(self.command) else []
        is_simple = words and "=" not in words[0] and self._find_program(words[0])
        return words if is_simple else ["sh", "-c", self.command]

    def find_executables(self) -> list[Path]:
        """Return the ELF files that the command names as programs, except those of system packages."""
        paths = (self._find_program(word) for word in _iterate_program_words(self.command))
        return list({path.name: path for path in paths if path and _is_user_executable(path)}.values())

    def _find_program(self, word: str) -> Path | None:
        program_path = shutil.which(self.working_directory.absolute() / word if "/" in word else word)
        return Path(program_path).resolve() if program_path else None


def _split_words(command: str) -> list[str]:
    """Split `command` into words and operators. Return no words if its quotes are unbalanced."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return []


def _iterate_program_words(command: str) -> Iterator[str]:
    """Yield the first word of each simple command in `command`, and every argument of a wrapper."""
    is_first, is_wrapped = True, False
    for word in _split_words(command):
        if not word.strip("|&;(){") or word in ("do", "then", "else"):
            is_first, is_wrapped = True, False
        elif is_first and word in _WRAPPERS:
            is_wrapped = True
        elif is_first and not re.match(r"\w+=", word):
            is_first = is_wrapped
            yield word


def _is_user_executable(path: Path) -> bool:
    if str(path).startswith(_SYSTEM_DIRECTORIES) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def parse_targets(arguments: Sequence[str]) -> list[Target]:
    """Raise `InputError` if one of `arguments` has no command, or if two have the same label."""
    labels, commands = zip(*map(split_label, arguments), strict=True)
    for argument, command in zip(arguments, commands, strict=True):
        if not command.strip():
            raise InputError(argument, "the command is empty")
    explicit_labels = [label for label in labels if label]
    for label, count in Counter(explicit_labels).items():
        if count > 1:
            raise InputError(label, f"this label is given to {count} commands")
    derived_labels = make_unique_labels(_derive_labels(commands), explicit_labels)
    return [
        Target(label or derived_label, command.strip())
        for label, derived_label, command in zip(labels, derived_labels, commands, strict=True)
    ]


def split_label(argument: str) -> tuple[str | None, str]:
    """Return the label and the command. `THREADS=4 ./app` is a command, and `O2=./app x` has a label."""
    if assignment := _ASSIGNMENT.match(argument):
        name, value = assignment.groups()
        is_variable = name in os.environ or is_performance_variable(name)
        is_program = "/" in value or value in _SHELL_BUILTINS or shutil.which(value)
        if is_variable or not (is_program or re.match(r"\w+=", value)):
            return None, argument
    match = _LABELED_COMMAND.fullmatch(argument)
    return (match[1], match[2]) if match else (None, argument)


def _derive_labels(commands: Sequence[str]) -> list[str]:
    """Return the words and path components that distinguish each command, or else its program's name."""
    token_lists = [re.findall(r"\w[\w.+]*", command) for command in commands]
    common_tokens = set.intersection(*map(set, token_lists))
    return [
        "-".join(token for token in tokens if token not in common_tokens) or get_program_name(command)
        for command, tokens in zip(commands, token_lists, strict=True)
    ]


def make_unique_labels(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Convert `names` to distinct directory names that are not in `reserved`."""
    labels = list(reserved)
    for name in names:
        label = stem = _sanitize_name(name)
        number = 1
        while label in labels:
            number += 1
            label = f"{stem}#{number}"
        labels.append(label)
    return labels[len(reserved) :]


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.+@~^-]+", "-", name)[:_MAX_LABEL_LENGTH].strip("-.") or "command"


def get_program_name(command: str) -> str:
    words = list(_iterate_program_words(command))
    paths = (word for word in words if "/" in word)
    return _sanitize_name(Path(next(paths, words[0] if words else "")).name)


def derive_benchmark_name(targets: Sequence[Target]) -> str:
    """Return the program's name if all of `targets` agree on it."""
    names = {get_program_name(target.command) for target in targets}
    return names.pop() if len(names) == 1 else "command"
