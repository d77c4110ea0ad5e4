"""Lays text out for a terminal."""

from collections.abc import Iterable, Sequence
from textwrap import wrap

_WIDTH = 88


def table(rows: Iterable[tuple[str, Sequence[str]]], indent: str = "  ") -> list[str]:
    """Two columns. Each text of a row starts a line of its own."""
    rows = list(rows)
    margin = len(indent) + max(len(key) for key, _ in rows) + 2
    lines = []
    for key, texts in rows:
        cells = [line for text in texts for line in wrapped(text, margin)]
        lines.append(f"{indent}{key}".ljust(margin) + cells[0])
        lines += [" " * margin + cell for cell in cells[1:]]
    return lines


def wrapped(text: str, margin: int = 0) -> list[str]:
    width = max(_WIDTH - margin, 40)
    return wrap(text, width, break_long_words=False, break_on_hyphens=False)
