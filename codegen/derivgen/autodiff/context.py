"""What all the derivations for one op share."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from derivgen.errors import CannotGenerate
from derivgen.ir.builders import dtype_literal, metadata
from derivgen.ir.complex_values import Domains
from derivgen.ir.facts import record_of, rounds
from derivgen.ir.graph import Analysis, Graph, variables_in
from derivgen.ir.guards import Guards
from derivgen.ir.loops import for_each
from derivgen.ir.overloads import aten
from derivgen.ir.schema import Schema
from derivgen.ir.shapes import Dtypes, Shapes
from derivgen.ir.spec import Helper, Op
from derivgen.ir.values import (
    TRUE,
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Role,
    Value,
    Variable,
    choice,
    is_present,
    name_of,
    rebuilt,
)
from derivgen.link.callees import Callees

_FLOAT32 = dtype_literal("float32")


class CannotDerive(CannotGenerate):
    """`cause` is the value at fault, if there is one to point at."""

    def __init__(
        self, reason: str, cause: Value | None = None, help: str | None = None
    ) -> None:
        span = cause.formula.locate(cause.origin) if cause and cause.formula else None
        super().__init__(reason, span, help)
        self.cause = cause


def wide_dtype(dtype: Value) -> Value:
    """Float32 at least."""
    return aten("promote_types", dtype, _FLOAT32)


def title_of(call: Value) -> str:
    if isinstance(call, KernelCall):
        return f"`{call.helper.name}`"
    if isinstance(call, OperatorCall) and call.callee:
        return f"`{call.callee.name}`"
    return f"`{call.schema.name if isinstance(call, Call) else call.operation}`"


def kept_noun(value: Value) -> str:
    """For a name that is made from its own."""
    noun = value.label or title_of(whole_of(value)).strip("`_")
    return noun if noun.isidentifier() else "value"


def schema_of(value: Value) -> Schema | None:
    if isinstance(value, OperatorCall):
        return value.callee.schema if value.callee else None
    if isinstance(value, KernelCall):
        return value.helper.schema
    return value.schema if isinstance(value, Call) else None


def is_opaque(value: Value) -> bool:
    return isinstance(value, OperatorCall) and isinstance(value.callee, Helper)


def is_kernel(value: Value) -> bool:
    return isinstance(value, KernelCall) or is_opaque(value)


def whole_of(value: Value) -> Value:
    """The tuple that `value` is an item of, or else `value` itself."""
    return value.operands[0] if name_of(value) == "get" else value


def holds_tensors(value: Value) -> bool:
    return value.type.has_tensors or any(item.has_tensors for item in value.type.items)


def moving_operands(value: Value) -> Sequence[Value]:
    """Those through which a derivative may pass."""
    if not holds_tensors(value):
        return ()
    operands = value.operands
    if name_of(value) == "do":
        return operands[-1:]
    if isinstance(value, Call):
        record = record_of(value)
        if (record and record.constant) or (rounds(value) and not _is_float8(value)):
            return ()
        if record and record.shape_only:
            return [
                item for key, item in value.bound() if key.name not in record.shape_only
            ]
    return operands


def _is_float8(call: Call) -> bool:
    """Autograd passes a gradient through such a cast."""
    dtype = call.operand("dtype")
    return dtype is not None and "float8" in repr((dtype.operands or [dtype])[0])


def is_given(value: Value) -> Value:
    return is_present(value) if value.type.is_optional else TRUE


def unnamed(value: Value, operands: Sequence[Value]) -> Value:
    """What `value` does, to other operands. It is another value, so it takes no name along."""
    changed = rebuilt(value, tuple(operands))
    changed.label = changed.hint = changed.stamp = None
    return changed


def exists(derivative: Value) -> Value:
    if name_of(derivative) == "if":
        condition, *branches = derivative.operands
        return choice(condition, *map(exists, branches))
    is_certain = not derivative.type.is_optional or name_of(derivative) == "fail"
    return TRUE if is_certain else is_present(derivative)


class Activity(Analysis[frozenset[Value]]):
    """The tensor variables whose derivatives may reach a value."""

    def compute(self, value: Value) -> frozenset[Value]:
        if isinstance(value, Variable):
            return frozenset([value] if value.type.has_tensors else [])
        return frozenset[Value]().union(
            *[self[item] for item in moving_operands(value)]
        )


class Residual(NamedTuple):
    """What ATen's forward kernel gives beside its result, for its backward kernel to read."""

    call: Value
    name: str


