"""Shell completion, in the real shells."""

import subprocess
from pathlib import Path

from tests.support import require_program, run_cli


def test_completion_offers_options_and_their_values():
    script = run_cli("completion", "bash")[1]
    probe = "COMP_WORDS=({}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _perfdive; echo ${{COMPREPLY[@]}}"
    lines = [probe.format(words) for words in ("perfdive ch", "perfdive check --ga", "perfdive --view c")]
    result = subprocess.run(["bash", "-c", "\n".join([script, *lines])], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["check", "--gate", "counters calltree cpu"]


def test_fish_completes_commands_values_and_paths(working_directory):
    Path("old.txt").touch()
    probes = [f"complete -C 'perfdive {words}'" for words in ("ch", "--view sy", "old.txt ol")]
    script = "\n".join([run_cli("completion", "fish")[1], *probes])
    result = subprocess.run([require_program("fish"), "-N", "-c", script], capture_output=True, text=True)
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == ["check", "symbols", "old.txt"]
