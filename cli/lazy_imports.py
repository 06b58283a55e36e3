"""Defer imports to their first use (PEP 810) in the `perfdive` command's process.

Polars, Textual, Rich and pyelftools import every feature up front, and a command uses under half of them.
This setting is global to the interpreter, so only `main` applies it, and the Python API never does.
"""

import sys

# pyproject.toml pins these libraries, and tests/cli/test_startup.py checks each name that they import.
# The filter also sees explicit `lazy` imports, so it must accept those of the standard library.
LAZY_PACKAGES = frozenset({"perfdive", "elftools", "polars", "rich", "textual"}) | sys.stdlib_module_names
# `dataclasses` reads these modules' names, such as `ClassVar`, from a module's `__dict__`.
_EAGER_MODULES = frozenset({"dataclasses", "typing"})


def enable_lazy_imports() -> None:
    # asyncio imports ssl if it can, which takes 10 ms. perfdive opens no TLS connection.
    sys.modules.setdefault("ssl", None)  # type: ignore[arg-type]
    sys.set_lazy_imports_filter(_is_import_lazy)
    sys.set_lazy_imports("all")


def _is_import_lazy(importer: str | None, module: str, names: tuple[str, ...] | None) -> bool:
    """Return whether the module `importer` may defer `from module import names`."""
    if module in _EAGER_MODULES:
        return False
    package, _, submodule = module.rpartition(".")
    if package == importer and submodule in (names or ()):
        return False  # importing the submodule later would replace the name, as with the function `pl.len`
    return str(importer).partition(".")[0] in LAZY_PACKAGES
