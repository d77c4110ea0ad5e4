"""The formats for people: source lines with carets, or one line for each finding."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from derivgen.cli.formats.terminal import Painter, printable, width_of
from derivgen.diagnostics import Diagnostic
from derivgen.source import Source, Span

MAX_LINE_LENGTH = 120
_CONTEXT_LENGTH = 30  # What a trimmed line keeps before its first mark.
_ELLIPSIS = "..."


class _Mark(NamedTuple):
    """An underline of the characters `[start:end]` of one line."""

    line: int
    start: int
    end: int
    message: str | None  # None for the finding's own place.


def concise_text(diagnostic: Diagnostic, paint: Painter) -> str:
    place = paint(_place(diagnostic.span), "strong")
    return f"{place}: {_title(diagnostic, paint)}: {printable(diagnostic.message)}\n"


def full_text(diagnostic: Diagnostic, paint: Painter) -> str:
    places: dict[Source, list[tuple[Span, str | None]]] = {}
    for span, message in ((diagnostic.span, None), *diagnostic.labels):
        places.setdefault(span.source, []).append((span, message))
    marks = {
        source: sorted((_mark(*place) for place in group), key=lambda mark: mark[:3])
        for source, group in places.items()
    }
    margin = " " * max(len(str(group[-1].line)) for group in marks.values())
    first, *rest = _lines(diagnostic.message)
    rows = [f"{_title(diagnostic, paint)}: {paint(first, 'strong')}"]
    rows += [f"{margin}   {line}" for line in rest]
    for source, group in places.items():
        rows.append(f"{margin}{paint('-->', 'frame')} {_place(group[0][0])}")
        rows.append(paint(f"{margin} |", "frame"))
        for number, text in _excerpt(source, marks[source], diagnostic.severity, paint):
            rows.append(f"{paint(f'{number:>{len(margin)}} |', 'frame')} {text}")
    if diagnostic.help:
        first, *rest = _lines(diagnostic.help)
        rows.append(f"{margin} {paint('=', 'frame')} help: {first}")
        rows += [f"{margin}         {line}" for line in rest]
    return "".join(f"{row.rstrip()}\n" for row in rows) + "\n"


def _lines(text: str) -> list[str]:
    return [printable(line) for line in text.rstrip("\n").split("\n")]


def _title(diagnostic: Diagnostic, paint: Painter) -> str:
    return paint(f"{diagnostic.severity}[{diagnostic.rule}]", diagnostic.severity)


def _place(span: Span) -> str:
    line, column = span.source.position(span.start)
    return f"{printable(span.source.path)}:{line}:{column}"


def _mark(span: Span, message: str | None) -> _Mark:
    """A span over several lines is marked on its first."""
    line, column = span.source.position(span.start)
    start = column - 1
    end = min(start + span.end - span.start, len(span.source.line_text(line)))
    return _Mark(line, start, max(end, start + 1), message)


def _excerpt(
    source: Source, marks: Sequence[_Mark], severity: str, paint: Painter
) -> Iterator[tuple[str, str]]:
    """Each row to show, after its line number if it has one."""
    for line, on_line in groupby(marks, lambda mark: mark.line):
        text = source.line_text(line)
        pending = list(on_line)
        while pending:
            # A long line is shown in pieces around its marks.
            latest = len(text) - MAX_LINE_LENGTH
            start = max(min(pending[0].start - _CONTEXT_LENGTH, latest), 0)
            end = start + MAX_LINE_LENGTH
            is_cut = end < len(text)
            shown = [mark for mark in pending if mark.start < end or not is_cut]
            pending = pending[len(shown) :]
            opening = _ELLIPSIS if start else ""
            closing = _ELLIPSIS if is_cut else ""
            yield str(line), opening + _displayed(text[start:end]) + closing
            cells = [
                mark._replace(
                    start=width_of(opening + _displayed(text[start : mark.start])),
                    end=width_of(
                        opening + _displayed(text[start : min(mark.end, end)])
                    ),
                )
                for mark in shown
            ]
            for row in _underlines(cells, severity, paint):
                yield "", row


def _displayed(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _underlines(marks: Sequence[_Mark], severity: str, paint: Painter) -> Iterator[str]:
    """Marks share a row until one would run into another's message."""
    row, used = "", 0
    for mark in marks:
        if mark.start < used:
            yield row
            row, used = "", 0
        length = max(mark.end - mark.start, 1)
        if mark.message is None:
            text, role = "^" * length, severity
        else:
            text, role = f"{'-' * length} {printable(mark.message)} ", "frame"
        row += " " * (mark.start - used) + paint(text, role)
        used = mark.start + width_of(text)
    yield row
