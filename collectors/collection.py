"""One invocation of `perfdive run`: build the targets, measure them, and write a directory for each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from perfdive.collectors.commands import Target, derive_benchmark_name
from perfdive.collectors.experiment import Experiment, Progress, Reporter, RunOptions
from perfdive.collectors.machine import measure_busy_cpus, read_machine_settings
from perfdive.collectors.perf import probe_perf
from perfdive.collectors.process import Launcher, open_launcher
from perfdive.collectors.results import SettingRow, TargetResults, create_setting_rows, write_results
from perfdive.collectors.revisions import Revision, describe_head, has_uncommitted_changes, open_worktrees
from perfdive.immutable import value_class

_BUSY_CPUS, _BUSY_SHARE = 0.5, 0.1  # a machine is busy if its utilization exceeds both


@value_class
class CollectionRequest:
    targets: Sequence[Target]  # exactly one if there are `revisions`
    output_directory: Path
    options: RunOptions
    revisions: Sequence[Revision] = ()
    build_command: str | None = None
    needs_profiles: bool = True


def collect_results(request: CollectionRequest, reporter: Reporter, saved_labels: list[str]) -> None:
    """Append the label of each run that is written to `saved_labels`, also on `SignalInterrupt`."""
    with ExitStack() as cleanup:
        launcher = cleanup.enter_context(open_launcher())
        perf = probe_perf(request.needs_profiles)
        if perf.limitation:
            reporter.show_warning(perf.limitation)
        targets = request.targets
        if request.revisions:
            targets = list(_build_revisions(request, launcher, reporter, cleanup))
        results = [TargetResults(target, request.output_directory / target.label) for target in targets]
        benchmark = derive_benchmark_name(request.targets)
        settings = _collect_settings(request, reporter)
        experiment = Experiment(results, request.options, perf, launcher, reporter)

        def save_results() -> None:
            for item in results:
                if item.samples and item.target.label not in saved_labels:
                    write_results(item, benchmark, settings)
                    saved_labels.append(item.target.label)

        cleanup.callback(save_results)
        experiment.measure_targets()
        save_results()
        experiment.record_profiles(benchmark)


def _build_revisions(
    request: CollectionRequest, launcher: Launcher, reporter: Reporter, cleanup: ExitStack
) -> Iterator[Target]:
    """Yield the target of each revision that builds, and write build.log for any other."""
    if has_uncommitted_changes():
        reporter.show_warning("the working tree has uncommitted changes, which are not measured")
    check_out_revision = cleanup.enter_context(open_worktrees())
    for index, revision in enumerate(request.revisions):
        reporter.show_progress(Progress("Building", index, len(request.revisions), revision.label))
        target = check_out_revision(revision, request.targets[0].command)
        build = launcher.run_process(["sh", "-c", f"exec >&2; {request.build_command or ':'}"], target)
        if not build.failure:
            yield target
            continue
        log_path = request.output_directory / revision.label / "build.log"
        log_path.parent.mkdir()
        log_path.write_text(build.stderr_tail, "utf-8")
        reporter.show_warning(f"{revision.label} failed to build ({log_path}): {build.failure}")


def _collect_settings(request: CollectionRequest, reporter: Reporter) -> list[SettingRow]:
    """Return the settings that all runs share, and warn if the machine is busy."""
    options = request.options
    cpus = options.cpus or os.sched_getaffinity(0)
    busy_cpus = measure_busy_cpus(cpus)
    if busy_cpus > max(_BUSY_CPUS, _BUSY_SHARE * len(cpus)):
        reporter.show_warning(f"the machine is busy: other processes use {busy_cpus:.1f} of {len(cpus)} CPUs")
    method = {
        "warmup": str(options.warmup_count),
        "prepare": options.prepare_command,
        "build": request.build_command,
        "pinned_cpus": ",".join(map(str, sorted(options.cpus))),
    }
    volatile = {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "load_average": f"{os.getloadavg()[0]:.2f}",
        "busy_cpus": f"{busy_cpus:.1f}",
    }
    commit = None if request.revisions else describe_head()
    return [
        *create_setting_rows("machine", read_machine_settings(cpus)),
        *create_setting_rows("run", {key: value for key, value in method.items() if value}),
        *create_setting_rows("run", volatile, "noise"),
        *create_setting_rows("git", {"commit": commit} if commit else {}),
    ]
