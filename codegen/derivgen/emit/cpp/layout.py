"""Lays C++ out for readers, and notes which lines come from which formula."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from derivgen.source import Span

_WIDTH = 100
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[(){}]|, | (?:[-+*/?:=]|&&|\|\|) ')
# Where to break a line, best first.
_BREAKS = (
    (", ",),
    (" = ",),
    (" ? ", " : "),
    (" || ",),
    (" && ",),
    (" + ", " - "),
    (" * ", " / "),
)
_MARK = re.compile("\0(.+?)\0")


def indented(lines: Iterable[str], depth: int = 1) -> list[str]:
    return [line and "  " * depth + line for line in lines]


class Marks:
    """Hands out marks to put into the text, and takes them out again.

    Those of different owners differ, so one file can gather their `spans`.
    """

    def __init__(self, owner: str = "") -> None:
        self.owner = owner
        self.spans: dict[str, Span] = {}

    def of(self, span: Span) -> str:
        self.spans[name := f"{self.owner} {len(self.spans)}"] = span
        return f"\0{name}\0"

    def finish(self, text: str) -> tuple[str, list[tuple[int, Span]]]:
        """`text`, wrapped and without its marks, and the line at which each stood."""
        lines: list[str] = []
        origins = []
        for line in text.split("\n"):
            if "\0" in line:
                origins += [
                    (len(lines) + 1, self.spans[found]) for found in _MARK.findall(line)
                ]
                line = _MARK.sub("", line)
                if not line.strip():
                    continue
            lines += wrapped(line)
        return "\n".join(lines), origins


def wrapped(line: str) -> Iterator[str]:
    code = line.lstrip()
    if len(line) <= _WIDTH or code.startswith(("//", "#")):
        yield line
        return
    indent = line[: len(line) - len(code)]
    cuts, is_continued = _cuts(code)
    if not cuts or len(indent) > _WIDTH // 2:
        yield line
        return
    for start, stop in zip([0, *cuts], [*cuts, len(code)], strict=True):
        yield from wrapped(
            indent + "    " * (is_continued and start > 0) + code[start:stop].strip()
        )


@lru_cache(maxsize=4096)
def _cuts(code: str) -> tuple[list[int], bool]:
    """Where to break `code`, and whether what follows a break is indented further."""
    openings: list[int] = []
    groups: list[tuple[int, int]] = []
    outer: list[re.Match[str]] = []
    for match in _TOKEN.finditer(code):
        token = match[0]
        if token in ("(", "{"):
            openings.append(match.end())
        elif token in (")", "}"):
            if openings:
                start = openings.pop()
                groups += [] if openings else [(start, match.start())]
        elif not openings and token[0] != '"':
            outer.append(match)
    for tokens in _BREAKS:
        cuts = [match.end() for match in outer if match[0] in tokens]
        if cuts:
            return cuts, tokens[0] == " = " or code.startswith("return ")
    start, stop = max(groups, key=lambda group: group[1] - group[0], default=(0, 0))
    return [start] * (stop - start > 10), True
