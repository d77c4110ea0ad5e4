"""Finds a function's source, and makes sure that it is what the function runs."""

import __future__

import ast
import dis
import inspect
import linecache
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType

from derivgen.source import Source, Span

Definition = ast.FunctionDef | ast.Lambda
# The same source compiles to other such instructions in a notebook or under pytest.
_INCIDENTAL = re.compile(
    r"NOP|RESUME|EXTENDED_ARG|PUSH_NULL|PRECALL|CALL|JUMP_(FORWARD|BACKWARD).*|NOT_TAKEN"
)
_VARIANT = re.compile(r"_(FORWARD|BACKWARD|CHECK|BORROW)")


class Unreadable(Exception):
    """What an op cannot be made of. `span` is the innermost place in the user's code."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.message, self.help = message, help
        self.span: Span | None = None


@dataclass(eq=False)
class File:
    source: Source
    tree: ast.Module
    code: CodeType

    def span(self, node: ast.stmt | ast.expr) -> Span:
        """The first line of `node`."""
        line = self.source.line_text(node.lineno).encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start = self.source.line_starts[node.lineno - 1]
        ends = (start + len(line[:at].decode()) for at in (node.col_offset, end))
        return Span(self.source, *ends)


def definition_of(function: FunctionType) -> tuple[File, Definition]:
    code, path = function.__code__, function.__code__.co_filename
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
        message = f"`{code.co_name}` has `yield` or `async`, which an op cannot hold"
        raise Unreadable(message, "`append` to a list, and return that")
    for _ in range(2):  # The lines that Python has kept, and then those on disk.
        text = "".join(linecache.getlines(path, function.__globals__))
        file = _parsed(path, text, code.co_flags & __future__.annotations.compiler_flag)
        if file and (node := _find(file, code)):
            return file, node
        linecache.checkcache(path)
    if text:
        message = f"`{code.co_name}` has changed in {path} since Python read it"
        raise Unreadable(message, "reload its module, or restart Python")
    message = f"the source of `{code.co_name}` cannot be found"
    raise Unreadable(message, "define it in a file, or in a notebook's cell")


def first_line(function: FunctionType) -> Span:
    """A place for a function that cannot be read."""
    path, line = function.__code__.co_filename, function.__code__.co_firstlineno
    text = "\n" * (line - 1) + linecache.getline(path, line).rstrip()
    return Span(Source(path, text), line - 1, len(text))


@lru_cache(maxsize=32)
def _parsed(path: str, text: str, flags: int) -> File | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(tree, path, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    return File(Source(path, text), tree, code)


def _find(file: File, running: CodeType) -> Definition | None:
    """The nearest to its old line, of the definitions that compile to `running`."""
    namesakes = [code for code in _codes(file.code) if code.co_name == running.co_name]
    namesakes.sort(key=lambda code: abs(code.co_firstlineno - running.co_firstlineno))
    # pytest rewrites each `assert`, and reaches its own module through this name.
    is_rewritten = any("@pytest_ar" in code.co_names for code in _codes(running))
    for code in namesakes:
        for node in _nodes(file, code):
            asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)]
            skipped = {
                line - code.co_firstlineno
                for part in (asserts if is_rewritten else ())
                for line in range(part.lineno, (part.end_lineno or 0) + 1)
            }
            ours = _marks(code, code.co_firstlineno, skipped)
            if ours == _marks(running, running.co_firstlineno, skipped):
                return node
    return None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@lru_cache(maxsize=256)
def _definitions(file: File) -> dict[tuple[str, int], list[Definition]]:
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(file.tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0]
            key = getattr(node, "name", "<lambda>"), first.lineno
            found.setdefault(key, []).append(node)
    return found


def _nodes(file: File, code: CodeType) -> list[Definition]:
    """The one that `code` comes from, if that can be told. A line may have several lambdas."""
    nodes = _definitions(file).get((code.co_name, code.co_firstlineno), [])
    places = [
        ((line, start), (last, end))
        for line, last, start, end in code.co_positions()
        if line and last and start is not None and end
    ]

    def holds_all(body: ast.expr) -> bool:
        first = body.lineno, body.col_offset
        last = body.end_lineno or 0, body.end_col_offset or 0
        return any(first <= start and end <= last for start, end in places) and all(
            end <= last for _, end in places
        )

    if len(nodes) < 2:
        return nodes
    lambdas = [node for node in nodes if isinstance(node, ast.Lambda)]
    return [node for node in lambdas if holds_all(node.body)][-1:]  # type: ignore[return-value]


def _marks(code: CodeType, origin: int, skipped: set[int]) -> set[object]:
    """Each instruction with its place, which together leave the source no freedom."""
    num_named = code.co_argcount + code.co_kwonlyargcount
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    marks: set[object] = {(code.co_varnames[:num_named], code.co_argcount, stars)}
    for step in dis.get_instructions(code):
        place = step.positions or dis.Positions()
        line = (place.end_lineno or origin) - origin
        if _INCIDENTAL.fullmatch(step.opname) or line in skipped:
            continue
        name = _VARIANT.sub("", step.opname).replace("LOAD_METHOD", "LOAD_ATTR")
        is_constant = step.opcode in dis.hasconst
        given = code.co_consts[step.arg or 0] if is_constant else step.argval
        if isinstance(given, CodeType):
            marks |= _marks(given, origin, skipped)
        elif isinstance(given, frozenset):
            marks.add((name, given, line, place.end_col_offset))
        else:
            text = "" if step.opcode in dis.hasjrel else repr(given)
            marks.add((name, text, line, place.end_col_offset))
    return marks
