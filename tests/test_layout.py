"""Properties of the source tree and of the package as a whole."""

import subprocess
import sys


def test_report_does_not_import_slow_modules():
    slow_modules = "textual pandas scipy pyarrow capstone elftools"
    code = "import sys; from perfdive.cli.main import run_command; run_command(['demo']); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not set(slow_modules.split()) & set(process.stdout.splitlines()[-1].split())
