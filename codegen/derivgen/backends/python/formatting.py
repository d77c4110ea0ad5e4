"""Runs black on just the lines that may need it, since it is too slow for whole files."""

from __future__ import annotations

import re

_WIDTH = 88
# Besides long lines, black respaces powers and slices.
_MAY_CHANGE = re.compile(r"\*\*|\[[^\]]*:")
_SEPARATOR = "derivgen_separator"
# `name(plain, plain)`, which black splits in one of two fixed ways.
_PLAIN_CALL = re.compile(r"( *(?:def |return |\w+ = )?[\w.]+\()([\w, .=]+)(\):?)")


def format_source(text: str) -> str:
    import black

    return black.format_str(text, mode=black.Mode(line_length=_WIDTH))


def wrap(text: str) -> str:
    """`text` as black would have it, given that each statement is on one line."""
    lines = text.split("\n")
    pending = []
    is_in_docstring = False
    for position, line in enumerate(lines):
        stripped = line.lstrip()
        is_text = is_in_docstring or stripped.startswith(('"""', "#"))
        if is_in_docstring or stripped.startswith('"""'):
            is_in_docstring ^= line.count('"""') == 1
        # An argument on a line of its own is already as black leaves it.
        if is_text or line.endswith(",") or stripped in ("else:", ""):
            continue
        if _MAY_CHANGE.search(line) or (len(line) > _WIDTH or not line.isascii()):
            call = _PLAIN_CALL.fullmatch(line) if line.isascii() else None
            if call:
                lines[position] = _split_call(*call.groups())
            else:
                pending.append(position)
    if pending:
        formatted = format_source(
            "".join(_in_context(lines[position]) for position in pending)
        )
        for position, piece in zip(
            pending, formatted.split(f"\n{_SEPARATOR}\n"), strict=False
        ):
            lines[position] = _out_of_context(piece, lines[position])
    return "\n".join(lines)


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _split_call(head: str, arguments: str, tail: str) -> str:
    outer = _indent_of(head)
    inner = outer + "    "
    parts = arguments.split(", ")
    is_lone_parameter = len(parts) == 1 and head.lstrip().startswith("def ")
    if is_lone_parameter or (len(inner + arguments) > _WIDTH and len(parts) > 1):
        arguments = f",\n{inner}".join(parts) + ","
    return f"{head}\n{inner}{arguments}\n{outer}{tail}"


def _in_context(line: str) -> str:
    indent = _indent_of(line)
    openers = "".join(f"{indent[:width]}if 1:\n" for width in range(0, len(indent), 4))
    body = f"{indent}    pass\n" if line.endswith(":") else ""
    return f"{openers}{line}\n{body}{_SEPARATOR}\n"


def _out_of_context(piece: str, line: str) -> str:
    lines = [item for item in piece.split("\n") if item]
    return "\n".join(
        lines[len(_indent_of(line)) // 4 : len(lines) - line.endswith(":")]
    )
