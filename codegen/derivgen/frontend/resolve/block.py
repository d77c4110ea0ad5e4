"""The state of resolving statements, and the steps that every kind of statement shares.

It knows no kind of statement. `statements.py` gives it a handler for each. Statements are
run on the values of `variables.py`, and leave a list of steps, which becomes one tree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from derivgen.diagnostics import quote
from derivgen.frontend.resolve import python_values, sequences
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.scope import Scope
from derivgen.frontend.resolve.variables import Frame, Lost, Variables, has_tensors
from derivgen.frontend.resolve.visitor import Visitor
from derivgen.ir import syntax, types
from derivgen.ir.conversions import is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    Call,
    Value,
    Variable,
    element,
    is_present,
    name_of,
    primitive,
    rebuilt,
)
from derivgen.limits import MAX_EXPANDED_SIZE, MAX_STATEMENTS

_MAX_PARTS_READ = 5 * MAX_EXPANDED_SIZE
# Names that no statement can spell.
RESULT = "#result"
NO_GRAD = "#no_grad"


@dataclass(eq=False)
class Pending:
    """What is left to run of a function. None is its end."""

    step: syntax.Node | Callable[[], None]
    rest: Pending | None


class Stopped(Exception):
    """A value has no known type, mostly for a mistake that is already reported."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Raised(Exception):
    """The statements that were being run end in `raise`, whatever the arguments are."""

    def __init__(self, failure: Value) -> None:
        self.failure = failure


def followed_by(
    steps: Iterable[syntax.Node | Callable[[], None]], rest: Pending | None
) -> Pending | None:
    for step in reversed([*steps]):
        rest = Pending(step, rest)
    return rest


def assigned_names(node: syntax.Node) -> list[str]:
    """Those that the statements in `node` bind, but for those of its local functions."""
    match node:
        case syntax.Name(name=name):
            return [name]
        case syntax.Assign(targets=parts) | syntax.Delete(targets=parts):
            pass
        case syntax.Update(target=target):
            parts = (target,)
        case syntax.For(target=target, body=body):
            parts = target, body
        case syntax.If(then=then, otherwise=otherwise):
            parts = then, otherwise
        case syntax.Block() | syntax.NoGrad() | syntax.Sequence() | syntax.Unary():
            parts = node.children()
        case _:
            parts = ()
    return [name for part in parts for name in assigned_names(part)]


