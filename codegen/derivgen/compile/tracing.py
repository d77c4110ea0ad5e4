"""Traces the compiler's errors back to the spec.

`#line` would do that too, but then a new comment in the spec would recompile everything.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from derivgen.diagnostics import Diagnostic
from derivgen.ir.spec import Spec
from derivgen.source import Span

# For each C++ file, the first line of each stretch and the spec's text behind it.
Origins = Mapping[str, Sequence[tuple[int, Span]]]

_PLACED = re.compile(r"(?P<file>.+?):(?P<line>\d+):(?:\d+:)? +(?P<text>.*)")
_ERROR = re.compile(r"(?:fatal )?error: (.*)")
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )([\w:]+)")
_NO_HEADER = re.compile(r"'?(.+?)(?:: No such file or directory|' file not found)")
_ATEN_HEADER = re.compile(r"ATen/ops/(\w+?)(?:_ops)?\.h")
_NO_METHOD = re.compile(
    r"(?:.*at::Tensor. has no member named .(\w+)|no member named '(\w+)' in 'at::Tensor')"
)
_MAX_MESSAGE_LENGTH = 300


def trace_errors(
    log: str, folder: Path, origins: Origins, spec: Spec
) -> list[Diagnostic]:
    """One finding for each formula or helper that `log` blames, and at least one."""
    findings: dict[Span, Diagnostic] = {}

    def report(span: Span, message: str, help: str | None) -> None:
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[:_MAX_MESSAGE_LENGTH]}..."
        finding = Diagnostic(
            "compile-error", message, span, _op_at(spec, span), help=help
        )
        findings.setdefault(span, finding)

    for message, places in _errors(log):
        header = _NO_HEADER.fullmatch(message)
        includers = [
            item for item in spec.helpers if header and header[1] in item.includes
        ]
        if includers:
            help = "name the folder that holds it with `-I DIR`"
            report(includers[0].name_text.span, message, help)
            continue
        function = None
        if header and (aten := _ATEN_HEADER.fullmatch(header[1])):
            function, places = aten[1], _uses(aten[1], places[0][0])
        elif method := _NO_METHOD.match(message):
            function = method[1] or method[2]
        if traced := _first_origin(places, folder.resolve(), origins):
            span, place = traced
            if function and (op := _op_at(spec, span)):
                message = f"`{op}` calls `{function}`, which this torch does not have"
            report(span, f"the C++ does not compile: {message}", f"it is at {place}")
    undefined = set(_UNDEFINED.findall(log))
    for helper in spec.helpers:
        if helper.cpp and helper.cpp.removeprefix("::") in undefined:
            message = f"no source defines `{helper.cpp}` as its header declares it"
            report(helper.name_text.span, message, "pass its file with `--source FILE`")
    if not findings:
        help = "the compiler's own messages are on standard error"
        report(Span(spec.source, 0, 0), "the C++ build failed", help)
    return list(findings.values())


def _errors(log: str) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """Each error, with its own place and then those of the code that led to it."""
    message = None
    places: list[tuple[str, int]] = []
    callers: list[tuple[str, int]] = []
    for match in filter(None, map(_PLACED.match, log.splitlines())):
        place, text = (match["file"], int(match["line"])), match["text"]
        if text.startswith("required from"):  # g++ puts these before the error.
            callers.append(place)
        elif text.startswith(("note: in expansion", "note: in instantiation")):
            places.append(place)
        elif not text.startswith("note:"):
            if message:
                yield message, places
            error = _ERROR.match(text)
            message, places, callers = error and error[1], [place, *callers], []
    if message:
        yield message, places


def _uses(function: str, file: str) -> list[tuple[str, int]]:
    call = re.compile(rf"\bat::(?:_ops::)?{function}(?:_\w*)?(?:::call)?\(")
    lines = Path(file).read_text("utf-8", "replace").split("\n")
    return [(file, number) for number, line in enumerate(lines, 1) if call.search(line)]


def _first_origin(
    places: list[tuple[str, int]], folder: Path, origins: Origins
) -> tuple[Span, str] | None:
    for file, line in places:
        path = Path(file)
        stretches = origins.get(path.name, ()) if path.parent == folder else ()
        if spans := [span for first, span in stretches if first <= line]:
            return spans[-1], f"{file}:{line}"
    return None


def _op_at(spec: Spec, span: Span) -> str | None:
    for op in spec.ops:
        if span.source is op.span.source and op.span.start <= span.start < op.span.end:
            return op.name
    return None
