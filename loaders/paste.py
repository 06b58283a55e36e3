"""Strip the markup that web pages, chat clients and terminals add to a pasted file of any format.

A line of markup becomes a blank line, so that messages give the line numbers of the original file.
"""

import re

_PREFIX_BYTES = 1 << 14
_ESCAPE_SEQUENCE = re.compile(rb"\x1b(?:\[[0-9;:?]*[A-Za-z]|\([AB0]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_FENCE = re.compile(rb"^ {0,3}(?:```|~~~)[^`\n]*$", re.MULTILINE)
_GUTTER_BLOCK = re.compile(rb"\s*(?:\| ?)?1[ \t]*\n *2[ \t]*\n(?: *\d+[ \t]*\n)*+(?: ?\|[ \t]*\n)?")
_INLINE_GUTTER = re.compile(rb"^ *(\d+)(?:\t|:| {1,2}|$)", re.MULTILINE)
_TABLE_ROW = re.compile(rb"^\|(?: ?\|)? ?(.*?) ?\|(?: ?\|)?[ \t]*$", re.MULTILINE)
_NUMBERED_TABLE_ROW = re.compile(rb"^\| ?\d+ ?\| ?(.*?) ?\|[ \t]*$", re.MULTILINE)
_SINGLE_CELL_ROW = re.compile(rb"^\| (.*) \|[ \t]*$", re.MULTILINE)
_TABLE_SEPARATOR = re.compile(rb"^\|[-:| \t]+$", re.MULTILINE)
# Web pages pad with no-break spaces. One between digits is a thousands separator, and is kept.
_NO_BREAK_PADDING = re.compile(rb"\xc2\xa0(?:(?<!\d..)|(?!\d))")
_TRAILING_BLANKS = re.compile(rb"(?<![ \t])[ \t]++$", re.MULTILINE)
_WRAPPER_START = re.compile(rb"\s*+[>|12]")  # of every wrapper but a fence
_QUOTE_PREFIX = re.compile(rb"^> ?", re.MULTILINE)
_LOG_TIMESTAMP = re.compile(rb"^\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7}Z(?: |$)", re.MULTILINE)  # of GitHub Actions


def normalize_lines(text: bytes, *, is_ascii: bool = False) -> bytes:
    """Convert newlines, and strip escape sequences and no-break padding. No line depends on another."""
    if ord("\r") in text:  # several times faster than a `bytes` operand on a small file
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if 0x1B in text:
        text = _ESCAPE_SEQUENCE.sub(b"", text)
    if not is_ascii and 0xA0 in text:
        text = _NO_BREAK_PADDING.sub(b" ", text)
    return text


def strip_paste_artifacts(text: bytes) -> bytes:
    text = normalize_lines(text)
    if not _WRAPPER_START.match(text) and not _may_have_fence(text):
        return text
    for start, prefix_pattern in ((b">", _QUOTE_PREFIX), (b"20", _LOG_TIMESTAMP)):
        lines = _get_first_lines(text, start)
        text = prefix_pattern.sub(b"", text) if lines and all(map(prefix_pattern.match, lines)) else text
    for strip_wrapper in (_strip_fences, _strip_gutter_block, _strip_inline_gutter, _strip_table_borders):
        text = strip_wrapper(text)
    return text


def _get_first_lines(text: bytes, start: bytes) -> list[bytes]:
    """Return the first non-blank lines of `text`, or none if it does not begin with `start`."""
    if not text[:256].lstrip().startswith(start):
        return []
    lines = text[:_PREFIX_BYTES].split(b"\n")
    return [line for line in (lines[:-1] if len(text) > _PREFIX_BYTES else lines) if line.strip()]


def _may_have_fence(text: bytes) -> bool:
    return text.find(b"`", 0, _PREFIX_BYTES) >= 0 or text.find(b"~", 0, _PREFIX_BYTES) >= 0


def _strip_fences(text: bytes) -> bytes:
    """Remove code fences, and the text around a single block if that text is prose or the block is JSON."""
    if not (_may_have_fence(text) and _FENCE.search(text, 0, _PREFIX_BYTES)):
        return text
    parts = _FENCE.split(text)
    if len(parts) == 3:
        before, block, after = parts
        if block.lstrip().startswith((b"{", b"[")) or all(map(_is_prose, (before + after).split(b"\n"))):
            return b"\n" * before.count(b"\n") + block
    return b"".join(parts)


def _is_prose(line: bytes) -> bool:
    """Prose has digits only in a sentence, heading or command. "Higher is better" is part of the results."""
    is_sentence = line.startswith((b"#", b"$ ")) or line.rstrip().endswith((b".", b":", b"?", b"!"))
    return (is_sentence or not re.search(rb"\d", line)) and not re.search(rb"[|\t]|(?i:is better)", line)


def _strip_gutter_block(text: bytes) -> bytes:
    """Remove line numbers that precede the content, as copied from a two-cell HTML table."""
    gutter = _GUTTER_BLOCK.match(text)
    if not gutter:
        return text
    numbers = [int(number) for number in re.findall(rb"\d+", gutter[0])]
    body = text[gutter.end() :]
    if numbers != list(range(1, len(numbers) + 1)) or not body.strip():
        return text
    if _TRAILING_BLANKS.search(gutter[0]):
        body = _TRAILING_BLANKS.sub(b"", body)
    if b"|" in gutter[0]:
        body = body.rstrip().removesuffix(b"|")
    return b"\n" * gutter[0].count(b"\n") + body


def _strip_inline_gutter(text: bytes) -> bytes:
    """Remove line numbers that count from 1, as `cat -n` and `grep -n` print them."""
    lines = _get_first_lines(text, b"1")
    numbers = [int(match[1]) if (match := _INLINE_GUTTER.match(line)) else None for line in lines]
    if (len(lines) < 2 and not text.startswith(b"     1\t")) or numbers != list(range(1, len(lines) + 1)):
        return text
    return _INLINE_GUTTER.sub(b"", text)


def _strip_table_borders(text: bytes) -> bytes:
    """Unwrap lines that are each one table row, whose only other cell is empty or a line number."""
    lines = [line for line in _get_first_lines(text, b"|") if not _TABLE_SEPARATOR.match(line)]
    is_numbered = all(line.startswith((b"| %d |" % n, b"|%d|" % n)) for n, line in enumerate(lines, 1))
    row_pattern = _NUMBERED_TABLE_ROW if is_numbered else _TABLE_ROW
    cells = [match[1] if (match := row_pattern.match(line)) else b"|" for line in lines]
    if not cells or (is_numbered and not any(re.search(rb"[A-Za-z]", cell) for cell in cells)):
        return text
    # A name may contain `|`, but a real table has one in its header and in most rows.
    if is_numbered or sum(b"|" in cell for cell in cells) <= len(cells) // 10:
        return row_pattern.sub(rb"\1", _TABLE_SEPARATOR.sub(b"", text))
    if lines[0].count(b"|") == 2 and all(map(_SINGLE_CELL_ROW.match, lines)):
        return _SINGLE_CELL_ROW.sub(rb"\1", text)
    return text
