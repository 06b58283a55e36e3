"""Dataclasses whose immutability is checked by mypy, and not at run time.

A dataclass compiles each of its methods when its module is imported, and a first screen defines about 50.
Omitting `frozen` and sharing one `__repr__` makes that over twice as fast.
"""

from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class[T](cls: type[T]) -> type[T]:
    """Like `dataclass(frozen=True)`: instances are compared and hashed by their fields."""
    return dataclass(_add_repr(cls), repr=False, unsafe_hash=True)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def identity_class[T](cls: type[T]) -> type[T]:
    """Like `dataclass(frozen=True, eq=False)`: instances are compared and hashed by their identity."""
    return dataclass(_add_repr(cls), repr=False, eq=False)


def _add_repr[T](cls: type[T]) -> type[T]:
    cls.__repr__ = _format_fields  # type: ignore[method-assign]
    return cls


def _format_fields(instance: Any) -> str:
    values = (f"{item.name}={getattr(instance, item.name)!r}" for item in fields(instance) if item.repr)
    return f"{type(instance).__name__}({', '.join(values)})"
