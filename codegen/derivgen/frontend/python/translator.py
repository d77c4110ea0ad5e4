"""The state of translating a function, and the steps that every kind of syntax shares.

It works out what depends only on Python's objects, such as `self.config.bias` or which
function a name is. The rest stays as it is typed, for the resolver to read.
"""

import ast
import builtins
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

from derivgen.frontend.python.known import (
    NUMBERS,
    Assumptions,
    Group,
    Item,
    Known,
    Origin,
    call_of,
    each_item,
    is_data,
)
from derivgen.frontend.python.sources import Definition, File, Unreadable
from derivgen.limits import MAX_STATEMENTS
from derivgen.source import Span

_Node = TypeVar("_Node", bound=ast.AST)


class Purpose(Enum):
    """A spec has no conditions, so it must not be decided by what its arguments are."""

    CALL = "for the calls that meet the conditions"
    SPEC = "for any arguments"
    PINNED_SPEC = "it asserts this call's flags, and the ranks and dtypes that matter"


@dataclass(eq=False)
class Scope:
    """A function or a comprehension that is being read."""

    file: File
    function: Known  # The Python function around it, for globals and closures.
    bindings: Counter[str]  # How often its text binds each name. Twice in a loop.
    parent: "Scope | None" = None
    caller: Span | None = None  # Of a library's function: the user's call.
    is_function: bool = True
    # A name that is missing here is left to the resolver.
    names: dict[str, Item | Unreadable] = field(default_factory=dict)
    returns: list[tuple[ast.Return, Item]] = field(default_factory=list)


def bindings_in(nodes: Iterable[ast.AST], weight: int = 1) -> Counter[str]:
    found = Counter[str]()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found[node.id] += weight
        elif isinstance(node, ast.FunctionDef):
            found[node.name] += weight
        elif isinstance(node, ast.alias):
            found[node.asname or node.name.partition(".")[0]] += weight
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            inner = 2 if isinstance(node, ast.For) else weight
            found += bindings_in(ast.iter_child_nodes(node), inner)
    return found


def parameters_of(node: Definition) -> list[ast.arg]:
    given = node.args
    stars = filter(None, (given.vararg, given.kwarg))
    return [*given.posonlyargs, *given.args, *given.kwonlyargs, *stars]


def bindings_of(node: Definition) -> Counter[str]:
    body = node.body if isinstance(node.body, list) else [node.body]
    return Counter(item.arg for item in parameters_of(node)) + bindings_in(body)


def assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def without_grad(body: list[ast.stmt]) -> ast.stmt:
    return ast.With([ast.withitem(call_of("torch.no_grad"))], body, lineno=0)


