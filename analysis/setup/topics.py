"""Recognise settings that affect performance, such as the CPU or the compiler, by their keys."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfdive.analysis.setup.alignment import Setting


class Topic(NamedTuple):
    name: str
    key_patterns: tuple[str, ...]  # match the end of a snake-case key; the most specific is first
    value_pattern: str = ""  # rejects homonyms: a kernel may also be "matmul", and a CPU "3"

    def accepts_value(self, value: str) -> bool:
        return bool(re.search(self.value_pattern, value, re.IGNORECASE))

    def select_settings(self, settings: Sequence[Setting]) -> Iterator[Setting]:
        for pattern in self.key_patterns:
            suffix = re.compile(rf"(?:^|_)(?:{pattern})$")
            yield from (setting for setting in settings if suffix.search(setting.snake_case_suffix))


CONFOUNDERS = (
    Topic(
        "CPU",
        (
            r"(?:cpu|proc|processor)_(?:model_name|name|model|brand|brand_raw)|cpu_?desc",
            r"cpu_sub_name|(?<!per_)(?<!num_)cpu|cpuid|uarch(?:_name)?",
            r"(?:go)?arch|architecture|machine_info_machine",
        ),
        "[a-z]",
    ),
    Topic("CPU count", (r"num_(?:cpus|proc)|cpus_online|cpu_count|nproc|cpu_s|nb_cores",)),
    Topic("governor", (r"governor|cpu_scaling(?:_enabled)?|no_turbo|turbo|boost",)),
    Topic(
        "clock",
        (
            r"(?<!gpu_)cur(?:rent)?_freq(?:uency)?|mhz_per_cpu|cpu_(?:freq|frequency|clock)|currentclockspeed",
            r"(?<!gpu_)max_freq(?:uency)?|cpu_max_mhz|hz_advertised_friendly",
        ),
    ),
    Topic(
        "compiler",
        (
            r"compiler(?:_version)?(?:_str|_name)?|(?:gcc|clang|llvm|rustc|cc|go)_?version",
            r"cc|cxx|toolchain|(?:jdk|vm|python|java)_?version",
        ),
        r"\d|cc|clang|\+\+|icp?x|fort|llvm|msvc|rustc",
    ),
    Topic(
        "kernel",
        (r"kernel(?:_version|_release)?|os_(?:name_short|release|version)|uname|info_release", "(?:go)?os"),
        r"\d\.\d|linux|darwin|windows|bsd",
    ),
    Topic("machine", (r"host(?:_?name)?|nodename|machine_info_node",)),
)
FLAGS = Topic("flags", (r"[a-z]*flags(?:_[a-z]+)?|[a-z]*opts|options",), r"^\s*(?:$|-|/[a-z]\w*(?:[\s:]|$))")
DESCRIPTION_TOPICS = (
    Topic("program", (r"data_uoa|basebinary|executable|^command|binary|program",)),
    Topic("launcher", ("mpi_command",)),
    *(topic for topic in CONFOUNDERS if topic.name in ("CPU", "clock", "compiler", "kernel")),
)