class Context:
    def __init__(self, op: Op, graph: Graph, callees: Callees) -> None:
        self.has_several_outputs = len(op.outputs) > 1
        self.graph = graph
        self.callees = callees
        self.guards = Guards(graph)
        self.activity = Activity()
        self.domains = Domains(op.supports_complex)
        self.shapes = Shapes(graph)
        self.dtypes = Dtypes(self.domains)
        # Variables that stand for a cotangent, and the values that they are shaped like.
        self.stand_ins: dict[Value, Value] = {}
        # For a `where`, an equal one that autograd can differentiate without a NaN.
        self.shielded: dict[Value, Value] = {}
        self.residuals: dict[Value, Residual] = {}
        self.keepable: Collection[Value] = ()  # What forward could pass on to backward.

    def alike(self, value: Value, model: Value) -> Value:
        """Notes that `value` has the shape, the dtype and the domain of `model`."""
        value = self.graph.add(value)
        if value.type.is_tensor:
            self.shapes.known.setdefault(value, self.shapes[model])
            self.dtypes.known.setdefault(value, self.dtypes[model])
            self.domains.known.setdefault(value, self.domains[model])
        return value

    def stand_in(self, model: Value) -> Value:
        variable = self.alike(self.graph.local("cotangent", model.type), model)
        self.domains.known[variable] = self.domains[model]
        self.stand_ins[variable] = model
        return variable

    def without_stand_ins(self, roots: Sequence[Value]) -> list[Value]:
        """What is left of them only gives sizes and dtypes, as their models do."""
        roots = list(roots)
        # A model may hold an earlier stand-in.
        while found := [
            item for item in variables_in(roots, Role.LOCAL) if item in self.stand_ins
        ]:
            roots = self.graph.substitute(
                roots, {item: self.stand_ins[item] for item in found}
            )
        return roots

    def with_shields(self, roots: Sequence[Value]) -> list[Value]:
        """For autograd to differentiate, which must not meet what a `where` did not choose."""
        return self.graph.rewritten(roots, lambda old, _: self.shielded.get(old))

    def zeros(self, model: Value) -> Value:
        if isinstance(model, Literal):
            return model
        return self.graph.add(for_each(self.graph, model, partial(aten, "zeros_like")))

    def or_zeros(self, value: Value, model: Value) -> Value:
        """A formula may give None for zero."""
        return self.graph.add(choice(exists(value), value, self.zeros(model)))

    def cast(self, value: Value, model: Value) -> Value:
        if not value.type.is_tensor or self.dtypes.is_same(value, model):
            return value
        return self.graph.add(aten("to", value, metadata("dtype", model)))

    def widened(self, value: Value) -> Value:
        """In float32 at least. For float32 itself, the cast does nothing."""
        if name_of(value) == "aten.to" and _FLOAT32 in self.dtypes[value]:
            return value
        dtype = wide_dtype(metadata("dtype", value))
        label = f"wide_{value.label}" if value.label else "wide"
        if isinstance(value, Variable):
            label = f"wide_{value.name if value.role is Role.ARGUMENT else 'grad'}"
        return self.graph.named(self.graph.add(aten("to", value, dtype)), label)

    def expanded(self, value: Value, model: Value) -> Value:
        if not value.type.is_tensor or self.shapes[value] == self.shapes[model]:
            return value
        return self.graph.add(aten("expand", value, metadata("sizes", model)))
