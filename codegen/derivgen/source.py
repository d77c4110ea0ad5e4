"""Files, and positions in them."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from itertools import accumulate, islice
from typing import Any, NamedTuple

import yaml

from derivgen.limits import MAX_FORMULA_LENGTH


@dataclass(eq=False, repr=False)
class Source:
    """A file's text, with its line ends as they were saved."""

    path: str
    text: str
    encoding: str = "utf-8"

    def __repr__(self) -> str:
        return f"Source({self.path!r})"

    @cached_property
    def line_starts(self) -> list[int]:
        # With one more character, even an empty last line is a line.
        lines = StringIO(f"{self.text} ", newline="").readlines()
        return [0, *accumulate(map(len, lines[:-1]))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of `offset`, both from 1."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1

    def line_text(self, line: int) -> str:
        starts = self.line_starts
        end = starts[line] if line < len(starts) else len(self.text)
        return self.text[starts[line - 1] : end].rstrip("\r\n")


class Span(NamedTuple):
    """The characters `source.text[start:end]`."""

    source: Source
    start: int
    end: int


# What comes before a scalar's first character: anchor, tag, quote or block header.
_PROPERTIES = r"(?:[&!]\S*\s+(?:#.*\s+)*)*"
_OPENING = {
    "": _PROPERTIES,
    "'": _PROPERTIES + "'",
    '"': _PROPERTIES + '"',
    "|": _PROPERTIES + r"[^\r\n]*",
    ">": _PROPERTIES + r"[^\r\n]*",
}
# Group 1 is the spelling of one character that is not white space.
_VISIBLE = r"(\S)"
_VISIBLE_IN_QUOTES = {
    "'": r"(''|\S)",
    '"': r"\\[\sntrvfN_LP]|(\\x..|\\u.{4}|\\U.{8}|\\.|\S)",
}


def _is_visible(spelling: str | None) -> bool:
    if spelling and len(spelling) > 2:  # A character by its number, such as `\x20`.
        return not chr(int(spelling[2:], 16)).isspace()
    return bool(spelling)


@dataclass(eq=False, repr=False)
class Text:
    """A YAML scalar: its value, and where in the file each character of it stands."""

    value: str
    source: Source
    start: int
    end: int
    style: str = ""  # One of ' " | >, or empty for a plain scalar.

    def __repr__(self) -> str:
        return f"Text({self.value!r})"

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    def locate(self, start: int, end: int) -> Span:
        """Where `value[start:end]` is in the file."""
        offsets, spellings = self._alignment
        if not spellings:
            return self.span
        first = bisect_right(offsets, start - 1)
        if first >= len(spellings):
            return Span(self.source, spellings[-1][1], spellings[-1][1])
        last = min(max(bisect_right(offsets, end - 1) - 1, first), len(spellings) - 1)
        return Span(self.source, spellings[first][0], spellings[last][1])

    @cached_property
    def _alignment(self) -> tuple[list[int], list[tuple[int, int]]]:
        # Folding and indentation change only white space, so the other characters pair up.
        source, start, end = self.span
        opening = re.compile(_OPENING[self.style]).match(source.text, start, end)
        pattern = re.compile(_VISIBLE_IN_QUOTES.get(self.style, _VISIBLE))
        matches = pattern.finditer(
            source.text, opening.end() if opening else start, end
        )
        visible = re.finditer(_VISIBLE, self.value[: MAX_FORMULA_LENGTH + 1])
        offsets = [match.start() for match in visible]
        spellings = (match.span() for match in matches if _is_visible(match[1]))
        return offsets, list(islice(spellings, len(offsets)))


def plain_data(node: Any) -> Any:
    """The value of a YAML node as lists, dictionaries and strings."""
    if isinstance(node, yaml.SequenceNode):
        return [plain_data(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): plain_data(value) for key, value in node.value}
    return node.value
