"""Evaluates a function's graph under a signature, on symbolic tensors and numbers."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from derivgen.ir import types
from derivgen.ir.affine import unbound
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import kind_of
from derivgen.ir.graph import Analysis, Graph, in_order
from derivgen.ir.guards import Guards
from derivgen.ir.recurrences import Passing, Recurrence
from derivgen.ir.schema import Schema
from derivgen.ir.values import (
    TRUE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    is_incoming,
    name_of,
)
from derivgen.kernel import ir
from derivgen.kernel.arguments import (
    Arguments,
    Form,
    Handles,
    guessed,
    name_for,
    symbolic,
)
from derivgen.kernel.calls import kept_in_some_calls, lower_call, sizes_passed_on
from derivgen.kernel.facts import (
    CPU,
    MAX_UNROLLED,
    Backend,
    NeedsRank,
    Unfusable,
    facts,
)
from derivgen.kernel.ir import Condition, Expr, Kind, op, substitute
from derivgen.kernel.items import OF_ITEMS, comprehended, either
from derivgen.kernel.primitives import PRIMITIVES
from derivgen.kernel.recurrences import (
    lowered_loop,
    require_small_product,
    unrolled_loop,
)
from derivgen.kernel.reductions import sum_to
from derivgen.kernel.shapes import broadcast, full, has_leading
from derivgen.kernel.signatures import Signature
from derivgen.kernel.slices import slices_of
from derivgen.kernel.sweeps import Sweep
from derivgen.kernel.tensors import (
    KNOWN_DTYPES,
    Index,
    Items,
    Tensor,
    chosen,
    converted,
    require_floating,
    rounded,
)

_KINDS = {types.INT: Kind.INTEGER, types.SYMINT: Kind.INTEGER, types.FLOAT: Kind.REAL}


class Slot(Protocol):
    """What a node saved, and when."""

    @property
    def value(self) -> Value: ...

    @property
    def condition(self) -> Value: ...

    @property
    def is_tensor(self) -> bool: ...


@dataclass
class Scope:
    """One function of an op: what lowering needs of it, whatever the signature."""

    schema: Schema
    graph: Graph
    values: Collection[Value]  # Those that it computes, which have a place in its code.
    body_of: Callable[[Call], Value | None]
    refused: Mapping[Value, str] = field(default_factory=dict)  # With the reason.
    pinned: Collection[Value] = ()  # These are rounded to their dtypes, as ATen's are.
    slots: Mapping[Value, Slot] = field(default_factory=dict)
    # Those that come to one of their operands wherever they are needed.
    decided: Mapping[Value, Value] = field(default_factory=dict)
    names: Mapping[Value, str] = field(default_factory=dict)  # Of the outputs.
    backend: Backend = CPU
    # Casts to an argument's dtype, which only that argument's gradient needs.
    to_tracked: Collection[Value] = ()
    handles: Handles = field(default_factory=Handles)


class _Derivatives(Analysis[bool]):
    """Whether a tensor is computed from a gradient or a tangent."""

    def compute(self, value: Value) -> bool:
        sources = value.operands if value.type.has_tensors else ()
        return is_incoming(value) or any(map(self.known.get, sources))


class Lowering:
    """`self[value]` is a `Tensor`, a term, a tuple of those, or None.

    What it cannot lower becomes an argument, and is listed in `opaque` with the reason. With
    `boundary` it looks no further than those values, and raises for any other.
    """

    def __init__(
        self,
        scope: Scope,
        signature: Signature,
        outputs: Mapping[str, Form | None],
        boundary: Mapping[Value, Form | None] | None = None,
        guesses: bool = True,
    ) -> None:
        self.scope, self.signature = scope, signature
        facts().backend, facts().is_backward = scope.backend, bool(scope.slots)
        self.outputs = outputs  # The op's, by name.
        self.boundary, self.guesses = boundary, guesses
        self.arguments = Arguments(scope.schema, signature, scope.handles)
        self.known: dict[Value, Any] = {}
        self.opaque: dict[Value, Unfusable] = {}
        self.forms: dict[Value, Form | None] = {}  # Of the tensors among those.
        # For each of the function's values, the others that its lowering read.
        self.reads: dict[Value, dict[Value, None]] = {}
        self._is_derivative = _Derivatives()
        self._failed: dict[Value, Unfusable] = {}
        self.sweep: Sweep | None = None  # The loop whose turn it lowers.

    def __getitem__(self, value: Value) -> Any:
        is_own, readers = value in self.scope.values, facts().readers
        if is_own and readers:
            self.reads[readers[-1]][value] = None
        if value in self._failed:
            raise self._failed[value]
        if value not in self.known:
            readers += [value] * is_own
            self.reads.setdefault(value, {})
            try:
                self.known[value] = (
                    self._lowered(value) if is_own else self._computed(value)
                )
            except Unfusable as error:
                self._failed[value] = error
                raise
            finally:
                del readers[len(readers) - is_own :]
        return self.known[value]

    def or_none(self, value: Value) -> Any:
        try:
            return self[value]
        except Unfusable:
            return None

    def _lowered(self, value: Value) -> Any:
        if self.boundary is not None and value in self.boundary:
            return self._argument(value, self.boundary[value])
        form = None
        try:
            reason = self.scope.refused.get(value)
            # With `shapes`, what follows a refused call needs its shape.
            result = (
                None if reason and self.signature.default else self._computed(value)
            )
            if isinstance(result, Tensor) and (reason or result.is_costly):
                form = form_of(result)
                reason = reason or "ATen's matrix product is faster"
            if not reason:
                return self._finished(value, result)
            raise Unfusable(reason)
        except NeedsRank:
            # A size that is only a factor needs no rank.
            is_factor = value.type == types.SYMINT and self.signature.default
            has_others = self.signature.with_ranks() or self.signature.has_higher_rank
            if has_others and not is_factor:
                raise
            error = Unfusable("it takes a dimension that the signature lacks")
        except Unfusable as caught:
            error = caught
        if self.boundary is not None or not value.operands or name_of(value) == "fail":
            raise error
        self.opaque[value] = error
        if value.type.is_tensor:
            self.forms[value] = form or self._guessed(value)
        return self._argument(value, self.forms.get(value))

    def _finished(self, value: Value, result: Any) -> Any:
        if not isinstance(result, Tensor) or not value.operands:
            return result
        tensor = rounded(result) if value in self.scope.pinned else result
        labels, label = facts().labels, value.label or ""

        def element(index: Index) -> Any:
            term = tensor.at(index)
            if isinstance(term, ir.Op | ir.Reduce):
                labels.setdefault(term, label)
            return term

        return replace(tensor, element=element) if label else tensor

    def _guessed(self, value: Value) -> Form | None:
        """The shape of what ATen gives. If it is wrong, the guard says so."""
        if name_of(value) == "aten.new_empty":
            return None
        if self.signature.default:
            return guessed(value, symbolic(self.signature.default))
        call = value.operands[0] if name_of(value) == "get" else value
        given = (at.operands if name_of(at) == "list" else [at] for at in call.operands)
        tensors = [
            item for items in given for item in items if item.type == types.TENSOR
        ]
        readers, facts().readers = facts().readers, []
        try:
            shapes = [
                self[item].shape
                for item in tensors[: None if kind_of(call) == "elementwise" else 1]
            ]
            shape = tuple(map(full, broadcast(*shapes)))
            if isinstance(call, Call) and kind_of(call) == "reduction":
                dims = (self._operand(call, name) for name in ("dim", "keepdim"))
                return guessed(value, PRIMITIVES["reduced_shape"](shape, *dims))
        except (Unfusable, AttributeError, KeyError):
            return None
        finally:
            facts().readers = readers
        if kind_of(call) in ("elementwise", "same_shape") and shapes:
            return guessed(value, shape)
        if not self.guesses:
            return None
        shape = shape if shapes else (1,)  # As from `linspace`, or a list of numbers.
        stem = self.scope.handles[value].name
        names = (f"size_{at}_of_{stem}" for at in range(has_leading(shape), len(shape)))
        return guessed(value, (*shape[: has_leading(shape)], *symbolic(tuple(names))))

    def _argument(self, value: Value, form: Form | None) -> Any:
        if not value.type.is_tensor:
            return self.arguments.number(value)
        if form is None:
            raise Unfusable(f"the shape of `{name_for(value)}` is not known")
        tensor = self.arguments.tensor(value, form, self._may_be_absent(value))
        own = self.scope.slots.get(value)
        for variable, slot in self.scope.slots.items() if own else ():
            is_dtype = (
                name_of(slot.value) == "dtype" and slot.value.operands[0] is value
            )
            if own and is_dtype and self._is_saved_with(slot, own):
                # With one name for its dtype, a cast to that is seen to change nothing.
                return replace(tensor, dtype=self.arguments.dtype(variable, form))
        return tensor

    def _is_saved_with(self, slot: Slot, other: Slot) -> bool:
        guards = Guards(self.scope.graph)
        return guards.implies(guards.of(other.condition), guards.of(slot.condition))

    def _may_be_absent(self, value: Value) -> bool:
        if type(value) is not Variable or is_incoming(value):
            return True
        slot = self.scope.slots.get(value)
        return value.type.is_optional or bool(slot and slot.condition != TRUE)

    def _form(self, tensor: Value) -> Form | None:
        """Of a variable. A gradient or a tangent is like its tensor."""
        if type(tensor) is not Variable:
            return None
        if tensor.role in (Role.OUTPUT, Role.GRADIENT):
            form = self.outputs.get(tensor.name)
            if form is None and self.signature.default:
                form = guessed((tensor.name,), symbolic(self.signature.default))
        else:
            form = self.arguments.form_of(tensor.name)
        return form._replace(kind=Kind.REAL) if form and is_incoming(tensor) else form

    def _held(self, tensor: Value) -> Form | None:
        """A hidden output of sizes `[0, ...]` stands for the rest of them, and a dtype."""
        return (
            self.outputs.get(f"{tensor.name}[1:]") if type(tensor) is Variable else None
        )

    def _variable(self, variable: Variable) -> Any:
        if variable.role is Role.SAVED:
            return self._saved(variable, self.scope.slots[variable].value)
        if variable.role is Role.LOCAL or (
            variable.type.has_tensors and not variable.type.is_tensor
        ):
            raise Unfusable("it takes a list of tensors")
        form = self._form(variable) if variable.type.is_tensor else None
        if variable.type == types.OPTIONAL_TENSOR and form is None:
            facts().require(op("not", op("is_present", self.scope.handles[variable])))
            return None
        return self._argument(variable, form)

    def _saved(self, variable: Value, read: Value) -> Any:
        """What a node kept of a tensor without its values."""
        name = name_of(read)
        if (
            name == "numel"
            and not facts().is_default
            and (form := self._form(read.operands[0]))
        ):
            count = substitute(math.prod(form.sizes), facts().knowledge.solved)
            facts().require(
                op("is_zero", op("integer", self.scope.handles[variable]) - count)
            )
            return count
        if name not in ("sizes", "dtype", "metadata"):
            number = self.arguments.number(variable)
            owner = read.operands[0] if name == "is_present" else read
            if (
                owner.type.is_tensor
                and type(owner) is Variable
                and not self._form(owner)
            ):
                return _refuted(number)  # The signature leaves it out.
            return _refuted(number) if name == "has_complex" else number
        if (
            not (form := self._form(read.operands[0]))
            or not read.operands[0].type.is_tensor
        ):
            if name == "dtype":
                if held := self._held(read.operands[0]):
                    return self.arguments.dtype(variable, held)
                return self.arguments.number(variable)
            raise Unfusable(f"the shape of `{name_for(read.operands[0])}` is not known")
        if name == "dtype":
            return self.arguments.dtype(variable, form)
        may_be_absent = name == "metadata" or self._may_be_absent(variable)
        if name == "sizes":
            return self.arguments.shape(variable, form, may_be_absent).shape
        return self.arguments.tensor(variable, form, may_be_absent)

    def _computed(self, value: Value) -> Any:
        if type(value) is Literal:
            if value.type.required == types.DTYPE and value.value not in (
                None,
                *KNOWN_DTYPES,
            ):
                raise Unfusable(f"it has the dtype {value.value}")
            is_real = value.type.required == types.FLOAT and value.value is not None
            return float(value.value) if is_real else value.value
        if type(value) is Variable:
            return self._variable(value)
        if value in self.scope.decided:
            return self[self.scope.decided[value]]
        if value.stamp:
            raise Unfusable("it draws, writes, or must keep its turn")
        if isinstance(value, Recurrence):
            return self._recurrence(value)
        if sizes := sizes_passed_on(value):
            return self._holder(value, sizes)
        if type(value) is Call:
            operand = partial(self._operand, value)
            may_skip = facts().depth > 0 or self._is_derivative[value]
            return lower_call(value, operand, partial(self._body, value), may_skip)
        name = name_of(value) or ""
        if special := getattr(self, f"_on_{name}", None):
            return special(value, *value.operands)
        if name == "dtype" and (held := self._held(value.operands[0])):
            return self.arguments.dtype(value.operands[0], held)
        if name in ("==", "!=") and value.operands[0].type.base == types.STR:
            return self.arguments.number(value)
        if (
            name == "=="
            and facts().is_default
            and all(map(_is_given_rank, value.operands))
        ):
            return self.arguments.number(value)  # Either may be broadcast.
        if name not in PRIMITIVES:
            raise Unfusable("no kernel computes it")
        operands = [self[item] for item in value.operands]
        if Items in map(type, operands):
            facts().require(name in OF_ITEMS, "its list is long or of unknown length")
            return OF_ITEMS[name](*operands)
        if name == "/" and value.type in (types.INT, types.SYMINT):
            raise Unfusable("it divides integers")
        if any(isinstance(item, complex) for item in operands) or (
            operands[:1]
            and operands[0] is None
            and name in ("sizes", "numel", "dtype", "length")
        ):
            raise Unfusable("it has an operand that no kernel takes")
        return PRIMITIVES[name](*operands)

    def _recurrence(self, loop: Recurrence) -> Any:
        operands = [self[loop.operands[0]]]
        for parameter, operand in loop.bound():
            operands.append(self[operand])
            # A few slices are a tuple, whose items no index of a loop could pick.
            if parameter.passing is Passing.ITEM and (source := unbound(operand)):
                operands[-1] = slices_of(
                    *(self[self.scope.graph.add(at)] for at in source)
                )

        def inner(
            sweep: Sweep | None, bound: Mapping[Value, Any]
        ) -> Callable[[Value], Any]:
            return _Turn(self, sweep or self.sweep, bound).__getitem__

        has_state = bool(loop.body.having(Passing.STATE))
        if _is_short(operands[0], may_be_given=not has_state):
            return unrolled_loop(loop, operands, inner)
        return lowered_loop(loop, operands, self.sweep, inner)

    def _holder(self, call: Value, sizes: Value) -> Tensor:
        """It is made beside the tensors that it describes, which then need not be."""
        for read in in_order(
            [sizes], lambda at: () if at.type.is_tensor else at.operands
        ):
            if read.type.is_tensor:
                self[read]
        owner = self[call.operands[0]]
        return Tensor(
            self[sizes], owner.kind, owner.dtype, lambda _: None, is_empty=True
        )

    def _operand(self, call: Call, name: str) -> Any:
        given = call.operand(name) or default_of(call.schema.by_name[name])
        found = self[self.scope.graph.add(given)]
        # It may be a mask in a call that wants other gradients, whose guard must still hold.
        is_idle = name == "dtype" and call in self.scope.to_tracked
        return op("floated", found) if is_idle and isinstance(found, Expr) else found

    def _body(self, call: Call) -> Any:
        body = self.scope.body_of(call)
        if body is None:
            raise Unfusable("no kernel computes it")
        for operand in call.operands:
            self[operand]
        facts().depth += 1
        try:
            return self[body]
        finally:
            facts().depth -= 1

    def _on_convert(self, value: Value, source: Value) -> Any:
        def convert(item: Any, type: types.Type) -> Any:
            if item is None or isinstance(item, Tensor):
                return item
            if type.required.is_list:
                items = (
                    item
                    if isinstance(item, tuple)
                    else (item,) * (type.required.size or 1)
                )
                return tuple(convert(part, type.required.item) for part in items)
            kind = (
                Kind.BOOL if type.required == types.BOOL else _KINDS.get(type.required)
            )
            return (
                item if isinstance(item, tuple) or not kind else converted(item, kind)
            )

        return convert(self[source], value.type)

    def _on_do(self, _: Value, *parts: Value) -> Any:
        if any(step.stamp for step in in_order(parts[:-1])):
            raise Unfusable("it draws, writes, or must keep its turn")
        for step in parts[:-1]:
            self[step]
        return self[parts[-1]]

    def _on_is_differentiating(self, value: Value) -> bool:
        """Then a kept value needs its history, which no kernel gives."""
        return _refuted(op("flag", self.scope.handles[value]))

    def _on_is_complex_dtype(self, _: Value, dtype: Value) -> bool:
        return _refuted(op("is_same", self[dtype], "other"))

    def _on_is_complex_number(self, _: Value, number: Value) -> bool:
        """No kernel runs on one, once it is among the arguments."""
        term = self[number]
        return _refuted(
            isinstance(term, complex)
            or op("not", op("can_hold", "float64", converted(term, Kind.REAL)))
        )

    def _on_is_floating_dtype(self, _: Value, operand: Value) -> bool:
        dtype = self[operand]
        if isinstance(dtype, str):
            return "float" in dtype
        if dtype in self.arguments.keys:
            facts().may_be_indices.add(self.arguments.keys[dtype])
        require_floating(dtype)
        return True

    def _on_prefers_rule(self, *_: Value) -> bool:
        """Only a loop's body still has such a choice."""
        return True

    def _on_and(self, value: Value, first: Value, second: Value) -> Condition:
        name, known = str(name_of(value)), facts().simplified(self[first])
        return known if known is (name == "or") else op(name, known, self[second])

    _on_or = _on_and

    def _on_if(self, value: Value, test: Value, then: Value, otherwise: Value) -> Any:
        known = facts()
        known.require(not kept_in_some_calls(value), "it only chooses what is kept")
        condition = known.simplified(self[test])
        if not ir.is_uniform(condition):
            return either(condition, self[then], self[otherwise])
        if isinstance(condition, Expr):
            for branch, holds in (then, op("not", condition)), (otherwise, condition):
                if name_of(branch) == "fail":
                    known.require(holds)
            if self._is_flag(condition) and "fail" not in map(
                name_of, (then, otherwise)
            ):
                try:
                    return _either(condition, self[then], self[otherwise])
                except Unfusable:
                    pass
        return self[then if known.decide(condition) else otherwise]

    def _is_flag(self, condition: Expr) -> bool:
        """Whether one kernel should serve both outcomes. Integers and sizes decide structure."""
        parts = ir.in_order([condition])
        return condition.is_uniform and not any(
            part.kind is Kind.INTEGER or part in self.arguments.given for part in parts
        )

    def _on_each(self, _: Value, index: Value, count: Value, item: Value) -> Any:
        length = self[count]
        has_loop = any(isinstance(at, Recurrence) for at in in_order([item]))
        if not _is_short(length, may_be_given=not has_loop) and not facts().is_default:
            counter = facts().counter(length, "place")
            return comprehended(counter, _Item(self, None, {index: counter})[item])
        length = facts().fix(length)
        facts().require(
            0 <= length <= MAX_UNROLLED, "its list is long or of unknown length"
        )
        graph = self.scope.graph
        turns = ({index: Literal(index.type, (), at)} for at in range(length))
        return PRIMITIVES["list"](
            *(self[graph.substitute([item], at)[0]] for at in turns)
        )

    def _on_slice(self, value: Value, items: Value, *bounds: Value) -> Any:
        read = self.scope.slots[items].value if items in self.scope.slots else items
        form = self._held(read.operands[0]) if name_of(read) == "sizes" else None
        if form and self[bounds[0]] == 1 and self[bounds[1]] is None:
            return self.arguments.shape(value, form, False).shape
        table = OF_ITEMS if isinstance(self[items], Items) else PRIMITIVES
        return table["slice"](*(self[item] for item in (items, *bounds)))

    def _on_gradient(self, _: Value, gradient: Value, edge: Value) -> Any:
        """Summed and cast as the engine would, for the argument that `edge` leads to."""
        tensor, name = self[gradient], self[edge.operands[1]]
        form = self.arguments.form_of(name) or self.outputs.get(name)
        if tensor is None or form is None or tensor.kind is not Kind.REAL:
            raise Unfusable("the engine sums it")
        target = self.arguments.shape(edge, form, True)
        own = op("dtype", target.handle)
        # A mask or an index gets no gradient, and must not keep the others from theirs.
        discrete = (op("is_same", own, name) for name in ("bool", "int64"))
        facts().require(op("or", op("is_floating", own), *discrete))
        dtype = op("floated", own)
        summed = sum_to(tensor, target.shape)
        return replace(summed, dtype=dtype, is_present=tensor.is_present)