class Block(Visitor):
    """Resolves the expressions in statements too, as Python means them."""

    # Each runs a statement, and gives what is to run next.
    statements: Mapping[
        type[syntax.Node], Callable[[Block, Any, Pending | None], Pending | None]
    ]
    # Tried before `handlers`. None leaves the node to those.
    overrides: Mapping[type[syntax.Node], Callable[[Block, Any], Value | None]]

    def __init__(self, caller: Visitor, root: syntax.Block) -> None:
        super().__init__(
            caller.formula,
            Scope({}, self.find, self.visible_names),
            caller.callables,
            caller.owner,
            caller.diagnostics,
        )
        self.handlers, self.outer = caller.handlers, caller.scope
        self.is_library_form = True
        self.variables = Variables()
        self.frame = Frame(frozenset(assigned_names(root)))
        self.num_run = self.num_parts = self.depth = 0
        for name, value in caller.scope.names.items():
            is_list = value.type.is_list
            self.store(name, self.variables.new_list(value) if is_list else value)

    def run(self, pending: Pending | None, stop: Pending | None = None) -> bool:
        """Runs until `stop`. False if the function has ended instead."""
        while pending and pending is not stop:
            step, pending = pending.step, pending.rest
            if not isinstance(step, syntax.Node):
                step()
                continue
            try:
                self.num_run += 1
                if self.num_run > MAX_STATEMENTS:
                    raise Mistake(
                        "limit-exceeded",
                        f"with its loops and calls written out, a formula may have "
                        f"at most {MAX_STATEMENTS:,} statements",
                    )
                pending = self.statements[type(step)](self, step, pending)
            except Mistake as mistake:
                raise Stopped(self.report(mistake, step)) from None
        return pending is not None

    def show(self, node: syntax.Node) -> Value:
        """For all of a statement's value: one that can be held, or else a tree."""
        raise NotImplementedError

    def hold(self, value: Value) -> Value:
        """Computes such a tree here, and makes the write that it may be."""
        raise NotImplementedError

    def evaluate(self, node: syntax.Node) -> Value:
        """The value of `node`, as a name can hold it."""
        return self.hold(self.show(node))

    def checked(self, value: Value) -> Value:
        if is_opaque(value.type):
            raise Stopped(value)
        if name_of(value) == "fail":
            raise Raised(value)
        return value

    def store(self, name: str, held: Value | Lost) -> None:
        self.variables.state.names[self.frame, name] = held

    def held(self, name: str) -> Value | None:
        """None if no statement and no argument gives `name` a meaning."""
        frame: Frame | None = self.frame
        while frame and name not in self.scope.names:
            found = self.variables.state.names.get((frame, name))
            if isinstance(found, Lost):
                raise found.mistake()
            if found:
                return found
            # Like an argument, a `let` can be read before it is assigned anew.
            if name in frame.locals and (frame.parent or not self.outer.find(name)):
                raise Mistake("unknown-name", f"{quote(name)} has no value here")
            frame = frame.parent
        return None

    def find(self, name: str) -> Value | None:
        whole, _, field = name.partition(".")
        if "#" in whole:
            return self._field(whole, field)
        held = self.held(name)
        value = self.variables.current(held) if held else self.outer.find(name)
        return value and self.as_read(value)

    def _field(self, name: str, field: str) -> Value | None:
        """`top.values`, where `top` is a call with named returns."""
        lets = self.variables.lets.values()
        let = next((let for let in reversed(lets) if let.local.name == name), None)
        if let and isinstance(let.value, Call):
            for at, item in enumerate(let.value.schema.returns):
                if item.name == field:
                    return self.as_read(element(let.local, at))
        return None

    def visible_names(self) -> list[str]:
        names = [name for _, name in self.variables.state.names if name[0] != "#"]
        return [*names, *self.outer.other_names()]

    @property
    def has_grad(self) -> bool:
        return (self.frame, NO_GRAD) not in self.variables.state.names

    def as_read(self, value: Value) -> Value:
        """Under `torch.no_grad()`, every tensor is read without its history."""
        is_constant = isinstance(value, Variable) and value in self.variables.constants
        if self.has_grad or is_constant or not has_tensors(value.type):
            return value
        if name_of(value) in ("tuple", "list"):
            return rebuilt(value, (*map(self.as_read, value.operands),))
        if value.type.is_tensor:
            detached = aten("detach", value)
            if value.type == types.TENSOR:
                return detached
            return primitive("if", value.type, is_present(value), detached, value)
        items = sequences.items_of(value, Bindings())
        if items.written is not None:
            return primitive("tuple", value.type, *map(self.as_read, items.written))
        return sequences.each(items.size, lambda at: self.as_read(items.at(at)))

    def is_tested(self, node: syntax.Node) -> bool:
        """Whether only the truth of `node` is asked for, and not its value."""
        return id(node) in self._tested

    @cached_property
    def _tested(self) -> set[int]:
        tests: list[syntax.Node] = []
        for node in self.formula.nodes:
            if isinstance(node, syntax.If | syntax.Conditional):
                tests.append(node.condition)
            elif isinstance(node, syntax.Loop):
                tests += node.conditions
            elif isinstance(node, syntax.Unary) and node.operator == "not":
                tests.append(node.operand)
        for node in tests:
            if isinstance(node, syntax.Binary) and node.operator in ("and", "or"):
                tests += node.children()
        return {*map(id, tests)}

    def dispatch(self, node: syntax.Node) -> Value:
        self.num_parts += 1  # Some are read twice, which could double at each level.
        if self.num_parts > _MAX_PARTS_READ:
            message = f"a formula may have at most {MAX_EXPANDED_SIZE:,} parts"
            raise Stopped(self.report(Mistake("limit-exceeded", message), node))
        override = self.overrides.get(type(node))
        value = override(self, node) if override else None
        return python_values.simplified(value or super().dispatch(node))

    def condition(self, value: Value) -> Value:
        return python_values.truth(value)

    def operate(self, operator: str, left: Value, right: Value) -> Value:
        value = python_values.binary(operator, left, right)
        return python_values.simplified(value or super().operate(operator, left, right))
