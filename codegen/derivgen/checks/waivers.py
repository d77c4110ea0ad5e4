"""Finds the `# derivgen: ignore[rule]` comments of a file, and what each covers."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import yaml

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.spec.document import read_document
from derivgen.frontend.spec.fields import entry_name
from derivgen.source import Source, Span

_WAIVER = re.compile(
    r"#[^\S\r\n]*derivgen[^\S\r\n]*:[^\S\r\n]*ignore\b"
    r"(?:[^\S\r\n]*\[(?P<rules>[^][#\r\n]*)\])?(?P<reason>[^#\r\n]*)"
)
_RULE = re.compile(r"[^,\s]+")
# A scalar's anchor, tag and block header, each of which a comment may follow.
_OPENING = re.compile(r"(?:[&!]\S*\s+(?:#.*\s+)*)*(?:[|>][^\r\n]*)?")


@dataclass(frozen=True, eq=False)
class Waiver:
    span: Span  # From the `#` to the end of the comment.
    rules: tuple[Span, ...]
    has_reason: bool
    lines: frozenset[int]
    op: str | None  # The entry that it is in.
    # What aliases in those lines stand for. Other entries share that text.
    aliased_lines: frozenset[int]


class _Part(NamedTuple):
    """A key with its value, or a whole entry."""

    lines: range
    node: yaml.Node
    op: str | None


def is_waived(diagnostic: Diagnostic) -> bool:
    """Whether a comment waives `diagnostic`, for findings that lint does not make."""
    return bool(waiving_rules(diagnostic))


def waiving_rules(diagnostic: Diagnostic) -> list[Span]:
    """Each place where a comment names the rule of `diagnostic`, and covers it."""
    source, line = diagnostic.span.source, diagnostic.line
    return [
        rule
        for waiver in _waivers_by_line(source).get(line, ())
        if line in waiver.lines or diagnostic.op == waiver.op
        for rule in waiver.rules
        if source.text[rule.start : rule.end] == diagnostic.rule
    ]


@lru_cache(maxsize=16)
def _waivers_by_line(source: Source) -> dict[int, list[Waiver]]:
    by_line: dict[int, list[Waiver]] = {}
    for waiver in find_waivers(source):
        for line in waiver.lines | waiver.aliased_lines:
            by_line.setdefault(line, []).append(waiver)
    return by_line


@lru_cache(maxsize=16)
def find_waivers(source: Source) -> Sequence[Waiver]:
    matches = list(_WAIVER.finditer(source.text))
    if not matches:
        return ()
    # The model keeps no layout, and most files need none, so this reads the YAML again.
    document = read_document(source.path, source.text.encode())
    if document.root is None:
        return ()
    layout = _Layout(source, document.root)
    return [
        layout.waiver(match) for match in matches if layout.is_comment(match.start())
    ]


class _Layout:
    def __init__(self, source: Source, root: yaml.Node) -> None:
        self.source = source
        self.scalars = sorted(_scalar_extents(source, root))
        # By line: what a comment on that line covers.
        self.parts: dict[int, list[_Part]] = {}
        self.entries: list[_Part] = []
        self._visit(root, None, set())
        lines = range(1, len(source.line_starts) + 1)
        self.filled_lines = [line for line in lines if not self._is_blank(line)]

    def is_comment(self, offset: int) -> bool:
        index = bisect_right(self.scalars, offset, key=lambda extent: extent[0])
        return not index or offset >= self.scalars[index - 1][1]

    def waiver(self, match: re.Match[str]) -> Waiver:
        source = self.source
        line = source.position(match.start())[0]
        parts = self._covered_parts(line)
        rules = _RULE.finditer(source.text, *match.span("rules"))
        return Waiver(
            Span(source, match.start(), match.start() + len(match[0].rstrip())),
            tuple(Span(source, *rule.span()) for rule in rules if match["rules"]),
            bool(match["reason"].strip()),
            frozenset([line]).union(*(part.lines for part in parts)),
            next((part.op for part in parts if part.op), None),
            frozenset(
                line
                for part in parts
                for node in _descendants(part.node)
                if isinstance(node, yaml.ScalarNode)
                for line in self._lines(node.start_mark.index, node.end_mark.index)
            ),
        )

    def _covered_parts(self, line: int) -> list[_Part]:
        """A comment on a line of its own stands for one on the next line."""
        if line in self.parts:
            return self.parts[line]
        index = bisect_left(self.filled_lines, line)
        target = self.filled_lines[index] if index < len(self.filled_lines) else 0
        if not target or self._indent(line) > self._indent(target):
            # It may be indented as the last line of the entry before it.
            index = bisect_left(self.entries, line, key=lambda item: item.lines.start)
            for entry in self.entries[index - 1 : index]:
                if self._indent(line) > self._indent(entry.lines.start):
                    return [entry]
        return self.parts.get(target, [])

    def _is_blank(self, line: int) -> bool:
        return self.source.line_text(line).lstrip(" \t-")[:1] in ("", "#")

    def _indent(self, line: int) -> int:
        text = self.source.line_text(line)
        return len(text) - len(text.lstrip())

    def _lines(self, start: int, end: int) -> range:
        end = start + len(self.source.text[start:end].rstrip())
        first, last = (self.source.position(offset)[0] for offset in (start, end))
        return range(first, last + 1)

    def _visit(self, node: yaml.Node, op: str | None, seen: set[yaml.Node]) -> int:
        """Records the parts in `node`, and gives the offset where its text ends."""
        if node in seen:
            return 0  # An alias has the place of its anchor.
        seen.add(node)
        start: int = node.start_mark.index
        if isinstance(node, yaml.ScalarNode):
            end: int = node.end_mark.index
            return end
        if isinstance(node, yaml.SequenceNode):
            ends = [self._visit(item, op, seen) for item in node.value]
            return max(ends, default=start)
        is_entry = op is None and any(key.value == "name" for key, _ in node.value)
        if is_entry:
            op = entry_name(node) or ""
        end = start
        heading = [*self._lines(start, start)]
        for key, value in node.value:
            end = max(end, key.end_mark.index, self._visit(value, op, seen))
            lines = self._lines(key.start_mark.index, end)
            # A comment on any line of a formula covers all of it.
            for line in lines if isinstance(value, yaml.ScalarNode) else lines[:1]:
                self.parts.setdefault(line, []).append(_Part(lines, value, op))
            if key.value == "name":
                heading += lines
        if is_entry:
            self.entries.append(_Part(self._lines(start, end), node, op))
            for line in set(heading):
                self.parts.setdefault(line, []).append(self.entries[-1])
        return end


def _scalar_extents(source: Source, root: yaml.Node) -> Iterator[tuple[int, int]]:
    """Where a `#` is text. In a formula that keeps its lines, it opens a comment."""
    nodes = _descendants(root)
    mappings = (node for node in nodes if isinstance(node, yaml.MappingNode))
    docs = {
        value for node in mappings for key, value in node.value if key.value == "doc"
    }
    for node in nodes:
        if isinstance(node, yaml.ScalarNode) and (node.style != "|" or node in docs):
            start, end = node.start_mark.index, node.end_mark.index
            opening = _OPENING.match(source.text, start, end)
            yield opening.end() if opening else start, end


def _descendants(root: yaml.Node) -> set[yaml.Node]:
    seen: set[yaml.Node] = set()
    pending = [root]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if isinstance(node, yaml.MappingNode):
                pending += [item for pair in node.value for item in pair]
            elif isinstance(node, yaml.SequenceNode):
                pending += node.value
    return seen