class _Turn(Lowering):
    """For the body of a loop. `bound` has what its variables stand for."""

    def __init__(
        self, outer: Lowering, sweep: Sweep | None, bound: Mapping[Value, Any]
    ) -> None:
        vars(self).update(vars(outer))
        self.outer, self.bound, self.sweep = outer, bound, sweep
        self.known, self._failed = dict(bound), {}

    def __getitem__(self, value: Value) -> Any:
        if value not in self.known:
            self.known[value] = result = self._finished(value, self._computed(value))
            if type(value) is Call and isinstance(result, Tensor) and result.is_costly:
                require_small_product(result, [self[at] for at in value.operands])
        return self.known[value]

    def _on_is_differentiating(self, value: Value) -> bool:
        return bool(self.outer[value])


class _Item(_Turn):
    """For the item of a comprehension, which reads the values around it directly."""

    def __getitem__(self, value: Value) -> Any:
        if self.scope.graph.indices(value).isdisjoint(self.bound):
            return self.outer[value]
        facts().require(
            type(value) is not Recurrence, "it has a loop in a comprehension"
        )
        return super().__getitem__(value)


def _is_short(count: ir.Size, may_be_given: bool) -> bool:
    """Whether so many turns are written out. An argument may say how many there are."""
    known = facts()
    if isinstance(count, int):
        return known.is_unrolled(count) or (may_be_given and count <= MAX_UNROLLED)
    atoms = (atom for term in ir.terms_of(count) for atom in term)
    return may_be_given and all(atom in known.knowledge.hints for atom in atoms)


def _is_given_rank(value: Value) -> bool:
    sizes = value.operands[0] if name_of(value) == "length" else value
    return sizes is not value and not (sizes.operands and sizes.operands[0].operands)


def _refuted(condition: Condition) -> bool:
    facts().require(op("not", condition))
    return False


def _either(flag: Condition, then: Any, otherwise: Any) -> Any:
    pair = then, otherwise
    if all(item is None or isinstance(item, Tensor) for item in pair):
        return chosen(flag, then, otherwise)
    kinds = {ir.kind_of(item) for item in pair}
    is_term = all(isinstance(item, Expr | bool | float | str) for item in pair)
    facts().require(is_term and len(kinds) == 1 and Kind.INTEGER not in kinds)
    return op("where", flag, then, otherwise)


def form_of(tensor: Tensor) -> Form:
    return Form(tuple(map(full, tensor.shape)), tensor.kind)
