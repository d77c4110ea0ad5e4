"""Resolves each `let` when it is first read, so that they can stand in any order."""

from collections.abc import Callable
from itertools import islice

from derivgen.diagnostics import count
from derivgen.frontend.resolve.scope import Scope
from derivgen.ir import types
from derivgen.ir.builders import item, with_length
from derivgen.ir.constants import CONSTANTS, MODULES
from derivgen.ir.conversions import is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.resolved import ResolvedDefinition
from derivgen.ir.spec import Definition, Formula, Op
from derivgen.ir.syntax import Name
from derivgen.ir.types import Type
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    literal,
    name_of,
    primitive,
    role_of,
    variable,
    variables,
    walk,
)

# Each of these keeps the interpreter's stack, or a type's size, within bounds.
_MAX_PENDING = 10
_MAX_NESTING = 4
_OF_BACKWARD = Role.GRADIENT, Role.OUTPUT, Role.NEEDS

_Resolve = Callable[[Formula, Scope, Callable[[Value], Value]], Value]


class _TooDeep(Exception):
    """Unwinds a long chain of `let` values, so that its far end is resolved first."""


class Lets:
    def __init__(self, op: Op, resolve: _Resolve) -> None:
        self.resolve = resolve
        self.scope = self.tangent_scope = Scope({})
        self.definitions = {word.value: let for let in op.lets for word in let.names}
        self.of_tangents = _of_tangents(op, self.definitions) if op.lets else set()
        self.resolved: dict[str, ResolvedDefinition] = {}
        self.started: list[str] = []  # Each waits for the next.
        self.depth = 0
        self._of_backward: dict[str, bool] = {}

    def resolve_all(self) -> None:
        for name in self.definitions:
            self.started = [name]
            while self.started:
                try:
                    self.value(self.started.pop())
                except _TooDeep:
                    self.depth = 0

    def _field(self, name: str, field: str) -> Value | None:
        """`top.values`, where the `let` is a call with named returns."""
        call = self.resolved[name].value if name in self.resolved else None
        whole = self.value(name)
        for at, result in enumerate(call.schema.returns if type(call) is Call else ()):
            if whole and result.name == field:
                return item(whole, literal(at))
        return None

    def for_backward(self, name: str) -> Value | None:
        if self.definitions.get(name) in self.of_tangents:
            message = (
                f"`{name}` reads `NAME_t` or `NAME_p`, so only tangents can read it"
            )
            raise Mistake("tangent-in-backward", message)
        return self.value(name)

    def for_tangents(self, name: str) -> Value | None:
        is_own = self.definitions.get(name) in self.of_tangents
        return self.value(name) if is_own else self.shared(name)

    def shared(self, name: str) -> Value | None:
        """For `forward`, a `reference` or a tangent, where a constant keeps its name."""
        if name in CONSTANTS or name.partition(".")[0] in MODULES:
            return None
        value = self.for_backward(name)
        if value and self.reads_backward(value):
            message = f"`{name}` reads a gradient or an output, so only backward formulas can read it"
            raise Mistake("unknown-name", message)
        return value

    def reads_backward(self, value: Value) -> bool:
        for name, let in islice(self.resolved.items(), len(self._of_backward), None):
            self._of_backward[name] = self._reads_backward(let.value)
        return self._reads_backward(value)

    def _reads_backward(self, value: Value) -> bool:
        return any(
            self._of_backward[at.name] for at in variables(value, Role.LET)
        ) or any(
            role_of(part) in _OF_BACKWARD or name_of(part) == "retains_graph"
            for part in walk(value)
        )

    def value(self, name: str) -> Value | None:
        let = self.definitions.get(name)
        if let is None:
            return self._field(*name.split(".")) if "." in name else None
        names = tuple(word.value for word in let.names)
        key = "_and_".join(names)
        while names[1:] and key in self.definitions:
            key += "_"
        if key not in self.resolved:
            if any(other in self.started for other in names):
                message = f"`{name}` is defined in terms of itself"
                raise Mistake("recursive-definition", message)
            self.started.append(name)
            if self.depth >= _MAX_PENDING:
                raise _TooDeep
            self.depth += 1
            value = self.resolve(
                let.formula,
                self.tangent_scope if let in self.of_tangents else self.scope,
                lambda whole: _fit(whole, names),
            )
            self.depth -= 1
            self.started.pop()
            self.resolved[key] = ResolvedDefinition(let, names, value)
        whole = variable(Role.LET, key, self.resolved[key].value.type)
        if len(names) == 1 or is_opaque(whole.type):
            return whole
        return item(whole, literal(names.index(name)))


def _of_tangents(op: Op, by_name: dict[str, Definition]) -> set[Definition]:
    """The `let` values that a tangent reads, and that speak of tangents themselves."""
    words = {
        f"{argument.name}_{end}" for argument in op.schema.arguments for end in "pt"
    }
    words -= {*by_name, *op.schema.by_name, *op.output_positions}
    readers: dict[Definition, list[Definition]] = {}
    found = []
    pending = [reader for variant in op.derivatives for reader in variant.tangents]
    for reader in pending:
        names = {node.name for node in reader.formula.nodes if type(node) is Name}
        if reader in readers and names & words:
            found.append(reader)
        for let in (by_name[name] for name in names & by_name.keys()):
            pending += [let] * (let not in readers)
            readers.setdefault(let, []).append(reader)
    for reader in found:
        found += [
            other
            for other in readers[reader]
            if other in readers and other not in found
        ]
    return set(found)


def _fit(value: Value, names: tuple[str, ...]) -> Value:
    type = value.type
    if type.base in (types.OPTIONS, types.NONE, types.NEVER):
        raise Mistake("wrong-type", f"a `let` cannot hold `{type}`")
    if _nesting(type) > _MAX_NESTING:
        message = f"a `let` may nest lists and tuples at most {_MAX_NESTING} deep"
        raise Mistake("limit-exceeded", message)
    if len(names) == 1:
        return value
    num_values = (
        num_items(value) if type.is_list else len(type.items) * type.is_tuple or 1
    )
    if num_values is None:
        return _with_length(value, names)
    if num_values != len(names):
        message = f"this gives {count(num_values, 'value')} for {len(names)} names"
        raise Mistake("wrong-value-count", message)
    return value


def _nesting(type: Type) -> int:
    return max((_nesting(inner) + 1 for inner in type.items), default=0)


def num_items(items: Value) -> int | None:
    """The length of a list, if its formula shows it."""
    name = name_of(items)
    if name == "list":
        return len(items.operands)
    if name == "aten.chunk" and isinstance(items.operands[1], Literal):
        return int(items.operands[1].value)
    if name in ("aten.split", "aten.split_with_sizes"):
        return num_items(items.operands[1])
    return None


def _with_length(items: Value, names: tuple[str, ...]) -> Value:
    local = variable(Role.LOCAL, f"items#{'_'.join(names)}", items.type)
    message = f"`{', '.join(names)}` needs a list of {len(names)} values"
    checked = with_length(local, len(names), message)
    return primitive("let", items.type, local, items, checked)
