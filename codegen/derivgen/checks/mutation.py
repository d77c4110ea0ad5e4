"""Finds writes to memory that a formula does not own."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from derivgen.checks.survey import Bodies, Entry, written_call
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.scope import overwritten_argument
from derivgen.ir import syntax, types
from derivgen.ir.builders import METADATA
from derivgen.ir.facts import aliased_places
from derivgen.ir.resolved import (
    ResolvedDefinition,
    ResolvedDerivatives,
    consumed_by,
    lets_read,
)
from derivgen.ir.spec import Formula, Helper, Op
from derivgen.ir.values import Call, Primitive, Role, Value, Variable, literal
from derivgen.ops.signatures import AtenFunction

# The variables whose memory a value may share.
_Roots = frozenset[Variable]
_FRESH: _Roots = frozenset()


class _Write(NamedTuple):
    root: Variable
    name: str  # Of the function that writes.
    node: syntax.Node | None


class _Effects:
    """Follows views, `let` values and bodies, and notes each write."""

    def __init__(self, bodies: Bodies) -> None:
        self.bodies = bodies
        self.known: dict[Variable, _Roots] = {}
        self.writes: list[_Write] = []
        self.summaries: dict[Helper, tuple[_Roots, _Roots]] = {}

    def roots(self, value: Value) -> _Roots:
        if isinstance(value, Variable):
            return self.known.get(value) or frozenset((value,))
        if isinstance(value, Primitive) and value.name == "let":
            local, bound, body = value.operands
            assert isinstance(local, Variable)
            self.known[local] = self.roots(bound) | {local}
            return self.roots(body)
        if isinstance(value, Primitive) and value.name == "get":
            whole, position = value.operands
            if isinstance(whole, Variable) and whole.role is Role.LET:
                item = _item_of(whole, position)
                return self.known.get(item) or self.roots(whole)
        operands = [self.roots(operand) for operand in value.operands]
        if isinstance(value, Call):
            return self.call(value, operands)
        if isinstance(value, Primitive):
            holds_tensors = value.type.has_tensors or value.type.is_tuple
            is_shared = holds_tensors and value.name != "own"
            return _FRESH.union(*operands) if is_shared else _FRESH
        # What a C++ helper returns is its own, as far as anyone can tell.
        if operands and (name := _written_method(value)):
            self.writes += [
                _Write(root, name, written_call(value)) for root in operands[0]
            ]
            return operands[0]
        return _FRESH

    def call(self, call: Call, operands: list[_Roots]) -> _Roots:
        callee, schema = call.callee, call.schema
        written = {item.name for item in schema.arguments if item.is_mutated}
        is_view = any(item.alias for item in schema.returns)
        shared = {item.name for item in schema.arguments if item.alias and is_view}
        if isinstance(callee, AtenFunction):
            places = aliased_places(call, is_sure=True)
            shared = {schema.arguments[call.positions[at]].name for at in places}
        if isinstance(callee, Helper) and callee in self.bodies:
            returned, overwritten = self.summary(callee)
            shared |= {root.name for root in returned}
            written |= {root.name for root in overwritten}
        result = _FRESH
        for position, roots in zip(call.positions, operands, strict=True):
            name = schema.arguments[position].name
            if name in written:
                self.writes += [
                    _Write(root, schema.name, call.origin) for root in roots
                ]
            if name in shared:
                result |= roots
        return result

    def summary(self, helper: Helper) -> tuple[_Roots, _Roots]:
        """The parameters that `helper` may return, and those that it writes."""
        if helper not in self.summaries:
            outer, self.writes = self.writes, []
            returned = self.roots(self.bodies[helper])
            self.summaries[helper] = returned, frozenset(
                item.root for item in self.writes
            )
            self.writes = outer
        return self.summaries[helper]

    def define(self, name: str, value: Value) -> None:
        """Records a `let`. Each item of a tuple is memory of its own."""
        whole = Variable(value.type, (), Role.LET, name)
        is_written_out = isinstance(value, Primitive) and value.name == "tuple"
        parts = [self.roots(item) for item in value.operands] if is_written_out else []
        roots = _FRESH.union(*parts) if is_written_out else self.roots(value)
        self.known[whole] = roots | {whole}
        for position in range(len(value.type.items) if value.type.is_tuple else 0):
            item = _item_of(whole, literal(position))
            self.known[item] = (parts[position] if parts else roots) | {item}

    def taken(self) -> list[_Write]:
        """The new writes, in an order that no hashing changes, with `let` values last."""
        new, self.writes = self.writes, []
        return sorted(
            new, key=lambda item: (item.root.role is Role.LET, item.root.name)
        )


def _writes(
    bodies: Bodies,
    lets: Mapping[str, ResolvedDefinition],
    formulas: Iterable[tuple[Formula, Value]],
) -> Iterator[tuple[Formula, list[_Write]]]:
    """Those of each `let`, and then of each formula."""
    effects = _Effects(bodies)
    for name, let in lets.items():
        effects.define(name, let.value)
        yield let.definition.formula, effects.taken()
    for formula, value in formulas:
        effects.roots(value)
        yield formula, effects.taken()


def _item_of(whole: Variable, position: Value) -> Variable:
    index = getattr(position, "value", 0)
    return Variable(whole.type.items[index], (), Role.LET, f"{whole.name}[{index}]")


def _may_write(call: Value) -> bool:
    if isinstance(call, Call):
        return call.schema.is_mutating
    return _written_method(call) is not None


def _written_method(value: Value) -> str | None:
    """The name of an in-place method that is called on what a C++ helper returns."""
    match written_call(value):
        case syntax.Call(function=syntax.Attribute(name=name)) if name.endswith("_"):
            return name
    return None


def check_mutation(entry: Entry) -> Iterator[Diagnostic]:
    if not any(map(_may_write, entry.calls)):
        return
    op, forward = entry.op, entry.resolved.forward
    lets = entry.resolved.variants[0].lets
    shared = lets_read(lets, [forward] if forward else [])
    formulas = [(op.forward, forward)] if op.forward and forward else []
    for formula, found in _writes(entry.bodies, shared, formulas):
        for root, name, node in found:
            if (
                root.role is Role.ARGUMENT
                and not op.schema.by_name[root.name].is_mutated
                and root not in consumed_by(op)
            ):
                yield Diagnostic(
                    "undeclared-mutation",
                    f"`{name}` writes to `{root.name}`, which the schema does not mark",
                    formula.locate(node),
                    op.name,
                    help=f"work on a copy, or declare `Tensor(a!) {root.name}`, "
                    f"or add `consumes: {root.name}`",
                )
    for variant in entry.resolved.variants:
        yield from _check_derivatives(entry, variant, shared)


def _check_derivatives(
    entry: Entry, variant: ResolvedDerivatives, shared: Collection[str]
) -> Iterator[Diagnostic]:
    """`shared` names the `let` values that forward computes."""
    num_reads = _count_let_reads(variant) + Counter(list(shared))
    derivatives = (*variant.gradients, *variant.tangents)
    formulas = [(item.definition.formula, item.value) for item in derivatives]
    of_forward = {variant.lets[name].definition.formula for name in shared}
    for formula, found in _writes(entry.bodies, variant.lets, formulas):
        reported = set()
        for root, name, node in () if formula in of_forward else found:
            what = _describe(entry.op, root, num_reads)
            if what and id(node) not in reported:
                reported.add(id(node))
                help = "write to a `clone()` of it"
                if name.endswith("_"):
                    help = f"call `{name[:-1]}`, or {help}"
                message = f"`{name}` writes in place to {what}"
                yield entry.finding("unsafe-in-place", message, formula, node, help)


def _describe(op: Op, root: Variable, num_reads: Counter[str]) -> str | None:
    """What `root` is and who else holds it. None if the formula may write to it."""
    name = root.name
    if not root.type.has_tensors and root.type.base in types.KNOWN:
        return None
    if root in consumed_by(op):
        return None
    if root.role is Role.GRADIENT:
        return "the incoming gradient, which other nodes may share"
    if root.role is Role.TANGENT:
        overwritten = overwritten_argument(op)
        is_own = overwritten and op.schema.by_name[name].is_mutated
        return None if is_own else f"`{name}_t`, which belongs to the caller"
    if root.role is Role.LET:
        whole = name.partition("[")[0]
        others = sum(
            number
            for other, number in num_reads.items()
            if other in (name, whole) or other.startswith(f"{name}[")
        )
        return f"the `let` value `{whole}`, which is read again" if others > 1 else None
    if root.role in (Role.ARGUMENT, Role.OUTPUT):
        return f"`{name}`, which the caller and any later backward pass still need"
    return None


def _count_let_reads(variant: ResolvedDerivatives) -> Counter[str]:
    reads: Counter[str] = Counter()
    pending = [
        item.value
        for item in (*variant.lets.values(), *variant.gradients, *variant.tangents)
    ]
    while pending:
        value = pending.pop()
        first = value.operands[0] if value.operands else value
        if not (isinstance(first, Variable) and first.role is Role.LET):
            pending += value.operands
        elif isinstance(value, Primitive) and value.name == "get":
            reads[_item_of(first, value.operands[1]).name] += 1
        elif first is value:
            reads[first.name] += 1
        elif not (isinstance(value, Primitive) and value.name in METADATA):
            pending += value.operands
    return reads
