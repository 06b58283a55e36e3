"""Read the first-parent history of a git repository."""

import os
import subprocess
from typing import NamedTuple

from perfdive.model import InputError

_FORMAT = "--format=%H%x00%cI%x00%D%x00%s"


class RepositoryCommit(NamedTuple):
    hash: str
    time: str
    tags: list[str]
    subject: str


def list_first_parents(repository: str) -> list[RepositoryCommit]:
    """Return the first-parent ancestors of HEAD, oldest first."""
    path = os.path.expanduser(repository)  # noqa: PTH111
    command = ["git", "-C", path, "rev-list", "--first-parent", "--reverse", _FORMAT, "HEAD", "--"]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        raise InputError("--repository", f"cannot run git: {error.strerror}") from None
    if result.returncode:
        cause = result.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        raise InputError("--repository", f"{repository}: {cause}")
    records = (
        line.split("\0", 3) for line in result.stdout.decode(errors="replace").split("\n") if "\0" in line
    )
    return [
        RepositoryCommit(
            commit, time, [ref[5:] for ref in refs.split(", ") if ref.startswith("tag: ")], subject
        )
        for commit, time, refs, subject in records
    ]
