"""One translation of a function: statements with arguments, and their entry in a spec."""

import ast
import json
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from derivgen.diagnostics import Diagnostic
from derivgen.errors import SpecError
from derivgen.frontend.python import functions, naming
from derivgen.frontend.python.expressions import EXPRESSIONS
from derivgen.frontend.python.known import (
    Group,
    Input,
    Item,
    Known,
    Origin,
    call_of,
    constant,
    each_item,
)
from derivgen.frontend.python.sources import Unreadable, first_line
from derivgen.frontend.python.statements import STATEMENTS
from derivgen.frontend.python.translator import Purpose, Translator, assignment
from derivgen.source import Span

Shapes = Sequence[Mapping[str, Any]]
_FORWARD = "    forward: |\n"
_INDENT = 6
# What a spec would write is no help to someone who has a function.
_HELPS = {
    "undeclared-mutation": "an op cannot write to its arguments: "
    "write `x = x + y` for `x += y`, or work on a `clone()`",
    "cannot-derive": "do this step outside the op, or write it with other functions",
}
_OF_SPECS = re.compile(r"`(python|body)` helper|`python` source|`helpers`|`let`")


class Reader(Translator):
    expressions = EXPRESSIONS
    statements = STATEMENTS


@dataclass(frozen=True, eq=False)
class Draft:
    name: str
    inputs: tuple[Input, ...]
    # A node may have the `place` where it was typed. The function's returns have `is_own`.
    lines: Sequence[ast.stmt]
    # A dictionary or a named tuple that the function returns, with `{}` for a tuple.
    container: str
    place: Span
    defaults: Mapping[str, object]  # By the name of an input.
    buffers: Collection[str]  # The sources of the inputs that it writes to.

    def declared(self, item: Input) -> str:
        """As the schema has it."""
        is_written = item.source in self.buffers
        alias = f"(a{[*self.buffers].index(item.source)}!)" if is_written else ""
        return f"{item.type}{alias} {item.name}"

    @property
    def forward(self) -> str:
        return ast.unparse(ast.Module([*self.lines], [])).strip() + "\n"

    def entry(self, arguments: str, returns: str, shapes: Shapes = ()) -> str:
        schema = f"{self.name}({arguments}) -> {returns}"
        is_plain = re.fullmatch(r"[\w ,.()\[\]?*=>+-]*", schema)
        lines = [f"  - name: {schema if is_plain else json.dumps(schema)}\n", _FORWARD]
        lines.append(textwrap.indent(self.forward, " " * _INDENT))
        if calls := dict.fromkeys(map(_flow, filter(None, shapes))):
            mark = "\n      - " if len(calls) > 1 else " "
            lines.append(f"    shapes:{mark}{mark.join(calls)}\n")
        return "".join([*lines, "    derive: true\n"])

    def located(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """Findings about a spec that holds only this entry, at their place in the function."""
        found = []
        for item in diagnostics:
            help = _HELPS.get(item.rule, item.help)
            if help and _OF_SPECS.search(help):
                help = "do this step outside the op, and pass the result in"
            message = item.message.removesuffix(", which the schema does not mark")
            item = replace(item, span=self._place(item.span), labels=(), fix=None)
            found.append(replace(item, message=message, help=help))
        return found

    def _place(self, span: Span) -> Span:
        start = span.source.text.find(_FORWARD) + len(_FORWARD)
        line, column = span.source.position(span.start)
        at = line - span.source.position(start)[0] + 1, column - 1 - _INDENT
        end_line, end_column = span.source.position(span.end)
        end = at[0] + end_line - line, end_column - 1 - _INDENT
        place = self.place
        for typed, own in _paired(ast.parse(self.forward).body, self.lines):
            if hasattr(own, "place") and isinstance(typed, ast.expr | ast.stmt):
                last = typed.end_lineno or 0, typed.end_col_offset or 0
                if (typed.lineno, typed.col_offset) <= at and end <= last:
                    place = own.place
        return place


def _paired(
    typed: Iterable[ast.AST], own: Iterable[ast.AST]
) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Parents first. The text has been printed from `own`, so the trees are alike."""
    for first, second in zip(typed, own, strict=False):
        yield first, second
        yield from _paired(*map(ast.iter_child_nodes, (first, second)))


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_flow(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(
        r"(?i)(?!null$)[a-z]\w*|\.\.\.", value
    )
    return str(value) if is_word else json.dumps(value)


def spec_of(namespace: str, entries: Iterable[str]) -> str:
    return f"namespace: {namespace}\nops:\n{''.join(entries)}"


def refusal(error: Unreadable, function: FunctionType) -> SpecError:
    span, name = error.span or first_line(function), function.__name__
    return SpecError(
        [Diagnostic("cannot-generate", error.message, span, name, help=error.help)]
    )


def translate(
    reader: Reader,
    function: FunctionType,
    arguments: Mapping[str, object],
    types: Mapping[str, str],
) -> Draft:
    """The parameters in `types` are arguments of the op, whatever their values are."""
    scope, node = functions.opened(reader, Known(function, reader.held(function)), None)
    reader.scope = scope
    for at, (name, value) in enumerate(arguments.items()):
        is_owner = not at and name in ("self", "cls") and hasattr(value, "__dict__")
        known = Known(value, name, Origin.PARAMETER, () if is_owner else (name,))
        scope.names[name] = known
        if name in types and types[name] != "Tensor":
            reader.inputs[name] = Input(name, types[name], name)
            scope.names[name] = _pinned(reader, known, types[name])
        elif type := reader.type_of(known):
            reader.argument(known, type, name)
            # In a spec, a later call may make the tensor optional.
            is_open = reader.purpose is Purpose.SPEC
            scope.names[name] = ast.Name(name) if is_open else known.called(name)
    checks, body = reader.lines, functions.body_of(reader, node)
    record = functions.write_returns(reader)
    for line, _ in scope.returns:
        vars(line)["is_own"] = True
    for source, (read, value) in reader.metadata.items():
        is_used = any(source in condition for condition in reader.conditions)
        if is_used and reader.purpose is Purpose.PINNED_SPEC:
            checks.append(_check(read, value))
    if not scope.returns and not isinstance(
        body[-1] if body else None, ast.Raise | ast.Assert
    ):
        with reader.at(node):
            raise Unreadable("an op must return a tensor")
    lines = [*checks, *body]
    for helper in reversed(reader.helpers.values()):
        if vars(helper)["name"] in naming.names_in(lines):
            lines.insert(len(checks), helper)
    used = {*naming.names_in(lines), *types}
    inputs = [item for item in reader.inputs.values() if item.name in used]
    chosen = naming.spellings(lines, [item.name for item in inputs])
    named: list[Any] = [naming.respelled(line, chosen) for line in lines]
    title = _title(function)
    return Draft(
        f"{title}_op" if f"{title}@" in chosen else title,
        (*(item._replace(name=chosen[item.name]) for item in inputs),),
        named,
        _container(reader, record),
        scope.file.span(node),
        {
            chosen[item.name]: reader.defaults[item.source]
            for item in inputs
            if item.source in reader.defaults
        },
        sorted(reader.buffers),
    )


def _pinned(reader: Reader, parameter: Known, type: str) -> Item:
    """What is known of a spec's argument, after the lines that make sure of it."""
    name, value = str(parameter.source), parameter.value
    if reader.purpose is Purpose.PINNED_SPEC and type == "Tensor[]":
        reader.lines.append(_check(call_of("len", ast.Name(name)), len(value)))
        items = each_item(ast.Name(name), len(value))
        return reader.settled(Group(tuple, items), reader.temporary)
    if reader.purpose is Purpose.PINNED_SPEC and name in reader.fixed:
        reader.lines.append(_check(ast.Name(name), value))
        return Known(value)
    if isinstance(value, tuple) and type == "SymInt[]":  # As an index, a list differs.
        reader.lines.append(assignment(name, call_of("tuple", ast.Name(name))))
    return ast.Name(name)


def _check(read: ast.expr, value: object) -> ast.stmt:
    is_list = isinstance(value, list | tuple)
    expected = ast.List([*map(constant, value)]) if is_list else constant(value)  # type: ignore[call-overload]
    mark = ast.Is() if value is None else ast.Eq()
    text = re.sub(r"@\d*", "", ast.unparse(read))
    message = ast.Constant(f"this op was written for {text} == {value!r}")
    return ast.Assert(ast.Compare(read, [mark], [expected]), message)


def _container(reader: Reader, result: Group | None) -> str:
    if not result:
        return "{}"
    if result.kind is dict:
        keys = ", ".join(reader.source(Known(key)) for key in result.keys)
        return f"{reader.held(dict)}({reader.held(zip)}([{keys}], {{}}))"
    return f"{reader.held(result.kind)}(*{{}})"


def _title(function: FunctionType) -> str:
    """`forward` of `RMSNorm` is `rms_norm`."""
    name, is_method = (
        function.__name__,
        "." in function.__qualname__.rpartition(">.")[2],
    )
    if name in ("forward", "__call__") and is_method:
        words = function.__qualname__.split(".")[-2]
        name = re.sub(
            r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", words
        ).lower()
    return naming.plain_name("function" if name == "<lambda>" else name)
