"""The shape of each value of a linked graph, under one call in `shapes`.

It has no rules of its own. It lowers the graph as for a kernel, and asks for no element.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from derivgen.ir import types
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import kind_of
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.schema import Schema
from derivgen.ir.spec import DeclaredCall
from derivgen.ir.values import LAZY, Literal, Role, Value, Variable, name_of, of
from derivgen.kernel import ir
from derivgen.kernel.arguments import Form
from derivgen.kernel.facts import Facts, Mismatch, NeedsRank, Unfusable, facts
from derivgen.kernel.ir import Expr, Kind, Size, Term
from derivgen.kernel.lowering import Lowering, Scope, form_of
from derivgen.kernel.shapes import full
from derivgen.kernel.signatures import Signature
from derivgen.kernel.specialization import Specialization, Subject
from derivgen.kernel.tensors import Tensor
from derivgen.kernel.views import expand
from derivgen.link.bodies import body_of

_SHAPELESS = (types.FLOAT, types.SCALAR, types.DTYPE, types.DEVICE, types.LAYOUT)
_CHOICES = (*LAZY, "each")
# ATen lets their operands be larger than the index. Lowering does not.
_LENIENT = ("aten.gather", "aten.scatter")


class Fit(NamedTuple):
    """`narrow` must expand to `wide`: an argument to its gradient, a tangent to its output."""

    narrow: Value
    wide: Value


@dataclass(frozen=True)
class Formulas:
    schema: Schema
    graph: Graph
    forward: Sequence[Value]
    outputs: Mapping[str, Sequence[Value]] = field(default_factory=dict)  # Equal ones.
    fits: Sequence[Fit] = ()
    # Whether an argument with no default and no value in `shapes` gets a typical one.
    guesses_arguments: bool = False


class _OneCall(Lowering):
    """Its other arguments are constants, and nothing that is unknown gets a made-up shape."""

    def __init__(
        self,
        formulas: Formulas,
        roots: Sequence[Value],
        signature: Signature,
        outputs: Mapping[str, Form | None],
    ) -> None:
        graph = formulas.graph
        values = {value for value in in_order(roots) if not graph.indices(value)}
        bodies = partial(body_of, graph, is_checked=False)
        scope = Scope(formulas.schema, graph, values, bodies)
        super().__init__(scope, signature, outputs, guesses=False)
        self.guesses_arguments = formulas.guesses_arguments
        self.defaults: set[Variable] = set()
        pending, seen = list(reversed(roots)), set[Value]()
        while pending:
            value, num_opaque = pending.pop(), len(self.opaque)
            if value not in seen:
                seen.add(value)
                self.or_none(value)
                for item in list(self.opaque)[num_opaque:]:
                    pending += item.operands[: 1 if name_of(item) in _CHOICES else None]

    def alone(self, value: Value, sources: Mapping[Value, Tensor]) -> Any:
        """`value` again, of other tensors."""
        own = copy(self)
        earlier = filter(self.known.__contains__, in_order(value.operands))
        own.known = {at: self.known[at] for at in earlier if at.type == types.TENSOR}
        own.known |= sources
        own.opaque, own.forms, own.reads, own._failed = {}, {}, {}, {}
        return own._computed(value)

    def _variable(self, variable: Variable) -> Any:
        if variable.role is not Role.ARGUMENT or variable.type.has_tensors:
            return super()._variable(variable)
        argument = self.scope.schema.by_name[variable.name]
        if variable.name in self.signature.values:
            return self.signature.values[variable.name]
        is_shapeless = variable.type.required in _SHAPELESS
        if argument.default is not None:
            self.defaults.update([variable] * (not is_shapeless))
            return self[self.scope.graph.add(default_of(argument))]
        if not (is_shapeless or self.guesses_arguments):
            raise Unfusable(f"`shapes` gives `{variable.name}` no value")
        return super()._variable(variable)

    def _computed(self, value: Value) -> Any:
        name = name_of(value)
        if name in ("==", "!=") and value.operands[0].type.base == types.STR:
            first, second = (self[item] for item in value.operands)
            return (first == second) == (name == "==")
        found = super()._computed(value)
        if value in self.signature.kinds and isinstance(found, Tensor):
            origins = found.origins | {value}
            return replace(found, kind=Kind.INTEGER, dtype="int64", origins=origins)
        return found

    def _on_is_floating_dtype(self, value: Value, operand: Value) -> bool:
        """What is computed from labels may be labels too, whatever the steps between."""
        dtype = self[operand]
        is_open = isinstance(dtype, Expr) and dtype not in self.arguments.keys
        if is_open and name_of(operand) == "dtype" and operand.operands[0].operands:
            facts().may_be_indices.add(operand.operands[0])
        return super()._on_is_floating_dtype(value, operand)

    def _argument(self, value: Value, form: Form | None) -> Any:
        is_known = value.type.is_tensor or value.type.required in _SHAPELESS
        if value.operands and not is_known:
            raise Unfusable("it is not known")
        return super()._argument(value, form)

    def _guessed(self, value: Value) -> Form | None:
        return None if name_of(value) in _CHOICES else super()._guessed(value)

    def _is_flag(self, condition: Expr) -> bool:
        return False


class Inference(Specialization):
    def __init__(self, formulas: Formulas, signature: Signature) -> None:
        self.formulas = formulas
        super().__init__(Subject({}, {}), signature)

    def _lower(self, subject: Subject) -> None:
        formulas, signature = self.formulas, self.signature
        self.outputs.clear()
        given = (formulas.schema.by_name[name] for name in signature.sizes)
        roots = [formulas.graph.add(of(Role.ARGUMENT, item)) for item in given]
        roots += [*formulas.forward, *chain(*formulas.outputs.values())]
        self.forward = forward = _OneCall(formulas, roots, signature, self.outputs)
        for name, values in formulas.outputs.items():
            tensors = (
                at for at in map(forward.known.get, values) if type(at) is Tensor
            )
            self.outputs[name] = next(map(form_of, tensors), None)
        # Then forward takes any sizes that are left, and its derivatives must too.
        self.is_complete = facts().is_settled = self._is_complete()
        roots = [value for fit in formulas.fits for value in fit]
        self.derivatives = own = _OneCall(formulas, roots, signature, self.outputs)
        self.misfits: list[Fit] = []
        for fit in formulas.fits:
            narrow, wide = map(own.known.get, fit)
            try:
                if isinstance(narrow, Tensor) and isinstance(wide, Tensor):
                    expand(narrow, wide.shape)
            except Unfusable as error:
                self.misfits += [fit] * (
                    type(error) is Unfusable or self.is_sure(error)
                )

    def _is_complete(self) -> bool:
        """Whether every relation between forward's sizes is known, and solved."""
        forward, sizes = self.forward, {*self.knowledge.symbols.values()}
        gaps = (at for test in facts().guard for at in ir.operands_of(test, "is_zero"))
        hidden = (
            value
            for value in forward.opaque
            if not isinstance(forward.known.get(value), Tensor)
            or (kind_of(value) and sum(at.type.is_tensor for at in value.operands) > 1)
        )
        is_solved = sizes.isdisjoint(ir.in_order(gaps))
        return bool(self.formulas.forward) and is_solved and not any(hidden)

    def is_sure(self, error: Unfusable) -> bool:
        """Whether it is a mismatch that does not come of what lowering took for typical."""
        if not isinstance(error, Mismatch):
            return False
        gap = error.sizes[0] - error.sizes[1]
        # A division was taken to be exact, which may put a size off by a little.
        named = {size for sizes in self.signature.sizes.values() for size in sizes}
        parts = {at for name, at in self.knowledge.symbols.items() if name not in named}
        involved = *ir.in_order(error.sizes), *self.knowledge.solved
        if () in ir.terms_of(gap) and not parts.isdisjoint(involved):
            return False
        return error.is_new_relation or Facts(self.knowledge).is_never_zero(gap)

    def mismatches(self, lowering: Lowering) -> dict[Value, Mismatch]:
        return {
            value: error
            for value, error in lowering.opaque.items()
            if isinstance(error, Mismatch) and self.is_sure(error)
            if not (name_of(value) or "").startswith(_LENIENT)
        }

    @property
    def may_take_mask(self) -> bool:
        """Whether `x[index]` may mean a mask, since `index` is as long as what it picks from."""
        by_name = self.formulas.schema.by_name
        shapes = {
            self.shape(of(Role.ARGUMENT, by_name[name])): extents
            for name, extents in self.facts.indices.items()
            if isinstance(name, str)
        }
        calls = map(name_of, chain(self.forward.known, self.derivatives.known))
        is_alike = any(shape and shape[0] in at for shape, at in shapes.items())
        return is_alike and not {"aten.index", "aten.index_put"}.isdisjoint(calls)

    def shape(self, value: Value) -> tuple[Size, ...] | None:
        """None if no rule gives its shape, or if the call does not compute it."""
        known = (
            self.forward.known
            if value in self.forward.known
            else self.derivatives.known
        )
        found = known.get(value)
        match value.operands:
            case whole, Literal(value=at) if name_of(value) == "get" and found is None:
                found = self.forward.known.get(whole, {at: None})[at]
        return tuple(map(full, found.shape)) if isinstance(found, Tensor) else None

    def is_lowered(self, value: Value) -> bool:
        """Whether a kernel could compute a value of forward's from its operands."""
        return value in self.forward.known and value not in self.forward.opaque

    def evaluated(self, term: Term, sizes: Mapping[Expr, int]) -> Any:
        """In a call with `sizes`, whose other arguments are typical. None if that is open."""
        hints = {**self.knowledge.hints, **sizes}
        try:
            return Facts(replace(self.knowledge, hints=hints)).hint(term)
        except Unfusable:
            return None

    def doubts(self) -> tuple[int, ...]:
        """Of the ways to read a call, that with the least is taken to be the one meant."""
        faults = len(self.mismatches(self.derivatives)) + len(self.misfits)
        return (
            len(self.mismatches(self.forward)),
            len(self.forward.opaque),
            len(self.knowledge.solved),
            0 if self.is_complete else faults,
        )


def _readings(formulas: Formulas, signature: Signature) -> Iterator[Inference]:
    """With a few ranks for `...` if the formulas need one, and with labels for probabilities."""
    try:
        found = Inference(formulas, signature)
    except NeedsRank:
        for ranked in signature.with_ranks():
            yield from _readings(formulas, ranked)
        return
    except Unfusable:
        return
    if not signature.kinds.keys() <= found.facts.indices.keys():
        return
    for key in sorted(found.facts.may_be_indices - {*signature.kinds}, key=str):
        kinds = {**signature.kinds, key: Kind.INTEGER}
        yield from _readings(formulas, replace(signature, kinds=kinds))
    yield found


def infer(formulas: Formulas, call: DeclaredCall) -> Inference | None:
    readings = _readings(formulas, Signature(call.sizes, call.values))
    return min(readings, key=Inference.doubts, default=None)
