import subprocess

from tests.support import require_program
from tests.tui.scenes import Scene


def write_objects():
    """Assemble synthetic objects, so that their sizes do not depend on the compiler's version."""
    for run, types, text_size, buffer_size in (("old", "i", 2100, 4096), ("new", "ilfd", 6900, 65536)):
        functions = {"main": 640, "_ZN4json6Parser5parseEv": 9200, "_ZN4json6Writer5writeEv": 5100}
        for index, code in enumerate(types):
            functions[f"_ZN3geo4GridI{code}E4fillEv"] = 2400 + 320 * index
            functions[f"_ZN3geo4GridI{code}E6resizeEm"] = 880 + 64 * index
        text = "".join(
            f".globl {name}\n.type {name}, %function\n"
            f"{name}: .fill {size // 4}, 4, 0xd503201f\n.size {name}, {size}\n"
            for name, size in functions.items()
        )
        text += f".section .rodata\n.fill {text_size}, 1, 65\n"
        text += f".bss\n.type cache, %object\ncache: .zero {buffer_size}\n.size cache, {buffer_size}\n"
        command = [require_program("aarch64-linux-gnu-gcc"), "-c", "-x", "assembler", "-", "-o", f"{run}.o"]
        subprocess.run(command, input=text.encode(), check=True)


TITLE, ORDER = "Size", 36
SCENES = [
    Scene(
        "size-sections",
        "Memory and file size by section",
        "old.o new.o",
        "S enter",
        write_inputs=write_objects,
    ),
    Scene(
        "size-namespaces",
        "By namespace, with the instances of a template merged",
        "old.o new.o",
        "S v v + g j j",
        "160x24",
        write_inputs=write_objects,
    ),
]
