"""Runs black on just the lines that may need it, since it is too slow for whole files."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

_WIDTH = 88
# Besides long lines, black respaces powers and slices.
_MAY_CHANGE = re.compile(r"\*\*|\[[^\]]*:")
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(rf"{_STRING}|[][(){{}},]")
# Up to the bracket of a call of a dotted name, of a definition, or of a tuple.
_HEAD = re.compile(r" *(?:def \w+|(?:return |[\w., ]+ = )?[A-Za-z_][\w.]*|[\w.]+ = )\(")
_RETURNED_NAMES = re.compile(r"( *return )(\w+(?:, \w+)+)")


def format_source(text: str) -> str:
    import black

    mode = black.Mode({black.mode.TargetVersion.PY310}, _WIDTH)
    return black.format_str(text, mode=mode)


def wrap(text: str) -> str:
    """`text` as black would have it, given that each statement is on one line."""
    lines = text.split("\n")
    pending: dict[str, list[int]] = {}
    is_in_docstring = False
    for position, line in enumerate(lines):
        stripped = line.lstrip()
        is_text = is_in_docstring or stripped.startswith(('"""', "#"))
        if is_in_docstring or stripped.startswith('"""'):
            is_in_docstring ^= line.count('"""') == 1
        # An argument on a line of its own is already as black leaves it.
        if is_text or line.endswith(",") or stripped in ("else:", ""):
            continue
        if _MAY_CHANGE.search(line) or not line.isascii():
            pending.setdefault(line, []).append(position)
        elif len(line) > _WIDTH:
            if split := _split(_RETURNED_NAMES.sub(r"\1(\2)", line)):
                lines[position] = split
            else:
                pending.setdefault(line, []).append(position)
    for line, formatted in _by_black(pending):
        for position in pending[line]:
            lines[position] = formatted
    return "\n".join(lines)


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _items(line: str, start: int) -> tuple[list[str], str]:
    """What the commas divide in the bracket that opens before `start`, and what follows."""
    items, depth = [], 0
    for token in _TOKEN.finditer(line, start):
        mark = token[0]
        depth += (mark in "([{") - (mark in ")]}")
        if depth < 0 or (depth == 0 and mark == ","):
            items.append(line[start : token.start()].strip())
            start = token.end()
        if depth < 0:
            break
    return items, line[start:]


def _split(line: str) -> str | None:
    """A line that is one call, definition or tuple, which black splits in fixed ways.

    None for any other line. Those are few, and black's choices for them are intricate.
    """
    if len(line) <= _WIDTH or re.fullmatch(rf" *(?:{_STRING}),?", line):
        return line
    head = _HEAD.match(line) or re.match(r" *return \(", line)
    if not head or len(head[0]) > _WIDTH:
        return None
    items, tail = _items(line, head.end())
    outer, is_definition = _indent_of(line), head[0].lstrip().startswith("def ")
    is_tuple = head[0].endswith(" (")
    is_whole = len(outer + tail) < _WIDTH if is_definition else tail in ("", ",")
    if not is_whole or not all(items) or (is_tuple and len(items) == 1):
        return None
    inner = f"{outer}    "
    rows = [inner + ", ".join(items)]
    if is_tuple or (is_definition if len(items) == 1 else len(rows[0]) > _WIDTH):
        rows = [f"{inner}{item}," for item in items]
    body = [split for row in rows if (split := _split(row))]
    if len(body) < len(rows):
        return None
    return "\n".join([head[0], *body, f"{outer}){tail}"])


def _by_black(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each statement, and black's form of it. Those of one depth share their `if`s."""
    for indent, group in groupby(sorted(lines, key=_indent_of), _indent_of):
        own = list(group)
        openers = [f"{indent[:width]}if 1:" for width in range(0, len(indent), 4)]
        whole = (
            f"{line}\n{indent}    pass" if line.endswith(":") else line for line in own
        )
        text = re.sub(r"\n+", "\n", format_source("\n".join([*openers, *whole, ""])))
        # Within a statement, only a closing bracket stands at its depth.
        pieces = re.split(rf"\n(?={indent}[^ )\]}}])", f"\n{text.rstrip()}")[1:]
        for line, piece in zip(own, pieces, strict=True):
            yield line, piece.rpartition("\n")[0] if line.endswith(":") else piece
