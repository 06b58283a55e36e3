"""Deterministic times for `perfdive run`, so that a verdict does not depend on the machine's load."""

import resource
from dataclasses import replace

from perfdive.collectors.process import Launcher


def use_declared_durations(monkeypatch):
    """Run each command, but record the seconds that it prints to standard error (default 1) as its times."""
    run_process = Launcher.run_process

    def run_with_declared_duration(*args, **kwargs):
        result = run_process(*args, **kwargs)
        seconds = float(result.stderr_tail) if result.stderr_tail.strip().isdigit() else 1.0
        usage = resource.struct_rusage((seconds, 0.0, 1024, *[0] * 13))
        return replace(result, elapsed_seconds=seconds, usage=usage)

    monkeypatch.setattr(Launcher, "run_process", run_with_declared_duration)