def signature(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


def function(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.stmt:
    node = ast.parse("def f(): pass").body[0]  # Its fields differ between releases.
    vars(node).update(name=name, args=parameters, body=body or [ast.Pass()])
    return node


class Translator(Assumptions):
    expressions: Mapping[type[ast.AST], Callable[["Translator", Any], Item]]
    # Each adds to `lines`, and says whether the function has surely ended.
    statements: Mapping[type[ast.AST], Callable[["Translator", Any], bool | None]]
    scope: Scope

    def __init__(
        self, varying: Iterable[str], fixed: Iterable[str], purpose: Purpose
    ) -> None:
        super().__init__({*varying}, {*fixed})
        self.purpose = purpose
        # What the function has asked of tensors, with the answers, by their sources.
        self.metadata: dict[str, tuple[ast.expr, object]] = {}
        # Stands for the branch, loop or local function of the op that is being read.
        self.region = object()
        self.lines: list[ast.stmt] = []
        self.helpers: dict[str, ast.stmt] = {}  # By their text.
        self.depth = self.num_read = 0
        self.has_grad = True
        self.loops_over_ranks = False  # Each step of such a loop may change a shape.
        self.buffers: set[str] = set()  # Attributes that it writes to, by source.

    def place(self, node: ast.stmt | ast.expr) -> Span:
        return self.scope.caller or self.scope.file.span(node)

    def placed(self, new: _Node, old: ast.stmt | ast.expr) -> _Node:
        """Remembers where `new` was typed, for the resolver's findings."""
        vars(new).setdefault("place", self.place(old))
        return new

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            error.span = error.span or self.place(node)
            raise

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def inner_scope(self, bindings: Counter[str], is_function: bool) -> Scope:
        outer = self.scope
        parts = outer.file, outer.function, bindings, outer, outer.caller
        return Scope(*parts, is_function=is_function)

    def item(self, node: ast.expr) -> Item:
        with self.at(node):
            found = self.expressions[type(node)](self, node)
            if isinstance(found, ast.expr):
                return self.placed(found, node)
            is_number = isinstance(found, Known) and self.type_of(found) in NUMBERS
            is_open = is_number and self.purpose is not Purpose.CALL
            return self.code(found) if is_open else found

    def tree(self, node: ast.expr) -> ast.expr:
        with self.at(node):
            return self.placed(self.code(self.item(node)), node)

    def test(self, node: ast.expr) -> bool | ast.expr:
        """The outcome of a condition, or else its tree."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.test(node.operand)
            return not inner if isinstance(inner, bool) else ast.UnaryOp(node.op, inner)
        if isinstance(node, ast.BoolOp):
            settles, open_parts = isinstance(node.op, ast.Or), list[ast.expr]()
            for part in map(self.test, node.values):
                if part is settles:
                    return settles
                open_parts += [] if isinstance(part, bool) else [part]
            if len(open_parts) > 1:
                return self.placed(ast.BoolOp(node.op, open_parts), node)
            return open_parts[0] if open_parts else not settles
        with self.at(node):
            truth = self.truth(found := self.item(node))
            return self.placed(self.code(found), node) if truth is None else truth

    def truth(self, item: Item) -> bool | None:
        if isinstance(item, Group):
            return None if is_data(item) else bool(item.items)
        if not isinstance(item, Known) or self.type_of(item) == "Tensor":
            return None
        if item.value is None or isinstance(item.value, bool):
            return bool(self.fix(item))
        self.require_type(item)
        return self.decide(self.derived(bool, item))

    def block(self, nodes: Sequence[ast.stmt]) -> tuple[list[ast.stmt], bool]:
        """New lines, and whether they surely end the function."""
        outer, region = self.lines, self.region
        self.lines, self.region = [], object()
        try:
            has_ended = self.run(nodes)
            return self.lines, has_ended
        finally:
            self.lines, self.region = outer, region

    def run(self, nodes: Sequence[ast.stmt]) -> bool:
        for node in nodes:
            with self.at(node):
                self.num_read += 1
                if self.num_read > 10 * MAX_STATEMENTS:
                    help = "decorate the functions that this one calls"
                    raise Unreadable("this is too much code for one op", help)
                start = len(self.lines)
                has_ended = self.statements[type(node)](self, node)
                for line in self.lines[start:]:
                    self.placed(line, node)
            if has_ended:
                return True
        return False

    def lookup(self, name: str) -> Item:
        scope: Scope | None = self.scope
        is_late = False  # An inner function reads a name when it is called.
        while scope:
            if name in scope.bindings:
                found = scope.names.get(name, ast.Name(name))
                if isinstance(found, Unreadable):
                    raise Unreadable(found.message, found.help)
                if isinstance(found, ast.Name):
                    return ast.Name(found.id)
                if is_late and isinstance(found, Group):
                    found.region = None
                if not is_late or scope.bindings[name] < 2:
                    return found
                if is_data(found):
                    return ast.Name(name)
                message = f"`{name}` is assigned twice, and a local function reads it"
                raise Unreadable(message, "give each object a name of its own")
            is_late |= scope.is_function
            scope = scope.parent
        return self._outer(name)

    def _outer(self, name: str) -> Known:
        owner = self.scope.function
        found, words = owner.value, (name,)
        if name in found.__code__.co_freevars:
            at = found.__code__.co_freevars.index(name)
            source = f"{self.source(owner)}.__closure__[{at}].cell_contents"
            try:
                value = found.__closure__[at].cell_contents
            except ValueError:
                raise Unreadable(f"`{name}` has no value yet") from None
            return Known(value, source, Origin.GLOBAL, words)
        table = self.held(found.__globals__)
        if name in found.__globals__:
            source = f"{table}[{name!r}]"
            return Known(found.__globals__[name], source, Origin.GLOBAL, words)
        if not hasattr(builtins, name):
            raise Unreadable(f"`{name}` is not defined")
        self.conditions[f"{name!r} not in {table}"] = None
        return Known(getattr(builtins, name))

    def settled(self, item: Item, name: Callable[[ast.expr], str]) -> Item:
        """`item`, with a `name` for each part that could change or be computed twice."""
        if isinstance(item, Group) and item.kind is list and is_data(item):
            item = self.code(item)  # The op may append to it.
        if isinstance(item, Group) and item.whole:
            parts = each_item(ast.Name(name(item.whole)), len(item.items))
            return Group(item.kind, parts, [*item.keys], is_held=True)
        if isinstance(item, Group):
            item.region = None  # This is a copy, which would not see a change.
            parts = [self.settled(part, name) for part in item.items]
            return Group(item.kind, parts, [*item.keys], is_held=True)
        if isinstance(item, ast.expr):
            return ast.Name(name(item))
        return item.called(name(item.spell())) if item.spell else item

    def temporary(self, value: ast.expr) -> str:
        self.lines.append(assignment(name := self.symbol("item"), value))
        return name

    def store(self, name: str, item: Item) -> None:
        """What the op can hold is assigned there too, for when a branch changes it."""
        if not is_data(item):
            is_new = isinstance(item, Group) and not item.is_held
            self.scope.names[name] = held = self.settled(item, self.temporary)
            if isinstance(held, Group) and is_new and held.kind in (list, dict):
                held.region = self.region
            return
        self.lines.append(assignment(name, self.code(item)))
        if isinstance(item, Group) and item.kind is tuple:
            item = self.as_known(item) or item
        is_known = isinstance(item, Known)
        self.scope.names[name] = item.called(name) if is_known else ast.Name(name)  # type: ignore[union-attr]

    def as_known(self, item: Item) -> Known | None:
        """Also for a tuple or a list of known items, none of which the op works out."""
        if not isinstance(item, Group):
            return item if isinstance(item, Known) else None
        parts = [*filter(None, map(self.as_known, item.items))]
        if item.kind not in (tuple, list) or len(parts) < len(item.items):
            return None
        if any(part.source for part in parts):
            return None
        return Known(item.kind(part.value for part in parts))

    def forget(self, names: Iterable[str], reason: str) -> None:
        """For names whose value depends on what the op is called with."""
        for name in names:
            found = self.scope.names.get(name)
            if found is None or isinstance(found, Unreadable):
                continue
            is_held = is_data(found) or (isinstance(found, Known) and found.spell)
            message = f"which object `{name}` is depends on {reason}"
            unusable = Unreadable(message, "use each object where it is chosen")
            self.scope.names[name] = ast.Name(name) if is_held else unusable
