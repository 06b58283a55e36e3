"""The numbers of a block that its rows are computed from."""

import re
from typing import Any

from perfdive.loaders.formats.perf_stat.blocks import StatBlock
from perfdive.loaders.formats.perf_stat.syntax import (
    DECIMAL_PATTERN,
    detect_decimal_mark,
    parse_decimal,
    parse_number,
)

_METRIC_VALUE_PATTERN = re.compile(f"-?{DECIMAL_PATTERN}")


class Operands:
    """The numeric fields in use. `lines` has the rows of the block, and then its footers."""

    def __init__(self, block: StatBlock) -> None:
        self.lines = [*block.rows, *block.footers.values()]
        self.mark = detect_decimal_mark([*block.footers.values(), *block.rows])
        self.fields: dict[tuple[int, str], int] = {}  # the operand index of each line index and field name
        self._has_decimal_comma = self.mark == ","

    def add_field(self, line: int, name: str) -> int:
        """Return the index of the operand."""
        self._has_decimal_comma |= name != "value" and "," in self.lines[line][name]
        return self.fields.setdefault((line, name), len(self.fields))

    def add_first_field(self, lines: range, name: str) -> int | None:
        """Add the field `name` of the first of `lines` that has it."""
        for line in lines:
            if name in self.lines[line]:
                return self.add_field(line, name)
        return None

    def parse_literals(self, literals: list[str]) -> list[float]:
        """Return the values of `literals`, which has the text of each of `fields`."""
        if not self._has_decimal_comma:
            try:
                return list(map(float, ";".join(literals).replace(",", "").split(";")))
            except ValueError:  # a count has another group separator
                pass
        return [
            parse_number(literal, self.mark)[0] if name == "value" else parse_decimal(literal)
            for (_, name), literal in zip(self.fields, literals, strict=True)
        ]


def parse_metric_value(literal: str, factor: float) -> dict[str, Any]:
    if not _METRIC_VALUE_PATTERN.fullmatch(literal):
        return {"value": None, "missing": "not counted"}
    value, resolution = parse_number(literal)
    return {"value": value * factor, "resolution": resolution and resolution * factor}
