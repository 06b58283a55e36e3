"""Resolve git revisions, and check them out in temporary worktrees."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from perfdive.collectors.commands import Target, make_unique_labels
from perfdive.collectors.machine import read_initial_environment
from perfdive.immutable import value_class
from perfdive.model import InputError

MAX_REVISIONS = 100  # all are checked out at once, so that their repetitions can be interleaved

_LABEL_HASH_DIGITS = 12
# In a git hook these name the user's index and working tree, whatever the current directory is.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")


@value_class
class Revision:
    label: str
    commit: str
    position: int | None = None  # in a range, from 0


def _get_environment() -> dict[str, str]:
    return {
        name: value for name, value in read_initial_environment().items() if name not in _LOCATION_VARIABLES
    }


def _run_git(*arguments: str | Path) -> str:
    """Return git's output. Hooks and the optional refresh of the index are disabled."""
    try:
        process = subprocess.run(
            ["git", "--no-optional-locks", "-c", "core.hooksPath=/dev/null", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            env=_get_environment(),
            process_group=0,
        )
    except OSError as error:
        raise InputError("--revisions", f"git cannot be started: {error.strerror}") from None
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit code {process.returncode}"
        raise InputError("--revisions", f"git {arguments[0]}: {cause}")
    return process.stdout.removesuffix("\n")


def describe_head() -> str | None:
    """Return the commit of the current directory, with `-dirty` if it is modified; None outside git."""
    with suppress(InputError):
        return _run_git("rev-parse", "--verify", "HEAD") + ("-dirty" if has_uncommitted_changes() else "")
    return None


def has_uncommitted_changes() -> bool:
    return bool(_run_git("status", "--porcelain", "--untracked-files=no"))


def resolve_revisions(names: Sequence[str]) -> list[Revision]:
    """Resolve `names`. A range A..B is A, and then the first-parent commits up to B."""
    _run_git("rev-parse", "--git-dir")
    if not any(".." in name for name in names):
        revisions = list(map(Revision, make_unique_labels(names), map(_resolve_commit, names), strict=True))
    elif len(names) > 1 or "..." in names[0]:
        raise InputError("--revisions", "give a list of revisions, or one range A..B")
    else:
        first, last = (_resolve_commit(name or "HEAD") for name in names[0].split("..", 1))
        commits = [first, *_run_git("rev-list", "--first-parent", "--reverse", f"{first}..{last}").split()]
        revisions = [
            Revision(commit[:_LABEL_HASH_DIGITS], commit, position) for position, commit in enumerate(commits)
        ]
        if len(commits) == 1:
            raise InputError("--revisions", f"{names[0]} contains no commits")
    if len(revisions) > MAX_REVISIONS:
        raise InputError("--revisions", f"{len(revisions):,} commits are over the limit of {MAX_REVISIONS}")
    return revisions


def _resolve_commit(name: str) -> str:
    try:
        return _run_git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except InputError:
        raise InputError("--revisions", f"{name} is not a commit of this repository") from None


@contextmanager
def open_worktrees() -> Iterator[Callable[[Revision, str], Target]]:
    """Yield a function that checks out a revision and returns a command's target in it.

    The worktrees are removed on exit. Their paths have one length, since that can affect a program's speed.
    """
    subdirectory = _run_git("rev-parse", "--show-prefix")
    worktrees: list[Path] = []

    def check_out_revision(revision: Revision, command: str) -> Target:
        worktrees.append(Path(root, f"{len(worktrees):03}"))
        _run_git("worktree", "add", "--quiet", "--detach", worktrees[-1], revision.commit)
        fields = _run_git("log", "-1", "--no-show-signature", "--format=%H%n%cI%n%s", revision.commit)
        details = dict(zip(("commit", "date", "subject"), fields.split("\n", 2), strict=True))
        if revision.position is not None:
            details["position"] = str(revision.position)
        directory = worktrees[-1] / subdirectory
        directory.mkdir(parents=True, exist_ok=True)  # an old revision may lack it
        return Target(revision.label, command, directory, _get_environment(), details)

    try:
        with tempfile.TemporaryDirectory(prefix="perfdive-", ignore_cleanup_errors=True) as root:
            yield check_out_revision
    finally:
        # `git worktree prune` would also remove the user's stale worktrees.
        for worktree in worktrees:
            with suppress(InputError):
                _run_git("worktree", "remove", "--force", "--force", worktree)
