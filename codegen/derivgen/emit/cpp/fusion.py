"""Finds the element-wise parts of a function, and has them computed lazily, in one pass.

The runtime decides, call by call, whether the tensors suit a fused loop. This only
chooses the calls that it is asked about.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from derivgen.frontend.spec import types
from derivgen.ir.graph import Graph
from derivgen.ir.values import (
    Call,
    KernelCall,
    OperatorCall,
    Role,
    Value,
    Variable,
    name_of,
    primitive,
    walk,
    with_operands,
)
from derivgen.passes.aliasing import may_alias
from derivgen.passes.model import (
    Assign,
    Block,
    Declare,
    Evaluate,
    If,
    LibraryPlan,
    Loop,
    NodePlan,
    OperatorPlan,
    Statement,
)
from derivgen.passes.statements import values_in

LAZY = types.Type("lazy tensor")

# The operands that each primitive takes: `t` is a tensor, and `n` a number. The runtime's
# own table, in derivgen_primitives.h, has the values.
PRIMITIVES = {
    name: forms.split()
    for names, forms in {
        """abs acos asin atan bitwise_not ceil conj cos cosh erf erfc exp exp2 expm1 floor
        isfinite isnan lgamma log log10 log1p log2 logical_not neg reciprocal relu round
        rsqrt sgn sigmoid sign sin sinh sqrt square tan tanh trunc""": "t",
        "add sub rsub mul div clamp_min clamp_max eq ne lt le gt ge": "tt tn",
        """atan2 hypot logaddexp maximum minimum bitwise_and bitwise_or logical_and
        logical_or""": "tt",
        "pow": "tt tn nt",
        "clamp": "tnn",
        "where": "ttt ttn tnt",
        "masked_fill masked_fill_": "ttn",
    }.items()
    for name in names.split()
}
# What gives back one of these operands, so that a loop can run through it.
_PASSED_ON = {"if": (1, 2), "zero_unless": (1,), "match_domain": (0,)}


@dataclass(slots=True, eq=False)
class FusedCall(Value):
    """A primitive whose operands are lazy tensors, plain ones, or numbers."""

    name: str


class _Fused(NamedTuple):
    body: Block
    result: Value | None
    lazy: Collection[Variable]


def fuse_library(library: LibraryPlan) -> LibraryPlan:
    writers = {item.key for item in library.operators if item.schema.is_mutating}
    return replace(
        library,
        operators=tuple(_fuse_operator(item, writers) for item in library.operators),
    )


def fused_calls(value: Value) -> Iterator[str]:
    """The names of the calls that `value` fuses, in the order that they are made."""
    for operand in value.operands:
        yield from fused_calls(operand)
    if isinstance(value, FusedCall) and value.name != "conj":
        yield value.name


def _fuse_operator(operator: OperatorPlan, writers: Collection[str]) -> OperatorPlan:
    kernel = operator.kernel
    if kernel and (fused := _fuse(kernel.body, kernel.result, writers)):
        kernel = replace(kernel, body=fused.body, result=fused.result)
    return replace(
        operator,
        kernel=kernel,
        nodes=tuple(_fuse_node(node, writers) for node in operator.nodes),
    )


def _fuse_node(node: NodePlan, writers: Collection[str]) -> NodePlan:
    fused = _fuse(node.backward.body, None, writers)
    if not fused:
        return node
    gradients = {
        at: _lazy_variable(item) if item in fused.lazy else item
        for at, item in node.gradients.items()
    }
    siblings = [item for item in gradients.values() if item.type == LAZY]
    together = (
        [Evaluate(primitive("compute", types.NONE, *siblings))] if siblings[1:] else []
    )
    return replace(
        node,
        backward=replace(node.backward, body=(*fused.body, *together)),
        gradients=gradients,
    )


def _fuse(body: Block, result: Value | None, writers: Collection[str]) -> _Fused | None:
    parts = [part for root in (*values_in(body), result) if root for part in walk(root)]
    # A call that waits would see what a later one writes.
    if sum(isinstance(part, Call) for part in parts) < 2 or any(
        _writes(part, writers) for part in parts
    ):
        return None
    fusion = _Fusion()
    fusion.find_lazy(body)
    if not any(fusion.num_calls(part) > 1 for part in parts):
        return None
    return _Fused(
        fusion.block(body), fusion.plain(result) if result else None, fusion.lazy
    )


def _writes(value: Value, writers: Collection[str]) -> bool:
    """Whether `value` may write to a tensor that something else holds."""
    if isinstance(value, KernelCall):
        return value.helper.schema.is_mutating
    if isinstance(value, Call):
        return any(
            parameter.is_mutated
            and (not isinstance(operand, Call) or may_alias(Graph(), [operand]))
            for parameter, operand in value.bound()
        )
    return isinstance(value, OperatorCall) and value.key in writers


def _as_primitive(value: Value) -> FusedCall | None:
    if not isinstance(value, Call) or value.aten_name not in PRIMITIVES:
        return None
    name, positions = str(value.aten_name), value.positions
    operands = tuple(
        item.operands[0] if name_of(item) == "some" else item for item in value.operands
    )
    if name == "clamp" and len(positions) == 2:
        name, positions = f"clamp_{value.schema.arguments[positions[1]].name}", (0, 1)
    form = "".join(
        {types.TENSOR: "t", types.SCALAR: "n"}.get(_kind(item), "?")
        for item in operands
    )
    # A Tensor? bound may be absent, and a call such as `add(a, b, alpha=2)` has more to it.
    is_plain = (
        positions == tuple(range(len(operands)))
        and value.schema.full_name != "clamp.Tensor"
    )
    return (
        FusedCall(LAZY, operands, name)
        if is_plain and form in PRIMITIVES[name]
        else None
    )


def _kind(value: Value) -> types.Type:
    return types.TENSOR if value.type.is_tensor else value.type


def _lazy_variable(variable: Variable) -> Variable:
    return replace(variable, type=LAZY)


class _Fusion:
    """For one function."""

    def __init__(self) -> None:
        self.lazy: set[Variable] = set()

    def find_lazy(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Assign(target, value) if target.role in (Role.LET, Role.LOCAL):
                    if self.num_calls(value):
                        self.lazy.add(target)
                case If(_, then, otherwise):
                    self.find_lazy(then + otherwise)
                case Loop(body=body):
                    self.find_lazy(body)

    def num_calls(self, value: Value) -> int:
        """How many calls one loop could make for `value`. A lazy variable counts as one."""
        if isinstance(value, Variable):
            return value in self.lazy
        if call := _as_primitive(value):
            return (call.name != "conj") + sum(map(self.num_calls, call.operands))
        positions = _PASSED_ON.get(name_of(value) or "", ())
        return max((self.num_calls(value.operands[at]) for at in positions), default=0)

    def plain(self, value: Value) -> Value:
        """`value`, of its own type, with its parts fused."""
        if self._is_lazy(value) or (value.type.is_tensor and self.num_calls(value) > 1):
            return primitive("computed", value.type, self.operand(value))
        if name_of(value) == "dtype" and self._is_lazy(value.operands[0]):
            return with_operands(value, [self.operand(value.operands[0])])
        return with_operands(value, list(map(self.plain, value.operands)))

    def _is_lazy(self, value: Value) -> bool:
        return isinstance(value, Variable) and value in self.lazy

    def operand(self, value: Value) -> Value:
        """`value` as a lazy tensor if it can be one, and else plain."""
        if isinstance(value, Variable):
            return _lazy_variable(value) if value in self.lazy else value
        if call := _as_primitive(value):
            return FusedCall(LAZY, tuple(map(self.operand, call.operands)), call.name)
        name = name_of(value) or ""
        if name not in _PASSED_ON or not self.num_calls(value):
            return self.plain(value)
        operands = (
            as_lazy(self.operand(item)) if at in _PASSED_ON[name] else self.plain(item)
            for at, item in enumerate(value.operands)
        )
        return primitive(name, LAZY, *operands)

    def block(self, block: Block) -> Block:
        return tuple(map(self._statement, block))

    def _statement(self, statement: Statement) -> Statement:
        match statement:
            case Declare(target) if target in self.lazy:
                return Declare(_lazy_variable(target))
            case Assign(target, value, is_new) if target in self.lazy:
                return Assign(_lazy_variable(target), self.operand(value), is_new)
            case Assign(value=value) | Evaluate(value=value):
                return replace(statement, value=self.plain(value))
            case If(condition, then, otherwise):
                return If(
                    self.plain(condition), self.block(then), self.block(otherwise)
                )
            case Loop(target, index, count, body, item, is_new):
                return Loop(
                    target,
                    index,
                    self.plain(count),
                    self.block(body),
                    self.plain(item),
                    is_new,
                )
        return statement


def as_lazy(value: Value) -> Value:
    return value if value.type == LAZY else primitive("lazy", LAZY, value)
